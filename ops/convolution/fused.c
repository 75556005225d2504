/* Convolution with an epilogue, and with weights packed ahead: see fusion.h. */
#include "ops/convolution/schema.h"

static const mx_attr fused_schema[] = {
    CONVOLUTION,
    MX_FUSION_ATTRS(mx_fused_conv_attrs),
    {MX_FIELD(mx_fused_conv_attrs, packed_dtype, DTYPE), .preset = "float32", .doc = "That of a packed weight."},
    {0},
};

static int fused_inputs(const void *attrs) {
    const mx_fused_conv_attrs *a = attrs;
    return 2 + !a->conv.no_bias + a->fusion.has_residual;
}

/* The convolution that a packed weight is for. */
static mx_conv packed_work(const mx_conv_attrs *attrs, const mx_shape *data, const mx_shape *output, mx_dtype dtype) {
    const mx_tensor x = {.shape = *data}, w = {.dtype = dtype}, y = {.shape = *output};
    mx_conv conv = mx_conv_describe(attrs, false, &(mx_bilinear_call){MX_BILINEAR_Y, &y, &x, &w});
    conv.is_packed = true;
    return conv;
}

static mx_shape packed_shape(const mx_conv_attrs *attrs, const mx_shape *data, const mx_shape *output, mx_dtype dtype) {
    if (!mx_shape_is_known(data)) return MX_SHAPE(MX_UNKNOWN);
    const mx_conv conv = packed_work(attrs, data, output, dtype);
    return MX_SHAPE(mx_conv_packed_bytes(&conv) / (int64_t)mx_dtype_size(dtype));
}

static mx_status fused_shape(const mx_shapes *s) {
    const mx_fused_conv_attrs *a = s->attrs;
    mx_shape weight;
    MX_TRY(mx_fusion_infer_shape(s, &a->fusion, &mx_op_convolution, &weight));
    return a->fusion.is_packed ? mx_expect_input(s, 1, packed_shape(&a->conv, &s->in[0], &s->out[0], a->packed_dtype))
                               : MX_OK;
}

static mx_status fused_dtype(const mx_types *t) {
    const mx_fused_conv_attrs *a = t->attrs;
    if (a->fusion.is_packed) MX_TRY(mx_expect_input_dtype(t, 1, a->packed_dtype));
    return mx_infer_same_float(t);
}

static mx_conv fused_work(const mx_call *call) {
    const mx_fused_conv_attrs *a = call->attrs;
    mx_conv conv =
        mx_conv_describe(&a->conv, false, &(mx_bilinear_call){MX_BILINEAR_Y, call->out, &call->in[0], &call->in[1]});
    conv.is_packed = a->fusion.is_packed;
    conv.epilogue = mx_fusion_epilogue(call, &a->fusion);
    return conv;
}

static mx_mask fused_keeps_bfloat16(const mx_call *call) {
    const mx_conv conv = fused_work(call);
    return mx_conv_takes_dtype(&conv) ? MX_EVERY : 0;
}

static size_t fused_workspace(const mx_call *call) {
    const mx_conv conv = fused_work(call);
    return mx_conv_call_workspace(call, &conv);
}

static double fused_flops(const mx_call *call) {
    const mx_conv conv = fused_work(call);
    return mx_conv_flops(&conv);
}

static mx_status fused_kernel(const mx_call *call) {
    const mx_conv conv = fused_work(call);
    return mx_conv_call_run(call, &conv);
}

static bool suits_gpu(const mx_call *call) {
    return mx_fusion_suits_gpu(&((const mx_fused_conv_attrs *)call->attrs)->fusion);
}

MX_OP(fused_convolution) = {
    .name = "_fused_Convolution",
    .family = "nn",
    .doc = "A convolution, then perhaps a sum with another array, then perhaps ReLU.",
    .flags = MX_OP_INTERNAL,
    MX_SCHEMA(mx_fused_conv_attrs, fused_schema),
    .inputs = {"data", "weight", "bias", "residual"},
    .num_inputs = fused_inputs,
    .infer_shape = fused_shape,
    .infer_dtype = fused_dtype,
    .layout_inputs = ~MX_AT(1),
    .layout_outputs = MX_AT(0),
    .wants_channels_last = mx_conv_wants_channels_last,
    .keeps_bfloat16 = fused_keeps_bfloat16,
    .workspace = fused_workspace,
    .cpu = fused_kernel,
    .gpu = fused_kernel,
    .gpu_workspace = fused_workspace,
    .gpu_dtypes = MX_FLOATS,
    .gpu_accepts = suits_gpu,
    .flops = fused_flops,
};

static const mx_attr pack_schema[] = {
    CONVOLUTION,
    {MX_FIELD(mx_conv_pack_attrs, data_shape, INTS), .doc = "The shape of the data that will be convolved."},
    {MX_FIELD(mx_conv_pack_attrs, dtype, DTYPE), .preset = "float32", .doc = "That of the data and the weight."},
    {0},
};

/* Fills in data, weight and output. */
static mx_status infer_from_attrs(const mx_conv_pack_attrs *a, mx_shape *shapes) {
    MX_TRY(mx_shape_make(a->data_shape.at, a->data_shape.count, &shapes[0]));
    shapes[1] = shapes[2] = MX_UNKNOWN_SHAPE;
    MX_TRY(mx_conv_infer(&(mx_shapes){&mx_op_convolution, a, 2, 1, shapes, shapes + 2}, &a->conv, false));
    return mx_shape_check_size(&shapes[2]);
}

static mx_status pack_shape(const mx_shapes *s) {
    const mx_conv_pack_attrs *a = s->attrs;
    mx_shape shapes[3];
    MX_TRY(infer_from_attrs(a, shapes));
    MX_TRY(mx_expect_input(s, 0, shapes[1]));
    return mx_expect_output(s, 0, packed_shape(&a->conv, &shapes[0], &shapes[2], a->dtype));
}

static mx_status pack_dtype(const mx_types *t) {
    MX_TRY(mx_expect_input_dtype(t, 0, ((const mx_conv_pack_attrs *)t->attrs)->dtype));
    return mx_infer_same_float(t);
}

static mx_status pack_cpu(const mx_call *call) {
    mx_shape shapes[3];
    MX_TRY(infer_from_attrs(call->attrs, shapes));
    mx_conv conv = packed_work(call->attrs, &shapes[0], &shapes[2], call->in[0].dtype);
    conv.w = call->in[0].data;
    mx_conv_pack(&conv, call->out[0].data);
    return MX_OK;
}

MX_OP(pack_convolution_weight) = {
    .name = "_pack_Convolution_weight",
    .family = "nn",
    .doc = "A convolution's weight, in the form that this processor's kernel reads.",
    .flags = MX_OP_INTERNAL,
    MX_SCHEMA(mx_conv_pack_attrs, pack_schema),
    .inputs = {"weight"},
    .infer_shape = pack_shape,
    .infer_dtype = pack_dtype,
    .dtypes = MX_REALS | MX_DTYPE_BIT(MX_BFLOAT16),
    .cpu = pack_cpu,
};
