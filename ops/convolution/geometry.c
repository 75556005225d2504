/* From attributes and shapes to sizes: inference, and the description that kernels take. */
#include "ops/convolution/convolution.h"
#include "ops/gpu/task.h"

static int64_t item(const mx_ints *tuple, int i, int64_t preset) { return tuple->count ? tuple->at[i] : preset; }

static int channel_axis(const mx_conv_attrs *a) { return mx_conv_is_nhwc(a) ? (int)a->kernel.count + 1 : 1; }
static int spatial_axis(const mx_conv_attrs *a, int i) { return i + (mx_conv_is_nhwc(a) ? 1 : 2); }

/* The span of the dilated kernel. */
static int64_t reach(const mx_conv_attrs *a, int i) { return (a->kernel.at[i] - 1) * item(&a->dilate, i, 1) + 1; }

/* Old files give all zeros for none. */
static bool has_target(const mx_conv_attrs *a) {
    for (int i = 0; i < a->target_shape.count; i++)
        if (a->target_shape.at[i]) return true;
    return false;
}

static mx_status check_length(const mx_conv_attrs *a, const char *name, const mx_ints *tuple) {
    if (tuple->count == 0 || tuple->count == a->kernel.count) return MX_OK;
    return mx_fail(MX_ERR_ARGUMENT, "expected as many items in '%s' as in 'kernel', %" PRId64 ", got %" PRId64, name,
                   a->kernel.count, tuple->count);
}

static mx_status check_attrs(const mx_conv_attrs *a) {
    const int64_t rank = a->kernel.count;
    if (rank < 1 || rank > MX_CONV_AXES)
        return mx_fail(MX_ERR_ARGUMENT, "expected 1 to %d items in 'kernel', got %" PRId64, MX_CONV_AXES, rank);
    MX_TRY(check_length(a, "stride", &a->stride));
    MX_TRY(check_length(a, "dilate", &a->dilate));
    MX_TRY(check_length(a, "pad", &a->pad));
    MX_TRY(check_length(a, "adj", &a->adj));
    if (has_target(a)) MX_TRY(check_length(a, "target_shape", &a->target_shape));
    const int layout_rank = ((int)a->layout - MX_LAYOUT_NCW) % MX_CONV_AXES + 1;
    if (a->layout != MX_LAYOUT_NONE && layout_rank != rank)
        return mx_fail(MX_ERR_ARGUMENT, "expected a 'layout' for the kernel's %" PRId64 " dimensions, got one for %d",
                       rank, layout_rank);
    if (a->num_filter % a->num_group)
        return mx_fail(MX_ERR_ARGUMENT, "'num_filter', %" PRId64 ", is not a multiple of 'num_group', %" PRId64,
                       a->num_filter, a->num_group);
    return MX_OK;
}

static mx_status convolved_length(const mx_conv_attrs *a, const mx_shape *data, int i, int64_t *length) {
    const int64_t padded = data->dims[spatial_axis(a, i)] + 2 * item(&a->pad, i, 0);
    if (padded < reach(a, i))
        return mx_fail(MX_ERR_SHAPE,
                       "the kernel spans %" PRId64 " along axis %d, but 'data' of shape %s has %" PRId64
                       " there with its padding",
                       reach(a, i), spatial_axis(a, i), MX_SHAPE_TEXT(data), padded);
    *length = (padded - reach(a, i)) / item(&a->stride, i, 1) + 1;
    return MX_OK;
}

/* What a deconvolution cuts off each end, and then gives back to the far one. */
typedef struct margins {
    int64_t pad, adj;
} margins;

static int64_t uncut_length(const mx_conv_attrs *a, int i, int64_t in) {
    return (in - 1) * item(&a->stride, i, 1) + reach(a, i);
}

static margins margins_of(const mx_conv_attrs *a, int i, int64_t in) {
    if (!has_target(a)) return (margins){item(&a->pad, i, 0), item(&a->adj, i, 0)};
    const int64_t excess = uncut_length(a, i, in) - a->target_shape.at[i];
    return (margins){excess < 0 ? -1 : (excess + 1) / 2, excess % 2};
}

static mx_status deconvolved_length(const mx_conv_attrs *a, const mx_shape *data, int i, int64_t *length) {
    const int axis = spatial_axis(a, i);
    const int64_t in = data->dims[axis], stride = item(&a->stride, i, 1);
    if (in == 0 || in > MX_MAX_ELEMENTS / stride)
        return mx_fail(MX_ERR_SHAPE, "cannot spread axis %d of %s by a stride of %" PRId64, axis, MX_SHAPE_TEXT(data),
                       stride);
    const int64_t uncut = uncut_length(a, i, in);
    const margins m = margins_of(a, i, in);
    if (m.pad < 0)
        return mx_fail(MX_ERR_SHAPE, "expected a 'target_shape' of at most %" PRId64 " along axis %d, got %" PRId64,
                       uncut, axis, a->target_shape.at[i]);
    if (m.adj >= stride)
        return mx_fail(MX_ERR_ARGUMENT, "expected 'adj' below the stride, %" PRId64 ", got %" PRId64 "%s", stride,
                       m.adj, has_target(a) ? " from 'target_shape'" : "");
    *length = uncut - 2 * m.pad + m.adj;
    if (*length >= 0) return MX_OK;
    return mx_fail(MX_ERR_SHAPE, "a 'pad' of %" PRId64 " leaves nothing of the %" PRId64 " results along axis %d",
                   m.pad, uncut, axis);
}

static mx_status infer_weight(const mx_shapes *s, const mx_conv_attrs *a, bool is_transposed) {
    mx_shape *data = &s->in[0], weight = mx_shape_of_rank(data->rank);
    const int axis = channel_axis(a);
    const int64_t channels = data->dims[axis];
    if (channels != MX_UNKNOWN && channels % a->num_group)
        return mx_fail(MX_ERR_SHAPE, "the %" PRId64 " channels of 'data' do not split into %" PRId64 " groups",
                       channels, a->num_group);
    const int64_t grouped = is_transposed ? a->num_filter : channels;
    weight.dims[0] = is_transposed ? channels : a->num_filter;
    weight.dims[axis] = grouped == MX_UNKNOWN ? MX_UNKNOWN : grouped / a->num_group;
    for (int i = 0; i < a->kernel.count; i++) weight.dims[spatial_axis(a, i)] = a->kernel.at[i];
    if (mx_expect_input(s, 1, weight) != MX_OK) {
        mx_error_append(", for 'data' of shape %s", MX_SHAPE_TEXT(data));
        return MX_ERR_SHAPE;
    }
    MX_TRY(mx_shape_check_size(&s->in[1]));
    const int64_t known = s->in[1].dims[is_transposed ? 0 : axis], groups = is_transposed ? 1 : a->num_group;
    if (known != MX_UNKNOWN && known <= MX_MAX_ELEMENTS / groups) data->dims[axis] = known * groups;
    return MX_OK;
}

mx_status mx_conv_infer(const mx_shapes *s, const mx_conv_attrs *a, bool is_transposed) {
    MX_TRY(check_attrs(a));
    const int rank = (int)a->kernel.count + 2;
    mx_shape *data = &s->in[0], y = mx_shape_of_rank(rank);
    if (mx_shape_has_rank(data) && data->rank != rank)
        return mx_fail(MX_ERR_SHAPE, "expected 'data' of %d dimensions for a kernel of %d, got shape %s", rank,
                       rank - 2, MX_SHAPE_TEXT(data));
    MX_TRY(mx_expect_input(s, 0, y));
    MX_TRY(infer_weight(s, a, is_transposed));
    y.dims[0] = data->dims[0];
    y.dims[channel_axis(a)] = a->num_filter;
    for (int i = 0; i < a->kernel.count; i++)
        if (data->dims[spatial_axis(a, i)] != MX_UNKNOWN)
            MX_TRY((is_transposed ? deconvolved_length : convolved_length)(a, data, i, &y.dims[spatial_axis(a, i)]));
    MX_TRY(mx_expect_output(s, 0, y));
    data->dims[0] = s->out[0].dims[0];
    for (int i = 0; i < a->kernel.count && !is_transposed; i++) {
        const int64_t out = s->out[0].dims[spatial_axis(a, i)], in = out + reach(a, i) - 1 - 2 * item(&a->pad, i, 0);
        if (item(&a->stride, i, 1) == 1 && out > 0 && in >= 0) data->dims[spatial_axis(a, i)] = in;
    }
    return MX_OK;
}

mx_conv mx_conv_describe(const mx_conv_attrs *a, bool is_transposed, const mx_bilinear_call *tensors) {
    const mx_tensor *x = is_transposed ? tensors->y : tensors->a, *y = is_transposed ? tensors->a : tensors->y;
    const bool makes_y = (tensors->computes == MX_BILINEAR_Y) != is_transposed;
    mx_conv conv = {
        .pass = tensors->computes == MX_BILINEAR_B ? MX_CONV_WEIGHT_GRAD
                : makes_y                          ? MX_CONV_FORWARD
                                                   : MX_CONV_DATA_GRAD,
        .dtype = tensors->b->dtype,
        .batch = x->shape.dims[0],
        .groups = a->num_group,
        .in_channels = x->shape.dims[channel_axis(a)],
        .out_channels = y->shape.dims[channel_axis(a)],
        .weights_last = mx_conv_is_nhwc(a),
        .x = x->data,
        .w = tensors->b->data,
        .y = y->data,
    };
    const int absent = MX_CONV_AXES - (int)a->kernel.count;
    for (int i = 0; i < absent; i++) conv.axes[i] = (mx_conv_axis){1, 1, 1, 1, 1, 0};
    for (int i = 0; i < a->kernel.count; i++) {
        const int64_t out = y->shape.dims[spatial_axis(a, i)];
        conv.axes[absent + i] = (mx_conv_axis){.in = x->shape.dims[spatial_axis(a, i)],
                                               .out = out,
                                               .kernel = a->kernel.at[i],
                                               .stride = item(&a->stride, i, 1),
                                               .dilate = item(&a->dilate, i, 1),
                                               .pad = margins_of(a, i, out).pad};
    }
    return conv;
}

static bool comes_channels_first(const mx_conv_attrs *a) { return a->kernel.count != 2 && !mx_conv_is_nhwc(a); }

static mx_conv transposed(const mx_conv *conv, mx_carver *carver) {
    mx_conv t = *conv;
    t.x = mx_carve(carver, mx_conv_in_pixels(conv) * conv->in_channels, mx_dtype_size(conv->dtype));
    t.y = mx_carve(carver, mx_conv_out_pixels(conv) * conv->out_channels, mx_dtype_size(conv->dtype));
    return t;
}

size_t mx_conv_call_workspace(const mx_call *call, const mx_conv *conv) {
    if (call->ctx.type == MX_GPU) return mx_gpu_conv_workspace(conv);
    const mx_conv_attrs *attrs = call->attrs;
    mx_carver carver = {0};
    if (comes_channels_first(attrs)) transposed(conv, &carver);
    mx_carve(&carver, 1, mx_conv_workspace(conv));
    return carver.used;
}

mx_status mx_conv_call_run(const mx_call *call, const mx_conv *conv) {
    const mx_conv_attrs *attrs = call->attrs;
    if (call->ctx.type == MX_GPU) return mx_gpu_conv(call, conv, comes_channels_first(attrs));
    char *workspace = call->workspace;
    if (!comes_channels_first(attrs) || !workspace) return mx_conv_run(conv, workspace);
    mx_carver carver = {.base = workspace};
    mx_conv t = transposed(conv, &carver);
    /* A residual is channels-first too, so it is added after the turn back. */
    mx_epilogue late = {0};
    if (conv->epilogue.residual) {
        late = conv->epilogue;
        late.bias = NULL;
        t.epilogue = (mx_epilogue){.bias = conv->epilogue.bias};
    }
    const int64_t in = MX_CONV_PRODUCT(conv, in), out = MX_CONV_PRODUCT(conv, out);
    const mx_dtype dtype = conv->dtype;
    const bool makes_x = conv->pass == MX_CONV_DATA_GRAD, makes_y = conv->pass == MX_CONV_FORWARD;
    if (!makes_x) mx_transpose(t.x, conv->x, t.batch, t.in_channels, in, dtype);
    if (!makes_y) mx_transpose(t.y, conv->y, t.batch, t.out_channels, out, dtype);
    MX_TRY(mx_conv_run(&t, workspace + carver.used));
    if (makes_x) mx_transpose(conv->x, t.x, t.batch, in, t.in_channels, dtype);
    if (makes_y) mx_transpose(conv->y, t.y, t.batch, out, t.out_channels, dtype);
    if (makes_y) mx_epilogue_apply(&late, dtype, conv->y, t.batch * t.out_channels, out, out);
    return MX_OK;
}
