/* The descriptors of the layers in normalize.h. */
#include <string.h>

#include "ops/normalization/normalize.h"

#define EPS(value) \
    { MX_FIELD(mx_norm_attrs, eps, REAL), .preset = (value), .bound = MX_NON_NEGATIVE, .doc = "Added to the variance." }
#define OUTPUT_MEAN_VAR                                                                                              \
    {                                                                                                                \
        MX_FIELD(mx_norm_attrs, output_mean_var, BOOL), .preset = "False",                                           \
                                                        .doc = "Also gives the statistics, which carry no gradient." \
    }
#define BATCH_ATTRS                                                                                                \
    EPS("0.001"),                                                                                                  \
        {MX_FIELD(mx_norm_attrs, momentum, REAL), .preset = "0.9",                                                 \
         .doc = "How much of the running statistics a training call keeps."},                                      \
        {MX_FIELD(mx_norm_attrs, fix_gamma, BOOL), .preset = "True", .doc = "Scales by 1, whatever gamma holds."}, \
        {MX_FIELD(mx_norm_attrs, use_global_stats, BOOL), .preset = "False",                                       \
         .doc = "Uses the running statistics while training too, and leaves them alone."},                         \
        OUTPUT_MEAN_VAR

static const mx_attr batch_schema[] = {
    BATCH_ATTRS,
    {MX_FIELD(mx_norm_attrs, axis, INT), .preset = "1", .doc = "The axis of the channels."},
    {MX_IGNORED(cudnn_off)},
    {MX_IGNORED(min_calib_range)},
    {MX_IGNORED(max_calib_range)},
    {0},
};

static const mx_attr clip_schema[] = {
    BATCH_ATTRS,
    {MX_FIELD(mx_norm_attrs, axis, INT), .preset = "1", .doc = "The axis of the channels."},
    {MX_FIELD(mx_norm_attrs, ceiling, REAL), .preset = "6", .bound = MX_POSITIVE, .doc = "The highest output."},
    {0},
};

static const mx_attr batch_v1_schema[] = {BATCH_ATTRS, {0}};
static const mx_attr sync_schema[] = {BATCH_ATTRS, {MX_IGNORED(ndev)}, {MX_IGNORED(key)}, {0}};

static const mx_attr layer_schema[] = {
    {MX_FIELD(mx_norm_attrs, axis, INT), .preset = "-1", .doc = "The axis to normalise along."},
    EPS("1e-05"),
    OUTPUT_MEAN_VAR,
    {0},
};

static const mx_attr instance_schema[] = {EPS("0.001"), {0}};

static const mx_attr group_schema[] = {
    {MX_FIELD(mx_norm_attrs, num_groups, INT), .preset = "1", .bound = MX_POSITIVE,
     .doc = "How many groups the channels form."},
    EPS("1e-05"),
    OUTPUT_MEAN_VAR,
    {0},
};

mx_norm_attrs mx_norm_settings(const mx_op *op, const void *attrs) {
    mx_norm_attrs a;
    memcpy(&a, attrs, sizeof a); /* With the padding, since attributes are compared as bytes. */
    if (op == &mx_op_backward_norm) return a;
    memcpy(&a.kind, op->variant, sizeof a.kind);
    if (op->schema != batch_schema && op->schema != clip_schema && op->schema != layer_schema) a.axis = 1;
    if (op->schema != group_schema) a.num_groups = 1;
    return a;
}

static int norm_visible(const void *attrs) { return ((const mx_norm_attrs *)attrs)->output_mean_var ? 3 : 1; }

#define NORMALISES(table, ...)                                                                                         \
    .family = "nn", MX_SCHEMA(mx_norm_attrs, table), .num_visible = norm_visible, .in_place = MX_AT(0),                \
    .infer_shape = mx_norm_shape, .infer_dtype = mx_norm_dtype, .layout_inputs = MX_AT(0), .layout_outputs = MX_AT(0), \
    .wants_channels_last = mx_norm_wants_channels_last, .dtypes = MX_REALS | MX_DTYPE_BIT(MX_BFLOAT16),                \
    .workspace = mx_norm_workspace, .cpu = mx_norm_cpu, MX_NORMALISES_ON_GPU, .batch = mx_norm_batch,                  \
    .grad = mx_norm_grad, .variant = &(const mx_norm_kind) {                                                           \
        __VA_ARGS__, .unused = { 0 }                                                                                   \
    }
#define WITH_RUNNING_STATISTICS(more_flags)                                                                 \
    .inputs = {"data", "gamma", "beta", "moving_mean", "moving_var"}, .outputs = {"output", "mean", "var"}, \
    .mutates = MX_AT(3) | MX_AT(4), .flags = MX_OP_MUTATES_IN_TRAINING | MX_OP_BATCH_NORM | (more_flags),   \
    .initializers = {[3] = "[\"zero\", {}]", [4] = "[\"one\", {}]"}

MX_OP(batch_norm) = {
    .name = "BatchNorm",
    .doc = "Normalises each channel: over the batch while training, which also updates the running statistics, and "
           "otherwise by those. The output 'var' is 1 / sqrt(variance + eps).",
    WITH_RUNNING_STATISTICS(0),
    NORMALISES(batch_schema, MX_PER_CHANNEL, MX_INVERSE_STD, false),
};

static void as_batch_norm(mx_builder *b, const mx_decomposition *d, mx_value *out) {
    const mx_value first = mx_b_apply(b, &mx_op_batch_norm, d->attrs, d->in, d->num_in);
    for (int i = 0; i < d->num_out; i++) out[i] = mx_b_output(first, i);
}

MX_OP(cudnn_batch_norm) = {
    .name = "CuDNNBatchNorm",
    .doc = "BatchNorm, under a name found in old graphs.",
    .extension = true,
    .decompose = as_batch_norm,
    WITH_RUNNING_STATISTICS(0),
    NORMALISES(batch_schema, MX_PER_CHANNEL, MX_INVERSE_STD, false),
};

MX_OP(batch_norm_v1) = {
    .name = "BatchNorm_v1",
    .doc = "BatchNorm along axis 1, whose output 'var' is the variance.",
    WITH_RUNNING_STATISTICS(0),
    NORMALISES(batch_v1_schema, MX_PER_CHANNEL, MX_VARIANCE, false),
};

MX_OP(sync_batch_norm) = {
    .name = "_contrib_SyncBatchNorm",
    .doc = "BatchNorm_v1. The statistics are those of this call's batch: they are not shared between devices.",
    WITH_RUNNING_STATISTICS(0),
    NORMALISES(sync_schema, MX_PER_CHANNEL, MX_VARIANCE, false),
};

MX_OP(batch_norm_relu) = {
    .name = "_contrib_BatchNormWithReLU",
    .doc = "BatchNorm and then relu, in one pass.",
    WITH_RUNNING_STATISTICS(0),
    NORMALISES(batch_schema, MX_PER_CHANNEL, MX_INVERSE_STD, true),
};

MX_OP(batch_norm_clip) = {
    .name = "_fused_BatchNorm_clip",
    .doc = "BatchNorm and then a clip between 0 and a ceiling, in one pass.",
    WITH_RUNNING_STATISTICS(MX_OP_INTERNAL),
    NORMALISES(clip_schema, MX_PER_CHANNEL, MX_INVERSE_STD, false),
};

MX_OP(layer_norm) = {
    .name = "LayerNorm",
    .doc = "Normalises each line along one axis, with a gamma and a beta for each position on it.",
    .autocast = MX_AUTOCAST_FLOAT32,
    .inputs = {"data", "gamma", "beta"},
    .outputs = {"output", "mean", "std"},
    NORMALISES(layer_schema, MX_PER_LINE, MX_STD, false),
};

MX_OP(instance_norm) = {
    .name = "InstanceNorm",
    .doc = "Normalises each channel of each sample.",
    .autocast = MX_AUTOCAST_FLOAT32,
    .inputs = {"data", "gamma", "beta"},
    .outputs = {"output", "mean", "var"},
    NORMALISES(instance_schema, MX_PER_INSTANCE, MX_VARIANCE, false),
};

MX_OP(group_norm) = {
    .name = "GroupNorm",
    .doc = "Normalises each group of channels of each sample, with a gamma and a beta for each group.",
    .autocast = MX_AUTOCAST_FLOAT32,
    .inputs = {"data", "gamma", "beta"},
    .outputs = {"output", "mean", "std"},
    NORMALISES(group_schema, MX_PER_GROUP, MX_STD, false),
};
