"""prepare.py MODEL FOLDER [int8]: saves the published MiniLM, or PyTorch's export of one of torchvision's.

An input is saved beside it. In int8, MiniLM is the published quantized file, and ONNX Runtime quantizes the others.
"""

from __future__ import annotations

import logging
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np


def save_minilm(name: str, path: Path) -> dict[str, np.ndarray]:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx"), path)
    ids = np.random.default_rng(1).integers(1000, 20000, (1, 128))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def save_classifier(name: str, path: Path) -> dict[str, np.ndarray]:
    """Its weights are random. It takes the statistics of one batch, without which its activations would vanish."""
    import torch
    import torchvision

    torch.manual_seed(1)
    net, data = torchvision.models.get_model(name), torch.randn(1, 3, 224, 224)
    for module in net.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        net(torch.randn(4, 3, 224, 224))
        torch.onnx.export(net.eval(), (data,), path, input_names=["data"], dynamo=False)
    return {"data": data.numpy()}


def quantize(path: Path, inputs: dict[str, np.ndarray]) -> None:
    """With unsigned data, and a scale for each channel of the weights."""
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        left = iter([inputs])

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.left, None)

    logging.disable(logging.WARNING)
    quantization.quantize_static(path, path, Samples(), per_channel=True, activation_type=quantization.QuantType.QUInt8)


if __name__ == "__main__":
    model, target, in_int8 = sys.argv[1], Path(sys.argv[2], "model.onnx"), sys.argv[3:] == ["int8"]
    if model == "minilm":
        arrays = save_minilm("model_quantized" if in_int8 else "model", target)
    else:
        arrays = save_classifier(model, target)
        if in_int8:
            quantize(target, arrays)
    np.savez(target.with_name("inputs.npz"), **arrays)
