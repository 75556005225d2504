/* Arrays of one value, made from nothing. */
#pragma once

#include "ops/core/op.h"

typedef struct mx_constant_attrs {
    mx_ints shape; /* With no items, the output's. A dimension of -1 is the output's too. */
    mx_dtype dtype;
    mx_number value; /* Of _full. */
} mx_constant_attrs;

extern const mx_op mx_op_zeros, mx_op_ones, mx_op_full;

/* For a rule: `count` int64 values that start at 0 and rise by `step`, which is positive. */
mx_value mx_b_arange(mx_builder *b, int64_t count, int64_t step);

#define MX_DTYPE_FIELD(type) MX_FIELD(type, dtype, DTYPE), .preset = "float32", .doc = "The dtype of the result."
