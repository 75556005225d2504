/* Batch normalisation of ranged tensors, alone or folded into a layer. */
#include "ops/mkldnn/ranged.h"

typedef struct norm_attrs {
    double eps;
    int64_t axis;
    mx_calibration range;
    bool fix_gamma, has_bias, has_norm, per_channel;
} norm_attrs;

// clang-format off
#define NORMALIZATION \
    {MX_FIELD(norm_attrs, eps, REAL), .preset = "0.001", .doc = "Is added to the variance."}, \
    {MX_IGNORED(momentum)}, \
    {MX_FIELD(norm_attrs, fix_gamma, BOOL), .preset = "True", .doc = "Takes gamma as 1."}, \
    {MX_IGNORED(use_global_stats)}, \
    {MX_IGNORED(output_mean_var)}, \
    {MX_FIELD(norm_attrs, axis, INT), .preset = "1", .doc = "That of the channels."}, \
    {MX_IGNORED(cudnn_off)}, \
    CALIBRATION(norm_attrs)
// clang-format on

static const mx_attr norm_schema[] = {NORMALIZATION, {0}};

enum { GAMMA, BETA, MEAN, VARIANCE, STATISTICS };

/* Shapes a vector to broadcast along one axis. */
static mx_value along(const mx_parts *p, mx_value vector, int axis, int rank) {
    mx_ints shape = {rank - axis, {-1, 1, 1, 1, 1, 1, 1, 1}};
    return PART1(vector, "Reshape shape=%s", TUPLE(shape));
}

/* The normalisation as x * gain + shift. */
static mx_value find_gain(const mx_parts *p, const mx_value *norm, mx_value *shift) {
    const norm_attrs *a = p->attrs;
    mx_value gain = PART1(PART1(norm[VARIANCE], "_plus_scalar scalar=%s", NUMBER(mx_number_of_real(a->eps))), "rsqrt");
    if (!a->fix_gamma) gain = PART2(gain, norm[GAMMA], "elemwise_mul");
    *shift = PART2(norm[BETA], PART2(norm[MEAN], gain, "elemwise_mul"), "elemwise_sub");
    return gain;
}

static void batch_norm(const mx_parts *p) {
    const norm_attrs *a = p->attrs;
    const int rank = RANK(p->in[0]), axis = mx_np_axis(p, a->axis, rank);
    mx_value shift, y = mx_ranged_reals(p, mx_ranged_input(p, 0, 1 + STATISTICS), MX_HALF_STEP_MORE);
    y = PART2(y, along(p, find_gain(p, p->in + 1, &shift), axis, rank), "broadcast_mul");
    y = PART2(y, along(p, shift, axis, rank), "broadcast_add");
    if (mx_main_part(p)) y = PART1(y, "%s", mx_main_part(p));
    mx_ranged_output(p, mx_ranged_of(p, y, mx_range_for(p, y, a->range), MX_INT8, MX_HALF_STEP_MORE));
}

static mx_status norm_shape(const mx_shapes *s) {
    int axis;
    if (!mx_shape_has_rank(s->in)) return MX_OK;
    MX_TRY(mx_axis_resolve(((const norm_attrs *)s->attrs)->axis, s->in->rank, &axis));
    for (int i = 1; i <= STATISTICS; i++) MX_TRY(mx_expect_input(s, i, MX_SHAPE(s->in->dims[axis])));
    return mx_infer_with_vectors(s, 1 + STATISTICS, 1);
}

static mx_status norm_dtype(const mx_types *t) { return mx_ranged_dtypes(t, 1, MX_INT8); }

#define BATCH_NORM                                                                                \
    MX_SCHEMA(norm_attrs, norm_schema), RANGED_OUTPUTS,                                           \
        .infer_shape = norm_shape, .infer_dtype = norm_dtype,                                     \
        .inputs = {"data", "gamma", "beta", "moving_mean", "moving_var", "min_data", "max_data"}, \
        .mutates = MX_AT(1 + MEAN) | MX_AT(1 + VARIANCE), .flags = MX_OP_MUTATES_IN_TRAINING

RANGED(batch_norm, "_contrib_quantized_batch_norm", "BatchNorm of 8-bit data, in inference.", BATCH_NORM,
       MX_COMPOSITE(batch_norm));

RANGED(batch_norm_relu, "_contrib_quantized_batch_norm_relu", "The same, and then ReLU.", BATCH_NORM, SINCE_2_0,
       MX_COMPOSITE(batch_norm, "relu"));

static const mx_attr parameters_schema[] = {
    NORMALIZATION,
    {MX_FIELD(norm_attrs, has_bias, BOOL), .preset = "False", .doc = "A bias follows the weight."},
    {MX_FIELD(norm_attrs, has_norm, BOOL), .preset = "False", .doc = "BatchNorm's four arrays come last."},
    {MX_FIELD(norm_attrs, per_channel, BOOL), .preset = "True", .doc = "Each output channel has a scale of its own."},
    {0},
};

static int parameters_inputs(const void *attrs) {
    const norm_attrs *a = attrs;
    return 1 + a->has_bias + STATISTICS * a->has_norm;
}

static int parameters_outputs(const void *attrs) { return parameters_inputs(attrs) > 1 ? 2 : 1; }

/* It writes nothing, but a file keeps the running statistics as auxiliary states. */
static bool is_statistic(const void *attrs, int position) {
    return ((const norm_attrs *)attrs)->has_norm && position >= parameters_inputs(attrs) - 2;
}

static mx_status parameters_shape(const mx_shapes *s) {
    MX_TRY(mx_infer_same_shape_as_first(s));
    MX_TRY(mx_expect_rank_from(s, 0, 2));
    return mx_shape_has_rank(s->in) ? mx_infer_with_vectors(s, 1, s->in->dims[0]) : MX_OK;
}

static mx_status parameters_dtype(const mx_types *t) { return mx_ranged_dtypes(t, 0, MX_FLOAT32); }

static void rounded_parameters(const mx_parts *p) {
    const norm_attrs *a = p->attrs;
    const int rank = RANK(p->in[0]);
    mx_value weight = p->in[0];
    if (a->has_bias) p->out[1] = p->in[1];
    if (a->has_norm) {
        const mx_value gain = find_gain(p, p->in + 1 + a->has_bias, &p->out[1]);
        weight = PART2(weight, along(p, gain, 0, rank), "broadcast_mul");
        if (a->has_bias) p->out[1] = PART2(p->out[1], PART2(p->in[1], gain, "elemwise_mul"), "elemwise_add");
    }
    const mx_mask all = MX_AT(rank) - 1, axes = a->per_channel ? all & ~MX_AT(0) : all;
    const mx_value largest = mx_np_reduce(p, "max", PART1(weight, "abs"), axes, true);
    const mx_ranged range = {.min = largest, largest};
    p->out[0] = mx_ranged_reals(p, mx_ranged_of(p, weight, range, MX_INT8, MX_HALF_STEP_MORE), MX_HALF_STEP_MORE);
}

RANGED(parameters, "_contrib_rounded_parameters",
       "A layer's weight and bias with any BatchNorm folded in, and the weight rounded to int8, as MXNet's fused "
       "layers do.",
       .extension = true, .flags = MX_OP_MUTATES_IN_TRAINING, MX_SCHEMA(norm_attrs, parameters_schema),
       .inputs = {"weight", "bias", "gamma", "beta", "moving_mean", "moving_var"}, .num_inputs = parameters_inputs,
       .outputs = {"weight", "bias"}, .num_outputs = parameters_outputs, .mutates_input = is_statistic,
       .infer_shape = parameters_shape, .infer_dtype = parameters_dtype, MX_COMPOSITE(rounded_parameters));
