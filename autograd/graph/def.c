#include "autograd/graph/def.h"

#include <stdio.h>
#include <string.h>

#include "ops/core/dynamic.h"

static const char *append_text(char **end, const char *text) {
    const char *copy = *end;
    *end = stpcpy(*end, text) + 1;
    return copy;
}

static bool is_overridden(const mx_def *draft, int tag) {
    for (int later = tag + 1; later < draft->num_tags; later++)
        if (strcmp(draft->tags[tag].key, draft->tags[later].key) == 0) return true;
    return false;
}

static mx_status check_num_tags(int count) {
    if (count <= MX_MAX_TAGS) return MX_OK;
    return mx_fail(MX_ERR_ARGUMENT, "a node holds at most %d attributes, got %d", MX_MAX_TAGS, count);
}

/* One allocation holds the definition, then its attributes, its tags and all their text. */
mx_status mx_def_create(const mx_def *draft, mx_def **out) {
    MX_TRY(check_num_tags(draft->num_tags));
    const mx_op *op = draft->op;
    const char *name = draft->name ? draft->name : op ? op->name : "variable";
    const size_t attrs_size = op ? op->attrs_size : 0, attrs_room = (attrs_size + 7) / 8 * 8;
    size_t bytes = sizeof(mx_def) + attrs_room + (size_t)draft->num_tags * sizeof(mx_tag) + strlen(name) + 1;
    for (int i = 0; i < draft->num_tags; i++) bytes += strlen(draft->tags[i].key) + strlen(draft->tags[i].value) + 2;
    mx_def *def = mx_alloc(bytes);
    if (!def) return MX_ERR_MEMORY;

    char *attrs = (char *)(def + 1);
    mx_tag *tags = (mx_tag *)(attrs + attrs_room);
    char *text = (char *)(tags + draft->num_tags);
    *def = (mx_def){mx_op_retain(op), attrs_size ? attrs : NULL, append_text(&text, name), draft->given, 0, tags, 1};
    if (attrs_size && draft->attrs) memcpy(attrs, draft->attrs, attrs_size);
    if (attrs_size && !draft->attrs) mx_op_default_attrs(op, attrs);
    for (int i = 0; i < draft->num_tags; i++) {
        if (is_overridden(draft, i)) continue;
        tags[def->num_tags].key = append_text(&text, draft->tags[i].key);
        tags[def->num_tags++].value = append_text(&text, draft->tags[i].value);
    }
    *out = def;
    return MX_OK;
}

mx_status mx_def_amend(const mx_def *def, const char *name, const mx_tag *tags, int num_tags, mx_def **out) {
    mx_tag all[MX_MAX_TAGS];
    const int count = def->num_tags + num_tags;
    MX_TRY(check_num_tags(count));
    for (int i = 0; i < count; i++) all[i] = i < def->num_tags ? def->tags[i] : tags[i - def->num_tags];
    return mx_def_create(&(mx_def){def->op, def->attrs, name ? name : def->name, def->given, count, all, 0}, out);
}

mx_def *mx_def_retain(mx_def *def) {
    atomic_fetch_add_explicit(&def->references, 1, memory_order_relaxed);
    return def;
}

void mx_def_release(mx_def *def) {
    if (!def || !mx_drop_reference(&def->references)) return;
    mx_op_release(def->op);
    mx_free(def);
}

const char *mx_def_tag(const mx_def *def, const char *key) {
    for (int i = 0; i < def->num_tags; i++)
        if (strcmp(def->tags[i].key, key) == 0) return def->tags[i].value;
    return NULL;
}

/* Leaves the field alone if there is no such tag. */
static mx_status parse_tag(const mx_def *def, const char *key, mx_attr_kind kind, void *field) {
    const char *text = mx_def_tag(def, key);
    return text ? mx_attr_set_text(&(mx_attr){.name = key, .kind = kind}, field, text) : MX_OK;
}

bool mx_def_tag_is_true(const mx_def *def, const char *key) {
    bool is_true = false;
    return parse_tag(def, key, MX_ATTR_BOOL, &is_true) == MX_OK && is_true;
}

mx_status mx_def_shape_hint(const mx_def *def, mx_shape *shape) {
    mx_ints dims = {.count = MX_UNKNOWN};
    MX_TRY(parse_tag(def, MX_SHAPE_TAG, MX_ATTR_INTS, &dims));
    if (dims.count > MX_MAX_RANK)
        return mx_fail(MX_ERR_SHAPE, "a shape has at most %d dimensions, got %" PRId64, MX_MAX_RANK, dims.count);
    *shape = (mx_shape){.rank = (int)dims.count};
    for (int axis = 0; axis < shape->rank; axis++) shape->dims[axis] = dims.at[axis];
    return mx_shape_check_size(shape);
}

mx_status mx_def_dtype_hint(const mx_def *def, mx_dtype *dtype) {
    int64_t code = MX_DTYPE_UNKNOWN;
    MX_TRY(parse_tag(def, MX_DTYPE_TAG, MX_ATTR_INT, &code));
    if (code != MX_DTYPE_UNKNOWN && !mx_dtype_is_valid(code))
        return mx_fail(MX_ERR_DTYPE, "there is no dtype with the code %" PRId64, code);
    *dtype = (mx_dtype)code;
    return MX_OK;
}

bool mx_def_attr_text(const mx_def *def, const mx_attr *attr, mx_attr_text *text) {
    if (attr->kind == MX_ATTR_IGNORED) return false;
    *text = mx_attr_format(attr, def->attrs);
    mx_attrs preset;
    if (!attr->preset || mx_attr_set_text(attr, &preset, attr->preset) != MX_OK) return true;
    if (strcmp(text->text, mx_attr_format(attr, &preset).text) != 0) return true;
    /* MXNet can tell None from an empty tuple, though we cannot. */
    snprintf(text->text, sizeof text->text, "%s", attr->preset);
    return mx_mask_has(def->given, (int)(attr - def->op->schema));
}

mx_ints *mx_source_shape(const mx_op *op, void *attrs) {
    for (const mx_attr *attr = op->schema; attr && attr->name && mx_op_num_inputs(op, attrs) == 0; attr++)
        if (attr->kind == MX_ATTR_INTS && strcmp(attr->name, "shape") == 0)
            return (mx_ints *)((char *)attrs + attr->offset);
    return NULL;
}

const char *mx_tag_key(const char *key) {
    static const char *const hidden[] = {MX_GROUP_TAG, "__lr_mult__", "__wd_mult__", MX_MIRROR_TAG, "__mirror_stage__"};
    const size_t length = strlen(key);
    for (int i = 0; i < MX_COUNT(hidden); i++)
        if (strlen(hidden[i]) == length + 4 && memcmp(hidden[i] + 2, key, length) == 0) return hidden[i];
    return key;
}

bool mx_is_hidden_key(const char *key) {
    const size_t length = strlen(key);
    return length > 4 && strncmp(key, "__", 2) == 0 && strcmp(key + length - 2, "__") == 0;
}

char *mx_join_names(const char *first, const char *second) {
    const size_t bytes = strlen(first) + strlen(second) + 2;
    char *joined = mx_alloc(bytes);
    if (joined) snprintf(joined, bytes, "%s_%s", first, second);
    return joined;
}

void mx_def_blame(const mx_def *def) {
    if (def->op)
        mx_error_prepend("node '%.200s' (%s): ", def->name, def->op->name);
    else
        mx_error_prepend("variable '%.200s': ", def->name);
}
