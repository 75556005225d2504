"""How the driver talks to a worker, which is started as `PROGRAM WORKLOAD VARIANT FOLDER`.

The worker does its work three times and prints the three results on one line, for the driver to compare. Then, for
each count that it reads, it does the work that many times and prints the seconds taken. Ours starts first and leaves
its inputs in the folder, so that every side starts from the same numbers.

A Python worker is started through this file. That first runs its imports, prints "loaded", and waits for a line, while
the driver notes how much memory they took.
"""

from __future__ import annotations

import ast
import runpy
import sys
import time
from collections.abc import Callable
from pathlib import Path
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


def announce_imports() -> None:
    """A worker that imports a library later on calls this again."""
    print("loaded", flush=True)
    sys.stdin.readline()


def imports_of(script: str) -> list[ast.stmt]:
    return [node for node in ast.parse(Path(script).read_text()).body if isinstance(node, (ast.Import, ast.ImportFrom))]


def run_worker(script: str, *arguments: str) -> None:
    sys.argv = [script, *arguments]
    sys.path.insert(0, str(Path(script).parent))
    exec(compile(ast.Module(imports_of(script), []), script, "exec"), {})
    announce_imports()
    runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    run_worker(*sys.argv[1:])
