/* The operators that gather along one axis. */
#pragma once

#include "ops/index/gather.h"

/* Taking whole slices by their positions along an axis. */

typedef struct mx_take_attrs {
    int64_t axis;
    mx_index_mode mode;
} mx_take_attrs;

typedef struct mx_embedding_attrs {
    int64_t input_dim, output_dim;
    mx_dtype dtype;
    bool sparse_grad, strict;
} mx_embedding_attrs;

extern const mx_attr mx_embedding_schema[];
extern const mx_op mx_op_take, mx_op_embedding, mx_op_sparse_embedding;

/* Whether it is an embedding whose gradient is row_sparse. `op` may be NULL. */
bool mx_asks_for_sparse_grad(const mx_op *op, const void *attrs);

#define MX_STRICT_FIELD(type) \
    MX_FIELD(type, strict, BOOL), .preset = "False", .extension = true, .doc = "Makes an index out of range an error."

/* Picking single elements along an axis, with an index for each. */

typedef struct mx_pick_attrs {
    int64_t axis;
    bool keepdims, strict;
    mx_index_mode mode;
} mx_pick_attrs;

extern const mx_op mx_op_pick;

/* (gradient, like, indices), with an int64_t axis for attributes; MX_NONE reads `like` as a vector. Adds each element
 * of the gradient at the position along the axis that its index names. */
extern const mx_op mx_op_backward_take_along;
