"""Work so small that the framework is all that is timed, and one product so large that it is not timed at all."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

from harness import Launch, Race, Workload


def start(race: Race) -> None:
    race.ours.append(Launch("mxlua", [race.mxlua, "-e", "local a = mx.nd.ones{4} print(a + a)"]))
    race.peers.append(Launch("PyTorch", [sys.executable, "-c", "import torch; a = torch.ones(4); print(a + a)"]))


def embedding(race: Race) -> None:
    subprocess.run([Path(race.mxlua).with_name("host_embedding")], check=True)


def eager(race: Race) -> None:
    race.ours.append(race.lua("mxlua", "overheads/ours.lua"))
    race.peers.append(race.python("PyTorch", "overheads/with_torch.py"))


WORKLOADS = {
    "start": Workload("Start, add two arrays, print", start),
    "embedding": Workload("Open a VM, and call a tiny model, from C", embedding),
    "add": Workload("a + a, 4 elements, with the library loaded", eager),
    "chain": Workload("250 x tanh(y * w), with backward", eager),
    "product": Workload("2048 x 2048 x 2048 product", eager, flops=2 * 2048**3),
}
