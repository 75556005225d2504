/* A loss head whose output is a copy, and whose gradient is that of a one-versus-all hinge loss. */
#include "ops/loss/head.h"

typedef struct svm_attrs {
    double margin, regularization_coefficient;
    bool use_linear;
} svm_attrs;

static const mx_attr svm_schema[] = {
    {MX_FIELD(svm_attrs, margin, REAL), .preset = "1", .doc = "How far past 0 a score must be to cost nothing."},
    {MX_FIELD(svm_attrs, regularization_coefficient, REAL), .preset = "1", .doc = "Multiplies the gradient."},
    {MX_FIELD(svm_attrs, use_linear, BOOL), .preset = "False", .doc = "Uses the hinge instead of its square."},
    {0},
};

static mx_status svm_shape(const mx_shapes *s) {
    MX_TRY(mx_infer_same_shape_as_first(s));
    MX_TRY(mx_expect_rank_from(s, 0, 2));
    mx_shape label = s->in[0];
    if (mx_shape_has_rank(&label)) label.rank--;
    return mx_expect_input(s, 1, label);
}

static void hinge_rows(const void *context, int64_t begin, int64_t end) {
    const mx_call *call = context;
    const svm_attrs *a = call->attrs;
    const int64_t classes = mx_shape_split(&call->in[0].shape, -1).length, *labels = call->in[1].data;
    const double *scores = call->in[0].data;
    double *out = call->out[0].data;
    for (int64_t row = begin; row < end; row++)
        for (int64_t k = 0, at = row * classes; k < classes; k++, at++) {
            const double side = k == labels[row] ? 1 : -1, gap = a->margin - side * scores[at];
            const double slope = gap <= 0 ? 0 : a->use_linear && gap > 0 ? 1 : 2 * gap;
            out[at] = -side * slope * a->regularization_coefficient;
        }
}

static mx_status backward_cpu(const mx_call *call) {
    const mx_axis_split rows = mx_shape_split(&call->in[0].shape, -1);
    mx_parallel_ranges(rows.outer, rows.length, 1, hinge_rows, call);
    return MX_OK;
}

#define SVM                                                                                                           \
    .family = "loss", .autocast = MX_AUTOCAST_FLOAT32, MX_SCHEMA(svm_attrs, svm_schema), .inputs = {"data", "label"}, \
    .in_place = MX_AT(0), .infer_shape = svm_shape, .infer_dtype = mx_infer_labelled_dtype

MX_OP(backward_svm_output) = {
    .name = "_backward_SVMOutput",
    .doc = "The gradient of the hinge loss.",
    .flags = MX_OP_INTERNAL,
    SVM,
    .index_inputs = MX_AT(1),
    .dtypes = MX_DTYPE_BIT(MX_FLOAT64),
    .cpu = backward_cpu,
};

static void svm_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = MX_APPLY(builder, backward_svm_output, g->attrs, g->out[0], g->in[1]);
}

MX_OP(svm_output) = {
    .name = "SVMOutput",
    .doc = "A copy, whose gradient is that of a hinge loss for each class against the others.",
    .flags = MX_OP_LOSS_HEAD,
    SVM,
    .raw_inputs = MX_AT(1),
    MX_COPY_KERNELS,
    .decompose = mx_predict_copy,
    .grad = svm_grad,
};
