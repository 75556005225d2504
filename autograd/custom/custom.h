/* Custom operators. Each use of one, with its attributes, gets a descriptor that calls its hooks. */
#pragma once

#include "autograd/control/subgraph.h"
#include "mx/custom.h"
#include "ops/core/dynamic.h"

/* The kind, as the registry lists it. It cannot run itself. */
extern const mx_op mx_op_custom;

typedef struct mx_custom_request {
    const mx_custom_op *definition; /* With its lists spelt out. Its names are copied; `attributes` is not read. */
    const char *const *attributes;  /* As they were given, without op_type: names and values in turn, and then NULL. */
    const char *const *values;      /* For the hooks, and then NULL. */
    /* If it has a graph, that takes the place of `backward`. Its sources count the arguments, the auxiliary states, the
     * outputs and the gradients of the visible ones. `targets` has the argument that each head is the gradient of. */
    mx_subgraph gradient;
    const int *targets;
    void (*release)(void *context); /* Called at the end, and also if creating fails. May be NULL. */
} mx_custom_request;

/* The caller owns a reference to *out. */
mx_status mx_custom_create(const mx_custom_request *request, const mx_op **out);

/* Checks the names and the counts. */
mx_status mx_custom_check(const mx_custom_op *definition);

/* What C has registered, with its lists spelt out: by position, or by name. NULL if there is no such thing. */
const mx_custom_op *mx_registered_op_at(int position);
const mx_custom_op *mx_registered_op(const char *name);

/* `attributes` is as in a request, but may be NULL and may hold op_type. */
mx_status mx_registered_op_create(const mx_custom_op *definition, const char *const *attributes, const mx_op **out);

/* A built-in or registered operator with its attributes, from a host's text. */
typedef struct mx_parsed_op {
    const mx_op *op;
    mx_attrs attrs;
    mx_mask given;
} mx_parsed_op;

/* `pairs` is as mx_invoke takes it. On success the caller releases parsed->op. */
mx_status mx_parse_op(const char *name, const char *const *pairs, mx_parsed_op *parsed);

/* Only the attributes, by the schema of the descriptor that `parsed` has. */
mx_status mx_parse_attrs(const char *const *pairs, mx_parsed_op *parsed);

/* Where a graph file's Custom nodes are looked for, before those of C. `create` leaves *out NULL for an unknown type.
 */
typedef struct mx_custom_source {
    mx_status (*create)(void *context, const char *type, const char *const *attributes, const mx_op **out);
    void *context;
} mx_custom_source;
