#pragma once

#include "ops/core/dynamic.h"
#include "ops/core/registry.h"

/* An operator with its attributes, from a host's text. */
typedef struct mx_parsed_op {
    const mx_op *op;
    mx_attrs attrs;
    mx_mask given;
} mx_parsed_op;

/* `pairs` is as mx_invoke takes it. On success the caller releases parsed->op. */
mx_status mx_parse_op(const char *name, const char *const *pairs, mx_parsed_op *parsed);
