#include "autograd/graph/eager.h"

#include "autograd/graph/scratch.h"

typedef struct walk {
    const mx_graph *graph;
    const mx_eager_run *run;
    mx_ndarray **values;   /* Owned. */
    int *last_use;         /* For each value: its last reader, num_nodes for a head, or 0 if there is none. */
    mx_ndarray **operands; /* Room for one call, as are the requests. */
    mx_req *reqs;
} walk;

static void find_last_uses(const walk *w) {
    const mx_graph *graph = w->graph;
    for (int n = 0; n < graph->num_nodes; n++)
        for (int i = 0; i < graph->nodes[n].num_in; i++) w->last_use[mx_graph_input_value(graph, n, i)] = n;
    for (int i = 0; i < graph->num_heads; i++)
        w->last_use[mx_graph_value(graph, graph->heads[i].entry)] = graph->num_nodes;
}

static mx_status call_node(const walk *w, int n) {
    const mx_node *node = &w->graph->nodes[n];
    const mx_eager_run *run = w->run;
    mx_attrs attrs;
    mx_invocation call = {.op = node->op,
                          .attrs = mx_node_attrs_with_shape(w->graph, n, &attrs),
                          .num_in = node->num_in,
                          .num_out = node->num_out,
                          .in = w->operands,
                          .out = &w->values[node->first_value],
                          .req = w->reqs,
                          .ctx = run->ctx};
    for (int i = 0; i < node->num_in; i++) {
        const int value = mx_graph_input_value(w->graph, n, i);
        w->operands[i] = w->values[value];
        if (i < MX_MAX_NAMES && w->last_use[value] == n) call.spent |= MX_AT(i);
    }
    const int num_visible = mx_op_num_visible(node->op, node->attrs);
    for (int i = 0; i < node->num_out; i++)
        w->reqs[i] = i < num_visible || w->last_use[node->first_value + i] ? MX_REQ_WRITE : MX_REQ_NULL;
    const mx_status status = run->invoke(run->context, n, &call);
    if (status != MX_OK) mx_error_append("\n\tin node '%.200s'", node->def->name);
    return status;
}

static void release_dead(const walk *w, int n) {
    for (int i = 0; i < w->graph->nodes[n].num_in + w->graph->nodes[n].num_out; i++) {
        const int value = mx_graph_operand_value(w->graph, n, i);
        if (w->last_use[value] > n) continue;
        mx_ndarray_release(w->values[value]);
        w->values[value] = NULL;
    }
}

/* A variable keeps its caller's reference too, so it is never private, and no output takes over its bytes. */
static mx_status visit_nodes(const walk *w) {
    const mx_graph *graph = w->graph;
    find_last_uses(w);
    for (int i = 0; i < graph->num_variables; i++)
        w->values[graph->nodes[graph->variables[i]].first_value] = mx_ndarray_retain(w->run->variables[i]);
    for (int n = 0; n < graph->num_nodes; n++) {
        if (!graph->nodes[n].op) continue;
        MX_TRY(call_node(w, n));
        release_dead(w, n);
    }
    for (int i = 0; i < graph->num_heads; i++)
        w->run->heads[i] = mx_ndarray_retain(w->values[mx_graph_value(graph, graph->heads[i].entry)]);
    return MX_OK;
}

mx_status mx_graph_run_eagerly(const mx_graph *graph, const mx_eager_run *run) {
    mx_scratch scratch = {0};
    const int most = mx_graph_most_operands(graph);
    const walk w = {graph,
                    run,
                    MX_SCRATCH(&scratch, mx_ndarray *, graph->num_values),
                    MX_SCRATCH(&scratch, int, graph->num_values),
                    MX_SCRATCH(&scratch, mx_ndarray *, most),
                    MX_SCRATCH(&scratch, mx_req, most)};
    const mx_status status = scratch.has_failed ? MX_ERR_MEMORY : visit_nodes(&w);
    for (int v = 0; w.values && v < graph->num_values; v++) mx_ndarray_release(w.values[v]);
    mx_scratch_free(&scratch);
    return status;
}
