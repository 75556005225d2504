/* Adding and dropping axes of length 1. */
#include "ops/core/axes.h"
#include "ops/shape/reshape.h"

static const mx_attr expand_schema[] = {
    {MX_FIELD(mx_axis_attrs, axis, INT), .doc = "The new axis's position in the result."},
    {0},
};

static mx_status expand_shape(const mx_shapes *s) {
    const mx_axis_attrs *a = s->attrs;
    mx_shape target =
        mx_shape_has_rank(&s->in[0]) || s->out[0].rank < 1 ? s->in[0] : mx_shape_of_rank(s->out[0].rank - 1);
    int axis;
    if (!mx_shape_has_rank(&target)) return MX_OK;
    MX_TRY(mx_axis_resolve(a->axis, target.rank + 1, &axis));
    MX_TRY(mx_shape_insert(&target, axis, 1));
    MX_TRY(mx_expect_output(s, 0, target));
    return mx_expect_input(s, 0, mx_shape_without(&s->out[0], axis));
}

MX_OP(expand_dims) = {
    .name = "expand_dims",
    .aliases = {"_npi_expand_dims"},
    .doc = "Adds an axis of length 1.",
    MX_SCHEMA(mx_axis_attrs, expand_schema),
    .inputs = {"data"},
    .infer_shape = expand_shape,
    MX_RESHAPES,
};

static const mx_attr squeeze_schema[] = {
    {.name = "axis", .kind = MX_ATTR_INTS, .preset = "None", .doc = "The axes to drop; by default all of length 1."},
    {0},
};

static mx_status squeeze_to(const mx_shapes *s, int least_rank) {
    const mx_ints *axes = s->attrs;
    const mx_shape *from = &s->in[0];
    mx_shape target = {0};
    mx_mask dropped;
    if (!(axes->count ? mx_shape_has_rank(from) : mx_shape_is_known(from))) return MX_OK;
    MX_TRY(mx_axes_mask(axes, from->rank, &dropped));
    for (int axis = 0; axis < from->rank; axis++) {
        const int64_t dim = from->dims[axis];
        if (axes->count ? !mx_mask_has(dropped, axis) : dim != 1)
            target.dims[target.rank++] = dim;
        else if (dim != 1 && dim != MX_UNKNOWN)
            return mx_fail(MX_ERR_SHAPE, "expected axis %d of length 1, got %" PRId64, axis, dim);
    }
    return mx_expect_output(s, 0, target.rank < least_rank ? MX_SHAPE(1) : target);
}

static mx_status squeeze_shape(const mx_shapes *s) { return squeeze_to(s, 1); }
static mx_status numpy_squeeze_shape(const mx_shapes *s) { return squeeze_to(s, 0); }

MX_OP(squeeze) = {
    .name = "squeeze",
    .doc = "Drops axes of length 1. If none is left, the shape is (1).",
    MX_SCHEMA(mx_ints, squeeze_schema),
    .inputs = {"data"},
    .infer_shape = squeeze_shape,
    MX_RESHAPES,
};

MX_OP(np_squeeze) = {
    .name = "_np_squeeze",
    .aliases = {"_npi_squeeze"},
    .doc = "Drops axes of length 1, even the last.",
    MX_SCHEMA(mx_ints, squeeze_schema),
    .inputs = {"a"},
    .infer_shape = numpy_squeeze_shape,
    MX_RESHAPES,
};
