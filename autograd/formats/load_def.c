/* A node's attributes and inputs as any version of MXNet wrote them, brought up to date. */
#include <string.h>

#include "autograd/formats/loader.h"

/* The versions from which files have these. */
enum { HAS_AUX_INPUTS = 900, HAS_INITIALIZERS = 904, HAS_NEGATIVE_ARG_AXIS = 905 };

const char *const mx_attr_dictionaries[] = {"param", "attr", "attrs"};

/* A node's attributes, on their way into a definition. */
typedef struct draft {
    mx_def def;
    mx_attrs attrs;
    mx_tag tags[MX_MAX_TAGS];
    mx_attr_text shape;
} draft;

static mx_status add_tag(draft *d, const char *key, const char *value) {
    if (d->def.num_tags == MX_MAX_TAGS) return mx_fail(MX_ERR_FORMAT, "it has over %d attributes", MX_MAX_TAGS);
    d->tags[d->def.num_tags++] = (mx_tag){key, value};
    return MX_OK;
}

static void mark_unknowns(mx_ints *dims) {
    for (int i = 0; i < dims->count; i++) dims->at[i] = dims->at[i] ? dims->at[i] : MX_UNKNOWN;
}

static mx_status add_shape_tag(const mx_loader *l, draft *d, const char *text) {
    const mx_attr tuple = {.name = MX_SHAPE_TAG, .kind = MX_ATTR_INTS};
    mx_ints dims;
    MX_TRY(mx_attr_set_text(&tuple, &dims, text));
    if (strcmp(text, "None") == 0 || (!l->is_np_shape && dims.count == 0)) return MX_OK;
    if (!l->is_np_shape) mark_unknowns(&dims);
    d->shape = mx_attr_format(&tuple, &dims);
    return add_tag(d, MX_SHAPE_TAG, d->shape.text);
}

static const mx_attr *find_attr(const mx_op *op, const char *key) {
    key = mx_attr_meant(op, key);
    for (const mx_attr *attr = op->schema; attr && attr->name; attr++) {
        const size_t length = strlen(attr->name);
        const bool is_extension = attr->extension && mx_is_hidden_key(key) && strlen(key) == length + 4 &&
                                  !strncmp(key + 2, attr->name, length);
        if (is_extension || strcmp(key, attr->name) == 0) return attr;
    }
    return NULL;
}

/* For a key such as "weight_lr_mult": the input's position, and in *tag_key "__lr_mult__". Otherwise -1. */
static int input_of_key(const mx_op *op, const char *key, const char **tag_key) {
    for (int i = 0; i < MX_MAX_NAMES && op->inputs[i]; i++) {
        const size_t length = strlen(op->inputs[i]);
        if (strncmp(key, op->inputs[i], length) != 0 || key[length] != '_') continue;
        *tag_key = mx_tag_key(key + length + 1);
        if (*tag_key != key + length + 1) return i;
    }
    return -1;
}

/* In NumPy's operators an empty tuple of axes is none of them, whereas we would take it for None, which is all. */
static bool means_no_axes(const mx_op *op, const char *key, const char *value) {
    return !strncmp(op->name, "_np", 3) && !strcmp(key, "axis") && (!strcmp(value, "()") || !strcmp(value, "[]"));
}

static mx_status read_attr(const mx_loader *l, draft *d, int num_in, const char *key, const char *value,
                           bool is_users) {
    const mx_op *op = d->def.op;
    if (!value) return mx_fail(MX_ERR_FORMAT, "expected attribute '%.80s' to be a string", key);
    if (strcmp(key, MX_SHAPE_TAG) == 0) return add_shape_tag(l, d, value);
    key = mx_tag_key(key);
    if (!op) return add_tag(d, key, value);
    if (op->dynamic) return mx_is_hidden_key(key) ? add_tag(d, key, value) : MX_OK;

    const mx_attr *attr = find_attr(op, key);
    if (attr) {
        const bool is_arg = strcmp(op->name, "argmax") == 0 || strcmp(op->name, "argmin") == 0;
        if (is_arg && l->version < HAS_NEGATIVE_ARG_AXIS && !strcmp(key, "axis") && !strcmp(value, "-1")) return MX_OK;
        if (attr->kind == MX_ATTR_DTYPE && attr->preset && strcmp(value, "None") == 0) return MX_OK;
        if (means_no_axes(op, key, value))
            return mx_fail(MX_ERR_UNSUPPORTED, "an empty tuple of axes is not supported");
        d->def.given |= MX_AT(attr - op->schema);
        return mx_attr_set_text(attr, &d->attrs, value);
    }
    const char *tag_key;
    const int position = input_of_key(op, key, &tag_key);
    if (position >= 0 && position < num_in && !l->graph->nodes[l->inputs[position].node].op)
        return mx_graph_amend(l->graph, l->inputs[position].node, NULL, &(mx_tag){tag_key, value}, 1);
    if (position < 0 && !is_users && !mx_is_hidden_key(key) && mx_attr_says_nothing(op, key, value)) return MX_OK;
    if (position >= 0 || is_users || !op->schema || mx_is_hidden_key(key)) return add_tag(d, key, value);
    return mx_op_find_attr(op, key, &attr);
}

static mx_status read_attrs(const mx_loader *l, const mx_json *node, int num_in, draft *d) {
    const mx_op *op = d->def.op;
    if (op) mx_op_default_attrs(op, &d->attrs);
    for (const mx_attr *attr = op ? op->schema : NULL; attr && attr->name; attr++)
        if (mx_attr_is_extension_flag(attr)) MX_TRY(mx_attr_set_text(attr, &d->attrs, "False"));
    if (op && mx_flag_implied(l, op)) MX_TRY(read_attr(l, d, num_in, mx_flag_implied(l, op), "True", false));
    for (int i = 0; i < MX_COUNT(mx_attr_dictionaries); i++) {
        const mx_json *dictionary = mx_json_get(node, mx_attr_dictionaries[i]);
        if (dictionary && !mx_json_is(dictionary, MX_JSON_OBJECT))
            return mx_fail(MX_ERR_FORMAT, "expected \"%s\" to be an object", mx_attr_dictionaries[i]);
        const bool is_users = i > 0 && mx_json_get(node, "param");
        for (size_t n = 0; n < mx_json_count_members(dictionary); n++)
            MX_TRY(read_attr(l, d, num_in, dictionary->items[n].key, mx_json_text(&dictionary->items[n]), is_users));
    }
    mx_ints *shape = op ? mx_source_shape(op, &d->attrs) : NULL;
    if (shape && !l->is_np_shape) mark_unknowns(shape);
    return op ? mx_op_check_required(op, d->def.given) : MX_OK;
}

static mx_status upgrade_inputs(mx_loader *l, const mx_def *def, int *num_in) {
    const int expected = mx_op_num_inputs(def->op, def->attrs);
    for (; l->version < HAS_AUX_INPUTS && *num_in < expected && *num_in < MX_MAX_NAMES; ++*num_in) {
        mx_def *variable;
        MX_TRY(mx_def_for_input(def, *num_in, &variable));
        const mx_status status = mx_graph_add(l->graph, variable, NULL, 0, &l->inputs[*num_in]);
        mx_def_release(variable);
        MX_TRY(status);
    }
    for (int i = 0; l->version < HAS_INITIALIZERS && i < *num_in; i++) {
        const mx_tag init = {"__init__", mx_default_initializer(def, i)};
        const mx_node *input = &l->graph->nodes[l->inputs[i].node];
        if (init.value && !input->op && !mx_def_tag(input->def, init.key))
            MX_TRY(mx_graph_amend(l->graph, l->inputs[i].node, NULL, &init, 1));
    }
    return mx_op_check_num_inputs(def->op, def->attrs, *num_in);
}

mx_status mx_load_def(mx_loader *l, const mx_json *node, const mx_op *op, int *num_in, mx_def **out) {
    const char *name = mx_json_text(mx_json_get(node, "name"));
    draft d;
    d.def = (mx_def){.op = op, .attrs = &d.attrs, .name = name, .tags = d.tags};
    if (!op && *num_in) return mx_fail(MX_ERR_FORMAT, "a variable takes no inputs, got %d", *num_in);
    MX_TRY(read_attrs(l, node, *num_in, &d));
    if (op) MX_TRY(upgrade_inputs(l, &d.def, num_in));
    if (op && (*l->outputs_left -= mx_op_num_outputs(op, &d.attrs)) < 0)
        return mx_fail(MX_ERR_FORMAT, "the nodes claim more outputs than a file of this length could use");
    return mx_def_create(&d.def, out);
}
