#include "autograd/graph/symbol.h"

#include <string.h>

#include "autograd/graph/map.h"
#include "autograd/graph/scratch.h"
#include "ndarray/core/storage.h"

static mx_symbol_entry retained(mx_symbol_entry entry) {
    atomic_fetch_add_explicit(&entry.node->references, 1, memory_order_relaxed);
    return entry;
}

static void drop(mx_symbol_node *node, mx_symbol_node **dead) {
    if (!node || !mx_drop_reference(&node->references)) return;
    node->next_dead = *dead;
    *dead = node;
}

static void release(mx_symbol_node *node) {
    mx_symbol_node *dead = NULL;
    drop(node, &dead);
    while ((node = dead)) {
        dead = node->next_dead;
        for (int i = 0; i < node->num_in + node->num_after; i++) drop(node->edges[i].node, &dead);
        mx_def_release(node->def);
        mx_free(node);
    }
}

static _Atomic int64_t next_serial;

int64_t mx_symbol_next_serial(void) { return next_serial; }

/* Its edges start empty. */
static mx_status new_node(mx_def *def, int num_in, int num_after, mx_symbol_node **out) {
    mx_symbol_node *node = mx_alloc_zeroed(1, sizeof *node + (size_t)(num_in + num_after) * sizeof *node->edges);
    if (!node) return MX_ERR_MEMORY;
    *node = (mx_symbol_node){
        .references = 1, .def = mx_def_retain(def), .serial = next_serial++, .num_in = num_in, .num_after = num_after};
    *out = node;
    return MX_OK;
}

/* Empty, with room for `count` outputs. */
static mx_status new_symbol(int count, mx_symbol **out) {
    if (count < 1 || count > MX_MAX_GRAPH_ITEMS)
        return mx_fail(MX_ERR_ARGUMENT, "a symbol has 1 to %d outputs, got %d", MX_MAX_GRAPH_ITEMS, count);
    mx_symbol *symbol = mx_alloc_zeroed(1, sizeof *symbol + (size_t)count * sizeof *symbol->outputs);
    if (symbol) *out = symbol;
    return symbol ? MX_OK : MX_ERR_MEMORY;
}

static void add_output(mx_symbol *symbol, mx_symbol_node *node, int output) {
    symbol->outputs[symbol->num_outputs++] = retained((mx_symbol_entry){node, output, 0});
}

static int num_visible(const mx_def *def) { return def->op ? mx_op_num_visible(def->op, def->attrs) : 1; }

mx_status mx_symbol_create(const mx_symbol_entry *outputs, int num_outputs, mx_symbol **out) {
    MX_TRY(new_symbol(num_outputs, out));
    for (int i = 0; i < num_outputs; i++) add_output(*out, outputs[i].node, outputs[i].output);
    return MX_OK;
}

void mx_symbol_free(mx_symbol *symbol) {
    for (int i = 0; symbol && i < symbol->num_outputs; i++) release(symbol->outputs[i].node);
    mx_free(symbol);
}

mx_symbol_node *mx_symbol_only_node(const mx_symbol *symbol) {
    for (int i = 1; i < symbol->num_outputs; i++)
        if (symbol->outputs[i].node != symbol->outputs[0].node) return NULL;
    return symbol->outputs[0].node;
}

const char *mx_default_initializer(const mx_def *def, int position) {
    if (position >= MX_MAX_NAMES || mx_op_num_inputs(def->op, def->attrs) == MX_ANY_COUNT) return NULL;
    return def->op->initializers[position];
}

mx_status mx_def_for_input(const mx_def *def, int position, mx_def **out) {
    char *name = mx_join_names(def->name, mx_op_input_name(def->op, def->attrs, position).text);
    if (!name) return MX_ERR_MEMORY;
    const mx_tag init = {"__init__", mx_default_initializer(def, position)};
    const mx_def inherited = {.num_tags = def->num_tags, .tags = def->tags};
    const mx_status status = mx_def_amend(&inherited, name, &init, init.value && !mx_def_tag(def, init.key), out);
    mx_free(name);
    return status;
}

static mx_status connect(mx_symbol_node *node, int position, const mx_symbol_entry *given) {
    const mx_def *def = node->def;
    if (given && given->node) {
        if (given->node->def->op && mx_op_mutates(def->op, def->attrs, position))
            return mx_fail(MX_ERR_ARGUMENT, "input '%s' is written to, so it must be a variable, got node '%.200s'",
                           mx_op_input_name(def->op, def->attrs, position).text, given->node->def->name);
        node->edges[position] = retained(*given);
        return MX_OK;
    }
    mx_def *variable;
    MX_TRY(mx_def_for_input(def, position, &variable));
    const mx_status status = new_node(variable, 0, 0, &node->edges[position].node);
    mx_def_release(variable);
    return status;
}

static mx_status compose(mx_def *def, const mx_symbol_entry *inputs, int num_given, int num_after,
                         mx_symbol_node **made, mx_symbol **out) {
    const int num_in = def->op ? (int)mx_max(num_given, mx_op_num_inputs(def->op, def->attrs)) : 0;
    if (def->op) MX_TRY(mx_op_check_num_inputs(def->op, def->attrs, num_in));
    MX_TRY(new_node(def, num_in, num_after, made));
    mx_symbol_node *node = *made;
    for (int i = 0; i < num_in; i++) MX_TRY(connect(node, i, i < num_given ? &inputs[i] : NULL));
    for (int i = 0; i < num_after; i++) node->edges[num_in + i] = retained(inputs[num_given + i]);
    MX_TRY(new_symbol(num_visible(def), out));
    for (int i = 0; i < num_visible(def); i++) add_output(*out, node, i);
    for (int i = 0; i < num_in; i++) {
        mx_symbol_node *source = node->edges[i].node;
        if (mx_op_mutates(def->op, def->attrs, i)) source->version++;
        node->edges[i].version = source->version;
    }
    return MX_OK;
}

mx_status mx_symbol_compose_after(const mx_def *draft, const mx_symbol_entry *inputs, int num_inputs, int num_after,
                                  mx_symbol **out) {
    mx_def *def;
    MX_TRY(mx_def_create(draft, &def));
    mx_symbol_node *node = NULL;
    const mx_status status = compose(def, inputs, num_inputs, num_after, &node, out);
    release(node);
    mx_def_release(def);
    return status;
}

mx_status mx_symbol_compose(const mx_def *draft, const mx_symbol_entry *inputs, int num_inputs, mx_symbol **out) {
    return mx_symbol_compose_after(draft, inputs, num_inputs, 0, out);
}

bool mx_node_always_mutates(const mx_node *node) {
    for (int i = 0; i < node->num_in; i++)
        if (mx_op_writes_input(node->op, node->attrs, i, false)) return true;
    return false;
}

/* A symbol's nodes, each after its inputs. */
typedef struct walk {
    mx_symbol_node **nodes;
    int count;
    mx_map numbers;
    struct visit {
        mx_symbol_node *node;
        int next_edge;
    } * path;
    size_t depth, nodes_room, path_room;
} walk;

static mx_status enter(walk *w, mx_symbol_node *node) {
    if (mx_map_get(&w->numbers, node) >= 0) return MX_OK;
    if (!mx_reserve(&w->path, &w->path_room, w->depth + 1, sizeof *w->path)) return MX_ERR_MEMORY;
    w->path[w->depth++] = (struct visit){node, 0};
    return MX_OK;
}

static mx_status leave(walk *w) {
    if (!mx_reserve(&w->nodes, &w->nodes_room, (size_t)w->count + 1, sizeof *w->nodes)) return MX_ERR_MEMORY;
    w->nodes[w->count] = w->path[--w->depth].node;
    w->count++;
    return mx_map_set(&w->numbers, w->nodes[w->count - 1], w->count - 1);
}

/* Free the walk whether this fails or not. */
static mx_status walk_since(const mx_symbol *symbol, int64_t serial, walk *w) {
    *w = (walk){.numbers.by_address = true};
    for (int head = 0; head < symbol->num_outputs; head++) {
        MX_TRY(enter(w, symbol->outputs[head].node));
        while (w->depth) {
            struct visit *at = &w->path[w->depth - 1];
            const bool is_done = at->node->serial < serial || at->next_edge == at->node->num_in + at->node->num_after;
            MX_TRY(is_done ? leave(w) : enter(w, at->node->edges[at->next_edge++].node));
        }
    }
    return MX_OK;
}

static mx_status walk_symbol(const mx_symbol *symbol, walk *w) { return walk_since(symbol, 0, w); }

static void free_walk(walk *w) {
    mx_free(w->nodes);
    mx_free(w->path);
    mx_map_free(&w->numbers);
}

mx_status mx_symbol_nodes_since(const mx_symbol *symbol, int64_t serial, mx_symbol_node ***nodes, int *count) {
    walk w;
    const mx_status status = walk_since(symbol, serial, &w);
    if (status == MX_OK) {
        *nodes = w.nodes;
        *count = w.count;
        w.nodes = NULL;
    }
    free_walk(&w);
    return status;
}

static mx_entry flat_entry(const walk *w, mx_symbol_entry entry) {
    return (mx_entry){mx_map_get(&w->numbers, entry.node), entry.output};
}

static mx_status add_flat_node(const walk *w, const mx_symbol_node *node, mx_entry *inputs, mx_graph *graph) {
    for (int i = 0; i < node->num_in; i++) inputs[i] = flat_entry(w, node->edges[i]);
    MX_TRY(mx_graph_add(graph, node->def, inputs, node->num_in, &(mx_entry){0}));
    for (int i = 0; i < node->num_in; i++) mx_graph_set_version(graph, i, node->edges[i].version);
    for (int i = 0; i < node->num_after; i++)
        MX_TRY(mx_graph_add_after(graph, flat_entry(w, node->edges[node->num_in + i]).node));
    return MX_OK;
}

static mx_status flatten(const mx_symbol *symbol, const walk *w, mx_graph **out) {
    int64_t most_inputs = 0;
    for (int n = 0; n < w->count; n++) most_inputs = mx_max(most_inputs, w->nodes[n]->num_in);
    mx_entry *inputs = mx_alloc_zeroed((size_t)most_inputs, sizeof *inputs);
    mx_graph *graph = NULL;
    mx_status status = inputs ? mx_graph_create(&graph) : MX_ERR_MEMORY;
    for (int n = 0; status == MX_OK && n < w->count; n++) status = add_flat_node(w, w->nodes[n], inputs, graph);
    for (int i = 0; status == MX_OK && i < symbol->num_outputs; i++)
        status = mx_graph_add_head(graph, (mx_head){.entry = flat_entry(w, symbol->outputs[i]), .req = MX_REQ_WRITE});
    mx_free(inputs);
    if (status == MX_OK)
        *out = graph;
    else
        mx_graph_free(graph);
    return status;
}

mx_status mx_symbol_flatten(const mx_symbol *symbol, mx_graph **out) {
    walk w;
    mx_status status = walk_symbol(symbol, &w);
    if (status == MX_OK) status = flatten(symbol, &w, out);
    free_walk(&w);
    return status;
}

mx_status mx_symbol_internals(const mx_symbol *symbol, mx_symbol **out) {
    walk w;
    mx_status status = walk_symbol(symbol, &w);
    int64_t count = 0;
    for (int n = 0; n < w.count; n++) count += num_visible(w.nodes[n]->def);
    if (status == MX_OK) status = new_symbol((int)mx_min(count, INT32_MAX), out);
    for (int n = 0; status == MX_OK && n < w.count; n++)
        for (int i = 0; i < num_visible(w.nodes[n]->def); i++) add_output(*out, w.nodes[n], i);
    free_walk(&w);
    return status;
}

/* `made` owns an entry for each node of the graph, in which `version` is where a variable's versions start. */
static mx_symbol_entry made_entry(const mx_symbol_entry *made, mx_edge edge) {
    const mx_symbol_entry first = made[edge.from.node];
    return (mx_symbol_entry){first.node, first.output + edge.from.output, first.version + edge.version};
}

static mx_status make_node(const mx_graph *graph, int n, mx_symbol_entry *made) {
    const mx_node *flat = &graph->nodes[n];
    if (flat->traits.is_repeat)
        return mx_fail(MX_ERR_UNSUPPORTED, "a symbol cannot hold the mirrored node '%.200s'", flat->def->name);
    MX_TRY(new_node(flat->def, flat->num_in, flat->num_after, &made[n].node));
    for (int i = 0; i < flat->num_in + flat->num_after; i++) {
        const mx_symbol_entry source = made_entry(made, graph->edges[flat->first_edge + i]);
        made[n].node->edges[i] = retained(source);
        if (!source.node->def->op && source.version > source.node->version) source.node->version = source.version;
    }
    return MX_OK;
}

/* `inputs` is NULL, or has a node for every variable. */
static mx_status unflatten(const mx_graph *graph, const mx_symbol_entry *inputs, mx_symbol **out) {
    mx_symbol_entry *made = mx_alloc_zeroed((size_t)graph->num_nodes, sizeof *made);
    if (!made) return MX_ERR_MEMORY;
    for (int i = 0; inputs && i < graph->num_variables; i++)
        made[graph->variables[i]] =
            retained((mx_symbol_entry){inputs[i].node, inputs[i].output, inputs[i].node->version});
    mx_status status = MX_OK;
    for (int n = 0; status == MX_OK && n < graph->num_nodes; n++)
        if (!made[n].node) status = make_node(graph, n, made);
    if (status == MX_OK) status = new_symbol(graph->num_heads, out);
    for (int i = 0; status == MX_OK && i < graph->num_heads; i++) {
        const mx_symbol_entry head = made_entry(made, (mx_edge){graph->heads[i].entry, 0});
        add_output(*out, head.node, head.output);
    }
    for (int n = 0; n < graph->num_nodes; n++) release(made[n].node);
    mx_free(made);
    return status;
}

mx_status mx_symbol_of_graph(const mx_graph *graph, mx_symbol **out) { return unflatten(graph, NULL, out); }

mx_status mx_symbol_substitute(const mx_symbol *symbol, const mx_symbol_entry *inputs, int num_inputs,
                               mx_symbol **out) {
    walk w;
    mx_graph *graph = NULL;
    mx_symbol_entry *all = NULL;
    mx_status status = walk_symbol(symbol, &w);
    if (status == MX_OK) status = flatten(symbol, &w, &graph);
    if (status == MX_OK && !(all = mx_alloc_zeroed((size_t)graph->num_variables, sizeof *all))) status = MX_ERR_MEMORY;
    for (int i = 0; status == MX_OK && w.nodes && i < graph->num_variables; i++)
        all[i] = i < num_inputs && inputs[i].node ? inputs[i] : (mx_symbol_entry){w.nodes[graph->variables[i]], 0, 0};
    if (status == MX_OK) status = unflatten(graph, all, out);
    mx_free(all);
    mx_graph_free(graph);
    free_walk(&w);
    return status;
}
