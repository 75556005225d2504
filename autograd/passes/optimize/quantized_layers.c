/* The int8 layers of FuseQuantized, and what their epilogues absorb. */
#include <string.h>

#include "autograd/passes/optimize/quantized.h"

/* A call of mx_op_int8_layer, with each input in its own slot. */
typedef struct layer {
    mx_int8_layer_attrs attrs;
    mx_entry inputs[MX_INT8_INPUTS];
} layer;

static bool has(const layer *l, mx_int8_input which) { return mx_mask_has(l->attrs.inputs, which); }

static void give(layer *l, mx_int8_input which, mx_entry entry) {
    l->attrs.inputs |= MX_AT(which);
    l->inputs[which] = entry;
}

static mx_status give_qparams(const mx_qdq_pass *p, layer *l, mx_int8_input scale, int n) {
    l->attrs.inputs |= MX_AT(scale) | MX_AT(scale + 1);
    return mx_qdq_emit_qparams(p, n, &l->inputs[scale]);
}

static mx_status emit_layer(mx_rewriter *r, int n, const layer *l, mx_entry *made) {
    mx_entry inputs[MX_INT8_INPUTS];
    int count = 0;
    for (mx_int8_input i = 0; i < MX_INT8_INPUTS; i++)
        if (has(l, i)) inputs[count++] = l->inputs[i];
    return mx_emit(r, n, "int8", &mx_op_int8_layer, &l->attrs, inputs, count, made);
}

static mx_status replace_by_layer(mx_rewriter *r, int n, const layer *l) {
    mx_entry made;
    MX_TRY(emit_layer(r, n, l, &made));
    mx_rewrite_map(r, (mx_entry){n, 0}, made);
    return MX_OK;
}

/* Finds the layer that now makes an old value, if one does and only `reader` reads that. */
static bool find_layer(const mx_rewriter *r, const mx_facts *f, mx_entry old, int reader, layer *l) {
    const int n = mx_rewritten(r, old).node;
    if (r->to->nodes[n].op != &mx_op_int8_layer || mx_sole_reader(f, old) != reader) return false;
    l->attrs = *(const mx_int8_layer_attrs *)r->to->nodes[n].attrs;
    for (int i = 0, position = 0; i < MX_INT8_INPUTS; i++)
        if (has(l, i)) l->inputs[i] = mx_graph_input(r->to, n, position++);
    return true;
}

/* Whether a shape has one element, or one for each index along an axis of `whole`. */
static bool varies_only_along(const mx_shape *shape, const mx_shape *whole, int axis) {
    const int own = axis - (whole->rank - shape->rank);
    const int64_t size = mx_shape_size(shape);
    return size == 1 || (own >= 0 && shape->dims[own] == size && size == whole->dims[axis]);
}

static bool has_int8_weight(const mx_qdq_pass *p, int n) {
    const mx_entry weight = input(p, n, WEIGHT);
    const mx_shape *shape = &type_of(p, weight)->shape;
    if (!mx_qdq_converts(p, weight.node, &mx_op_dequantize_linear) || size_of(p, weight) == 0) return false;
    for (int i = SCALE; i <= ZERO_POINT; i++)
        if (!varies_only_along(&type_of(p, input(p, weight.node, i))->shape, shape, 0)) return false;
    return size_of(p, weight) / shape->dims[0] <= MX_AFFINE_MOST_DEPTH;
}

static mx_status start_layer(const mx_qdq_pass *p, int n, const mx_layer *plain) {
    const note *data = note_of(p, input(p, n, DATA));
    const int dequantizer = input(p, n, WEIGHT).node;
    layer l;
    memset(&l, 0, sizeof l); /* Plans compare the bytes of attributes, to share what they cache. */
    if (plain->fused == &mx_op_fused_convolution)
        l.attrs.conv = plain->attrs.conv.conv;
    else
        l.attrs.dense = plain->attrs.dense.dense;
    l.attrs.conv.no_bias = l.attrs.dense.no_bias = false;
    l.attrs.weight = type_of(p, input(p, n, WEIGHT))->shape;

    mx_entry weight[3], made;
    for (int i = DATA; i <= ZERO_POINT; i++)
        MX_TRY(mx_emit_cached(p->r, p->fixed, input(p, dequantizer, i), &weight[i]));
    MX_TRY(mx_emit(p->r, n, "packed_weight", &mx_op_pack_int8_weight, &l.attrs,
                   MX_ENTRIES(weight[DATA], weight[ZERO_POINT]), &made));
    p->r->to->nodes[made.node].traits.is_cached = p->fixed[input(p, dequantizer, DATA).node].is_fixed &&
                                                  p->fixed[input(p, dequantizer, ZERO_POINT).node].is_fixed;
    give(&l, MX_INT8_PACKED, made);
    give(&l, MX_INT8_WEIGHT_SCALE, weight[SCALE]);
    give(&l, MX_INT8_DATA, data->bytes);
    MX_TRY(give_qparams(p, &l, MX_INT8_DATA_SCALE, data->dequantizer));
    if (p->f->graph->nodes[n].num_in > BIAS) {
        MX_TRY(mx_emit_cached(p->r, p->fixed, input(p, n, BIAS), &made));
        give(&l, MX_INT8_BIAS, made);
    }
    return replace_by_layer(p->r, n, &l);
}

/* A layer that the kernels cannot take still has its weight dequantized only once. */
mx_status mx_qdq_visit_layer(const mx_qdq_pass *p, int n, const mx_layer *plain) {
    const mx_graph *g = p->f->graph;
    if (exists(note_of(p, input(p, n, DATA))->bytes) && has_int8_weight(p, n)) return start_layer(p, n, plain);
    mx_entry weight = input(p, n, WEIGHT);
    if (g->nodes[weight.node].op && (g->nodes[weight.node].op->flags & MX_OP_VIEW)) weight = input(p, weight.node, 0);
    if (g->nodes[weight.node].op == &mx_op_dequantize_linear)
        MX_TRY(mx_emit_cached(p->r, p->fixed, input(p, n, WEIGHT), &p->r->operands[WEIGHT]));
    return mx_rewrite_keep(p->r, n);
}

/* Whether its epilogue is still empty past the bias. */
static bool is_open(const layer *l) {
    return !l->attrs.activation && !has(l, MX_INT8_ROUNDED_SCALE) && !has(l, MX_INT8_RESIDUAL);
}

/* Whether a dequantizing node reads one that quantizes with the same qparams. */
static bool undoes_quantizing(const mx_qdq_pass *p, int n) {
    const int source = input(p, n, DATA).node;
    return p->f->graph->nodes[source].op == &mx_op_quantize_linear &&
           same(input(p, source, SCALE), input(p, n, SCALE)) &&
           same(input(p, source, ZERO_POINT), input(p, n, ZERO_POINT));
}

/* Finds the layer that makes a term of a sum. It looks through a quantize-dequantize pair, which the layer's epilogue
 * then does as its rounding. */
static bool find_summand(const mx_qdq_pass *p, mx_entry term, int sum, layer *l) {
    if (find_layer(p->r, p->f, term, sum, l)) return is_open(l);
    if (note_of(p, term)->dequantizer != term.node || mx_sole_reader(p->f, term) != sum) return false;
    const mx_entry bytes = input(p, term.node, DATA);
    if (!undoes_quantizing(p, term.node) || !find_layer(p->r, p->f, bytes, term.node, l) || !is_open(l)) return false;
    /* A quantizer that only passes on a layer's bytes need not have that layer's qparams. */
    if (exists(note_of(p, input(p, bytes.node, DATA))->bytes)) return false;
    l->attrs.inputs &= ~(MX_AT(MX_INT8_OUT_SCALE) | MX_AT(MX_INT8_OUT_ZERO));
    give(l, MX_INT8_ROUNDED_SCALE, l->inputs[MX_INT8_OUT_SCALE]);
    give(l, MX_INT8_ROUNDED_ZERO, l->inputs[MX_INT8_OUT_ZERO]);
    return true;
}

/* MXNet's layers round their results to int32, which are dequantized at once. */
mx_status mx_qdq_absorb_rounding(const mx_qdq_pass *p, int n) {
    const int rounder = input(p, n, DATA).node;
    layer l;
    if (!undoes_quantizing(p, n) || mx_sole_reader(p->f, input(p, n, DATA)) != n ||
        size_of(p, input(p, n, SCALE)) != 1 || size_of(p, input(p, n, ZERO_POINT)) != 1 ||
        !mx_qdq_can_fuse(p->f, rounder) || !find_layer(p->r, p->f, input(p, rounder, DATA), rounder, &l) ||
        !is_open(&l))
        return MX_OK;
    MX_TRY(give_qparams(p, &l, MX_INT8_ROUNDED_SCALE, n));
    return replace_by_layer(p->r, n, &l);
}

static bool can_be_bias(const mx_qdq_pass *p, const layer *l, mx_entry term, const mx_shape *sum) {
    const int axis = l->attrs.conv.kernel.count && !mx_conv_is_nhwc(&l->attrs.conv) ? 1 : sum->rank - 1;
    return !has(l, MX_INT8_BIAS) && !has(l, MX_INT8_ROUNDED_SCALE) && size_of(p, term) == sum->dims[axis] &&
           varies_only_along(&type_of(p, term)->shape, sum, axis);
}

/* One term becomes the residual or the bias of the layer that makes the other. The later layer is tried first, as the
 * earlier one's result is ready when that runs. */
mx_status mx_qdq_absorb_sum(const mx_qdq_pass *p, int n) {
    const mx_shape *shape = &type_of(p, (mx_entry){n, 0})->shape;
    for (int tried = 0, side = input(p, n, 1).node > input(p, n, 0).node; tried < 2; tried++, side = !side) {
        const mx_entry own = input(p, n, side), other = input(p, n, !side);
        const note *residual = note_of(p, other);
        layer l;
        if (!mx_shape_equal(&type_of(p, own)->shape, shape) || type_of(p, own)->dtype != MX_FLOAT32 ||
            type_of(p, other)->dtype != MX_FLOAT32 || !find_summand(p, own, n, &l))
            continue;
        if (mx_shape_equal(&type_of(p, other)->shape, shape)) {
            give(&l, MX_INT8_RESIDUAL, exists(residual->bytes) ? residual->bytes : mx_rewritten(p->r, other));
            if (exists(residual->bytes)) MX_TRY(give_qparams(p, &l, MX_INT8_RESIDUAL_SCALE, residual->dequantizer));
        } else if (can_be_bias(p, &l, other, shape)) {
            give(&l, MX_INT8_BIAS, mx_rewritten(p->r, other));
        } else {
            continue;
        }
        return replace_by_layer(p->r, n, &l);
    }
    return MX_OK;
}

mx_status mx_qdq_absorb_activation(const mx_qdq_pass *p, int n) {
    layer l;
    if (!find_layer(p->r, p->f, input(p, n, DATA), n, &l) || l.attrs.activation || has(&l, MX_INT8_OUT_SCALE))
        return MX_OK;
    l.attrs.activation = mx_activation_at(p->f->graph, n);
    return replace_by_layer(p->r, n, &l);
}

mx_status mx_qdq_absorb_quantizer(const mx_qdq_pass *p, int n, mx_entry value, int reader, mx_entry *made) {
    layer l;
    *made = (mx_entry){MX_NO_NODE, 0};
    if (!find_layer(p->r, p->f, value, reader, &l)) return MX_OK;
    MX_TRY(give_qparams(p, &l, MX_INT8_OUT_SCALE, n));
    return emit_layer(p->r, n, &l, made);
}

mx_status mx_qdq_absorb_table(mx_rewriter *r, int n, void *facts) {
    layer l;
    if (r->from->nodes[n].op != &mx_op_int8_look_up || !find_layer(r, facts, mx_graph_input(r->from, n, 0), n, &l) ||
        has(&l, MX_INT8_TABLE))
        return mx_rewrite_keep(r, n);
    give(&l, MX_INT8_TABLE, r->operands[1]);
    return replace_by_layer(r, n, &l);
}
