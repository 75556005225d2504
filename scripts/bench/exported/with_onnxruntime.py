"""ONNX Runtime's side: a session with every graph optimization, as it is by default."""

from __future__ import annotations

import os
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from protocol import serve

if __name__ == "__main__":
    folder, options = Path(sys.argv[3]), onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, providers=["CPUExecutionProvider"])
    inputs = dict(np.load(folder / "inputs.npz"))
    serve(lambda: session.run(None, inputs)[0], lambda output: float(abs(output).mean()))
