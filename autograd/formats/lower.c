#include "autograd/formats/lower.h"

#include "autograd/control/control.h"
#include "autograd/passes/passes.h"
#include "ndarray/base/watch.h"

static bool is_foreign(const mx_op *op) { return op->extension || (op->flags & MX_OP_INTERNAL); }

static bool differs_in_mxnet(const mx_op *op, const void *context) {
    return is_foreign(op) || (op->flags & MX_OP_PROMOTES);
}

mx_status mx_copy_typed_subgraph(const mx_graph *graph, int node, int part, mx_graph **out) {
    const mx_subgraph *subgraph = &mx_control_of(graph->nodes[node].op)->parts[part];
    MX_TRY(mx_check_interrupt());
    MX_TRY(mx_graph_copy(subgraph->graph, out));
    for (int i = 0; i < (*out)->num_variables; i++)
        mx_graph_type(*out, (mx_entry){(*out)->variables[i], 0})->dtype =
            mx_graph_type(graph, mx_graph_input(graph, node, subgraph->sources[i]))->dtype;
    return MX_OK;
}

/* InferType, less its guesses and the hooks of custom operators: saving runs none of the user's code. A control-flow
 * node's outputs have the dtypes of its last subgraph's. */
static mx_status deduce(const mx_graph *graph, int n, mx_shape *shapes, mx_dtype *dtypes) {
    const mx_op *op = graph->nodes[n].op;
    const mx_control *control = mx_control_of(op);
    if (!control) return op && op->dynamic ? MX_OK : mx_deduce_dtypes(graph, n, shapes, dtypes);
    mx_graph *body;
    MX_TRY(mx_copy_typed_subgraph(graph, n, control->num_parts - 1, &body));
    const mx_status status = mx_propagate(body, deduce, deduce);
    mx_dtype *out = dtypes + control->num_in;
    for (int i = 0; status == MX_OK && i < control->num_out; i++)
        if (out[i] == MX_DTYPE_UNKNOWN) out[i] = mx_graph_type(body, body->heads[i].entry)->dtype;
    mx_graph_free(body);
    return status;
}

/* A graph whose dtypes disagree can still be saved: they are hints, which binding overrides. */
static mx_status deduce_dtypes(mx_graph *graph) {
    const mx_status status = mx_propagate(graph, deduce, deduce);
    for (int v = 0; status != MX_OK && v < graph->num_values; v++) graph->values[v].dtype = MX_DTYPE_UNKNOWN;
    return status == MX_ERR_MEMORY ? status : MX_OK;
}

static mx_status refuse(const mx_node *node) {
    mx_error_set("MXNet has no such operator, so the graph cannot be saved");
    mx_def_blame(node->def);
    return MX_ERR_UNSUPPORTED;
}

mx_status mx_lower_for_mxnet(mx_graph **graph) {
    bool any_differs = false, has_subgraphs = false;
    for (int n = 0; n < (*graph)->num_nodes; n++) {
        const mx_node *node = &(*graph)->nodes[n];
        has_subgraphs |= mx_control_of(node->op) != NULL;
        any_differs |= node->op && differs_in_mxnet(node->op, NULL);
        if (node->op && is_foreign(node->op) && !node->op->decompose) return refuse(node);
    }
    if (any_differs) MX_TRY(deduce_dtypes(*graph));
    MX_TRY(mx_decompose(graph, differs_in_mxnet, NULL));
    for (int n = 0; n < (*graph)->num_nodes; n++) { /* A decomposition may call an operator that MXNet lacks too. */
        const mx_node *node = &(*graph)->nodes[n];
        if (node->op && is_foreign(node->op) && !node->op->decompose) return refuse(node);
    }
    return has_subgraphs ? deduce_dtypes(*graph) : MX_OK;
}
