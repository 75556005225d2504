/* RemoveIdentities: readers of a copy, or of a view or cast that changes nothing, read the original. */
#include "autograd/passes/optimize/pattern.h"
#include "ops/nn/layers.h"

static bool passes_input_on(const mx_facts *f, int n) {
    const mx_node *node = &f->graph->nodes[n];
    if (node->op == &mx_op_dropout)
        return node->traits.mode == MX_NEVER_TRAINS &&
               ((const mx_dropout_attrs *)node->attrs)->mode == MX_DROPS_IN_TRAINING &&
               !mx_is_used(f, (mx_entry){n, 1});
    return node->op->cpu == mx_copy_kernel || (node->op->flags & MX_OP_VIEW);
}

static bool is_identity(const mx_facts *f, int n) {
    if (!passes_input_on(f, n)) return false;
    const mx_graph *g = f->graph;
    const mx_entry input = mx_graph_input(g, n, 0);
    const mx_value_type *in = mx_graph_type(g, input), *out = mx_graph_type(g, (mx_entry){n, 0});
    return in->dtype == out->dtype && mx_shape_equal(&in->shape, &out->shape) && mx_is_never_written(f, input) &&
           mx_context_equal(g->nodes[input.node].traits.ctx, g->nodes[n].traits.ctx);
}

static mx_status rule(mx_rewriter *r, int node, void *facts) {
    MX_TRY(mx_rewrite_keep(r, node));
    if (is_identity(facts, node)) mx_rewrite_map(r, (mx_entry){node, 0}, r->operands[0]);
    return MX_OK;
}

mx_status mx_remove_identities(mx_graph **graph) { return mx_rewrite_with_facts(graph, NULL, rule); }
