"""Generators for the layers of networks, and for signals."""

import numpy as np
from draws import Node, generates, ints


def window(d, count, has_dilations=True):
    kernel, auto_pad = d.list(count, 1, 3), d.of(None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER")
    pads = [d.int(0, length - 1) for length in kernel * 2]
    return {
        "kernel_shape": kernel,
        "strides": d.maybe(d.list(count, 1, 3)),
        "dilations": d.maybe(d.list(count, 1, 2)) if has_dilations and "SAME" not in str(auto_pad) else None,
        "auto_pad": auto_pad,
        "pads": None if auto_pad else d.maybe(d.of(pads, pads[:count] * 2)),
    }


def images(d, count, channels=None, *dtypes):
    return d.array([d.int(1, 2), channels or d.int(1, 3), *d.list(count, 5, 8)], *dtypes)


@generates("Conv")
def conv(d):
    count, groups, width, filters = d.int(1, 3), *d.list(3, 1, 3)
    w = window(d, count)
    weight, bias = d.array([groups * filters, width, *w["kernel_shape"]]), d.maybe(d.array([groups * filters]))
    return Node(images(d, count, groups * width), weight, bias, group=groups, **w)


@generates("ConvTranspose")
def conv_transpose(d):
    count, groups, width, filters = d.int(1, 3), *d.list(3, 1, 2)
    w, x = window(d, count), images(d, count, groups * width)
    strides = w["strides"] or [1] * count
    if "SAME" in str(w["auto_pad"]):
        w["kernel_shape"] = np.maximum(w["kernel_shape"], strides).tolist()
    elif w["auto_pad"] is None and w["pads"] is None and d.opset >= 11:
        w["output_shape"] = d.maybe([s * (n - 1) + d.int(0, 1) for s, n in zip(strides, x.shape[2:], strict=True)])
    weight, bias = d.array([groups * width, filters, *w["kernel_shape"]]), d.maybe(d.array([groups * filters]))
    return Node(x, weight, bias, group=groups, output_padding=d.maybe([d.int(0, s - 1) for s in strides]), **w)


@generates("DeformConv")
def deform_conv(d):
    pads, groups = d.list(4, 0, 1), d.int(1, 2)
    size = [4 + pads[0] + pads[2], 4 + pads[1] + pads[3]]
    offset, mask = d.array([1, 8 * groups, *size]) + np.float32(0.01), d.maybe(d.positive([1, 4 * groups, *size]))
    x, weight = d.array([1, 2, 5, 5]), d.array([3, 2, 2, 2])
    return Node(x, weight, offset, d.maybe(d.array([3])), mask, pads=pads, offset_group=groups)


@generates("Col2Im")
def col2im(d):
    count = d.int(1, 3)
    image, block, strides, dilations = ints([d.list(count, *bounds) for bounds in ((5, 6), (1, 3), (1, 2), (1, 2))])
    pads = ints(d.list(2 * count, 0, 1))
    windows = (image + pads[:count] + pads[count:] - dilations * (block - 1) - 1) // strides + 1
    x = d.array([2, 2 * block.prod(), windows.prod()])
    return Node(x, image, block, strides=strides.tolist(), dilations=dilations.tolist(), pads=pads.tolist())


@generates("AveragePool LpPool MaxPool")
def pool(d):
    count, (rounds, dilates) = d.int(1, 3), {"AveragePool": (10, 19), "LpPool": (18, 18), "MaxPool": (10, 10)}[d.op]
    w = window(d, count, d.opset >= dilates)
    if "SAME" in str(w["auto_pad"]):
        w["kernel_shape"] = np.maximum(w["kernel_shape"], w["strides"] or 1).tolist()
    w["ceil_mode"] = None if w["auto_pad"] else d.flag(rounds)
    if d.op == "MaxPool":
        x = images(d, count, None, "float32", "int8" if d.opset >= 12 else "float32")
        return Node(x, outputs=1 + (d.opset >= 8 and d.coin()), storage_order=d.flag(8), **w)
    own = {"p": d.maybe(d.int(1, 4))} if d.op == "LpPool" else {"count_include_pad": d.flag()}
    return Node(images(d, count), **own, **w)


@generates("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool(d):
    return Node(images(d, d.int(1, 3)), p=d.maybe(d.int(1, 3)) if "Lp" in d.op else None)


@generates("MaxUnpool")
def max_unpool(d):
    x = images(d, 2)
    return Node(x, d.indices(x.shape, 0, 4 * x.size - 1), kernel_shape=[2, 2], strides=[2, 2])


@generates("BatchNormalization")
def batch_norm(d):
    x, is_training = d.array(d.shape(2, 5, False), "float32", "float64"), d.flag(14)
    spatial = d.flag() if d.opset < 9 else None
    vectors = (d.positive(x.shape[1:] if spatial == 0 else x.shape[1], x.dtype) for _ in range(4))
    options = {"epsilon": d.of(1e-3, 0.1), "momentum": d.maybe(0.7), "training_mode": is_training, "spatial": spatial}
    return Node(x, *vectors, outputs=3 if is_training else 1, **options)


@generates("InstanceNormalization")
def instance_norm(d):
    x = images(d, d.int(1, 3), None, "float32", "float16")
    return Node(x, d.array([x.shape[1]], x.dtype), d.array([x.shape[1]], x.dtype), epsilon=d.maybe(0.1))


@generates("GroupNormalization")
def group_norm(d):
    groups = d.int(1, 3)
    size = 2 * groups if d.opset >= 21 else groups
    return Node(images(d, d.int(1, 2), 2 * groups), d.array([size]), d.array([size]), num_groups=groups)


@generates("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def layer_norm(d):
    x = d.array(d.shape(1), "float32", "float16")
    axis = d.axis(x.ndim)
    shape = d.of(x.shape[axis:], x.shape[axis:], d.broadcasting(x.shape))
    if d.op != "LayerNormalization":
        return Node(x, d.array(shape, x.dtype), axis=axis, epsilon=0.01)
    return Node(
        x, d.array(shape, x.dtype), d.maybe(d.array(shape, x.dtype)), outputs=d.of(1, 3), axis=axis, epsilon=0.01
    )


@generates("LpNormalization")
def lp_norm(d):
    x = d.array(d.shape(1))
    return Node(x, axis=d.maybe(d.axis(x.ndim)), p=d.maybe(d.int(1, 2)))


@generates("MeanVarianceNormalization")
def mean_variance_norm(d):
    return Node(images(d, 2), axes=d.maybe(d.of([2, 3], [0, 1, 2, 3])))


@generates("LRN")
def lrn(d):
    return Node(images(d, 2, 5), size=d.of(1, 3, 5), alpha=d.maybe(0.3), beta=d.maybe(0.5), bias=d.maybe(2.0))


@generates("Resize Upsample")
def resize(d):
    x, mode = images(d, 2), d.of("nearest", "linear", "cubic" if d.opset >= 11 else "nearest")
    factors = [1.0, 1.5, 2.0, 2.0, 3.0, 1.7, *[0.5, 0.6, 0.75] * (d.op == "Resize")]
    scales = np.float32([1, 1, *d.of([d.of(*factors)] * 2, [d.of(*factors), d.of(*factors)])])
    if d.opset < 11:
        return Node(x, scales, mode=mode) if d.opset >= 9 else Node(x, scales=scales.tolist(), mode=mode)
    transforms = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"]
    transform = d.of(*transforms, *["half_pixel_symmetric"] * (d.opset >= 19))
    axes, sizes = d.maybe(d.of([2, 3], [3, 2]), 18), d.maybe(ints([*x.shape[:2], *d.list(2, 1, 12)]))
    chosen, none = axes or slice(None), np.float32([]) if d.opset < 13 else None
    region = np.float32([[0, 0, 0.11, -0.23], [1, 1, 0.83, 1.13]])[:, chosen].ravel()
    return Node(
        x,
        region if transform == "tf_crop_and_resize" else none,
        scales[chosen] if sizes is None else none,
        None if sizes is None else sizes[chosen],
        mode=mode,
        coordinate_transformation_mode=transform,
        nearest_mode=d.maybe(d.of("round_prefer_ceil", "floor", "ceil")),
        cubic_coeff_a=d.maybe(-0.5),
        exclude_outside=d.flag() if mode == "cubic" else None,
        extrapolation_value=d.maybe(7.0),
        antialias=d.flag(18) if mode != "nearest" else None,
        axes=axes,
        keep_aspect_ratio_policy=d.maybe(d.of("not_larger", "not_smaller")) if axes and sizes is not None else None,
    )


@generates("GridSample")
def grid_sample(d):
    count, prefix = (d.int(2, 3), "") if d.opset >= 20 else (2, "bi")
    x = images(d, count)
    mode = d.maybe(d.of("nearest", prefix + "linear", prefix + ("cubic" if count == 2 else "linear")))
    grid = d.array([len(x), *d.list(count, 1, 3), count]) + np.float32(0.013)
    return Node(x, grid, mode=mode, padding_mode=d.maybe(d.of("border", "reflection")), align_corners=d.flag())


@generates("AffineGrid")
def affine_grid(d):
    count = d.int(2, 3)
    return Node(d.array([2, count, count + 1]), ints([2, 1, *d.list(count, 2, 4)]), align_corners=d.flag())


def boxes(d, count):
    corners = d.positive([count, 2]) * 3 - 2
    return np.concatenate([corners, corners + d.positive([count, 2]) ** 2], 1)


@generates("RoiAlign")
def roi_align(d):
    x, count = images(d, 2), d.int(0, 4)
    options = {"output_height": d.int(1, 3), "output_width": d.int(1, 3), "sampling_ratio": d.maybe(2)}
    options["coordinate_transformation_mode"] = d.maybe("output_half_pixel", 16)
    return Node(x, boxes(d, count), d.indices([count], 0, len(x) - 1), spatial_scale=d.maybe(0.7), **options)


@generates("MaxRoiPool")
def max_roi_pool(d):
    regions = np.concatenate([np.zeros([3, 1], np.float32), boxes(d, 3)], 1)
    return Node(images(d, 2), regions, pooled_shape=d.list(2, 1, 2), spatial_scale=d.maybe(0.7))


@generates("NonMaxSuppression")
def non_max_suppression(d):
    batch, classes, count, is_centred = d.int(1, 2), d.int(1, 3), d.int(0, 12), d.flag()
    corners = boxes(d, batch * count).reshape(batch, count, 4)
    corners = np.abs(corners) if is_centred else d.of(corners, corners[..., [2, 1, 0, 3]])
    limits = ints([d.int(0, 9)]), d.maybe(np.float32([0.3])), d.maybe(np.float32([-0.5]))
    return Node(corners, d.array([batch, classes, count]), *limits, center_point_box=is_centred)


@generates("GRU LSTM RNN")
def recurrent(d):
    (steps, batch, features, units), direction = d.list(4, 1, 4), d.of("forward", "reverse", "bidirectional")
    sweeps, (gates, functions) = 1 + (direction[0] == "b"), {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[d.op]
    inputs = [d.array([steps, batch, features]), *(d.array([sweeps, gates * units, n]) / 2 for n in (features, units))]
    inputs += [d.maybe(d.array([sweeps, 2 * gates * units])), d.of(None, d.indices([batch], 1, steps, "int32"))]
    inputs += [d.maybe(d.array([sweeps, batch, units])) for _ in range(1 + (d.op == "LSTM"))]
    options = {"hidden_size": units, "direction": direction, "linear_before_reset": d.flag() if gates == 3 else None}
    if d.coin():
        count = sweeps * functions
        options["clip"], name = d.maybe(0.8), d.of("Softsign", "Relu", "HardSigmoid", "ScaledTanh", "LeakyRelu")
        options |= {"activations": [name] * count, "activation_alpha": [0.3] * count, "activation_beta": [0.4] * count}
        if d.op == "LSTM":
            inputs, options["input_forget"] = [*inputs, d.maybe(d.array([sweeps, 3 * units]))], d.flag()
    return Node(*inputs, outputs=2 + (d.op == "LSTM"), **options)


@generates("Attention")
def attention(d):
    batch, queries, keys, groups, width = d.list(5, 1, 3)
    heads, past, is_split = groups * d.int(1, 2), d.maybe(d.int(1, 3)), d.coin()
    sizes = (heads, queries, width), (groups, keys, width), (groups, keys, 4)
    inputs = [d.array([batch, h, t, w] if is_split else [batch, t, h * w]) for h, t, w in sizes]
    mask = d.array([*d.broadcasting([batch, heads]), queries, keys + (past or 0)], "float32", "bool")
    inputs += [d.maybe(mask), *(past and d.array([batch, groups, past, w]) for w in (width, 4))]
    options = {} if is_split else {"q_num_heads": heads, "kv_num_heads": groups}
    options |= {"is_causal": d.flag(), "scale": d.maybe(0.3), "softcap": d.of(None, None, 1.5)}
    return Node(*inputs, outputs=3 if past else 1, **options)


@generates("RotaryEmbedding")
def rotary(d):
    (batch, steps, heads), units = d.list(3, 1, 3), d.maybe(4)
    x, positions = d.array(d.of([batch, heads, steps, 8], [batch, steps, heads * 8])), d.indices([batch, steps], 0, 4)
    positions = d.maybe(positions)
    caches = (d.array([*([batch, steps] if positions is None else [5]), (units or 8) // 2]) for _ in range(2))
    return Node(x, *caches, positions, num_heads=heads, rotary_embedding_dim=units, interleaved=d.flag())


@generates("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(d):
    x = d.array(d.shape(2, 4, False))
    labels, weights = d.indices(x.shape[:1] + x.shape[2:], 0, x.shape[1] - 1), d.maybe(d.positive([x.shape[1]]))
    return Node(x, labels, weights, reduction=d.maybe(d.of("none", "sum")), ignore_index=d.maybe(1))


@generates("Dropout")
def dropout(d):
    return Node(d.array(d.shape()), ratio=d.maybe(0.3) if d.opset < 12 else None, outputs=1 + (d.opset >= 12))


@generates("DFT")
def dft(d):
    x = d.array([*d.list(d.int(2, 3), 2, 6), d.int(1, 2)])
    axis, length, is_inverse = d.int(1, x.ndim - 2), d.maybe(ints(d.int(2, 8))), d.int(0, 1)
    options = {"inverse": is_inverse, "onesided": d.flag() if x.shape[-1] == 1 + is_inverse else None}
    return Node(x, length, axis=axis, **options) if d.opset < 20 else Node(x, length, d.maybe(ints(axis)), **options)


@generates("STFT")
def stft(d):
    length = d.int(2, 8)
    return Node(d.array([2, 17, 1]), ints(d.int(1, 5)), d.maybe(d.array([length])), ints(length), onesided=d.flag())


@generates("BlackmanWindow HammingWindow HannWindow")
def cosine_window(d):
    return Node(ints(d.int(2, 9)), periodic=d.flag(), output_datatype=d.maybe(11))


@generates("MelWeightMatrix")
def mel_weights(d):
    return Node(ints(d.int(2, 9)), ints(d.of(16, 50, 128)), ints(8000), np.float32(d.of(0, 90)), np.float32(3700))
