#include "autograd/graph/graph.h"

#include <string.h>

#include "autograd/graph/map.h"
#include "autograd/graph/scratch.h"

mx_status mx_graph_create(mx_graph **out) {
    mx_graph *graph = mx_alloc_zeroed(1, sizeof *graph);
    if (!graph) return MX_ERR_MEMORY;
    graph->traits.origin = MX_NO_NODE;
    *out = graph;
    return MX_OK;
}

static bool copy_items(void *items, size_t *room, const void *from, int count, size_t size) {
    if (!mx_reserve(items, room, (size_t)count, size)) return false;
    void *to;
    memcpy(&to, items, sizeof to);
    if (count) memcpy(to, from, (size_t)count * size);
    return true;
}

mx_status mx_graph_copy(const mx_graph *graph, mx_graph **out) {
    mx_graph *copy;
    MX_TRY(mx_graph_create(&copy));
#define COPY(items)                          \
    (copy->num_##items = graph->num_##items, \
     copy_items(&copy->items, &copy->items##_room, graph->items, graph->num_##items, sizeof *graph->items))
    if (!(COPY(edges) && COPY(values) && COPY(variables) && COPY(heads) && COPY(nodes))) {
        copy->num_nodes = 0;
        mx_graph_free(copy);
        return MX_ERR_MEMORY;
    }
    for (int i = 0; i < copy->num_nodes; i++) mx_def_retain(copy->nodes[i].def);
    copy->traits = graph->traits;
    *out = copy;
    return MX_OK;
}

void mx_graph_free(mx_graph *graph) {
    if (!graph) return;
    for (int i = 0; i < graph->num_nodes; i++) mx_def_release(graph->nodes[i].def);
    mx_free(graph->nodes);
    mx_free(graph->edges);
    mx_free(graph->values);
    mx_free(graph->variables);
    mx_free(graph->heads);
    mx_free(graph);
}

#define ROOM_FOR(graph, items, more) \
    mx_reserve(&(graph)->items, &(graph)->items##_room, (size_t)(graph)->num_##items + (more), sizeof *(graph)->items)

mx_status mx_graph_add(mx_graph *graph, mx_def *def, const mx_entry *inputs, int num_inputs, mx_entry *first) {
    const int num_out = def->op ? mx_op_num_outputs(def->op, def->attrs) : 1;
    if (num_out < 1 || num_out > MX_MAX_GRAPH_ITEMS - graph->num_values ||
        num_inputs > MX_MAX_GRAPH_ITEMS - graph->num_edges)
        return mx_fail(MX_ERR_ARGUMENT, "a graph holds at most %d inputs and as many outputs", MX_MAX_GRAPH_ITEMS);
    if (!(ROOM_FOR(graph, nodes, 1) && ROOM_FOR(graph, edges, num_inputs) && ROOM_FOR(graph, values, num_out) &&
          ROOM_FOR(graph, variables, 1)))
        return MX_ERR_MEMORY;

    mx_node *node = &graph->nodes[graph->num_nodes];
    *node = (mx_node){.def = mx_def_retain(def),
                      .op = def->op,
                      .attrs = def->attrs,
                      .num_in = num_inputs,
                      .num_out = num_out,
                      .first_edge = graph->num_edges,
                      .first_value = graph->num_values,
                      .position = def->op ? -1 : graph->num_variables,
                      .traits = graph->traits};
    if (!def->op) graph->variables[graph->num_variables++] = graph->num_nodes;
    for (int i = 0; i < num_inputs; i++) {
        mx_node *source = &graph->nodes[inputs[i].node];
        source->version += def->op && !source->op && mx_node_mutates(node, i);
        graph->edges[graph->num_edges++] = (mx_edge){inputs[i], source->version};
    }
    for (int i = 0; i < num_out; i++)
        graph->values[graph->num_values++] = (mx_value_type){MX_UNKNOWN_SHAPE, MX_DTYPE_UNKNOWN, MX_PLAIN};
    *first = (mx_entry){graph->num_nodes++, 0};
    return MX_OK;
}

mx_status mx_graph_apply(mx_graph *graph, const mx_op *op, const void *attrs, const char *name, const mx_entry *inputs,
                         int num_inputs, mx_entry *first) {
    mx_def *def;
    MX_TRY(mx_def_create(&(mx_def){.op = op, .attrs = attrs, .name = name}, &def));
    const mx_status status = mx_graph_add(graph, def, inputs, num_inputs, first);
    mx_def_release(def);
    return status;
}

mx_status mx_graph_derive(mx_graph *graph, int source, const char *suffix, const mx_op *op, const void *attrs,
                          const mx_entry *inputs, int num_inputs, mx_entry *first) {
    char *name = mx_join_names(graph->nodes[source].def->name, suffix);
    const mx_status status = name ? mx_graph_apply(graph, op, attrs, name, inputs, num_inputs, first) : MX_ERR_MEMORY;
    mx_free(name);
    return status;
}

mx_status mx_graph_add_after(mx_graph *graph, int earlier) {
    if (!ROOM_FOR(graph, edges, 1)) return MX_ERR_MEMORY;
    graph->edges[graph->num_edges++] = (mx_edge){{earlier, 0}, 0};
    graph->nodes[graph->num_nodes - 1].num_after++;
    return MX_OK;
}

void mx_graph_set_version(mx_graph *graph, int position, int version) {
    mx_edge *edge = &graph->edges[graph->nodes[graph->num_nodes - 1].first_edge + position];
    mx_node *source = &graph->nodes[edge->from.node];
    if (source->op) return;
    edge->version = version;
    if (version > source->version) source->version = version;
}

mx_status mx_graph_amend(mx_graph *graph, int node, const char *name, const mx_tag *tags, int num_tags) {
    mx_node *n = &graph->nodes[node];
    mx_def *old = n->def;
    MX_TRY(mx_def_amend(old, name, tags, num_tags, &n->def));
    n->attrs = n->def->attrs;
    mx_def_release(old);
    return MX_OK;
}

mx_status mx_graph_add_head(mx_graph *graph, mx_head head) {
    if (!ROOM_FOR(graph, heads, 1)) return MX_ERR_MEMORY;
    graph->heads[graph->num_heads++] = head;
    return MX_OK;
}

mx_status mx_graph_inline(mx_graph *graph, const mx_graph *part, const mx_entry *inputs, mx_entry *outputs) {
    mx_scratch scratch = {0};
    mx_entry *map = MX_SCRATCH(&scratch, mx_entry, part->num_values);
    mx_entry *operands = MX_SCRATCH(&scratch, mx_entry, mx_graph_most_operands(part));
    mx_status status = scratch.has_failed ? MX_ERR_MEMORY : MX_OK;
    for (int n = 0; status == MX_OK && n < part->num_nodes; n++) {
        const mx_node *node = &part->nodes[n];
        mx_entry first = node->op ? MX_NO_ENTRY : inputs[node->position];
        for (int i = 0; i < node->num_in; i++) operands[i] = map[mx_graph_input_value(part, n, i)];
        if (node->op) status = mx_graph_add(graph, node->def, operands, node->num_in, &first);
        for (int i = 0; i < node->num_out; i++) map[node->first_value + i] = (mx_entry){first.node, first.output + i};
    }
    for (int i = 0; status == MX_OK && i < part->num_heads; i++)
        outputs[i] = map[mx_graph_value(part, part->heads[i].entry)];
    mx_scratch_free(&scratch);
    return status;
}

const void *mx_node_attrs_with_shape(const mx_graph *graph, int n, mx_attrs *room) {
    const mx_node *node = &graph->nodes[n];
    const mx_shape *inferred = &graph->values[node->first_value].shape;
    if (node->num_in || !node->op->attrs_size || !mx_shape_is_known(inferred)) return node->attrs;
    mx_ints *dims = mx_source_shape(node->op, memcpy(room, node->attrs, node->op->attrs_size));
    if (!dims) return node->attrs;
    dims->count = inferred->rank;
    memcpy(dims->at, inferred->dims, (size_t)inferred->rank * sizeof *dims->at);
    return room;
}

int mx_graph_most_operands(const mx_graph *graph) {
    int64_t most = 0;
    for (int n = 0; n < graph->num_nodes; n++) most = mx_max(most, graph->nodes[n].num_in + graph->nodes[n].num_out);
    return (int)most;
}

void mx_graph_find_writers(const mx_graph *graph, int *last_writer) {
    for (int n = 0; n < graph->num_nodes; n++) {
        last_writer[n] = MX_NO_NODE;
        for (int i = 0; i < graph->nodes[n].num_in; i++)
            if (mx_node_mutates(&graph->nodes[n], i)) last_writer[mx_graph_input(graph, n, i).node] = n;
    }
}

mx_status mx_graph_check_names(const mx_graph *graph) {
    mx_map seen = {0};
    mx_status status = MX_OK;
    for (int i = 0; status == MX_OK && i < graph->num_variables; i++) {
        const char *name = graph->nodes[graph->variables[i]].def->name;
        status =
            mx_map_get(&seen, name) < 0
                ? mx_map_set(&seen, name, i)
                : mx_fail(MX_ERR_ARGUMENT,
                          "two variables are named '%.200s'; rename one, or to share it use one variable twice", name);
    }
    mx_map_free(&seen);
    return status;
}
