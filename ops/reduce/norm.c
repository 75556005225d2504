#include <string.h>

#include "ops/core/batching.h"
#include "ops/elementwise/rules.h"
#include "ops/reduce/reduce.h"

typedef struct norm_attrs {
    int64_t ord;
    mx_ints axis;
    mx_dtype out_dtype;
    bool keepdims, promote;
} norm_attrs;

static const mx_attr norm_schema[] = {
    {MX_FIELD(norm_attrs, ord, INT), .preset = "2", .doc = "1 sums magnitudes; 2 is the root of the sum of squares."},
    {MX_FIELD(norm_attrs, axis, INTS), .preset = "None", .doc = "The axes to reduce; by default all."},
    {MX_FIELD(norm_attrs, out_dtype, DTYPE), .preset = "None", .doc = "The result's dtype; by default the input's."},
    {MX_FIELD(norm_attrs, keepdims, BOOL), .preset = "False", .doc = "Leaves reduced axes in, with length 1."},
    {MX_PROMOTE_FIELD, .offset = offsetof(norm_attrs, promote)},
    {0},
};

#define REDUCTION_OF(a) (&(mx_reduce_attrs){.axis = (a)->axis, .keepdims = (a)->keepdims})

static mx_status norm_shape(const mx_shapes *s) {
    const norm_attrs *a = s->attrs;
    if (a->ord != 1 && a->ord != 2) return mx_fail(MX_ERR_ARGUMENT, "expected 'ord' 1 or 2, got %" PRId64, a->ord);
    return mx_infer_reduced(s, REDUCTION_OF(a));
}

static mx_status norm_dtype(const mx_types *t) {
    const norm_attrs *a = t->attrs;
    if (a->out_dtype != MX_DTYPE_UNKNOWN) return mx_expect_output_dtype(t, 0, a->out_dtype);
    return mx_infer_promoted(t, a->promote ? MX_FLOAT32 : MX_DTYPE_UNKNOWN);
}

static mx_status norm_kernel(const mx_call *call) {
    const norm_attrs *a = call->attrs;
    const mx_reduction l1 = {.fold = MX_FOLD_ABS_SUM}, l2 = {.fold = MX_FOLD_SQUARE_SUM, .finish = MX_ROOTED};
    return mx_reduce_kernel(call, REDUCTION_OF(a), a->ord == 1 ? l1 : l2, 0);
}

static mx_value beside_input(mx_builder *builder, const mx_grad *g, mx_value reduced) {
    const norm_attrs *a = g->attrs;
    const mx_value x = g->in[0];
    return MX_APPLY(builder, keep_dims, REDUCTION_OF(a), MX_APPLY(builder, cast_like, NULL, reduced, x), x);
}

static void norm_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const norm_attrs *a = g->attrs;
    const mx_value x = g->in[0];
    const mx_value slope = a->ord == 1 ? OF(sign, x) : PAIR(div_or_zero, x, beside_input(builder, g, g->out[0]));
    dx[0] = MUL(slope, beside_input(builder, g, g->dy[0]));
}

static void norm_batch(mx_builder *b, const mx_batching *v, mx_value *out) {
    norm_attrs a;
    memcpy(&a, v->attrs, sizeof a);
    mx_reduce_attrs *reduction = REDUCTION_OF(&a);
    v->as[0] = mx_batch_reduced_axes(v, &v->shapes[0], reduction);
    a.axis = reduction->axis;
    mx_b_call_as(b, v, v->op, &a, out);
}

MX_OP(norm) = {
    .name = "norm",
    .aliases = {"_sparse_norm"},
    .family = "reduce",
    .autocast = MX_AUTOCAST_FLOAT32,
    .doc = "The L1 or L2 norm over some axes.",
    MX_PROMOTES,
    MX_SCHEMA(norm_attrs, norm_schema),
    .inputs = {"data"},
    .infer_shape = norm_shape,
    .infer_dtype = norm_dtype,
    .dtypes = MX_ALL_DTYPES,
    .layout_inputs = MX_AT(0),
    MX_REDUCES_ON_ANY_DEVICE(norm_kernel),
    .gpu_dtypes = MX_FLOATS,
    .grad = norm_grad,
    .batch = norm_batch,
};
