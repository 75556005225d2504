/* The nodes that MXNet's MKLDNN and oneDNN back ends fuse, such as _sg_mkldnn_conv. Each holds its operators as a
 * subgraph, which is a chain: a layer, and then any of BatchNorm, an activation, a sum and another activation. They are
 * added one by one, for our own passes to fuse. A quantized node's inputs are dequantized first, and its result is
 * quantized again (ops/mkldnn/ranged.h). */
#include <string.h>

#include "autograd/formats/loader.h"
#include "ops/core/registry.h"

enum { DATA, WEIGHT, BIAS, STATISTICS = 4, MOST_INPUTS = 16, MOST_LINKS = 8, MOST_ADDED = 3 };

typedef struct chain {
    mx_loader *l;
    const mx_json *node, *nodes; /* The fused one, and those of its subgraph. */
    const mx_json *links[MOST_LINKS], *norm;
    int num_links;
    /* The node's tensors, in the order in which the links take them, and then their ranges. */
    mx_entry inputs[MOST_INPUTS];
    int num_in, num_tensors, next_range;
    bool has_bias, has_sum;
} chain;

static const char *text_of(const mx_json *object, const char *key) {
    const char *text = mx_json_text(mx_json_get(object, key));
    return text ? text : "";
}

static const char *attr_of(const mx_json *node, const char *key) { return text_of(mx_json_get(node, "attrs"), key); }

static bool is_set(const mx_json *node, const char *key) {
    const char *text = attr_of(node, key);
    return !strcmp(text, "true") || !strcmp(text, "True") || !strcmp(text, "1");
}

static bool is_given(const mx_json *node, const char *key) {
    return *attr_of(node, key) && strcmp(attr_of(node, key), "None") != 0;
}

static int count_inputs(const mx_json *node) { return (int)mx_json_length(mx_json_get(node, "inputs")); }

bool mx_is_fused_node(const mx_json *node) {
    const char *op_name = text_of(node, "op");
    static const char *const names[] = {"_sg_mkldnn_conv", "_sg_mkldnn_fully_connected", "_sg_onednn_conv",
                                        "_sg_onednn_fully_connected", "_sg_onednn_batch_norm"};
    for (int i = 0; i < MX_COUNT(names); i++)
        if (strcmp(op_name, names[i]) == 0) return true;
    /* An operator of its own too. 2.0 leaves its attributes in the subgraph. */
    return strcmp(op_name, "_contrib_BatchNormWithReLU") == 0 && mx_json_get(node, "subgraphs");
}

/* The operator node that input i of a link reads, or NULL for a variable. */
static const mx_json *source_of(const chain *c, const mx_json *link, int i) {
    const mx_json *number = mx_json_at(mx_json_at(mx_json_get(link, "inputs"), (size_t)i), 0);
    const mx_json *source = mx_json_at(c->nodes, (size_t)mx_json_integer(number));
    return strcmp(text_of(source, "op"), "null") == 0 ? NULL : source;
}

static mx_status find_links(chain *c) {
    c->nodes = mx_json_get(mx_json_at(mx_json_get(c->node, "subgraphs"), 0), "nodes");
    for (size_t n = 0; n < mx_json_length(c->nodes); n++) {
        const mx_json *link = mx_json_at(c->nodes, n), *previous = c->num_links ? c->links[c->num_links - 1] : NULL;
        if (strcmp(text_of(link, "op"), "null") == 0) continue;
        int from_previous = 0, from_outside = 0;
        for (int i = 0; i < count_inputs(link); i++) {
            from_previous += previous && source_of(c, link, i) == previous;
            from_outside += !source_of(c, link, i);
        }
        const bool is_norm = previous && strcmp(text_of(link, "op"), "BatchNorm") == 0;
        if (c->num_links == MOST_LINKS || from_previous != (previous != NULL) || from_outside > MOST_INPUTS / 2 ||
            from_previous + from_outside != count_inputs(link) ||
            (is_norm && (c->num_links > 1 || from_outside != STATISTICS)))
            return mx_fail(MX_ERR_FORMAT, "expected its subgraph to be a short chain, which node %zu breaks", n);
        if (is_norm) c->norm = link;
        c->has_bias |= !previous && from_outside > BIAS;
        c->has_sum |= previous && !is_norm && from_outside;
        c->num_tensors += from_outside;
        c->links[c->num_links++] = link;
    }
    return c->num_links ? MX_OK : mx_fail(MX_ERR_FORMAT, "expected a subgraph with operators");
}

/* The attributes of a new node: those of a link, if there is one, and then names and values in turn, up to a NULL. */
typedef struct attributes {
    const mx_json *link;
    const char *pairs[2 * MOST_ADDED + 1];
} attributes;

static mx_status describe_node(const char *name, const attributes *attrs, mx_json_document *node) {
    const mx_json *own = mx_json_get(attrs->link, "attrs");
    mx_json_open(node, NULL, MX_JSON_OBJECT);
    mx_json_add_text(node, "name", name);
    mx_json_open(node, "attrs", MX_JSON_OBJECT);
    for (size_t i = 0; i < mx_json_count_members(own); i++) mx_json_add(node, own->items[i].key, own->items[i]);
    for (const char *const *pair = attrs->pairs; *pair; pair += 2) mx_json_add_text(node, pair[0], pair[1]);
    mx_json_close(node);
    mx_json_close(node);
    return node->status;
}

/* Adds a node, whose name is the fused one's unless there is a `suffix`. */
static mx_status add_node(const chain *c, const char *op_name, const char *suffix, attributes attrs,
                          const mx_entry *inputs, int count, mx_entry *made) {
    const mx_op *op = mx_op_lookup(op_name);
    if (!op || op->dynamic || (op->flags & MX_OP_INTERNAL))
        return mx_fail(MX_ERR_UNSUPPORTED, "its subgraph uses %.80s, which this runtime does not have", op_name);
    char *name = suffix ? mx_join_names(text_of(c->node, "name"), suffix) : mx_strdup(text_of(c->node, "name"));
    mx_json_document document = {0};
    mx_def *def = NULL;
    mx_status status = name ? describe_node(name, &attrs, &document) : MX_ERR_MEMORY;
    const mx_json *node = mx_json_root(&document);
    memcpy(c->l->inputs, inputs, (size_t)count * sizeof *inputs);
    if (status == MX_OK) status = mx_load_def(c->l, node, mx_operator_meant(c->l, node, op), &count, &def);
    if (status == MX_OK) status = mx_graph_add(c->l->graph, def, c->l->inputs, count, made);
    mx_def_release(def);
    mx_json_free(&document);
    mx_free(name);
    return status;
}

static const char *flag(bool value) { return value ? "True" : "False"; }

static mx_status dequantize(chain *c, int tensor, const char *suffix) {
    if (c->next_range + 2 > c->num_in)
        return mx_fail(MX_ERR_FORMAT, "expected a range for its %s, but it has only %d inputs", suffix, c->num_in);
    const mx_entry *range = c->inputs + c->next_range;
    c->next_range += 2;
    return add_node(c, "_contrib_dequantize", suffix, (attributes){0},
                    (mx_entry[]){c->inputs[tensor], range[0], range[1]}, 3, &c->inputs[tensor]);
}

static bool makes_floats(const chain *c) {
    return is_set(c->node, "enable_float_output") || is_given(c->node, "enabled_float_output");
}
static bool is_calibrated(const chain *c) {
    return is_given(c->node, "min_calib_range") && is_given(c->node, "max_calib_range");
}

/* Float weights take the BatchNorm's place too, and the sum's tensor moves up behind them. */
static mx_status round_parameters(chain *c) {
    const int count = 1 + c->has_bias + (c->norm ? STATISTICS : 0);
    const char *per_channel = flag(makes_floats(c) || is_calibrated(c));
    const attributes attrs = {c->norm,
                              {"has_bias", flag(c->has_bias), "has_norm", flag(c->norm), "per_channel", per_channel}};
    MX_TRY(
        add_node(c, "_contrib_rounded_parameters", "parameters", attrs, c->inputs + WEIGHT, count, &c->inputs[WEIGHT]));
    const mx_entry sum = c->inputs[c->num_tensors - 1];
    c->has_bias |= c->norm != NULL;
    if (c->has_bias) c->inputs[BIAS] = (mx_entry){c->inputs[WEIGHT].node, 1};
    if (c->has_sum) c->inputs[BIAS + c->has_bias] = sum;
    return MX_OK;
}

static mx_status dequantize_inputs(chain *c) {
    const bool is_dense = strcmp(text_of(c->links[0], "op"), "FullyConnected") == 0;
    const bool has_integers = is_dense && !is_set(c->node, "channel_wise_quantize");
    if (!is_dense && strcmp(text_of(c->links[0], "op"), "Convolution") != 0)
        return mx_fail(MX_ERR_FORMAT, "expected a quantized subgraph to start with a layer");
    if (count_inputs(c->links[0]) != BIAS + c->has_bias || (is_dense && c->norm) ||
        c->num_tensors != BIAS + c->has_bias + (c->norm ? STATISTICS : 0) + c->has_sum)
        return mx_fail(MX_ERR_FORMAT, "its subgraph has %d inputs, which do not fit a fused layer", c->num_tensors);
    MX_TRY(dequantize(c, DATA, "data"));
    if (has_integers) MX_TRY(dequantize(c, WEIGHT, "weight"));
    if (has_integers && c->has_bias) MX_TRY(dequantize(c, BIAS, "bias"));
    if (is_set(c->node, "dedup_sum"))
        c->inputs[c->num_tensors - 1] = c->inputs[DATA];
    else if (c->has_sum && c->next_range < c->num_in)
        MX_TRY(dequantize(c, c->num_tensors - 1, "sum"));
    return has_integers ? MX_OK : round_parameters(c);
}

static bool is_never_negative(const mx_json *link) {
    static const char *const kinds[] = {"relu", "sigmoid", "softrelu", "clip", "square", "sqrt", "exp", "abs"};
    const char *kind = is_given(link, "act_type") ? attr_of(link, "act_type") : text_of(link, "op");
    for (int i = 0; i < MX_COUNT(kinds); i++)
        if (strcmp(kind, kinds[i]) == 0) return true;
    return false;
}

static mx_status quantize_result(const chain *c, mx_entry result) {
    const char *dtype = !is_calibrated(c) ? "int32" : is_never_negative(c->links[c->num_links - 1]) ? "uint8" : "int8";
    const char *least = attr_of(c->node, "min_calib_range"), *most = attr_of(c->node, "max_calib_range");
    const attributes attrs =
        is_calibrated(c) ? (attributes){.pairs = {"out_type", dtype, "min_calib_range", least, "max_calib_range", most}}
                         : (attributes){.pairs = {"out_type", dtype}};
    return add_node(c, "_contrib_quantize_v2", NULL, attrs, &result, 1, &result);
}

static mx_status add_links(const chain *c, bool is_quantized) {
    const bool gives_integers = is_quantized && !makes_floats(c);
    const int last = c->num_links - 1 - (is_quantized && c->links[c->num_links - 1] == c->norm);
    mx_entry result = MX_NO_ENTRY, operands[MOST_INPUTS];
    for (int n = 0, taken = 0; n <= last; n++) {
        const mx_json *link = c->links[n];
        if (is_quantized && link == c->norm) continue;
        const bool gains_bias = n == 0 && is_quantized && c->has_bias;
        const int count = gains_bias ? BIAS + 1 : count_inputs(link);
        for (int i = 0; i < count; i++) operands[i] = n > 0 && source_of(c, link, i) ? result : c->inputs[taken++];
        const attributes attrs = gains_bias ? (attributes){link, {"no_bias", "False"}} : (attributes){.link = link};
        const char *suffix = n == last && !gives_integers ? NULL : text_of(link, "name");
        MX_TRY(add_node(c, text_of(link, "op"), suffix, attrs, operands, count, &result));
    }
    return gives_integers ? quantize_result(c, result) : MX_OK;
}

mx_status mx_load_fused(mx_loader *l, const mx_json *node, int num_in) {
    chain c = {l, node, .num_in = num_in};
    const bool is_quantized = is_set(node, "quantized");
    MX_TRY(find_links(&c));
    if (is_given(node, "enabled_float_output") && strcmp(attr_of(node, "enabled_float_output"), "float32") != 0)
        return mx_fail(MX_ERR_UNSUPPORTED, "expected float32 as its output, got %.80s",
                       attr_of(node, "enabled_float_output"));
    const int repeated = c.has_sum && is_set(node, "dedup_sum"), given = c.num_tensors - repeated;
    if (num_in >= MOST_INPUTS || num_in < given || (!is_quantized && num_in > given))
        return mx_fail(MX_ERR_FORMAT, "its subgraph takes %d inputs, but it has %d", given, num_in);
    if (!mx_reserve(&l->inputs, &l->inputs_room, 2 * (size_t)MOST_INPUTS, sizeof *l->inputs)) return MX_ERR_MEMORY;
    for (int i = 0; i < num_in; i++) c.inputs[i < given ? i : i + repeated] = l->inputs[i];
    if (repeated) c.inputs[given] = c.inputs[DATA];
    c.num_in += repeated;
    c.next_range = c.num_tensors;
    if (is_quantized) MX_TRY(dequantize_inputs(&c));
    if (c.next_range != c.num_in)
        return mx_fail(MX_ERR_FORMAT, "expected %d inputs, got %d", c.next_range - repeated, num_in);
    return add_links(&c, is_quantized);
}
