/* FoldTransposes: a product reads a transposed matrix by its own flag. */
#include "autograd/passes/optimize/pattern.h"
#include "ops/product/product.h"
#include "ops/shape/reshape.h"

static bool swaps_last_two_axes(const mx_graph *g, int n) {
    const mx_node *node = &g->nodes[n];
    const int rank = g->values[node->first_value].shape.rank;
    if (node->op == &mx_op_swap_axis) {
        const mx_swap_attrs *a = node->attrs;
        return rank >= 2 && (a->dim1 + rank) % rank + (a->dim2 + rank) % rank == 2 * rank - 3;
    }
    if (node->op != &mx_op_transpose || rank < 2) return false;
    const mx_ints *axes = node->attrs;
    for (int axis = 0; axis < axes->count; axis++)
        if ((axes->at[axis] + rank) % rank != (axis < rank - 2 ? axis : 2 * rank - 3 - axis)) return false;
    return axes->count > 0 || rank == 2;
}

static mx_status rule(mx_rewriter *r, int n, void *facts) {
    const mx_graph *g = r->from;
    const mx_node *node = &g->nodes[n];
    if (node->op != &mx_op_dot && node->op != &mx_op_batch_dot) return mx_rewrite_keep(r, n);
    mx_dot_attrs attrs = *(const mx_dot_attrs *)node->attrs;
    bool *flags[] = {&attrs.transpose_a, &attrs.transpose_b}, has_changed = false;
    for (int i = 0; i < 2; i++) {
        const mx_entry input = mx_graph_input(g, n, i);
        const bool is_matrix = node->op == &mx_op_batch_dot || mx_graph_type(g, input)->shape.rank == 2;
        if (!is_matrix || !swaps_last_two_axes(g, input.node) || !mx_can_delay(facts, input.node, n)) continue;
        mx_rewritten_inputs(r, input.node, &r->operands[i]);
        *flags[i] = !*flags[i];
        has_changed = true;
    }
    if (!has_changed) return mx_rewrite_keep(r, n);
    mx_entry product;
    MX_TRY(mx_emit(r, n, "transposing", node->op, &attrs, r->operands, 2, &product));
    mx_rewrite_map(r, (mx_entry){n, 0}, product);
    return MX_OK;
}

mx_status mx_fold_transposes(mx_graph **graph) { return mx_rewrite_with_facts(graph, NULL, rule); }
