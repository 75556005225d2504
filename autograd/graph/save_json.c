#include <jansson.h>
#include <stdio.h>
#include <string.h>

#include "autograd/graph/json.h"
#include "autograd/passes/passes.h"
#include "ndarray/io/writer.h"

/* jansson's setters take NULL for either side, fail, and free the value, so failures are just gathered. */
typedef struct saver {
    const mx_graph *graph;
    bool is_np_shape;
    int failures;
} saver;

static void set(saver *s, json_t *object, const char *key, json_t *value) {
    s->failures += json_object_set_new(object, key, value) != 0;
}

static void append(saver *s, json_t *array, json_t *value) { s->failures += json_array_append_new(array, value) != 0; }

static bool has_empty_axis(const int64_t *dims, int64_t rank) {
    bool is_empty = false;
    for (int i = 0; i < rank; i++) is_empty |= dims[i] == 0;
    return is_empty;
}

/* Only MXNet's NumPy mode has its NumPy operators, empty axes, and shapes of no axes. */
static bool needs_np_shape(const mx_def *def) {
    mx_shape hint;
    if (mx_def_shape_hint(def, &hint) == MX_OK && (hint.rank == 0 || has_empty_axis(hint.dims, hint.rank))) return true;
    const mx_ints *shape = def->op ? mx_source_shape(def->op, (void *)def->attrs) : NULL;
    return (shape && has_empty_axis(shape->at, shape->count)) || (def->op && strncmp(def->op->name, "_np", 3) == 0);
}

static json_t *shape_json(const saver *s, mx_ints dims) {
    for (int i = 0; i < dims.count && !s->is_np_shape; i++) dims.at[i] = mx_max(dims.at[i], 0);
    return json_string(mx_attr_format(&(mx_attr){.kind = MX_ATTR_INTS}, &dims).text);
}

static void set_hidden(saver *s, json_t *attrs, const char *key, const char *value) {
    json_t *hidden = json_sprintf("__%s__", key);
    set(s, attrs, json_string_value(hidden), json_string(value));
    json_decref(hidden);
}

static void set_operator_attrs(saver *s, json_t *attrs, const mx_node *node) {
    const mx_ints *shape = mx_source_shape(node->op, (void *)node->attrs);
    for (const mx_attr *attr = node->op->schema; attr && attr->name; attr++) {
        mx_attr_text text;
        if (strcmp(attr->name, "num_args") == 0 && attr->kind == MX_ATTR_IGNORED)
            set(s, attrs, attr->name, json_sprintf("%d", node->num_in));
        else if (strcmp(attr->name, "key") == 0 && attr->kind == MX_ATTR_IGNORED) /* SyncBatchNorm requires one. */
            set(s, attrs, attr->name, json_string(node->def->name));
        else if (!mx_def_attr_text(node->def, attr, &text))
            continue;
        else if (attr->extension)
            set_hidden(s, attrs, attr->name, text.text);
        else if (shape && shape->count && strcmp(attr->name, "shape") == 0)
            set(s, attrs, attr->name, shape_json(s, *shape));
        else
            set(s, attrs, attr->name, json_string(text.text));
    }
}

static void set_attrs(saver *s, json_t *object, const mx_node *node) {
    json_t *attrs = json_object();
    if (node->op) set_operator_attrs(s, attrs, node);
    for (const mx_tag *tag = node->def->tags; tag < node->def->tags + node->def->num_tags; tag++) {
        mx_ints dims;
        if (strcmp(tag->key, MX_SHAPE_TAG) == 0 &&
            mx_attr_set_text(&(mx_attr){.name = tag->key, .kind = MX_ATTR_INTS}, &dims, tag->value) == MX_OK)
            set(s, attrs, tag->key, shape_json(s, dims));
        else if (node->op && !mx_is_hidden_key(tag->key))
            set_hidden(s, attrs, tag->key, tag->value);
        else
            set(s, attrs, tag->key, json_string(tag->value));
    }
    if (json_object_size(attrs))
        set(s, object, "attrs", attrs);
    else
        json_decref(attrs);
}

static json_t *entry_json(mx_edge edge) { return json_pack("[iii]", edge.from.node, edge.from.output, edge.version); }

static json_t *node_json(saver *s, const mx_node *node) {
    json_t *object = json_pack("{ssss}", "op", node->op ? node->op->name : "null", "name", node->def->name);
    json_t *inputs = json_array(), *after = node->num_after ? json_array() : NULL;
    const mx_edge *edges = s->graph->edges;
    for (int i = 0; i < node->num_in; i++) append(s, inputs, entry_json(edges[node->first_edge + i]));
    for (int i = 0; i < node->num_after; i++)
        append(s, after, json_integer(edges[node->first_edge + node->num_in + i].from.node));
    set_attrs(s, object, node);
    set(s, object, "inputs", inputs);
    if (node->num_after) set(s, object, "control_deps", after);
    return object;
}

static json_t *graph_json(saver *s) {
    const mx_graph *graph = s->graph;
    json_t *nodes = json_array(), *arguments = json_array(), *rows = json_array(), *heads = json_array();
    for (int n = 0; n < graph->num_nodes; n++) {
        append(s, nodes, node_json(s, &graph->nodes[n]));
        append(s, rows, json_integer(graph->nodes[n].first_value));
        if (!graph->nodes[n].op) append(s, arguments, json_integer(n));
    }
    append(s, rows, json_integer(graph->num_values));
    for (int i = 0; i < graph->num_heads; i++) append(s, heads, entry_json((mx_edge){graph->heads[i].entry, 0}));
    json_t *attrs = json_pack("{s[si]}", "mxnet_version", "int", MX_SAVED_VERSION);
    if (s->is_np_shape) set(s, attrs, "is_np_shape", json_pack("[si]", "int", 1));
    return json_pack("{sososososo}", "nodes", nodes, "arg_nodes", arguments, "node_row_ptr", rows, "heads", heads,
                     "attrs", attrs);
}

typedef struct buffer {
    char *text;
    size_t size, room;
} buffer;

static int collect(const char *text, size_t size, void *context) {
    buffer *b = context;
    if (!mx_reserve(&b->text, &b->room, b->size + size + 1, 1)) return -1;
    memcpy(b->text + b->size, text, size);
    b->text[b->size += size] = '\0';
    return 0;
}

static mx_status dump(const mx_graph *graph, char **out) {
    saver s = {.graph = graph};
    for (int n = 0; n < graph->num_nodes; n++) s.is_np_shape |= needs_np_shape(graph->nodes[n].def);
    json_t *root = graph_json(&s);
    buffer b = {0};
    mx_status status = MX_OK;
    if (!root || s.failures)
        status = mx_fail(MX_ERR_ARGUMENT, "a name or an attribute is not UTF-8 text, or memory ran out");
    else if (json_dump_callback(root, collect, &b, JSON_INDENT(2)) != 0 || collect("\n", 1, &b) != 0)
        status = mx_fail(MX_ERR_MEMORY, "out of memory");
    json_decref(root);
    if (status == MX_OK)
        *out = b.text;
    else
        mx_free(b.text);
    return status;
}

mx_status mx_graph_to_json(const mx_graph *graph, char **out) {
    mx_graph *lowered;
    MX_TRY(mx_graph_copy(graph, &lowered));
    mx_status status = mx_lower_for_mxnet(&lowered);
    if (status == MX_OK) status = dump(lowered, out);
    mx_graph_free(lowered);
    return status;
}

mx_status mx_graph_save(const mx_graph *graph, const char *path) {
    char *text = NULL;
    mx_status status = mx_graph_to_json(graph, &text);
    if (status == MX_OK)
        status = mx_write_bytes(path, text, strlen(text));
    else
        mx_error_prepend("cannot save '%s': ", path);
    mx_free(text);
    return status;
}
