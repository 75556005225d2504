/* What keeps data in 8 bits between layers: tables, and max pooling. */
#include "ndarray/base/tasks.h"
#include "ops/elementwise/elementwise.h"
#include "ops/nn/pooling.h"
#include "ops/quantized/affine.h"

#define ON_BYTES .family = "quantized", .flags = MX_OP_INTERNAL, .dtypes = MX_ALL_DTYPES

enum { BYTES = 256 };

static int no_inputs(const void *attrs) { return 0; }

static mx_status every_byte_shape(const mx_shapes *s) {
    mx_shape shape = {.rank = MX_MAX_RANK};
    for (int axis = 0; axis < MX_MAX_RANK; axis++) shape.dims[axis] = axis == MX_MAX_RANK - 1 ? BYTES : 1;
    return mx_expect_output(s, 0, shape);
}

static mx_status every_byte_dtype(const mx_types *t) {
    return mx_expect_output_dtype(t, 0, ((const mx_cast_attrs *)t->attrs)->dtype);
}

static mx_status every_byte_cpu(const mx_call *call) {
    for (int i = 0; i < BYTES; i++) ((uint8_t *)call->out->data)[i] = (uint8_t)i;
    return MX_OK;
}

MX_OP(every_byte) = {
    .name = "_every_byte",
    .doc = "The 256 values of uint8 or int8, in the order of their bits.",
    ON_BYTES,
    .attrs_size = sizeof(mx_cast_attrs),
    .num_inputs = no_inputs,
    .infer_shape = every_byte_shape,
    .infer_dtype = every_byte_dtype,
    .cpu = every_byte_cpu,
};

static mx_status look_up_dtype(const mx_types *t) { return mx_expect_output_dtype(t, 0, t->in[1]); }

static void look_up_range(const void *context, int64_t begin, int64_t end) {
    const mx_call *call = context;
    mx_byte_loops_for_cpu()->look_up((uint8_t *)call->out->data + begin, (const uint8_t *)call->in[0].data + begin,
                                     end - begin, call->in[1].data);
}

static mx_status look_up_cpu(const mx_call *call) {
    mx_parallel_tasks(mx_tensor_size(call->out), 1, MX_ALIGNMENT, look_up_range, call);
    return MX_OK;
}

MX_OP(int8_look_up) = {
    .name = "_int8_look_up",
    .doc = "Replaces each byte by its entry in a table.",
    ON_BYTES,
    .inputs = {"data", "table"},
    .in_place = MX_AT(0),
    .infer_shape = mx_infer_same_shape_as_first,
    .infer_dtype = look_up_dtype,
    .layout_inputs = MX_AT(0),
    .layout_outputs = MX_AT(0),
    .cpu = look_up_cpu,
};

static mx_status pooling_shape(const mx_shapes *s) { return mx_op_pooling.infer_shape(s); }
static mx_status pooling_dtype(const mx_types *t) { return mx_expect_output_dtype(t, 0, t->in[0]); }
static bool always(const mx_call *call) { return true; }

typedef struct span {
    int64_t begin, end;
} span;

static span window_at(const mx_pooling_attrs *a, int axis, int64_t position, int64_t length) {
    const int64_t begin = position * (a->stride.count ? a->stride.at[axis] : 1) - a->pad.at[axis];
    return (span){mx_max(begin, 0), mx_min(begin + a->kernel.at[axis], length)};
}

static void pool_lines(const void *context, int64_t begin, int64_t end) {
    const mx_call *call = context;
    const mx_byte_loops *loops = mx_byte_loops_for_cpu();
    const int64_t *in = call->in->shape.dims, *out = call->out->shape.dims, channels = in[1];
    const bool is_reversed = *(const float *)call->in[1].data < 0;
    const uint8_t flip = mx_affine_flip(call->in->dtype) ^ (is_reversed ? UINT8_MAX : 0), *pixels[MX_INT8_POOL_WINDOW];
    for (int64_t line = begin; line < end; line++) {
        const span rows = window_at(call->attrs, 0, line % out[2], in[2]);
        const uint8_t *image = (const uint8_t *)call->in->data + line / out[2] * in[2] * in[3] * channels;
        for (int64_t column = 0; column < out[3]; column++) {
            const span columns = window_at(call->attrs, 1, column, in[3]);
            int count = 0;
            for (int64_t y = rows.begin; y < rows.end; y++)
                for (int64_t x = columns.begin; x < columns.end; x++)
                    pixels[count++] = image + (y * in[3] + x) * channels;
            loops->maximum((uint8_t *)call->out->data + (line * out[3] + column) * channels, pixels, count, channels,
                           flip);
        }
    }
}

static mx_status pooling_cpu(const mx_call *call) {
    const int64_t *out = call->out->shape.dims;
    mx_parallel_tasks(out[0] * out[2], out[3] * out[1], 1, pool_lines, call);
    return MX_OK;
}

MX_OP(int8_max_pooling) = {
    .name = "_int8_max_pooling",
    .doc = "The byte of each window that stands for the greatest real.",
    ON_BYTES,
    .attrs_size = sizeof(mx_pooling_attrs),
    .inputs = {"data", "scale"},
    .infer_shape = pooling_shape,
    .infer_dtype = pooling_dtype,
    .layout_inputs = MX_AT(0),
    .layout_outputs = MX_AT(0),
    .wants_channels_last = always,
    .cpu = pooling_cpu,
};
