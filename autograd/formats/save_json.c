#include <jansson.h>
#include <stdio.h>
#include <string.h>

#include "autograd/control/control.h"
#include "autograd/formats/loader.h"
#include "autograd/formats/lower.h"
#include "ndarray/base/error.h"
#include "ndarray/base/watch.h"
#include "ndarray/io/buffer.h"
#include "ndarray/io/identify.h"
#include "ndarray/io/mxlua.h"
#include "ndarray/io/writer.h"

/* jansson's setters take NULL for either side, fail, and free the value, so failures are just gathered. */
typedef struct saver {
    const mx_graph *graph;
    bool is_np_shape, is_mxlua;
    int failures;
    mx_status status; /* Of lowering subgraphs. */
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

static bool graph_needs_np_shape(const mx_graph *graph) {
    for (const mx_node *node = graph->nodes; node < graph->nodes + graph->num_nodes; node++) {
        const mx_control *control = mx_control_of(node->op);
        if (needs_np_shape(node->def)) return true;
        for (int i = 0; control && i < control->num_parts && mx_check_interrupt() == MX_OK; i++)
            if (graph_needs_np_shape(control->parts[i].graph)) return true;
    }
    return false;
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

static void set_flag(saver *s, json_t *attrs, const mx_attr *flag, const void *values) {
    if (*(const bool *)((const char *)values + flag->offset)) set_hidden(s, attrs, flag->name, "True");
}

static void set_operator_attrs(saver *s, json_t *attrs, const mx_node *node) {
    const mx_ints *shape = mx_source_shape(node->op, (void *)node->attrs);
    const mx_dynamic *made = mx_op_description(node->op);
    for (const char *const *pair = made ? made->attributes : NULL; pair && *pair; pair += 2)
        set(s, attrs, pair[0], json_string(pair[1]));
    for (const mx_attr *attr = node->op->schema; attr && attr->name; attr++) {
        mx_attr_text text;
        if (strcmp(attr->name, "num_args") == 0 && attr->kind == MX_ATTR_IGNORED)
            set(s, attrs, attr->name, json_sprintf("%d", node->num_in));
        else if (strcmp(attr->name, "key") == 0 && attr->kind == MX_ATTR_IGNORED) /* SyncBatchNorm requires one. */
            set(s, attrs, attr->name, json_string(node->def->name));
        else if (mx_attr_is_extension_flag(attr))
            set_flag(s, attrs, attr, node->attrs);
        else if (!strcmp(node->op->name, "_npi_flip") && !((const mx_ints *)node->attrs)->count) /* It requires it. */
            set(s, attrs, attr->name, json_string("None"));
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

static json_t *lowered_json(saver *s, const mx_graph *graph);

static json_t *subgraphs_json(saver *s, const mx_node *node) {
    json_t *subgraphs = json_array();
    for (int i = 0; i < mx_control_of(node->op)->num_parts && s->status == MX_OK; i++) {
        mx_graph *part = NULL;
        s->status = mx_copy_typed_subgraph(s->graph, (int)(node - s->graph->nodes), i, &part);
        append(s, subgraphs, lowered_json(s, part));
        mx_graph_free(part);
    }
    return subgraphs;
}

static json_t *node_json(saver *s, const mx_node *node) {
    json_t *object = json_pack("{ssss}", "op", node->op ? mx_op_kind(node->op)->name : "null", "name", node->def->name);
    json_t *inputs = json_array(), *after = node->num_after ? json_array() : NULL;
    const mx_edge *edges = s->graph->edges;
    for (int i = 0; i < node->num_in; i++) append(s, inputs, entry_json(edges[node->first_edge + i]));
    for (int i = 0; i < node->num_after; i++)
        append(s, after, json_integer(edges[node->first_edge + node->num_in + i].from.node));
    set_attrs(s, object, node);
    set(s, object, "inputs", inputs);
    if (node->num_after) set(s, object, "control_deps", after);
    if (mx_control_of(node->op)) set(s, object, "subgraphs", subgraphs_json(s, node));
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
    return json_pack("{sosososo}", "nodes", nodes, "arg_nodes", arguments, "node_row_ptr", rows, "heads", heads);
}

static mx_status refuse_internal(const mx_graph *graph) {
    for (const mx_node *node = graph->nodes; node < graph->nodes + graph->num_nodes; node++) {
        if (!node->op || mx_mxlua_holds(node->op)) continue;
        mx_error_set("a file cannot hold part of a gradient, or an operator that has no registered name");
        mx_def_blame(node->def);
        return MX_ERR_UNSUPPORTED;
    }
    return MX_OK;
}

static json_t *lowered_json(saver *s, const mx_graph *graph) {
    const mx_graph *outer = s->graph;
    mx_graph *lowered = NULL;
    if (s->status == MX_OK) s->status = mx_check_interrupt();
    if (s->status == MX_OK) s->status = mx_graph_copy(graph, &lowered);
    if (s->status == MX_OK) s->status = s->is_mxlua ? refuse_internal(lowered) : mx_lower_for_mxnet(&lowered);
    s->graph = lowered;
    json_t *json = s->status == MX_OK ? graph_json(s) : NULL;
    s->graph = outer;
    mx_graph_free(lowered);
    return json;
}

typedef struct output {
    mx_buffer bytes;
    bool has_failed; /* jansson overlooks a failure to write a key. */
} output;

static int collect(const char *text, size_t size, void *context) {
    output *o = context;
    o->has_failed = o->has_failed || mx_buffer_append(&o->bytes, text, size) != MX_OK;
    return o->has_failed ? -1 : 0;
}

static mx_status make_text(saver s, const mx_graph *graph, char **out) {
    errno = 0;
    json_t *root = lowered_json(&s, graph), *attrs = json_pack("{s[si]}", "mxnet_version", "int", MX_SAVED_VERSION);
    if (s.is_np_shape) set(&s, attrs, "is_np_shape", json_pack("[si]", "int", 1));
    set(&s, root, "attrs", attrs);
    output o = {0};
    mx_status status = MX_OK;
    if (s.status != MX_OK)
        status = s.status;
    else if (s.failures)
        status = mx_library_failure(MX_ERR_ARGUMENT, "a name or an attribute is not UTF-8 text");
    else if (json_dump_callback(root, collect, &o, s.is_mxlua ? JSON_COMPACT : JSON_INDENT(2)) != 0 ||
             collect("\n", sizeof "\n", &o) != 0)
        status = mx_fail(MX_ERR_MEMORY, "out of memory");
    json_decref(root);
    if (status == MX_OK)
        *out = (char *)o.bytes.data;
    else
        mx_buffer_free(&o.bytes);
    return status;
}

mx_status mx_graph_to_json(const mx_graph *graph, char **out) {
    return make_text((saver){.is_np_shape = graph_needs_np_shape(graph)}, graph, out);
}

mx_status mx_graph_to_mxlua_json(const mx_graph *graph, char **out) {
    return make_text((saver){.is_np_shape = true, .is_mxlua = true}, graph, out);
}

mx_status mx_graph_save_with_weights(const mx_graph *graph, const mx_array_list *weights, const char *path) {
    char *text = NULL;
    mx_status status = mx_graph_check_names(graph);
    if (status == MX_OK) status = mx_graph_to_mxlua_json(graph, &text);
    if (status == MX_OK) status = mx_graph_check_text_size(strlen(text));
    if (status == MX_OK)
        status = mx_mxlua_save(path, text, weights);
    else
        mx_error_prepend("cannot save '%s': ", path);
    mx_free(text);
    return status;
}

mx_status mx_graph_save(const mx_graph *graph, const char *path) {
    MX_TRY(mx_check_extension(path, ".json .txt"));
    char *text = NULL;
    mx_status status = mx_graph_to_json(graph, &text);
    if (status == MX_OK)
        status = mx_write_bytes(path, text, strlen(text));
    else
        mx_error_prepend("cannot save '%s': ", path);
    mx_free(text);
    return status;
}
