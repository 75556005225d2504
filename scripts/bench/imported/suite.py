"""ONNX files from other programs, at batch 1, beside ONNX Runtime and OpenVINO on the same file."""

from __future__ import annotations

import subprocess
import sys

from harness import HERE, Race, Workload


def prepare(race: Race, model: str, dtype: str) -> None:
    """Leaves model.onnx and inputs.npz in the race's folder."""
    subprocess.run([sys.executable, HERE / "imported/prepare.py", model, race.folder, dtype], check=True)


def imported(title: str, model: str, dtype: str = "float32") -> Workload:
    def enter(race: Race) -> None:
        prepare(race, model, dtype)
        race.ours.append(race.lua("mxlua", "imported/ours.lua", dtype))
        agrees = dtype != "int8"  # Without VNNI, the peers' products of bytes saturate.
        race.peers.append(race.python("ONNX Runtime", "exported/with_onnxruntime.py", dtype, agrees))
        race.peers.append(race.python("OpenVINO", "exported/with_openvino.py", dtype, agrees))

    return Workload(f"Imported {title}, batch 1", enter)


WORKLOADS = {
    "imported-minilm": imported("MiniLM on 128 tokens", "minilm"),
    "imported-mobilenet": imported("MobileNetV3", "mobilenet_v3_large"),
    "imported-resnet50": imported("ResNet-50", "resnet50"),
    "imported-minilm-int8": imported("MiniLM in int8 on 128 tokens", "minilm", "int8"),
    "imported-mobilenet-int8": imported("MobileNetV3 in int8", "mobilenet_v3_large", "int8"),
    "imported-resnet50-int8": imported("ResNet-50 in int8", "resnet50", "int8"),
}
