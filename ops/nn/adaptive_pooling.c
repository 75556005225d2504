#include "ops/nn/pooling.h"

typedef struct adaptive_attrs {
    mx_ints output_size;
} adaptive_attrs;

static const mx_attr adaptive_schema[] = {
    {MX_FIELD(adaptive_attrs, output_size, INTS), .preset = "()", .bound = MX_POSITIVE,
     .doc = "The height and width of the result, or one number for both; by default 1."},
    {0},
};

static mx_status adaptive_shape(const mx_shapes *s) {
    const mx_ints *size = &((const adaptive_attrs *)s->attrs)->output_size;
    if (size->count > 2)
        return mx_fail(MX_ERR_ARGUMENT, "expected 'output_size' with at most 2 numbers, got %" PRId64, size->count);
    MX_TRY(mx_expect_input(s, 0, mx_shape_of_rank(4)));
    const int64_t *dims = s->in[0].dims, pixels = mx_shape_span(&s->in[0], 2, 4);
    if (pixels == 0 || pixels > INT32_MAX)
        return mx_fail(MX_ERR_SHAPE, "expected images of 1 to 2^31 - 1 pixels, got %s", MX_SHAPE_TEXT(&s->in[0]));
    const int64_t height = size->count ? size->at[0] : 1, width = size->count == 2 ? size->at[1] : height;
    return mx_expect_output(s, 0, MX_SHAPE(dims[0], dims[1], height, width));
}

static mx_pool geometry(const mx_tensor *out, const mx_tensor *in) {
    const int64_t *from = in->shape.dims, *to = out->shape.dims,
                  channels = in->layout == MX_CHANNELS_LAST ? from[1] : 1;
    return (mx_pool){.images = from[0] * from[1] / channels,
                     .channels = channels,
                     .axes = {MX_POOL_NO_AXIS, {.in = from[2], .out = to[2]}, {.in = from[3], .out = to[3]}},
                     .divisor = MX_POOL_BY_INSIDE};
}

static mx_status adaptive_kernel(const mx_call *call) {
    const mx_pool pool = geometry(&call->out[0], &call->in[0]);
    return mx_pool_run(call, MX_POOL_PASS_SUM, &pool, &call->out[0], &call->in[0], NULL);
}

static mx_status backward_adaptive_kernel(const mx_call *call) {
    const mx_pool pool = geometry(&call->in[0], &call->out[0]);
    return mx_pool_run(call, MX_POOL_PASS_SUM_BACKWARD, &pool, &call->in[0], &call->out[0], NULL);
}

extern const mx_op mx_op_adaptive_pooling, mx_op_backward_adaptive_pooling;

static void adaptive_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = MX_APPLY(builder, backward_adaptive_pooling, g->attrs, g->dy[0], g->in[0]);
}

static void backward_adaptive_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = MX_APPLY(builder, adaptive_pooling, g->attrs, g->dy[0]);
}

static int axes_before_pixels(const mx_call *call) { return 2; }

#define ADAPTS                                                                                                         \
    .family = "nn", MX_SCHEMA(adaptive_attrs, adaptive_schema), .layout_inputs = MX_EVERY, .layout_outputs = MX_EVERY, \
    .independent_axes = axes_before_pixels

MX_OP(adaptive_pooling) = {
    .name = "_contrib_AdaptiveAvgPooling2D",
    .doc = "Averages over windows that are sized to give a chosen height and width.",
    ADAPTS,
    .inputs = {"data"},
    .infer_shape = adaptive_shape,
    .infer_dtype = mx_infer_same_float,
    MX_ON_ANY_DEVICE(adaptive_kernel),
    .gpu_dtypes = MX_FLOATS,
    .grad = adaptive_grad,
};

MX_OP(backward_adaptive_pooling) = {
    .name = "_backward_adaptive_pooling",
    .doc = "Shares each adaptive window's gradient among its elements.",
    .flags = MX_OP_INTERNAL,
    ADAPTS,
    .inputs = {"grad", "like"},
    .shape_inputs = MX_AT(1),
    .infer_shape = mx_infer_shape_of_last,
    MX_ON_ANY_DEVICE(backward_adaptive_kernel),
    .gpu_dtypes = MX_FLOATS,
    .grad = backward_adaptive_grad,
};
