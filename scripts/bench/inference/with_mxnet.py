"""MXNet 1.9.1's side of inference: a bound executor."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path

import mxnet as mx
from mxnet.ndarray import NDArray
from protocol import serve


def inference(graph: str, folder: Path) -> Callable[[], NDArray]:
    saved = mx.nd.load(str(folder / "weights.params"))
    args, aux = ({key[4:]: value for key, value in saved.items() if key.startswith(kind)} for kind in ("arg", "aux"))
    executor = mx.sym.load(graph).simple_bind(mx.cpu(), grad_req="null", data=args["data"].shape)
    executor.copy_params_from(args, aux)

    def run() -> NDArray:
        result = executor.forward()[0].max()
        result.wait_to_read()
        return result

    return run


if __name__ == "__main__":
    serve(inference(sys.argv[2], Path(sys.argv[3])), lambda x: float(x.mean().asscalar()))
