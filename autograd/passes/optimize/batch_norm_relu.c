/* FuseBatchNormReLU: a BatchNorm and the relu after it make one pass over the data, and so do their gradients. On the
 * CPU, so do a BatchNorm and a clip from 0, such as ReLU6. */
#include "autograd/passes/optimize/pattern.h"
#include "ops/elementwise/elementwise.h"
#include "ops/normalization/normalize.h"

extern const mx_op mx_op_backward_clip;

enum { BACKWARD_MEAN = 4 };

/* The upper bound of a clip from 0, or of its gradient, as `op` says. 0 for any other node. */
static double ceiling_of(const mx_graph *g, int n, const mx_op *op) {
    if (n == MX_NO_NODE || g->nodes[n].op != op || g->nodes[n].traits.ctx.type != MX_CPU) return 0;
    const mx_clip_attrs *range = g->nodes[n].attrs;
    return range->a_min.real == 0 && range->a_max.real > 0 ? range->a_max.real : 0;
}

static bool is_norm(const mx_graph *g, mx_entry value) {
    const mx_op *op = g->nodes[value.node].op;
    return value.output == 0 && (op == &mx_op_batch_norm || op == &mx_op_cudnn_batch_norm);
}

/* The gradient of a clip that this backward node could take over, as it reads the output of its own forward node. */
static int clip_gradient_before(const mx_facts *f, int n) {
    const mx_graph *g = f->graph;
    if (n == MX_NO_NODE || g->nodes[n].op != &mx_op_backward_norm) return MX_NO_NODE;
    const mx_entry dy = mx_graph_input(g, n, 0);
    if (ceiling_of(g, dy.node, &mx_op_backward_clip) == 0 || mx_sole_reader(f, dy) != n || !mx_can_delay(f, dy.node, n))
        return MX_NO_NODE;
    const mx_entry clipped = mx_graph_input(g, dy.node, 1);
    const bool matches = is_norm(g, clipped) && clipped.node == mx_graph_input(g, n, BACKWARD_MEAN).node &&
                         mx_graph_input(g, dy.node, 0).node != clipped.node;
    return matches ? dy.node : MX_NO_NODE;
}

/* The relu or clip that alone needs the output of a BatchNorm, or MX_NO_NODE. A clip's gradient reads that output too.
 */
static int activation_of(const mx_facts *f, mx_entry normalized) {
    const mx_graph *g = f->graph;
    const struct mx_value_facts *value = mx_facts_of(f, normalized);
    if (!is_norm(g, normalized) || value->is_head || value->num_readers == 0) return MX_NO_NODE;
    if (mx_applies(g, mx_sole_reader(f, normalized), &mx_formula_relu)) return mx_sole_reader(f, normalized);
    const int *readers = f->readers + value->first_reader;
    if (ceiling_of(g, readers[0], &mx_op_clip) == 0 ||
        g->nodes[readers[0]].traits.phase != g->nodes[normalized.node].traits.phase)
        return MX_NO_NODE;
    for (int i = 1; i < value->num_readers; i++)
        if (clip_gradient_before(f, mx_sole_reader(f, (mx_entry){readers[i], 0})) != readers[i]) return MX_NO_NODE;
    return readers[0];
}

static bool activates_norm(const mx_facts *f, int n) {
    const bool may = f->graph->nodes[n].op == &mx_op_clip || mx_applies(f->graph, n, &mx_formula_relu);
    return may && activation_of(f, mx_graph_input(f->graph, n, 0)) == n;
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
        mx_applies(g, relu, &mx_formula_relu) && activates_norm(f, relu) &&
        mx_graph_input(g, relu, 0).node == mx_graph_input(g, n, BACKWARD_MEAN).node &&
        mx_shape_equal(&mx_graph_type(g, mx_graph_input(g, dy.node, 0))->shape, &mx_graph_type(g, dy)->shape);
    return matches ? dy.node : MX_NO_NODE;
}

static mx_status emit_fused(mx_rewriter *r, int n, const mx_op *op, const mx_norm_attrs *attrs) {
    const mx_node *node = &r->from->nodes[n];
    mx_entry fused;
    MX_TRY(mx_emit(r, n, "relu", op, attrs, r->operands, node->num_in, &fused));
    for (int i = 0; i < node->num_out; i++) mx_rewrite_map(r, (mx_entry){n, i}, (mx_entry){fused.node, i});
    return MX_OK;
}

static mx_status rule(mx_rewriter *r, int n, void *facts) {
    const mx_graph *g = r->from;
    if (activates_norm(facts, n)) {
        mx_rewrite_map(r, (mx_entry){n, 0}, r->operands[0]);
        return MX_OK;
    }
    const int activation = activation_of(facts, (mx_entry){n, 0}), relu_gradient = relu_gradient_before(facts, n);
    const int gradient = relu_gradient != MX_NO_NODE ? relu_gradient : clip_gradient_before(facts, n);
    if (activation == MX_NO_NODE && gradient == MX_NO_NODE) return mx_rewrite_keep(r, n);

    mx_norm_attrs attrs = *(const mx_norm_attrs *)g->nodes[n].attrs;
    if (activation != MX_NO_NODE) {
        attrs.ceiling = ceiling_of(g, activation, &mx_op_clip);
        return emit_fused(r, n, attrs.ceiling != 0 ? &mx_op_batch_norm_clip : &mx_op_batch_norm_relu, &attrs);
    }
    attrs.kind.has_relu = gradient == relu_gradient;
    attrs.ceiling = ceiling_of(g, gradient, &mx_op_backward_clip);
    r->operands[0] = mx_rewritten(r, mx_graph_input(g, gradient, 0));
    return emit_fused(r, n, &mx_op_backward_norm, &attrs);
}

mx_status mx_fuse_batch_norm_relu(mx_graph **graph) { return mx_rewrite_with_facts(graph, NULL, rule); }
