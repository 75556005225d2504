#include "ops/loss/linear_loss.h"
#include "ops/core/batching.h"

#include "ndarray/base/number.h"
#include "ops/core/derivative.h"
#include "ops/core/like.h"
#include "ops/core/recipe.h"
#include "ops/elementwise/rules.h"
#include "ops/gpu/map.h"
#include "ops/index/take.h"
#include "ops/nn/layers.h"
#include "ops/product/product.h"
#include "ops/quantized/quantized.h"
#include "ops/reduce/reduce.h"
#include "ops/shape/reshape.h"

extern const mx_op mx_op_backward_linear_loss_data, mx_op_backward_linear_loss_parameters, mx_op_broadcast_like;

static const mx_attr loss_schema[] = {
    {MX_FIELD(mx_linear_loss_attrs, ignore_label, INT), .preset = "None",
     .doc = "A label whose loss is 0, whatever its data holds."},
    {MX_FIELD(mx_linear_loss_attrs, label_smoothing, REAL), .preset = "0", .bound = MX_NON_NEGATIVE,
     .doc = "The share of each label that is spread over all classes."},
    {MX_FIELD(mx_linear_loss_attrs, no_bias, BOOL), .preset = "True", .doc = "If false, takes a bias as a last input."},
    {MX_FIELD(mx_linear_loss_attrs, format, CHOICE), MX_CHOICES("none", MX_QUANT_NAMES), .preset = "none",
     .doc = "The format of a quantized weight's blocks."},
    {0},
};

static int loss_inputs(const void *attrs) { return MX_LOSS_BIAS + !((const mx_linear_loss_attrs *)attrs)->no_bias; }

static mx_status loss_shape(const mx_shapes *s) {
    const mx_linear_loss_attrs *a = s->attrs;
    if (a->label_smoothing > 1)
        return mx_fail(MX_ERR_ARGUMENT, "expected 'label_smoothing' from 0 to 1, got %s",
                       MX_NUMBER_TEXT(a->label_smoothing));
    MX_TRY(mx_expect_rank_from(s, MX_LOSS_DATA, 2));
    mx_shape rows = s->in[MX_LOSS_DATA], weight;
    const int64_t units = mx_shape_has_rank(&rows) ? rows.dims[--rows.rank] : MX_UNKNOWN;
    if (a->format) {
        MX_TRY(mx_expect_quantized(s, MX_LOSS_WEIGHT, mx_linear_loss_quant(a), &weight));
        MX_TRY(mx_check_contracted(s, units, weight.dims[1]));
    } else {
        MX_TRY(mx_expect_input(s, MX_LOSS_WEIGHT, MX_SHAPE(MX_UNKNOWN, units)));
    }
    if (!a->no_bias) MX_TRY(mx_expect_input(s, MX_LOSS_BIAS, MX_SHAPE(s->in[MX_LOSS_WEIGHT].dims[0])));
    MX_TRY(mx_expect_input(s, MX_LOSS_LABEL, rows));
    MX_TRY(mx_expect_output(s, MX_LOSSES, s->in[MX_LOSS_LABEL]));
    MX_TRY(mx_expect_output(s, MX_LOSS_LOG_SUMS, s->in[MX_LOSS_LABEL]));
    return mx_expect_output(s, MX_LOSS_SLOPES, s->in[MX_LOSS_DATA]);
}

static mx_status loss_dtype(const mx_types *t) {
    const mx_linear_loss_attrs *a = t->attrs;
    if (!a->format && t->in[MX_LOSS_DATA] == MX_DTYPE_UNKNOWN) t->in[MX_LOSS_DATA] = t->in[MX_LOSS_WEIGHT];
    const mx_dtype data = t->in[MX_LOSS_DATA], wide = data == MX_FLOAT64 ? MX_FLOAT64 : MX_FLOAT32;
    MX_TRY(mx_expect_input_dtype(t, MX_LOSS_WEIGHT, a->format ? MX_UINT8 : data));
    if (data == MX_DTYPE_UNKNOWN) return MX_OK;
    if (!mx_dtype_is_float(data))
        return mx_fail(MX_ERR_DTYPE, "expected floating-point data, got %s", mx_dtype_name(data));
    if (!a->no_bias) MX_TRY(mx_expect_input_dtype(t, MX_LOSS_BIAS, data));
    if (t->in[MX_LOSS_LABEL] == MX_DTYPE_UNKNOWN) t->in[MX_LOSS_LABEL] = wide;
    for (int i = 0; i < t->num_out; i++) MX_TRY(mx_expect_output_dtype(t, i, wide));
    return MX_OK;
}

/* The forward inputs whose gradients a backward operator gives. */
static mx_mask differentiated(const mx_op *op, const mx_linear_loss_attrs *a) {
    if (op == &mx_op_backward_linear_loss_data) return MX_AT(MX_LOSS_DATA);
    return (a->format ? 0 : MX_AT(MX_LOSS_WEIGHT)) | (a->no_bias ? 0 : MX_AT(MX_LOSS_BIAS));
}

static void go_back(mx_builder *builder, const mx_grad *g, const mx_op *backward, int memo, mx_value *dx) {
    const mx_mask wanted = differentiated(backward, g->attrs);
    if (!wanted) return;
    mx_value inputs[MX_MAX_NAMES] = {g->dy[MX_LOSSES], g->out[memo]};
    for (int i = 0; i < g->num_in; i++) inputs[MX_LOSS_INPUTS + i] = g->in[i];
    const mx_value first = mx_b_apply(builder, backward, g->attrs, inputs, MX_LOSS_INPUTS + g->num_in);
    for (int i = 0, output = 0; i < g->num_in; i++)
        if (mx_mask_has(wanted, i)) dx[i] = mx_b_output(first, output++);
}

static void loss_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    go_back(builder, g, &mx_op_backward_linear_loss_data, MX_LOSS_SLOPES, dx);
    go_back(builder, g, &mx_op_backward_linear_loss_parameters, MX_LOSS_LOG_SUMS, dx);
}

#define CAST(x, dtype) MX_APPLY(builder, cast, &(mx_cast_attrs){dtype}, x)
#define OR_ZERO(condition, x) MX_APPLY(builder, where, NULL, condition, x, OF(zeros_like, x))

static mx_value scores_of(mx_builder *builder, const mx_decomposition *d, mx_value data) {
    const mx_linear_loss_attrs *a = d->attrs;
    const mx_dtype dtype = d->dtypes[MX_LOSS_DATA];
    mx_value weight = d->in[MX_LOSS_WEIGHT];
    if (a->format)
        weight = MX_APPLY(builder, dequantize_weight, (&(mx_dequantize_attrs){mx_linear_loss_quant(a), dtype}), weight);
    mx_value scores = MX_APPLY(builder, dot, &(mx_dot_attrs){.transpose_b = true}, data, weight);
    if (!a->no_bias) scores = ADD(scores, d->in[MX_LOSS_BIAS]);
    return dtype == MX_FLOAT16 || dtype == MX_BFLOAT16 ? CAST(scores, MX_FLOAT32) : scores;
}

static void decompose_loss(mx_builder *builder, const mx_decomposition *d, mx_value *out) {
    const mx_linear_loss_attrs *a = d->attrs;
    if (a->format && !d->run) {
        builder->status =
            mx_fail(MX_ERR_UNSUPPORTED, "%s: only an .mxlua file can hold a quantized weight", d->op->name);
        return;
    }
    mx_value data = d->in[MX_LOSS_DATA], label = CAST(d->in[MX_LOSS_LABEL], MX_FLOAT32), counts = ZERO;
    if (a->ignore_label != MX_NONE) {
        counts = WITH(not_equal_scalar, label, (double)a->ignore_label);
        label = MUL(label, counts);
        const mx_value by_row = MX_APPLY(builder, expand_dims, &(mx_axis_attrs){-1}, counts);
        data = OR_ZERO(MX_APPLY(builder, broadcast_like, NULL, by_row, data), data);
    }
    const mx_value logs = MX_APPLY(builder, log_softmax, &MX_SOFTMAX_ALONG(-1), scores_of(builder, d, data));
    mx_value losses = TIMES(MX_APPLY(builder, pick, (&(mx_pick_attrs){.axis = -1, .strict = true}), logs, label),
                            a->label_smoothing - 1);
    if (a->label_smoothing > 0)
        losses = SUB(losses,
                     TIMES(MX_APPLY(builder, mean, (&(mx_reduce_attrs){.axis = {1, {-1}}}), logs), a->label_smoothing));
    out[MX_LOSSES] = a->ignore_label == MX_NONE ? losses : OR_ZERO(counts, losses);
}

#define ANY_DIRECTION .family = "loss", MX_SCHEMA(mx_linear_loss_attrs, loss_schema), .dtypes = MX_ALL_DTYPES
#define BY_TILES                                                                      \
    .workspace = mx_linear_loss_workspace, .gpu_workspace = mx_linear_loss_workspace, \
    MX_ON_ANY_DEVICE(mx_linear_loss_kernel), .flops = mx_linear_loss_flops

MX_OP(linear_loss) = {
    .name = "_contrib_linear_cross_entropy",
    .doc = "For each label, the cross-entropy of a softmax of data * weight^T + bias, whose scores are never all "
           "stored. The losses of 16-bit data are float32.",
    .extension = true,
    .autocast = MX_AUTOCAST_NARROW,
    ANY_DIRECTION,
    BY_TILES,
    .inputs = {"data", "weight", "label", "bias"},
    .num_inputs = loss_inputs,
    .outputs = {"output", "slopes", "log_sums"},
    .num_visible = mx_just_one,
    .optional_outputs = ~MX_AT(MX_LOSSES),
    .raw_inputs = MX_AT(MX_LOSS_LABEL),
    .infer_shape = loss_shape,
    .infer_dtype = loss_dtype,
    .whole_inputs = MX_AT(MX_LOSS_WEIGHT) | MX_AT(MX_LOSS_BIAS),
    .batch = mx_batch_rows,
    .decompose = decompose_loss,
    .grad = loss_grad,
};

static int backward_inputs(const void *attrs) { return MX_LOSS_INPUTS + loss_inputs(attrs); }

static int count_parameters(const void *attrs) {
    return __builtin_popcount(differentiated(&mx_op_backward_linear_loss_parameters, attrs));
}

static mx_status backward_shape(const mx_shapes *s) {
    for (int i = 0, output = 0; output < s->num_out; i++)
        if (mx_mask_has(differentiated(s->op, s->attrs), i))
            MX_TRY(mx_expect_output(s, output++, s->in[MX_LOSS_INPUTS + i]));
    return mx_expect_input(s, MX_LOSS_GRAD, s->in[MX_LOSS_INPUTS + MX_LOSS_LABEL]);
}

static mx_status backward_dtype(const mx_types *t) {
    for (int i = 0; i < t->num_out; i++) MX_TRY(mx_expect_output_dtype(t, i, t->in[MX_LOSS_INPUTS + MX_LOSS_DATA]));
    return mx_expect_input_dtype(t, MX_LOSS_GRAD, t->in[MX_LOSS_MEMO]);
}

static mx_status scale_slopes(const mx_call *call) {
    mx_tensor in[] = {call->in[MX_LOSS_GRAD], call->in[MX_LOSS_MEMO]};
    in[0].shape.dims[in[0].shape.rank++] = 1;
    if (call->ctx.type == MX_GPU)
        return mx_gpu_map(call, &(mx_map_args){"out[0] = in[0] == 0 ? 0 : in[0] * in[1]", in->dtype, 2, 1, in,
                                               call->out, MX_NO_NUMBERS});
    mx_formula_apply(&mx_formula_chain, call->out, &in[0], &in[1]);
    return MX_OK;
}

static void second_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_fused_backward fused = {&mx_op_linear_loss, MX_LOSS_MEMO, MX_LOSS_INPUTS, g->num_in - MX_LOSS_INPUTS,
                                     ~differentiated(g->op, g->attrs)};
    mx_b_second_derivative(builder, g, fused, dx);
}

#define GOES_BACK(memo)                                                                                         \
    ANY_DIRECTION, .flags = MX_OP_INTERNAL, .inputs = {"grad", memo, "data", "weight", "label", "bias"},        \
                   .num_inputs = backward_inputs, .infer_shape = backward_shape, .infer_dtype = backward_dtype, \
                   .grad = second_grad

MX_OP(backward_linear_loss_data) = {
    .name = "_backward_linear_cross_entropy_data",
    .doc = "The slopes that the forward call found, times each loss's gradient.",
    GOES_BACK("slopes"),
    .in_place = MX_AT(MX_LOSS_MEMO),
    MX_ON_ANY_DEVICE(scale_slopes),
    .whole_inputs = MX_AT(MX_LOSS_INPUTS + MX_LOSS_WEIGHT) | MX_AT(MX_LOSS_INPUTS + MX_LOSS_BIAS),
    .batch = mx_batch_rows,
};

MX_OP(backward_linear_loss_parameters) = {
    .name = "_backward_linear_cross_entropy_parameters",
    .doc = "The gradients of the weight, unless it is quantized, and of any bias.",
    GOES_BACK("log_sums"),
    BY_TILES,
    .outputs = {"first_grad", "second_grad"},
    .num_outputs = count_parameters,
    .optional_outputs = MX_EVERY,
};
