#include <math.h>

#include "ops/core/op.h"

typedef struct allclose_attrs {
    double rtol, atol;
    bool equal_nan;
} allclose_attrs;

static const mx_attr allclose_schema[] = {
    {MX_FIELD(allclose_attrs, rtol, REAL), .preset = "1e-05", .doc = "The tolerance relative to b."},
    {MX_FIELD(allclose_attrs, atol, REAL), .preset = "1e-08", .doc = "The absolute tolerance."},
    {MX_FIELD(allclose_attrs, equal_nan, BOOL), .preset = "True", .doc = "Counts NaN as close to NaN."},
    {0},
};

static mx_status allclose_shape(const mx_shapes *s) {
    MX_TRY(mx_shape_unify(&s->in[0], &s->in[1]));
    return mx_expect_output(s, 0, (mx_shape){0});
}

static mx_status allclose_dtype(const mx_types *t) {
    MX_TRY(mx_infer_same_dtype(t));
    return mx_expect_output_dtype(t, 0, MX_UINT8);
}

static bool is_close(const allclose_attrs *attrs, double a, double b) {
    if (isfinite(a) && isfinite(b)) return fabs(a - b) <= attrs->atol + attrs->rtol * fabs(b);
    return a == b || (attrs->equal_nan && isnan(a) && isnan(b));
}

static mx_status allclose_cpu(const mx_call *call) {
    const double *a = call->in[0].data, *b = call->in[1].data;
    const int64_t count = mx_tensor_size(&call->in[0]);
    int64_t i = 0;
    while (i < count && is_close(call->attrs, a[i], b[i])) i++;
    *(uint8_t *)call->out[0].data = i == count;
    return MX_OK;
}

MX_OP(allclose) = {
    .name = "_contrib_allclose",
    .family = "reduce",
    .doc = "1 if |a - b| <= atol + rtol * |b| everywhere, and otherwise 0.",
    MX_SCHEMA(allclose_attrs, allclose_schema),
    .inputs = {"a", "b"},
    .infer_shape = allclose_shape,
    .infer_dtype = allclose_dtype,
    .dtypes = MX_DTYPE_BIT(MX_FLOAT64),
    .raw_outputs = MX_AT(0),
    .cpu = allclose_cpu,
    .grad = mx_zero_grad,
};
