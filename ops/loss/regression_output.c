/* Loss heads whose output is a prediction, and whose gradient is the error, whatever arrives from above. */
#include "ops/core/like.h"
#include "ops/elementwise/rules.h"
#include "ops/gpu/map.h"
#include "ops/loss/head.h"
#include "ops/reduce/reduce.h"
#include "ops/shape/reshape.h"

typedef struct regression_attrs {
    double grad_scale;
} regression_attrs;

static const mx_attr regression_schema[] = {{MX_GRAD_SCALE(regression_attrs)}, {0}};

static mx_status regression_shape(const mx_shapes *s) {
    const mx_shape *data = &s->in[0], *label = &s->in[1];
    MX_TRY(mx_infer_same_shape_as_first(s));
    MX_TRY(mx_expect_rank_from(s, 0, 1));
    if (!mx_shape_is_known(data)) return MX_OK;
    if (label->rank > 0 && label->dims[0] == data->dims[0] && mx_shape_size(label) == mx_shape_size(data)) return MX_OK;
    const bool is_column = data->rank == 2 && data->dims[1] == 1 && label->rank != 2;
    return mx_expect_input(s, 1, is_column ? MX_SHAPE(data->dims[0]) : *data);
}

static mx_status logistic_cpu(const mx_call *call) {
    mx_formula_apply(&mx_formula_sigmoid, &call->out[0], &call->in[0], NULL);
    return MX_OK;
}

static mx_status logistic_gpu(const mx_call *call) {
    return mx_gpu_map(
        call, &(mx_map_args){"out[0] = 1 / (1 + exp(-in[0]))", call->out->dtype, 1, 1, call->in, call->out, {{0, 0}}});
}

/* The prediction `y` is never the head's own output, through which a second derivative would meet this rule again. */
static mx_value error_of(mx_builder *builder, const mx_grad *g, mx_value y) {
    return SUB(y, MX_APPLY(builder, cast_like, NULL, MX_APPLY(builder, reshape_like, NULL, g->in[1], y), y));
}

static mx_value per_element(mx_builder *builder, const mx_grad *g, mx_value gradient) {
    const mx_value width = MX_APPLY(builder, sum, &MX_ALL_BUT(0), OF(ones_like, g->out[0]));
    return MUL(gradient, WITH(scalar_div, width, ((const regression_attrs *)g->attrs)->grad_scale));
}

static void error_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = per_element(builder, g, error_of(builder, g, g->in[0]));
}

static void logistic_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = per_element(builder, g, error_of(builder, g, OF(sigmoid, g->in[0])));
}

static void sign_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = per_element(builder, g, OF(sign, error_of(builder, g, g->out[0])));
}

static void predict_sigmoid(mx_builder *builder, const mx_decomposition *d, mx_value *out) {
    out[0] = OF(sigmoid, d->in[0]);
}

#define REGRESSES                                                                                      \
    .family = "loss", .autocast = MX_AUTOCAST_FLOAT32, .flags = MX_OP_LOSS_HEAD,                       \
    MX_SCHEMA(regression_attrs, regression_schema), .inputs = {"data", "label"}, .in_place = MX_AT(0), \
    .raw_inputs = MX_AT(1), .infer_shape = regression_shape, .infer_dtype = mx_infer_labelled_dtype

MX_OP(linear_regression_output) = {
    .name = "LinearRegressionOutput",
    .aliases = {"_sparse_LinearRegressionOutput"},
    .doc = "A copy, whose gradient is that of half the squared error, averaged within each sample.",
    REGRESSES,
    MX_COPY_KERNELS,
    .decompose = mx_predict_copy,
    .grad = error_grad,
};

MX_OP(logistic_regression_output) = {
    .name = "LogisticRegressionOutput",
    .aliases = {"_sparse_LogisticRegressionOutput"},
    .doc = "A sigmoid, whose gradient is that of the cross-entropy, averaged within each sample.",
    REGRESSES,
    .cpu = logistic_cpu,
    .gpu = logistic_gpu,
    .decompose = predict_sigmoid,
    .grad = logistic_grad,
};

MX_OP(mae_regression_output) = {
    .name = "MAERegressionOutput",
    .aliases = {"_sparse_MAERegressionOutput"},
    .doc = "A copy, whose gradient is that of the absolute error, averaged within each sample.",
    REGRESSES,
    MX_COPY_KERNELS,
    .decompose = mx_predict_copy,
    .grad = sign_grad,
};
