/* Copies that start backward off: their gradient is a constant, whatever arrives from above. */
#include "ops/core/like.h"
#include "ops/elementwise/rules.h"
#include "ops/loss/head.h"
#include "ops/reduce/reduce.h"

typedef struct loss_attrs {
    double grad_scale, valid_thresh;
    mx_loss_normalization normalization;
} loss_attrs;

static const mx_attr loss_schema[] = {
    {MX_GRAD_SCALE(loss_attrs)},
    {MX_FIELD(loss_attrs, valid_thresh, REAL), .preset = "0", .doc = "Elements above this are valid."},
    {MX_NORMALIZATION(loss_attrs), .doc = "Divides the gradient by the batch size, or by the count of valid elements."},
    {0},
};

static mx_status scaled_shape(const mx_shapes *s) {
    MX_TRY(mx_infer_same_shape(s));
    return mx_expect_rank_from(s, 0, ((const loss_attrs *)s->attrs)->normalization == MX_BY_BATCH);
}

static void scaled_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const loss_attrs *a = g->attrs;
    const mx_value ones = OF(ones_like, g->in[0]);
    dx[0] = TIMES(ones, a->grad_scale);
    if (a->normalization == MX_BY_BATCH) dx[0] = DIV(dx[0], MX_APPLY(builder, sum, &MX_ALONG(0), ones));
    if (a->normalization != MX_BY_VALID) return;
    const mx_value is_valid = WITH(greater_scalar, g->out[0], a->valid_thresh);
    dx[0] = DIV(dx[0], WITH(maximum_scalar, MX_APPLY(builder, sum, &(mx_reduce_attrs){.keepdims = true}, is_valid), 1));
}

static void ones_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) { dx[0] = OF(ones_like, g->in[0]); }

#define MARKS_LOSS                                                                                                    \
    .family = "loss", .autocast = MX_AUTOCAST_FLOAT32, .flags = MX_OP_MARKS_HEAD, .inputs = {"data"}, MX_ELEMENTWISE, \
    .dtypes = MX_ALL_DTYPES, MX_COPY_KERNELS

MX_OP(scaled_loss) = {
    .name = "MakeLoss",
    .doc = "Marks an array as a loss: a copy whose gradient is grad_scale.",
    MX_SCHEMA(loss_attrs, loss_schema),
    MARKS_LOSS,
    .infer_shape = scaled_shape,
    .infer_dtype = mx_infer_same_float,
    .grad = scaled_grad,
};

MX_OP(make_loss) = {
    .name = "make_loss",
    .aliases = {"_sparse_make_loss"},
    .doc = "Marks an array as a loss: a copy whose gradient is 1.",
    .outputs = {"loss"},
    MARKS_LOSS,
    .grad = ones_grad,
};
