/* Finding an operator, built in or registered, and its attributes, from a host's text. */
#include <string.h>

#include "autograd/custom/custom.h"
#include "ops/core/registry.h"

mx_status mx_parse_attrs(const char *const *pairs, mx_parsed_op *parsed) {
    const mx_op *op = parsed->op;
    mx_op_default_attrs(op, &parsed->attrs);
    parsed->given = 0;
    for (; pairs && pairs[0]; pairs += 2) {
        const mx_attr *attr;
        MX_TRY(mx_op_find_attr(op, pairs[0], &attr));
        if (!pairs[1]) return mx_fail(MX_ERR_ARGUMENT, "attribute '%s' has no value", attr->name);
        MX_TRY(mx_attr_set_text(attr, &parsed->attrs, pairs[1]));
        parsed->given |= MX_AT(attr - op->schema);
    }
    return mx_op_check_required(op, parsed->given);
}

static mx_status parse_custom(const char *type, const char *const *pairs, mx_parsed_op *parsed) {
    if (!mx_registered_op(type)) return mx_fail(MX_ERR_ARGUMENT, "no operator '%.80s' is registered", type);
    MX_TRY(mx_registered_op_create(mx_registered_op(type), pairs, &parsed->op));
    return mx_parse_attrs(NULL, parsed);
}

mx_status mx_parse_op(const char *name, const char *const *pairs, mx_parsed_op *parsed) {
    const char *type = mx_registered_op(name) ? name : NULL;
    if (!type) MX_TRY(mx_op_find(name, &parsed->op));
    for (const char *const *pair = pairs; !type && parsed->op == &mx_op_custom && pair && pair[0] && pair[1]; pair += 2)
        if (strcmp(pair[0], "op_type") == 0) type = pair[1];
    const mx_status status = type ? parse_custom(type, pairs, parsed) : mx_parse_attrs(pairs, parsed);
    if (status != MX_OK) mx_error_prepend("%s: ", name);
    return status;
}
