/* Repeating elements, and repeating whole arrays. */
#include "ops/core/axes.h"
#include "ops/core/batching.h"
#include "ops/reduce/engine.h"
#include "ops/shape/reshape.h"
#include "ops/shape/window.h"

extern const mx_op mx_op_backward_repeat;

typedef struct repeat_attrs {
    int64_t repeats, axis;
    bool tiled; /* Of the backward operator: the whole axis was repeated, rather than each element. */
    char padding[7];
} repeat_attrs;

#define REPEATS_FIELD MX_FIELD(repeat_attrs, repeats, INT), .doc = "The number of copies."

static const mx_attr repeat_schema[] = {
    {REPEATS_FIELD, .bound = MX_NON_NEGATIVE},
    {MX_FIELD(repeat_attrs, axis, INT), .is_axis = true, .preset = "None",
     .doc = "The axis; by default the input is made a vector."},
    {0},
};

static mx_status repeat_shape(const mx_shapes *s) {
    const repeat_attrs *a = s->attrs;
    mx_shape target = a->axis == MX_NONE ? MX_SHAPE(mx_shape_size(&s->in[0])) : s->in[0];
    int axis = 0;
    if (!mx_shape_has_rank(&target)) return MX_OK;
    if (a->axis != MX_NONE) MX_TRY(mx_axis_resolve(a->axis, target.rank, &axis));
    MX_TRY(mx_dim_grow(&target.dims[axis], a->repeats, 0));
    return mx_expect_output(s, 0, target);
}

static mx_status repeat_kernel(const mx_call *call) {
    const repeat_attrs *a = call->attrs;
    mx_tensor in = call->in[0];
    int axis = 0;
    if (a->axis == MX_NONE)
        in.shape = MX_SHAPE(mx_tensor_size(&in));
    else
        MX_TRY(mx_axis_resolve(a->axis, in.shape.rank, &axis));
    mx_window to = mx_window_of(&call->out[0]), from = mx_window_of(&in);
    mx_window_split(&to, axis, from.dims[axis], a->repeats);
    mx_window_insert(&from, axis + 1, a->repeats);
    return mx_window_move(call, &to, &from);
}

static bool keeps_layout(const mx_call *call) { return call->out[0].shape.rank == 4 && mx_any_channels_last(call); }

static void repeat_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const repeat_attrs *a = g->attrs;
    if (a->repeats == 0) return;
    dx[0] = MX_APPLY(builder, backward_repeat,
                     (&(repeat_attrs){.repeats = a->repeats, .axis = a->axis == MX_NONE ? 0 : a->axis}), g->dy[0]);
    if (a->axis == MX_NONE) dx[0] = MX_APPLY(builder, reshape_like, NULL, dx[0], g->in[0]);
}

MX_OP(repeat) = {
    .name = "repeat",
    .doc = "Repeats each element along an axis.",
    MX_SCHEMA(repeat_attrs, repeat_schema),
    .inputs = {"data"},
    .infer_shape = repeat_shape,
    MX_MOVES_IN_ANY_LAYOUT,
    .wants_channels_last = keeps_layout,
    MX_ON_ANY_DEVICE(repeat_kernel),
    .grad = repeat_grad,
};

static const mx_attr tile_schema[] = {
    {.name = "reps",
     .kind = MX_ATTR_INTS,
     .bound = MX_NON_NEGATIVE,
     .doc = "The number of copies along each of the last axes. Extra entries add leading axes."},
    {0},
};

static mx_status tile_shape(const mx_shapes *s) {
    const mx_ints *reps = s->attrs;
    mx_shape target = s->in[0];
    if (!mx_shape_has_rank(&target)) return MX_OK;
    while (target.rank < reps->count) MX_TRY(mx_shape_insert(&target, 0, 1));
    for (int i = 0; i < reps->count; i++)
        MX_TRY(mx_dim_grow(&target.dims[target.rank - reps->count + i], reps->at[i], 0));
    return mx_expect_output(s, 0, target);
}

static mx_status tile_kernel(const mx_call *call) {
    mx_window to = mx_window_of(&call->out[0]), from = mx_window_of(&call->in[0]);
    while (from.rank < to.rank) mx_window_insert(&from, 0, 1);
    for (int axis = to.rank - 1; axis >= 0; axis--) {
        const int64_t copies = to.dims[axis] / from.dims[axis];
        mx_window_split(&to, axis, copies, from.dims[axis]);
        mx_window_insert(&from, axis, copies);
    }
    return mx_window_move(call, &to, &from);
}

static void tile_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_ints *reps = g->attrs;
    mx_value sum = g->dy[0];
    for (int i = 0; i < reps->count; i++) {
        if (reps->at[i] == 0) return;
        if (reps->at[i] > 1)
            sum = MX_APPLY(builder, backward_repeat,
                           (&(repeat_attrs){.repeats = reps->at[i], .axis = i - reps->count, .tiled = true}), sum);
    }
    dx[0] = MX_APPLY(builder, reshape_like, NULL, sum, g->in[0]);
}

static void tile_batch(mx_builder *b, const mx_batching *v, mx_value *out) {
    v->as[0] = mx_stacked_to_rank(v, &v->shapes[0], v->out_shapes[0].rank);
    mx_b_call_as(b, v, v->op, v->attrs, out);
}

MX_OP(tile) = {
    .name = "tile",
    .aliases = {"_npi_tile"},
    .doc = "Lays copies of the whole array side by side.",
    MX_SCHEMA(mx_ints, tile_schema),
    .inputs = {"data"},
    .infer_shape = tile_shape,
    MX_MOVES_IN_ANY_LAYOUT,
    MX_ON_ANY_DEVICE(tile_kernel),
    .grad = tile_grad,
    .batch = tile_batch,
};

static const mx_attr backward_schema[] = {
    {REPEATS_FIELD, .bound = MX_POSITIVE},
    {MX_FIELD(repeat_attrs, axis, INT), .is_axis = true, .doc = "The axis, counted from the end if it was tiled."},
    {MX_FIELD(repeat_attrs, tiled, BOOL), .doc = "Whether the whole axis was repeated."},
    {0},
};

static mx_status backward_shape(const mx_shapes *s) {
    const repeat_attrs *a = s->attrs;
    mx_shape target = s->in[0];
    int axis;
    if (!mx_shape_is_known(&target)) return MX_OK;
    MX_TRY(mx_axis_resolve(a->axis, target.rank, &axis));
    target.dims[axis] /= a->repeats;
    return mx_expect_output(s, 0, target);
}

static mx_status backward_kernel(const mx_call *call) {
    const repeat_attrs *a = call->attrs;
    const mx_axis_split split = mx_shape_split(&call->out[0].shape, a->axis);
    const int64_t outside = a->tiled ? 1 : split.length, inside = a->tiled ? split.length : 1;
    mx_tensor copies = call->in[0];
    copies.shape = MX_SHAPE(split.outer * outside, a->repeats, inside * split.inner);
    return mx_reduce_on(call, (mx_reduction){.fold = MX_FOLD_SUM, .axes = 1U << 1}, &call->out[0], &copies,
                        call->workspace);
}

static void backward_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const repeat_attrs *a = g->attrs;
    mx_ints reps = {.count = a->tiled ? -a->axis : 0};
    for (int i = 0; i < reps.count; i++) reps.at[i] = i == 0 ? a->repeats : 1;
    dx[0] = a->tiled ? MX_APPLY(builder, tile, &reps, g->dy[0]) : MX_APPLY(builder, repeat, a, g->dy[0]);
}

MX_OP(backward_repeat) = {
    .name = "_backward_repeat",
    .family = "shape",
    .doc = "Sums the copies along one axis.",
    .flags = MX_OP_INTERNAL,
    MX_SCHEMA(repeat_attrs, backward_schema),
    .inputs = {"grad"},
    .infer_shape = backward_shape,
    .dtypes = MX_ALL_DTYPES,
    MX_REDUCES_ON_ANY_DEVICE(backward_kernel),
    .gpu_dtypes = MX_FLOATS | MX_DTYPE_BIT(MX_INT64),
    .grad = backward_grad,
};
