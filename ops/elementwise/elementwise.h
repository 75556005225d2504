/* The elementwise operators and formulas, for other operators to build on. */
#pragma once

#include "ops/core/op.h"
#include "ops/elementwise/formula.h"

/* mx_op_relu and mx_formula_relu, and so on. */
#define UNARY(id, ...)             \
    extern const mx_op mx_op_##id; \
    extern const mx_formula mx_formula_##id;
#include "ops/elementwise/unary.def"
#undef UNARY

/* mx_formula_sub, mx_op_elemwise_sub, mx_op_broadcast_sub, mx_op_sub_scalar and mx_op_scalar_sub, and so on. */
#define BINARY(id, ...) extern const mx_formula mx_formula_##id;
#define SAME_SHAPE(id, ...) extern const mx_op mx_op_elemwise_##id;
#define BROADCAST(id, ...) extern const mx_op mx_op_broadcast_##id;
#define SCALAR_B(id, ...) extern const mx_op mx_op_##id##_scalar;
#define SCALAR_A(id, ...) extern const mx_op mx_op_scalar_##id;
#include "ops/elementwise/binary.def"
#undef BINARY
#undef SAME_SHAPE
#undef BROADCAST
#undef SCALAR_B
#undef SCALAR_A

typedef struct mx_scalar_attrs {
    mx_number scalar;
    bool is_int; /* If not, an integer array gives float64. */
} mx_scalar_attrs;

typedef struct mx_cast_attrs {
    mx_dtype dtype;
} mx_cast_attrs;

extern const mx_op mx_op_copy, mx_op_block_grad, mx_op_cast, mx_op_add_n, mx_op_copyto;
extern const mx_op mx_op_store; /* (target, value), which mutates the target. */
extern const mx_op mx_op_cross_device_copy;
extern const mx_op mx_op_cast_like; /* (data, like): data in the dtype of `like`; a view if it has it already. */

/* The value that a number has beside an array of this dtype. */
mx_number mx_scalar_for(mx_number number, mx_dtype dtype);

/* The kernel and the rule of an operator with a `pointwise` hook, and that hook where the variant is the formula. */
mx_status mx_pointwise_kernel(const mx_call *call);
mx_status mx_pointwise_gpu(const mx_call *call);
#define MX_POINTWISE_KERNELS .cpu = mx_pointwise_kernel, .gpu = mx_pointwise_gpu, .dtypes = MX_ALL_DTYPES
mx_grad_rule mx_pointwise_grad;
mx_pointwise mx_formula_of_variant(const mx_op *op, const void *attrs);

/* The part of a descriptor that every elementwise operator shares. */
#define MX_ELEMENTWISE .in_place = MX_EVERY, .layout_inputs = MX_EVERY, .layout_outputs = MX_EVERY

/* Operators that choose each element from among several. */

typedef struct mx_clip_attrs {
    mx_number a_min, a_max;
} mx_clip_attrs;

extern const mx_op mx_op_clip, mx_op_where, mx_op_broadcast_where;

/* The gamma function and its relatives, for densities and samplers to build on. */

/* log |gamma(x)|. Unlike lgamma, it writes to no global. */
double mx_log_gamma(double x);

/* The derivatives of gammaln. With NULL for attributes, the first: the digamma function. */
extern const mx_op mx_op_polygamma;
