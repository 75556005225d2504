/* Where the largest or smallest element is. The engine finds its value, and a second pass its first position. */
#include "ops/core/axes.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gpu/teams.h"
#include "ops/reduce/arg_extreme_shared.h"
#include "ops/reduce/reduce.h"

extern const char mx_cu_reduce_arg_extreme[];

typedef struct arg_attrs {
    int64_t axis;
    bool keepdims;
    mx_dtype dtype;
} arg_attrs;

static const mx_attr arg_schema[] = {
    {MX_FIELD(arg_attrs, axis, INT), .is_axis = true, .preset = "None",
     .doc = "The axis to search; by default the flattened array."},
    {MX_FIELD(arg_attrs, keepdims, BOOL), .preset = "False", .doc = "Leaves the axis in, with length 1."},
    {MX_FIELD(arg_attrs, dtype, DTYPE), .preset = "None", .extension = true,
     .doc = "The dtype of the positions; by default the input's."},
    {0},
};

static arg_attrs attrs_of(const mx_op *op, const void *attrs) {
    return op->schema ? *(const arg_attrs *)attrs : (arg_attrs){.axis = 1, .dtype = MX_DTYPE_UNKNOWN};
}

static mx_status searched_axes(arg_attrs a, int rank, mx_axes *axes) {
    return mx_reduce_axes(&(mx_reduce_attrs){.axis = {a.axis != MX_NONE, {a.axis}}}, rank, axes);
}

static mx_status arg_shape(const mx_shapes *s) {
    const arg_attrs a = attrs_of(s->op, s->attrs);
    if (!mx_shape_has_rank(&s->in[0])) return MX_OK;
    mx_axes axes;
    MX_TRY(searched_axes(a, s->in[0].rank, &axes));
    MX_TRY(mx_check_not_empty(&s->in[0], axes));
    return mx_expect_output(s, 0, mx_reduced_shape(&s->in[0], axes, a.keepdims));
}

static mx_status arg_dtype(const mx_types *t) {
    const mx_dtype asked = attrs_of(t->op, t->attrs).dtype;
    return mx_expect_output_dtype(t, 0, asked == MX_DTYPE_UNKNOWN ? t->in[0] : asked);
}

typedef struct search {
    mx_axis_split split;
    const mx_tensor *in, *extremes;
    int64_t *positions;
} search;

#define MX_TEMPLATE "ops/reduce/arg_extreme_cpu.inc"
#include "ops/cpu/each_number.h"

/* They are in the dtype that comparisons are made in. */
static mx_tensor extremes_of(const mx_call *call) {
    return (mx_tensor){call->workspace, call->out[0].shape, mx_formula_dtype(&mx_formula_maximum, call->in[0].dtype),
                       MX_PLAIN};
}

static size_t arg_workspace(const mx_call *call) {
    const mx_tensor extremes = extremes_of(call);
    return mx_tensor_bytes(&extremes);
}

static int axes_before_search(const mx_call *call) {
    return mx_axes_before(call, attrs_of(call->op, call->attrs).axis);
}

static mx_status arg_cpu(const mx_call *call) {
    const arg_attrs a = attrs_of(call->op, call->attrs);
    const mx_tensor *in = &call->in[0], extremes = extremes_of(call);
    mx_reduction reduction = {.fold = *(const mx_fold *)call->op->variant};
    MX_TRY(searched_axes(a, in->shape.rank, &reduction.axes));
    mx_reduce(reduction, &extremes, in);
    const search s = {mx_split_or_flat(&in->shape, a.axis), in, &extremes, call->out[0].data};
    mx_parallel_ranges(mx_tensor_size(&extremes), s.split.length, 1, MX_PICK_NUMBER(find_first, extremes.dtype), &s);
    return MX_OK;
}

static mx_status arg_gpu(const mx_call *call) {
    const mx_axis_split split = mx_split_or_flat(&call->in[0].shape, attrs_of(call->op, call->attrs).axis);
    const mx_search_arguments a = {call->in[0].data,
                                   call->out[0].data,
                                   split.length,
                                   split.inner,
                                   mx_gpu_grouping(split.outer * split.inner, split.length),
                                   *(const mx_fold *)call->op->variant == MX_FOLD_MIN};
    return MX_LAUNCH(call, mx_gpu_groups(a.lines), a, mx_cu_reduce_arg_extreme, "find_first",
                     .types = {call->in[0].dtype});
}

#define FINDS(fold)                                                                                    \
    .family = "reduce", .autocast = MX_AUTOCAST_FLOAT32, .inputs = {"data"}, .infer_shape = arg_shape, \
    .infer_dtype = arg_dtype, .dtypes = MX_ALL_DTYPES, .independent_axes = axes_before_search,         \
    .index_outputs = MX_AT(0), .workspace = arg_workspace, .cpu = arg_cpu, .gpu = arg_gpu,             \
    .gpu_dtypes = MX_NUMBERS | MX_FLOATS, .grad = mx_zero_grad, .variant = &(const mx_fold) {          \
        fold                                                                                           \
    }

MX_OP(argmax) = {
    .name = "argmax",
    .doc = "The position, from 0, of the first largest element or the first NaN.",
    MX_SCHEMA(arg_attrs, arg_schema),
    FINDS(MX_FOLD_MAX),
};

MX_OP(argmin) = {
    .name = "argmin",
    .doc = "The position, from 0, of the first smallest element or the first NaN.",
    MX_SCHEMA(arg_attrs, arg_schema),
    FINDS(MX_FOLD_MIN),
};

MX_OP(argmax_channel) = {
    .name = "argmax_channel",
    .doc = "argmax along axis 1.",
    FINDS(MX_FOLD_MAX),
};
