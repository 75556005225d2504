#include "ops/shape/reshape.h"

#include "ops/core/axes.h"
#include "ops/core/batching.h"
#include "ops/shape/window.h"

/* The variant: for each axis of the result, finds the input's axis. */
typedef struct permutation {
    mx_status (*find)(const void *attrs, int rank, int *order);
} permutation;

static mx_status permute_shape(const mx_shapes *s) {
    const int rank = mx_shape_has_rank(&s->in[0]) ? s->in[0].rank : s->out[0].rank;
    int order[MX_MAX_RANK];
    if (rank == MX_UNKNOWN) return MX_OK;
    MX_TRY(((const permutation *)s->op->variant)->find(s->attrs, rank, order));
    mx_shape target = mx_shape_of_rank(rank);
    MX_TRY(mx_expect_input(s, 0, target));
    for (int axis = 0; axis < rank; axis++) target.dims[axis] = s->in[0].dims[order[axis]];
    MX_TRY(mx_expect_output(s, 0, target));
    for (int axis = 0; axis < rank; axis++) s->in[0].dims[order[axis]] = s->out[0].dims[axis];
    return MX_OK;
}

static mx_status permute_kernel(const mx_call *call) {
    const mx_window to = mx_window_of(&call->out[0]), whole = mx_window_of(&call->in[0]);
    int order[MX_MAX_RANK];
    MX_TRY(((const permutation *)call->op->variant)->find(call->attrs, whole.rank, order));
    const mx_window from = mx_window_permute(&whole, order);
    return mx_window_move(call, &to, &from);
}

#define PERMUTES(finder)                                                                                 \
    MX_MOVES, .layout_inputs = MX_AT(0), .infer_shape = permute_shape, MX_ON_ANY_DEVICE(permute_kernel), \
              .variant = &(const permutation) {                                                          \
        finder                                                                                           \
    }

static const mx_attr transpose_schema[] = {
    {.name = "axes",
     .kind = MX_ATTR_INTS,
     .preset = "()",
     .optional = true,
     .doc = "For each axis of the result, the input's axis. By default they are reversed."},
    {0},
};

static mx_status transpose_order(const void *attrs, int rank, int *order) {
    const mx_ints *axes = attrs;
    mx_mask listed;
    if (axes->count && axes->count != rank)
        return mx_fail(MX_ERR_ARGUMENT, "expected %d entries in 'axes', got %" PRId64, rank, axes->count);
    MX_TRY(mx_axes_mask(axes, rank, &listed));
    for (int axis = 0; axis < rank; axis++)
        MX_TRY(mx_axis_resolve(axes->count ? axes->at[axis] : rank - 1 - axis, rank, &order[axis]));
    return MX_OK;
}

static void transpose_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_ints *axes = g->attrs;
    mx_ints inverse = {.count = axes->count};
    for (int axis = 0; axis < axes->count; axis++)
        for (int i = 0; i < axes->count; i++)
            if (axes->at[i] == axis || axes->at[i] == axis - axes->count) inverse.at[axis] = i;
    dx[0] = MX_APPLY(builder, transpose, &inverse, g->dy[0]);
}

static void transpose_batch(mx_builder *b, const mx_batching *v, mx_value *out) {
    int order[MX_MAX_RANK];
    mx_ints axes = {.count = 1 + v->shapes[0].rank};
    if (transpose_order(v->attrs, v->shapes[0].rank, order) != MX_OK) return;
    for (int axis = 1; axis < axes.count; axis++) axes.at[axis] = 1 + order[axis - 1];
    v->as[0] = mx_stacked(v, &v->shapes[0]);
    mx_b_call_as(b, v, v->op, &axes, out);
}

MX_OP(transpose) = {
    .name = "transpose",
    .aliases = {"_np_transpose", "_npi_transpose"},
    .doc = "Reorders the axes.",
    MX_SCHEMA(mx_ints, transpose_schema),
    .inputs = {"data"},
    PERMUTES(transpose_order),
    .grad = transpose_grad,
    .batch = transpose_batch,
};

static const mx_attr swap_schema[] = {
    {MX_FIELD(mx_swap_attrs, dim1, INT), .is_axis = true, .preset = "0", .doc = "One axis."},
    {MX_FIELD(mx_swap_attrs, dim2, INT), .is_axis = true, .preset = "0", .doc = "The other."},
    {0},
};

static mx_status swap_order(const void *attrs, int rank, int *order) {
    const mx_swap_attrs *a = attrs;
    int first, second;
    MX_TRY(mx_axis_resolve(a->dim1, rank, &first));
    MX_TRY(mx_axis_resolve(a->dim2, rank, &second));
    for (int axis = 0; axis < rank; axis++) order[axis] = axis == first ? second : axis == second ? first : axis;
    return MX_OK;
}

MX_OP(swap_axis) = {
    .name = "SwapAxis",
    .aliases = {"swapaxes", "_npi_swapaxes"},
    .doc = "Exchanges two axes.",
    MX_SCHEMA(mx_swap_attrs, swap_schema),
    .inputs = {"data"},
    PERMUTES(swap_order),
    .grad = mx_self_adjoint_grad,
};
