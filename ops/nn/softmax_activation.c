#include "ops/core/batching.h"
#include "ops/nn/layers.h"
#include "ops/nn/softmax_lines.h"

typedef struct activation_attrs {
    enum { CHANNEL, INSTANCE } mode;
} activation_attrs;

static const mx_attr activation_schema[] = {
    {MX_FIELD(activation_attrs, mode, CHOICE), MX_CHOICES("channel", "instance"), .preset = "instance",
     .doc = "What sums to 1: axis 1, or the last axis."},
    {0},
};

static int axis_of(const void *attrs) { return ((const activation_attrs *)attrs)->mode == CHANNEL ? 1 : -1; }

static mx_status activation_shape(const mx_shapes *s) {
    MX_TRY(mx_infer_same_shape(s));
    return mx_expect_rank_from(s, 0, axis_of(s->attrs) == 1 ? 2 : 1);
}

static mx_status activation_kernel(const mx_call *call) {
    const mx_tensor *in = &call->in[0];
    const mx_softmax lines = {mx_tensor_split(in, axis_of(call->attrs)), in->dtype, .scale = 1};
    if (call->ctx.type == MX_GPU) return mx_softmax_forward_gpu(call, lines);
    mx_softmax_forward(lines, call->out[0].data, in->data);
    return MX_OK;
}

static void activation_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = MX_APPLY(builder, backward_softmax, &MX_SOFTMAX_ALONG(axis_of(g->attrs)), g->dy[0], g->out[0]);
}

MX_OP(softmax_activation) = {
    .name = "SoftmaxActivation",
    .family = "nn",
    .doc = "The older form of softmax.",
    .autocast = MX_AUTOCAST_FLOAT32,
    MX_SCHEMA(activation_attrs, activation_schema),
    .inputs = {"data"},
    .in_place = MX_AT(0),
    .infer_shape = activation_shape,
    .infer_dtype = mx_infer_same_float,
    .layout_inputs = MX_AT(0),
    .layout_outputs = MX_AT(0),
    MX_ON_ANY_DEVICE(activation_kernel),
    .gpu_dtypes = MX_FLOATS,
    .grad = activation_grad,
    .batch = mx_batch_rows,
};
