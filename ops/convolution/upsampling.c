/* UpSampling: repeating pixels, or a deconvolution of each channel by itself. */
#include <string.h>

#include "ops/convolution/convolution.h"
#include "ops/core/batching.h"
#include "ops/core/like.h"
#include "ops/reduce/engine.h"
#include "ops/shape/window.h"

typedef enum sample_type { NEAREST, BILINEAR } sample_type;
typedef enum input_mode { CONCAT, SUM } input_mode;

typedef struct up_attrs {
    int64_t scale, num_filter;
    sample_type sample_type;
    input_mode multi_input_mode;
    int64_t position; /* For a gradient: of which input. */
} up_attrs;

// clang-format off
#define UP_SCHEMA \
    {MX_FIELD(up_attrs, scale, INT), .bound = MX_POSITIVE, .doc = "The factor for height and width."}, \
    {MX_FIELD(up_attrs, num_filter, INT), .preset = "0", .bound = MX_NON_NEGATIVE, \
     .doc = "For bilinear: the number of channels."}, \
    {MX_FIELD(up_attrs, sample_type, CHOICE), MX_CHOICES("nearest", "bilinear"), \
     .doc = "nearest repeats pixels; bilinear spreads them by a weight, which is the second input."}, \
    {MX_FIELD(up_attrs, multi_input_mode, CHOICE), MX_CHOICES("concat", "sum"), .preset = "concat", \
     .doc = "For nearest: how several inputs are joined, once each has the scaled size of the first."}
// clang-format on

static const mx_attr up_schema[] = {UP_SCHEMA, {MX_IGNORED(workspace)}, {MX_IGNORED(num_args)}, {0}};

static const mx_attr gradient_schema[] = {
    UP_SCHEMA,
    {MX_FIELD(up_attrs, position, INT), .bound = MX_NON_NEGATIVE, .doc = "Which input the gradient is for."},
    {0},
};

extern const mx_op mx_op_backward_upsampling, mx_op_upsampling;

static int up_inputs(const void *attrs) {
    return ((const up_attrs *)attrs)->sample_type == BILINEAR ? 2 : MX_ANY_COUNT;
}

static mx_conv_attrs as_deconvolution(const up_attrs *a) {
    const int64_t scale = a->scale, kernel = 2 * scale - scale % 2, pad = scale / 2;
    return (mx_conv_attrs){.kernel = {2, {kernel, kernel}},
                           .stride = {2, {scale, scale}},
                           .pad = {2, {pad, pad}},
                           .num_filter = a->num_filter,
                           .num_group = a->num_filter,
                           .no_bias = true};
}

static mx_status bilinear_shape(const mx_shapes *s) {
    const up_attrs *a = s->attrs;
    const mx_conv_attrs deconvolution = as_deconvolution(a);
    const int64_t channels = s->in[0].dims[1];
    if (a->num_filter == 0 || (channels != MX_UNKNOWN && channels != a->num_filter))
        return mx_fail(MX_ERR_ARGUMENT, "expected 'num_filter' to be the number of channels in %s, got %" PRId64,
                       MX_SHAPE_TEXT(&s->in[0]), a->num_filter);
    return mx_conv_infer(s, &deconvolution, true);
}

/* An input must reach the output's size by one whole factor. */
static mx_status check_factor(const mx_shape *in, const mx_shape *out) {
    const int64_t *from = in->dims + 2, *to = out->dims + 2;
    if (from[0] == MX_UNKNOWN || from[1] == MX_UNKNOWN || to[0] == MX_UNKNOWN || to[1] == MX_UNKNOWN) return MX_OK;
    const int64_t factor = from[0] ? to[0] / from[0] : from[1] ? to[1] / from[1] : 1;
    if (factor > 0 && to[0] % factor == 0 && to[1] % factor == 0 && to[0] / factor == from[0] &&
        to[1] / factor == from[1])
        return MX_OK;
    return mx_fail(MX_ERR_SHAPE, "cannot scale %s to %" PRId64 " x %" PRId64 " by one whole factor", MX_SHAPE_TEXT(in),
                   to[0], to[1]);
}

static mx_status up_shape(const mx_shapes *s) {
    const up_attrs *a = s->attrs;
    mx_shape y = mx_shape_of_rank(4);
    MX_TRY(mx_expect_input(s, 0, y));
    if (a->sample_type == BILINEAR) return bilinear_shape(s);
    y = s->in[0];
    for (int axis = 2; axis < 4; axis++)
        if (y.dims[axis] != MX_UNKNOWN)
            y.dims[axis] = y.dims[axis] > MX_MAX_ELEMENTS / a->scale ? INT64_MAX : y.dims[axis] * a->scale;
    const bool sums = a->multi_input_mode == SUM;
    for (int i = 1; i < s->num_in; i++) {
        MX_TRY(mx_shape_check_size(&y));
        MX_TRY(mx_expect_input(s, i, MX_SHAPE(y.dims[0], sums ? y.dims[1] : MX_UNKNOWN, MX_UNKNOWN, MX_UNKNOWN)));
        MX_TRY(check_factor(&s->in[i], &y));
        const int64_t channels = s->in[i].dims[1];
        if (!sums) y.dims[1] = y.dims[1] == MX_UNKNOWN || channels == MX_UNKNOWN ? MX_UNKNOWN : y.dims[1] + channels;
    }
    return mx_expect_output(s, 0, y);
}

/* One input against its part of the output. Either layout is planes of pixels that are `depth` elements deep. */
typedef struct repeat {
    void *small, *large;
    int64_t planes, large_planes, depth, large_depth; /* Of one image. */
    int64_t height, width, factor;                    /* Of the small planes. */
    bool adds;
} repeat;

#define MX_TEMPLATE "ops/convolution/upsampling_cpu.inc"
#include "ops/cpu/each_real.h"

/* `large` has the layout that both are in, and `small` starts at `channel` of it. */
static void repeat_pixels(const mx_tensor *small, const mx_tensor *large, int64_t channel, bool adds,
                          bool is_gradient) {
    if (mx_tensor_size(small) == 0) return;
    const int64_t *from = small->shape.dims, *to = large->shape.dims;
    const bool is_last = large->layout == MX_CHANNELS_LAST;
    const repeat r = {
        .small = small->data,
        .large = (char *)large->data + channel * (is_last ? 1 : to[2] * to[3]) * mx_dtype_size(large->dtype),
        .planes = is_last ? 1 : from[1],
        .large_planes = is_last ? 1 : to[1],
        .depth = is_last ? from[1] : 1,
        .large_depth = is_last ? to[1] : 1,
        .height = from[2],
        .width = from[3],
        .factor = to[2] / from[2],
        .adds = adds,
    };
    mx_parallel_ranges(from[0] * r.planes * r.height, r.width * r.depth * r.factor * r.factor, 1,
                       is_gradient ? MX_PICK_REAL(gather_rows, large->dtype) : MX_PICK_REAL(spread_rows, large->dtype),
                       &r);
}

/* Joined inputs differ in their channels, and a weight has no batch. */
static int up_independent_axes(const mx_call *call) {
    return ((const up_attrs *)call->attrs)->sample_type == BILINEAR ? 0 : call->num_in == 1 ? 2 : 1;
}

static bool up_wants_channels_last(const mx_call *call) {
    return ((const up_attrs *)call->attrs)->sample_type == BILINEAR || mx_any_channels_last(call);
}

/* Turns a call into a deconvolution's, with `attrs` as room. The weight has one channel, so that its layout makes no
 * difference. */
static mx_conv bilinear_work(mx_call *call, mx_conv_attrs *attrs) {
    *attrs = as_deconvolution(call->attrs);
    call->attrs = attrs;
    return mx_conv_describe(attrs, true, &(mx_bilinear_call){MX_BILINEAR_Y, &call->out[0], &call->in[0], &call->in[1]});
}

static size_t up_workspace(const mx_call *call) {
    if (((const up_attrs *)call->attrs)->sample_type == NEAREST) return 0;
    mx_call deconvolution = *call;
    mx_conv_attrs attrs;
    const mx_conv conv = bilinear_work(&deconvolution, &attrs);
    return mx_conv_call_workspace(&deconvolution, &conv);
}

static mx_status run_bilinear(const mx_call *call) {
    mx_call deconvolution = *call;
    mx_conv_attrs attrs;
    const mx_conv conv = bilinear_work(&deconvolution, &attrs);
    return mx_conv_call_run(&deconvolution, &conv);
}

static mx_status up_cpu(const mx_call *call) {
    const up_attrs *a = call->attrs;
    if (a->sample_type == BILINEAR) return run_bilinear(call);
    const bool sums = a->multi_input_mode == SUM;
    int64_t channel = 0;
    for (int i = 0; i < call->num_in; i++) {
        repeat_pixels(&call->in[i], &call->out[0], channel, sums && i > 0, false);
        if (!sums) channel += call->in[i].shape.dims[1];
    }
    return MX_OK;
}

static bool adds_inputs(const mx_call *call) {
    const up_attrs *a = call->attrs;
    return a->sample_type == NEAREST && a->multi_input_mode == SUM && call->num_in > 1;
}
static size_t up_gpu_workspace(const mx_call *call) {
    return adds_inputs(call) ? mx_tensor_bytes(call->out) : up_workspace(call);
}

/* The part of `large` from `channel` on, as (batch, channel, row, row of its copies, column, column of its copies). */
static mx_window copies_of(const mx_tensor *small, const mx_tensor *large, int64_t channel) {
    mx_window window = mx_window_of(large);
    mx_window_narrow(&window, 1, channel, small->shape.dims[1], 1);
    for (int axis = 3; axis >= 2; axis--)
        mx_window_split(&window, axis, small->shape.dims[axis], large->shape.dims[axis] / small->shape.dims[axis]);
    return window;
}

static mx_status up_gpu(const mx_call *call) {
    if (((const up_attrs *)call->attrs)->sample_type == BILINEAR) return run_bilinear(call);
    for (int64_t i = 0, channel = 0; i < call->num_in; i++) {
        const bool adds = adds_inputs(call) && i > 0;
        mx_tensor large = call->out[0];
        if (adds) large.data = call->workspace;
        const mx_window to = copies_of(&call->in[i], &large, channel);
        mx_window from = mx_window_of(&call->in[i]);
        mx_window_insert(&from, 3, to.dims[3]);
        mx_window_insert(&from, 5, to.dims[5]);
        MX_TRY(mx_window_move(call, &to, &from));
        if (adds) MX_TRY(mx_device_accumulate(call->ctx, call->out, &large));
        if (!adds_inputs(call)) channel += call->in[i].shape.dims[1];
    }
    return MX_OK;
}

/* Room for the operands of one gradient. */
enum { MOST_INPUTS = 64 };

static void up_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    up_attrs attrs = *(const up_attrs *)g->attrs;
    if (attrs.sample_type == BILINEAR) {
        const mx_conv_attrs deconvolution = as_deconvolution(&attrs);
        dx[0] = MX_APPLY(builder, backward_deconvolution_data, &deconvolution, g->dy[0], g->in[0], g->in[1]);
        dx[1] = MX_APPLY(builder, backward_deconvolution_weight, &deconvolution, g->dy[0], g->in[0], g->in[1]);
        return;
    }
    if (g->num_in > MOST_INPUTS) {
        mx_b_refuse(builder, "more than 64 inputs");
        return;
    }
    mx_value operands[1 + MOST_INPUTS] = {g->dy[0]};
    memcpy(operands + 1, g->in, g->num_in * sizeof *g->in);
    for (attrs.position = 0; attrs.position < g->num_in; attrs.position++)
        dx[attrs.position] = mx_b_apply(builder, &mx_op_backward_upsampling, &attrs, operands, 1 + g->num_in);
}

MX_OP(upsampling) = {
    .name = "UpSampling",
    .family = "nn",
    .doc = "Enlarges images of shape (batch, channels, height, width) by a whole factor.",
    .initializers = {[1] = "[\"bilinear\", {}]"},
    MX_SCHEMA(up_attrs, up_schema),
    .inputs = {"data", "weight"},
    .num_inputs = up_inputs,
    .infer_shape = up_shape,
    .independent_axes = up_independent_axes,
    .layout_inputs = MX_EVERY,
    .layout_outputs = MX_EVERY,
    .wants_channels_last = up_wants_channels_last,
    .workspace = up_workspace,
    .cpu = up_cpu,
    .gpu_workspace = up_gpu_workspace,
    .gpu = up_gpu,
    .grad = up_grad,
};

static mx_status gradient_shape(const mx_shapes *s) {
    const up_attrs *a = s->attrs;
    if (a->sample_type != NEAREST || a->position + 1 >= s->num_in)
        return mx_fail(MX_ERR_ARGUMENT, "nearest upsampling has no input %" PRId64, a->position);
    MX_TRY(up_shape(&(mx_shapes){&mx_op_upsampling, a, s->num_in - 1, 1, s->in + 1, s->in}));
    return mx_expect_output(s, 0, s->in[1 + a->position]);
}

static int64_t first_channel(const mx_call *call) {
    const up_attrs *a = call->attrs;
    int64_t channel = 0;
    for (int i = 0; i < a->position && a->multi_input_mode == CONCAT; i++) channel += call->in[1 + i].shape.dims[1];
    return channel;
}

static mx_status gradient_cpu(const mx_call *call) {
    repeat_pixels(&call->out[0], &call->in[0], first_channel(call), false, true);
    return MX_OK;
}

static size_t gradient_gpu_workspace(const mx_call *call) { return mx_tensor_bytes(call->in); }

/* Lays the copies out as one whole gradient after another, and sums those. */
static mx_status gradient_gpu(const mx_call *call) {
    const mx_window from = copies_of(call->out, call->in, first_channel(call));
    const int64_t size = mx_tensor_size(call->out), factor = from.dims[3];
    mx_window to = mx_window_of(call->out);
    to.data = call->workspace;
    mx_window_insert(&to, 3, factor);
    mx_window_insert(&to, 5, factor);
    to.strides[3] = factor * size;
    to.strides[5] = size;
    MX_TRY(mx_window_move(call, &to, &from));
    const mx_tensor copies = {call->workspace, MX_SHAPE(factor * factor, size), call->out->dtype, MX_PLAIN};
    return mx_reduce_on(call, (mx_reduction){.fold = MX_FOLD_SUM, .axes = 1}, call->out, &copies, NULL);
}

static void gradient_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const up_attrs *a = g->attrs;
    const int count = (int)mx_min(g->num_in - 1, MOST_INPUTS);
    mx_value operands[MOST_INPUTS];
    for (int i = 0; i < count; i++)
        operands[i] = i == a->position ? g->dy[0] : MX_APPLY(builder, zeros_like, NULL, g->in[1 + i]);
    dx[0] = mx_b_apply(builder, &mx_op_upsampling, a, operands, count);
}

MX_OP(backward_upsampling) = {
    .name = "_backward_UpSampling",
    .family = "nn",
    .doc = "Given dy and the inputs of nearest upsampling, the gradient of one of them.",
    .flags = MX_OP_INTERNAL,
    MX_SCHEMA(up_attrs, gradient_schema),
    .num_inputs = mx_any_count,
    .shape_inputs = ~MX_AT(0),
    .infer_shape = gradient_shape,
    .layout_inputs = MX_AT(0),
    .layout_outputs = MX_AT(0),
    .cpu = gradient_cpu,
    .gpu_workspace = gradient_gpu_workspace,
    .gpu = gradient_gpu,
    .grad = gradient_grad,
    .batch = mx_batch_rows,
};
