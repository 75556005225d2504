#include "autograd/passes/passes.h"
#include "autograd/passes/propagate.h"

/* A dtype that is given overrides the hint: exports stamp float32 on every weight, and may be run in another.
 */
mx_status mx_deduce_dtypes(const mx_graph *graph, int n, mx_shape *shapes, mx_dtype *dtypes) {
    const mx_node *node = &graph->nodes[n];
    if (!node->op) return dtypes[0] == MX_DTYPE_UNKNOWN ? mx_def_dtype_hint(node->def, dtypes) : MX_OK;
    return mx_op_infer_dtype(
        &(mx_types){node->op, node->attrs, node->num_in, node->num_out, dtypes, dtypes + node->num_in});
}

static mx_status default_indices(const mx_graph *graph, int n, mx_shape *shapes, mx_dtype *dtypes) {
    const mx_node *node = &graph->nodes[n];
    for (int i = 0; i < node->num_in; i++)
        if (dtypes[i] == MX_DTYPE_UNKNOWN && mx_mask_has(node->op->index_inputs, i)) dtypes[i] = MX_FLOAT32;
    return MX_OK;
}

static mx_status default_all(const mx_graph *graph, int n, mx_shape *shapes, mx_dtype *dtypes) {
    if (graph->nodes[n].num_in == 0 && dtypes[0] == MX_DTYPE_UNKNOWN) dtypes[0] = MX_FLOAT32;
    return MX_OK;
}

mx_status mx_infer_types(mx_graph *graph, bool defaults_all) {
    return mx_propagate(graph, mx_deduce_dtypes, defaults_all ? default_all : default_indices);
}

static bool is_known(const mx_value_type *type) { return type->dtype != MX_DTYPE_UNKNOWN; }

mx_status mx_require_types(const mx_graph *graph) { return mx_require_known(graph, is_known, "dtype", MX_ERR_DTYPE); }
