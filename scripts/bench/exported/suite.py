"""Batch-1 inference beside ONNX Runtime and OpenVINO, which run our export of the same graph and random weights."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

from harness import HERE, Race, Workload, has_bfloat16_instructions


def prepare(race: Race, model: str, side: int) -> None:
    """`model` is one of scripts/models, or a graph in the corpus."""
    source = str(Path(os.environ["MXLUA_CORPUS"], model)) if model.endswith(".json") else model
    subprocess.run([race.mxlua, HERE / "exported/prepare.lua", str(side), source, race.folder], check=True)


def in_float32(title: str, model: str, side: int) -> Workload:
    def enter(race: Race) -> None:
        prepare(race, model, side)
        race.ours.append(race.lua("mxlua", "exported/ours.lua"))
        race.peers.append(race.python("ONNX Runtime", "exported/with_onnxruntime.py"))
        race.peers.append(race.python("OpenVINO", "exported/with_openvino.py"))

    return Workload(f"{title} inference, batch 1", enter, needs=("MXLUA_CORPUS",) if model.endswith(".json") else ())


def in_bfloat16(title: str, model: str, side: int) -> Workload:
    """Beside our float32, and OpenVINO at the same precision."""

    def enter(race: Race) -> None:
        prepare(race, model, side)
        race.baselines.append(race.lua("mxlua float32", "exported/ours.lua"))
        race.ours.append(race.lua("mxlua bfloat16", "exported/ours.lua", "bfloat16"))
        if has_bfloat16_instructions():
            race.peers.append(race.python("OpenVINO bfloat16", "exported/with_openvino.py", "bfloat16"))
        else:
            print("  OpenVINO is not timed: this processor has no bfloat16 instructions")

    return Workload(f"{title} inference, batch 1, in bfloat16", enter)


WORKLOADS = {
    "onnx-resnet50": in_float32("ResNet-50", "resnet", 224),
    "onnx-mobilenet": in_float32("MobileNetV2", "mobilenet", 224),
    "onnx-mobilenet-v1": in_float32("MobileNet", "mobilenet-age-gender/model-symbol.json", 112),
    "onnx-resnet20": in_float32("CIFAR ResNet-20", "cifar-resnet20-v1/cifar_resnet20_v1-symbol.json", 32),
    "onnx-resnet50-bfloat16": in_bfloat16("ResNet-50", "resnet", 224),
    "onnx-mobilenet-bfloat16": in_bfloat16("MobileNetV2", "mobilenet", 224),
}
