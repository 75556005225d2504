#include "ops/elementwise/rules.h"
#include "ops/reduce/reduce.h"

static const mx_attr moments_schema[] = {
    {.name = "axes",
     .offset = offsetof(mx_reduce_attrs, axis),
     .kind = MX_ATTR_INTS,
     .preset = "None",
     .doc = "The axes to reduce; by default all."},
    {MX_FIELD(mx_reduce_attrs, keepdims, BOOL), .preset = "False", .doc = "Leaves reduced axes in, with length 1."},
    {0},
};

static int moments_outputs(const void *attrs) { return 2; }

static mx_status moments_shape(const mx_shapes *s) { return mx_infer_reduced(s, s->attrs); }

static mx_status moments_kernel(const mx_call *call) {
    const mx_reduction mean = {.fold = MX_FOLD_SUM, .finish = MX_AVERAGED};
    const mx_reduction variance = {.fold = MX_FOLD_SQUARE_SUM, .finish = MX_AVERAGED, .centers = call->out[0].data};
    MX_TRY(mx_reduce_kernel(call, call->attrs, mean, 0));
    return mx_reduce_kernel(call, call->attrs, variance, 1);
}

static void moments_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_value x = g->in[0], deviation = SUB(x, MX_APPLY(builder, keep_dims, g->attrs, g->out[0], x));
    dx[0] = ADD(MX_APPLY(builder, backward_mean, g->attrs, g->dy[0], x),
                CHAIN(deviation, MX_APPLY(builder, backward_mean, g->attrs, TIMES(g->dy[1], 2), x)));
}

MX_OP(moments) = {
    .name = "moments",
    .family = "reduce",
    .doc = "The mean and the biased variance over some axes.",
    MX_SCHEMA(mx_reduce_attrs, moments_schema),
    .inputs = {"data"},
    .num_outputs = moments_outputs,
    .infer_shape = moments_shape,
    .infer_dtype = mx_infer_same_float,
    .layout_inputs = MX_AT(0),
    MX_REDUCES_ON_ANY_DEVICE(moments_kernel),
    .grad = moments_grad,
};
