#include "autograd/control/subgraph.h"

#include <stdio.h>
#include <string.h>

#include "autograd/graph/map.h"
#include "autograd/graph/scratch.h"
#include "ops/core/recipe.h"
#include "ops/elementwise/elementwise.h"

void mx_b_inline(mx_builder *builder, const mx_subgraph *part, const mx_value *values, mx_value *heads) {
    const mx_graph *graph = part->graph;
    mx_value *map = mx_b_new_values(builder, (int64_t)graph->num_values + mx_graph_most_operands(graph));
    if (!map) return;
    mx_value *operands = map + graph->num_values;
    for (int n = 0; n < graph->num_nodes; n++) {
        const mx_node *node = &graph->nodes[n];
        for (int i = 0; i < node->num_in; i++) operands[i] = map[mx_graph_input_value(graph, n, i)];
        const mx_value first = node->op ? mx_b_apply(builder, node->op, node->attrs, operands, node->num_in)
                                        : values[part->sources[node->position]];
        for (int i = 0; i < node->num_out; i++) map[node->first_value + i] = mx_b_output(first, i);
    }
    for (int i = 0; i < graph->num_heads; i++) heads[i] = map[mx_graph_value(graph, graph->heads[i].entry)];
    mx_free(map);
}

mx_status mx_subgraph_normalize(const mx_graph *graph, mx_graph **out) {
    mx_symbol *symbol;
    MX_TRY(mx_symbol_of_graph(graph, &symbol));
    const mx_status status = mx_symbol_flatten(symbol, out);
    mx_symbol_free(symbol);
    return status;
}

typedef struct cutting {
    int64_t mark;
    mx_graph *graph;
    mx_map numbers;   /* Of an inner node, in the graph; of an outer one, the latest variable that stands for it. */
    mx_map positions; /* Of the variables, by name. */
    struct outer {
        mx_symbol_entry entry;
        int previous; /* The variable for another output of that node, or -1. */
    } * outers;       /* For each variable. */
    mx_entry *operands;
    size_t outers_room, operands_room;
} cutting;

static bool is_inner(const cutting *c, const mx_symbol_node *node) { return node->def->op && node->serial >= c->mark; }

static int find_variable(const cutting *c, mx_symbol_entry entry) {
    int position = mx_map_get(&c->numbers, entry.node);
    while (position >= 0 && c->outers[position].entry.output != entry.output) position = c->outers[position].previous;
    return position;
}

static mx_status add_variable(cutting *c, mx_symbol_entry entry) {
    const mx_def *def = entry.node->def;
    const int position = c->graph->num_variables;
    char name[300];
    const int length = snprintf(name, sizeof name, "%.200s%s%s", def->name, def->op ? "_" : "",
                                def->op ? mx_op_output_name(def->op, def->attrs, entry.output).text : "");
    /* Cutting a long name may split a character. */
    if (strlen(def->name) > 200) snprintf(name, sizeof name, "input");
    for (int tries = position; mx_map_get(&c->positions, name) >= 0; tries++)
        snprintf(name + strnlen(name, (size_t)length), 16, "-%d", tries);
    if (!mx_reserve(&c->outers, &c->outers_room, (size_t)position + 1, sizeof *c->outers)) return MX_ERR_MEMORY;
    c->outers[position] = (struct outer){entry, mx_map_get(&c->numbers, entry.node)};
    mx_entry made;
    MX_TRY(mx_graph_apply(c->graph, NULL, NULL, name, NULL, 0, &made));
    MX_TRY(mx_map_set(&c->positions, c->graph->nodes[made.node].def->name, position));
    return mx_map_set(&c->numbers, entry.node, position);
}

static mx_status entry_for(cutting *c, mx_symbol_entry outer, mx_entry *entry) {
    const bool is_node = is_inner(c, outer.node);
    if (!is_node && find_variable(c, outer) < 0) MX_TRY(add_variable(c, outer));
    *entry = is_node ? (mx_entry){mx_map_get(&c->numbers, outer.node), outer.output}
                     : (mx_entry){c->graph->variables[find_variable(c, outer)], 0};
    return MX_OK;
}

static mx_status add_inner_node(cutting *c, const mx_symbol_node *node) {
    if (!mx_reserve(&c->operands, &c->operands_room, (size_t)node->num_in, sizeof *c->operands)) return MX_ERR_MEMORY;
    for (int i = 0; i < node->num_in; i++) MX_TRY(entry_for(c, node->edges[i], &c->operands[i]));
    mx_entry first;
    MX_TRY(mx_graph_add(c->graph, node->def, c->operands, node->num_in, &first));
    return mx_map_set(&c->numbers, node, first.node);
}

/* A variable that nothing reads hangs from a copy of the first head, by a control edge. */
static mx_status add_head(cutting *c, mx_symbol_entry outer, int first_unread) {
    mx_graph *graph = c->graph;
    mx_entry entry;
    MX_TRY(entry_for(c, outer, &entry));
    const int end_of_unread = graph->num_heads ? first_unread : graph->num_variables;
    bool is_new = graph->nodes[entry.node].op && first_unread == end_of_unread;
    for (int i = 0; i < graph->num_heads && is_new; i++)
        is_new = mx_graph_value(graph, graph->heads[i].entry) != mx_graph_value(graph, entry);
    const mx_entry source = entry;
    if (!is_new) MX_TRY(mx_graph_derive(graph, source.node, "copy", &mx_op_copy, NULL, &source, 1, &entry));
    for (int i = first_unread; i < end_of_unread; i++) MX_TRY(mx_graph_add_after(graph, graph->variables[i]));
    return mx_graph_add_head(graph, (mx_head){.entry = entry, .req = MX_REQ_WRITE});
}

static mx_status cut(cutting *c, const mx_symbol *symbol, mx_symbol_node *const *nodes, int count,
                     const mx_symbol *kept) {
    MX_TRY(mx_graph_create(&c->graph));
    for (int n = 0; n < count; n++)
        if (is_inner(c, nodes[n])) MX_TRY(add_inner_node(c, nodes[n]));
    for (int i = 0; i < symbol->num_outputs; i++) MX_TRY(entry_for(c, symbol->outputs[i], &(mx_entry){0}));
    const int first_unread = c->graph->num_variables;
    for (int i = 0; kept && i < kept->num_outputs; i++) MX_TRY(entry_for(c, kept->outputs[i], &(mx_entry){0}));
    for (int i = 0; i < symbol->num_outputs; i++) MX_TRY(add_head(c, symbol->outputs[i], first_unread));
    return MX_OK;
}

static mx_status list_inputs(const cutting *c, const mx_graph *graph, mx_symbol **inputs) {
    *inputs = NULL;
    if (!graph->num_variables) return MX_OK;
    mx_symbol_entry *entries = mx_alloc_zeroed((size_t)graph->num_variables, sizeof *entries);
    if (!entries) return MX_ERR_MEMORY;
    for (int i = 0; i < graph->num_variables; i++)
        entries[i] = c->outers[mx_map_get(&c->positions, graph->nodes[graph->variables[i]].def->name)].entry;
    const mx_status status = mx_symbol_create(entries, graph->num_variables, inputs);
    mx_free(entries);
    return status;
}

mx_status mx_subgraph_cut(const mx_symbol *symbol, int64_t mark, const mx_symbol *kept, mx_graph **graph,
                          mx_symbol **inputs) {
    cutting c = {.mark = mark, .numbers.by_address = true};
    mx_symbol_node **nodes = NULL;
    mx_graph *normalized = NULL;
    int count;
    mx_status status = mx_symbol_nodes_since(symbol, mark, &nodes, &count);
    if (status == MX_OK) status = cut(&c, symbol, nodes, count, kept);
    if (status == MX_OK) status = mx_subgraph_normalize(c.graph, &normalized);
    if (status == MX_OK) status = list_inputs(&c, normalized, inputs);
    if (status == MX_OK)
        *graph = normalized;
    else
        mx_graph_free(normalized);
    mx_map_free(&c.numbers);
    mx_map_free(&c.positions);
    mx_graph_free(c.graph);
    mx_free(c.outers);
    mx_free(c.operands);
    mx_free(nodes);
    return status;
}
