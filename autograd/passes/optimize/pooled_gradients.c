/* ShrinkPooledGradients: backward through relu and then max pooling does its elementwise work on the pooled array.
 * Only the chosen elements get a gradient, and the pooled result is their relu, so masking before spreading is the
 * same. The large activation then need not be kept for backward, and a bias gradient sums the small array too. */
#include "autograd/passes/optimize/pattern.h"
#include "ops/elementwise/elementwise.h"
#include "ops/nn/pooling.h"
#include "ops/reduce/reduce.h"

enum { GRAD, CHOICES };

/* The pooling node that a node spreads a gradient back through, or MX_NO_NODE. */
static int pooling_behind(const mx_graph *g, int n) {
    if (g->nodes[n].op != &mx_op_backward_max_pooling) return MX_NO_NODE;
    const int pooling = mx_graph_input(g, n, CHOICES).node;
    return g->nodes[pooling].op == &mx_op_pooling ? pooling : MX_NO_NODE;
}

static mx_status mask_first(mx_rewriter *r, int n, void *facts) {
    const mx_graph *g = r->from;
    if (!mx_applies(g, n, &mx_formula_relu_grad)) return mx_rewrite_keep(r, n);
    const mx_entry spread = mx_graph_input(g, n, 0), activation = mx_graph_input(g, n, 1);
    const int pooling = pooling_behind(g, spread.node);
    if (pooling == MX_NO_NODE || mx_sole_reader(facts, spread) != n || !mx_can_delay(facts, spread.node, n) ||
        mx_graph_input_value(g, pooling, 0) != mx_graph_value(g, activation))
        return mx_rewrite_keep(r, n);

    mx_entry inputs[3], result;
    mx_rewritten_inputs(r, spread.node, inputs);
    const mx_entry pooled = mx_rewritten(r, (mx_entry){pooling, 0});
    MX_TRY(mx_emit(r, n, "pooled", &mx_op_broadcast_relu_grad, NULL, MX_ENTRIES(inputs[GRAD], pooled), &inputs[GRAD]));
    MX_TRY(mx_emit(r, n, "spread", &mx_op_backward_max_pooling, g->nodes[spread.node].attrs, inputs, 3, &result));
    mx_rewrite_map(r, (mx_entry){n, 0}, result);
    return MX_OK;
}

/* A window that lies wholly in the padding chooses nothing, and its gradient is dropped. */
static bool keeps_every_gradient(const mx_pooling_attrs *a) {
    for (int axis = 0; axis < a->pad.count; axis++)
        if (a->pad.at[axis]) return false;
    return a->pooling_convention == MX_POOLING_VALID && a->layout < MX_POOLING_NWC;
}

static mx_status sum_first(mx_rewriter *r, int n, void *facts) {
    const mx_graph *g = r->from;
    const mx_reduce_attrs *a = g->nodes[n].attrs;
    if (g->nodes[n].op == &mx_op_sum && a->exclude && a->axis.count == 1 && a->axis.at[0] == 1) {
        const int spread = mx_graph_input(g, n, 0).node;
        if (pooling_behind(g, spread) != MX_NO_NODE && keeps_every_gradient(g->nodes[spread].attrs) &&
            mx_can_delay(facts, spread, n))
            r->operands[0] = mx_rewritten(r, mx_graph_input(g, spread, GRAD));
    }
    return mx_rewrite_keep(r, n);
}

mx_status mx_shrink_pooled_gradients(mx_graph **graph) {
    MX_TRY(mx_rewrite_with_facts(graph, NULL, mask_first));
    return mx_rewrite_with_facts(graph, NULL, sum_first);
}
