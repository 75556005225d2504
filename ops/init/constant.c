#include "ops/init/constant.h"

#include "ops/core/axes.h"
#include "ops/gpu/map.h"
#include "ops/shape/window.h"

#define SHAPE_FIELD                           \
    MX_FIELD(mx_constant_attrs, shape, INTS), \
        .preset = "()", .optional = true,     \
        .doc = "The shape. If it is empty, or where it has -1, it is inferred from the output."

static const mx_attr constant_schema[] = {{SHAPE_FIELD}, {MX_IGNORED(ctx)}, {MX_DTYPE_FIELD(mx_constant_attrs)}, {0}};

static mx_status constant_shape(const mx_shapes *s) {
    const mx_ints *dims = s->attrs;
    mx_shape shape;
    MX_TRY(mx_shape_from_ints(dims, &shape));
    return dims->count ? mx_expect_output(s, 0, shape) : MX_OK;
}

static mx_status constant_dtype(const mx_types *t) {
    return mx_expect_output_dtype(t, 0, ((const mx_constant_attrs *)t->attrs)->dtype);
}

static mx_status fill(const mx_call *call) {
    return mx_device_fill(&call->out[0], call->ctx, *(const double *)call->op->variant);
}

#define CONSTANT .family = "init", .infer_shape = constant_shape, .dtypes = MX_ALL_DTYPES, .grad = mx_zero_grad

MX_OP(zeros) = {
    .name = "_zeros",
    .doc = "An array of zeros.",
    MX_SCHEMA(mx_constant_attrs, constant_schema),
    CONSTANT,
    .infer_dtype = constant_dtype,
    .cpu = fill,
    .gpu = fill,
    .variant = &(const double){0},
};

MX_OP(ones) = {
    .name = "_ones",
    .doc = "An array of ones.",
    MX_SCHEMA(mx_constant_attrs, constant_schema),
    CONSTANT,
    .infer_dtype = constant_dtype,
    .cpu = fill,
    .gpu = fill,
    .variant = &(const double){1},
};

/* In NumPy mode an empty shape is that of a scalar. */
static mx_status numpy_shape(const mx_shapes *s) {
    mx_shape shape;
    MX_TRY(mx_shape_from_ints(s->attrs, &shape));
    return mx_expect_output(s, 0, shape);
}

#define NUMPY_CONSTANT(value)                                                                               \
    .family = "init", MX_SCHEMA(mx_constant_attrs, constant_schema), .infer_shape = numpy_shape,            \
    .infer_dtype = constant_dtype, .dtypes = MX_ALL_DTYPES, .cpu = fill, .gpu = fill, .grad = mx_zero_grad, \
    .variant = (&(const double){value})

MX_OP(np_zeros) = {.name = "_npi_zeros", .doc = "An array of zeros, which may have no axes.", NUMPY_CONSTANT(0)};
MX_OP(np_ones) = {.name = "_npi_ones", .doc = "An array of ones, which may have no axes.", NUMPY_CONSTANT(1)};

static const mx_attr full_schema[] = {
    {SHAPE_FIELD},
    {MX_IGNORED(ctx)},
    {MX_DTYPE_FIELD(mx_constant_attrs)},
    {MX_FIELD(mx_constant_attrs, value, NUMBER), .doc = "The value of every element."},
    {0},
};

static mx_status full_cpu(const mx_call *call) {
    const mx_window all = mx_window_of(&call->out[0]);
    mx_window_fill(&all, ((const mx_constant_attrs *)call->attrs)->value);
    return MX_OK;
}

static mx_status full_gpu(const mx_call *call) {
    return MX_MAP_CALL(call, "out[0] = number[0]", ((const mx_constant_attrs *)call->attrs)->value);
}

MX_OP(full) = {
    .name = "_full",
    .doc = "An array of one value.",
    MX_SCHEMA(mx_constant_attrs, full_schema),
    CONSTANT,
    .infer_dtype = constant_dtype,
    .cpu = full_cpu,
    .gpu = full_gpu,
};

typedef struct untyped_attrs {
    mx_ints shape;
    int64_t dtype;
} untyped_attrs;

static const mx_attr untyped_schema[] = {
    {SHAPE_FIELD},
    {MX_IGNORED(ctx)},
    {MX_FIELD(untyped_attrs, dtype, INT), .preset = "-1", .doc = "A dtype's code in files, or -1 for the output's."},
    {0},
};

static mx_status untyped_dtype(const mx_types *t) {
    const int64_t code = ((const untyped_attrs *)t->attrs)->dtype;
    if (code == -1) return MX_OK;
    if (!mx_dtype_is_valid(code))
        return mx_fail(MX_ERR_DTYPE, "expected the code of a dtype or -1, got %" PRId64, code);
    return mx_expect_output_dtype(t, 0, (mx_dtype)code);
}

MX_OP(zeros_without_dtype) = {
    .name = "_zeros_without_dtype",
    .doc = "An array of zeros, whose dtype is inferred.",
    MX_SCHEMA(untyped_attrs, untyped_schema),
    CONSTANT,
    .infer_dtype = untyped_dtype,
    .cpu = fill,
    .gpu = fill,
    .variant = &(const double){0},
};

typedef struct eye_attrs {
    int64_t N, M, k;
    mx_dtype dtype;
} eye_attrs;

static const mx_attr eye_schema[] = {
    {MX_FIELD(eye_attrs, N, INT), .bound = MX_NON_NEGATIVE, .doc = "The number of rows."},
    {MX_FIELD(eye_attrs, M, INT), .preset = "0", .bound = MX_NON_NEGATIVE, .doc = "The number of columns; 0 means N."},
    {MX_FIELD(eye_attrs, k, INT), .preset = "0", .doc = "The diagonal: above the main one if positive."},
    {MX_IGNORED(ctx)},
    {MX_DTYPE_FIELD(eye_attrs)},
    {0},
};

static mx_status eye_shape(const mx_shapes *s) {
    const eye_attrs *a = s->attrs;
    return mx_expect_output(s, 0, MX_SHAPE(a->N, a->M ? a->M : a->N));
}

static mx_status eye_dtype(const mx_types *t) {
    return mx_expect_output_dtype(t, 0, ((const eye_attrs *)t->attrs)->dtype);
}

static mx_status eye_cpu(const mx_call *call) {
    mx_window diagonal = mx_window_of(&call->out[0]);
    mx_window_diagonal(&diagonal, 0, 1, ((const eye_attrs *)call->attrs)->k);
    mx_tensor_fill(&call->out[0], 0);
    mx_window_fill(&diagonal, mx_number_of_integer(1));
    return MX_OK;
}

static mx_status eye_gpu(const mx_call *call) {
    const mx_number columns = mx_number_of_integer(call->out[0].shape.dims[1]);
    const mx_number k = mx_number_of_integer(((const eye_attrs *)call->attrs)->k);
    return mx_gpu_map(
        call,
        &(mx_map_args){
            "out[0] = i % number[0] - i / number[0] == number[1]", MX_INT64, 0, 1, NULL, call->out, {columns, k}});
}

MX_OP(eye) = {
    .name = "_eye",
    .family = "init",
    .doc = "A matrix with ones on a diagonal, and zeros elsewhere.",
    MX_SCHEMA(eye_attrs, eye_schema),
    .infer_shape = eye_shape,
    .infer_dtype = eye_dtype,
    .dtypes = MX_ALL_DTYPES,
    .cpu = eye_cpu,
    .gpu = eye_gpu,
    .grad = mx_zero_grad,
};
