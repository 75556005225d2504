/* Operators that take their result's shape or dtype from another array, whose elements they never read. A gradient
 * rule sees no shapes, so every family's rules call these, and they are declared below the families that define
 * them. */
#pragma once

#include "ops/core/op.h"

extern const mx_op mx_op_zeros_like, mx_op_ones_like;

/* (like), with an mx_number for attributes: that number as an array of no dimensions, in the dtype of `like`. */
extern const mx_op mx_op_scalar_like;

/* (data, like), with NULL for attributes: a view of `data` in the shape of `like`. */
extern const mx_op mx_op_reshape_like;

/* (data, like): data repeated to the shape of `like` by NumPy's rule; a view if nothing repeats. */
extern const mx_op mx_op_expand_like;

/* (data, like): undoes broadcasting, by summing data down to the shape of `like`; a view if there is nothing to sum. */
extern const mx_op mx_op_sum_like;
