/* What batching rules need in order to move the axis of members: see ops/core/batching.h. */
#pragma once

#include "ops/core/batching.h"
#include "ops/shape/slice.h"

/* Reads `x` as (outer, first, second, inner), and exchanges the two in the middle. If either is 1, it does nothing. */
mx_value mx_b_exchanged(mx_builder *b, mx_value x, int64_t outer, int64_t first, int64_t second, int64_t inner);

/* An input as (outer, members, inner), and a result from that order back to the usual one. */
mx_value mx_b_members_inside(mx_builder *b, const mx_batching *v, int input, int64_t outer, mx_shape shape);
mx_value mx_b_members_outside(mx_builder *b, const mx_batching *v, mx_value x, int output, int64_t outer);

/* The slice of stacked wholes that holds each member's part, for an operator whose variant is an mx_cut. */
mx_slice_attrs mx_stacked_cut(const mx_op *op, const void *attrs, const mx_shape *whole, const mx_shape *part);
extern const mx_op mx_op_backward_slice;
