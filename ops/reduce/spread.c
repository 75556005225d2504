/* The way back from a reduction's result to the shape of its input, which gradients take. */
#include "ops/elementwise/broadcast.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gpu/map.h"
#include "ops/reduce/reduce.h"

/* The attributes have been through the forward call's inference. */
static mx_shape kept_shape(const mx_reduce_attrs *attrs, const mx_shape *like) {
    mx_axes axes = 0;
    if (!mx_shape_has_rank(like) || mx_reduce_axes(attrs, like->rank, &axes) != MX_OK) return MX_UNKNOWN_SHAPE;
    return mx_reduced_shape(like, axes, true);
}

static mx_status keep_dims_shape(const mx_shapes *s) { return mx_expect_output(s, 0, kept_shape(s->attrs, &s->in[1])); }

static bool spread_wants_channels_last(const mx_call *call) {
    const mx_shape kept = kept_shape(call->attrs, &call->in[1].shape);
    return mx_any_channels_last(call) && !mx_layout_matters(&kept);
}

static mx_status backward_sum_cpu(const mx_call *call) {
    mx_tensor kept = call->in[0];
    kept.shape = kept_shape(call->attrs, &call->in[1].shape);
    mx_broadcast_copy(&call->out[0], &kept);
    return MX_OK;
}

static size_t backward_mean_workspace(const mx_call *call) { return mx_tensor_bytes(&call->in[0]); }

static mx_status backward_mean_cpu(const mx_call *call) {
    const mx_tensor *dy = &call->in[0];
    const mx_tensor shares = {call->workspace, kept_shape(call->attrs, &call->in[1].shape), dy->dtype, MX_PLAIN};
    const int64_t count = mx_tensor_size(&call->out[0]) / mx_tensor_size(dy);
    mx_formula_apply_real(&mx_formula_div, &shares, dy, (double)count);
    mx_broadcast_copy(&call->out[0], &shares);
    return MX_OK;
}

static mx_status spread_gpu(const mx_call *call) {
    mx_tensor kept = call->in[0];
    kept.shape = kept_shape(call->attrs, &call->in[1].shape);
    const mx_number count = mx_number_of_integer(mx_tensor_size(call->out) / mx_tensor_size(&kept));
    const char *body = call->op == &mx_op_backward_mean ? "out[0] = in[0] / number[0]" : "out[0] = in[0]";
    return mx_gpu_map(call, &(mx_map_args){body, kept.dtype, 1, 1, &kept, call->out, {count}});
}

static void spread_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    mx_reduce_attrs attrs = *(const mx_reduce_attrs *)g->attrs;
    attrs.promote = false;
    dx[0] = mx_b_apply(builder, g->op->variant, &attrs, g->dy, 1);
}

#define SPREADS(reduction)                                                                        \
    .family = "reduce", MX_SCHEMA(mx_reduce_attrs, mx_reduce_schema), .inputs = {"data", "like"}, \
    .shape_inputs = MX_AT(1), .grad = spread_grad, .variant = &mx_op_##reduction
#define REPEATS                                                                                \
    .flags = MX_OP_INTERNAL, .infer_shape = mx_infer_shape_of_last, .layout_inputs = MX_AT(1), \
    .layout_outputs = MX_AT(0), .wants_channels_last = spread_wants_channels_last, .batch = mx_batch_spread

MX_OP(keep_dims) = {
    .name = "_keep_dims",
    .doc = "A reduction's result, as keepdims would have shaped it.",
    .flags = MX_OP_INTERNAL | MX_OP_VIEW,
    SPREADS(sum),
    .infer_shape = keep_dims_shape,
    .dtypes = MX_ALL_DTYPES,
    MX_COPY_KERNELS,
};

MX_OP(backward_sum) = {
    .name = "_backward_sum",
    .doc = "Repeats a reduction's result along the reduced axes.",
    SPREADS(sum),
    REPEATS,
    .dtypes = MX_ALL_DTYPES,
    .cpu = backward_sum_cpu,
    .gpu = spread_gpu,
};

MX_OP(backward_mean) = {
    .name = "_backward_mean",
    .doc = "Shares a reduction's result out along the reduced axes.",
    SPREADS(mean),
    REPEATS,
    .workspace = backward_mean_workspace,
    .cpu = backward_mean_cpu,
    .gpu_dtypes = MX_FLOATS,
    .gpu = spread_gpu,
};
