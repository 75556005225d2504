/* The discrete Fourier transform as an operator. It is linear, and its adjoint is the opposite transform. */
#include "ops/core/axes.h"
#include "ops/fourier/fft.h"

typedef struct dft_attrs {
    mx_dft transform;
    int64_t axis;
} dft_attrs;

static const mx_attr dft_schema[] = {
    {MX_FIELD(mx_dft, n, INT), .bound = MX_POSITIVE, .doc = "The length of a signal."},
    {MX_FIELD(dft_attrs, axis, INT), .preset = "-1", .is_axis = true,
     .doc = "The axis of a signal, not counting the last axis of complex values."},
    {MX_FIELD(mx_dft, form, CHOICE), MX_CHOICES("complex", "to_half", "from_half"), .preset = "complex",
     .doc = "Between n complex values; from n reals to n / 2 + 1 complex values; or from those to real parts."},
    {MX_FIELD(mx_dft, inverse, BOOL), .preset = "False", .doc = "The exponent is positive."},
    {MX_FIELD(mx_dft, scale, REAL), .preset = "1", .doc = "The factor of the result."},
    {MX_FIELD(mx_dft, doubled, BOOL), .preset = "False",
     .doc = "A value of the half counts twice if it has a mirror image in the other half."},
    {0},
};

static mx_status dft_shape(const mx_shapes *s) {
    const dft_attrs *a = s->attrs;
    const mx_dft *t = &a->transform;
    mx_shape shape = s->in[0];
    if (!mx_shape_has_rank(&shape)) return MX_OK;
    const bool takes_complex = t->form != MX_DFT_TO_HALF;
    int axis;
    MX_TRY(mx_expect_rank_from(s, 0, 1 + takes_complex));
    MX_TRY(mx_axis_resolve(a->axis, shape.rank - takes_complex, &axis));
    shape.dims[axis] = t->form == MX_DFT_FROM_HALF ? t->n / 2 + 1 : t->n;
    if (takes_complex) shape.dims[shape.rank - 1] = 2;
    MX_TRY(mx_expect_input(s, 0, shape));
    shape.rank -= takes_complex;
    shape.dims[axis] = t->form == MX_DFT_TO_HALF ? t->n / 2 + 1 : t->n;
    if (t->form != MX_DFT_FROM_HALF) MX_TRY(mx_shape_insert(&shape, shape.rank, 2));
    return mx_expect_output(s, 0, shape);
}

static mx_dft_args args_of(const mx_call *call) {
    const dft_attrs *a = call->attrs;
    mx_shape signals = call->in[0].shape;
    signals.rank -= a->transform.form != MX_DFT_TO_HALF;
    const mx_axis_split split = mx_shape_split(&signals, a->axis);
    return (mx_dft_args){a->transform, split.outer, split.inner, call->in, call->out};
}

static size_t dft_workspace(const mx_call *call) {
    const mx_dft_args args = args_of(call);
    return mx_fft_workspace(&args);
}

static mx_status dft_cpu(const mx_call *call) {
    const mx_dft_args args = args_of(call);
    mx_fft(&args, call->workspace);
    return MX_OK;
}

static void dft_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dft_attrs adjoint = *(const dft_attrs *)g->attrs;
    mx_dft *t = &adjoint.transform;
    t->inverse = !t->inverse;
    if (t->form != MX_DFT_COMPLEX) t->form = t->form == MX_DFT_TO_HALF ? MX_DFT_FROM_HALF : MX_DFT_TO_HALF;
    dx[0] = mx_b_apply(builder, g->op, &adjoint, g->dy, 1);
}

MX_OP(dft) = {
    .name = "_contrib_dft",
    .family = "linalg",
    .doc = "The discrete Fourier transform along an axis, in O(n log n) time. Complex values are a last axis of 2.",
    .extension = true,
    .autocast = MX_AUTOCAST_FLOAT32,
    MX_SCHEMA(dft_attrs, dft_schema),
    .inputs = {"data"},
    .infer_shape = dft_shape,
    .infer_dtype = mx_infer_same_float,
    .workspace = dft_workspace,
    .cpu = dft_cpu,
    .grad = dft_grad,
};
