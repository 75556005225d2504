"""How we behave on a machine that has other work, and in a host that has none."""

from __future__ import annotations

import contextlib
import math
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness import HERE, Race, Worker, Workload, duration

RUNS = 6
RUN_SECONDS = 0.5


@contextlib.contextmanager
def busy_process(mxlua: str) -> Iterator[None]:
    with subprocess.Popen([mxlua, "-e", "while true do end"]) as process:
        try:
            yield
        finally:
            process.kill()


def mean_step(workers: list[Worker], steps: int) -> float:
    """Of the slowest, when all start together."""
    for worker in workers:
        worker.begin(steps)
    return max([worker.finish() for worker in workers]) / steps


def sharing(network: str) -> Workload:
    def enter(race: Race) -> None:
        command = [race.mxlua, str(HERE / "training/ours.lua"), network, "compiled", race.folder]
        lone = Worker("one thread", command, race.stack, {"OMP_NUM_THREADS": "1"})
        pair = [Worker("all threads", command, race.stack) for _ in range(2)]
        steps = math.ceil(RUN_SECONDS / mean_step([lone], lone.count))
        runs: dict[str, list[tuple[float, float]]] = {"two trainings at once": [], "one beside a busy process": []}
        for _ in range(RUNS):
            alone, together = mean_step([lone], steps), mean_step(pair, steps)
            with busy_process(race.mxlua):
                beside = mean_step(pair[:1], steps)
            for results, step in zip(runs.values(), (together, beside), strict=True):
                results.append((step / alone, step))
        for title, results in runs.items():
            ratio, step = max(results)
            print(f"  {title:<44}{duration(step):>10}  {ratio:.2f}x the time of a lone one-thread step", flush=True)

    return Workload(f"Sharing the machine: the {network.upper()}'s mean step, in the worst of {RUNS} runs", enter)


def sleeping(race: Race) -> None:
    subprocess.run([Path(race.mxlua).with_name("host_sleeping")], check=True)


WORKLOADS = {
    "sharing-mlp": sharing("mlp"),
    "sharing-cnn": sharing("cnn"),
    "sleeping": Workload("A host that sleeps 16 ms between calls", sleeping),
}
