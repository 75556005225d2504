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

static mx_status moments_dtype(const mx_types *t) {
    mx_types of_mean = *t;
    of_mean.num_out = 1;
    MX_TRY(mx_expect_output_dtype(t, 0, t->out[1]));
    MX_TRY(mx_infer_promoted(&of_mean, MX_FLOAT32));
    return mx_expect_output_dtype(t, 1, t->out[0]);
}

/* The variance is taken about means in float64: rounded to the result's dtype, they could be off by more than the
 * spread of the data. Gives the engine's scratch. */
static void *carve_means(const mx_call *call, mx_carver *carver, mx_tensor *means) {
    *means = (mx_tensor){mx_carve(carver, mx_tensor_size(call->out), sizeof(double)), call->out->shape, MX_FLOAT64,
                         MX_PLAIN};
    return mx_carve(carver, 1, call->ctx.type == MX_GPU ? mx_reduce_gpu_workspace(call) : 0);
}

static size_t moments_workspace(const mx_call *call) {
    mx_carver carver = {0};
    carve_means(call, &carver, &(mx_tensor){0});
    return carver.used;
}

static mx_status moments_kernel(const mx_call *call) {
    const mx_tensor *in = &call->in[0];
    mx_tensor means;
    void *scratch = carve_means(call, &(mx_carver){.base = call->workspace}, &means);
    mx_axes axes;
    MX_TRY(mx_reduce_axes(call->attrs, in->shape.rank, &axes));
    MX_TRY(mx_reduce_on(call, (mx_reduction){MX_FOLD_SUM, MX_AVERAGED, axes, NULL}, &means, in, scratch));
    MX_TRY(mx_device_assign(call->ctx, &call->out[0], &means));
    return mx_reduce_on(call, (mx_reduction){MX_FOLD_SQUARE_SUM, MX_AVERAGED, axes, means.data}, &call->out[1], in,
                        scratch);
}

static void moments_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_value x = MX_APPLY(builder, cast_like, NULL, g->in[0], g->out[0]);
    const mx_value deviation = SUB(x, MX_APPLY(builder, keep_dims, g->attrs, g->out[0], x));
    const mx_value sum = ADD(MX_APPLY(builder, backward_mean, g->attrs, g->dy[0], x),
                             CHAIN(MX_APPLY(builder, backward_mean, g->attrs, TIMES(g->dy[1], 2), x), deviation));
    dx[0] = MX_APPLY(builder, cast_like, NULL, sum, g->in[0]);
}

MX_OP(moments) = {
    .name = "moments",
    .family = "reduce",
    .autocast = MX_AUTOCAST_FLOAT32,
    .doc = "The mean and the biased variance over some axes.",
    MX_PROMOTES,
    MX_SCHEMA(mx_reduce_attrs, moments_schema),
    .inputs = {"data"},
    .num_outputs = moments_outputs,
    .infer_shape = moments_shape,
    .infer_dtype = moments_dtype,
    .dtypes = MX_ALL_DTYPES,
    .layout_inputs = MX_AT(0),
    .workspace = moments_workspace,
    .gpu_workspace = moments_workspace,
    MX_ON_ANY_DEVICE(moments_kernel),
    .grad = moments_grad,
    .batch = mx_batch_reduction,
};
