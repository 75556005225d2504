/* The penalty of a sparse autoencoder: the KL divergence between a target and each unit's mean activation. */
#include "ops/elementwise/rules.h"

typedef struct sparseness_attrs {
    double sparseness_target, penalty, momentum;
} sparseness_attrs;

static const mx_attr sparseness_schema[] = {
    {MX_FIELD(sparseness_attrs, sparseness_target, REAL), .preset = "0.1", .doc = "The mean activation to aim at."},
    {MX_FIELD(sparseness_attrs, penalty, REAL), .preset = "0.001", .doc = "The weight of the divergence."},
    {MX_FIELD(sparseness_attrs, momentum, REAL), .preset = "0.9",
     .doc = "How much of the running mean a training call keeps."},
    {0},
};

static mx_status sparseness_shape(const mx_shapes *s) {
    MX_TRY(mx_expect_input(s, 0, mx_shape_of_rank(2)));
    MX_TRY(mx_infer_same_shape_as_first(s));
    MX_TRY(mx_expect_input(s, 1, MX_SHAPE(s->in[0].dims[1])));
    return mx_expect_output(s, 1, s->in[1]);
}

static mx_status sparseness_cpu(const mx_call *call) {
    const sparseness_attrs *a = call->attrs;
    const int64_t rows = call->in[0].shape.dims[0], units = call->in[0].shape.dims[1];
    const double *x = call->in[0].data, target = a->sparseness_target;
    double *mean = call->in[1].data, *slope = call->out[1].data;
    if (call->is_train && !call->is_repeat && rows) {
        for (int64_t k = 0; k < units; k++) mean[k] *= a->momentum;
        for (int64_t row = 0; row < rows; row++)
            for (int64_t k = 0; k < units; k++) mean[k] += (1 - a->momentum) / (double)rows * x[row * units + k];
    }
    for (int64_t k = 0; k < units; k++) slope[k] = a->penalty * ((1 - target) / (1 - mean[k]) - target / mean[k]);
    return mx_copy_kernel(call);
}

static void sparseness_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = ADD(g->dy[0], OF(block_grad, g->out[1]));
}

MX_OP(sparseness) = {
    .name = "IdentityAttachKLSparseReg",
    .family = "nn",
    .doc = "A copy of (batch, units) activations in (0, 1), whose gradient draws their running means to a target.",
    .autocast = MX_AUTOCAST_WIDEST,
    .flags = MX_OP_MUTATES_IN_TRAINING,
    MX_SCHEMA(sparseness_attrs, sparseness_schema),
    .inputs = {"data", "moving_avg"},
    .outputs = {"output", "slope"},
    .num_visible = mx_just_one,
    .mutates = MX_AT(1),
    .infer_shape = sparseness_shape,
    .infer_dtype = mx_infer_same_float,
    .dtypes = MX_DTYPE_BIT(MX_FLOAT64),
    .cpu = sparseness_cpu,
    .grad = sparseness_grad,
};
