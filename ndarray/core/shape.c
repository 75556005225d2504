#include "ndarray/core/shape.h"

#include <inttypes.h>
#include <stdio.h>

#include "ndarray/base/error.h"

mx_shape mx_shape_of_rank(int rank) {
    mx_shape shape = {.rank = rank};
    for (int axis = 0; axis < rank; axis++) shape.dims[axis] = MX_UNKNOWN;
    return shape;
}

mx_status mx_shape_make(const int64_t *dims, int64_t rank, mx_shape *shape) {
    if (rank < 0 || rank > MX_MAX_RANK)
        return mx_fail(MX_ERR_SHAPE, "expected at most %d dimensions, got %" PRId64, MX_MAX_RANK, rank);
    mx_shape made = {.rank = (int)rank};
    for (int axis = 0; axis < rank; axis++) {
        if (dims[axis] < 0) return mx_fail(MX_ERR_SHAPE, "expected dimensions of 0 or more, got %" PRId64, dims[axis]);
        made.dims[axis] = dims[axis];
    }
    MX_TRY(mx_shape_check_size(&made));
    *shape = made;
    return MX_OK;
}

mx_status mx_shape_check_size(const mx_shape *shape) {
    int64_t size = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        const int64_t dim = shape->dims[axis];
        if (dim < MX_UNKNOWN) return mx_fail(MX_ERR_SHAPE, "expected dimensions of 0 or more, got %" PRId64, dim);
        if (dim > 0 && (__builtin_mul_overflow(size, dim, &size) || size >= MX_MAX_ELEMENTS))
            return mx_fail(MX_ERR_SHAPE, "shape %s is too large: the limit is 2^56 elements", MX_SHAPE_TEXT(shape));
    }
    return MX_OK;
}

mx_status mx_shape_unify(mx_shape *a, mx_shape *b) {
    mx_shape merged = mx_shape_has_rank(a) ? *a : *b;
    bool fits = !mx_shape_has_rank(b) || merged.rank == b->rank;
    for (int axis = 0; fits && axis < b->rank; axis++) {
        if (merged.dims[axis] == MX_UNKNOWN) merged.dims[axis] = b->dims[axis];
        fits = b->dims[axis] == MX_UNKNOWN || b->dims[axis] == merged.dims[axis];
    }
    if (!fits) return mx_fail(MX_ERR_SHAPE, "shapes %s and %s differ", MX_SHAPE_TEXT(a), MX_SHAPE_TEXT(b));
    *a = merged;
    *b = merged;
    return MX_OK;
}

mx_status mx_axis_resolve(int64_t axis, int rank, int *resolved) {
    if (axis < -rank || axis >= rank)
        return mx_fail(MX_ERR_ARGUMENT, "axis %" PRId64 " is out of range for %d dimensions (axes count from 0)", axis,
                       rank);
    *resolved = (int)(axis < 0 ? axis + rank : axis);
    return MX_OK;
}

mx_axis_split mx_shape_split(const mx_shape *shape, int64_t axis) {
    const int at = (int)(axis < 0 ? axis + shape->rank : axis);
    return (mx_axis_split){mx_shape_span(shape, 0, at), shape->dims[at], mx_shape_span(shape, at + 1, shape->rank)};
}

mx_shape_name mx_shape_format(const mx_shape *shape) {
    if (!mx_shape_has_rank(shape)) return (mx_shape_name){"?"};
    mx_shape_name name = {"("};
    size_t length = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        char dim[24] = "?";
        if (shape->dims[axis] != MX_UNKNOWN) snprintf(dim, sizeof dim, "%" PRId64, shape->dims[axis]);
        length += (size_t)snprintf(name.text + length, sizeof name.text - length, "%s%s", axis ? ", " : "", dim);
    }
    name.text[length] = ')';
    return name;
}
