#include "ops/image/image.h"

typedef struct normalize_attrs {
    mx_reals mean, std;
} normalize_attrs;

static const mx_attr normalize_schema[] = {
    {MX_FIELD(normalize_attrs, mean, REALS), .preset = "(0,)", .doc = "For each channel, or one for all."},
    {MX_FIELD(normalize_attrs, std, REALS), .preset = "(1,)", .doc = "Likewise."},
    {0},
};

static mx_status check_count(const char *name, const mx_reals *values, const mx_shape *shape) {
    const int64_t channels = shape->dims[shape->rank - 3];
    if (values->count == 1 || values->count == channels || channels == MX_UNKNOWN) return MX_OK;
    return mx_fail(MX_ERR_ARGUMENT, "expected one item in '%s', or one for each channel of %s, got %" PRId64, name,
                   MX_SHAPE_TEXT(shape), values->count);
}

static mx_status normalize_shape(const mx_shapes *s) {
    const normalize_attrs *a = s->attrs;
    MX_TRY(mx_infer_same_shape(s));
    MX_TRY(mx_check_image_rank(s->in));
    if (!mx_shape_has_rank(s->in)) return MX_OK;
    MX_TRY(check_count("mean", &a->mean, s->in));
    return check_count("std", &a->std, s->in);
}

static double for_channel(const mx_reals *values, int64_t channel) { return values->at[channel % values->count]; }

static int batch_axes(const mx_call *call) { return mx_axes_before(call, -3); }

static mx_axis_split around_channels(const mx_tensor *t) { return mx_tensor_split(t, t->shape.rank - 3); }

#define MX_TEMPLATE "ops/image/normalize_cpu.inc"
#include "ops/cpu/each_real.h"

static mx_status normalize_cpu(const mx_call *call) {
    const mx_axis_split split = around_channels(call->in);
    const mx_dtype dtype = call->in->dtype;
    if (split.inner == 1 && split.length <= MX_MAX_TUPLE)
        mx_parallel_ranges(split.outer, split.length, 1, MX_PICK_REAL(normalize_pixels, dtype), call);
    else
        mx_parallel_ranges(split.outer * split.length, split.inner, 1, MX_PICK_REAL(normalize_planes, dtype), call);
    return MX_OK;
}

static void normalize_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const normalize_attrs scaling = {.mean = {1, {0}}, .std = ((const normalize_attrs *)g->attrs)->std};
    dx[0] = mx_b_apply(builder, g->op, &scaling, g->dy, 1);
}

MX_OP(image_normalize) = {
    MX_IMAGE_OP(normalize),
    .doc = "(data - mean) / std, by channel, for the shape ([batch,] channels, height, width).",
    MX_SCHEMA(normalize_attrs, normalize_schema),
    .in_place = MX_AT(0),
    .infer_shape = normalize_shape,
    .independent_axes = batch_axes,
    .layout_inputs = MX_AT(0),
    .layout_outputs = MX_AT(0),
    .cpu = normalize_cpu,
    .grad = normalize_grad,
};
