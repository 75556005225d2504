#include "ops/shape/slice.h"

#include <string.h>

#include "ops/core/axes.h"

/* clang-format off */
#define SLICE_FIELDS                                                                                      \
    {MX_FIELD(mx_slice_attrs, begin, INTS), .optional = true, .doc = "The first position on each axis."}, \
    {MX_FIELD(mx_slice_attrs, end, INTS), .optional = true, .doc = "The position to stop before."},       \
    {MX_FIELD(mx_slice_attrs, step, INTS), .optional = true, .preset = "()", .doc = "The strides, of either sign."}
/* clang-format on */

static const mx_attr slice_schema[] = {SLICE_FIELDS, {0}};

static int64_t from_start(int64_t position, int64_t length) { return position < 0 ? position + length : position; }

static int64_t clamp_bound(int64_t position, int64_t length, int64_t step, bool is_end) {
    const int64_t lowest = step < 0 ? -1 : 0, highest = lowest + length;
    if (position == MX_NONE) return (step < 0) == is_end ? lowest : highest;
    return mx_max(lowest, mx_min(highest, from_start(position, length)));
}

static mx_status narrow_slice(const void *attrs, const mx_shape *like, mx_region *region) {
    const mx_slice_attrs *a = attrs;
    if (a->begin.count != a->end.count || (a->step.count && a->step.count != a->begin.count) ||
        a->begin.count > region->shape.rank)
        return mx_fail(MX_ERR_ARGUMENT,
                       "expected 'begin', 'end' and 'step' of one length, at most %d, got %" PRId64 ", %" PRId64
                       " and %" PRId64,
                       region->shape.rank, a->begin.count, a->end.count, a->step.count);
    for (int axis = 0; axis < a->begin.count; axis++) {
        const int64_t step = !a->step.count || a->step.at[axis] == MX_NONE ? 1 : a->step.at[axis];
        const int64_t length = region->shape.dims[axis];
        if (step == 0) return mx_fail(MX_ERR_ARGUMENT, "expected a step other than 0 on axis %d", axis);
        if (length == MX_UNKNOWN) continue;
        const int64_t begin = clamp_bound(a->begin.at[axis], length, step, false);
        const int64_t end = clamp_bound(a->end.at[axis], length, step, true);
        region->shape.dims[axis] =
            mx_max(0, step > 0 ? mx_ceil_div(end - begin, step) : mx_ceil_div(begin - end, -step));
        region->begin[axis] = begin;
        region->step[axis] = step;
    }
    return MX_OK;
}

MX_CUT_PAIR(slice, "_backward_slice", mx_slice_attrs, slice_schema, narrow_slice);

MX_OP(slice) = {
    .name = "slice",
    .aliases = {"crop", "_sparse_slice", "_npi_slice", "_npx_slice"},
    .doc = "A range of each leading axis. Positions may be None or count from the end, and are clamped.",
    MX_SCHEMA(mx_slice_attrs, slice_schema),
    .inputs = {"data"},
    MX_CUTS(slice),
};

static const mx_attr axis_schema[] = {
    {MX_FIELD(mx_slice_axis_attrs, axis, INT), .doc = "The axis to cut."},
    {MX_FIELD(mx_slice_axis_attrs, begin, INT), .doc = "The first position."},
    {MX_FIELD(mx_slice_axis_attrs, end, INT), .optional = true, .doc = "The position to stop before, or None."},
    {0},
};

static mx_status narrow_axis(const void *attrs, const mx_shape *like, mx_region *region) {
    const mx_slice_axis_attrs *a = attrs;
    int axis;
    MX_TRY(mx_axis_resolve(a->axis, region->shape.rank, &axis));
    const int64_t length = region->shape.dims[axis];
    if (length == MX_UNKNOWN) return MX_OK;
    const int64_t begin = from_start(a->begin, length), end = a->end == MX_NONE ? length : from_start(a->end, length);
    if (begin < 0 || begin > end || end > length)
        return mx_fail(MX_ERR_ARGUMENT,
                       "expected a range within 0 to %" PRId64 " on axis %d, got %" PRId64 " to %" PRId64, length, axis,
                       a->begin, a->end == MX_NONE ? length : a->end);
    region->begin[axis] = begin;
    region->shape.dims[axis] = end - begin;
    return MX_OK;
}

MX_CUT_PAIR(slice_axis, "_backward_slice_axis", mx_slice_axis_attrs, axis_schema, narrow_axis);

MX_OP(slice_axis) = {
    .name = "slice_axis",
    .doc = "A range of one axis. Positions may count from the end.",
    MX_SCHEMA(mx_slice_axis_attrs, axis_schema),
    .inputs = {"data"},
    MX_CUTS(slice_axis),
};

static const mx_attr like_schema[] = {
    {.name = "axes", .kind = MX_ATTR_INTS, .preset = "()", .doc = "The axes to cut; by default all."},
    {0},
};

static mx_status narrow_like(const void *attrs, const mx_shape *like, mx_region *region) {
    const mx_ints *axes = attrs;
    const mx_shape whole = region->shape;
    mx_mask listed;
    MX_TRY(mx_axes_mask(axes, whole.rank, &listed));
    bool fits = axes->count || like->rank == whole.rank;
    for (int axis = 0; fits && axis < whole.rank; axis++) {
        if (axes->count && !mx_mask_has(listed, axis)) continue;
        fits = axis < like->rank && (like->dims[axis] <= whole.dims[axis] || whole.dims[axis] == MX_UNKNOWN);
        if (fits) region->shape.dims[axis] = like->dims[axis];
    }
    if (fits) return MX_OK;
    return mx_fail(MX_ERR_SHAPE, "cannot cut %s down to %s", MX_SHAPE_TEXT(&whole), MX_SHAPE_TEXT(like));
}

MX_CUT_PAIR(slice_like, "_backward_slice_like", mx_ints, like_schema, narrow_like);

MX_OP(slice_like) = {
    .name = "slice_like",
    .doc = "The start of each axis, as long as it is in another array.",
    MX_SCHEMA(mx_ints, like_schema),
    .inputs = {"data", "shape_like"},
    MX_CUTS(slice_like),
};

static mx_status assign_shape(const mx_shapes *s) {
    MX_TRY(mx_expect_output(s, 0, s->in[0]));
    MX_TRY(mx_expect_input(s, 0, s->out[0]));
    if (!mx_shape_has_rank(&s->in[0])) return MX_OK;
    mx_region region = mx_region_whole(&s->in[0]);
    MX_TRY(narrow_slice(s->attrs, NULL, &region));
    return s->num_in > 1 ? mx_expect_input(s, 1, region.shape) : MX_OK;
}

static mx_status assign_kernel(const mx_call *call) {
    mx_region region = mx_region_whole(&call->out[0].shape);
    MX_TRY(narrow_slice(call->attrs, NULL, &region));
    MX_TRY(mx_device_assign(call->ctx, &call->out[0], &call->in[0]));
    const mx_window to = mx_region_window(&region, &call->out[0]);
    if (call->num_in == 1) {
        MX_TRY(mx_window_set(call, &to, ((const mx_slice_scalar_attrs *)call->attrs)->scalar));
    } else {
        const mx_window from = mx_window_of(&call->in[1]);
        MX_TRY(mx_window_move(call, &to, &from));
    }
    return MX_OK;
}

static void assign_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_slice_scalar_attrs erase = {.slice = *(const mx_slice_attrs *)g->attrs};
    dx[0] = MX_APPLY(builder, slice_assign_scalar, &erase, g->dy[0]);
    if (g->num_in > 1) dx[1] = MX_APPLY(builder, slice, &erase.slice, g->dy[0]);
}

static void keep_first_axis(mx_ints *items) {
    memmove(items->at + 1, items->at, (size_t)items->count++ * sizeof *items->at);
    items->at[0] = MX_NONE;
}

static void assign_batch(mx_builder *b, const mx_batching *v, mx_value *out) {
    mx_slice_scalar_attrs a;
    memcpy(&a, v->attrs, v->op->attrs_size);
    keep_first_axis(&a.slice.begin);
    keep_first_axis(&a.slice.end);
    if (a.slice.step.count) keep_first_axis(&a.slice.step);
    for (int i = 0; i < v->num_in; i++) v->as[i] = mx_stacked(v, &v->shapes[i]);
    mx_b_call_as(b, v, v->op, &a, out);
}

#define ASSIGNS                                                                                                    \
    .family = "index", .in_place = MX_AT(0), .infer_shape = assign_shape, .dtypes = MX_ALL_DTYPES,                 \
    .layout_inputs = MX_AT(0), .layout_outputs = MX_EVERY, MX_ON_ANY_DEVICE(assign_kernel), .batch = assign_batch, \
    .grad = assign_grad

MX_OP(slice_assign) = {
    .name = "_slice_assign",
    .aliases = {"_crop_assign"},
    .doc = "lhs, with a slice replaced by rhs.",
    MX_SCHEMA(mx_slice_attrs, slice_schema),
    .inputs = {"lhs", "rhs"},
    ASSIGNS,
};

static const mx_attr scalar_schema[] = {
    {MX_FIELD(mx_slice_scalar_attrs, scalar, NUMBER), .preset = "0", .doc = "The value to write."},
    SLICE_FIELDS,
    {0},
};

MX_OP(slice_assign_scalar) = {
    .name = "_slice_assign_scalar",
    .aliases = {"_crop_assign_scalar"},
    .doc = "The input, with a slice set to one number.",
    MX_SCHEMA(mx_slice_scalar_attrs, scalar_schema),
    .inputs = {"data"},
    ASSIGNS,
};
