"""The side of torch.func. Its networks mirror scripts/models."""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
import torch
from protocol import serve
from torch import Tensor, func
from torch.nn import functional


def mlp(x: Tensor, p: list[Tensor]) -> Tensor:
    for weight, bias in zip(p[:-2:2], p[1:-2:2], strict=True):
        x = functional.linear(x, weight, bias).relu()
    return functional.linear(x, p[-2], p[-1])


def cnn_loss(p: list[Tensor], x: Tensor, label: Tensor) -> Tensor:
    for i in (0, 2):
        x = functional.max_pool2d(functional.conv2d(x, p[i], p[i + 1], padding=1).relu(), 2)
    return functional.cross_entropy(mlp(x.flatten(1), p[4:]), label)


def main(workload: str, variant: str, folder: str) -> None:
    x, y, *parameters = map(torch.from_numpy, np.load(Path(folder) / "arrays.npz").values())
    wrap = torch.compile if variant == "compile" else lambda work: work
    if workload == "jacobian":
        jacobian = wrap(func.jacrev(mlp))
        serve(lambda: jacobian(x, parameters), lambda result: result.mean().item())
    else:
        per_sample, labels = wrap(func.vmap(func.grad(cnn_loss), in_dims=(None, 0, 0))), y.long()
        serve(lambda: per_sample(parameters, x, labels), lambda result: result[0].mean().item())


if __name__ == "__main__":
    main(*sys.argv[1:])
