#include "ops/core/like.h"

#include "ops/elementwise/broadcast.h"
#include "ops/reduce/engine.h"

static mx_status sum_like_kernel(const mx_call *call) {
    const mx_shape *from = &call->in[0].shape, *to = &call->out[0].shape;
    const int added = from->rank - to->rank;
    mx_reduction sum = {.fold = MX_FOLD_SUM};
    for (int axis = 0; axis < from->rank; axis++)
        if (axis < added || to->dims[axis - added] == 1) sum.axes |= 1U << axis;
    return mx_reduce_on(call, sum, &call->out[0], &call->in[0], call->workspace);
}

static void sum_like_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = MX_APPLY(builder, expand_like, NULL, g->dy[0], g->in[0]);
}

MX_OP(sum_like) = {
    .name = "_sum_like",
    .family = "reduce",
    .doc = "Sums the axes along which another array was broadcast.",
    .flags = MX_OP_INTERNAL | MX_OP_VIEW,
    .inputs = {"data", "like"},
    .shape_inputs = MX_AT(1),
    .infer_shape = mx_infer_shape_of_last,
    .dtypes = MX_ALL_DTYPES,
    .layout_inputs = MX_AT(0),
    MX_REDUCES_ON_ANY_DEVICE(sum_like_kernel),
    .gpu_dtypes = MX_FLOATS | MX_DTYPE_BIT(MX_INT64),
    .grad = sum_like_grad,
};
