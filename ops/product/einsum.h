/* NumPy's products, for other operators' rules. Their operands share a dtype, which may be an integer. */
#pragma once

#include "ops/core/op.h"

/* An operator's schema lists the fields that apply to it. */
typedef struct mx_product_attrs {
    char subscripts[MX_MAX_TEXT];
    mx_ints a_axes_summed, b_axes_summed;
    int64_t axes;
} mx_product_attrs;

extern const mx_op mx_op_einsum, mx_op_tensordot, mx_op_tensordot_int_axes;
extern const mx_op mx_op_matmul, mx_op_np_dot; /* These have no attributes. */
