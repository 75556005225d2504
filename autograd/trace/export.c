/* A trace as a symbol. That keeps only what its outputs lead to, and cannot insist on training, so some traces are
 * refused. */
#include "autograd/graph/symbol.h"
#include "autograd/passes/passes.h"
#include "autograd/trace/trace.h"
#include "ops/elementwise/elementwise.h"

/* Has the first output wait for every write, which would otherwise be lost unless an output reads it. */
static mx_status keep_writes(mx_graph **graph) {
    MX_TRY(mx_order_mutation(graph));
    mx_graph *g = *graph;
    const mx_entry first = g->heads[0].entry;
    const int num_nodes = g->num_nodes;
    MX_TRY(mx_graph_derive(g, first.node, "after_writes", &mx_op_copy, NULL, &first, 1, &g->heads[0].entry));
    for (int n = 0; n < num_nodes; n++)
        if (mx_node_always_mutates(&g->nodes[n])) MX_TRY(mx_graph_add_after(g, n));
    return MX_OK;
}

static mx_status check_for_mxlua(const mx_trace *trace, int num_results) {
    if (trace->graph->num_heads > num_results)
        return mx_fail(MX_ERR_UNSUPPORTED, "the block overwrites an array only to keep it; return that value instead");
    if (mx_trace_writes_aliases(trace))
        return mx_fail(MX_ERR_UNSUPPORTED,
                       "the block writes into an array that it sees through two views, which a file "
                       "would hold apart; give each part an array of its own");
    for (int n = 0; n < trace->graph->num_nodes; n++)
        if (trace->graph->nodes[n].traits.mode == MX_ALWAYS_TRAINS)
            return mx_fail(MX_ERR_UNSUPPORTED, "the block switches training mode on, which a graph cannot say");
    return MX_OK;
}

mx_status mx_trace_to_symbol(const mx_trace *trace, int num_results, bool is_for_mxlua, mx_symbol **out) {
    bool writes = trace->graph->num_heads > num_results;
    for (int n = 0; n < trace->graph->num_nodes; n++) writes |= mx_node_always_mutates(&trace->graph->nodes[n]);
    if (is_for_mxlua) MX_TRY(check_for_mxlua(trace, num_results));
    if (!writes) return mx_symbol_of_graph(trace->graph, out);
    if (!is_for_mxlua)
        return mx_fail(MX_ERR_UNSUPPORTED,
                       "the block writes into an array that outlives the call, which only an .mxlua file can say");
    mx_graph *graph;
    MX_TRY(mx_graph_copy(trace->graph, &graph));
    mx_status status = keep_writes(&graph);
    if (status == MX_OK) status = mx_symbol_of_graph(graph, out);
    mx_graph_free(graph);
    return status;
}
