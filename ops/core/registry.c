#include "ops/core/registry.h"

#include <stdio.h>
#include <string.h>

#include "ops/core/composite.h"
#include "ops/core/dynamic.h"

/* The linker gathers the entries that MX_OP makes, and marks their two ends. */
extern const mx_op *const first_entry[] __asm__("__start_mx_ops") __attribute__((visibility("hidden")));
extern const mx_op *const end_of_entries[] __asm__("__stop_mx_ops") __attribute__((visibility("hidden")));

int mx_op_count(void) { return (int)(((uintptr_t)end_of_entries - (uintptr_t)first_entry) / sizeof(const mx_op *)); }

const mx_op *mx_op_at(int index) { return first_entry[index]; }

static int count_names(const char *const *names) {
    int count = 0;
    while (count < MX_MAX_NAMES && names[count]) count++;
    return count;
}

static bool same_name(const char *a, const char *b) { return a[0] == b[0] && strcmp(a, b) == 0; }

/* A scan takes a microsecond or two, which is less than any program would spend building an index. */
const mx_op *mx_op_lookup(const char *name) {
    for (int i = 0; i < mx_op_count(); i++) {
        const mx_op *op = mx_op_at(i);
        if (same_name(op->name, name)) return op;
        for (int alias = 0; alias < MX_MAX_NAMES && op->aliases[alias]; alias++)
            if (same_name(op->aliases[alias], name)) return op;
    }
    return NULL;
}

mx_status mx_op_find(const char *name, const mx_op **op) {
    const mx_op *found = mx_op_lookup(name);
    if (found && !(found->flags & MX_OP_INTERNAL)) {
        *op = found;
        return MX_OK;
    }
    mx_suggestion suggestion = {.wrong = name};
    for (int i = 0; i < mx_op_count(); i++) {
        const mx_op *other = mx_op_at(i);
        if (other->flags & MX_OP_INTERNAL) continue;
        mx_suggestion_offer(&suggestion, other->name);
        for (int alias = 0; alias < count_names(other->aliases); alias++)
            mx_suggestion_offer(&suggestion, other->aliases[alias]);
    }
    mx_error_set("there is no operator '%.80s'", name);
    mx_suggestion_append(&suggestion);
    return MX_ERR_ARGUMENT;
}

int mx_op_num_inputs(const mx_op *op, const void *attrs) {
    return op->num_inputs ? op->num_inputs(attrs) : count_names(op->inputs);
}

int mx_op_num_outputs(const mx_op *op, const void *attrs) {
    return op->num_outputs ? op->num_outputs(attrs) : op->outputs[0] ? count_names(op->outputs) : 1;
}

int mx_op_num_visible(const mx_op *op, const void *attrs) {
    return op->num_visible ? op->num_visible(attrs) : mx_op_num_outputs(op, attrs);
}

mx_status mx_op_check_num_inputs(const mx_op *op, const void *attrs, int count) {
    const int expected = mx_op_num_inputs(op, attrs);
    if (expected == MX_ANY_COUNT)
        return count > 0 ? MX_OK : mx_fail(MX_ERR_ARGUMENT, "expected at least 1 input, got 0");
    if (count == expected) return MX_OK;
    mx_error_set("expected %d input%s", expected, expected == 1 ? "" : "s");
    for (int i = 0; i < expected; i++)
        mx_error_append("%s%s%s", i ? ", " : " (", mx_op_input_name(op, attrs, i).text, i + 1 == expected ? ")" : "");
    mx_error_append(", got %d", count);
    return MX_ERR_ARGUMENT;
}

static mx_port_name port_name(const char *const *names, bool numbered, const char *stem, int position) {
    mx_port_name name;
    if (numbered)
        snprintf(name.text, sizeof name.text, "%s%d", stem, position);
    else
        snprintf(name.text, sizeof name.text, "%s", position < count_names(names) ? names[position] : stem);
    return name;
}

static mx_port_name described_port_name(const char *const *names, const char *stem, int position) {
    return port_name((const char *[]){NULL}, !names, names ? names[position] : stem, position);
}

mx_port_name mx_op_input_name(const mx_op *op, const void *attrs, int position) {
    if (op->dynamic) {
        const bool is_named = mx_op_description(op) && position < mx_op_num_inputs(op, attrs);
        return described_port_name(is_named ? op->dynamic->inputs : NULL, "arg", position);
    }
    return port_name(op->inputs, mx_op_num_inputs(op, attrs) == MX_ANY_COUNT, "arg", position);
}

mx_port_name mx_op_output_name(const mx_op *op, const void *attrs, int position) {
    if (mx_op_description(op)) return described_port_name(op->dynamic->outputs, "output", position);
    return port_name(op->outputs, !op->outputs[0] && mx_op_num_outputs(op, attrs) > 1, "output", position);
}

void mx_op_default_attrs(const mx_op *op, void *attrs) {
    memset(attrs, 0, op->attrs_size);
    if (op->dynamic && op->attrs_size) *(mx_dynamic **)attrs = op->dynamic;
    for (const mx_attr *attr = op->schema; attr && attr->name; attr++)
        if (attr->preset) (void)mx_attr_set_text(attr, attrs, attr->preset); /* A C test parses every preset. */
}

/* MXNet, NumPy and PyTorch disagree on these, also among their own functions. */
static bool means_axis(const char *name) {
    return strcmp(name, "axis") == 0 || strcmp(name, "axes") == 0 || strcmp(name, "dim") == 0 ||
           strcmp(name, "dims") == 0;
}

mx_status mx_op_find_attr(const mx_op *op, const char *name, const mx_attr **attr) {
    for (const mx_attr *known = op->schema; known && known->name; known++) {
        if (!same_name(known->name, name)) continue;
        *attr = known;
        return MX_OK;
    }
    mx_suggestion suggestion = {.wrong = name};
    for (const mx_attr *known = op->schema; known && known->name; known++)
        mx_suggestion_offer(&suggestion, known->name);
    for (const mx_attr *known = op->schema; means_axis(name) && known && known->name; known++)
        if (means_axis(known->name)) suggestion.nearest = known->name;
    mx_error_set("unknown attribute '%.80s'", name);
    mx_suggestion_append(&suggestion);
    for (const mx_attr *known = op->schema; !suggestion.nearest && known && known->name; known++)
        mx_error_append("%s%s", known == op->schema ? "; it takes " : ", ", known->name);
    return MX_ERR_ARGUMENT;
}

mx_status mx_op_check_required(const mx_op *op, mx_mask given) {
    for (const mx_attr *attr = op->schema; attr && attr->name; attr++)
        if (!attr->preset && !mx_mask_has(given, (int)(attr - op->schema)))
            return mx_fail(MX_ERR_ARGUMENT, "attribute '%s' (%s) is required", attr->name,
                           mx_attr_kind_name(attr->kind));
    return MX_OK;
}

mx_status mx_op_infer_shape(const mx_shapes *s) {
    if (!s->op->infer_shape) return mx_op_is_composite(s->op) ? mx_infer_composite_shape(s) : mx_infer_same_shape(s);
    MX_TRY(s->op->infer_shape(s));
    for (int i = 0; i < s->num_in; i++) MX_TRY(mx_shape_check_size(&s->in[i]));
    for (int i = 0; i < s->num_out; i++) MX_TRY(mx_shape_check_size(&s->out[i]));
    return MX_OK;
}

mx_status mx_op_infer_dtype(const mx_types *t) {
    return t->op->infer_dtype ? t->op->infer_dtype(t) : mx_infer_same_dtype(t);
}
