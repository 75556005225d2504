/* Reductions that take `axis`, `keepdims` and `exclude`. */
#include "ops/reduce/reduce.h"

#include "ops/elementwise/rules.h"

#define AXES_FIELDS                                                                                                 \
    {MX_FIELD(mx_reduce_attrs, axis, INTS), .preset = "None", .doc = "The axes to reduce; by default all."},        \
        {MX_FIELD(mx_reduce_attrs, keepdims, BOOL), .preset = "False",                                              \
         .doc = "Leaves reduced axes in, with length 1."},                                                          \
    {                                                                                                               \
        MX_FIELD(mx_reduce_attrs, exclude, BOOL), .preset = "False", .doc = "Reduces the axes that are not listed." \
    }

const mx_attr mx_reduce_schema[] = {AXES_FIELDS, {MX_PROMOTE_FIELD, .offset = offsetof(mx_reduce_attrs, promote)}, {0}};
static const mx_attr extreme_schema[] = {
    AXES_FIELDS,
    {MX_FIELD(mx_reduce_attrs, share_ties, BOOL), .preset = "False", .extension = true,
     .doc = "Elements that tie share the gradient. Otherwise each gets all of it, as in MXNet."},
    {0},
};

mx_status mx_reduce_axes(const mx_reduce_attrs *attrs, int rank, mx_axes *axes) {
    const mx_axes all = (1U << rank) - 1;
    mx_axes listed = 0;
    for (int i = 0, axis; i < attrs->axis.count; i++) {
        MX_TRY(mx_axis_resolve(attrs->axis.at[i], rank, &axis));
        if (listed >> axis & 1) return mx_fail(MX_ERR_ARGUMENT, "expected distinct axes, got axis %d twice", axis);
        listed |= 1U << axis;
    }
    *axes = !listed ? all : attrs->exclude ? all & ~listed : listed;
    return MX_OK;
}

mx_shape mx_reduced_shape(const mx_shape *shape, mx_axes axes, bool keepdims) {
    mx_shape reduced = {0};
    for (int axis = 0; axis < shape->rank; axis++) {
        const bool is_reduced = axes >> axis & 1;
        if (!is_reduced || keepdims) reduced.dims[reduced.rank++] = is_reduced ? 1 : shape->dims[axis];
    }
    return reduced.rank || keepdims ? reduced : MX_SHAPE(1);
}

mx_status mx_infer_reduced(const mx_shapes *s, const mx_reduce_attrs *attrs) {
    if (!mx_shape_has_rank(&s->in[0])) return MX_OK;
    mx_axes axes;
    MX_TRY(mx_reduce_axes(attrs, s->in[0].rank, &axes));
    for (int i = 0; i < s->num_out; i++)
        MX_TRY(mx_expect_output(s, i, mx_reduced_shape(&s->in[0], axes, attrs->keepdims)));
    return MX_OK;
}

mx_status mx_infer_promoted(const mx_types *t, mx_dtype for_integers) {
    if (for_integers == MX_DTYPE_UNKNOWN || mx_dtype_is_float(t->in[0])) return mx_infer_same_dtype(t);
    if (t->in[0] != MX_DTYPE_UNKNOWN) return mx_expect_output_dtype(t, 0, for_integers);
    return t->out[0] == for_integers ? MX_OK : mx_infer_same_dtype(t);
}

mx_status mx_infer_total_dtype(const mx_types *t) {
    return mx_infer_promoted(t, ((const mx_reduce_attrs *)t->attrs)->promote ? MX_INT64 : MX_DTYPE_UNKNOWN);
}

static mx_status mean_dtype(const mx_types *t) {
    return mx_infer_promoted(t, ((const mx_reduce_attrs *)t->attrs)->promote ? MX_FLOAT32 : MX_DTYPE_UNKNOWN);
}

mx_status mx_check_not_empty(const mx_shape *shape, mx_axes axes) {
    for (int axis = 0; axis < shape->rank; axis++)
        if ((axes >> axis & 1) && shape->dims[axis] == 0)
            return mx_fail(MX_ERR_SHAPE, "expected at least one element along axis %d, got none", axis);
    return MX_OK;
}

mx_status mx_reduce_kernel(const mx_call *call, const mx_reduce_attrs *attrs, mx_reduction reduction, int output) {
    MX_TRY(mx_reduce_axes(attrs, call->in[0].shape.rank, &reduction.axes));
    return mx_reduce_on(call, reduction, &call->out[output], &call->in[0], call->workspace);
}

static mx_status reduce_shape(const mx_shapes *s) { return mx_infer_reduced(s, s->attrs); }

static mx_status extreme_shape(const mx_shapes *s) {
    if (!mx_shape_has_rank(&s->in[0])) return MX_OK;
    mx_axes axes;
    MX_TRY(mx_reduce_axes(s->attrs, s->in[0].rank, &axes));
    MX_TRY(mx_check_not_empty(&s->in[0], axes));
    return reduce_shape(s);
}

static mx_status reduce_kernel(const mx_call *call) {
    return mx_reduce_kernel(call, call->attrs, *(const mx_reduction *)call->op->variant, 0);
}

#define KEPT(reduced) MX_APPLY(builder, keep_dims, g->attrs, reduced, g->in[0])
#define DY MX_APPLY(builder, cast_like, NULL, g->dy[0], g->in[0]) /* A promoted result has another dtype. */
#define IS_NUMBER(x) PAIR(equal, x, x)

static void sum_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = MX_APPLY(builder, backward_sum, g->attrs, DY, g->in[0]);
}

static void mean_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = MX_APPLY(builder, backward_mean, g->attrs, DY, g->in[0]);
}

static void nansum_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = CHAIN(IS_NUMBER(g->in[0]), KEPT(DY));
}

static void extreme_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_reduce_attrs *a = g->attrs, counting = {.axis = a->axis, .keepdims = true, .exclude = a->exclude};
    const mx_value is_extreme = PAIR(equal, g->in[0], KEPT(g->out[0])), dy = KEPT(g->dy[0]);
    dx[0] = CHAIN(is_extreme, a->share_ties ? DIV(dy, MX_APPLY(builder, sum, &counting, is_extreme)) : dy);
}

/* The product of all the other elements, never dividing by zero. A lone zero among the others enters as itself rather
 * than as a constant, which keeps the second derivative right. */
static mx_value product_of_others(mx_builder *builder, const mx_grad *g, mx_value x) {
    mx_reduce_attrs kept = *(const mx_reduce_attrs *)g->attrs;
    kept.keepdims = true;
    kept.promote = false;
    const mx_value is_zero = OF(logical_not, x), nonzero = ADD(x, is_zero), zero = CHAIN(is_zero, x);
    const mx_value other_zeros = SUB(MX_APPLY(builder, sum, &kept, is_zero), is_zero);
    const mx_value lone_zero = MUL(WITH(equal_scalar, other_zeros, 1), SUB(MX_APPLY(builder, sum, &kept, zero), zero));
    return MUL(ADD(OF(logical_not, other_zeros), lone_zero), DIV(MX_APPLY(builder, prod, &kept, nonzero), nonzero));
}

static void prod_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = MUL(product_of_others(builder, g, g->in[0]), KEPT(DY));
}

static void nanprod_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_value counts = IS_NUMBER(g->in[0]), factors = ADD(CHAIN(counts, g->in[0]), FROM(1, counts));
    dx[0] = CHAIN(counts, MUL(product_of_others(builder, g, factors), KEPT(DY)));
}

#define REDUCES(...)                                                                                  \
    .family = "reduce", .autocast = MX_AUTOCAST_FLOAT32, .inputs = {"data"}, .dtypes = MX_ALL_DTYPES, \
    .layout_inputs = MX_AT(0), MX_REDUCES_ON_ANY_DEVICE(reduce_kernel), .batch = mx_batch_reduction,  \
    .variant = (&(const mx_reduction){__VA_ARGS__})
#define ACCUMULATES(dtype_hook) \
    MX_PROMOTES, MX_SCHEMA(mx_reduce_attrs, mx_reduce_schema), .infer_shape = reduce_shape, .infer_dtype = (dtype_hook)
#define COMPARES MX_SCHEMA(mx_reduce_attrs, extreme_schema), .infer_shape = extreme_shape, .grad = extreme_grad

MX_OP(sum) = {
    .name = "sum",
    .aliases = {"sum_axis", "_sparse_sum"},
    .doc = "The sum over some axes.",
    REDUCES(.fold = MX_FOLD_SUM),
    ACCUMULATES(mx_infer_total_dtype),
    .grad = sum_grad,
};

MX_OP(mean) = {
    .name = "mean",
    .aliases = {"_sparse_mean"},
    .doc = "The mean over some axes.",
    REDUCES(.fold = MX_FOLD_SUM, .finish = MX_AVERAGED),
    ACCUMULATES(mean_dtype),
    .grad = mean_grad,
};

MX_OP(nansum) = {
    .name = "nansum",
    .doc = "The sum over some axes, leaving out NaN.",
    REDUCES(.fold = MX_FOLD_NANSUM),
    ACCUMULATES(mx_infer_total_dtype),
    .grad = nansum_grad,
};

MX_OP(prod) = {
    .name = "prod",
    .doc = "The product over some axes.",
    REDUCES(.fold = MX_FOLD_PROD),
    ACCUMULATES(mx_infer_total_dtype),
    .grad = prod_grad,
};

MX_OP(nanprod) = {
    .name = "nanprod",
    .doc = "The product over some axes, leaving out NaN.",
    REDUCES(.fold = MX_FOLD_NANPROD),
    ACCUMULATES(mx_infer_total_dtype),
    .grad = nanprod_grad,
};

MX_OP(max) = {
    .name = "max",
    .aliases = {"max_axis"},
    .doc = "The largest element over some axes, or NaN if there is one.",
    REDUCES(.fold = MX_FOLD_MAX),
    COMPARES,
};

MX_OP(min) = {
    .name = "min",
    .aliases = {"min_axis"},
    .doc = "The smallest element over some axes, or NaN if there is one.",
    REDUCES(.fold = MX_FOLD_MIN),
    COMPARES,
};
