/* Layers on ranged tensors. Each is its float operator between dequantizing and quantizing. */
#include <stdio.h>

#include "ops/convolution/schema.h"
#include "ops/cpu/affine.h"
#include "ops/index/take.h"
#include "ops/mkldnn/ranged.h"
#include "ops/nn/pooling.h"
#include "ops/product/product.h"

/* Calls the main part with all of the call's own attributes. */
static mx_value main_part(const mx_parts *p, const mx_value *inputs, int count) {
    char text[MX_MAX_ATTRS_BYTES], *to = text, *const end = text + sizeof text - 1;
    for (const mx_attr *attr = p->op->schema; attr->name; attr++) {
        if (attr->kind == MX_ATTR_IGNORED) continue;
        const mx_attr_text value = mx_attr_format(attr, p->attrs);
        to += mx_min(snprintf(to, (size_t)(end - to), " %s=", attr->name), end - to);
        for (const char *from = value.text; *from && to < end; from++)
            if (*from != ' ') *to++ = *from;
    }
    *to = '\0';
    return mx_part(p, inputs, count, "%s%s", mx_main_part(p), text);
}

/* Products, whose int32 results count steps of the data's scale times the weight's. The inputs are the tensors, and
 * then the range of each. */

static void give_product(const mx_parts *p, mx_value reals, mx_ranged a, mx_ranged b) {
    const mx_value step = PART2(mx_ranged_scale(p, a, DTYPE(a.integers), MX_WHOLE_STEPS),
                                mx_ranged_scale(p, b, DTYPE(b.integers), MX_WHOLE_STEPS), "broadcast_mul");
    const mx_ranged range = mx_range_around_zero(p, PART1(step, "_mul_scalar scalar=%d", INT32_MAX));
    mx_ranged_output(p, mx_ranged_of(p, reals, range, MX_INT32, MX_WHOLE_STEPS));
}

static void layer(const mx_parts *p) {
    const int count = p->num_in / 3;
    mx_value reals[3];
    for (int i = 0; i < count; i++) reals[i] = mx_ranged_reals(p, mx_ranged_input(p, i, count + 2 * i), MX_WHOLE_STEPS);
    give_product(p, main_part(p, reals, count), mx_ranged_input(p, 0, count), mx_ranged_input(p, 1, count + 2));
}

static mx_status layer_dtype(const mx_types *t) {
    for (int i = 1; i < t->num_in / 3; i++)
        if (t->in[i] == MX_DTYPE_UNKNOWN) t->in[i] = MX_INT8;
    return mx_ranged_dtypes(t, t->num_in / 3, MX_INT32);
}

static mx_status layer_shape(const mx_shapes *s, const mx_op *plain) {
    for (int i = s->num_in / 3; i < s->num_in; i++) MX_TRY(mx_expect_input(s, i, MX_SHAPE(1)));
    for (int i = 1; i < s->num_out; i++) MX_TRY(mx_expect_output(s, i, MX_SHAPE(1)));
    return plain->infer_shape(&(mx_shapes){plain, s->attrs, s->num_in / 3, 1, s->in, s->out});
}

static const mx_attr conv_schema[] = {CONVOLUTION, {0}};

static int conv_inputs(const void *attrs) { return ((const mx_conv_attrs *)attrs)->no_bias ? 6 : 9; }
static mx_status conv_shape(const mx_shapes *s) { return layer_shape(s, &mx_op_convolution); }

#define LAYER .inputs = {"data", "weight", "bias"}, RANGED_OUTPUTS, .infer_dtype = layer_dtype

RANGED(conv, "_contrib_quantized_conv",
       "Convolution of 8-bit tensors into int32. The least and greatest value of each follow.",
       .aliases = {"_npx_quantized_conv"}, MX_SCHEMA(mx_conv_attrs, conv_schema), LAYER, .num_inputs = conv_inputs,
       .infer_shape = conv_shape, MX_COMPOSITE(layer, "Convolution"));

static int dense_inputs(const void *attrs) { return ((const mx_dense_attrs *)attrs)->no_bias ? 6 : 9; }
static mx_status dense_shape(const mx_shapes *s) { return layer_shape(s, &mx_op_fully_connected); }

RANGED(fully_connected, "_contrib_quantized_fully_connected",
       "FullyConnected of 8-bit tensors into int32. The least and greatest value of each follow.",
       .aliases = {"_npx_quantized_fully_connected"}, MX_SCHEMA(mx_dense_attrs, mx_dense_schema), LAYER,
       .num_inputs = dense_inputs, .infer_shape = dense_shape, MX_COMPOSITE(layer, "FullyConnected"));

/* Operators that keep the range, and so work on the integers as they are. */

static mx_status kept_dtype(const mx_types *t) { return mx_ranged_dtypes(t, t->num_in - 2, t->in[t->num_in - 3]); }

static void give_with_range(const mx_parts *p, mx_value integers) {
    mx_ranged_output(p, (mx_ranged){integers, p->in[p->num_in - 2], p->in[p->num_in - 1]});
}

static void in_steps(const mx_parts *p) {
    const mx_value one = mx_np_constant(p, mx_number_of_integer(1), MX_FLOAT32),
                   zero = mx_ranged_zero(p, DTYPE(p->in[0]));
    const mx_value steps = PART3(p->in[0], one, zero, "_contrib_dequantize_linear");
    give_with_range(p, PART3(main_part(p, &steps, 1), one, zero, "_contrib_quantize_linear"));
}

#define KEEPS_RANGE .inputs = {"data", "min_data", "max_data"}, RANGED_OUTPUTS, .infer_dtype = kept_dtype

RANGED(pooling, "_contrib_quantized_pooling", "Pooling of 8-bit data. An average is rounded.",
       .aliases = {"_npx_quantized_pooling"}, MX_SCHEMA(mx_pooling_attrs, mx_pooling_schema), KEEPS_RANGE,
       MX_COMPOSITE(in_steps, "Pooling"));

typedef struct act_attrs {
    int act_type;
} act_attrs;

static const mx_attr act_schema[] = {
    {MX_FIELD(act_attrs, act_type, CHOICE), MX_CHOICES("relu"), .doc = "The only one that keeps a scale."},
    {0},
};

RANGED(act, "_contrib_quantized_act", "ReLU of 8-bit data.", .aliases = {"_npx_quantized_act"},
       MX_SCHEMA(act_attrs, act_schema), KEEPS_RANGE, MX_COMPOSITE(in_steps, "Activation"));

static void flatten(const mx_parts *p) { give_with_range(p, PART1(p->in[0], "Flatten")); }

RANGED(flatten, "_contrib_quantized_flatten", "Flatten of 8-bit data.", .aliases = {"_npx_quantized_flatten"},
       KEEPS_RANGE, MX_COMPOSITE(flatten));

static mx_status embedding_dtype(const mx_types *t) {
    if (t->in[1] == MX_DTYPE_UNKNOWN) t->in[1] = MX_INT8;
    return kept_dtype(t);
}

static mx_status embedding_shape(const mx_shapes *s) {
    MX_TRY(mx_op_embedding.infer_shape(&(mx_shapes){&mx_op_embedding, s->attrs, 2, 1, s->in, s->out}));
    return mx_infer_with_vectors(s, 2, 1);
}

static void embedding(const mx_parts *p) { give_with_range(p, main_part(p, p->in, 2)); }

RANGED(embedding, "_contrib_quantized_embedding", "Embedding with an 8-bit table.",
       .aliases = {"_npx_quantized_embedding"}, MX_SCHEMA(mx_embedding_attrs, mx_embedding_schema),
       .inputs = {"data", "weight", "min_weight", "max_weight"}, RANGED_OUTPUTS, .infer_dtype = embedding_dtype,
       .infer_shape = embedding_shape, MX_COMPOSITE(embedding, "Embedding"));

/* Sums, products and joins. */

typedef struct pair_attrs {
    mx_calibration range;
    bool enable_float_output;
} pair_attrs;

static const mx_attr add_schema[] = {CALIBRATION(pair_attrs), {0}};
static const mx_attr mul_schema[] = {
    CALIBRATION(pair_attrs),
    {MX_FIELD(pair_attrs, enable_float_output, BOOL), .preset = "False", .doc = "Gives reals, and no range."},
    {0},
};

/* uint8 only if all are. */
static mx_dtype common_byte(const mx_dtype *dtypes, int count) {
    mx_dtype common = MX_UINT8;
    for (int i = 0; i < count; i++) {
        if (dtypes[i] == MX_DTYPE_UNKNOWN) return MX_DTYPE_UNKNOWN;
        if (dtypes[i] != MX_UINT8) common = MX_INT8;
    }
    return common;
}

static mx_dtype pair_result(const mx_op *op, const pair_attrs *a, const mx_dtype *in) {
    if (a->enable_float_output) return MX_FLOAT32;
    return !mx_is_calibrated(a->range) ? MX_INT32 : op->schema == mul_schema ? MX_INT8 : common_byte(in, 2);
}

static mx_status pair_dtype(const mx_types *t) { return mx_ranged_dtypes(t, 2, pair_result(t->op, t->attrs, t->in)); }
static int pair_outputs(const void *attrs) { return ((const pair_attrs *)attrs)->enable_float_output ? 1 : 3; }

static void pair(const mx_parts *p) {
    const pair_attrs *a = p->attrs;
    const mx_ranged lhs = mx_ranged_input(p, 0, 2), rhs = mx_ranged_input(p, 1, 4);
    const mx_dtype dtype = pair_result(p->op, a, (mx_dtype[]){DTYPE(p->in[0]), DTYPE(p->in[1])});
    const bool is_exact_product = p->op->schema == mul_schema && dtype == MX_INT32;
    const mx_steps steps = is_exact_product ? MX_WHOLE_STEPS : MX_HALF_STEP_MORE;
    const mx_value reals = PART2(mx_ranged_reals(p, lhs, steps), mx_ranged_reals(p, rhs, steps), "%s", mx_main_part(p));
    if (dtype == MX_FLOAT32) {
        p->out[0] = reals;
    } else if (is_exact_product) {
        give_product(p, reals, lhs, rhs);
    } else {
        const mx_value sum = PART2(mx_ranged_magnitude(p, lhs), mx_ranged_magnitude(p, rhs), "broadcast_add");
        const mx_ranged range = dtype == MX_INT32 ? mx_range_around_zero(p, sum) : mx_range_for(p, reals, a->range);
        mx_ranged_output(p, mx_ranged_of(p, reals, range, dtype, steps));
    }
}

#define PAIR                                                                                                           \
    .inputs = {"lhs", "rhs", "lhs_min", "lhs_max", "rhs_min", "rhs_max"}, RANGED_OUTPUTS, .num_outputs = pair_outputs, \
    .infer_dtype = pair_dtype

RANGED(add, "_contrib_quantized_elemwise_add", "The sum of 8-bit tensors, in int32 unless it is calibrated.",
       .aliases = {"_npx_quantized_elemwise_add", "_contrib_quantized_npi_add", "_npx_quantized_npi_add"},
       MX_SCHEMA(pair_attrs, add_schema), PAIR, MX_COMPOSITE(pair, "broadcast_add"));

RANGED(mul, "_contrib_quantized_elemwise_mul", "The product of 8-bit tensors, in int32 unless it is calibrated.",
       .aliases = {"_npx_quantized_elemwise_mul"}, MX_SCHEMA(pair_attrs, mul_schema), PAIR,
       MX_COMPOSITE(pair, "broadcast_mul"));

typedef struct concat_attrs {
    int64_t num_args, dim;
} concat_attrs;

static const mx_attr concat_schema[] = {
    {MX_FIELD(concat_attrs, num_args, INT), .bound = MX_POSITIVE, .doc = "The number of tensors."},
    {MX_FIELD(concat_attrs, dim, INT), .preset = "1", .doc = "The axis."},
    {0},
};

static mx_status concat_dtype(const mx_types *t) {
    const int64_t count = ((const concat_attrs *)t->attrs)->num_args;
    if (t->num_in != 3 * count)
        return mx_fail(MX_ERR_ARGUMENT, "expected %" PRId64 " tensors and their ranges, got %d inputs", count,
                       t->num_in);
    return mx_ranged_dtypes(t, t->num_in / 3, common_byte(t->in, t->num_in / 3));
}

static void concat(const mx_parts *p) {
    const int count = p->num_in / 3;
    mx_value *parts = mx_parts_values(p, count);
    mx_ranged range = mx_range_for(p, p->in[0], (mx_calibration){0, 0});
    mx_dtype dtype = MX_UINT8;
    for (int i = 0; parts && i < count; i++) {
        const mx_ranged x = mx_ranged_input(p, i, count + 2 * i);
        parts[i] = mx_ranged_reals(p, x, MX_HALF_STEP_MORE);
        range = (mx_ranged){.min = PART2(range.min, x.min, "broadcast_minimum"),
                            PART2(range.max, x.max, "broadcast_maximum")};
        dtype = common_byte((mx_dtype[]){dtype, DTYPE(x.integers)}, 2);
    }
    const mx_value joined = mx_part(p, parts, count, "Concat dim=%" PRId64, ((const concat_attrs *)p->attrs)->dim);
    mx_ranged_output(p, mx_ranged_of(p, joined, range, dtype, MX_HALF_STEP_MORE));
}

RANGED(concat, "_contrib_quantized_concat", "Joins 8-bit tensors in a range that holds theirs, which follow them.",
       MX_SCHEMA(concat_attrs, concat_schema), .inputs = {"data"}, .num_inputs = mx_any_count, RANGED_OUTPUTS,
       .infer_dtype = concat_dtype, MX_COMPOSITE(concat));

/* Batch normalisation, alone or folded into a layer. */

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
    const mx_value largest = mx_np_reduce(p, "max", PART1(weight, "abs"), MX_AT(rank) - 1 - a->per_channel, true);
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
