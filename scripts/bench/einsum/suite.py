"""Batched einsum, called eagerly. PyTorch has opt_einsum to order its products."""

from __future__ import annotations

from harness import Race, Workload


def race_pytorch(race: Race) -> None:
    race.ours.append(race.lua("mxlua", "einsum/ours.lua"))
    race.peers.append(race.python("PyTorch", "einsum/with_torch.py"))


ATTENTION = 2 * 2 * 8 * 8 * 128 * 128 * 64
CHAIN = 2 * 32 * 32 * (256 * 128 + 128 * 256)

WORKLOADS = {
    "einsum_batched": Workload("bij,bjk->bik on 64 x 128 x 128", race_pytorch, flops=2 * 64 * 128**3),
    "einsum_small": Workload("bij,bjk->bik on 4,096 x 8 x 8", race_pytorch, flops=2 * 4096 * 8**3),
    "einsum_attention": Workload(
        "bqhd,bkhd->bhqk and bhqk,bkhd->bqhd on 8 x 128 tokens, 8 heads of 64", race_pytorch, flops=ATTENTION
    ),
    "einsum_gradient": Workload("The same, and the gradients of all three", race_pytorch, flops=3 * ATTENTION),
    "einsum_chain": Workload("bij,bjk,bkl->bil on 32 x (256, 128, 256, 32)", race_pytorch, flops=CHAIN),
}
