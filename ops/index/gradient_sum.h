/* Operators for adding up the many gradients of one value. The tape and the Gradient pass both
 * use them, so that a long sum neither stalls in 16 bits nor costs the whole array for each small part. */
#pragma once

#include "ops/core/op.h"

/* (data): in float32 if it is a 16-bit float, and otherwise a view. */
extern const mx_op mx_op_widen;

static inline mx_dtype mx_widened(mx_dtype dtype) {
    return dtype == MX_FLOAT16 || dtype == MX_BFLOAT16 ? MX_FLOAT32 : dtype;
}

/* The gradient of a slice or of gathered rows is a call (grad, like[, indices]) that scatters `grad` among zeros.
 * mx_op_add_part takes (sum, grad[, indices]), and adds what that call would give to a widened, dense sum. In place, it
 * touches only the part. */
extern const mx_op mx_op_add_part;

enum { MX_MAX_SCATTER_ATTRS_BYTES = 3 * sizeof(mx_ints) };

typedef struct mx_add_part_attrs {
    const mx_op *scatter;
    _Alignas(8) char attrs[MX_MAX_SCATTER_ATTRS_BYTES];
} mx_add_part_attrs;

/* Whether a call scatters a part among dense zeros. If so, fills in the attributes that add the part instead. */
bool mx_scatters_part(const mx_op *op, const void *attrs, mx_add_part_attrs *adding);
