/* The look-up tables of FuseQuantized, for elementwise functions from bytes to bytes. */
#include "autograd/passes/optimize/quantized.h"
#include "ops/elementwise/elementwise.h"

extern const mx_op mx_op_hard_sigmoid;

static bool is_elementwise(const mx_node *node) {
    return mx_op_pointwise(node->op, node->attrs).formula || node->op == &mx_op_clip ||
           node->op == &mx_op_hard_sigmoid || node->op == &mx_op_quantize_linear ||
           node->op == &mx_op_dequantize_linear;
}

void mx_qdq_note_function(const mx_qdq_pass *p, int n) {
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

/* Computes the function that node n gives at all 256 bytes, once, by copying its nodes. */
static mx_status emit_table(const mx_qdq_pass *p, int n) {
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

mx_status mx_qdq_emit_look_up(const mx_qdq_pass *p, int n, mx_entry value, const mx_entry qparams[2], mx_entry *made) {
    mx_entry table;
    MX_TRY(emit_table(p, value.node));
    MX_TRY(mx_emit(p->r, n, "table", &mx_op_quantize_linear, NULL,
                   MX_ENTRIES(note_of(p, value)->table, qparams[0], qparams[1]), &table));
    p->r->to->nodes[table.node].traits.is_cached = true;
    return mx_emit(p->r, n, "looked_up", &mx_op_int8_look_up, NULL, MX_ENTRIES(note_of(p, value)->argument, table),
                   made);
}
