#include "autograd/passes/optimize/fixed.h"

static mx_fixed judge(const mx_facts *f, const mx_fixed *fixed, int n) {
    const mx_graph *g = f->graph;
    const mx_node *node = &g->nodes[n];
    const mx_entry first = {n, 0};
    mx_fixed found = {node->traits.ctx.type == MX_CPU && !mx_node_is_sparse(g, n), true, 0, MX_NO_ENTRY};
    if (!node->op) {
        found.is_fixed &= mx_is_steady_variable(f, first);
        found.is_scalar = mx_shape_size(&mx_graph_type(g, first)->shape) == 1;
        return found;
    }
    found.is_fixed &= node->traits.mode == MX_NEVER_TRAINS && !mx_op_draws(node->op, node->attrs) &&
                      !mx_op_needs_values(node->op) && node->num_in <= MX_MAX_NAMES && mx_is_never_written(f, first);
    for (int i = 0; i < node->num_in; i++) {
        const mx_fixed *input = &fixed[mx_graph_input(g, n, i).node];
        found.is_fixed &= input->is_fixed && input->height < MX_MOST_HEIGHT;
        found.is_scalar &= input->is_scalar;
        found.height = (int)mx_max(found.height, input->height + 1);
    }
    return found;
}

mx_fixed *mx_find_fixed(const mx_facts *f) {
    mx_fixed *fixed = MX_SCRATCH(f->scratch, mx_fixed, f->graph->num_nodes);
    for (int n = 0; fixed && n < f->graph->num_nodes; n++) fixed[n] = judge(f, fixed, n);
    return fixed;
}

mx_status mx_emit_cached(mx_rewriter *r, mx_fixed *fixed, mx_entry old, mx_entry *made) {
    const mx_node *node = &r->from->nodes[old.node];
    mx_fixed *own = &fixed[old.node];
    *made = mx_rewritten(r, old);
    if (!own->is_fixed || !node->op || node->traits.is_cached) return MX_OK;
    if (own->cached.node == MX_NO_NODE) {
        mx_entry inputs[MX_MAX_NAMES];
        for (int i = 0; i < node->num_in; i++)
            MX_TRY(mx_emit_cached(r, fixed, mx_graph_input(r->from, old.node, i), &inputs[i]));
        MX_TRY(mx_graph_add(r->to, node->def, inputs, node->num_in, &own->cached));
        for (int i = 0; i < node->num_out; i++)
            *mx_graph_type(r->to, (mx_entry){own->cached.node, i}) = *mx_graph_type(r->from, (mx_entry){old.node, i});
        r->to->nodes[own->cached.node].traits.is_cached = true;
    }
    *made = (mx_entry){own->cached.node, old.output};
    return MX_OK;
}
