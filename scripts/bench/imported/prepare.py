"""prepare.py MODEL FOLDER: saves the published MiniLM, or PyTorch's export of one of torchvision's, with an input."""

from __future__ import annotations

import shutil
import sys
import warnings
from pathlib import Path

import numpy as np


def save_minilm(path: Path) -> dict[str, np.ndarray]:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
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


if __name__ == "__main__":
    model, target = sys.argv[1], Path(sys.argv[2], "model.onnx")
    np.savez(
        target.with_name("inputs.npz"), **save_minilm(target) if model == "minilm" else save_classifier(model, target)
    )
