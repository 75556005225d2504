#include "autograd/passes/passes.h"
#include "ops/core/upcalls.h"

bool mx_node_is_sparse(const mx_graph *graph, int n) {
    const mx_node *node = &graph->nodes[n];
    for (int i = 0; node->op && i < node->num_in + node->num_out; i++)
        if (mx_is_sparse(graph->values[mx_graph_operand_value(graph, n, i)].layout)) return true;
    return false;
}

/* The caller frees call->in. */
static mx_status describe(const mx_graph *graph, int n, mx_call *call) {
    const mx_node *node = &graph->nodes[n];
    mx_tensor *tensors = mx_alloc_zeroed((size_t)node->num_in + (size_t)node->num_out, sizeof *tensors);
    if (!tensors) return MX_ERR_MEMORY;
    for (int i = 0; i < node->num_in + node->num_out; i++) {
        const mx_value_type *type = &graph->values[mx_graph_operand_value(graph, n, i)];
        tensors[i] = (mx_tensor){NULL, type->shape, type->dtype, type->layout};
    }
    *call = (mx_call){.op = node->op,
                      .attrs = node->attrs,
                      .ctx = node->traits.ctx,
                      .num_in = node->num_in,
                      .num_out = node->num_out,
                      .in = tensors,
                      .out = tensors + node->num_in};
    return MX_OK;
}

mx_status mx_node_dispatch(const mx_graph *graph, int node, mx_dispatch *dispatch) {
    mx_call call;
    MX_TRY(describe(graph, node, &call));
    *dispatch = mx_dispatch_of(&call);
    mx_free(call.in);
    return MX_OK;
}

static mx_status infer_node(const mx_graph *graph, int n) {
    const mx_node *node = &graph->nodes[n];
    mx_value_type *first = &graph->values[node->first_value];
    if (!node->op) return mx_stype_check(first->layout, &first->shape, node->traits.ctx);
    if (!node->op->makes_sparse && !mx_node_is_sparse(graph, n)) return MX_OK;
    mx_call call;
    first->layout = MX_PLAIN;
    MX_TRY(describe(graph, n, &call));
    const mx_status status = mx_infer_storage(&call, &first->layout);
    mx_free(call.in);
    return status;
}

mx_status mx_infer_storage_types(mx_graph *graph) {
    for (int n = 0; n < graph->num_nodes; n++) {
        const mx_status status = infer_node(graph, n);
        if (status == MX_OK) continue;
        mx_def_blame(graph->nodes[n].def);
        return status;
    }
    return MX_OK;
}
