/* A convolution or dense layer on the affine int8 kernels, and the packing of its weight. */
#include "ops/quantized/affine.h"

static bool is_dense(const mx_int8_layer_attrs *a) { return a->conv.kernel.count == 0; }

static int position_of(const mx_int8_layer_attrs *a, mx_int8_input input) {
    return __builtin_popcount(a->inputs & (MX_AT(input) - 1));
}

static int layer_inputs(const void *attrs) { return position_of(attrs, MX_INT8_INPUTS); }

static mx_status layer_shape(const mx_shapes *s) {
    const mx_int8_layer_attrs *a = s->attrs;
    const mx_op *plain = is_dense(a) ? &mx_op_fully_connected : &mx_op_convolution;
    const void *attrs = is_dense(a) ? (const void *)&a->dense : &a->conv;
    mx_shape in[] = {s->in[MX_INT8_DATA], a->weight, MX_UNKNOWN_SHAPE};
    return plain->infer_shape(&(mx_shapes){plain, attrs, 3, 1, in, s->out});
}

/* A table comes after the output's zero point. */
static mx_status layer_dtype(const mx_types *t) {
    const bool makes_bytes = mx_mask_has(((const mx_int8_layer_attrs *)t->attrs)->inputs, MX_INT8_OUT_ZERO);
    return mx_expect_output_dtype(t, 0, makes_bytes ? t->in[t->num_in - 1] : MX_FLOAT32);
}

/* With images of one pixel, which is all that packing needs. */
static mx_conv filters_of(const mx_int8_layer_attrs *a) {
    const mx_conv_axis none = {1, 1, 1, 1, 1, 0};
    const int64_t filters = a->weight.dims[0], groups = is_dense(a) ? 1 : a->conv.num_group;
    mx_conv conv = {.batch = 1, groups, 0, filters, {none, none, none}, .weights_last = mx_conv_is_nhwc(&a->conv)};
    for (int i = 0; i < a->conv.kernel.count; i++)
        conv.axes[MX_CONV_AXES - a->conv.kernel.count + i].kernel = a->conv.kernel.at[i];
    conv.in_channels = mx_shape_size(&a->weight) / filters / mx_conv_taps(&conv) * groups;
    return conv;
}

static mx_conv geometry_of(const mx_call *call) {
    const mx_int8_layer_attrs *a = call->attrs;
    const mx_bilinear_call tensors = {MX_BILINEAR_Y, call->out, &call->in[MX_INT8_DATA], &call->in[MX_INT8_PACKED]};
    if (!is_dense(a)) return mx_conv_describe(&a->conv, false, &tensors);
    mx_conv conv = filters_of(a);
    conv.batch = mx_tensor_size(call->out) / conv.out_channels;
    conv.x = tensors.a->data, conv.w = tensors.b->data, conv.y = tensors.y->data;
    return conv;
}

static const mx_tensor *input(const mx_call *call, mx_int8_input which) {
    static const mx_tensor absent = {0};
    const mx_int8_layer_attrs *a = call->attrs;
    return mx_mask_has(a->inputs, which) ? &call->in[position_of(a, which)] : &absent;
}

static mx_affine form_at(const mx_call *call, mx_int8_input scale) {
    return input(call, scale)->data ? mx_affine_of(input(call, scale), input(call, scale + 1)) : MX_AFFINE_FLOATS;
}

static bool wants_channels_last(const mx_call *call) {
    const mx_int8_layer_attrs *a = call->attrs;
    return !is_dense(a) && !mx_conv_is_nhwc(&a->conv);
}

/* Images of 1 and 3 dimensions have no channels-last layout, so they are transposed in the workspace. */
typedef struct transposes {
    void *x, *residual, *y;
} transposes;

static bool comes_channels_first(const mx_call *call) {
    return wants_channels_last(call) && call->out->shape.rank != 4;
}

static transposes carve_transposes(const mx_call *call, mx_carver *carver) {
    transposes t = {0};
    if (!comes_channels_first(call)) return t;
    t.x = mx_carve(carver, 1, mx_tensor_bytes(input(call, MX_INT8_DATA)));
    t.residual = mx_carve(carver, 1, mx_tensor_bytes(input(call, MX_INT8_RESIDUAL)));
    t.y = mx_carve(carver, 1, mx_tensor_bytes(call->out));
    return t;
}

static void *with_channels_last(void *room, const mx_tensor *t) {
    if (t->data)
        mx_transpose(room, t->data, t->shape.dims[0], t->shape.dims[1], mx_shape_span(&t->shape, 2, t->shape.rank),
                     t->dtype);
    return t->data ? room : NULL;
}

static size_t layer_workspace(const mx_call *call) {
    const mx_conv conv = geometry_of(call);
    mx_carver carver = {0};
    carve_transposes(call, &carver);
    mx_carve(&carver, 1, mx_affine_workspace(&conv));
    return carver.used;
}

static mx_status layer_cpu(const mx_call *call) {
    const mx_int8_layer_attrs *a = call->attrs;
    const mx_tensor *w_scales = input(call, MX_INT8_WEIGHT_SCALE), *residual = input(call, MX_INT8_RESIDUAL);
    mx_affine_conv c = {geometry_of(call),
                        form_at(call, MX_INT8_DATA_SCALE),
                        form_at(call, MX_INT8_ROUNDED_SCALE),
                        form_at(call, MX_INT8_RESIDUAL_SCALE),
                        form_at(call, MX_INT8_OUT_SCALE),
                        w_scales->data,
                        mx_tensor_size(w_scales) == 1,
                        input(call, MX_INT8_TABLE)->data};
    c.conv.epilogue = mx_fusion_epilogue(&(mx_call){.out = call->out}, &(mx_fusion){.activation = a->activation});
    c.conv.epilogue.bias = input(call, MX_INT8_BIAS)->data;
    c.conv.epilogue.residual = residual->data;
    mx_carver carver = {.base = call->workspace};
    const transposes t = carve_transposes(call, &carver);
    if (t.y) {
        c.conv.x = with_channels_last(t.x, input(call, MX_INT8_DATA));
        c.conv.epilogue.residual = with_channels_last(t.residual, residual);
        c.conv.y = t.y;
    }
    mx_affine_run(&c, call->workspace + carver.used);
    if (t.y)
        mx_transpose(call->out->data, t.y, c.conv.batch, MX_CONV_PRODUCT(&c.conv, out), c.conv.out_channels,
                     call->out->dtype);
    return MX_OK;
}

static double layer_flops(const mx_call *call) {
    const mx_conv conv = geometry_of(call);
    return mx_conv_flops(&conv);
}

#define LAYER \
    .family = "quantized", .flags = MX_OP_INTERNAL, .attrs_size = sizeof(mx_int8_layer_attrs), .dtypes = MX_ALL_DTYPES

MX_OP(int8_layer) = {
    .name = "_int8_layer",
    .doc = "A convolution or dense layer on 8-bit data and weights, with its epilogue.",
    LAYER,
    .num_inputs = layer_inputs,
    .infer_shape = layer_shape,
    .infer_dtype = layer_dtype,
    .layout_inputs = MX_EVERY,
    .layout_outputs = MX_EVERY,
    .wants_channels_last = wants_channels_last,
    .workspace = layer_workspace,
    .cpu = layer_cpu,
    .flops = layer_flops,
};

static mx_status pack_shape(const mx_shapes *s) {
    const mx_conv conv = filters_of(s->attrs);
    return mx_expect_output(s, 0, MX_SHAPE(mx_affine_packed_bytes(&conv)));
}

static mx_status pack_dtype(const mx_types *t) { return mx_expect_output_dtype(t, 0, MX_UINT8); }

static size_t pack_workspace(const mx_call *call) {
    const mx_conv conv = filters_of(call->attrs);
    return mx_affine_pack_workspace(&conv);
}

static mx_status pack_cpu(const mx_call *call) {
    const mx_conv conv = filters_of(call->attrs);
    const mx_affine_weights w = {call->in[0].data, call->in[1].data, call->in[0].dtype,
                                 mx_tensor_size(&call->in[1]) == 1};
    mx_affine_pack(&conv, &w, call->out->data, call->workspace);
    return MX_OK;
}

MX_OP(pack_int8_weight) = {
    .name = "_pack_int8_weight",
    .doc = "An 8-bit weight, in the form that this processor's kernel reads.",
    LAYER,
    .inputs = {"weight", "zero_point"},
    .infer_shape = pack_shape,
    .infer_dtype = pack_dtype,
    .workspace = pack_workspace,
    .cpu = pack_cpu,
};
