"""How the driver talks to a worker, which is started as `PROGRAM WORKLOAD VARIANT FOLDER`.

The worker does its work three times and prints the three results on one line, for the driver to compare. Then, for
each count that it reads, it does the work that many times and prints the seconds taken. Ours starts first and leaves
its inputs in the folder, so that every side starts from the same numbers.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")


def serve(run: Callable[[], Result], read: Callable[[Result], float]) -> None:
    """`read` waits for a result and gives its mean."""
    print(*(read(run()) for _ in range(3)), flush=True)
    for line in sys.stdin:
        start = time.perf_counter()
        for _ in range(int(line) - 1):
            run()
        read(run())
        print(time.perf_counter() - start, flush=True)
