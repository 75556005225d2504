"""Times mxlua beside its peers: in turns, on the same threads, after checking that all get the same results.

MXNet joins in if MXLUA_MXNET_PYTHON names a Python that has it; some inference workloads also need MXLUA_CORPUS.
Each folder here is a suite, whose suite.py lists its WORKLOADS.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

from harness import HERE, Race, Worker, Workload

SETTLE_SECONDS = 0.15  # Idle workers spin, in ONNX Runtime for some 60 ms, and would slow the next side down.

SUITES = dict.fromkeys(["overheads", *sorted(path.parent.name for path in HERE.glob("*/suite.py"))])
WORKLOADS: dict[str, Workload] = {
    name: workload for suite in SUITES for name, workload in importlib.import_module(f"{suite}.suite").WORKLOADS.items()
}


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def report(workload: Workload, race: Race) -> None:
    median = {side: statistics.median(side.times) for side in race.ours + race.peers + race.others}
    rivals = dict.fromkeys(race.peers[:1] + sorted(race.peers, key=median.__getitem__)[:1])
    peak_flops = WORKLOADS["product"].flops / statistics.median(race.yardstick.times) if race.yardstick else 0
    for side in median:
        line = f"  {side.name:<36}{duration(median[side]):>10}"
        line += f"{side.peak_mb:>7.0f} MB" if side.peak_mb else ""
        if workload.flops:
            rate = workload.flops / median[side]
            line += f"{rate / 1e9:>6.0f} GFLOP/s" + (f"{rate / peak_flops:>5.0%} of peak" if peak_flops else "")
        if side in race.ours:
            line += "  " + ", ".join(f"{median[rival] / median[side]:.2f}x {rival.name}" for rival in rivals)
        print(line, flush=True)


def describe_machine(mxlua: str) -> None:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or ["an unknown processor"]
    ours = """local f = mx.features()
        print(('mxlua %s: %s, bfloat16 %s, %s on %s kernels'):format(
            f.version, f.simd, f.bfloat16, f.blas, f.blas_kernel))"""
    print(
        f"{processor[0]}, {os.environ['OMP_NUM_THREADS']} threads; medians of turns, and peak process memory",
        flush=True,
    )
    subprocess.run([mxlua, "-e", ours], check=True)
    subprocess.run([sys.executable, "-c", "import torch; print('PyTorch', torch.__version__)"], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(WORKLOADS)}; all by default")
    parser.add_argument("--mxlua", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--quick", action="store_true", help="leave out torch.compile, which takes minutes to start")
    parser.add_argument("--gpu", action="store_true", help="run the training workloads on the first GPU")
    options = parser.parse_args()
    if options.gpu:
        os.environ["MXLUA_BENCH_GPU"] = "1"
        os.environ.pop("MXLUA_MXNET_PYTHON", None)
    for name in set(options.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload '{name}'")
    os.environ.update(OMP_NUM_THREADS=str(options.threads), MKL_NUM_THREADS=str(options.threads))
    os.environ.update(PYTHONPATH=str(HERE), LUA_PATH_5_4=f"{HERE.parent}/?.lua;;")
    describe_machine(options.mxlua)

    device = "gpu" if options.gpu else "cpu"
    for name in options.workloads or [name for name, workload in WORKLOADS.items() if device in workload.devices]:
        workload = WORKLOADS[name]
        print(f"\n{workload.title}", flush=True)
        if not set(workload.needs) <= set(os.environ):
            print(f"  skipped: it needs {' and '.join(workload.needs)}")
            continue
        with contextlib.ExitStack() as stack:
            race = Race(name, options.mxlua, options.quick, stack)
            workload.enter(race)
            sides = race.ours + race.peers + race.others
            if workload.flops and name != "product" and not options.gpu:
                race.yardstick = Worker("product", [options.mxlua, str(HERE / "overheads/ours.lua"), "product"], stack)
                sides.append(race.yardstick)
            for side in sides * options.turns:
                time.sleep(SETTLE_SECONDS)
                side.take_turn()
        report(workload, race)


if __name__ == "__main__":
    main()
