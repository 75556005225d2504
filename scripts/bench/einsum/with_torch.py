"""PyTorch's side of the einsum workloads."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable

import torch
from protocol import serve
from torch import Tensor


def dense(*shape: int) -> Tensor:
    return (torch.arange(math.prod(shape)) % 11 / 11).reshape(shape)


def product(subscripts: str, *operands: Tensor) -> Callable[[], Tensor]:
    return lambda: torch.einsum(subscripts, *operands)


def attention(is_trained: bool) -> Callable[[], Tensor]:
    q, k, v = (dense(8, 128, 8, 64).requires_grad_(is_trained) for _ in range(3))
    head = dense(8, 128, 8, 64)

    def run() -> Tensor:
        y = torch.einsum("bhqk,bkhd->bqhd", torch.einsum("bqhd,bkhd->bhqk", q, k), v)
        return torch.autograd.grad(y, (q, k, v), head)[0] if is_trained else y

    return run


WORKLOADS: dict[str, Callable[[], Callable[[], Tensor]]] = {
    "einsum_batched": lambda: product("bij,bjk->bik", dense(64, 128, 128), dense(64, 128, 128)),
    "einsum_small": lambda: product("bij,bjk->bik", dense(4096, 8, 8), dense(4096, 8, 8)),
    "einsum_attention": lambda: attention(False),
    "einsum_gradient": lambda: attention(True),
    "einsum_chain": lambda: product("bij,bjk,bkl->bil", dense(32, 256, 128), dense(32, 128, 256), dense(32, 256, 32)),
}

if __name__ == "__main__":
    assert torch.backends.opt_einsum.is_available(), "without opt_einsum, PyTorch multiplies from left to right"
    serve(WORKLOADS[sys.argv[1]](), lambda x: x.mean().item())
