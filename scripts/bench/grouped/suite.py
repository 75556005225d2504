"""Training steps of networks with grouped and depthwise convolutions, beside torchvision's."""

from __future__ import annotations

from harness import Race, Workload
from training.suite import IMAGES


def enter(race: Race) -> None:
    race.ours += [race.lua(f"mxlua {how}", "grouped/ours.lua", how) for how in ("eager", "compiled")]
    variants = [how for how in IMAGES if not (race.quick and "compile" in how)]
    race.peers += [race.python(f"PyTorch {how}", "grouped/with_torch.py", how) for how in variants]


WORKLOADS = {
    "resnext": Workload("ResNeXt-50 32x4d, 224 x 224, batch 8, SGD", enter),
    "mobilenet": Workload("MobileNetV2, 224 x 224, batch 16, SGD", enter),
}
