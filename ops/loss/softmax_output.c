/* A loss head: the output is a prediction, and the gradient is that of the loss, whatever arrives from above. */
#include "ops/core/like.h"
#include "ops/elementwise/rules.h"
#include "ops/gpu/map.h"
#include "ops/loss/head.h"
#include "ops/loss/softmax_output_shared.h"
#include "ops/nn/layers.h"
#include "ops/nn/softmax_lines.h"
#include "ops/shape/reshape.h"

extern const char mx_cu_loss_softmax_output[];

typedef struct head_attrs {
    double grad_scale, ignore_label, smooth_alpha;
    mx_loss_normalization normalization;
    bool multi_output, use_ignore, preserve_shape, out_grad;
} head_attrs;

static const mx_attr head_schema[] = {
    {MX_GRAD_SCALE(head_attrs)},
    {MX_FIELD(head_attrs, ignore_label, REAL), .preset = "-1", .doc = "The label that marks what to leave out."},
    {MX_FIELD(head_attrs, multi_output, BOOL), .preset = "False", .doc = "Takes the softmax along axis 1."},
    {MX_FIELD(head_attrs, use_ignore, BOOL), .preset = "False",
     .doc = "Gives no gradient where the label is ignore_label."},
    {MX_FIELD(head_attrs, preserve_shape, BOOL), .preset = "False", .doc = "Takes the softmax along the last axis."},
    {MX_NORMALIZATION(head_attrs),
     .doc = "Divides the gradient by the rows (batch), or by the labels other than ignore_label (valid)."},
    {MX_FIELD(head_attrs, out_grad, BOOL), .preset = "False", .doc = "Multiplies the gradient by the one from above."},
    {MX_FIELD(head_attrs, smooth_alpha, REAL), .preset = "0",
     .doc = "How much of the target goes to the other classes."},
    {0},
};

static mx_axis_split lines_of(const head_attrs *a, const mx_shape *data) {
    if (a->multi_output || a->preserve_shape) return mx_shape_split(data, a->multi_output ? 1 : -1);
    return (mx_axis_split){data->dims[0], mx_shape_span(data, 1, data->rank), 1};
}

/* A label holds a probability for each score, or a class for each line. */
static bool label_fits(const head_attrs *a, const mx_shape *data, const mx_shape *label) {
    const mx_axis_split lines = lines_of(a, data);
    return mx_shape_equal(label, data) || mx_shape_size(label) == lines.outer * lines.inner;
}

static mx_status head_shape(const mx_shapes *s) {
    const head_attrs *a = s->attrs;
    const mx_shape *data = &s->in[0];
    MX_TRY(mx_infer_same_shape_as_first(s));
    MX_TRY(mx_expect_rank_from(s, 0, a->multi_output ? 2 : 1));
    if (!mx_shape_is_known(data) || (mx_shape_is_known(&s->in[1]) && label_fits(a, data, &s->in[1]))) return MX_OK;
    mx_shape usual = *data;
    usual.rank--;
    return mx_expect_input(s, 1, a->multi_output ? MX_SHAPE(data->dims[0], lines_of(a, data).inner) : usual);
}

static mx_status head_kernel(const mx_call *call) {
    const mx_tensor *in = &call->in[0];
    const mx_softmax lines = {lines_of(call->attrs, &in->shape), in->dtype, .scale = 1};
    if (call->ctx.type == MX_GPU) return mx_softmax_forward_gpu(call, lines);
    mx_softmax_forward(lines, call->out[0].data, in->data);
    return MX_OK;
}

/* Forward also accepts the shape that MXNet infers for data of three or more axes, which has too many labels. */
static mx_status backward_shape(const mx_shapes *s) {
    if (mx_shape_is_known(&s->in[0]) && mx_shape_is_known(&s->in[1]) && !label_fits(s->attrs, &s->in[0], &s->in[1]))
        return mx_fail(MX_ERR_SHAPE, "expected one label for each softmax, got %s", MX_SHAPE_TEXT(&s->in[1]));
    return mx_infer_same_shape_as_first(s);
}

typedef struct job {
    const head_attrs *a;
    mx_axis_split lines;
    const void *probabilities;
    void *out;
    const int64_t *labels;
    int64_t ignored;
    double scale;
} job;

#define MX_TEMPLATE "ops/loss/softmax_output_cpu.inc"
#include "ops/cpu/each_real.h"

static double divisor_of(const job *j) {
    const int64_t count = j->lines.outer * j->lines.inner;
    if (j->a->normalization != MX_BY_VALID)
        return (double)(j->a->normalization == MX_BY_BATCH ? count : j->lines.inner);
    int64_t valid = 0;
    for (int64_t i = 0; i < count; i++) valid += j->labels[i] != j->ignored;
    return (double)mx_max(valid, 1);
}

static size_t backward_workspace(const mx_call *call) {
    return mx_shape_equal(&call->in[0].shape, &call->in[1].shape)
               ? 0
               : (size_t)mx_tensor_size(&call->in[1]) * sizeof(int64_t);
}

static mx_status backward_cpu(const mx_call *call) {
    const head_attrs *a = call->attrs;
    const mx_tensor *y = &call->in[0], *label = &call->in[1], *out = &call->out[0];
    if (mx_shape_equal(&y->shape, &label->shape)) {
        mx_tensor_assign(out, label);
        mx_formula_apply(&mx_formula_sub, out, y, out);
        mx_formula_apply_real(&mx_formula_mul, out, out, a->grad_scale);
        return MX_OK;
    }
    mx_convert(call->workspace, MX_INT64, label->data, label->dtype, mx_tensor_size(label));
    job j = {a,         lines_of(a, &y->shape),           y->data,
             out->data, (const int64_t *)call->workspace, .ignored = mx_number_of_real(a->ignore_label).integer};
    j.scale = a->grad_scale / divisor_of(&j);
    mx_parallel_ranges(j.lines.outer, j.lines.length * j.lines.inner, 1, MX_PICK_REAL(subtract_targets, y->dtype), &j);
    return MX_OK;
}

static size_t backward_gpu_workspace(const mx_call *call) { return sizeof(int64_t); }

static mx_status backward_gpu(const mx_call *call) {
    const head_attrs *a = call->attrs;
    const mx_tensor *y = &call->in[0], *label = &call->in[1];
    if (mx_shape_equal(&y->shape, &label->shape))
        return MX_MAP_CALL(call, "out[0] = (in[0] - in[1]) * number[0]", mx_number_of_real(a->grad_scale));
    const job j = {a, .lines = lines_of(a, &y->shape)};
    const bool counts = a->normalization == MX_BY_VALID;
    const double smoothing = a->multi_output ? 0 : a->smooth_alpha;
    const mx_targets_arguments t = {.out = call->out[0].data,
                                    .probabilities = y->data,
                                    .labels = label->data,
                                    .valid = counts ? (int64_t *)call->workspace : NULL,
                                    .lines = j.lines.outer * j.lines.inner,
                                    .classes = j.lines.length,
                                    .inner = j.lines.inner,
                                    .ignored = mx_number_of_real(a->ignore_label).integer,
                                    .scale = a->grad_scale / (counts ? 1 : divisor_of(&j)),
                                    .hit = 1 - smoothing,
                                    .miss = smoothing / (double)mx_max(j.lines.length - 1, 1),
                                    .ignores = a->use_ignore};
    MX_TRY(MX_LAUNCH(call, mx_gpu_grid(counts), t, mx_cu_loss_softmax_output, "count_valid",
                     .types = {y->dtype, label->dtype}));
    return MX_LAUNCH(call, mx_gpu_grid(mx_tensor_size(y)), t, mx_cu_loss_softmax_output, "subtract_targets",
                     .types = {y->dtype, label->dtype});
}

#define HEAD                                                                                                       \
    .family = "loss", .autocast = MX_AUTOCAST_FLOAT32, MX_SCHEMA(head_attrs, head_schema), .raw_inputs = MX_AT(1), \
    .gpu_dtypes = MX_FLOATS, .infer_dtype = mx_infer_labelled_dtype

/* The first gradient is the probabilities times a weight, less a constant. The difference of two gives the weight. */
static void second_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const head_attrs *a = g->attrs;
    const mx_value zeros = OF(zeros_like, g->in[2]), label = OF(block_grad, g->in[1]);
    const mx_value weight = SUB(mx_b_apply(builder, g->op, a, (mx_value[]){OF(ones_like, zeros), label, zeros}, 3),
                                mx_b_apply(builder, g->op, a, (mx_value[]){zeros, label, zeros}, 3));
    mx_value scores = g->in[2], dp = MUL(g->dy[0], weight);
    if (!a->multi_output && !a->preserve_shape) {
        scores = MX_APPLY(builder, reshape, (&(mx_reshape_attrs){.shape = {2, {0, -1}}}), scores);
        dp = MX_APPLY(builder, reshape_like, NULL, dp, scores);
    }
    const mx_softmax_attrs along = MX_SOFTMAX_ALONG(a->multi_output ? 1 : -1);
    dx[2] = MX_APPLY(builder, backward_softmax, &along, dp, MX_APPLY(builder, softmax, &along, scores));
    dx[2] = MX_APPLY(builder, reshape_like, NULL, dx[2], g->in[2]);
}

MX_OP(backward_softmax_output) = {
    .name = "_backward_SoftmaxOutput",
    .doc = "Probabilities less their targets. The scores are there for the next derivative.",
    .flags = MX_OP_INTERNAL,
    HEAD,
    .inputs = {"output", "label", "data"},
    .in_place = MX_AT(2),
    .infer_shape = backward_shape,
    .workspace = backward_workspace,
    .cpu = backward_cpu,
    .gpu_workspace = backward_gpu_workspace,
    .gpu = backward_gpu,
    .grad = second_grad,
};

static void head_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = MX_APPLY(builder, backward_softmax_output, g->attrs, g->out[0], g->in[1], g->in[0]);
    if (((const head_attrs *)g->attrs)->out_grad) dx[0] = MUL(dx[0], g->dy[0]);
}

static void predict(mx_builder *builder, const mx_decomposition *d, mx_value *out) {
    const head_attrs *a = d->attrs;
    const bool flattens = !a->multi_output && !a->preserve_shape;
    const mx_value scores = flattens ? OF(flatten, d->in[0]) : d->in[0];
    out[0] = MX_APPLY(builder, softmax, &MX_SOFTMAX_ALONG(a->multi_output ? 1 : -1), scores);
    if (flattens) out[0] = MX_APPLY(builder, reshape_like, NULL, out[0], d->in[0]);
}

MX_OP(softmax_output) = {
    .name = "SoftmaxOutput",
    .aliases = {"Softmax"},
    .doc = "A softmax, by default over each whole sample, whose gradient is that of the cross-entropy with the label.",
    .flags = MX_OP_LOSS_HEAD,
    HEAD,
    .inputs = {"data", "label"},
    .in_place = MX_AT(0),
    .infer_shape = head_shape,
    MX_ON_ANY_DEVICE(head_kernel),
    .decompose = predict,
    .grad = head_grad,
};
