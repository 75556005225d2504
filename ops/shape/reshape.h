/* Operators that give the same elements another shape. */
#pragma once

#include "ops/core/like.h"
#include "ops/core/op.h"

typedef struct mx_reshape_attrs {
    mx_ints shape, target_shape;
    bool reverse, keep_highest;
} mx_reshape_attrs;

extern const mx_op mx_op_reshape, mx_op_flatten;

/* Attributes of expand_dims, and of the other operators that take one axis and nothing else. */
typedef struct mx_axis_attrs {
    int64_t axis;
} mx_axis_attrs;

extern const mx_op mx_op_expand_dims;

mx_grad_rule mx_reshape_grad;

#define MX_RESHAPES                                                                                         \
    .family = "shape", .flags = MX_OP_VIEW, .in_place = MX_AT(0), .dtypes = MX_ALL_DTYPES, MX_COPY_KERNELS, \
    .grad = mx_reshape_grad

/* Operators that reorder axes. */

/* Its attributes are an mx_ints: for each axis of the result, the input's axis. None reverses them. */
extern const mx_op mx_op_transpose;

typedef struct mx_swap_attrs {
    int64_t dim1, dim2;
} mx_swap_attrs;

extern const mx_op mx_op_swap_axis;
