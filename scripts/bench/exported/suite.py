"""Batch-1 inference beside ONNX Runtime, which runs our export of the same graph and random weights."""

from __future__ import annotations

import os
from pathlib import Path

from harness import Race, Workload


def beside_onnx_runtime(title: str, graph: str = "") -> Workload:
    def enter(race: Race) -> None:
        path = graph and str(Path(os.environ["MXLUA_CORPUS"], graph))
        race.ours.append(race.lua("mxlua", "exported/ours.lua", path))
        race.peers.append(race.python("ONNX Runtime", "exported/with_onnxruntime.py"))

    return Workload(f"{title} inference, batch 1", enter, needs=("MXLUA_CORPUS",) if graph else ())


WORKLOADS = {
    "onnx-resnet50": beside_onnx_runtime("ResNet-50"),
    "onnx-mobilenet": beside_onnx_runtime("MobileNet", "mobilenet-age-gender/model-symbol.json"),
    "onnx-resnet20": beside_onnx_runtime("CIFAR ResNet-20", "cifar-resnet20-v1/cifar_resnet20_v1-symbol.json"),
}
