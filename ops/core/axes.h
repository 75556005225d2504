/* Shape arithmetic that the operators which move and pick elements share. */
#pragma once

#include "ops/core/op.h"

/* Fails if the shape is full already. */
mx_status mx_shape_insert(mx_shape *shape, int axis, int64_t dim);
mx_shape mx_shape_without(const mx_shape *shape, int axis);

/* Adds the axes of `from`, from `begin` up to `end`. */
mx_status mx_shape_append(mx_shape *shape, const mx_shape *from, int begin, int end);

/* Resolves a list of distinct axes into a set. */
mx_status mx_axes_mask(const mx_ints *axes, int rank, mx_mask *mask);

/* *dim = *dim * factor + extra, unless it is unknown. Fails if that is negative or absurd. */
mx_status mx_dim_grow(int64_t *dim, int64_t factor, int64_t extra);

/* Reads an attribute as a shape in which -1 is unknown. */
mx_status mx_shape_from_ints(const mx_ints *dims, mx_shape *shape);

/* mx_shape_split, where an axis of MX_NONE reads the array as a vector. */
static inline mx_axis_split mx_split_or_flat(const mx_shape *shape, int64_t axis) {
    return axis == MX_NONE ? (mx_axis_split){1, mx_shape_size(shape), 1} : mx_shape_split(shape, axis);
}
