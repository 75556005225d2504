/* MixPrecision: gives each node the casts that the tape would give the same call. It runs before the Gradient pass, so
 * backward is in mixed precision too. Each use of a value has a cast of its own, so that the gradients of a weight are
 * added up in float32; ShareSubexpressions merges the casts afterwards. */
#include "autograd/graph/rewrite.h"
#include "autograd/passes/passes.h"
#include "autograd/tape/tape.h"
#include "ops/elementwise/elementwise.h"

typedef struct mixer {
    mx_dtype narrow;
    mx_dtype *dtypes; /* For the node at hand: its inputs' and then its outputs'. */
} mixer;

static mx_status cast_to(mx_graph *graph, mx_dtype dtype, mx_entry *entry) {
    const mx_entry source = *entry;
    if (mx_graph_type(graph, source)->dtype == dtype) return MX_OK;
    MX_TRY(mx_graph_derive(graph, source.node, mx_dtype_name(dtype), &mx_op_cast, &(mx_cast_attrs){dtype}, &source, 1,
                           entry));
    *mx_graph_type(graph, *entry) = (mx_value_type){mx_graph_type(graph, source)->shape, dtype, MX_PLAIN};
    return MX_OK;
}

static mx_dtype dtype_as_written(const mx_rewriter *r, int n, int operand) {
    return r->from->values[mx_graph_operand_value(r->from, n, operand)].dtype;
}

static mx_casts casts_of(const mx_node *node, const mixer *m) {
    return (mx_casts){{m->narrow, .narrows = true}, node->op, node->attrs, .written = MX_DTYPE_UNKNOWN};
}

static mx_status set_precision(mx_node *node, const mixer *m) {
    const mx_casts casts = casts_of(node, m);
    mx_attrs room;
    const void *attrs = mx_casts_attrs(&casts, &room);
    mx_def *old = node->def;
    if (attrs == old->attrs) return MX_OK;
    MX_TRY(mx_def_create(&(mx_def){old->op, attrs, old->name, old->given, old->num_tags, old->tags, 0}, &node->def));
    node->attrs = node->def->attrs;
    mx_def_release(old);
    return MX_OK;
}

/* Tells whether any input is to have another dtype than it was written with. */
static bool choose_inputs(const mx_rewriter *r, int n, const mixer *m) {
    const mx_node *node = &r->from->nodes[n];
    mx_casts casts = casts_of(node, m);
    for (int i = 0; i < node->num_in; i++) mx_casts_note(&casts, i, mx_graph_type(r->to, r->operands[i])->dtype);
    bool differs = false;
    for (int i = 0; i < node->num_in; i++) {
        m->dtypes[i] = mx_casts_dtype(&casts, i, mx_graph_type(r->to, r->operands[i])->dtype);
        differs |= m->dtypes[i] != dtype_as_written(r, n, i);
    }
    return differs;
}

static mx_status infer_outputs(const mx_node *node, mx_dtype *dtypes) {
    mx_dtype *out = dtypes + node->num_in;
    for (int i = 0; i < node->num_out; i++) out[i] = MX_DTYPE_UNKNOWN;
    MX_TRY(mx_op_infer_dtype(&(mx_types){node->op, node->attrs, node->num_in, node->num_out, dtypes, out}));
    for (int i = 0; i < node->num_out; i++)
        if (out[i] == MX_DTYPE_UNKNOWN) return MX_ERR_DTYPE;
    return MX_OK;
}

/* A node runs as it was written if it is sparse, or if its operator refuses the new dtypes. */
static mx_status keep_with_casts(mx_rewriter *r, int n, void *context) {
    const mixer *m = context;
    const mx_node *node = &r->from->nodes[n];
    const bool differs = !mx_node_is_sparse(r->from, n) && choose_inputs(r, n, m);
    const mx_status status = differs ? infer_outputs(node, m->dtypes) : MX_OK;
    if (status == MX_ERR_MEMORY) return status;
    if (!differs || status != MX_OK)
        for (int i = 0; i < node->num_in + node->num_out; i++) m->dtypes[i] = dtype_as_written(r, n, i);
    for (int i = 0; i < node->num_in; i++) MX_TRY(cast_to(r->to, m->dtypes[i], &r->operands[i]));
    MX_TRY(mx_rewrite_keep(r, n));
    for (int i = 0; i < node->num_out; i++) {
        mx_value_type *type = mx_graph_type(r->to, mx_rewritten(r, (mx_entry){n, i}));
        *type = (mx_value_type){type->shape, m->dtypes[node->num_in + i], MX_PLAIN};
    }
    return set_precision(&r->to->nodes[r->to->num_nodes - 1], m);
}

static mx_status mix(mx_graph **graph, mixer *m, mx_dtype *head_dtypes) {
    for (int i = 0; i < (*graph)->num_heads; i++)
        head_dtypes[i] = mx_graph_type(*graph, (*graph)->heads[i].entry)->dtype;
    MX_TRY(mx_infer_storage_types(*graph));
    MX_TRY(mx_graph_rewrite(graph, keep_with_casts, m));
    mx_graph *g = *graph;
    for (int i = 0; i < g->num_heads; i++) {
        g->traits.ctx = g->nodes[g->heads[i].entry.node].traits.ctx;
        MX_TRY(cast_to(g, head_dtypes[i], &g->heads[i].entry));
    }
    g->traits.ctx = (mx_context){0};
    return MX_OK;
}

mx_status mx_mix_precision(mx_graph **graph, mx_dtype narrow) {
    mx_scratch scratch = {0};
    mixer m = {narrow, MX_SCRATCH(&scratch, mx_dtype, mx_graph_most_operands(*graph))};
    mx_dtype *head_dtypes = MX_SCRATCH(&scratch, mx_dtype, (*graph)->num_heads);
    const mx_status status = scratch.has_failed ? MX_ERR_MEMORY : mix(graph, &m, head_dtypes);
    mx_scratch_free(&scratch);
    return status;
}
