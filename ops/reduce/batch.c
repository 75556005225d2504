/* Reductions under vmap. */
#include <string.h>

#include "ops/core/batching.h"
#include "ops/reduce/reduce.h"

/* The members' rows are joined where they are not reduced together, which keeps images channels-last. */
mx_shape mx_batch_reduced_axes(const mx_batching *v, const mx_shape *shape, mx_reduce_attrs *attrs) {
    mx_axes axes = 0;
    (void)mx_reduce_axes(attrs, shape->rank, &axes); /* The call has been through inference. */
    if (shape->rank && shape->dims[0] == 1) axes &= ~1U;
    const mx_shape batched = !axes      ? MX_SHAPE(v->size * mx_shape_size(shape), 1)
                             : axes & 1 ? mx_stacked(v, shape)
                                        : mx_folded(v, shape);
    axes = !axes ? 1U << 1 : axes << (axes & 1);
    attrs->axis = (mx_ints){0};
    attrs->exclude = false;
    for (int axis = 0; axis < batched.rank; axis++)
        if (axes >> axis & 1) attrs->axis.at[attrs->axis.count++] = axis;
    return batched;
}

void mx_batch_reduction(mx_builder *b, const mx_batching *v, mx_value *out) {
    mx_attrs attrs;
    memcpy(&attrs, v->attrs, v->op->attrs_size);
    v->as[0] = mx_batch_reduced_axes(v, &v->shapes[0], (mx_reduce_attrs *)&attrs);
    mx_b_call_as(b, v, v->op, &attrs, out);
}

void mx_batch_spread(mx_builder *b, const mx_batching *v, mx_value *out) {
    mx_reduce_attrs attrs;
    mx_axes axes = 0;
    memcpy(&attrs, v->attrs, sizeof attrs);
    v->as[1] = mx_batch_reduced_axes(v, &v->shapes[1], &attrs);
    (void)mx_reduce_axes(&attrs, v->as[1].rank, &axes);
    v->as[0] = mx_reduced_shape(&v->as[1], axes, attrs.keepdims);
    mx_b_call_as(b, v, v->op, &attrs, out);
}
