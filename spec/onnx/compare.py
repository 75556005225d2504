"""Checks our ONNX models with onnx.checker, and compares ONNX Runtime's outputs with ours.

The cases are the corpus models (if MXLUA_CORPUS names their folder), our own blocks, every operator's fixtures in
every dtype, and operators at the edges of their domains.
"""

from __future__ import annotations

import argparse
import collections
import dataclasses
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

ROOT = Path(__file__).resolve().parents[2]


@dataclasses.dataclass
class Rule:
    """What a case is held to. Integers must be equal."""

    runs: int
    tolerance: float = 1e-4  # Relative to our largest value, or to 0.01 if all are smaller.
    is_elementwise: bool = False  # Relative to each value instead.
    floor: float = 0.0  # A difference that never counts.
    is_random: bool = False  # Only shapes and dtypes are compared.
    must_fail: bool = False  # We refuse these inputs.


def check_output(ours: np.ndarray, theirs: np.ndarray, rule: Rule) -> float:
    """Gives the largest relative difference."""
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        raise ValueError(f"expected {ours.dtype} {ours.shape}, got {theirs.dtype} {theirs.shape}")
    if rule.is_random:
        return 0.0
    errors = np.where((ours == theirs) | (ours != ours) & (theirs != theirs), 0.0, np.inf)
    if ours.dtype.kind == "f":
        finite = np.isfinite(ours) & np.isfinite(theirs)
        sizes = np.abs(ours[finite], dtype=np.float64)
        gaps = np.abs(ours[finite].astype(np.float64) - theirs[finite])
        gaps[gaps <= max(rule.floor, np.finfo(ours.dtype).tiny)] = 0
        errors[finite] = gaps / (np.maximum(sizes, 1e-300) if rule.is_elementwise else sizes.max(initial=0.01))
    wrong = np.argwhere(errors > rule.tolerance)
    if len(wrong):
        first = (f"{at}: {theirs[tuple(at)]} for {ours[tuple(at)]}" for at in wrong[:3])
        raise ValueError(f"{len(wrong)} of {ours.size} are off, such as " + ", ".join(first))
    return errors.max(initial=0)


def compare(folder: Path, rule: Rule) -> float:
    """Raises unless all is well."""
    path, worst = str(folder / "model.onnx"), 0.0
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    for run in range(1, rule.runs + 1):
        with np.load(folder / f"run{run}.npz") as arrays:
            inputs = {port.name: arrays["in:" + port.name] for port in session.get_inputs()}
            expected = [arrays[f"out:{i + 1}"] for i in range(sum(key.startswith("out:") for key in arrays))]
        try:
            outputs = session.run(None, inputs)
        except Exception:  # The runtime has many kinds.
            if rule.must_fail:
                continue
            raise
        if rule.must_fail:
            raise ValueError("it gives a result for inputs that we refuse")
        for ours, theirs in zip(expected, outputs, strict=True):
            worst = max(worst, check_output(ours, theirs, rule))
    return worst


def judge(folder: Path, verdict: str, detail: str) -> tuple[str, str]:
    if verdict != "compare":
        return verdict, detail
    try:
        with np.errstate(over="ignore"):
            return "passed", f"{compare(folder, Rule(**json.loads(detail))):.1e}"
    except Exception as error:  # The checker and the runtime each have many kinds.
        return "failed", " ".join(str(error).split())[:300]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev onnx", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="run only the cases with this text in their names")
    parser.add_argument("--quick", action="store_true", help="leave out the corpus, and large models and cases")
    parser.add_argument("--verbose", action="store_true", help="list the operators' cases too")
    parser.add_argument("--mxlua", required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    print(f"onnx {onnx.__version__}, ONNX Runtime {onnxruntime.__version__}")

    counts, unconverted = collections.Counter(), set()
    with tempfile.TemporaryDirectory() as folder:
        command = [options.mxlua, "spec/onnx/cases.lua", folder, options.filter, "quick" if options.quick else "all"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, cwd=ROOT, text=True, bufsize=1, **pipes) as exporter:
            for line in exporter.stdout:
                name, verdict, detail = line.rstrip("\n").split("\t")
                verdict, detail = judge(Path(folder), verdict, detail)
                counts[verdict] += 1
                if verdict == "unconverted":
                    unconverted.add(detail)
                elif verdict == "failed" or options.verbose or name.startswith(("corpus", "block")):
                    print(f"{name}: {verdict}: {detail}", flush=True)
                print(file=exporter.stdin)
    if unconverted:
        print("without a converter:", *sorted(unconverted))
    print("; ".join(f"{count} {verdict}" for verdict, count in counts.most_common()) or "no export has that name")
    sys.exit(1 if exporter.returncode or counts["failed"] or not (counts or options.filter) else 0)


if __name__ == "__main__":
    main()
