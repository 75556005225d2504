"""What a suite of benchmarks is written with: workloads, and the sides that race on each."""

from __future__ import annotations

import contextlib
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
TURN_SECONDS = 0.3
TOLERANCE = 2e-3
BFLOAT16_TOLERANCE = 5e-2  # Two frameworks round in different places, and each step magnifies that.


class Side:
    """One implementation of a workload."""

    def __init__(self, name: str) -> None:
        self.name, self.peak_mb = name, 0.0
        self.times: list[float] = []

    def take_turn(self) -> None:
        raise NotImplementedError


class Launch(Side):
    """A whole program, timed from start to exit."""

    def __init__(self, name: str, command: list[str]) -> None:
        super().__init__(name)
        self.command = command

    def take_turn(self) -> None:
        start = time.perf_counter()
        subprocess.run(self.command, stdout=subprocess.DEVNULL, check=True)
        self.times.append(time.perf_counter() - start)


class Worker(Side):
    """A process that follows protocol.py."""

    def __init__(self, name: str, command: Sequence[str], stack: contextlib.ExitStack) -> None:
        super().__init__(name)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = stack.enter_context(subprocess.Popen(command, text=True, bufsize=1, **pipes))
        self.results = [float(word) for word in self.read_line().split()]
        self.count = 1
        while self.seconds() < TURN_SECONDS / 4:
            self.count *= 4

    def read_line(self) -> str:
        return self.process.stdout.readline() or sys.exit(f"{self.name} failed")

    def seconds(self) -> float:
        print(self.count, file=self.process.stdin)
        return float(self.read_line())

    def take_turn(self) -> None:
        self.times.append(self.seconds() / self.count)
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        self.peak_mb = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


class Race:
    """One run of a workload. Sides start as they are entered, so the first can leave inputs in `folder`."""

    def __init__(self, name: str, mxlua: str, quick: bool, stack: contextlib.ExitStack) -> None:
        self.name, self.mxlua, self.quick, self.stack = name, mxlua, quick, stack
        self.folder = stack.enter_context(tempfile.TemporaryDirectory())
        self.ours: list[Side] = []
        self.peers: list[Side] = []  # Ratios are to the first of these, and to the fastest.
        self.others: list[Side] = []  # Shown without a ratio.
        self.yardstick: Side | None = None  # A large product, timed in the same turns, whose speed is the peak.
        self.expected: Worker | None = None

    def worker(self, title: str, program: Sequence[str], script: str, variant: str, agrees: bool = True) -> Worker:
        """Starts a script of this folder. Unless `agrees` is false, it must get the first worker's results."""
        side = Worker(title, [*program, str(HERE / script), self.name, variant, self.folder], self.stack)
        first = self.expected = self.expected or side
        pairs = zip(first.results, side.results, strict=True)
        tolerance = BFLOAT16_TOLERANCE if "bfloat16" in variant else TOLERANCE
        if agrees and not all(math.isclose(a, b, rel_tol=tolerance) for a, b in pairs):
            sys.exit(f"{self.name}: {side.name} got {side.results}, but {first.name} got {first.results}")
        return side

    def lua(self, title: str, script: str, variant: str = "", agrees: bool = True) -> Worker:
        return self.worker(title, [self.mxlua], script, variant, agrees)

    def python(self, title: str, script: str, variant: str = "", agrees: bool = True) -> Worker:
        return self.worker(title, [sys.executable], script, variant, agrees)

    def mxnet(self, script: str, variant: str = "") -> Worker:
        return self.worker("MXNet", [os.environ["MXLUA_MXNET_PYTHON"]], script, variant)


@dataclass(frozen=True)
class Workload:
    title: str
    enter: Callable[[Race], None]  # Adds the sides, or reports for itself.
    flops: float = 0  # Of the products in one repetition; convolutions count by the direct method.
    needs: tuple[str, ...] = ()  # Environment variables, without which it is skipped.
    devices: tuple[str, ...] = ("cpu",)  # Where it runs when no workload is named.
