#include "autograd/graph/eager.h"

#include <stdio.h>

#include "autograd/graph/symbol.h"
#include "autograd/tape/node.h"

typedef struct conversion {
    mx_graph *graph;
    mx_tape_order order;
    int *numbers; /* For each node of the order, in the graph. */
    mx_entry *inputs;
    size_t inputs_room;
} conversion;

static mx_status entry_of(const conversion *c, const mx_ndarray *array, mx_entry *entry) {
    const int64_t position = mx_tape_order_find(&c->order, mx_tape_node_of(array));
    if (position < 0) return mx_graph_apply(c->graph, NULL, NULL, NULL, NULL, 0, entry);
    *entry = (mx_entry){c->numbers[position], array->history_output};
    return MX_OK;
}

static mx_status convert(conversion *c, mx_ndarray *const *heads, int num_heads) {
    for (int i = 0; i < num_heads; i++)
        if (!mx_tape_holds(heads[i]))
            return mx_fail(MX_ERR_STATE, "the array was not recorded, or backward has freed its graph");
    MX_TRY(mx_tape_order_build(&c->order, heads, num_heads));
    if (!(c->numbers = mx_alloc_zeroed(c->order.count, sizeof *c->numbers))) return MX_ERR_MEMORY;
    MX_TRY(mx_graph_create(&c->graph));
    for (size_t at = 0; at < c->order.count; at++) {
        const mx_tape_node *node = c->order.nodes[at];
        if (node->is_freed) return mx_fail(MX_ERR_STATE, "backward has freed part of the graph; pass retain_graph");
        if (node->function) return mx_fail(MX_ERR_UNSUPPORTED, "a symbol cannot hold %s", node->op->name);
        if (!mx_reserve(&c->inputs, &c->inputs_room, (size_t)node->num_in, sizeof *c->inputs)) return MX_ERR_MEMORY;
        for (int i = 0; i < node->num_in; i++) MX_TRY(entry_of(c, &node->saved[i].array, &c->inputs[i]));
        c->numbers[at] = c->graph->num_nodes;
        MX_TRY(mx_graph_apply(c->graph, node->op, node->attrs, NULL, c->inputs, node->num_in, &(mx_entry){0}));
    }
    for (int i = 0; i < num_heads; i++) {
        mx_head head = {.req = MX_REQ_WRITE};
        MX_TRY(entry_of(c, heads[i], &head.entry));
        MX_TRY(mx_graph_add_head(c->graph, head));
    }
    return MX_OK;
}

static mx_status number_nodes(mx_graph *graph) {
    for (int n = 0, num_operators = 0; n < graph->num_nodes; n++) {
        const mx_node *node = &graph->nodes[n];
        char name[24];
        snprintf(name, sizeof name, node->op ? "node%d" : "var%d", node->op ? num_operators++ : node->position);
        MX_TRY(mx_graph_amend(graph, n, name, NULL, 0));
    }
    return MX_OK;
}

/* The trip through a symbol puts the variables in the order in which list_arguments gives them. */
mx_status mx_graph_from_tape(mx_ndarray *const *heads, int num_heads, mx_graph **out) {
    conversion c = {0};
    mx_symbol *symbol = NULL;
    mx_graph *graph = NULL;
    mx_status status = convert(&c, heads, num_heads);
    if (status == MX_OK) status = mx_symbol_of_graph(c.graph, &symbol);
    if (status == MX_OK) status = mx_symbol_flatten(symbol, &graph);
    if (status == MX_OK) status = number_nodes(graph);
    if (status == MX_OK)
        *out = graph;
    else
        mx_graph_free(graph);
    mx_symbol_free(symbol);
    mx_graph_free(c.graph);
    mx_tape_order_free(&c.order);
    mx_free(c.numbers);
    mx_free(c.inputs);
    return status;
}
