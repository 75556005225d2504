"""The peers' side of the embeddings: the tokenizers library, ONNX Runtime or OpenVINO, and pooling in NumPy."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from protocol import announce_imports, serve
from tokenizers import Tokenizer

Encoder = Callable[[dict[str, np.ndarray]], np.ndarray]


def with_onnxruntime(path: str, threads: int) -> Encoder:
    import onnxruntime

    announce_imports()
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)[0]


def with_openvino(path: str, threads: int) -> Encoder:
    sys.modules["openvino_telemetry"] = None  # Importing OpenVINO would otherwise report that over the network.
    import openvino

    announce_imports()
    # Left to itself, it picks bfloat16 where the processor has that, and one thread for each physical core.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads, "ENABLE_HYPER_THREADING": True}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda inputs: request.infer(inputs, share_outputs=True)[0]


def main() -> None:
    _, runtime, folder = sys.argv[1:]
    start = {"onnxruntime": with_onnxruntime, "openvino": with_openvino}[runtime]
    encode = start(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), int(os.environ["OMP_NUM_THREADS"]))
    tokenizer = Tokenizer.from_file(hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.enable_padding()
    texts = json.loads(Path(folder, "texts.json").read_text())

    def embed() -> np.ndarray:
        encodings = tokenizer.encode_batch(texts)
        ids, mask = np.array([text.ids for text in encodings]), np.array([text.attention_mask for text in encodings])
        states = encode({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
        sums = (mask[:, None].astype(np.float32) @ states)[:, 0]
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    serve(embed, lambda embeddings: float(embeddings.mean()))


if __name__ == "__main__":
    main()
