#include "ops/nn/pooling.h"

#include "ops/elementwise/rules.h"
#include "ops/gpu/map.h"
#include "ops/reduce/reduce.h"

#define KERNEL \
    { MX_FIELD(mx_pooling_attrs, kernel, INTS), .preset = "()", .bound = MX_NON_NEGATIVE, .doc = "The window's size." }
#define POOL_TYPE(...)                                                                                                \
    {                                                                                                                 \
        MX_FIELD(mx_pooling_attrs, pool_type, CHOICE), MX_CHOICES(__VA_ARGS__), .preset = "max",                      \
                                                                                .doc = "What a window is reduced to." \
    }
#define GLOBAL_POOL \
    { MX_FIELD(mx_pooling_attrs, global_pool, BOOL), .preset = "False", .doc = "Makes the whole image one window." }
#define CONVENTION(...)                                                                      \
    {                                                                                        \
        MX_FIELD(mx_pooling_attrs, pooling_convention, CHOICE), MX_CHOICES(__VA_ARGS__),     \
            .preset = "valid", .doc = "Whether the output's size rounds down (valid) or up." \
    }
#define STRIDE                                                                                     \
    {                                                                                              \
        MX_FIELD(mx_pooling_attrs, stride, INTS), .preset = "()", .bound = MX_NON_NEGATIVE,        \
                                                  .doc = "The step between windows; by default 1." \
    }
#define PAD                                                                                                   \
    {                                                                                                         \
        MX_FIELD(mx_pooling_attrs, pad, INTS), .preset = "()", .bound = MX_NON_NEGATIVE,                      \
                                               .doc = "The padding on both sides of each axis; by default 0." \
    }

const mx_attr mx_pooling_schema[] = {
    KERNEL,
    POOL_TYPE("avg", "max", "sum", "lp"),
    GLOBAL_POOL,
    {MX_IGNORED(cudnn_off)},
    CONVENTION("full", "valid", "same"),
    STRIDE,
    PAD,
    {MX_FIELD(mx_pooling_attrs, p_value, INT), .preset = "None", .doc = "The power for lp: 1, 2 or 3."},
    {MX_FIELD(mx_pooling_attrs, count_include_pad, BOOL), .preset = "True", .optional = true,
     .doc = "Whether an average counts the padding."},
    {MX_FIELD(mx_pooling_attrs, layout, CHOICE), MX_CHOICES("None", "NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"),
     .preset = "None", .doc = "The order of the axes; by default channels come second."},
    {0},
};

static const mx_attr v1_schema[] = {
    KERNEL, POOL_TYPE("avg", "max", "sum"), GLOBAL_POOL, CONVENTION("full", "valid"), STRIDE, PAD, {0},
};

static bool has_channels_at_end(const mx_pooling_attrs *a) { return a->layout >= MX_POOLING_NWC; }
static int first_pooled_axis(const mx_pooling_attrs *a) { return has_channels_at_end(a) ? 1 : 2; }

static mx_pool_axis pooled_axis(const mx_pooling_attrs *a, int i, int64_t length) {
    if (a->global_pool) return (mx_pool_axis){.in = length, .out = 1};
    mx_pool_axis axis = {length, MX_UNKNOWN, a->kernel.at[i], a->stride.count ? a->stride.at[i] : 1, a->pad.at[i]};
    if (length == MX_UNKNOWN) return axis;
    const int64_t travel = length + 2 * axis.pad - axis.kernel;
    axis.out = a->pooling_convention == MX_POOLING_VALID  ? travel / axis.stride + 1
               : a->pooling_convention == MX_POOLING_FULL ? mx_ceil_div(travel, axis.stride) + 1
                                                          : mx_ceil_div(length, axis.stride);
    return axis;
}

/* The geometry of a call that has passed inference, with `data` the array before pooling. */
static mx_pool geometry_of(const mx_pooling_attrs *attrs, const mx_tensor *data) {
    const mx_shape *shape = &data->shape;
    const int count = shape->rank - 2;
    const int64_t channels = shape->dims[has_channels_at_end(attrs) ? shape->rank - 1 : 1];
    const bool interleaves = has_channels_at_end(attrs) || data->layout == MX_CHANNELS_LAST;
    mx_pool pool = {.images = shape->dims[0] * (interleaves ? 1 : channels),
                    .channels = interleaves ? channels : 1,
                    .axes = {MX_POOL_NO_AXIS, MX_POOL_NO_AXIS}};
    for (int i = 0; i < count; i++)
        pool.axes[MX_POOL_AXES - count + i] = pooled_axis(attrs, i, shape->dims[first_pooled_axis(attrs) + i]);
    if (attrs->pool_type == MX_POOLING_AVG)
        pool.divisor = attrs->count_include_pad ? MX_POOL_BY_PADDED : MX_POOL_BY_INSIDE;
    return pool;
}

static int pooling_outputs(const void *attrs) {
    return ((const mx_pooling_attrs *)attrs)->pool_type == MX_POOLING_MAX ? 2 : 1;
}

static mx_status check_tuple(const char *name, const mx_ints *tuple, int count, int64_t least) {
    if (tuple->count != count)
        return mx_fail(MX_ERR_ARGUMENT, "expected '%s' with %d numbers, got %" PRId64, name, count, tuple->count);
    for (int i = 0; i < count; i++)
        if (tuple->at[i] < least)
            return mx_fail(MX_ERR_ARGUMENT, "expected '%s' above 0, got %" PRId64, name, tuple->at[i]);
    return MX_OK;
}

static mx_status check_windows(const mx_pooling_attrs *a, const mx_shape *data) {
    const int count = data->rank - 2;
    MX_TRY(check_tuple("kernel", &a->kernel, count, 1));
    if (a->stride.count) MX_TRY(check_tuple("stride", &a->stride, count, 1));
    if (a->pad.count) MX_TRY(check_tuple("pad", &a->pad, count, 0));
    if (a->pooling_convention == MX_POOLING_SAME && (count != 1 || a->pad.at[0]))
        return mx_fail(MX_ERR_ARGUMENT, "the convention 'same' needs one pooled axis and no padding");
    for (int i = 0; i < count; i++) {
        const int64_t length = data->dims[first_pooled_axis(a) + i], padded = length + 2 * a->pad.at[i];
        if (length != MX_UNKNOWN && a->kernel.at[i] > padded)
            return mx_fail(MX_ERR_SHAPE, "expected a kernel within the padded length %" PRId64 ", got %" PRId64, padded,
                           a->kernel.at[i]);
    }
    return MX_OK;
}

static mx_status check_data(const mx_pooling_attrs *a, const mx_shape *data) {
    if (data->rank < 3 || data->rank > 2 + MX_POOL_AXES)
        return mx_fail(MX_ERR_SHAPE, "expected 'data' with 3 to 5 axes, got %s", MX_SHAPE_TEXT(data));
    const int laid_out =
        a->layout == MX_POOLING_ANY ? data->rank : 3 + ((int)a->layout - MX_POOLING_NCW) % MX_POOL_AXES;
    if (laid_out != data->rank)
        return mx_fail(MX_ERR_SHAPE, "expected 'data' with %d axes for this layout, got %s", laid_out,
                       MX_SHAPE_TEXT(data));
    const int64_t pixels = mx_shape_span(data, first_pooled_axis(a), first_pooled_axis(a) + data->rank - 2);
    if (pixels == 0) return mx_fail(MX_ERR_SHAPE, "expected images that are not empty, got %s", MX_SHAPE_TEXT(data));
    if (pixels > INT32_MAX)
        return mx_fail(MX_ERR_UNSUPPORTED, "expected images of fewer than 2^31 pixels, got %s", MX_SHAPE_TEXT(data));
    return a->global_pool ? MX_OK : check_windows(a, data);
}

static mx_status pooling_shape(const mx_shapes *s) {
    const mx_pooling_attrs *a = s->attrs;
    if (a->pool_type == MX_POOLING_LP && (a->p_value < 1 || a->p_value > 3))
        return mx_fail(MX_ERR_ARGUMENT, "lp pooling needs a 'p_value' of 1, 2 or 3");
    mx_shape pooled = s->in[0];
    if (!mx_shape_has_rank(&pooled)) return MX_OK;
    MX_TRY(check_data(a, &pooled));
    for (int i = 0, axis = first_pooled_axis(a); i < pooled.rank - 2; i++, axis++)
        pooled.dims[axis] = pooled_axis(a, i, pooled.dims[axis]).out;
    for (int i = 0; i < s->num_out; i++) MX_TRY(mx_expect_output(s, i, pooled));
    s->in[0].dims[0] = s->out[0].dims[0];
    return MX_OK;
}

static double window_size(const mx_pooling_attrs *a) {
    double size = 1;
    for (int i = 0; i < a->kernel.count; i++) size *= (double)a->kernel.at[i];
    return size;
}

static mx_status pooling_dtype(const mx_types *t) {
    const mx_pooling_attrs *a = t->attrs;
    const bool is_small = !a->global_pool && window_size(a) <= MX_POOL_SMALL_WINDOW;
    if (t->num_out > 1) MX_TRY(mx_expect_output_dtype(t, 1, is_small ? MX_UINT8 : MX_INT32));
    if (a->pool_type == MX_POOLING_MAX) return mx_infer_same_dtype(t);
    return mx_infer_promoted(t, a->pool_type == MX_POOLING_SUM ? MX_INT64 : MX_FLOAT32);
}

/* The gradient of a global pool has one pixel and so no layout; the convolutions before it will want channels-last. */
static bool pooling_wants_channels_last(const mx_call *call) {
    const mx_pooling_attrs *a = call->attrs;
    const bool spreads_pixel = a->global_pool && call->op == &mx_op_backward_sum_pooling;
    return !has_channels_at_end(a) && (spreads_pixel || mx_any_channels_last(call));
}

static int axes_before_pixels(const mx_call *call) { return first_pooled_axis(call->attrs); }

static bool takes_powers(const mx_pooling_attrs *a) { return a->pool_type == MX_POOLING_LP && a->p_value > 1; }

static size_t pooling_workspace(const mx_call *call) {
    return takes_powers(call->attrs) ? mx_tensor_bytes(&call->in[0]) : 0;
}

static mx_status pool_powers(const mx_pool *pool, const mx_call *call, bool cubes) {
    const mx_tensor *in = &call->in[0], *out = &call->out[0];
    mx_tensor powers = *in;
    powers.data = call->workspace;
    if (call->ctx.type == MX_GPU) {
        const char *raise = cubes ? "out[0] = in[0] * in[0] * in[0]" : "out[0] = in[0] * in[0]";
        MX_TRY(mx_gpu_map(call, &(mx_map_args){raise, in->dtype, 1, 1, in, &powers, {{0, 0}}}));
        MX_TRY(mx_pool_run(call, MX_POOL_PASS_SUM, pool, out, &powers, NULL));
        return mx_gpu_map(
            call, &(mx_map_args){
                      cubes ? "out[0] = cbrt(in[0])" : "out[0] = sqrt(in[0])", in->dtype, 1, 1, out, out, {{0, 0}}});
    }
    mx_formula_apply(&mx_formula_square, &powers, in, NULL);
    if (cubes) mx_formula_apply(&mx_formula_mul, &powers, &powers, in);
    MX_TRY(mx_pool_run(call, MX_POOL_PASS_SUM, pool, out, &powers, NULL));
    mx_formula_apply(cubes ? &mx_formula_cbrt : &mx_formula_sqrt, out, out, NULL);
    return MX_OK;
}

/* The first version treats padding as zeros, and always divides by the whole kernel. */
static bool is_v1(const mx_op *op) { return op->schema == v1_schema; }

static mx_status pooling_kernel(const mx_call *call) {
    const mx_pooling_attrs *a = call->attrs;
    mx_pool pool = geometry_of(a, &call->in[0]);
    pool.pads_max_with_zero = is_v1(call->op);
    if (is_v1(call->op) && a->pool_type == MX_POOLING_AVG) pool.divisor = MX_POOL_BY_KERNEL;
    if (a->pool_type == MX_POOLING_MAX)
        return mx_pool_run(call, MX_POOL_PASS_MAX, &pool, &call->out[0], &call->in[0], &call->out[1]);
    if (takes_powers(a)) return pool_powers(&pool, call, a->p_value == 3);
    return mx_pool_run(call, MX_POOL_PASS_SUM, &pool, &call->out[0], &call->in[0], NULL);
}

static void pooling_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    mx_pooling_attrs a = *(const mx_pooling_attrs *)g->attrs;
    const mx_value x = g->in[0], y = g->out[0];
    mx_value dy = g->dy[0];
    if (a.pool_type == MX_POOLING_MAX) {
        dx[0] = MX_APPLY(builder, backward_max_pooling, &a, dy, g->out[1], x);
        return;
    }
    const bool powers = takes_powers(&a), cubes = a.p_value == 3;
    if (powers) dy = PAIR(div_or_zero, dy, cubes ? SQUARE(y) : y);
    if (is_v1(g->op) && a.pool_type == MX_POOLING_AVG && !a.global_pool) {
        dy = TIMES(dy, 1 / window_size(&a));
        a.pool_type = MX_POOLING_SUM;
    }
    if (a.pool_type == MX_POOLING_LP) a.pool_type = MX_POOLING_SUM;
    dx[0] = MX_APPLY(builder, cast_like, NULL, MX_APPLY(builder, backward_sum_pooling, &a, dy, x), x);
    if (powers) dx[0] = MUL(dx[0], cubes ? SQUARE(x) : x);
}

#define WINDOWED                                                                                    \
    .family = "nn", .gpu_dtypes = MX_FLOATS, .layout_inputs = MX_EVERY, .layout_outputs = MX_EVERY, \
    .wants_channels_last = pooling_wants_channels_last, .independent_axes = axes_before_pixels
#define POOLS                                                                                                          \
    WINDOWED, MX_PROMOTES, .inputs = {"data"}, .outputs = {"output", "choices"}, .num_outputs = pooling_outputs,       \
                           .num_visible = mx_just_one, .optional_outputs = MX_AT(1), .raw_outputs = MX_AT(1),          \
                           .infer_shape = pooling_shape, .infer_dtype = pooling_dtype, .workspace = pooling_workspace, \
                           MX_ON_ANY_DEVICE(pooling_kernel), .gpu_workspace = pooling_workspace, .grad = pooling_grad

MX_OP(pooling) = {
    .name = "Pooling",
    .doc = "Reduces each window of one, two or three axes to its maximum, average, sum or p-norm.",
    MX_SCHEMA(mx_pooling_attrs, mx_pooling_schema),
    POOLS,
};

MX_OP(pooling_v1) = {
    .name = "Pooling_v1",
    .doc = "Pooling as MXNet first had it: padding counts as zeros, and an average is over the whole kernel.",
    MX_SCHEMA(mx_pooling_attrs, v1_schema),
    POOLS,
};

/* The three operators below are linear, and each is the transpose of another. */
#define PART_OF_GRADIENT WINDOWED, .flags = MX_OP_INTERNAL, MX_SCHEMA(mx_pooling_attrs, mx_pooling_schema)

static mx_status backward_sum_kernel(const mx_call *call) {
    const mx_pool pool = geometry_of(call->attrs, &call->out[0]);
    return mx_pool_run(call, MX_POOL_PASS_SUM_BACKWARD, &pool, &call->in[0], &call->out[0], NULL);
}

static void backward_sum_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = MX_APPLY(builder, pooling, g->attrs, g->dy[0]);
}

MX_OP(backward_sum_pooling) = {
    .name = "_backward_sum_pooling",
    .doc = "Shares each window's gradient among its elements.",
    PART_OF_GRADIENT,
    .inputs = {"grad", "like"},
    .shape_inputs = MX_AT(1),
    .infer_shape = mx_infer_shape_of_last,
    MX_ON_ANY_DEVICE(backward_sum_kernel),
    .grad = backward_sum_grad,
};

static mx_status pick_kernel(const mx_call *call) {
    const mx_pool pool = geometry_of(call->attrs, &call->in[0]);
    return mx_pool_run(call, MX_POOL_PASS_PICK, &pool, &call->out[0], &call->in[0], &call->in[1]);
}

static void pick_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = MX_APPLY(builder, backward_max_pooling, g->attrs, g->dy[0], g->in[1], g->in[0]);
}

MX_OP(pick_pooled) = {
    .name = "_pick_pooled",
    .doc = "The element of each window that max pooling chose.",
    PART_OF_GRADIENT,
    .inputs = {"data", "choices"},
    .raw_inputs = MX_AT(1),
    .infer_shape = mx_infer_shape_of_last,
    MX_ON_ANY_DEVICE(pick_kernel),
    .grad = pick_grad,
};

static mx_status backward_max_kernel(const mx_call *call) {
    const mx_pool pool = geometry_of(call->attrs, &call->out[0]);
    return mx_pool_run(call, MX_POOL_PASS_MAX_BACKWARD, &pool, &call->in[0], &call->out[0], &call->in[1]);
}

static void backward_max_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = MX_APPLY(builder, pick_pooled, g->attrs, g->dy[0], g->in[1]);
}

MX_OP(backward_max_pooling) = {
    .name = "_backward_max_pooling",
    .doc = "Gives each window's gradient to the element that was chosen.",
    PART_OF_GRADIENT,
    .inputs = {"grad", "choices", "like"},
    .shape_inputs = MX_AT(2),
    .raw_inputs = MX_AT(1),
    .infer_shape = mx_infer_shape_of_last,
    MX_ON_ANY_DEVICE(backward_max_kernel),
    .grad = backward_max_grad,
};
