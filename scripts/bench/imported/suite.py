"""ONNX files from other programs, at batch 1, beside ONNX Runtime and OpenVINO on the same file."""

from __future__ import annotations

import subprocess
import sys

from harness import HERE, Race, Workload


def prepare(race: Race, model: str) -> None:
    """Leaves model.onnx and inputs.npz in the race's folder."""
    subprocess.run([sys.executable, HERE / "imported/prepare.py", model, race.folder], check=True)


def in_float32(title: str, model: str) -> Workload:
    def enter(race: Race) -> None:
        prepare(race, model)
        race.ours.append(race.lua("mxlua", "imported/ours.lua"))
        race.peers.append(race.python("ONNX Runtime", "exported/with_onnxruntime.py"))
        race.peers.append(race.python("OpenVINO", "exported/with_openvino.py"))

    return Workload(f"Imported {title}, batch 1", enter)


WORKLOADS = {
    "imported-minilm": in_float32("MiniLM on 128 tokens", "minilm"),
    "imported-mobilenet": in_float32("MobileNetV3", "mobilenet_v3_large"),
    "imported-resnet50": in_float32("ResNet-50", "resnet50"),
}
