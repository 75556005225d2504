#include "ops/core/like.h"

#include "ops/core/axes.h"
#include "ops/core/batching.h"
#include "ops/core/registry.h"
#include "ops/elementwise/broadcast.h"
#include "ops/reduce/engine.h"

static const mx_attr sum_like_schema[] = {
    {.name = "as_vector",
     .kind = MX_ATTR_BOOL,
     .preset = "False",
     .doc = "`like` was broadcast as a vector, whatever its shape."},
    {0},
};

/* The shape in which `like` was broadcast. */
static mx_shape as_broadcast(const void *attrs, const mx_shape *like) {
    return attrs && *(const bool *)attrs ? MX_SHAPE(mx_shape_size(like)) : *like;
}

static mx_status sum_like_kernel(const mx_call *call) {
    const mx_shape like = as_broadcast(call->attrs, &call->out[0].shape), *from = &call->in[0].shape, *to = &like;
    const int added = from->rank - to->rank;
    mx_reduction sum = {.fold = MX_FOLD_SUM};
    for (int axis = 0; axis < from->rank; axis++)
        if (axis < added || to->dims[axis - added] == 1) sum.axes |= 1U << axis;
    return mx_reduce_on(call, sum, &call->out[0], &call->in[0], call->workspace);
}

static void sum_like_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    mx_value dy = g->dy[0];
    if (g->attrs && *(const bool *)g->attrs)
        dy = mx_b_apply(builder, mx_op_lookup("_np_reshape"), &(mx_ints){1, {-1}}, &dy, 1);
    dx[0] = MX_APPLY(builder, expand_like, NULL, dy, g->in[0]);
}

/* Rows that are not summed together are joined, which keeps images channels-last. */
static void sum_like_batch(mx_builder *b, const mx_batching *v, mx_value *out) {
    const mx_shape *data = &v->shapes[0], own = as_broadcast(v->attrs, &v->shapes[1]);
    v->as[0] = mx_stacked(v, data);
    v->as[1] = mx_stacked_to_rank(v, &own, data->rank);
    if (data->rank && v->as[1].dims[1] == data->dims[0]) {
        const mx_shape like = mx_shape_without(&v->as[1], 0);
        v->as[0] = mx_folded(v, data);
        v->as[1] = mx_folded(v, &like);
    }
    mx_b_call_as(b, v, v->op, &(bool){false}, out);
}

MX_OP(sum_like) = {
    .name = "_sum_like",
    .family = "reduce",
    .doc = "Sums the axes along which another array was broadcast.",
    .flags = MX_OP_INTERNAL | MX_OP_VIEW,
    MX_SCHEMA(bool, sum_like_schema),
    .inputs = {"data", "like"},
    .shape_inputs = MX_AT(1),
    .infer_shape = mx_infer_shape_of_last,
    .dtypes = MX_ALL_DTYPES,
    .layout_inputs = MX_AT(0),
    MX_REDUCES_ON_ANY_DEVICE(sum_like_kernel),
    .gpu_dtypes = MX_FLOATS | MX_DTYPE_BIT(MX_INT64),
    .grad = sum_like_grad,
    .batch = sum_like_batch,
};
