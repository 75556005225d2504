/* FoldBatchNorm: in inference, a BatchNorm after a convolution or dense layer becomes part of its weight and bias.
 * With scale = gamma / sqrt(variance + eps), they are weight * scale and (bias - mean) * scale + beta. That arithmetic
 * is cached, so it runs again only when a parameter changes. For a bfloat16 layer it is done in float32, on the
 * parameters as they were before any cast, and rounded once. */
#include "autograd/passes/optimize/pattern.h"
#include "ops/convolution/convolution.h"
#include "ops/elementwise/elementwise.h"
#include "ops/normalization/normalize.h"
#include "ops/product/product.h"
#include "ops/shape/reshape.h"

enum { DATA, GAMMA, BETA, MEAN, VARIANCE, WEIGHT = 1, BIAS };

static bool has_channels_second(const mx_graph *g, int n) {
    const mx_node *node = &g->nodes[n];
    if (node->op == &mx_op_fully_connected) return g->values[node->first_value].shape.rank == 2;
    return (node->op == &mx_op_convolution || node->op == &mx_op_convolution_v1) && !mx_conv_is_nhwc(node->attrs);
}

static bool is_foldable(const mx_graph *g, mx_entry value) {
    return mx_graph_type(g, value)->dtype == MX_FLOAT32 || mx_graph_type(g, value)->dtype == MX_BFLOAT16;
}

/* An input of a node, or what it was cast from if that is float32. */
static mx_entry parameter_of(const mx_graph *g, int n, int i) {
    const mx_entry input = mx_graph_input(g, n, i);
    if (g->nodes[input.node].op != &mx_op_cast) return input;
    const mx_entry source = mx_graph_input(g, input.node, 0);
    return mx_graph_type(g, source)->dtype == MX_FLOAT32 ? source : input;
}

/* All inputs but the first. */
static bool has_fixed_parameters(const mx_facts *f, int n) {
    for (int i = 1; i < f->graph->nodes[n].num_in; i++) {
        const mx_entry parameter = parameter_of(f->graph, n, i);
        if (!mx_is_steady_variable(f, parameter) || !is_foldable(f->graph, parameter)) return false;
        if (i >= BIAS && mx_graph_type(f->graph, parameter)->shape.rank != 1) return false;
    }
    return true;
}

static bool can_fold(const mx_facts *f, int n) {
    const mx_graph *g = f->graph;
    const mx_node *node = &g->nodes[n];
    if (!node->op || !(node->op->flags & MX_OP_BATCH_NORM) || node->op == &mx_op_batch_norm_relu ||
        node->op == &mx_op_batch_norm_clip)
        return false;
    const mx_entry data = mx_graph_input(g, n, DATA);
    return node->traits.mode == MX_NEVER_TRAINS && node->traits.ctx.type == MX_CPU && !f->has_backward &&
           mx_norm_settings(node->op, node->attrs).axis == 1 && !mx_is_used(f, (mx_entry){n, 1}) &&
           !mx_is_used(f, (mx_entry){n, 2}) && has_channels_second(g, data.node) && is_foldable(g, data) &&
           mx_sole_reader(f, data) == n && has_fixed_parameters(f, n) && has_fixed_parameters(f, data.node) &&
           mx_can_delay(f, data.node, n);
}

static mx_status emit_as(mx_rewriter *r, int n, mx_dtype dtype, mx_entry *value) {
    if (mx_graph_type(r->to, *value)->dtype == dtype) return MX_OK;
    return mx_emit(r, n, "cast", &mx_op_cast, &(mx_cast_attrs){dtype}, MX_ENTRIES(*value), value);
}

/* Gives all the inputs of `node` but the first, in float32. */
static mx_status emit_widened(mx_rewriter *r, int node, mx_entry *inputs) {
    for (int i = 1; i < r->from->nodes[node].num_in; i++) {
        inputs[i] = mx_rewritten(r, parameter_of(r->from, node, i));
        MX_TRY(emit_as(r, node, MX_FLOAT32, &inputs[i]));
    }
    return MX_OK;
}

static mx_status emit_scale(mx_rewriter *r, int n, mx_entry *scale) {
    const mx_norm_attrs *a = r->from->nodes[n].attrs;
    const mx_scalar_attrs eps = {mx_number_of_real(a->eps), true};
    MX_TRY(mx_emit(r, n, "variance", &mx_op_add_scalar, &eps, MX_ENTRIES(r->operands[VARIANCE]), scale));
    MX_TRY(mx_emit(r, n, "inverse_std", &mx_op_rsqrt, NULL, MX_ENTRIES(*scale), scale));
    return a->fix_gamma
               ? MX_OK
               : mx_emit(r, n, "scale", &mx_op_elemwise_mul, NULL, MX_ENTRIES(*scale, r->operands[GAMMA]), scale);
}

/* Replaces the weight and the bias among the layer's `inputs`. */
static mx_status emit_parameters(mx_rewriter *r, int n, bool has_bias, mx_entry *inputs) {
    mx_entry scale, column, shift = r->operands[MEAN];
    MX_TRY(emit_scale(r, n, &scale));
    mx_reshape_attrs as_column = {.shape = {mx_graph_type(r->to, inputs[WEIGHT])->shape.rank, {-1, 1, 1, 1, 1}}};
    MX_TRY(mx_emit(r, n, "column", &mx_op_reshape, &as_column, MX_ENTRIES(scale), &column));
    MX_TRY(mx_emit(r, n, "weight", &mx_op_broadcast_mul, NULL, MX_ENTRIES(inputs[WEIGHT], column), &inputs[WEIGHT]));
    if (has_bias) MX_TRY(mx_emit(r, n, "offset", &mx_op_elemwise_sub, NULL, MX_ENTRIES(shift, inputs[BIAS]), &shift));
    MX_TRY(mx_emit(r, n, "shift", &mx_op_elemwise_mul, NULL, MX_ENTRIES(shift, scale), &shift));
    return mx_emit(r, n, "bias", &mx_op_elemwise_sub, NULL, MX_ENTRIES(r->operands[BETA], shift), &inputs[BIAS]);
}

static mx_status rule(mx_rewriter *r, int n, void *facts) {
    MX_TRY(mx_rewrite_keep(r, n));
    if (!can_fold(facts, n)) return MX_OK;
    const int source = mx_graph_input(r->from, n, DATA).node;
    const mx_node *layer = &r->from->nodes[source];
    mx_entry inputs[3], folded;
    mx_rewritten_inputs(r, source, inputs);
    r->to->traits.is_cached = true;
    MX_TRY(emit_widened(r, n, r->operands));
    MX_TRY(emit_widened(r, source, inputs));
    MX_TRY(emit_parameters(r, n, layer->num_in == 3, inputs));
    for (int i = WEIGHT; i <= BIAS; i++) MX_TRY(emit_as(r, n, r->from->values[layer->first_value].dtype, &inputs[i]));
    r->to->traits.is_cached = false;

    union {
        mx_conv_attrs conv;
        mx_dense_attrs dense;
    } attrs;
    if (layer->op == &mx_op_fully_connected) {
        attrs.dense = *(const mx_dense_attrs *)layer->attrs;
        attrs.dense.no_bias = false;
    } else {
        attrs.conv = *(const mx_conv_attrs *)layer->attrs;
        attrs.conv.no_bias = false;
    }
    MX_TRY(mx_emit(r, source, "normalized", layer->op, &attrs, inputs, 3, &folded));
    mx_rewrite_map(r, (mx_entry){n, 0}, folded);
    return MX_OK;
}

mx_status mx_fold_batch_norm(mx_graph **graph) { return mx_rewrite_with_facts(graph, NULL, rule); }
