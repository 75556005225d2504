"""Greedy generation with a key-value cache, from random weights."""

from __future__ import annotations

from harness import Race, Workload


def enter(race: Race) -> None:
    race.ours.append(race.lua("mxlua", "generation/ours.lua"))
    race.peers.append(race.python("PyTorch eager", "generation/with_torch.py", "eager"))
    if not race.quick:
        race.peers.append(race.python("PyTorch compile", "generation/with_torch.py", "compile"))


WORKLOADS = {"generation": Workload("GPT-2 small, float32, 64 tokens after 16", enter)}
