"""Generators for ONNX Runtime's own operators, and for ai.onnx.ml."""

import itertools

import layers
import numpy as np
import tensors
from draws import Node, generates, ints

MICROSOFT, ML = "com.microsoft.", "ai.onnx.ml."


@generates("BiasGelu FastGelu Gelu QuickGelu", MICROSOFT)
def gelu(d):
    x = d.array(d.shape(1))
    bias = {"BiasGelu": d.array(x.shape[-1:]), "FastGelu": d.maybe(d.array(x.shape[-1:]))}.get(d.op)
    return Node(x, bias, alpha=d.maybe(1.3) if d.op == "QuickGelu" else None)


@generates("FusedConv", MICROSOFT)
def fused_conv(d):
    node = layers.conv(d)
    activations = {"Relu": None, "Tanh": None, "LeakyRelu": [0.2], "Clip": [0.0, 1.5], "HardSigmoid": [0.3, 0.4]}
    if node.attributes["auto_pad"] == "SAME_UPPER" and node.attributes["strides"] is None:
        x, weight, _ = node.inputs
        node.inputs += (d.array([len(x), len(weight), *x.shape[2:]]),)
    node.attributes["activation"], node.attributes["activation_params"] = d.of(*activations.items())
    return node


@generates("FusedGemm", MICROSOFT)
def fused_gemm(d):
    node = tensors.gemm(d)
    node.attributes |= d.of({"activation": "Sigmoid"}, {"activation": "LeakyRelu", "activation_alpha": 0.2})
    return node


@generates("FusedMatMul", MICROSOFT)
def fused_matmul(d):
    (m, k, n), operands, options = d.list(3, 1, 4), [], {"alpha": d.maybe(0.5)}
    for name, shape in (("A", [m, k]), ("B", [k, n])):
        options["trans" + name], options["transBatch" + name] = flips, moves = d.list(2, 0, 1)
        rows, columns = shape[:: 1 - 2 * flips]
        operands.append(d.array([rows, 2, 3, columns] if moves else [2, 3, rows, columns]))
    return Node(*operands, **options)


@generates("SkipLayerNormalization SkipSimplifiedLayerNormalization", MICROSOFT)
def skip_norm(d):
    x = d.array([*d.list(2, 1, 3), 6])
    vectors = [d.array([6]), *(d.maybe(d.array([6])) for _ in range(1 if "Simplified" in d.op else 2))]
    skip = d.array(d.of(x.shape, x.shape[1:]))
    return Node(x, skip, *vectors, outputs=d.of(1, (True, False, False, True)), epsilon=d.maybe(0.01))


@generates("EmbedLayerNormalization", MICROSOFT)
def embed_norm(d):
    shape, has_segments = d.list(2, 1, 4), d.coin()
    ids, segments, positions = (d.indices(shape, 0, high, "int32") for high in (6, 1, 4))
    mask = (np.arange(shape[1]) < d.indices([shape[0], 1], 1, shape[1])).astype(np.int32)
    tables = d.array([7, 6]), d.array([5, 6]), d.array([2, 6]) if has_segments else None
    rest = d.array([6]), d.array([6]), d.maybe(mask), d.maybe(positions)
    return Node(ids, segments if has_segments else None, *tables, *rest, outputs=d.int(2, 3))


def masks(d, batch, queries, keys):
    raw = d.indices([batch, queries, keys], 0, 1, "int32")
    raw[..., 0] = 1
    ends = d.indices([batch], 1, keys, "int32")
    return None, ends, raw[:, 0], raw, *[np.concatenate([ends, ends // 2])] * (d.op == "Attention")


@generates("Attention MultiHeadAttention", MICROSOFT)
def attention(d):
    (batch, steps, heads), past = d.list(3, 1, 3), d.maybe(d.int(1, 3))
    units, total = 4 * heads, steps + (past or 0)
    mask, bias = d.of(*masks(d, batch, steps, total)), d.maybe(d.array([d.of(1, batch), d.of(1, heads), steps, total]))
    options = {
        "num_heads": heads,
        "unidirectional": d.flag(),
        "scale": d.maybe(0.3),
        "mask_filter_value": d.maybe(-3.0),
    }
    cache = past and d.array([2, batch, heads, past, 4])
    sizes = [units, units, units if past else d.of(units, 2 * heads)]
    if d.op == "Attention":
        x, weight = d.array([batch, steps, 5]), d.array([5, sum(sizes)]) / 2
        rest = d.array([sum(sizes)]), mask, cache, None if past else bias
        return Node(x, weight, *rest, outputs=2 if past else 1, qkv_hidden_sizes=sizes, **options)
    inputs = [*(d.array([batch, steps, size]) for size in sizes), d.maybe(d.array([sum(sizes)])), mask, bias]
    if past and d.coin():  # Cross-attention, to keys that may be split into heads already.
        inputs[1:3] = d.array([2, *d.of([batch, heads, total, 4], [batch, total, units])])
        return Node(*inputs, **options | {"unidirectional": None})
    return Node(*inputs, *(cache if past else []), outputs=3 if past else 1, **options)


@generates("GroupQueryAttention", MICROSOFT)
def group_query_attention(d):
    batch, steps, groups, past = d.int(1, 2), d.int(1, 3), d.int(1, 2), d.of(0, 2, 4)
    heads, steps = groups * d.int(1, 2), 1 if past and batch > 1 else steps
    q, k, v = (d.array([batch, steps, 16 * count]) for count in (heads, groups, groups))
    inputs = [q, k, v] if d.coin() else [np.concatenate([q, k, v], 2), None, None]
    lasts = np.full(batch, past + steps - 1, np.int32)
    if past and batch > 1:  # The last sample's cache is padded with zeros.
        lasts[1] -= 1
    cache = d.array([2, batch, groups, past, 16]) * (np.arange(past) <= lasts[:, None] - steps)[:, None, :, None]
    inputs += [*cache, lasts, np.int32(past + steps)]
    options = {"do_rotary": d.flag(), "rotary_interleaved": d.flag(), "local_window_size": d.maybe(d.int(1, 3))}
    options |= {"num_heads": heads, "kv_num_heads": groups, "scale": d.maybe(0.1), "softcap": d.of(None, 1.5)}
    inputs += (
        [*d.array([2, 9, 8]) / 2, d.maybe(d.indices([batch, steps], 0, 4))] if options["do_rotary"] else [None] * 3
    )
    return Node(*inputs, d.maybe(d.array([batch, 1, steps, past + steps])), outputs=3, **options)


@generates("RotaryEmbedding", MICROSOFT)
def rotary(d):
    (batch, steps, heads), units = d.list(3, 1, 3), d.maybe(4)
    x = d.array(d.of([batch, heads, steps, 8], [batch, steps, heads * 8]))
    positions, caches = d.indices(d.of([1], [batch, steps]), 0, 4), d.array([2, 9, (units or 8) // 2])
    return Node(x, positions, *caches, num_heads=units and heads, rotary_embedding_dim=units, interleaved=d.flag())


def floats(d, count):
    return d.array([count]).tolist()


@generates("Binarizer Imputer Normalizer Scaler", ML)
def features(d):
    options = {
        "Binarizer": {"threshold": d.maybe(0.5)},
        "Imputer": {"imputed_value_floats": floats(d, d.of(1, 3)), "replaced_value_float": d.of(np.nan, 0.5)},
        "Normalizer": {"norm": d.of("MAX", "L1", "L2")},
        "Scaler": {"offset": floats(d, 3), "scale": floats(d, 3)},
    }
    x = d.array([4, 3])
    return Node(np.where(x > 1, np.nan, x) if d.op == "Imputer" else x, **options[d.op])


@generates("ArrayFeatureExtractor", ML)
def extractor(d):
    return Node(d.array([*d.shape(0, 2, False), 4]), d.indices([3], 0, 3))


@generates("OneHotEncoder", ML)
def one_hot_encoder(d):
    return Node(d.indices(d.shape(1, 2), 0, 5), cats_int64s=[4, 1, 2])


@generates("LinearClassifier LinearRegressor", ML)
def linear(d):
    count = d.int(2, 4)
    x, options = d.array([5, 3]), {"coefficients": floats(d, 3 * count), "intercepts": floats(d, count)}
    if d.op == "LinearRegressor":
        return Node(x, targets=count, **options)
    transform = d.of("NONE", "SOFTMAX", "LOGISTIC")
    return Node(x, outputs=2, classlabels_ints=list(range(7, 7 + count)), post_transform=transform, **options)


@generates("TreeEnsembleClassifier TreeEnsembleRegressor", ML)
def trees(d):
    nodes, votes, count, is_classifier = [], [], d.int(2, 3), "Class" in d.op
    is_binary, scale = is_classifier and count == 2, d.of(-1, 0.3)

    def grow(tree, numbers, depth):
        number, place = next(numbers), len(nodes)
        nodes.append((tree, number, "LEAF", 0, 0.0, 0, 0, 0))
        if depth and d.int(0, 3):
            mode, branches = d.of("LEQ", "LT", "GTE", "GT", "EQ", "NEQ"), [grow(tree, numbers, depth - 1) for _ in "tf"]
            nodes[place] = (tree, number, "BRANCH_" + mode, d.int(0, 2), d.int(-2, 2) / 2, *branches, d.int(0, 1))
        else:
            votes.extend((tree, number, i, d.random.uniform(scale, 0.4)) for i in range(1 if is_binary else count))
        return number

    for tree in range(d.int(1, 3)):
        grow(tree, itertools.count(), 3)
    names = "treeids nodeids modes featureids values truenodeids falsenodeids missing_value_tracks_true"
    options = dict(zip(("nodes_" + name for name in names.split()), zip(*nodes, strict=True), strict=True))
    names = (("class_" if is_classifier else "target_") + name for name in ("treeids", "nodeids", "ids", "weights"))
    options |= dict(zip(names, zip(*votes, strict=True), strict=True))
    options["base_values"] = None if is_binary and scale > 0 else d.maybe(floats(d, 1 if is_binary else count))
    x = np.where(d.array([6, 3]) > 1.5, np.nan, d.array([6, 3]))
    if not is_classifier:
        return Node(x, n_targets=count, aggregate_function=d.maybe("AVERAGE"), **options)
    transform = ("NONE" if scale > 0 else "LOGISTIC") if is_binary else d.of("NONE", "SOFTMAX", "LOGISTIC")
    return Node(x, outputs=2, classlabels_int64s=ints(range(count)).tolist(), post_transform=transform, **options)
