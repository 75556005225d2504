"""Batch-1 inference beside ONNX Runtime, which runs our export of the same graph and random weights."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

from harness import HERE, Race, Workload


def beside_onnx_runtime(title: str, side: int, graph: str = "") -> Workload:
    def enter(race: Race) -> None:
        path = graph and str(Path(os.environ["MXLUA_CORPUS"], graph))
        subprocess.run([race.mxlua, HERE / "exported/prepare.lua", str(side), path, race.folder], check=True)
        race.ours.append(race.lua("mxlua", "exported/ours.lua"))
        race.peers.append(race.python("ONNX Runtime", "exported/with_onnxruntime.py"))

    return Workload(f"{title} inference, batch 1", enter, needs=("MXLUA_CORPUS",) if graph else ())


WORKLOADS = {
    "onnx-resnet50": beside_onnx_runtime("ResNet-50", 224),
    "onnx-mobilenet": beside_onnx_runtime("MobileNet", 112, "mobilenet-age-gender/model-symbol.json"),
    "onnx-resnet20": beside_onnx_runtime("CIFAR ResNet-20", 32, "cifar-resnet20-v1/cifar_resnet20_v1-symbol.json"),
}
