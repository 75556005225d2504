#include "ops/index/take.h"

#include "ops/core/axes.h"
#include "ops/core/batching.h"

static const mx_attr pick_schema[] = {
    {MX_FIELD(mx_pick_attrs, axis, INT), .is_axis = true, .preset = "-1",
     .doc = "The axis that the indices count along."},
    {MX_FIELD(mx_pick_attrs, keepdims, BOOL), .preset = "False", .doc = "Leaves that axis in, with length 1."},
    {MX_FIELD(mx_pick_attrs, mode, CHOICE), MX_CHOICES("clip", "wrap"), .preset = "clip",
     .doc = "What becomes of an index out of range."},
    {MX_STRICT_FIELD(mx_pick_attrs)},
    {0},
};

static mx_status pick_shape(const mx_shapes *s) {
    const mx_pick_attrs *a = s->attrs;
    mx_shape kept = s->in[0];
    int axis;
    if (!mx_shape_has_rank(&kept)) return MX_OK;
    MX_TRY(mx_axis_resolve(a->axis, kept.rank, &axis));
    kept.dims[axis] = 1;
    const mx_shape dropped = mx_shape_without(&kept, axis), legacy = dropped.rank ? dropped : kept;
    MX_TRY(mx_expect_input(s, 1, s->in[1].rank == kept.rank ? kept : s->in[1].rank == 0 ? dropped : legacy));
    return mx_expect_gathered(s, a->keepdims ? kept : legacy);
}

static mx_status locate_picks(const void *attrs, const mx_shape *source, const mx_tensor *indices, mx_row_picks *rows) {
    const mx_pick_attrs *a = attrs;
    return mx_locate_along(mx_shape_split(source, a->axis), indices, a->strict ? MX_RAISE : a->mode, rows);
}

MX_GATHER_PAIR(pick, "_backward_pick", 0, locate_picks, MX_SCHEMA(mx_pick_attrs, pick_schema));

MX_OP(pick) = {
    .name = "pick",
    .aliases = {"choose_element_0index", "_npx_pick"},
    .family = "index",
    .doc = "One element of each line along an axis.",
    MX_SCHEMA(mx_pick_attrs, pick_schema),
    .inputs = {"data", "index"},
    .infer_shape = pick_shape,
    MX_GATHERS(pick, 1),
};

static mx_status batch_take_shape(const mx_shapes *s) {
    MX_TRY(mx_expect_input(s, 0, mx_shape_of_rank(2)));
    MX_TRY(mx_expect_input(s, 1, MX_SHAPE(s->in[0].dims[0])));
    return mx_expect_gathered(s, s->in[1]);
}

static mx_status locate_in_rows(const void *attrs, const mx_shape *source, const mx_tensor *indices,
                                mx_row_picks *rows) {
    return mx_locate_along(mx_shape_split(source, 1), indices, MX_CLIP, rows);
}

MX_GATHER_PAIR(batch_take, "_backward_batch_take", 0, locate_in_rows, .batch = mx_batch_rows);

MX_OP(batch_take) = {
    .name = "batch_take",
    .family = "index",
    .doc = "One element of each row of a matrix. Indices out of range are clipped.",
    .inputs = {"a", "indices"},
    .infer_shape = batch_take_shape,
    MX_GATHERS(batch_take, 1),
    .batch = mx_batch_rows,
};

static const mx_attr along_schema[] = {
    {.name = "axis",
     .kind = MX_ATTR_INT,
     .is_axis = true,
     .preset = "None",
     .doc = "The axis; None reads the data as a vector."},
    {0},
};

static mx_status along_shape(const mx_shapes *s) { return mx_expect_gathered(s, s->in[1]); }

static mx_status locate_along(const void *attrs, const mx_shape *source, const mx_tensor *indices, mx_row_picks *rows) {
    return mx_locate_along(mx_split_or_flat(source, *(const int64_t *)attrs), indices, MX_RAISE, rows);
}

MX_GATHER_PAIR(take_along, "_backward_take_along", 0, locate_along, MX_SCHEMA(int64_t, along_schema));

MX_OP(take_along) = {
    .name = "_take_along",
    .family = "index",
    .doc = "Any number of elements of each line along an axis.",
    .flags = MX_OP_INTERNAL,
    MX_SCHEMA(int64_t, along_schema),
    .inputs = {"data", "indices"},
    .infer_shape = along_shape,
    MX_GATHERS(take_along, 1),
};
