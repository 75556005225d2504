/* Shorthand for the rules that write attention in simpler operators, beside those of ops/elementwise/rules.h. */
#pragma once

#include "ops/elementwise/rules.h"
#include "ops/product/product.h"
#include "ops/reduce/reduce.h"
#include "ops/shape/reshape.h"
#include "ops/shape/slice.h"

extern const mx_op mx_op_arange_like, mx_op_div_sqrt_dim;

/* Reshape's codes: keep an axis, join two, and split one into the next two. */
enum { KEEP = 0, JOIN = -3, SPLIT = -4 };

#define RESHAPED(x, ...)       \
    MX_APPLY(builder, reshape, \
             (&(mx_reshape_attrs){.shape = {sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}}}), x)
#define SWAPPED(x, a, b) MX_APPLY(builder, swap_axis, (&(mx_swap_attrs){a, b}), x)
#define WITH_AXIS(x, axis) MX_APPLY(builder, expand_dims, &(mx_axis_attrs){axis}, x)
#define SLICED(x, axis, begin, end) MX_APPLY(builder, slice_axis, (&(mx_slice_axis_attrs){axis, begin, end}), x)
#define PICKED(x, axis, position) SLICED(x, axis, position, (position) + 1)
#define CAST(x, dtype) MX_APPLY(builder, cast, &(mx_cast_attrs){dtype}, x)
#define SCALED(x) OF(div_sqrt_dim, x)

/* Products of stacks of matrices: a b, a^T b and a b^T. */
#define PRODUCT(a, ta, b, tb) \
    MX_APPLY(builder, batch_dot, (&(mx_dot_attrs){.transpose_a = (ta), .transpose_b = (tb)}), a, b)
#define DOT(a, b) PRODUCT(a, false, b, false)
#define T_DOT(a, b) PRODUCT(a, true, b, false)
#define DOT_T(a, b) PRODUCT(a, false, b, true)

/* 0, 1 and so on, for as far as an axis of x goes. */
static inline mx_value mx_b_steps(mx_builder *builder, mx_value x, int64_t axis, mx_dtype dtype) {
    return OF(arange_like, CAST(MX_APPLY(builder, sum, (&(mx_reduce_attrs){{1, {axis}}, .exclude = true}), x), dtype));
}

static inline mx_value mx_b_count(mx_builder *builder, mx_value steps) {
    return MX_APPLY(builder, sum, &MX_ALONG(0), OF(ones_like, steps));
}
