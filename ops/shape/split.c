#include "ops/core/axes.h"
#include "ops/shape/concat.h"
#include "ops/shape/reshape.h"
#include "ops/shape/window.h"

enum { MAX_PARTS = 1 << 16 };

#define AXIS_FIELD MX_FIELD(mx_split_attrs, axis, INT), .is_axis = true, .preset = "1", .doc = "The axis to cut."
#define SQUEEZE_FIELD                                                \
    MX_FIELD(mx_split_attrs, squeeze_axis, BOOL), .preset = "False", \
                                                  .doc = "Drops the axis, which must be left with length 1."

static const mx_attr split_schema[] = {
    {MX_FIELD(mx_split_attrs, num_outputs, INT), .bound = MX_POSITIVE, .doc = "The number of parts."},
    {AXIS_FIELD},
    {SQUEEZE_FIELD},
    {0},
};

static const mx_attr v2_schema[] = {
    {MX_FIELD(mx_split_attrs, indices, INTS), .bound = MX_NON_NEGATIVE, .doc = "Where each part starts, from 0 on."},
    {AXIS_FIELD},
    {SQUEEZE_FIELD},
    {.name = "sections",
     .offset = offsetof(mx_split_attrs, num_outputs),
     .kind = MX_ATTR_INT,
     .preset = "0",
     .bound = MX_NON_NEGATIVE,
     .doc = "If positive, the number of parts, as equal as can be, and `indices` is not read."},
    {0},
};

static int64_t parts_asked(const mx_split_attrs *a) { return a->num_outputs ? a->num_outputs : a->indices.count; }

/* Inference refuses a number that had to be clamped. */
static int split_count(const void *attrs) { return (int)mx_max(1, mx_min(parts_asked(attrs), MAX_PARTS)); }

/* Of sections that cannot be equal, the first are longer by one. */
static mx_status part_length(const mx_op *op, const mx_split_attrs *a, int64_t whole, int part, int64_t *length) {
    *length = MX_UNKNOWN;
    if (whole == MX_UNKNOWN) return MX_OK;
    if (a->num_outputs) {
        *length = whole / a->num_outputs + (part < whole % a->num_outputs);
        if (whole % a->num_outputs == 0 || op->schema == v2_schema) return MX_OK;
        return mx_fail(MX_ERR_SHAPE, "cannot cut an axis of %" PRId64 " into %" PRId64 " equal parts", whole,
                       a->num_outputs);
    }
    *length = (part + 1 < a->indices.count ? a->indices.at[part + 1] : whole) - a->indices.at[part];
    if (*length >= 0 && a->indices.at[0] == 0) return MX_OK;
    return mx_fail(MX_ERR_ARGUMENT, "expected 'indices' that rise from 0 to at most %" PRId64, whole);
}

/* The outputs' other axes are the input's: this is how a batch size travels backwards. */
static mx_status infer_from_part(const mx_shapes *s, mx_shape part, int axis) {
    if (((const mx_split_attrs *)s->attrs)->squeeze_axis) {
        if (s->in[0].rank == 1) return MX_OK;
        MX_TRY(mx_shape_insert(&part, axis, 1));
    }
    part.dims[axis] = MX_UNKNOWN;
    return mx_expect_input(s, 0, part);
}

static mx_status split_shape(const mx_shapes *s) {
    const mx_split_attrs *a = s->attrs;
    int axis;
    if (parts_asked(a) != s->num_out)
        return mx_fail(MX_ERR_ARGUMENT, "expected 1 to %d parts, got %" PRId64, MAX_PARTS, parts_asked(a));
    if (!mx_shape_has_rank(&s->in[0])) return MX_OK;
    MX_TRY(mx_axis_resolve(a->axis, s->in[0].rank, &axis));
    for (int i = 0; i < s->num_out; i++) {
        mx_shape part = s->in[0];
        MX_TRY(part_length(s->op, a, s->in[0].dims[axis], i, &part.dims[axis]));
        if (a->squeeze_axis && part.dims[axis] != 1 && part.dims[axis] != MX_UNKNOWN)
            return mx_fail(MX_ERR_SHAPE, "'squeeze_axis' needs parts of length 1, got %" PRId64, part.dims[axis]);
        MX_TRY(mx_expect_output(s, i, a->squeeze_axis && part.rank > 1 ? mx_shape_without(&part, axis) : part));
        MX_TRY(infer_from_part(s, s->out[i], axis));
    }
    return MX_OK;
}

static mx_status split_kernel(const mx_call *call) {
    const mx_split_attrs *a = call->attrs;
    return mx_split_outputs(call, a->axis, call->out[0].shape.rank < call->in[0].shape.rank);
}

/* A vector's squeezed parts keep the shape (1), so stacking them gives an axis too many. */
static void split_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_split_attrs *a = g->attrs;
    dx[0] = mx_b_apply(builder, a->squeeze_axis ? &mx_op_stack : &mx_op_concat, &(mx_concat_attrs){a->axis}, g->dy,
                       g->num_out);
    if (a->squeeze_axis) dx[0] = MX_APPLY(builder, reshape_like, NULL, dx[0], g->in[0]);
}

#define SPLITS                                                                                                \
    .inputs = {"data"}, .num_outputs = split_count, .optional_outputs = MX_EVERY, .infer_shape = split_shape, \
    MX_MOVES_IN_ANY_LAYOUT, MX_ON_ANY_DEVICE(split_kernel), .grad = split_grad

MX_OP(split) = {
    .name = "SliceChannel",
    .aliases = {"split"},
    .doc = "Cuts an axis into equal parts.",
    MX_SCHEMA(mx_split_attrs, split_schema),
    SPLITS,
};

MX_OP(split_v2) = {
    .name = "_split_v2",
    .doc = "Cuts an axis at given positions, or into equal parts.",
    MX_SCHEMA(mx_split_attrs, v2_schema),
    SPLITS,
};
