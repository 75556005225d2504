/* Convolution, and Deconvolution, whose output is a convolution's data gradient. */
#include "ops/convolution/convolution.h"

#include "ops/convolution/schema.h"
#include "ops/reduce/reduce.h"

static const mx_attr convolution_schema[] = {CONVOLUTION, {0}};

static const mx_attr deconvolution_schema[] = {
    WINDOW,
    {FIELD(pad, INTS), .preset = "()", .bound = MX_NON_NEGATIVE, .doc = "Results dropped at both ends of each axis."},
    {FIELD(adj, INTS), .preset = "()", .bound = MX_NON_NEGATIVE, .doc = "Results added at the far end of each axis."},
    {FIELD(target_shape, INTS), .preset = "()", .bound = MX_NON_NEGATIVE,
     .doc = "The spatial size of the output, from which pad and adj then follow."},
    FILTERS("True"),
    {0},
};

static const mx_bilinear convolutions = {
    {&mx_op_convolution, &mx_op_backward_convolution_data, &mx_op_backward_convolution_weight}};
static const mx_bilinear deconvolutions = {
    {&mx_op_deconvolution, &mx_op_backward_deconvolution_data, &mx_op_backward_deconvolution_weight}};

static int conv_inputs(const void *attrs) { return ((const mx_conv_attrs *)attrs)->no_bias ? 2 : 3; }

static mx_status conv_shape(const mx_shapes *s) {
    const mx_conv_attrs *a = s->attrs;
    MX_TRY(mx_conv_infer(s, a, s->op->variant == &deconvolutions));
    return s->num_in == 3 ? mx_expect_input(s, 2, MX_SHAPE(a->num_filter)) : MX_OK;
}

bool mx_conv_wants_channels_last(const mx_call *call) { return !mx_conv_is_nhwc(call->attrs); }

static mx_conv work_of(const mx_call *call) {
    const mx_bilinear_call tensors = mx_bilinear_sort(call);
    mx_conv conv = mx_conv_describe(call->attrs, call->op->variant == &deconvolutions, &tensors);
    if (tensors.computes == MX_BILINEAR_Y && call->num_in == 3) conv.epilogue.bias = call->in[2].data;
    return conv;
}

static mx_mask conv_keeps_bfloat16(const mx_call *call) {
    const mx_conv conv = work_of(call);
    return mx_conv_takes_dtype(&conv) ? MX_EVERY : 0;
}

static size_t conv_workspace(const mx_call *call) {
    const mx_conv conv = work_of(call);
    return mx_conv_call_workspace(call, &conv);
}

static mx_status conv_kernel(const mx_call *call) {
    const mx_conv conv = work_of(call);
    return mx_conv_call_run(call, &conv);
}

static double conv_flops(const mx_call *call) {
    const mx_conv conv = work_of(call);
    return mx_conv_flops(&conv);
}

static void conv_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    mx_conv_attrs linear = *(const mx_conv_attrs *)g->attrs;
    const mx_reduce_attrs pixels = {.axis = {1, {mx_conv_is_nhwc(&linear) ? -1 : 1}}, .exclude = true};
    if (!linear.no_bias) dx[2] = MX_APPLY(builder, sum, &pixels, g->dy[0]);
    linear.no_bias = true;
    mx_bilinear_grad_with(builder, g, &linear, dx);
}

#define SHARED(kind)                                                                                   \
    .family = "nn", MX_SCHEMA(mx_conv_attrs, kind##_schema), .variant = &kind##s, .cpu = conv_kernel,  \
    .gpu = conv_kernel, .gpu_workspace = conv_workspace, .gpu_dtypes = MX_FLOATS, .flops = conv_flops, \
    .workspace = conv_workspace, .keeps_bfloat16 = conv_keeps_bfloat16, .batch = mx_batch_convolution, \
    .wants_channels_last = mx_conv_wants_channels_last

#define FORWARD(kind)                                                                                       \
    SHARED(kind), .inputs = {"data", "weight", "bias"}, .num_inputs = conv_inputs, .grad = conv_grad,       \
                  .infer_shape = conv_shape, .infer_dtype = mx_infer_same_float, .layout_inputs = MX_AT(0), \
                  .layout_outputs = MX_AT(0)

#define DATA_GRADIENT(kind)                                                                         \
    SHARED(kind), MX_BILINEAR_GRADIENT(MX_BILINEAR_A, "data", "weight"), .layout_inputs = MX_AT(0), \
                                                                         .layout_outputs = MX_AT(0)

#define WEIGHT_GRADIENT(kind) \
    SHARED(kind), MX_BILINEAR_GRADIENT(MX_BILINEAR_B, "data", "weight"), .layout_inputs = MX_AT(0) | MX_AT(1)

MX_OP(convolution) = {
    .name = "Convolution",
    .autocast = MX_AUTOCAST_NARROW,
    .doc =
        "Slides filters over 1, 2 or 3 axes. The weight has the shape (num_filter, channels / num_group, kernel...).",
    FORWARD(convolution),
};

MX_OP(convolution_v1) = {
    .name = "Convolution_v1",
    .doc = "Convolution, under the name that some old graphs use.",
    .autocast = MX_AUTOCAST_NARROW,
    FORWARD(convolution),
};

MX_OP(backward_convolution_data) = {
    .name = "_backward_Convolution_data",
    .doc = "The gradient of a convolution's data.",
    DATA_GRADIENT(convolution),
};

MX_OP(backward_convolution_weight) = {
    .name = "_backward_Convolution_weight",
    .doc = "The gradient of a convolution's weight.",
    WEIGHT_GRADIENT(convolution),
};

MX_OP(deconvolution) = {
    .name = "Deconvolution",
    .doc = "The transpose of a convolution: spreads each pixel over a window. The weight has the shape (channels, "
           "num_filter / num_group, kernel...).",
    .autocast = MX_AUTOCAST_NARROW,
    FORWARD(deconvolution),
};

MX_OP(backward_deconvolution_data) = {
    .name = "_backward_Deconvolution_data",
    .doc = "The gradient of a deconvolution's data.",
    DATA_GRADIENT(deconvolution),
};

MX_OP(backward_deconvolution_weight) = {
    .name = "_backward_Deconvolution_weight",
    .doc = "The gradient of a deconvolution's weight.",
    WEIGHT_GRADIENT(deconvolution),
};
