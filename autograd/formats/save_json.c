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

typedef struct saver {
    const mx_graph *graph;
    bool is_np_shape, is_mxlua;
    mx_json_document *json; /* Its status also takes the failures of lowering. */
} saver;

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

static void set_shape(saver *s, const char *key, mx_ints dims) {
    for (int i = 0; i < dims.count && !s->is_np_shape; i++) dims.at[i] = mx_max(dims.at[i], 0);
    mx_json_add_text(s->json, key, mx_attr_format(&(mx_attr){.kind = MX_ATTR_INTS}, &dims).text);
}

static void set_hidden(saver *s, const char *key, const char *value) {
    const size_t room = strlen(key) + sizeof "____";
    char *hidden = mx_alloc(room);
    if (hidden) {
        snprintf(hidden, room, "__%s__", key);
        mx_json_add_text(s->json, hidden, value);
    } else {
        s->json->status = MX_ERR_MEMORY;
    }
    mx_free(hidden);
}

static void set_count(saver *s, const char *key, int count) {
    char digits[sizeof "-2147483648"];
    snprintf(digits, sizeof digits, "%d", count);
    mx_json_add_text(s->json, key, digits);
}

static void set_flag(saver *s, const mx_attr *flag, const void *values) {
    if (*(const bool *)((const char *)values + flag->offset)) set_hidden(s, flag->name, "True");
}

static void set_operator_attrs(saver *s, const mx_node *node) {
    const mx_ints *shape = mx_source_shape(node->op, (void *)node->attrs);
    const mx_dynamic *made = mx_op_description(node->op);
    for (const char *const *pair = made ? made->attributes : NULL; pair && *pair; pair += 2)
        mx_json_add_text(s->json, pair[0], pair[1]);
    for (const mx_attr *attr = node->op->schema; attr && attr->name; attr++) {
        mx_attr_text text;
        if (strcmp(attr->name, "num_args") == 0 && attr->kind == MX_ATTR_IGNORED)
            set_count(s, attr->name, node->num_in);
        else if (strcmp(attr->name, "key") == 0 && attr->kind == MX_ATTR_IGNORED) /* SyncBatchNorm requires one. */
            mx_json_add_text(s->json, attr->name, node->def->name);
        else if (mx_attr_is_extension_flag(attr))
            set_flag(s, attr, node->attrs);
        else if (!strcmp(node->op->name, "_npi_flip") && !((const mx_ints *)node->attrs)->count) /* It requires it. */
            mx_json_add_text(s->json, attr->name, "None");
        else if (!mx_def_attr_text(node->def, attr, &text))
            continue;
        else if (attr->extension)
            set_hidden(s, attr->name, text.text);
        else if (shape && shape->count && strcmp(attr->name, "shape") == 0)
            set_shape(s, attr->name, *shape);
        else
            mx_json_add_text(s->json, attr->name, text.text);
    }
}

static void set_attrs(saver *s, const mx_node *node) {
    mx_json_open(s->json, "attrs", MX_JSON_OBJECT);
    if (node->op) set_operator_attrs(s, node);
    for (const mx_tag *tag = node->def->tags; tag < node->def->tags + node->def->num_tags; tag++) {
        mx_ints dims;
        if (strcmp(tag->key, MX_SHAPE_TAG) == 0 &&
            mx_attr_set_text(&(mx_attr){.name = tag->key, .kind = MX_ATTR_INTS}, &dims, tag->value) == MX_OK)
            set_shape(s, tag->key, dims);
        else if (node->op && !mx_is_hidden_key(tag->key))
            set_hidden(s, tag->key, tag->value);
        else
            mx_json_add_text(s->json, tag->key, tag->value);
    }
    mx_json_close_or_omit(s->json);
}

static void add_entry(saver *s, mx_edge edge) {
    mx_json_open(s->json, NULL, MX_JSON_LIST);
    mx_json_add_integer(s->json, NULL, edge.from.node);
    mx_json_add_integer(s->json, NULL, edge.from.output);
    mx_json_add_integer(s->json, NULL, edge.version);
    mx_json_close(s->json);
}

static void set_lowered(saver *s, const mx_graph *graph);

static void set_subgraphs(saver *s, const mx_node *node) {
    mx_json_open(s->json, "subgraphs", MX_JSON_LIST);
    for (int i = 0; i < mx_control_of(node->op)->num_parts && s->json->status == MX_OK; i++) {
        mx_graph *part = NULL;
        s->json->status = mx_copy_typed_subgraph(s->graph, (int)(node - s->graph->nodes), i, &part);
        mx_json_open(s->json, NULL, MX_JSON_OBJECT);
        set_lowered(s, part);
        mx_json_close(s->json);
        mx_graph_free(part);
    }
    mx_json_close(s->json);
}

static void add_node(saver *s, const mx_node *node) {
    const mx_edge *edges = s->graph->edges;
    mx_json_open(s->json, NULL, MX_JSON_OBJECT);
    mx_json_add_text(s->json, "op", node->op ? mx_op_kind(node->op)->name : "null");
    mx_json_add_text(s->json, "name", node->def->name);
    set_attrs(s, node);
    mx_json_open(s->json, "inputs", MX_JSON_LIST);
    for (int i = 0; i < node->num_in; i++) add_entry(s, edges[node->first_edge + i]);
    mx_json_close(s->json);
    mx_json_open(s->json, "control_deps", MX_JSON_LIST);
    for (int i = 0; i < node->num_after; i++)
        mx_json_add_integer(s->json, NULL, edges[node->first_edge + node->num_in + i].from.node);
    mx_json_close_or_omit(s->json);
    if (mx_control_of(node->op)) set_subgraphs(s, node);
    mx_json_close(s->json);
}

/* Gives the open object the members of a graph. */
static void set_graph(saver *s) {
    const mx_graph *graph = s->graph;
    mx_json_open(s->json, "nodes", MX_JSON_LIST);
    for (int n = 0; n < graph->num_nodes && s->json->status == MX_OK; n++) add_node(s, &graph->nodes[n]);
    mx_json_close(s->json);

    mx_json_open(s->json, "arg_nodes", MX_JSON_LIST);
    for (int n = 0; n < graph->num_nodes; n++)
        if (!graph->nodes[n].op) mx_json_add_integer(s->json, NULL, n);
    mx_json_close(s->json);

    mx_json_open(s->json, "node_row_ptr", MX_JSON_LIST);
    for (int n = 0; n < graph->num_nodes; n++) mx_json_add_integer(s->json, NULL, graph->nodes[n].first_value);
    mx_json_add_integer(s->json, NULL, graph->num_values);
    mx_json_close(s->json);

    mx_json_open(s->json, "heads", MX_JSON_LIST);
    for (int i = 0; i < graph->num_heads; i++) add_entry(s, (mx_edge){graph->heads[i].entry, 0});
    mx_json_close(s->json);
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

static void set_lowered(saver *s, const mx_graph *graph) {
    const mx_graph *outer = s->graph;
    mx_graph *lowered = NULL;
    mx_status *status = &s->json->status;
    if (*status == MX_OK) *status = mx_check_interrupt();
    if (*status == MX_OK) *status = mx_graph_copy(graph, &lowered);
    if (*status == MX_OK) *status = s->is_mxlua ? refuse_internal(lowered) : mx_lower_for_mxnet(&lowered);
    s->graph = lowered;
    if (*status == MX_OK) set_graph(s);
    s->graph = outer;
    mx_graph_free(lowered);
}

static void set_graph_attr(saver *s, const char *key, int value) {
    mx_json_open(s->json, key, MX_JSON_LIST);
    mx_json_add_text(s->json, NULL, "int");
    mx_json_add_integer(s->json, NULL, value);
    mx_json_close(s->json);
}

static mx_status format_file(saver *s, const mx_graph *graph, mx_buffer *text) {
    mx_json_open(s->json, NULL, MX_JSON_OBJECT);
    set_lowered(s, graph);
    mx_json_open(s->json, "attrs", MX_JSON_OBJECT);
    set_graph_attr(s, "mxnet_version", MX_SAVED_VERSION);
    if (s->is_np_shape) set_graph_attr(s, "is_np_shape", 1);
    mx_json_close(s->json);
    mx_json_close(s->json);
    MX_TRY(s->json->status);
    const mx_status status = mx_json_format(mx_json_root(s->json), s->is_mxlua ? 0 : 2, text);
    if (status == MX_ERR_ARGUMENT) mx_error_set("a name or an attribute is not UTF-8 text");
    return status == MX_OK ? mx_buffer_append(text, "\n", sizeof "\n") : status;
}

static mx_status make_text(saver s, const mx_graph *graph, char **out) {
    mx_buffer text = {0};
    s.json = &(mx_json_document){0};
    const mx_status status = format_file(&s, graph, &text);
    mx_json_free(s.json);
    if (status == MX_OK)
        *out = (char *)text.data;
    else
        mx_buffer_free(&text);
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
