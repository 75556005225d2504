/* FuseQuantized: in inference, what lies between dequantizing and quantizing runs on 8-bit data instead.
 *
 * One sweep notes what each value is, in terms of the new graph, and a value may be several of these:
 *   - *Dequantized* bytes. It stays so through reshaping, transposing, indexing and max pooling, which move the bytes.
 *   - An *elementwise function* of bytes. Quantizing it is looking them up in a table, which the same nodes make from
 *     the 256 bytes.
 *   - The result of an int8 *layer*, whose data and weight were dequantized. Each later step that fits the layer's
 *     epilogue makes a new layer that includes it, and leaves the old one unread.
 * A second sweep can then tell which tables are all that reads a layer, and moves those into it too. */
#include <string.h>

#include "autograd/passes/optimize/fixed.h"
#include "autograd/passes/optimize/layer.h"
#include "ops/elementwise/elementwise.h"
#include "ops/index/take.h"
#include "ops/nn/pooling.h"
#include "ops/quantized/affine.h"
#include "ops/shape/concat.h"
#include "ops/shape/reshape.h"

extern const mx_op mx_op_gather_nd, mx_op_hard_sigmoid;

enum { DATA, SCALE, ZERO_POINT, WEIGHT = 1, BIAS };

/* Entries are of the new graph, and have MX_NO_NODE where they do not apply. */
typedef struct note {
    int dequantizer; /* The old node whose scale and zero point `bytes` have. */
    mx_entry bytes;
    mx_entry argument, table; /* The value is a function of these bytes; and its table, once one is wanted. */
    int height;               /* Of that function. */
} note;

typedef struct pass {
    mx_rewriter *r;
    const mx_facts *f;
    note *notes; /* For output 0 of each old node. */
    mx_fixed *fixed;
} pass;

static const note NOTHING = {MX_NO_NODE, {MX_NO_NODE, 0}, {MX_NO_NODE, 0}, {MX_NO_NODE, 0}, 0};

static bool exists(mx_entry e) { return e.node != MX_NO_NODE; }
static bool same(mx_entry a, mx_entry b) { return a.node == b.node && a.output == b.output; }
static mx_entry input(const pass *p, int n, int i) { return mx_graph_input(p->f->graph, n, i); }
static const mx_value_type *type_of(const pass *p, mx_entry old) { return mx_graph_type(p->f->graph, old); }
static int64_t size_of(const pass *p, mx_entry old) { return mx_shape_size(&type_of(p, old)->shape); }
static const note *note_of(const pass *p, mx_entry old) { return old.output ? &NOTHING : &p->notes[old.node]; }

static bool is_fixed_scalar(const pass *p, mx_entry old) {
    return p->fixed[old.node].is_fixed && p->fixed[old.node].is_scalar && size_of(p, old) == 1;
}

/* A node that takes part may be computed later than it stands, so nothing that it touches is ever written. */
static bool takes_part(const mx_facts *f, int n) {
    const mx_node *node = &f->graph->nodes[n];
    for (int i = 0; i < node->num_in; i++) {
        const mx_entry operand = mx_graph_input(f->graph, n, i);
        if (!mx_is_never_written(f, operand) || mx_shape_size(&mx_graph_type(f->graph, operand)->shape) == 0)
            return false;
    }
    return node->traits.mode == MX_NEVER_TRAINS && node->traits.ctx.type == MX_CPU && !f->has_backward &&
           node->num_in > 0 && mx_is_never_written(f, (mx_entry){n, 0}) &&
           mx_shape_size(&f->graph->values[node->first_value].shape) > 0;
}

/* Whether a node quantizes or dequantizes between float32 and bytes, as `op` does. */
static bool converts(const pass *p, int n, const mx_op *op) {
    if (p->f->graph->nodes[n].op != op) return false;
    for (int i = DATA; i <= ZERO_POINT; i++)
        if (!mx_is_never_written(p->f, input(p, n, i))) return false;
    return type_of(p, input(p, n, SCALE))->dtype == MX_FLOAT32 &&
           mx_is_byte(type_of(p, input(p, n, ZERO_POINT))->dtype);
}

static bool converts_whole(const pass *p, int n, const mx_op *op) {
    return converts(p, n, op) && size_of(p, input(p, n, SCALE)) == 1 && size_of(p, input(p, n, ZERO_POINT)) == 1;
}

/* Gives the scale and the zero point of a converting node. */
static mx_status emit_form(const pass *p, int n, mx_entry form[2]) {
    for (int i = 0; i < 2; i++) {
        const mx_entry old = input(p, n, SCALE + i);
        form[i] = mx_rewritten(p->r, old);
        if (is_fixed_scalar(p, old)) MX_TRY(mx_emit_cached(p->r, p->fixed, old, &form[i]));
    }
    return MX_OK;
}

/* Layers. */

typedef struct layer {
    mx_int8_layer_attrs attrs;
    mx_entry inputs[MX_INT8_INPUTS];
} layer;

static bool has(const layer *l, mx_int8_input which) { return mx_mask_has(l->attrs.inputs, which); }

static void give(layer *l, mx_int8_input which, mx_entry entry) {
    l->attrs.inputs |= MX_AT(which);
    l->inputs[which] = entry;
}

static mx_status give_form(const pass *p, layer *l, mx_int8_input scale, int n) {
    l->attrs.inputs |= MX_AT(scale) | MX_AT(scale + 1);
    return emit_form(p, n, &l->inputs[scale]);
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

static bool has_int8_weight(const pass *p, int n) {
    const mx_entry weight = input(p, n, WEIGHT);
    const mx_shape *shape = &type_of(p, weight)->shape;
    if (!converts(p, weight.node, &mx_op_dequantize_linear) || size_of(p, weight) == 0) return false;
    for (int i = SCALE; i <= ZERO_POINT; i++)
        if (!varies_only_along(&type_of(p, input(p, weight.node, i))->shape, shape, 0)) return false;
    return size_of(p, weight) / shape->dims[0] <= MX_AFFINE_MOST_DEPTH;
}

static mx_status start_layer(const pass *p, int n, const mx_layer *plain) {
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
    MX_TRY(give_form(p, &l, MX_INT8_DATA_SCALE, data->dequantizer));
    if (p->f->graph->nodes[n].num_in > BIAS) {
        MX_TRY(mx_emit_cached(p->r, p->fixed, input(p, n, BIAS), &made));
        give(&l, MX_INT8_BIAS, made);
    }
    return replace_by_layer(p->r, n, &l);
}

/* A layer that the kernels cannot take still has its weight dequantized only once. */
static mx_status visit_layer(const pass *p, int n, const mx_layer *plain) {
    const mx_graph *g = p->f->graph;
    if (exists(note_of(p, input(p, n, DATA))->bytes) && has_int8_weight(p, n)) return start_layer(p, n, plain);
    mx_entry weight = input(p, n, WEIGHT);
    if (g->nodes[weight.node].op && (g->nodes[weight.node].op->flags & MX_OP_VIEW)) weight = input(p, weight.node, 0);
    if (g->nodes[weight.node].op == &mx_op_dequantize_linear)
        MX_TRY(mx_emit_cached(p->r, p->fixed, input(p, n, WEIGHT), &p->r->operands[WEIGHT]));
    return mx_rewrite_keep(p->r, n);
}

static bool is_open(const layer *l) {
    return !l->attrs.activation && !has(l, MX_INT8_ROUNDED_SCALE) && !has(l, MX_INT8_RESIDUAL);
}

/* Whether a dequantizing node reads one that quantizes in the same form. */
static bool undoes_quantizing(const pass *p, int n) {
    const int source = input(p, n, DATA).node;
    return p->f->graph->nodes[source].op == &mx_op_quantize_linear &&
           same(input(p, source, SCALE), input(p, n, SCALE)) &&
           same(input(p, source, ZERO_POINT), input(p, n, ZERO_POINT));
}

/* Also through a quantizing and a dequantizing of one form, which the layer then does as its rounding. */
static bool find_summand(const pass *p, mx_entry term, int sum, layer *l) {
    if (find_layer(p->r, p->f, term, sum, l)) return is_open(l);
    if (note_of(p, term)->dequantizer != term.node || mx_sole_reader(p->f, term) != sum) return false;
    const mx_entry bytes = input(p, term.node, DATA);
    if (!undoes_quantizing(p, term.node) || !find_layer(p->r, p->f, bytes, term.node, l) || !is_open(l)) return false;
    /* A quantizer that only passes on a layer's bytes need not have that layer's form. */
    if (exists(note_of(p, input(p, bytes.node, DATA))->bytes)) return false;
    l->attrs.inputs &= ~(MX_AT(MX_INT8_OUT_SCALE) | MX_AT(MX_INT8_OUT_ZERO));
    give(l, MX_INT8_ROUNDED_SCALE, l->inputs[MX_INT8_OUT_SCALE]);
    give(l, MX_INT8_ROUNDED_ZERO, l->inputs[MX_INT8_OUT_ZERO]);
    return true;
}

/* MXNet's layers round their results to int32, which are dequantized at once. */
static mx_status absorb_rounding(const pass *p, int n) {
    const int rounder = input(p, n, DATA).node;
    layer l;
    if (!undoes_quantizing(p, n) || mx_sole_reader(p->f, input(p, n, DATA)) != n ||
        size_of(p, input(p, n, SCALE)) != 1 || size_of(p, input(p, n, ZERO_POINT)) != 1 || !takes_part(p->f, rounder) ||
        !find_layer(p->r, p->f, input(p, rounder, DATA), rounder, &l) || !is_open(&l))
        return MX_OK;
    MX_TRY(give_form(p, &l, MX_INT8_ROUNDED_SCALE, n));
    return replace_by_layer(p->r, n, &l);
}

static bool can_be_bias(const pass *p, const layer *l, mx_entry term, const mx_shape *sum) {
    const int axis = l->attrs.conv.kernel.count && !mx_conv_is_nhwc(&l->attrs.conv) ? 1 : sum->rank - 1;
    return !has(l, MX_INT8_BIAS) && !has(l, MX_INT8_ROUNDED_SCALE) && size_of(p, term) == sum->dims[axis] &&
           varies_only_along(&type_of(p, term)->shape, sum, axis);
}

/* The later layer is tried first, as the other's result then exists already. */
static mx_status absorb_sum(const pass *p, int n) {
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
            if (exists(residual->bytes)) MX_TRY(give_form(p, &l, MX_INT8_RESIDUAL_SCALE, residual->dequantizer));
        } else if (can_be_bias(p, &l, other, shape)) {
            give(&l, MX_INT8_BIAS, mx_rewritten(p->r, other));
        } else {
            continue;
        }
        return replace_by_layer(p->r, n, &l);
    }
    return MX_OK;
}

/* Tables. */

static bool is_elementwise(const mx_node *node) {
    return mx_op_pointwise(node->op, node->attrs).formula || node->op == &mx_op_clip ||
           node->op == &mx_op_hard_sigmoid || node->op == &mx_op_quantize_linear ||
           node->op == &mx_op_dequantize_linear;
}

static void note_function(const pass *p, int n) {
    const mx_node *node = &p->f->graph->nodes[n];
    note found = p->notes[n];
    if (!is_elementwise(node) || node->num_out != 1) return;
    for (int i = 0; i < node->num_in; i++) {
        const note *operand = note_of(p, input(p, n, i));
        if (is_fixed_scalar(p, input(p, n, i))) continue;
        if (!exists(operand->argument) || operand->height == MX_MOST_HEIGHT) return;
        if (exists(found.argument) && !same(found.argument, operand->argument)) return;
        found.argument = operand->argument;
        found.height = (int)mx_max(found.height, operand->height + 1);
    }
    if (exists(found.argument) &&
        mx_shape_equal(&mx_graph_type(p->r->to, found.argument)->shape, &type_of(p, (mx_entry){n, 0})->shape))
        p->notes[n] = found;
}

/* Dequantized bytes are a function of themselves, unless they are one of earlier bytes. */
static void note_bytes(const pass *p, int n, int dequantizer, mx_entry bytes) {
    note *own = &p->notes[n];
    own->dequantizer = dequantizer;
    own->bytes = bytes;
    if (!exists(own->argument) && size_of(p, (mx_entry){n, 0}) > 1 &&
        is_fixed_scalar(p, input(p, dequantizer, SCALE)) && is_fixed_scalar(p, input(p, dequantizer, ZERO_POINT)))
        own->argument = bytes;
}

static mx_status emit_table(const pass *p, int n) {
    note *own = &p->notes[n];
    if (exists(own->table)) return MX_OK;
    const int source = own->height == 0 ? own->dequantizer : n;
    const mx_node *node = &p->f->graph->nodes[source];
    mx_entry inputs[MX_MAX_NAMES];
    for (int i = 0; i < node->num_in; i++) {
        const mx_entry old = input(p, source, i);
        if (own->height == 0 && i == DATA) {
            MX_TRY(mx_emit(p->r, n, "bytes", &mx_op_every_byte, &(mx_cast_attrs){type_of(p, old)->dtype}, NULL, 0,
                           &inputs[i]));
            p->r->to->nodes[inputs[i].node].traits.is_cached = true;
        } else if (is_fixed_scalar(p, old)) {
            MX_TRY(mx_emit_cached(p->r, p->fixed, old, &inputs[i]));
        } else {
            MX_TRY(emit_table(p, old.node));
            inputs[i] = p->notes[old.node].table;
        }
    }
    MX_TRY(mx_emit(p->r, n, "table", node->op, node->attrs, inputs, node->num_in, &own->table));
    p->r->to->nodes[own->table.node].traits.is_cached = true;
    return MX_OK;
}

/* Quantizing. */

static mx_status emit_look_up(const pass *p, int n, mx_entry value, const mx_entry form[2], mx_entry *made) {
    mx_entry table;
    MX_TRY(emit_table(p, value.node));
    MX_TRY(mx_emit(p->r, n, "table", &mx_op_quantize_linear, NULL,
                   MX_ENTRIES(note_of(p, value)->table, form[0], form[1]), &table));
    p->r->to->nodes[table.node].traits.is_cached = true;
    return mx_emit(p->r, n, "looked_up", &mx_op_int8_look_up, NULL, MX_ENTRIES(note_of(p, value)->argument, table),
                   made);
}

/* Quantizes an old value, which `reader` reads, in the form of the node n. */
static mx_status emit_quantized(const pass *p, int n, mx_entry value, int reader, mx_entry *made) {
    const note *known = note_of(p, value);
    const mx_entry scale = input(p, n, SCALE), zero_point = input(p, n, ZERO_POINT);
    mx_entry form[2];
    layer l;
    if (exists(known->bytes) && same(input(p, known->dequantizer, SCALE), scale) &&
        same(input(p, known->dequantizer, ZERO_POINT), zero_point)) {
        *made = known->bytes;
        return MX_OK;
    }
    if (find_layer(p->r, p->f, value, reader, &l)) {
        MX_TRY(give_form(p, &l, MX_INT8_OUT_SCALE, n));
        return emit_layer(p->r, n, &l, made);
    }
    MX_TRY(emit_form(p, n, form));
    if (exists(known->argument) && is_fixed_scalar(p, scale) && is_fixed_scalar(p, zero_point))
        return emit_look_up(p, n, value, form, made);
    return mx_emit(p->r, n, "int8", &mx_op_quantize_linear, NULL,
                   MX_ENTRIES(mx_rewritten(p->r, value), form[0], form[1]), made);
}

/* The parts of a concatenation are quantized before they are joined. */
static mx_status visit_quantizer(const pass *p, int n) {
    const mx_entry value = input(p, n, DATA);
    const mx_node *source = &p->f->graph->nodes[value.node];
    mx_entry parts[MX_MAX_NAMES], made;
    if (source->op == &mx_op_concat && source->num_in <= MX_MAX_NAMES && mx_sole_reader(p->f, value) == n &&
        mx_can_delay(p->f, value.node, n)) {
        for (int i = 0; i < source->num_in; i++)
            MX_TRY(emit_quantized(p, n, input(p, value.node, i), value.node, &parts[i]));
        MX_TRY(mx_emit(p->r, value.node, "int8", source->op, source->attrs, parts, source->num_in, &made));
    } else {
        MX_TRY(emit_quantized(p, n, value, n, &made));
    }
    mx_rewrite_map(p->r, (mx_entry){n, 0}, made);
    return MX_OK;
}

/* Moving bytes. */

static bool can_pool_bytes(const pass *p, int n) {
    const mx_pooling_attrs *a = p->f->graph->nodes[n].attrs;
    const mx_shape *in = &type_of(p, input(p, n, DATA))->shape, *out = &type_of(p, (mx_entry){n, 0})->shape;
    if (a->pool_type != MX_POOLING_MAX || a->global_pool || a->layout >= MX_POOLING_NWC || in->rank != 4) return false;
    for (int i = 0; i < 2; i++) {
        const int64_t last = (out->dims[2 + i] - 1) * (a->stride.count ? a->stride.at[i] : 1) - a->pad.at[i];
        if (a->pad.at[i] >= a->kernel.at[i] || last >= in->dims[2 + i]) return false;
    }
    return a->kernel.at[0] * a->kernel.at[1] <= MX_INT8_POOL_WINDOW;
}

/* Which input a node only rearranges or picks from, or -1. */
static int moved_input(const pass *p, int n) {
    const mx_node *node = &p->f->graph->nodes[n];
    if (node->op == &mx_op_pooling) return can_pool_bytes(p, n) ? 0 : -1;
    if (node->op == &mx_op_embedding) return 1;
    const bool is_view = (node->op->flags & MX_OP_VIEW) && node->num_in == 1 && node->op != &mx_op_cast;
    return is_view || node->op == &mx_op_transpose || node->op == &mx_op_take || node->op == &mx_op_gather_nd ? 0 : -1;
}

static mx_status move_bytes(const pass *p, int n, int position) {
    const mx_node *node = &p->f->graph->nodes[n];
    const note *source = note_of(p, input(p, n, position));
    mx_entry form[2], bytes, reals;
    p->r->operands[position] = source->bytes;
    MX_TRY(emit_form(p, source->dequantizer, form));
    if (node->op == &mx_op_pooling)
        MX_TRY(
            mx_emit(p->r, n, "int8", &mx_op_int8_max_pooling, node->attrs, MX_ENTRIES(source->bytes, form[0]), &bytes));
    else
        MX_TRY(mx_emit(p->r, n, "int8", node->op, node->attrs, p->r->operands, node->num_in, &bytes));
    MX_TRY(
        mx_emit(p->r, n, "dequantized", &mx_op_dequantize_linear, NULL, MX_ENTRIES(bytes, form[0], form[1]), &reals));
    mx_rewrite_map(p->r, (mx_entry){n, 0}, reals);
    note_bytes(p, n, source->dequantizer, bytes);
    return MX_OK;
}

/* The sweeps. */

static mx_status visit(mx_rewriter *r, int n, void *facts) {
    pass *p = ((mx_facts *)facts)->state;
    const mx_graph *g = r->from;
    const mx_layer plain = mx_layer_at(g, n);
    p->r = r;
    if (!takes_part(facts, n)) return mx_rewrite_keep(r, n);
    if (plain.fused && plain.fused != g->nodes[n].op) return visit_layer(p, n, &plain);
    MX_TRY(mx_rewrite_keep(r, n));
    note_function(p, n);
    if (converts_whole(p, n, &mx_op_dequantize_linear)) note_bytes(p, n, n, r->operands[DATA]);
    if (converts_whole(p, n, &mx_op_quantize_linear)) return visit_quantizer(p, n);
    if (g->nodes[n].op == &mx_op_dequantize_linear && type_of(p, input(p, n, DATA))->dtype == MX_INT32)
        return absorb_rounding(p, n);
    if (mx_applies(g, n, &mx_formula_add)) return absorb_sum(p, n);

    layer l;
    const mx_fused_activation activation = mx_activation_at(g, n);
    if (activation && find_layer(r, facts, input(p, n, 0), n, &l) && !l.attrs.activation &&
        !has(&l, MX_INT8_OUT_SCALE)) {
        l.attrs.activation = activation;
        return replace_by_layer(r, n, &l);
    }
    const int moved = moved_input(p, n);
    return moved >= 0 && exists(note_of(p, input(p, n, moved))->bytes) ? move_bytes(p, n, moved) : MX_OK;
}

static mx_status prepare(mx_facts *f) {
    pass *p = f->state = MX_SCRATCH(f->scratch, pass, 1);
    note *notes = MX_SCRATCH(f->scratch, note, f->graph->num_nodes);
    mx_fixed *fixed = mx_find_fixed(f);
    if (f->scratch->has_failed) return MX_ERR_MEMORY;
    for (int n = 0; n < f->graph->num_nodes; n++) notes[n] = NOTHING;
    *p = (pass){NULL, f, notes, fixed};
    return MX_OK;
}

static mx_status absorb_table(mx_rewriter *r, int n, void *facts) {
    layer l;
    if (r->from->nodes[n].op != &mx_op_int8_look_up || !find_layer(r, facts, mx_graph_input(r->from, n, 0), n, &l) ||
        has(&l, MX_INT8_TABLE))
        return mx_rewrite_keep(r, n);
    give(&l, MX_INT8_TABLE, r->operands[1]);
    return replace_by_layer(r, n, &l);
}

mx_status mx_fuse_quantized(mx_graph **graph) {
    bool dequantizes = false;
    for (int n = 0; n < (*graph)->num_nodes; n++) dequantizes |= (*graph)->nodes[n].op == &mx_op_dequantize_linear;
    if (!dequantizes) return MX_OK;
    MX_TRY(mx_rewrite_with_facts(graph, prepare, visit));
    return mx_rewrite_with_facts(graph, NULL, absorb_table);
}
