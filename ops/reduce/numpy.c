/* The reductions of graphs saved in NumPy mode, where losing every axis leaves none. */
#include "ops/reduce/reduce.h"

#include <math.h>

#include "ops/core/like.h"
#include "ops/elementwise/elementwise.h"

extern const mx_op mx_op_np_mean;

typedef struct numpy_attrs {
    mx_reduce_attrs reduce;
    mx_dtype dtype;
    double initial;
} numpy_attrs;

static const mx_attr numpy_schema[] = {
    {MX_FIELD(mx_reduce_attrs, axis, INTS), .preset = "None", .doc = "The axes to reduce; by default all."},
    {MX_FIELD(numpy_attrs, dtype, DTYPE), .preset = "None", .doc = "The dtype of the result; by default the input's."},
    {MX_FIELD(mx_reduce_attrs, keepdims, BOOL), .preset = "False", .doc = "Leaves reduced axes in, with length 1."},
    {MX_FIELD(numpy_attrs, initial, REAL), .preset = "None", .doc = "Must be None, as in MXNet."},
    {MX_PROMOTE_FIELD, .offset = offsetof(mx_reduce_attrs, promote)},
    {0},
};

static mx_status numpy_shape(const mx_shapes *s) {
    const numpy_attrs *a = s->attrs;
    mx_axes axes;
    if (!isnan(a->initial)) return mx_fail(MX_ERR_UNSUPPORTED, "'initial' is not supported");
    if (!mx_shape_has_rank(&s->in[0])) return MX_OK;
    MX_TRY(mx_reduce_axes(&a->reduce, s->in[0].rank, &axes));
    const bool loses_all = !a->reduce.keepdims && __builtin_popcount(axes) == s->in[0].rank;
    return mx_expect_output(s, 0,
                            loses_all ? mx_shape_of_rank(0) : mx_reduced_shape(&s->in[0], axes, a->reduce.keepdims));
}

static mx_status numpy_dtype(const mx_types *t) {
    const mx_dtype dtype = ((const numpy_attrs *)t->attrs)->dtype;
    if (dtype != MX_DTYPE_UNKNOWN) return mx_expect_output_dtype(t, 0, dtype);
    if (t->op != &mx_op_np_mean && t->in[0] == MX_BOOL) return mx_expect_output_dtype(t, 0, MX_INT64);
    return t->op == &mx_op_np_mean ? mx_infer_promoted(t, MX_FLOAT32) : mx_infer_total_dtype(t);
}

static mx_status numpy_kernel(const mx_call *call) {
    const mx_reduction sum = {.fold = MX_FOLD_SUM, .finish = call->op == &mx_op_np_mean ? MX_AVERAGED : MX_AS_IS};
    return mx_reduce_kernel(call, call->attrs, sum, 0);
}

static void numpy_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    /* The reshape changes nothing here, but its own gradient turns the (1) of the next order back into (). */
    const mx_value shaped = MX_APPLY(builder, reshape_like, NULL, g->dy[0], g->out[0]);
    const mx_value dy = MX_APPLY(builder, cast_like, NULL, shaped, g->in[0]);
    dx[0] = mx_b_apply(builder, g->op->variant, g->attrs, (mx_value[]){dy, g->in[0]}, 2);
}

#define REDUCES                                                                                                 \
    .family = "reduce", .autocast = MX_AUTOCAST_FLOAT32, MX_SCHEMA(numpy_attrs, numpy_schema), .inputs = {"a"}, \
    .infer_shape = numpy_shape, MX_PROMOTES, .infer_dtype = numpy_dtype, .dtypes = MX_ALL_DTYPES,               \
    .layout_inputs = MX_AT(0), MX_REDUCES_ON_ANY_DEVICE(numpy_kernel), .batch = mx_batch_reduction, .grad = numpy_grad

MX_OP(np_sum) = {
    .name = "_np_sum",
    .aliases = {"_npi_sum"},
    .doc = "The sum over some axes, as in NumPy.",
    REDUCES,
    .variant = &mx_op_backward_sum,
};

MX_OP(np_mean) = {
    .name = "_npi_mean",
    .doc = "The mean over some axes, as in NumPy.",
    REDUCES,
    .variant = &mx_op_backward_mean,
};
