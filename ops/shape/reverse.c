#include "ops/core/axes.h"
#include "ops/shape/window.h"

static const mx_attr reverse_schema[] = {
    {.name = "axis", .kind = MX_ATTR_INTS, .is_axis = true, .doc = "The axes to reverse."}, {0}};

static mx_status reverse_shape(const mx_shapes *s) {
    mx_mask reversed;
    MX_TRY(mx_infer_same_shape(s));
    return mx_shape_has_rank(&s->in[0]) ? mx_axes_mask(s->attrs, s->in[0].rank, &reversed) : MX_OK;
}

static mx_status reverse_kernel(const mx_call *call) {
    mx_window to = mx_window_of(&call->out[0]), from = mx_window_of(&call->in[0]);
    mx_mask reversed;
    MX_TRY(mx_axes_mask(call->attrs, from.rank, &reversed));
    for (int axis = 0; axis < from.rank; axis++)
        if (mx_mask_has(reversed, axis)) mx_window_narrow(&from, axis, from.dims[axis] - 1, from.dims[axis], -1);
    return mx_window_move(call, &to, &from);
}

MX_OP(reverse) = {
    .name = "reverse",
    .aliases = {"flip"},
    .doc = "Reverses the order of the elements along some axes.",
    MX_SCHEMA(mx_ints, reverse_schema),
    .inputs = {"data"},
    .infer_shape = reverse_shape,
    MX_MOVES_IN_ANY_LAYOUT,
    MX_ON_ANY_DEVICE(reverse_kernel),
    .grad = mx_self_adjoint_grad,
};
