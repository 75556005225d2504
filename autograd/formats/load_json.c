/* The structure of a graph file: its operators, nodes, edges, subgraphs and heads. */
#include <inttypes.h>
#include <string.h>

#include "autograd/control/control.h"
#include "autograd/custom/custom.h"
#include "autograd/formats/json.h"
#include "autograd/formats/loader.h"
#include "autograd/graph/map.h"
#include "autograd/graph/symbol.h"
#include "ndarray/io/mxlua.h"

/* A node can claim many outputs in a few bytes. A file may have this many more outputs than bytes. */
enum { SPARE_OUTPUTS = 1 << 18 };

enum { UNSTAMPED_VERSION = 800 };

static const char *text_at(const mx_json *object, const char *key) { return mx_json_text(mx_json_get(object, key)); }

static const char *custom_type(const mx_json *node) {
    const char *type = NULL;
    for (int i = 0; !type && i < MX_COUNT(mx_attr_dictionaries); i++)
        type = text_at(mx_json_get(node, mx_attr_dictionaries[i]), "op_type");
    return type;
}

static const mx_op *find_operator(const mx_loader *l, const char *name) {
    const mx_op *op = mx_op_lookup(name);
    return op && (l->is_mxlua ? mx_mxlua_holds(op) : !(op->flags & MX_OP_INTERNAL)) ? op : NULL;
}

enum { MOST_PAIRS = 2 * MX_MAX_TAGS };

/* The attributes of a node whose descriptor is made from them, less its tags: names and values in turn, and NULL. */
static mx_status list_attributes(const mx_json *node, const char **pairs) {
    int count = 0;
    for (int i = 0; i < MX_COUNT(mx_attr_dictionaries); i++) {
        const mx_json *dictionary = mx_json_get(node, mx_attr_dictionaries[i]);
        for (size_t n = 0; n < mx_json_count_members(dictionary); n++) {
            const mx_json *member = &dictionary->items[n];
            if (mx_is_hidden_key(mx_tag_key(member->key)) || !mx_json_text(member)) continue;
            if (count == MOST_PAIRS) return mx_fail(MX_ERR_FORMAT, "it has over %d attributes", MX_MAX_TAGS);
            pairs[count++] = member->key;
            pairs[count++] = member->text;
        }
    }
    pairs[count] = NULL;
    return MX_OK;
}

static mx_status blame(const mx_json *node, int n, mx_status status) {
    if (status != MX_OK) mx_error_prepend("node %d, '%.200s' (%.80s): ", n, text_at(node, "name"), text_at(node, "op"));
    return status;
}

/* Leaves *op NULL if nobody has registered that type. */
static mx_status create_custom(const mx_loader *l, const mx_json *node, const char *type, const mx_op **op) {
    const char *pairs[MOST_PAIRS + 1];
    MX_TRY(list_attributes(node, pairs));
    if (l->source) MX_TRY(l->source->create(l->source->context, type, pairs, op));
    return !*op && mx_registered_op(type) ? mx_registered_op_create(mx_registered_op(type), pairs, op) : MX_OK;
}

/* `seen` gives the first node with each name, so that each is looked up and reported once. It is two maps: for
 * operators, and for the types of Custom nodes. */
static mx_status find_operators(mx_loader *l, mx_map *seen) {
    for (int n = 0; n < (int)mx_json_length(l->nodes); n++) {
        const mx_json *node = mx_json_at(l->nodes, (size_t)n);
        const char *name = text_at(node, "op");
        if (!name || !text_at(node, "name") || !mx_json_is(mx_json_get(node, "inputs"), MX_JSON_LIST))
            return mx_fail(MX_ERR_FORMAT, "expected node %d to have an \"op\", a \"name\" and \"inputs\"", n);
        if (strcmp(name, "null") == 0 || mx_is_fused_node(node)) continue;
        const char *custom = strcmp(name, "Custom") == 0 ? custom_type(node) : NULL;
        const mx_op **op = &l->file_nodes[n].op;
        mx_map *names = &seen[custom != NULL];
        const int first = mx_map_get(names, custom ? custom : name);
        if (custom) MX_TRY(blame(node, n, create_custom(l, node, custom, op)));
        if (!custom) *op = first >= 0 ? l->file_nodes[first].op : find_operator(l, name);
        if (first < 0) MX_TRY(mx_map_set(names, custom ? custom : name, n));
        l->file_nodes[n].is_first_missing = !*op && first < 0;
    }
    return MX_OK;
}

static mx_status refuse_missing(const mx_loader *l) {
    int num_missing = 0;
    for (int n = 0; n < (int)mx_json_length(l->nodes); n++) {
        const mx_json *node = mx_json_at(l->nodes, (size_t)n);
        if (!l->file_nodes[n].is_first_missing) continue;
        if (!num_missing++) mx_error_set("it uses operators that this runtime does not have:");
        mx_error_append("%s %.80s", num_missing > 1 ? "," : "", text_at(node, "op"));
        if (strcmp(text_at(node, "op"), mx_op_custom.name) == 0)
            mx_error_append(" (\"%.80s\", which is not registered)", custom_type(node));
    }
    return num_missing ? MX_ERR_UNSUPPORTED : MX_OK;
}

/* Only nodes below `limit` have been read. */
static mx_status read_node_number(const mx_loader *l, const mx_json *item, int limit, int *node) {
    const int64_t number = mx_json_integer(item), count = (int64_t)mx_json_length(l->nodes);
    if (!mx_json_is(item, MX_JSON_INTEGER))
        return mx_fail(MX_ERR_FORMAT, "expected an entry such as [3, 0] of whole numbers");
    if (number < 0 || number >= count)
        return mx_fail(MX_ERR_FORMAT, "node number %" PRId64 " is out of range: the graph has %" PRId64 " nodes",
                       number, count);
    if (number >= limit)
        return mx_fail(MX_ERR_FORMAT,
                       "it depends on node %" PRId64 ", which is not before it: the graph has a cycle or is "
                       "out of order",
                       number);
    *node = l->file_nodes[number].number;
    return MX_OK;
}

static mx_status read_entry(const mx_loader *l, const mx_json *item, int limit, mx_entry *entry) {
    MX_TRY(read_node_number(l, mx_json_at(item, 0), limit, &entry->node));
    const mx_node *source = &l->graph->nodes[entry->node];
    const mx_json *output = mx_json_at(item, 1);
    if (!mx_json_is(output, MX_JSON_INTEGER) || mx_json_integer(output) < 0 ||
        mx_json_integer(output) >= source->num_out)
        return mx_fail(MX_ERR_FORMAT, "an output number is out of range: node '%.200s' has %d", source->def->name,
                       source->num_out);
    entry->output = (int)mx_json_integer(output);
    return MX_OK;
}

static mx_status read_edges(const mx_loader *l, const mx_json *node, int n) {
    const mx_json *inputs = mx_json_get(node, "inputs"), *after = mx_json_get(node, "control_deps");
    for (int i = 0; i < (int)mx_json_length(inputs); i++) {
        const mx_json *stamp = mx_json_at(mx_json_at(inputs, (size_t)i), 2);
        const int64_t version = mx_json_integer(stamp);
        if (stamp && version >= 0 && version < MX_MAX_GRAPH_ITEMS) mx_graph_set_version(l->graph, i, (int)version);
    }
    for (size_t i = 0; l->file_nodes[n].op && i < mx_json_length(after); i++) {
        int earlier;
        MX_TRY(read_node_number(l, mx_json_at(after, i), n, &earlier));
        MX_TRY(mx_graph_add_after(l->graph, earlier));
    }
    return MX_OK;
}

static mx_status read_graph(mx_loader *l, const mx_json *root, mx_graph **out);

/* Replaces the kind in *op with the node's own descriptor. */
static mx_status create_control(const mx_loader *l, const mx_json *node, int num_in, const mx_op **op) {
    const mx_json *subgraphs = mx_json_get(node, "subgraphs");
    const int count = mx_count_subgraphs(*op);
    if (mx_json_length(subgraphs) != (size_t)count)
        return mx_fail(MX_ERR_FORMAT, "expected %d subgraphs, got %zu", count, mx_json_length(subgraphs));
    if (l->depth == MX_MAX_SUBGRAPH_DEPTH)
        return mx_fail(MX_ERR_FORMAT, "subgraphs nest at most %d deep", MX_MAX_SUBGRAPH_DEPTH);
    const char *pairs[MOST_PAIRS + 1];
    mx_graph *graphs[MX_MAX_SUBGRAPHS] = {0};
    mx_status status = list_attributes(node, pairs);
    for (int i = 0; i < count && status == MX_OK; i++) {
        mx_loader inner = {.source = l->source,
                           .depth = l->depth + 1,
                           .outputs_left = l->outputs_left,
                           .version = l->version,
                           .is_np_shape = l->is_np_shape,
                           .is_mxlua = l->is_mxlua};
        status = read_graph(&inner, mx_json_at(subgraphs, (size_t)i), &graphs[i]);
    }
    if (status == MX_OK) status = mx_control_create(*op, pairs, (const mx_graph *const *)graphs, count, num_in, op);
    for (int i = 0; i < count; i++) mx_graph_free(graphs[i]);
    return status;
}

static mx_status read_node(mx_loader *l, const mx_json *node, int n) {
    const mx_json *inputs = mx_json_get(node, "inputs");
    int num_in = (int)mx_json_length(inputs);
    if (!mx_reserve(&l->inputs, &l->inputs_room, (size_t)num_in + MX_MAX_NAMES, sizeof *l->inputs))
        return MX_ERR_MEMORY;
    for (int i = 0; i < num_in; i++) MX_TRY(read_entry(l, mx_json_at(inputs, (size_t)i), n, &l->inputs[i]));

    if (mx_is_fused_node(node)) {
        MX_TRY(mx_load_fused(l, node, num_in));
        l->file_nodes[n].number = l->graph->num_nodes - 1;
        return MX_OK;
    }
    if (mx_count_subgraphs(l->file_nodes[n].op)) MX_TRY(create_control(l, node, num_in, &l->file_nodes[n].op));
    l->file_nodes[n].op = mx_operator_meant(l, node, l->file_nodes[n].op);
    if (num_in) MX_TRY(mx_promote_first_input(l, node));
    mx_def *def;
    MX_TRY(mx_load_def(l, node, l->file_nodes[n].op, &num_in, &def));
    l->file_nodes[n].number = l->graph->num_nodes;
    const mx_status status = mx_graph_add(l->graph, def, l->inputs, num_in, &(mx_entry){0});
    mx_def_release(def);
    return status == MX_OK ? read_edges(l, node, n) : status;
}

static int64_t graph_attr(const mx_json *root, const char *key, int64_t preset) {
    const mx_json *value = mx_json_at(mx_json_get(mx_json_get(root, "attrs"), key), 1);
    return mx_json_is(value, MX_JSON_INTEGER) ? mx_json_integer(value) : preset;
}

static mx_status read_nodes_and_heads(mx_loader *l, const mx_json *root) {
    const mx_json *heads = mx_json_get(root, "heads");
    l->nodes = mx_json_get(root, "nodes");
    const int count = (int)mx_json_length(l->nodes);
    if (!count || !mx_json_length(heads))
        return mx_fail(MX_ERR_FORMAT, "expected an MXNet graph, got JSON with no list of \"%s\"",
                       count ? "heads" : "nodes");
    if (!(l->file_nodes = mx_alloc_zeroed((size_t)count, sizeof *l->file_nodes))) return MX_ERR_MEMORY;
    mx_map seen[2] = {0};
    mx_status status = find_operators(l, seen);
    mx_map_free(&seen[0]);
    mx_map_free(&seen[1]);
    MX_TRY(status);
    MX_TRY(refuse_missing(l));

    for (int n = 0; n < count; n++) {
        const mx_json *node = mx_json_at(l->nodes, (size_t)n);
        MX_TRY(blame(node, n, read_node(l, node, n)));
    }
    for (size_t i = 0; i < mx_json_length(heads); i++) {
        mx_head head = {.req = MX_REQ_WRITE};
        if ((status = read_entry(l, mx_json_at(heads, i), count, &head.entry)) != MX_OK) {
            mx_error_prepend("head %zu: ", i);
            return status;
        }
        MX_TRY(mx_graph_add_head(l->graph, head));
    }
    return MX_OK;
}

static mx_status read_graph(mx_loader *l, const mx_json *root, mx_graph **out) {
    MX_TRY(mx_graph_create(&l->graph));
    const mx_status status = read_nodes_and_heads(l, root);
    for (size_t n = 0; l->file_nodes && n < mx_json_length(l->nodes); n++) mx_op_release(l->file_nodes[n].op);
    mx_free(l->file_nodes);
    mx_free(l->inputs);
    if (status == MX_OK)
        *out = l->graph;
    else
        mx_graph_free(l->graph);
    return status;
}

typedef struct request {
    mx_graph_source from;
    mx_graph *graph;
    mx_array_list *weights; /* NULL unless it is an .mxlua file. */
} request;

static mx_status parse_text(request *r, const mx_buffer *text, mx_json_document *document) {
    MX_TRY(mx_graph_check_text_size(text->size));
    MX_TRY(mx_json_parse((const char *)text->data, text->size, 0, document));
    const mx_json *root = mx_json_root(document);
    mx_loader l = {.source = r->from.customs,
                   .outputs_left = &(int64_t){(int64_t)text->size + SPARE_OUTPUTS},
                   .version = graph_attr(root, "mxnet_version", UNSTAMPED_VERSION),
                   .is_np_shape = graph_attr(root, "is_np_shape", 0) != 0,
                   .is_mxlua = r->weights != NULL};
    return read_graph(&l, root, &r->graph);
}

static mx_status read_text(mx_reader *reader, request *r, mx_buffer *text) {
    if (r->from.needs_weights || mx_is_mxlua(reader)) {
        MX_TRY(mx_array_list_create(&r->weights));
        return mx_mxlua_read(reader, text, r->weights);
    }
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    const size_t start = reader->head_size > 3 && !memcmp(reader->head, byte_order_mark, 3) ? 3 : 0;
    if (!reader->limit || !reader->head[start] || !strchr("{ \t\r\n", reader->head[start]))
        return mx_refuse_kind("an MXNet graph in JSON", reader->head, reader->head_size);
    MX_TRY(mx_graph_check_text_size(reader->limit));
    return mx_read_rest(reader, text);
}

static mx_status parse(mx_reader *reader, void *context) {
    mx_buffer text = {0};
    mx_json_document document = {0};
    mx_status status = read_text(reader, context, &text);
    if (status == MX_OK) status = parse_text(context, &text, &document);
    mx_json_free(&document);
    mx_buffer_free(&text);
    return status;
}

mx_status mx_graph_read(mx_graph_source from, mx_graph **graph, mx_array_list **weights) {
    request r = {.from = from};
    const mx_status status = from.path ? mx_parse_file(from.path, MX_AS_IT_IS, parse, &r)
                                       : mx_parse_memory(from.bytes, from.size, parse, &r);
    if (status == MX_OK)
        *graph = r.graph;
    else
        mx_graph_free(r.graph);
    if (status == MX_OK && weights)
        *weights = r.weights;
    else
        mx_array_list_free(r.weights);
    return status;
}
