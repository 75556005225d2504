"""Checks mx.onnx.load on ONNX's own operator tests, and against ONNX Runtime on a seeded sweep of single nodes.

Each case runs eagerly, compiled and backwards. Where the runtime and we disagree in the sweep, ONNX's reference
implementation decides.
"""

from __future__ import annotations

import argparse
import collections
import dataclasses
import json
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import sweep
from draws import ANY
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

ROOT = Path(__file__).resolve().parents[3]
TYPES = {helper.np_dtype_to_tensor_dtype(np.dtype(name)) for name in (*ANY, "bfloat16")}


@dataclasses.dataclass
class Case:
    name: str
    model: onnx.ModelProto
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    rtol: float
    atol: float

    def feeds(self) -> dict[str, np.ndarray]:
        return {port.name: x for port, x in zip(self.model.graph.input, self.inputs, strict=True)}


class Replayer:
    """One mxlua process, which is handed each case as ONNX lays out its test data."""

    def __init__(self, mxlua: str, folder: Path) -> None:
        self.folder = folder
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([mxlua, "spec/onnx/importing/replay.lua"], cwd=ROOT, text=True, **pipes)
        (folder / "test_data_set_0").mkdir()

    def close(self) -> None:
        self.process.communicate()

    def write(self, name: str, content: bytes) -> None:
        (self.folder / name).unlink(missing_ok=True)  # The last one may still be mapped.
        (self.folder / name).write_bytes(content)

    def judge(self, case: Case) -> tuple[str, str]:
        self.write("model.onnx", case.model.SerializeToString())
        self.write("data.json", json.dumps({"rtol": case.rtol, "atol": case.atol}).encode())
        for kind, arrays in (("input", case.inputs), ("output", case.outputs)):
            for i, array in enumerate(arrays):
                self.write(f"test_data_set_0/{kind}_{i}.pb", numpy_helper.from_array(array).SerializeToString())
        print(self.folder, file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        if not line:
            sys.exit(f"{case.name}: mxlua ended with status {self.process.wait()}")
        verdict, detail = line.rstrip("\n").split("\t")
        return verdict, detail


def run_peer(case: Case) -> list[np.ndarray] | None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(case.model.SerializeToString(), options, ["CPUExecutionProvider"])
        return session.run(None, case.feeds())
    except Exception:  # The runtime has many kinds.
        return None


def is_peer_right(case: Case) -> bool:
    outputs = run_peer(case)
    return outputs is not None and all(
        (a.shape, a.dtype) == (b.shape, b.dtype) and np.allclose(a, b, case.rtol, case.atol, equal_nan=True)
        for a, b in zip(outputs, case.outputs, strict=True)
    )


def as_arrays(values: list) -> list[np.ndarray]:
    return [numpy_helper.to_array(x) if isinstance(x, TensorProto) else np.asarray(x) for x in values]


def node_tests() -> Iterator[Case]:
    """Those whose values are all tensors in our dtypes."""
    from onnx.backend.test.case import node

    for test in node.collect_testcases(None):
        if all(
            port.type.tensor_type.elem_type in TYPES for port in [*test.model.graph.input, *test.model.graph.output]
        ):
            inputs, outputs = test.data_sets[0]
            atol = 1e-6 if test.atol == 1e-7 else test.atol  # Some results hold float32's own rounding errors.
            yield Case(test.name, test.model, as_arrays(inputs), as_arrays(outputs), test.rtol, atol)


def judge_drawn(replayer: Replayer, case: Case) -> tuple[str, str]:
    case.outputs = run_peer(case)
    if case.outputs is None:
        return "refused by the runtime", ""
    verdict, detail = replayer.judge(case)
    if verdict == "refused":
        return "failed", detail
    if verdict == "wrong":
        try:
            case.outputs = as_arrays(ReferenceEvaluator(case.model).run(None, case.feeds()))
        except Exception:  # It lacks the runtime's own operators, and some options.
            return verdict, detail
        if replayer.judge(case)[0] == "right":
            return "as the reference and not the runtime", detail
    return verdict, detail


def report(title: str, verdicts: Iterable[tuple[str, str, str]], is_verbose: bool) -> bool:
    counts = collections.Counter({"right": 0, "wrong": 0})
    for name, verdict, detail in verdicts:
        counts[verdict] += 1
        if verdict in ("wrong", "failed") or (is_verbose and verdict != "right"):
            print(f"{name}: {verdict}: {detail}", flush=True)
    print(f"{counts.total()} {title}:", "; ".join(f"{n} {verdict}" for verdict, n in counts.most_common()), flush=True)
    return counts["wrong"] + counts["failed"] == 0


def compare_counts(tests: list[Case], verdicts: list[tuple[str, str, str]]) -> None:
    """Leaves out bfloat16, which the runtime cannot take from NumPy."""
    pairs = [
        (is_peer_right(case), verdict == "right")
        for case, (_, verdict, _) in zip(tests, verdicts, strict=True)
        if all(x.dtype.name != "bfloat16" for x in case.inputs + case.outputs)
    ]
    theirs, ours = (sum(pair[side] for pair in pairs) for side in (0, 1))
    print(f"of {len(pairs)} without bfloat16, {ours} right; ONNX Runtime {onnxruntime.__version__}: {theirs}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev onnx", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="run only the cases with this text in their names")
    parser.add_argument("--quick", action="store_true", help="draw fewer cases, and leave out the runtime's own count")
    parser.add_argument("--verbose", action="store_true", help="list the refusals too")
    parser.add_argument("--mxlua", required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    tests = [case for case in node_tests() if options.filter in case.name]
    drawn = (Case(*fields) for fields in sweep.draw(options.filter, 6 if options.quick else 60))
    with tempfile.TemporaryDirectory() as folder, closing(Replayer(options.mxlua, Path(folder))) as replayer:
        verdicts = [(case.name, *replayer.judge(case)) for case in tests]
        is_well = report("node tests", verdicts, options.verbose)
        if not options.quick:
            compare_counts(tests, verdicts)
        is_well &= report("drawn nodes", ((case.name, *judge_drawn(replayer, case)) for case in drawn), options.verbose)
    sys.exit(0 if is_well else 1)


if __name__ == "__main__":
    main()
