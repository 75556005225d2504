"""Draws models of one node, over attributes, opsets, dtypes, negative axes, and empty and rank-0 tensors."""

from __future__ import annotations

import zlib
from collections.abc import Iterator

import numpy as np
import onnx
from draws import GENERATORS, Draw, Node
from onnx import helper, numpy_helper

import layers  # isort: skip  # noqa: F401 (These three fill GENERATORS.)
import other_domains  # isort: skip  # noqa: F401
import tensors  # isort: skip  # noqa: F401

OPSETS = range(7, 25)
DOMAINS = {"com.microsoft": 1, "ai.onnx.ml": 3}


def model_of(op: str, node: Node, d: Draw) -> tuple[onnx.ModelProto, list[np.ndarray]]:
    """Each input but the first is as likely to be an initializer, for which importers have short cuts."""
    domain, _, name = op.rpartition(".")
    names = ["" if x is None else f"x{i}" for i, x in enumerate(node.inputs)]
    while names and not names[-1]:
        names.pop()
    given = {name: np.asarray(x) for name, x in zip(names, node.inputs, strict=False) if name}
    fed = {name: x for i, (name, x) in enumerate(given.items()) if i == 0 or d.coin()}
    outputs = [f"y{i}" if is_wanted else "" for i, is_wanted in enumerate(node.outputs)]
    attributes = {key: value for key, value in node.attributes.items() if value is not None}
    graph = helper.make_graph(
        [helper.make_node(name, names, outputs, domain=domain, **attributes)],
        "drawn",
        [helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for k, x in fed.items()],
        [helper.make_empty_tensor_value_info(output) for output in outputs if output],
        [numpy_helper.from_array(x, k) for k, x in given.items() if k not in fed],
    )
    opsets = [helper.make_opsetid(*pair) for pair in {"": d.opset, **DOMAINS}.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), list(fed.values())


def draw(name_filter: str, count: int) -> Iterator[tuple]:
    """Gives the fields of `count` cases for each operator, without their outputs. A case's name is its seed."""
    for op, generate in GENERATORS.items():
        opsets = [opset for opset in OPSETS if "." in op or onnx.defs.has(op, opset)] or OPSETS
        if op in ("Scatter", "Upsample"):
            opsets = opsets[:2]
        for name in (f"{op}_{i}" for i in range(count)):
            if name_filter in name:
                d = Draw(zlib.crc32(name.encode()), op, opsets)
                node = generate(d)
                is_half = any(getattr(x, "dtype", None) == np.float16 for x in node.inputs)
                yield f"{name} ({d.opset}, {node})", *model_of(op, node, d), [], *[(1e-4, 2e-5), (1e-2, 1e-2)][is_half]
