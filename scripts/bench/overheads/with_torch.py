"""PyTorch's side of the overheads."""

from __future__ import annotations

import sys
from collections.abc import Callable

import torch
from protocol import serve
from torch import Tensor


def add() -> Callable[[], Tensor]:
    a = torch.ones(4)
    return lambda: a + a


def chain() -> Callable[[], Tensor]:
    x, w = torch.ones(4), torch.full((4,), 1.5, requires_grad=True)

    def run() -> Tensor:
        y, w.grad = x, None
        for _ in range(250):
            y = torch.tanh(y * w)
        y.backward(x)
        return w.grad

    return run


def product() -> Callable[[], Tensor]:
    a = torch.full((2048, 2048), 0.5)
    return lambda: a @ a


if __name__ == "__main__":
    serve({"add": add, "chain": chain, "product": product}[sys.argv[1]](), lambda x: x.mean().item())
