"""An epoch over a folder of JPEG files, from the file names to normalised batches, with nothing else to do."""

from __future__ import annotations

from harness import Race, Workload


def beside_torch(title: str, agrees: bool) -> Workload:
    def enter(race: Race) -> None:
        race.ours.append(race.lua("mxlua", "loading/ours.lua"))
        race.peers.append(race.python("PyTorch DataLoader", "loading/with_torch.py", agrees=agrees))

    return Workload(f"Loading 512 JPEG files of 500 x 375, {title}", enter)


WORKLOADS = {
    "load_center": beside_torch("resized and cropped to 224", agrees=True),
    "load_random": beside_torch("cropped to 224 and flipped at random", agrees=False),  # The two draw other crops.
}
