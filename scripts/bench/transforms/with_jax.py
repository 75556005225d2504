"""The side of jitted JAX. Its networks mirror scripts/models."""

from __future__ import annotations

import sys
from pathlib import Path

import jax
import numpy as np
from jax import Array, lax, nn
from protocol import serve


def mlp(x: Array, p: list[Array]) -> Array:
    for weight, bias in zip(p[:-2:2], p[1:-2:2], strict=True):
        x = nn.relu(x @ weight.T + bias)
    return x @ p[-2].T + p[-1]


def cnn_loss(p: list[Array], x: Array, label: Array) -> Array:
    for i in (0, 2):
        x = nn.relu(lax.conv(x, p[i], (1, 1), "SAME") + p[i + 1][:, None, None])
        x = lax.reduce_window(x, -np.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
    return -nn.log_softmax(mlp(x.reshape(1, -1), p[4:]))[0, label[0]]


def main(workload: str, _: str, folder: str) -> None:
    x, y, *parameters = map(jax.device_put, np.load(Path(folder) / "arrays.npz").values())
    if workload == "jacobian":
        jacobian = jax.jit(jax.jacrev(mlp))
        serve(lambda: jacobian(x, parameters).block_until_ready(), lambda result: float(np.mean(np.asarray(result))))
    else:
        per_sample = jax.jit(jax.vmap(jax.grad(cnn_loss), in_axes=(None, 0, 0)))
        serve(
            lambda: jax.block_until_ready(per_sample(parameters, x, y)),
            lambda result: float(np.mean(np.asarray(result[0]))),
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
