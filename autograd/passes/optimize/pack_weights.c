/* PackWeights: in a graph that does not train, weights are put in their kernel's own form once, and again only when
 * they change. That includes the 16-bit copies which mixed precision makes of them. */
#include "autograd/passes/optimize/layer.h"
#include "autograd/passes/optimize/pattern.h"
#include "ops/elementwise/elementwise.h"

static bool is_fixed_float32(const mx_facts *f, mx_entry weight) {
    const mx_value_type *type = mx_graph_type(f->graph, weight);
    return (f->graph->nodes[weight.node].traits.is_cached || mx_is_steady_variable(f, weight)) &&
           type->dtype == MX_FLOAT32 && mx_shape_size(&type->shape) > 0;
}

static bool is_inferring_layer(const mx_facts *f, int n) {
    const mx_node *node = &f->graph->nodes[n];
    return mx_layer_at(f->graph, n).fused && node->traits.mode == MX_NEVER_TRAINS && node->traits.ctx.type == MX_CPU &&
           !f->has_backward && mx_shape_size(&f->graph->values[node->first_value].shape) > 0;
}

static bool casts_a_weight(const mx_facts *f, int n) {
    if (f->graph->nodes[n].op != &mx_op_cast || !is_fixed_float32(f, mx_graph_input(f->graph, n, 0))) return false;
    const int layer = mx_sole_reader(f, (mx_entry){n, 0});
    return layer != MX_NO_NODE && is_inferring_layer(f, layer) && mx_graph_input(f->graph, layer, 1).node == n;
}

static mx_status rule(mx_rewriter *r, int n, void *facts) {
    const mx_node *node = &r->from->nodes[n];
    r->to->traits.is_cached |= casts_a_weight(facts, n);
    if (!is_inferring_layer(facts, n) || !is_fixed_float32(facts, mx_graph_input(r->from, n, 1)))
        return mx_rewrite_keep(r, n);

    mx_layer layer = mx_layer_at(r->from, n);
    const bool is_dense = layer.fused == &mx_op_fused_fully_connected;
    const mx_shape *data = &mx_graph_type(r->from, mx_graph_input(r->from, n, 0))->shape;
    mx_conv_pack_attrs packing = {.data_shape.count = data->rank};
    if (!is_dense) packing.conv = layer.attrs.conv.conv;
    for (int axis = 0; axis < data->rank; axis++) packing.data_shape.at[axis] = data->dims[axis];
    r->to->traits.is_cached = true;
    MX_TRY(mx_emit(r, n, "packed_weight",
                   is_dense ? &mx_op_pack_fully_connected_weight : &mx_op_pack_convolution_weight, &packing,
                   MX_ENTRIES(r->operands[1]), &r->operands[1]));
    r->to->traits.is_cached = false;

    mx_entry packed;
    mx_layer_fusion(&layer)->is_packed = true;
    MX_TRY(mx_emit(r, n, "packed", layer.fused, &layer.attrs, r->operands, node->num_in, &packed));
    mx_rewrite_map(r, (mx_entry){n, 0}, packed);
    return MX_OK;
}

mx_status mx_pack_weights(mx_graph **graph) { return mx_rewrite_with_facts(graph, NULL, rule); }
