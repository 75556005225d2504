"""What the generators of the sweep draw from."""

from __future__ import annotations

import random

import numpy as np

FLOATS = ("float32", "float32", "float64", "float16")
NUMBERS = (*FLOATS, "int32", "int64", "int8", "uint8")
WIDE = ("float32", "float64", "int32", "int64")
ANY = (*NUMBERS, "bool")

GENERATORS = {}


def generates(names: str, domain: str = ""):
    """Registers a function from a Draw to a Node."""

    def register(generate):
        GENERATORS.update({domain + name: generate for name in names.split()})
        return generate

    return register


def ints(values) -> np.ndarray:
    return np.array(values, np.int64)


class Node:
    """An input or attribute that is None is left out. `outputs` is a count, or says which are wanted."""

    def __init__(self, *inputs, outputs: int | tuple = 1, **attributes) -> None:
        self.inputs, self.attributes = inputs, attributes
        self.outputs = (True,) * outputs if isinstance(outputs, int) else outputs

    def __str__(self) -> str:
        def show(x):
            return x is not None and (x.tolist() if x.size < 9 and x.dtype.kind == "i" else f"{x.dtype}{list(x.shape)}")

        attributes = (f"{key}={str(value)[:40]}" for key, value in self.attributes.items() if value is not None)
        return " ".join([*(str(show(x)) for x in self.inputs), *attributes])


class Draw:
    def __init__(self, seed: int, op: str, opsets) -> None:
        self.random, self.numpy = random.Random(seed), np.random.default_rng(seed)
        self.op, self.opset = op.rpartition(".")[2], self.random.choice(opsets)

    def of(self, *choices):
        return self.random.choice(choices)

    def int(self, low: int, high: int) -> int:
        return self.random.randint(low, high)

    def list(self, count: int, low: int, high: int) -> list[int]:
        return [self.int(low, high) for _ in range(count)]

    def coin(self) -> bool:
        return self.of(False, True)

    def maybe(self, value, since: int = 0):
        return value if self.opset >= since and self.int(0, 2) else None

    def flag(self, since: int = 0) -> int | None:
        return self.maybe(self.int(0, 1), since)

    def shape(self, least: int = 0, most: int = 4, may_be_empty: bool = True) -> list[int]:
        shape = self.list(self.int(least, most), 1, 4)
        if shape and may_be_empty and self.int(0, 7) == 0:
            shape[self.int(0, len(shape) - 1)] = 0
        return shape

    def broadcasting(self, shape) -> list[int]:
        return [self.of(length, length, 1) for length in shape[self.int(0, len(shape)) :]]

    def axes(self, rank: int, count: int | None = None) -> list[int]:
        chosen = self.random.sample(range(rank), self.int(min(rank, 1), rank) if count is None else count)
        return [axis - rank * (self.opset >= 11 and self.coin()) for axis in chosen]

    def axis(self, rank: int) -> int:
        return self.axes(rank, 1)[0]

    def array(self, shape, *dtypes) -> np.ndarray:
        """Some floats are halves, so that there are ties."""
        dtype = np.dtype(self.of(*dtypes or ("float32",)))
        if dtype.kind == "f":
            values = self.numpy.normal(size=shape)
            return np.asarray(np.round(values * 4) / 2 if self.int(0, 3) == 0 else values, dtype)
        return self.indices(shape, *{"b": (0, 1), "u": (0, 9), "i": (-9, 9)}[dtype.kind], dtype)

    def positive(self, shape, dtype="float32") -> np.ndarray:
        return np.asarray(self.numpy.uniform(0.5, 2, shape), dtype)

    def indices(self, shape, low: int, high: int, dtype="int64") -> np.ndarray:
        return np.asarray(self.numpy.integers(low, max(low, high) + 1, shape), dtype)

    def moved(self, since: int, x: np.ndarray, name: str, values: list[int] | None, **rest) -> Node:
        """A list that is an attribute before an opset, and an input from then on."""
        if self.opset < since:
            return Node(x, **{name: values or None}, **rest)
        return Node(x, None if values is None else ints(values), **rest)
