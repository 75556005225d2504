/* FuseBatchNormReLU: a BatchNorm and the relu after it make one pass over the data, and so do their gradients. */
#include "autograd/passes/optimize/pattern.h"
#include "ops/elementwise/elementwise.h"
#include "ops/normalization/normalize.h"

enum { BACKWARD_MEAN = 4 };

static bool is_rectified_norm(const mx_facts *f, int n) {
    const mx_op *op = f->graph->nodes[n].op;
    return (op == &mx_op_batch_norm || op == &mx_op_cudnn_batch_norm) &&
           mx_applies(f->graph, mx_sole_reader(f, (mx_entry){n, 0}), &mx_formula_relu);
}

static bool rectifies_norm(const mx_facts *f, int n) {
    if (!mx_applies(f->graph, n, &mx_formula_relu)) return false;
    const mx_entry input = mx_graph_input(f->graph, n, 0);
    return input.output == 0 && is_rectified_norm(f, input.node);
}

/* The relu gradient that feeds this backward node, if the fused forward node is the one that it belongs to. */
static int relu_gradient_before(const mx_facts *f, int n) {
    const mx_graph *g = f->graph;
    if (g->nodes[n].op != &mx_op_backward_norm) return MX_NO_NODE;
    const mx_entry dy = mx_graph_input(g, n, 0);
    if (!mx_applies(g, dy.node, &mx_formula_relu_grad) || mx_sole_reader(f, dy) != n || !mx_can_delay(f, dy.node, n))
        return MX_NO_NODE;
    const int relu = mx_graph_input(g, dy.node, 1).node;
    const bool matches =
        rectifies_norm(f, relu) && mx_graph_input(g, relu, 0).node == mx_graph_input(g, n, BACKWARD_MEAN).node &&
        mx_shape_equal(&mx_graph_type(g, mx_graph_input(g, dy.node, 0))->shape, &mx_graph_type(g, dy)->shape);
    return matches ? dy.node : MX_NO_NODE;
}

static mx_status rule(mx_rewriter *r, int n, void *facts) {
    const mx_node *node = &r->from->nodes[n];
    const int relu_gradient = relu_gradient_before(facts, n);
    if (rectifies_norm(facts, n)) {
        mx_rewrite_map(r, (mx_entry){n, 0}, r->operands[0]);
        return MX_OK;
    }
    if (!is_rectified_norm(facts, n) && relu_gradient == MX_NO_NODE) return mx_rewrite_keep(r, n);

    mx_norm_attrs attrs = *(const mx_norm_attrs *)node->attrs;
    const mx_op *op = &mx_op_batch_norm_relu;
    if (relu_gradient != MX_NO_NODE) {
        op = node->op;
        attrs.kind.has_relu = true;
        r->operands[0] = mx_rewritten(r, mx_graph_input(r->from, relu_gradient, 0));
    }
    mx_entry fused;
    MX_TRY(mx_emit(r, n, "relu", op, &attrs, r->operands, node->num_in, &fused));
    for (int i = 0; i < node->num_out; i++) mx_rewrite_map(r, (mx_entry){n, i}, (mx_entry){fused.node, i});
    return MX_OK;
}

mx_status mx_fuse_batch_norm_relu(mx_graph **graph) { return mx_rewrite_with_facts(graph, NULL, rule); }
