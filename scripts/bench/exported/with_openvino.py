"""OpenVINO's side, tuned for latency. Unless it is told a precision, it picks bfloat16 where the processor has it."""

from __future__ import annotations

import os
import sys
from pathlib import Path

import numpy as np
from protocol import announce_imports, serve

if __name__ == "__main__":
    sys.modules["openvino.tools.ovc"] = None  # The converter is not needed, and importing it sends telemetry.
    import openvino

    announce_imports()
    variant, folder = sys.argv[2], Path(sys.argv[3])
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": int(os.environ["OMP_NUM_THREADS"]),
        "INFERENCE_PRECISION_HINT": "bf16" if variant == "bfloat16" else "f32",
    }
    request = openvino.Core().compile_model(folder / "model.onnx", "CPU", settings).create_infer_request()
    inputs = dict(np.load(folder / "inputs.npz"))
    serve(
        lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0],
        lambda output: float(abs(output).mean()),
    )
