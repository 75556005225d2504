/* Operators whose output is their input, in the same dtype or another. */
#include "ops/core/batching.h"
#include "ops/elementwise/elementwise.h"

#define COPIES .family = "elementwise", MX_ELEMENTWISE, .dtypes = MX_ALL_DTYPES, MX_COPY_KERNELS, .batch = mx_batch_rows

static void copy_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) { dx[0] = g->dy[0]; }

MX_OP(copy) = {
    .name = "_copy",
    .aliases = {"identity", "_np_copy", "_npi_copy"},
    .doc = "A copy.",
    .inputs = {"data"},
    COPIES,
    .grad = copy_grad,
};

MX_OP(block_grad) = {
    .name = "BlockGrad",
    .aliases = {"stop_gradient", "_sparse_stop_gradient"},
    .doc = "A copy through which no gradient flows.",
    .flags = MX_OP_MARKS_HEAD,
    .inputs = {"data"},
    COPIES,
    .grad = mx_zero_grad,
};

MX_OP(identity_like) = {
    .name = "_identity_with_attr_like_rhs",
    .doc = "A copy of lhs, whose shape in a graph is inferred from rhs too.",
    .inputs = {"lhs", "rhs"},
    .shape_inputs = MX_AT(1),
    COPIES,
    .grad = copy_grad,
};

static const mx_attr cast_schema[] = {
    {MX_FIELD(mx_cast_attrs, dtype, DTYPE), .doc = "The dtype of the result."},
    {0},
};

static mx_status cast_dtype(const mx_types *t) {
    return mx_expect_output_dtype(t, 0, ((const mx_cast_attrs *)t->attrs)->dtype);
}

static void cast_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = MX_APPLY(builder, cast_like, NULL, g->dy[0], g->in[0]);
}

/* Neither cast runs in place: the two element sizes may differ. */
#define CASTS                                                                                                \
    .family = "elementwise", .layout_inputs = MX_AT(0), .layout_outputs = MX_EVERY, .dtypes = MX_ALL_DTYPES, \
    MX_COPY_KERNELS, .batch = mx_batch_rows, .grad = cast_grad

MX_OP(cast) = {
    .name = "Cast",
    .aliases = {"cast"},
    .doc = "Converts to another dtype. Floats are truncated on the way to integers, and integers wrap.",
    MX_SCHEMA(mx_cast_attrs, cast_schema),
    .inputs = {"data"},
    .infer_dtype = cast_dtype,
    CASTS,
};

static mx_status cast_like_shape(const mx_shapes *s) { return mx_expect_output(s, 0, s->in[0]); }
static mx_status cast_like_dtype(const mx_types *t) { return mx_expect_output_dtype(t, 0, t->in[1]); }

MX_OP(cast_like) = {
    .name = "_cast_like",
    .doc = "Converts to the dtype of another array.",
    .flags = MX_OP_INTERNAL | MX_OP_VIEW,
    .inputs = {"data", "like"},
    .shape_inputs = MX_AT(1),
    .infer_shape = cast_like_shape,
    .infer_dtype = cast_like_dtype,
    CASTS,
};

static mx_status copyto_dtype(const mx_types *t) {
    if (t->out[0] == MX_DTYPE_UNKNOWN) t->out[0] = t->in[t->num_in - 1];
    return MX_OK;
}

extern const mx_op mx_op_copy_back;

static void copyto_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = MX_APPLY(builder, copy_back, NULL, g->dy[0], g->in[0]);
}

#define CROSSES                                                                               \
    .family = "other", .infer_dtype = copyto_dtype, .dtypes = MX_ALL_DTYPES, MX_COPY_KERNELS, \
    .batch = mx_batch_identity, .grad = copyto_grad

MX_OP(copyto) = {
    .name = "_copyto",
    .doc = "Copies to `out`, which may have another context and dtype.",
    .flags = MX_OP_CROSSES_CONTEXTS,
    .inputs = {"data"},
    CROSSES,
};

MX_OP(cross_device_copy) = {
    .name = "_CrossDeviceCopy",
    .doc = "Carries a value to the context of its own node. PlaceDevice puts these into graphs.",
    .flags = MX_OP_CROSSES_CONTEXTS,
    .inputs = {"data"},
    CROSSES,
};

MX_OP(copy_back) = {
    .name = "_backward_copyto",
    .doc = "Copies to the context and dtype of another array.",
    .flags = MX_OP_CROSSES_CONTEXTS | MX_OP_INTERNAL,
    .inputs = {"data", "like"},
    .shape_inputs = MX_AT(1),
    CROSSES,
};
