"""Batch-1 inference of saved MXNet graphs, with random weights."""

from __future__ import annotations

import os
from pathlib import Path

from harness import Race, Workload


def beside_mxnet(title: str, graph: str) -> Workload:
    def enter(race: Race) -> None:
        path = str(Path(os.environ["MXLUA_CORPUS"], graph))
        race.ours.append(race.lua("mxlua", "inference/ours.lua", path))
        race.peers.append(race.mxnet("inference/with_mxnet.py", path))

    return Workload(title, enter, needs=("MXLUA_CORPUS", "MXLUA_MXNET_PYTHON"))


WORKLOADS = {
    "resnet152": beside_mxnet("ResNet-152 inference, batch 1", "resnet-152/resnet-152-symbol.json"),
    "resnet20": beside_mxnet("CIFAR ResNet-20 inference, batch 1", "cifar-resnet20-v1/cifar_resnet20_v1-symbol.json"),
}
