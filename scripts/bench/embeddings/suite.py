"""all-MiniLM-L6-v2 in float32, from texts to normalised embeddings. The peers run the published ONNX file."""

from __future__ import annotations

import json
import textwrap
from pathlib import Path

from harness import HERE, Race, Workload


def beside_runtimes(title: str, count: int, characters: int) -> Workload:
    def enter(race: Race) -> None:
        prose = " ".join((HERE.parents[1] / "LICENSE").read_text().split())
        Path(race.folder, "texts.json").write_text(json.dumps(textwrap.wrap(prose, characters)[4 : 4 + count]))
        race.ours.append(race.lua("mxlua", "embeddings/ours.lua"))
        race.peers.append(race.python("ONNX Runtime", "embeddings/with_onnx.py", "onnxruntime"))
        race.peers.append(race.python("OpenVINO", "embeddings/with_onnx.py", "openvino"))

    return Workload(f"MiniLM embeddings of {title}", enter)


WORKLOADS = {
    "embed-one": beside_runtimes("one text of 60 characters", 1, 60),
    "embed-batch": beside_runtimes("32 texts of 300 characters", 32, 300),
}
