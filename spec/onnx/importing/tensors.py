"""Generators for arithmetic, shapes, indexing and reductions."""

import numpy as np
from draws import ANY, FLOATS, NUMBERS, WIDE, Node, generates, ints
from onnx import helper, numpy_helper

INTEGERS = ("int8", "uint8", "int32", "int64")


@generates("Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor HardSwish IsNaN Log Mish Reciprocal Round")
@generates("Sigmoid Sin Sinh Softplus Softsign Sqrt Tan Tanh")
def real_function(d):
    return Node(d.array(d.shape(), *FLOATS))


@generates("Abs Neg NonZero Relu Sign Size")
def any_function(d):
    return Node(d.array(d.shape(d.op == "NonZero"), *NUMBERS))


@generates("Celu Elu HardSigmoid LeakyRelu Selu Shrink Swish ThresholdedRelu")
def activation(d):
    names = {"HardSigmoid": ("alpha", "beta"), "Selu": ("alpha", "gamma"), "Shrink": ("bias", "lambd")}
    return Node(d.array(d.shape()), **{name: d.maybe(d.of(0.5, 1.7)) for name in names.get(d.op, ["alpha"])})


@generates("Gelu")
def gelu(d):
    return Node(d.array(d.shape()), approximate=d.maybe(d.of("none", "tanh")))


@generates("IsInf")
def is_inf(d):
    return Node(np.float32([np.inf, -np.inf, np.nan, 1]), detect_negative=d.flag(), detect_positive=d.flag())


def pair(d, *dtypes):
    shape, dtype = d.shape(), d.of(*dtypes)
    return d.random.sample([d.array(shape, dtype), d.array(d.broadcasting(shape), dtype)], 2)


@generates("Add Sub Mul Equal Greater GreaterOrEqual Less LessOrEqual")
def arithmetic(d):
    a, b = pair(d, *NUMBERS)
    return Node(a + (1 << 60), b + (d.op != "Mul") * (1 << 60)) if a.dtype == np.int64 else Node(a, b)


@generates("Div Mod")
def division(d):
    a, b = pair(d, *NUMBERS)
    fmod = None if d.op == "Div" else 1 if a.dtype.kind == "f" else d.flag()
    return Node(a, np.where(b == 0, b + 3, b), fmod=fmod)


@generates("And Or Xor BitwiseAnd BitwiseOr BitwiseXor")
def logic(d):
    return Node(*pair(d, *(INTEGERS if "Bit" in d.op else ["bool"])))


@generates("Not BitwiseNot")
def negation(d):
    return Node(d.array(d.shape(), *(INTEGERS if "Bit" in d.op else ["bool"])))


@generates("BitShift")
def shift(d):
    a, b = pair(d, "uint8")
    return Node(a, b % 8, direction=d.of("LEFT", "RIGHT"))


@generates("Pow")
def power(d):
    shape, dtype = d.shape(), d.of(*WIDE)
    exponent = d.indices(d.broadcasting(shape), 0, 3, d.of(*WIDE) if d.opset >= 12 else dtype)
    return Node(d.array(shape, dtype), exponent)


@generates("Max Mean Min Sum")
def variadic(d):
    shape, dtype = d.shape(), d.of(*(WIDE if d.op in ("Max", "Min") else ["float32"]))
    return Node(*(d.array(d.broadcasting(shape) if d.opset >= 8 else shape, dtype) for _ in range(d.int(1, 3))))


@generates("PRelu")
def prelu(d):
    shape = d.shape()
    return Node(d.array(shape), d.array(d.broadcasting(shape)))


@generates("Where")
def where(d):
    a, b = pair(d, *WIDE)
    return Node(d.array(d.broadcasting(a.shape), "bool"), a, b)


@generates("Clip")
def clip(d):
    if d.opset < 11:
        return Node(d.array(d.shape()), min=d.maybe(-0.5), max=d.maybe(0.25))
    x = d.array(d.shape(), *NUMBERS)
    return Node(x, d.maybe(d.array([], x.dtype)), d.maybe(d.array([], x.dtype)))


@generates("Cast CastLike")
def cast(d):
    x, dtype = np.abs(d.array(d.shape(), *ANY)), np.dtype(d.of(*ANY))
    return Node(x, to=helper.np_dtype_to_tensor_dtype(dtype)) if d.op == "Cast" else Node(x, d.array([2], dtype))


@generates("Hardmax LogSoftmax Softmax")
def softmax(d):
    x = d.array(d.shape(2), *FLOATS)
    return Node(x, axis=d.maybe(d.axis(x.ndim)))


@generates("Shape")
def shape(d):
    return Node(d.array(d.shape()), start=d.maybe(d.int(-5, 5), 15), end=d.maybe(d.int(-5, 5), 15))


@generates("ConstantOfShape")
def constant_of_shape(d):
    return Node(ints(d.shape()), value=d.maybe(numpy_helper.from_array(d.array([1], *ANY))))


@generates("Range")
def arange(d):
    dtype = d.of(*WIDE)
    return Node(d.array([], dtype), d.array([], dtype), np.array(d.of(1, 3, -2), dtype))


@generates("EyeLike")
def eye_like(d):
    return Node(d.array(d.shape(2, 2), *WIDE), k=d.maybe(d.int(-5, 5)), dtype=d.maybe(d.of(1, 7)))


@generates("Trilu")
def trilu(d):
    return Node(d.array(d.shape(2), *WIDE, "bool"), d.maybe(ints(d.int(-5, 5))), upper=d.flag())


@generates("Reshape")
def reshape(d):
    x = d.array(d.shape(), *ANY)
    target = d.random.sample([*x.shape, 1], x.ndim + 1) if x.size > 1 or d.coin() else []
    if target:
        target[0] = d.of(target[0], -1, 0 if target[:1] == list(x.shape[:1]) else -1)
    return Node(x, ints(target), allowzero=d.flag(14))


@generates("Flatten")
def flatten(d):
    x = d.array(d.shape(1), *ANY)
    return Node(x, axis=d.maybe(d.of(x.ndim, d.axis(x.ndim))))


@generates("Squeeze Unsqueeze")
def squeeze(d):
    shape, count = d.shape(), d.int(1, 2)
    x, axes = d.array(shape, *ANY), d.axes(len(shape) + count, count)
    if d.op == "Unsqueeze":
        return d.moved(13, x, "axes", axes)
    return d.moved(13, np.expand_dims(x, axes), "axes", d.maybe(axes))


@generates("Transpose")
def transpose(d):
    x = d.array(d.shape(), *ANY)
    return Node(x, perm=d.maybe(d.random.sample(range(x.ndim), x.ndim) or None))


@generates("Expand")
def expand(d):
    a, b = pair(d, *ANY)
    return Node(a, ints(b.shape))


@generates("Tile")
def tile(d):
    x = d.array(d.shape(1), *WIDE)
    return Node(x, d.indices([x.ndim], 0, 3))


@generates("Concat")
def concat(d):
    x = d.array(d.shape(1), *ANY)
    axis = d.axis(x.ndim)
    return Node(*(np.repeat(x, d.int(0, 2), axis) for _ in range(d.int(1, 3))), axis=axis)


@generates("Split")
def split(d):
    shape, sizes, is_even = d.shape(1), d.list(d.int(1, 3), 0, 3), d.coin()
    axis, counted = d.axis(len(shape)), len(sizes) if is_even and d.opset >= 18 else None
    shape[axis] = 3 * len(sizes) - bool(counted) * d.int(0, 1) if is_even else sum(sizes)
    sizes, count = None if is_even else sizes, len(sizes)
    return d.moved(13, d.array(shape, *ANY), "split", sizes, outputs=count, axis=axis, num_outputs=counted)


@generates("Slice")
def slicing(d):
    x = d.array(d.shape(1), *ANY)
    axes = d.axes(x.ndim)
    starts, ends = ([d.of(*range(-6, 6), -(1 << 63), (1 << 63) - 2) for _ in axes] for _ in range(2))
    if d.opset < 10:
        return Node(x, starts=starts, ends=ends, axes=d.maybe(axes))
    return Node(x, ints(starts), ints(ends), d.maybe(ints(axes)), d.maybe(ints([d.of(1, 2, -1, -3) for _ in axes])))


@generates("Pad")
def pad(d):
    mode = d.of("constant", "edge", "reflect", "wrap" if d.opset >= 19 else None)
    is_constant = mode in ("constant", None)
    x = d.array(d.shape(1, 4, is_constant), *(WIDE if d.opset >= 11 else ["float32"]))
    axes = d.maybe(d.axes(x.ndim), 18)
    lengths = [x.shape[axis] for axis in axes or range(x.ndim)]
    pads = [d.int(-(n > 2) * is_constant, n - 1 if mode == "reflect" else 3) * d.int(0, 1) for n in lengths * 2]
    if d.opset < 11:
        return Node(x, pads=pads, mode=mode, value=d.maybe(1.5))
    return Node(x, ints(pads), d.maybe(d.array([], x.dtype)), axes and ints(axes), mode=mode)


@generates("CenterCropPad")
def center_crop_pad(d):
    x = d.array(d.shape(1, 4, False))
    axes = d.maybe(d.axes(x.ndim))
    return Node(x, d.indices([len(axes or x.shape)], 1, 7), axes=axes)


@generates("DepthToSpace SpaceToDepth")
def blocks(d):
    size = d.int(1, 3)
    factors = [1, size * size, 1, 1] if d.op == "DepthToSpace" else [1, 1, size, size]
    mode = d.maybe(d.of("DCR", "CRD"), 11) if d.op == "DepthToSpace" else None
    return Node(d.array(np.multiply(d.list(4, 1, 2), factors)), blocksize=size, mode=mode)


@generates("ReverseSequence")
def reverse_sequence(d):
    x, time = d.array(d.shape(2, 4, False), *WIDE), d.int(0, 1)
    return Node(x, d.indices([x.shape[1 - time]], 1, x.shape[time]), time_axis=time, batch_axis=1 - time)


@generates("Gather")
def gather(d):
    x = d.array(d.shape(1, 3, False), *ANY)
    axis = d.axis(x.ndim)
    return Node(x, d.indices(d.shape(0, 2), -x.shape[axis], x.shape[axis] - 1, d.of("int32", "int64")), axis=axis)


def reduction_of(d):
    return d.maybe(d.of("add", "mul", *["max", "min"] * (d.opset >= 18)), 16)


@generates("GatherElements Scatter ScatterElements")
def elements(d):
    x = d.array(d.shape(1, 3, False), *WIDE)
    axis, shape = d.axis(x.ndim), [d.int(1, length) for length in x.shape]
    shape[axis] = d.int(0, 6)
    indices = d.indices(shape, -x.shape[axis], x.shape[axis] - 1, d.of("int32", "int64"))
    if d.op == "GatherElements":
        return Node(x, indices, axis=axis)
    return Node(x, indices, d.array(shape, x.dtype), axis=axis, reduction=reduction_of(d))


@generates("GatherND ScatterND")
def points(d):
    x = d.array(d.shape(1, 4, False), *WIDE)
    batch = d.int(0, x.ndim - 1) if d.op == "GatherND" and d.opset >= 12 else 0
    count, shape = d.int(1, x.ndim - batch), [*x.shape[:batch], *d.shape(0, 2)]
    indices = np.stack([d.indices(shape, -n, n - 1) for n in x.shape[batch : batch + count]], -1)
    if d.op == "GatherND":
        return Node(x, indices, batch_dims=batch or None)
    return Node(x, indices, d.array([*shape, *x.shape[count:]], x.dtype), reduction=reduction_of(d))


@generates("TensorScatter")
def tensor_scatter(d):
    mode = d.of("linear", "circular")
    return Node(d.array([2, 3, 5, 2]), d.array([2, 3, 2, 2]), d.maybe(d.indices([2], 0, len(mode) - 3)), mode=mode)


@generates("OneHot")
def one_hot(d):
    indices = d.indices(d.shape(1, 3), -6 * (d.opset >= 11), 6)
    return Node(indices, ints(d.int(1, 5)), d.array([2], "float32", "int64"), axis=d.maybe(d.axis(indices.ndim + 1)))


@generates("Compress")
def compress(d):
    x = d.array(d.shape(1), *ANY)
    axis = d.maybe(d.axis(x.ndim))
    return Node(x, d.array([d.int(0, x.size if axis is None else x.shape[axis])], "bool"), axis=axis)


@generates("Unique")
def unique(d):
    x = d.indices(d.shape(1, 3, False), -1, 1, d.of("float32", "int64", "int8"))
    return Node(x, outputs=4, axis=d.maybe(d.axis(x.ndim)), sorted=d.flag())


@generates("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum")
@generates("ReduceSumSquare")
def reduce(d):
    since, shape = 13 if d.op == "ReduceSum" else 18, d.shape(0, 3, d.op != "ReduceMean")
    x = d.positive(shape) if "Log" in d.op or "Prod" in d.op else d.array(shape, *WIDE)
    axes = d.maybe(d.of([], d.axes(x.ndim), d.axes(x.ndim)))
    return d.moved(since, x, "axes", axes, keepdims=d.flag(), noop_with_empty_axes=d.flag(since))


@generates("ArgMax ArgMin")
def arg_extreme(d):
    x = d.array(d.shape(1, 4, False), *NUMBERS)
    return Node(x, axis=d.maybe(d.axis(x.ndim)), keepdims=d.flag(), select_last_index=d.flag(12))


@generates("TopK")
def top_k(d):
    x = d.array(d.shape(1), *WIDE)
    axis = d.axis(x.ndim)
    k = d.int(0, x.shape[axis])
    if d.opset < 10:
        return Node(x, outputs=2, axis=axis, k=k)
    return Node(x, ints([k]), outputs=2, axis=axis, largest=d.flag(11))


@generates("CumSum")
def cumulative(d):
    x = d.array(d.shape(1), *WIDE)
    return Node(x, ints(d.axis(x.ndim)), exclusive=d.flag(), reverse=d.flag())


@generates("MatMul")
def matmul(d):
    (m, k, n), batch, dtype = d.shape(3, 3), d.shape(0, 2), d.of(*WIDE)
    left, right = [*d.broadcasting(batch), m, k], [*d.broadcasting(batch), k, n]
    return Node(d.array(d.of(left, left, [k]), dtype), d.array(d.of(right, right, [k]), dtype))


@generates("Gemm")
def gemm(d):
    (m, k, n), flips = d.shape(3, 3), d.list(2, 0, 1)
    a, b, c = (
        d.array([m, k][:: 1 - 2 * flips[0]]),
        d.array([k, n][:: 1 - 2 * flips[1]]),
        d.array(d.broadcasting([m, n])),
    )
    c = c if d.opset < 11 else d.maybe(c)
    return Node(a, b, c, transA=flips[0], transB=flips[1], alpha=d.maybe(0.5), beta=d.maybe(d.of(0.0, 2.0)))


@generates("Einsum")
def einsum(d):
    equation = d.of("ij,jk", "bij, bjk -> bik", "ii->i", "...ij->...ji", "i,i", "ijk,ik,j->kj", "...i,...i->...")
    dtype, terms = d.of(*WIDE), equation.split("->")[0].replace("...", "z").split(",")
    return Node(*(d.array([2 + ord(c) % 3 for c in term.strip()], dtype) for term in terms), equation=equation)


@generates("Det")
def det(d):
    return Node(d.array(d.shape(0, 2) + [d.int(1, 3)] * 2))
