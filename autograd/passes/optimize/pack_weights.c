/* PackWeights: in a graph that does not train, weights are put in their kernel's own form once, and again only when
 * they change. That includes the 16-bit copies which mixed precision makes of them, and their transposes. */
#include "autograd/passes/optimize/layer.h"
#include "autograd/passes/optimize/pattern.h"
#include "ops/elementwise/elementwise.h"
#include "ops/shape/reshape.h"

static bool is_fixed(const mx_facts *f, mx_entry weight) {
    return (f->graph->nodes[weight.node].traits.is_cached || mx_is_steady_variable(f, weight)) &&
           mx_shape_size(&mx_graph_type(f->graph, weight)->shape) > 0;
}

static bool is_inferring_layer(const mx_facts *f, int n) {
    const mx_node *node = &f->graph->nodes[n];
    return mx_layer_at(f->graph, n).fused && node->traits.mode == MX_NEVER_TRAINS && node->traits.ctx.type == MX_CPU &&
           !f->has_backward && mx_shape_size(&f->graph->values[node->first_value].shape) > 0;
}

enum { MOST_CONVERSIONS = 2 }; /* A transpose and a cast. */

static bool converts(const mx_graph *g, int n) {
    return g->nodes[n].op == &mx_op_cast || g->nodes[n].op == &mx_op_transpose;
}

static bool feeds_only_layers(const mx_facts *f, int n, int steps) { // NOLINT(misc-no-recursion)
    const struct mx_value_facts *value = mx_facts_of(f, (mx_entry){n, 0});
    bool does = !value->is_head && mx_is_never_written(f, (mx_entry){n, 0});
    for (int i = 0; does && i < value->num_readers; i++) {
        const int reader = f->readers[value->first_reader + i];
        does = converts(f->graph, reader)
                   ? steps > 1 && feeds_only_layers(f, reader, steps - 1)
                   : is_inferring_layer(f, reader) && mx_graph_input(f->graph, reader, 0).node != n;
    }
    return does;
}

/* A weight or a bias. Each conversion on the way from it gets the same answer. */
static bool converts_a_parameter(const mx_facts *f, int n) {
    int first = n;
    for (int steps = 0; steps < MOST_CONVERSIONS && converts(f->graph, first); steps++) {
        const mx_entry source = mx_graph_input(f->graph, first, 0);
        if (is_fixed(f, source)) return feeds_only_layers(f, first, MOST_CONVERSIONS);
        first = source.node;
    }
    return false;
}

static bool can_pack(const mx_facts *f, int n) {
    if (!is_inferring_layer(f, n)) return false;
    const mx_entry weight = mx_graph_input(f->graph, n, 1);
    const mx_dtype dtype = mx_graph_type(f->graph, weight)->dtype;
    mx_layer layer = mx_layer_at(f->graph, n);
    if (mx_layer_fusion(&layer)->is_packed) return false;
    const bool is_dense = layer.fused == &mx_op_fused_fully_connected;
    const mx_shape *result = &f->graph->values[f->graph->nodes[n].first_value].shape;
    const int64_t weights = mx_shape_size(&mx_graph_type(f->graph, weight)->shape);
    if (is_dense && mx_gemm_streams_weights(mx_shape_size(result) / result->dims[result->rank - 1], weights))
        return false;
    return (is_fixed(f, weight) || converts_a_parameter(f, weight.node)) &&
           (dtype == MX_FLOAT32 || dtype == MX_BFLOAT16);
}

static mx_status rule(mx_rewriter *r, int n, void *facts) {
    const mx_node *node = &r->from->nodes[n];
    r->to->traits.is_cached |= converts_a_parameter(facts, n);
    if (!can_pack(facts, n)) return mx_rewrite_keep(r, n);

    mx_layer layer = mx_layer_at(r->from, n);
    const bool is_dense = layer.fused == &mx_op_fused_fully_connected;
    const mx_shape *data = &mx_graph_type(r->from, mx_graph_input(r->from, n, 0))->shape;
    mx_conv_pack_attrs packing = {.data_shape.count = data->rank, .dtype = r->from->values[node->first_value].dtype};
    if (!is_dense) packing.conv = layer.attrs.conv.conv;
    if (!is_dense) layer.attrs.conv.packed_dtype = packing.dtype;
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
