"""Sparse storage: a step's cost should follow the rows that it touches, and not the size of the table."""

from __future__ import annotations

from harness import Race, Workload


def lookup(race: Race) -> None:
    race.ours.append(race.lua("mxlua", "sparse/ours.lua", "1000000"))
    race.peers.append(race.python("PyTorch", "sparse/with_torch.py", "1000000"))
    race.peers.append(race.lua("mxlua on 10,000 rows", "sparse/ours.lua", "10000"))


def product(race: Race) -> None:
    race.ours.append(race.lua("mxlua", "sparse/ours.lua"))
    race.peers.append(race.python("PyTorch", "sparse/with_torch.py"))


WORKLOADS = {
    "sparse_embedding": Workload("Adam on a 1,000,000 x 64 embedding, 1,000 rows a step", lookup),
    "csr_product": Workload("csr 10,000 x 20,000 with 50 a row, times dense x 64", product, flops=2 * 500_000 * 64),
    "csr_vector": Workload("The same matrix times a vector", product, flops=2 * 500_000),
    "csr_transposed": Workload("Its transpose times dense x 64", product, flops=2 * 500_000 * 64),
}
