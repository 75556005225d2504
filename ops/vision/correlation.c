/* FlowNet's comparison of two images at a range of displacements. */
#include <string.h>

#include "ops/product/bilinear.h"
#include "ops/vision/slices.h"

enum { LARGEST_KERNEL = 63 };

typedef struct correlation_attrs {
    int64_t kernel_size, max_displacement, stride1, stride2, pad_size;
    bool is_multiply;
} correlation_attrs;

static const mx_attr correlation_schema[] = {
    {MX_FIELD(correlation_attrs, kernel_size, INT), .preset = "1", .bound = MX_POSITIVE,
     .doc = "The side of the patches that are compared: odd, and at most 63."},
    {MX_FIELD(correlation_attrs, max_displacement, INT), .preset = "1", .bound = MX_NON_NEGATIVE,
     .doc = "How far a patch of data2 may be from its patch of data1, along each axis."},
    {MX_FIELD(correlation_attrs, stride1, INT), .preset = "1", .bound = MX_POSITIVE,
     .doc = "The step between the patches of data1."},
    {MX_FIELD(correlation_attrs, stride2, INT), .preset = "1", .bound = MX_POSITIVE,
     .doc = "The step between displacements."},
    {MX_FIELD(correlation_attrs, pad_size, INT), .preset = "0", .bound = MX_NON_NEGATIVE,
     .doc = "Zeros added on every side of both images."},
    {MX_FIELD(correlation_attrs, is_multiply, BOOL), .preset = "True",
     .doc = "Averages products; otherwise, absolute differences."},
    {0},
};

static int64_t steps_each_way(const correlation_attrs *a) { return a->max_displacement / a->stride2; }

static mx_status correlation_shape(const mx_shapes *s) {
    const correlation_attrs *a = s->attrs;
    if (a->kernel_size % 2 == 0 || a->kernel_size > LARGEST_KERNEL)
        return mx_fail(MX_ERR_ARGUMENT, "expected an odd 'kernel_size' of at most %d, got %" PRId64, LARGEST_KERNEL,
                       a->kernel_size);
    MX_TRY(mx_expect_input(s, 0, mx_shape_of_rank(4)));
    MX_TRY(mx_expect_input(s, 1, s->in[0]));
    const int64_t side = 2 * steps_each_way(a) + 1, reach = 2 * a->max_displacement + a->kernel_size;
    MX_TRY(mx_shape_check_size(&MX_SHAPE(side, side)));
    mx_shape y = s->in[0] = s->in[1];
    if (y.dims[1] == 0) return mx_fail(MX_ERR_SHAPE, "expected at least one channel, got %s", MX_SHAPE_TEXT(s->in));
    y.dims[1] = side * side;
    for (int axis = 2; axis < 4; axis++) {
        if (y.dims[axis] == MX_UNKNOWN) continue;
        if (y.dims[axis] + 2 * a->pad_size < reach)
            return mx_fail(MX_ERR_SHAPE, "the patches span %" PRId64 " pixels, more than %s has with its padding",
                           reach, MX_SHAPE_TEXT(s->in));
        y.dims[axis] = (y.dims[axis] + 2 * a->pad_size - reach) / a->stride1 + 1;
    }
    return mx_expect_output(s, 0, y);
}

typedef struct job {
    const correlation_attrs *attrs;
    mx_bilinear_call tensors;
    const void *images[2], *zeros; /* A pixel of padding. */
} job;

/* Where a pixel begins in either image, or -1 in the padding. */
static inline int64_t pixel_at(const int64_t *dims, int64_t image, int64_t y, int64_t x) {
    return y < 0 || y >= dims[2] || x < 0 || x >= dims[3] ? -1 : ((image * dims[2] + y) * dims[3] + x) * dims[1];
}

#define MX_TEMPLATE "ops/vision/correlation_cpu.inc"
#include "ops/cpu/each_real.h"

static size_t correlation_workspace(const mx_call *call) {
    return (size_t)mx_bilinear_sort(call).a->shape.dims[1] * mx_dtype_size(call->out->dtype);
}

static mx_status correlation_cpu(const mx_call *call) {
    const mx_tensor *images = call->in + call->num_in - 2;
    const job j = {call->attrs, mx_bilinear_sort(call), {images[0].data, images[1].data}, call->workspace};
    const int64_t *y = j.tensors.y->shape.dims, channels = images->shape.dims[1];
    const int64_t row_cost = y[1] * y[3] * j.attrs->kernel_size * j.attrs->kernel_size;
    memset(call->workspace, 0, correlation_workspace(call));
    if (j.tensors.computes == MX_BILINEAR_Y) {
        mx_parallel_ranges(y[0] * y[2], row_cost * channels, 1, MX_PICK_REAL(compare_rows, images->dtype), &j);
        return MX_OK;
    }
    mx_tensor_fill(call->out, 0);
    mx_parallel_slices((mx_slice_loop){y[0], channels, MX_PICK_REAL(scatter, images->dtype), &j}, row_cost * y[2]);
    return MX_OK;
}

/* Absolute differences are linear in the head gradient, but no operator gives that derivative. */
static void gradient_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    if (((const correlation_attrs *)g->attrs)->is_multiply)
        mx_bilinear_grad(builder, g, dx);
    else
        mx_b_refuse(builder, "a second derivative needs is_multiply");
}

extern const mx_op mx_op_correlation, mx_op_backward_correlation_1, mx_op_backward_correlation_2;

static const mx_bilinear correlations = {
    {&mx_op_correlation, &mx_op_backward_correlation_1, &mx_op_backward_correlation_2}};

#define CORRELATES                                                                                                  \
    .family = "vision", .autocast = MX_AUTOCAST_FLOAT32, MX_SCHEMA(correlation_attrs, correlation_schema),          \
    .variant = &correlations, .infer_dtype = mx_infer_same_float, .layout_inputs = MX_EVERY,                        \
    .layout_outputs = MX_EVERY, .wants_channels_last = mx_always_channels_last, .workspace = correlation_workspace, \
    .cpu = correlation_cpu

#define GRADIENT                                                                \
    CORRELATES, .flags = MX_OP_INTERNAL, .inputs = {"ograd", "data1", "data2"}, \
                .infer_shape = mx_bilinear_gradient_shape, .grad = gradient_grad

MX_OP(correlation) = {
    .name = "Correlation",
    .doc = "Compares each patch of data1 with the patches of data2 around it, and gives a channel for each "
           "displacement, row by row.",
    CORRELATES,
    .inputs = {"data1", "data2"},
    .infer_shape = correlation_shape,
    .grad = mx_bilinear_grad,
};

MX_OP(backward_correlation_1) = {
    .name = "_backward_Correlation_data1",
    .doc = "The gradient of a correlation's first image.",
    GRADIENT,
};

MX_OP(backward_correlation_2) = {
    .name = "_backward_Correlation_data2",
    .doc = "The gradient of a correlation's second image.",
    GRADIENT,
};
