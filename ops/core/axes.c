#include "ops/core/axes.h"

mx_status mx_shape_insert(mx_shape *shape, int axis, int64_t dim) {
    if (shape->rank == MX_MAX_RANK)
        return mx_fail(MX_ERR_SHAPE, "the result would have more than %d dimensions", MX_MAX_RANK);
    for (int later = shape->rank++; later > axis; later--) shape->dims[later] = shape->dims[later - 1];
    shape->dims[axis] = dim;
    return MX_OK;
}

mx_shape mx_shape_without(const mx_shape *shape, int axis) {
    mx_shape rest = {0};
    for (int other = 0; other < shape->rank; other++)
        if (other != axis) rest.dims[rest.rank++] = shape->dims[other];
    return rest;
}

mx_status mx_shape_append(mx_shape *shape, const mx_shape *from, int begin, int end) {
    for (int axis = begin; axis < end; axis++) MX_TRY(mx_shape_insert(shape, shape->rank, from->dims[axis]));
    return MX_OK;
}

mx_status mx_axes_mask(const mx_ints *axes, int rank, mx_mask *mask) {
    *mask = 0;
    for (int i = 0, axis; i < axes->count; i++) {
        MX_TRY(mx_axis_resolve(axes->at[i], rank, &axis));
        if (mx_mask_has(*mask, axis)) return mx_fail(MX_ERR_ARGUMENT, "axis %d is given twice", axis);
        *mask |= MX_AT(axis);
    }
    return MX_OK;
}

mx_status mx_dim_grow(int64_t *dim, int64_t factor, int64_t extra) {
    int64_t grown;
    if (*dim == MX_UNKNOWN) return MX_OK;
    if (__builtin_mul_overflow(*dim, factor, &grown) || __builtin_add_overflow(grown, extra, &grown) ||
        grown >= MX_MAX_ELEMENTS)
        return mx_fail(MX_ERR_SHAPE, "the result is too large: the limit is 2^56 elements");
    if (grown < 0) return mx_fail(MX_ERR_SHAPE, "expected dimensions of 0 or more, got %" PRId64, grown);
    *dim = grown;
    return MX_OK;
}

mx_status mx_shape_from_ints(const mx_ints *dims, mx_shape *shape) {
    shape->rank = 0;
    for (int axis = 0; axis < dims->count; axis++) MX_TRY(mx_shape_insert(shape, axis, dims->at[axis]));
    return mx_shape_check_size(shape);
}
