"""Checks our ONNX models with onnx.checker, and compares ONNX Runtime's outputs with ours.

The cases are the corpus models (if MXLUA_CORPUS names their folder), our own blocks, and every operator's fixtures.
"""

from __future__ import annotations

import argparse
import collections
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as MissingKernel

ROOT = Path(__file__).resolve().parents[2]
TOLERANCE = 1e-4
HALF_TOLERANCE = 1e-2


def difference(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The largest one, relative to our largest value, or to 0.01 if all are smaller."""
    ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    finite = np.isfinite(ours)
    if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True) or not np.isfinite(theirs[finite]).all():
        return np.inf
    return np.abs(ours[finite] - theirs[finite]).max(initial=0) / np.abs(ours[finite]).max(initial=0.01)


def compare(folder: Path, runs: int, is_random: bool) -> float:
    """Raises unless all is well. Random operators are held only to their shapes and dtypes."""
    path, worst = str(folder / "model.onnx"), 0.0
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    for run in range(1, runs + 1):
        with np.load(folder / f"run{run}.npz") as arrays:
            outputs = session.run(None, {port.name: arrays["in:" + port.name] for port in session.get_inputs()})
            expected = [arrays[f"out:{i + 1}"] for i in range(sum(key.startswith("out:") for key in arrays))]
        for ours, theirs in zip(expected, outputs, strict=True):
            if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
                raise ValueError(f"expected {ours.dtype} {ours.shape}, got {theirs.dtype} {theirs.shape}")
            error = 0.0 if is_random else difference(ours, theirs)
            if error > (HALF_TOLERANCE if ours.dtype == np.float16 else TOLERANCE):
                raise ValueError(f"off by {error:.1e}")
            worst = max(worst, error)
    return worst


def judge(folder: Path, verdict: str, detail: str) -> tuple[str, str]:
    if verdict not in ("compare", "random"):
        return verdict, detail
    try:
        return "passed", f"{compare(folder, int(detail), verdict == 'random'):.1e}"
    except MissingKernel as error:
        return "valid, but ONNX Runtime has no kernel", str(error)
    except Exception as error:  # The checker and the runtime each have many kinds.
        return "failed", " ".join(str(error).split())[:300]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev onnx", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="run only the cases with this text in their names")
    parser.add_argument("--verbose", action="store_true", help="list the operators' cases too")
    parser.add_argument("--mxlua", required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    print(f"onnx {onnx.__version__}, ONNX Runtime {onnxruntime.__version__}")

    counts, unconverted = collections.Counter(), set()
    with tempfile.TemporaryDirectory() as folder:
        command = [options.mxlua, "spec/onnx/cases.lua", folder, options.filter]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, cwd=ROOT, text=True, bufsize=1, **pipes) as exporter:
            for line in exporter.stdout:
                name, verdict, detail = line.rstrip("\n").split("\t")
                verdict, detail = judge(Path(folder), verdict, detail)
                counts[verdict] += 1
                if verdict == "unconverted":
                    unconverted.add(detail)
                elif verdict == "failed" or options.verbose or not name.startswith("operator"):
                    print(f"{name}: {verdict}: {detail}", flush=True)
                print(file=exporter.stdin)
    if unconverted:
        print("without a converter:", *sorted(unconverted))
    print("; ".join(f"{count} {verdict}" for verdict, count in counts.most_common()) or "no case has that name")
    sys.exit(1 if exporter.returncode or counts["failed"] or not counts else 0)


if __name__ == "__main__":
    main()
