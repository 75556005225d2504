/* The operators that C has registered: a list that only grows, so that reading it takes no lock. */
#include <pthread.h>
#include <string.h>

#include "autograd/custom/custom.h"

typedef struct registered {
    mx_custom_op definition;
    _Atomic(struct registered *) next;
} registered;

static _Atomic(registered *) first;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

const mx_custom_op *mx_registered_op_at(int position) {
    const registered *at = first;
    while (at && position--) at = at->next;
    return at ? &at->definition : NULL;
}

const mx_custom_op *mx_registered_op(const char *name) {
    for (const registered *at = first; at; at = at->next)
        if (strcmp(at->definition.name, name) == 0) return &at->definition;
    return NULL;
}

static int count_attributes(const mx_custom_op *op) {
    int count = 0;
    while (op->attributes && op->attributes[count].name) count++;
    return count;
}

static mx_status complete(const mx_custom_op *given, mx_custom_op *op) {
    static const char *const data[] = {"data", NULL}, *const output[] = {"output", NULL};
    if (!given || given->size != sizeof *given)
        return mx_fail(MX_ERR_UNSUPPORTED, "expected a descriptor whose size is %zu, as in version %s", sizeof *given,
                       mx_version());
    *op = *given;
    if (!op->name || !op->forward) return mx_fail(MX_ERR_ARGUMENT, "expected a name and a forward hook");
    if (mx_op_lookup(op->name) || mx_registered_op(op->name))
        return mx_fail(MX_ERR_ARGUMENT, "there is an operator '%.80s' already", op->name);
    if (count_attributes(op) > MX_MAX_ATTRS)
        return mx_fail(MX_ERR_ARGUMENT, "expected at most %d attributes, got %d", MX_MAX_ATTRS, count_attributes(op));
    if (!op->arguments) op->arguments = data;
    if (!op->outputs) op->outputs = output;
    return mx_custom_check(op);
}

static mx_status append(const mx_custom_op *given) {
    mx_custom_op op;
    MX_TRY(complete(given, &op));
    registered *added = mx_alloc_aligned(sizeof *added);
    if (!added) return MX_ERR_MEMORY;
    *added = (registered){op, NULL};
    _Atomic(registered *) *end = &first;
    for (registered *at = first; at; at = at->next) end = &at->next;
    *end = added;
    return MX_OK;
}

mx_status mx_register_op(const mx_custom_op *op) {
    pthread_mutex_lock(&lock);
    const mx_status status = append(op);
    pthread_mutex_unlock(&lock);
    if (status != MX_OK) mx_error_prepend("mx_register_op: ");
    return status;
}

/* A schema of the names alone gives the usual messages. */
mx_status mx_registered_op_create(const mx_custom_op *definition, const char *const *attributes, const mx_op **out) {
    mx_attr schema[MX_MAX_ATTRS + 1] = {0};
    const char *values[MX_MAX_ATTRS + 1] = {0}, *pairs[2 * MX_MAX_ATTRS + 1] = {0};
    for (int i = 0; i < count_attributes(definition); i++) {
        values[i] = definition->attributes[i].preset;
        schema[i] = (mx_attr){.name = definition->attributes[i].name, .preset = values[i]};
    }
    const mx_op named = {.schema = schema};
    mx_mask given = 0;
    for (const char **next = pairs; attributes && *attributes; attributes += 2) {
        const mx_attr *attr;
        if (!attributes[1]) return mx_fail(MX_ERR_ARGUMENT, "attribute '%.80s' has no value", attributes[0]);
        if (strcmp(attributes[0], "op_type") == 0) continue;
        MX_TRY(mx_op_find_attr(&named, attributes[0], &attr));
        if (given & MX_AT(attr - schema)) return mx_fail(MX_ERR_ARGUMENT, "attribute '%s' is given twice", attr->name);
        given |= MX_AT(attr - schema);
        *next++ = attr->name;
        *next++ = values[attr - schema] = attributes[1];
    }
    MX_TRY(mx_op_check_required(&named, given));
    return mx_custom_create(&(mx_custom_request){.definition = definition, .attributes = pairs, .values = values}, out);
}
