/* Choosing the forward nodes that backward computes again. */
#include "autograd/graph/scratch.h"
#include "autograd/passes/gradient.h"
#include "autograd/tape/tape.h"

static double weight(const mx_graph *graph, int n) {
    const mx_node *node = &graph->nodes[n];
    double elements = 0;
    for (int i = 0; node->op && i < node->num_out; i++)
        elements += (double)mx_max(1, mx_shape_size(&graph->values[node->first_value + i].shape));
    return elements;
}

/* A second run must give the same outputs. Layers that keep statistics promise that; optimizer steps do not. */
static bool can_repeat(const mx_graph *graph, const int *last_writer, int n) {
    const mx_node *node = &graph->nodes[n];
    for (int i = 0; i < node->num_in; i++) {
        if (mx_node_mutates(node, i) ? !node->op->grad : last_writer[mx_graph_input(graph, n, i).node] > n)
            return false;
    }
    return node->op != NULL && !node->traits.is_repeat;
}

static mx_status choose(const mx_graph *graph, bool by_itself, bool *is_mirrored, mx_scratch *scratch) {
    const int count = graph->num_nodes;
    int *last_readers = MX_SCRATCH(scratch, int, count), *last_writer = MX_SCRATCH(scratch, int, count);
    double *weights = MX_SCRATCH(scratch, double, count);
    if (scratch->has_failed) return MX_ERR_MEMORY;
    for (int n = 0; n < count; n++) {
        is_mirrored[n] = false;
        weights[n] = weight(graph, n);
        last_readers[n] = n;
        for (int i = 0; i < graph->nodes[n].num_in; i++)
            if (mx_node_reads(&graph->nodes[n], i)) last_readers[mx_graph_input(graph, n, i).node] = n;
    }
    if (by_itself) MX_TRY(mx_choose_segments(count, weights, last_readers, is_mirrored));
    mx_graph_find_writers(graph, last_writer);
    for (int n = 0; n < count; n++)
        is_mirrored[n] = (is_mirrored[n] || mx_def_tag_is_true(graph->nodes[n].def, MX_MIRROR_TAG)) &&
                         can_repeat(graph, last_writer, n);
    for (int i = 0; i < graph->num_heads; i++) is_mirrored[graph->heads[i].entry.node] = false;
    return MX_OK;
}

mx_status mx_choose_mirrored(const mx_graph *graph, bool by_itself, bool *is_mirrored) {
    mx_scratch scratch = {0};
    const mx_status status = choose(graph, by_itself, is_mirrored, &scratch);
    mx_scratch_free(&scratch);
    return status;
}
