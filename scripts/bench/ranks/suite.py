"""Data-parallel training over MPI, on one host."""

from __future__ import annotations

import shutil

from harness import Race, Workload


def enter(race: Race) -> None:
    if not shutil.which("mpirun"):
        print("  skipped: it needs Open MPI")
        return

    def job(ranks: int) -> list[str]:
        return ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", str(ranks), race.mxlua]

    # Each rank normalises its own batch, so the losses differ a little.
    race.peers.append(race.worker("1 rank", job(1), "ranks/ours.lua", "64"))
    race.ours.append(race.worker("2 ranks, a batch of 32 each", job(2), "ranks/ours.lua", "32", agrees=False))
    race.ours.append(race.worker("2 ranks, a batch of 64 each", job(2), "ranks/ours.lua", "64", agrees=False))


WORKLOADS = {"ranks": Workload("ResNet-18, 32 x 32, SGD, 128 samples, one thread a rank", enter)}
