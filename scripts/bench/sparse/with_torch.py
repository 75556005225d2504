"""PyTorch's side of the sparse workloads."""

from __future__ import annotations

import itertools
import sys
import warnings
from collections.abc import Callable

import torch
from protocol import serve
from torch import Tensor
from torch_step import descending

ROWS, COLUMNS, PER_ROW, WIDTH = 10000, 20000, 50, 64


def matrix() -> Tensor:
    """With 32-bit indices, which are the ones that MKL multiplies without a conversion."""
    at, stretch = torch.arange(ROWS * PER_ROW), COLUMNS // PER_ROW
    columns = at % PER_ROW * stretch + at * at % 1000003 % stretch
    starts = torch.arange(ROWS + 1) * PER_ROW
    return torch.sparse_csr_tensor(starts.int(), columns.int(), (at % 7 + 1) / 8, (ROWS, COLUMNS))


def dense(rows: int, columns: int) -> Tensor:
    return (torch.arange(rows * columns) % 11 / 11).reshape(rows, columns)


def product(a: Tensor, other: Tensor) -> Callable[[], Tensor]:
    return lambda: a @ other


def sparse_embedding() -> Callable[[], Tensor]:
    rows = int(sys.argv[2])
    layer = torch.nn.Embedding.from_pretrained(torch.ones(rows, WIDTH), freeze=False, sparse=True)
    optimizer = torch.optim.SparseAdam(layer.parameters())
    batches = itertools.cycle((torch.arange(1000 * 1000) * 7919 % rows).split(1000))
    return descending(lambda: layer(next(batches)).square().mean(), optimizer)


WORKLOADS: dict[str, Callable[[], Callable[[], Tensor]]] = {
    "sparse_embedding": sparse_embedding,
    "csr_product": lambda: product(matrix(), dense(COLUMNS, WIDTH)),
    "csr_vector": lambda: product(matrix(), dense(COLUMNS, 1).flatten()),
    "csr_transposed": lambda: product(matrix().t(), dense(ROWS, WIDTH)),
}

if __name__ == "__main__":
    warnings.filterwarnings("ignore", message="Sparse")
    serve(WORKLOADS[sys.argv[1]](), lambda x: x.mean().item())
