#include "ops/core/like.h"

static mx_status dtype_of_input(const mx_types *t) {
    MX_TRY(mx_expect_output_dtype(t, 0, t->in[0]));
    return mx_expect_input_dtype(t, 0, t->out[0]);
}

static mx_status fill(const mx_call *call) {
    return mx_device_fill(&call->out[0], call->ctx,
                          *(const double *)(call->op->variant ? call->op->variant : call->attrs));
}

#define CONSTANT                                                                                   \
    .family = "init", .inputs = {"data"}, .shape_inputs = MX_AT(0), .infer_dtype = dtype_of_input, \
    .dtypes = MX_ALL_DTYPES, .cpu = fill, .gpu = fill, .grad = mx_zero_grad

MX_OP(zeros_like) = {
    .name = "zeros_like",
    .aliases = {"_sparse_zeros_like", "_np_zeros_like"},
    .doc = "Zeros in the shape and dtype of the input.",
    CONSTANT,
    .variant = &(const double){0},
};

MX_OP(ones_like) = {
    .name = "ones_like",
    .aliases = {"_np_ones_like"},
    .doc = "Ones in the shape and dtype of the input.",
    CONSTANT,
    .variant = &(const double){1},
};

static const mx_attr scalar_schema[] = {{.name = "scalar", .kind = MX_ATTR_NUMBER, .doc = "The value."}, {0}};

static mx_status scalar_shape(const mx_shapes *s) { return mx_expect_output(s, 0, mx_shape_of_rank(0)); }

MX_OP(scalar_like) = {
    .name = "_scalar_like",
    .doc = "A number in the dtype of the input.",
    .flags = MX_OP_INTERNAL,
    MX_SCHEMA(mx_number, scalar_schema),
    .infer_shape = scalar_shape,
    CONSTANT,
};
