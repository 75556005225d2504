#include "ops/shape/batch.h"

#include "ops/shape/reshape.h"

mx_value mx_b_exchanged(mx_builder *b, mx_value x, int64_t outer, int64_t first, int64_t second, int64_t inner) {
    if (first == 1 || second == 1) return x;
    return MX_APPLY(b, swap_axis, (&(mx_swap_attrs){1, 2}), mx_b_shaped(b, x, MX_SHAPE(outer, first, second, inner)));
}

static int64_t inner_of(const mx_shape *shape, int64_t outer) { return outer ? mx_shape_size(shape) / outer : 0; }

mx_value mx_b_members_inside(mx_builder *b, const mx_batching *v, int input, int64_t outer, mx_shape shape) {
    if (mx_mask_has(v->op->shape_inputs, input)) return mx_b_like(b, v->in[input], shape);
    const mx_value stacked = mx_b_input(b, v, input, mx_stacked(v, &v->shapes[input]));
    return mx_b_shaped(b, mx_b_exchanged(b, stacked, 1, v->size, outer, inner_of(&v->shapes[input], outer)), shape);
}

mx_value mx_b_members_outside(mx_builder *b, const mx_batching *v, mx_value x, int output, int64_t outer) {
    return mx_b_exchanged(b, x, 1, outer, v->size, inner_of(&v->out_shapes[output], outer));
}

/* The call has been through inference, so narrowing cannot fail. */
mx_slice_attrs mx_stacked_cut(const mx_op *op, const void *attrs, const mx_shape *whole, const mx_shape *part) {
    mx_region region = mx_region_whole(whole);
    (void)((const mx_cut *)op->variant)->narrow(attrs, part, &region);
    const int count = 1 + whole->rank;
    mx_slice_attrs slice = {{count, {0}}, {count, {MX_NONE}}, {count, {1}}};
    for (int axis = 0; axis < whole->rank; axis++) {
        const int64_t length = region.shape.dims[axis], step = length > 1 ? region.step[axis] : 1;
        const int64_t begin = length ? region.begin[axis] : 0, end = begin + length * step;
        slice.begin.at[1 + axis] = begin;
        slice.end.at[1 + axis] = end < 0 ? MX_NONE : end;
        slice.step.at[1 + axis] = step;
    }
    return slice;
}

void mx_batch_cut(mx_builder *b, const mx_batching *v, mx_value *out) {
    const mx_slice_attrs slice = mx_stacked_cut(v->op, v->attrs, &v->shapes[0], &v->out_shapes[0]);
    out[0] = MX_APPLY(b, slice, &slice, mx_b_input(b, v, 0, mx_stacked(v, &v->shapes[0])));
}

void mx_batch_paste(mx_builder *b, const mx_batching *v, mx_value *out) {
    const mx_slice_attrs slice = mx_stacked_cut(v->op, v->attrs, &v->shapes[1], &v->shapes[0]);
    for (int i = 0; i < v->num_in; i++) v->as[i] = mx_stacked(v, &v->shapes[i]);
    mx_b_call_as(b, v, &mx_op_backward_slice, &slice, out);
}
