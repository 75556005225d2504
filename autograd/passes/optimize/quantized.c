/* FuseQuantized: in inference, what lies between dequantizing and quantizing runs on 8-bit data instead.
 *
 * One sweep notes what each value is, in terms of the new graph, and a value may be several of these:
 *   - *Dequantized* bytes. It stays so through reshaping, transposing, indexing and max pooling, which move the bytes.
 *   - An *elementwise function* of bytes. Quantizing it is looking them up in a table, which the same nodes make from
 *     the 256 bytes.
 *   - The result of an int8 *layer*, whose data and weight were dequantized. Each later step that fits the layer's
 *     epilogue makes a new layer that includes it, and leaves the old one unread.
 * A second sweep can then tell which tables are all that reads a layer, and moves those into it too. */
#include "autograd/passes/optimize/quantized.h"

#include "ops/elementwise/elementwise.h"
#include "ops/index/take.h"
#include "ops/nn/pooling.h"
#include "ops/shape/concat.h"
#include "ops/shape/reshape.h"

extern const mx_op mx_op_gather_nd;

bool mx_qdq_can_fuse(const mx_facts *f, int n) {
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

bool mx_qdq_converts(const mx_qdq_pass *p, int n, const mx_op *op) {
    if (p->f->graph->nodes[n].op != op) return false;
    for (int i = DATA; i <= ZERO_POINT; i++)
        if (!mx_is_never_written(p->f, input(p, n, i))) return false;
    return type_of(p, input(p, n, SCALE))->dtype == MX_FLOAT32 &&
           mx_is_byte(type_of(p, input(p, n, ZERO_POINT))->dtype);
}

static bool converts_per_tensor(const mx_qdq_pass *p, int n, const mx_op *op) {
    return mx_qdq_converts(p, n, op) && size_of(p, input(p, n, SCALE)) == 1 && size_of(p, input(p, n, ZERO_POINT)) == 1;
}

mx_status mx_qdq_emit_qparams(const mx_qdq_pass *p, int n, mx_entry qparams[2]) {
    for (int i = 0; i < 2; i++) {
        const mx_entry old = input(p, n, SCALE + i);
        qparams[i] = mx_rewritten(p->r, old);
        if (is_fixed_scalar(p, old)) MX_TRY(mx_emit_cached(p->r, p->fixed, old, &qparams[i]));
    }
    return MX_OK;
}

/* Notes that node n gives dequantized bytes. Its value is then a function of those, unless it is already known as a
 * function of earlier bytes. */
static void note_bytes(const mx_qdq_pass *p, int n, int dequantizer, mx_entry bytes) {
    note *own = &p->notes[n];
    own->dequantizer = dequantizer;
    own->bytes = bytes;
    if (!exists(own->argument) && size_of(p, (mx_entry){n, 0}) > 1 &&
        is_fixed_scalar(p, input(p, dequantizer, SCALE)) && is_fixed_scalar(p, input(p, dequantizer, ZERO_POINT)))
        own->argument = bytes;
}

/* Quantizing. */

/* Quantizes an old value, which `reader` reads, with the qparams of the node n. */
static mx_status emit_quantized(const mx_qdq_pass *p, int n, mx_entry value, int reader, mx_entry *made) {
    const note *known = note_of(p, value);
    const mx_entry scale = input(p, n, SCALE), zero_point = input(p, n, ZERO_POINT);
    mx_entry qparams[2];
    if (exists(known->bytes) && same(input(p, known->dequantizer, SCALE), scale) &&
        same(input(p, known->dequantizer, ZERO_POINT), zero_point)) {
        *made = known->bytes;
        return MX_OK;
    }
    MX_TRY(mx_qdq_absorb_quantizer(p, n, value, reader, made));
    if (exists(*made)) return MX_OK;
    MX_TRY(mx_qdq_emit_qparams(p, n, qparams));
    if (exists(known->argument) && is_fixed_scalar(p, scale) && is_fixed_scalar(p, zero_point))
        return mx_qdq_emit_look_up(p, n, value, qparams, made);
    return mx_emit(p->r, n, "int8", &mx_op_quantize_linear, NULL,
                   MX_ENTRIES(mx_rewritten(p->r, value), qparams[0], qparams[1]), made);
}

/* The parts of a concatenation are quantized before they are joined. */
static mx_status visit_quantizer(const mx_qdq_pass *p, int n) {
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

static bool can_pool_bytes(const mx_qdq_pass *p, int n) {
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
static int moved_input(const mx_qdq_pass *p, int n) {
    const mx_node *node = &p->f->graph->nodes[n];
    if (node->op == &mx_op_pooling) return can_pool_bytes(p, n) ? 0 : -1;
    if (node->op == &mx_op_embedding) return 1;
    const bool is_view = (node->op->flags & MX_OP_VIEW) && node->num_in == 1 && node->op != &mx_op_cast;
    return is_view || node->op == &mx_op_transpose || node->op == &mx_op_take || node->op == &mx_op_gather_nd ? 0 : -1;
}

static mx_status move_bytes(const mx_qdq_pass *p, int n, int position) {
    const mx_node *node = &p->f->graph->nodes[n];
    const note *source = note_of(p, input(p, n, position));
    mx_entry qparams[2], bytes, reals;
    p->r->operands[position] = source->bytes;
    MX_TRY(mx_qdq_emit_qparams(p, source->dequantizer, qparams));
    if (node->op == &mx_op_pooling)
        MX_TRY(mx_emit(p->r, n, "int8", &mx_op_int8_max_pooling, node->attrs, MX_ENTRIES(source->bytes, qparams[0]),
                       &bytes));
    else
        MX_TRY(mx_emit(p->r, n, "int8", node->op, node->attrs, p->r->operands, node->num_in, &bytes));
    MX_TRY(mx_emit(p->r, n, "dequantized", &mx_op_dequantize_linear, NULL, MX_ENTRIES(bytes, qparams[0], qparams[1]),
                   &reals));
    mx_rewrite_map(p->r, (mx_entry){n, 0}, reals);
    note_bytes(p, n, source->dequantizer, bytes);
    return MX_OK;
}

/* The sweeps. */

static mx_status visit(mx_rewriter *r, int n, void *facts) {
    mx_qdq_pass *p = ((mx_facts *)facts)->state;
    const mx_graph *g = r->from;
    const mx_layer plain = mx_layer_at(g, n);
    p->r = r;
    if (!mx_qdq_can_fuse(facts, n)) return mx_rewrite_keep(r, n);
    if (plain.fused && plain.fused != g->nodes[n].op) return mx_qdq_visit_layer(p, n, &plain);
    MX_TRY(mx_rewrite_keep(r, n));
    mx_qdq_note_function(p, n);
    if (converts_per_tensor(p, n, &mx_op_dequantize_linear)) note_bytes(p, n, n, r->operands[DATA]);
    if (converts_per_tensor(p, n, &mx_op_quantize_linear)) return visit_quantizer(p, n);
    if (g->nodes[n].op == &mx_op_dequantize_linear && type_of(p, input(p, n, DATA))->dtype == MX_INT32)
        return mx_qdq_absorb_rounding(p, n);
    if (mx_applies(g, n, &mx_formula_add)) return mx_qdq_absorb_sum(p, n);
    if (mx_activation_at(g, n)) return mx_qdq_absorb_activation(p, n);
    const int moved = moved_input(p, n);
    return moved >= 0 && exists(note_of(p, input(p, n, moved))->bytes) ? move_bytes(p, n, moved) : MX_OK;
}

static mx_status prepare(mx_facts *f) {
    mx_qdq_pass *p = f->state = MX_SCRATCH(f->scratch, mx_qdq_pass, 1);
    note *notes = MX_SCRATCH(f->scratch, note, f->graph->num_nodes);
    mx_fixed *fixed = mx_find_fixed(f);
    if (f->scratch->has_failed) return MX_ERR_MEMORY;
    for (int n = 0; n < f->graph->num_nodes; n++) notes[n] = NOTHING;
    *p = (mx_qdq_pass){NULL, f, notes, fixed};
    return MX_OK;
}

mx_status mx_fuse_quantized(mx_graph **graph) {
    bool dequantizes = false;
    for (int n = 0; n < (*graph)->num_nodes; n++) dequantizes |= (*graph)->nodes[n].op == &mx_op_dequantize_linear;
    if (!dequantizes) return MX_OK;
    MX_TRY(mx_rewrite_with_facts(graph, prepare, visit));
    return mx_rewrite_with_facts(graph, NULL, mx_qdq_absorb_table);
}
