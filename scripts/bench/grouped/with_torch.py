"""PyTorch's side of a step, with torchvision's networks."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from protocol import serve
from torch.nn import functional
from torch_step import descending
from torchvision import models


def training_step(workload: str, variant: str, folder: Path) -> Callable[[], torch.Tensor]:
    net = models.resnext50_32x4d() if workload == "resnext" else models.mobilenet_v2(dropout=0)
    arrays = np.load(folder / "arrays.npz")
    x, y, *weights = (torch.from_numpy(arrays[f"arr_{i}"]) for i in range(len(arrays)))
    for parameter, weight in zip(net.parameters(), weights, strict=True):
        parameter.data.copy_(weight)
    if "channels-last" in variant:
        net, x = net.to(memory_format=torch.channels_last), x.to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(net.parameters(), lr=1e-6, momentum=0.9, fused="fused" in variant or None)

    def loss_of_batch() -> torch.Tensor:
        return functional.cross_entropy(net(x), y.long())

    return descending(torch.compile(loss_of_batch) if "compile" in variant else loss_of_batch, optimizer)


if __name__ == "__main__":
    name, how, where = sys.argv[1:]
    serve(training_step(name, how, Path(where)), lambda loss: loss.item())
