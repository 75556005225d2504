/* Convolution by oneDNN, in float32 or bfloat16. */
#include "ops/cpu/conv.h"

/* The innermost run of terms that a pass sums over: a group's channels, or for a weight gradient a row of pixels. */
static int64_t inner_size(const mx_conv *conv) {
    if (conv->pass == MX_CONV_WEIGHT_GRAD) return conv->axes[MX_CONV_AXES - 1].out;
    return (conv->pass == MX_CONV_FORWARD ? conv->in_channels : conv->out_channels) / conv->groups;
}

/* In bfloat16, oneDNN gives wrong results for some odd inner sizes (see gemm_onednn.c), some dilations, and some 3-D
 * weight gradients. */
bool mx_onednn_is_trusted_with_conv(const mx_conv *conv) {
    if (conv->dtype != MX_BFLOAT16) return true;
    if (conv->pass == MX_CONV_WEIGHT_GRAD && !mx_conv_axis_is_absent(&conv->axes[0])) return false;
    return inner_size(conv) % 2 == 0 && MX_CONV_PRODUCT(conv, dilate) == 1;
}

#ifdef MX_HAVE_ONEDNN

#include "ops/cpu/libraries.h"
#include "ops/cpu/onednn.h"

enum { KEY_BYTES = offsetof(mx_conv, x) };
_Static_assert((int)KEY_BYTES <= MX_DNNL_KEY_BYTES, "the cache must hold a whole key");

/* A depth of 1 is left out, as some kernels take only two dimensions. */
static int first_axis(const mx_conv *conv) { return mx_conv_axis_is_absent(&conv->axes[0]); }

static dnnl_status_t describe_image(dnnl_memory_desc_t *d, const mx_conv *conv, bool is_output) {
    dnnl_dims_t dims = {conv->batch, is_output ? conv->out_channels : conv->in_channels};
    int rank = 2;
    for (int i = first_axis(conv); i < MX_CONV_AXES; i++)
        dims[rank++] = is_output ? conv->axes[i].out : conv->axes[i].in;
    return mx_dnnl_describe_tagged(d, rank, dims, mx_dnnl_type(conv->dtype), rank == 4 ? dnnl_nhwc : dnnl_ndhwc);
}

static dnnl_status_t describe_weights(mx_dnnl_plan *plan, const mx_conv *conv) {
    const dnnl_data_type_t type = mx_dnnl_type(conv->dtype);
    const int64_t filters = conv->out_channels / conv->groups, width = conv->in_channels / conv->groups;
    const int64_t filter_size = width * mx_conv_taps(conv);
    dnnl_dims_t dims = {conv->groups, filters, width};
    dnnl_dims_t strides = {filters * filter_size, filter_size, mx_conv_channel_step(conv)};
    const int rank = 3 + MX_CONV_AXES - first_axis(conv), skipped = conv->groups == 1;
    int64_t step = mx_conv_tap_step(conv);
    for (int at = rank - 1, i = MX_CONV_AXES - 1; at >= 3; at--, i--) {
        dims[at] = conv->axes[i].kernel;
        strides[at] = step;
        step *= dims[at];
    }
    MX_DNNL_TRY(
        mx_dnnl_describe_strided(&plan->given[MX_DNNL_W], rank - skipped, dims + skipped, type, strides + skipped));
    MX_DNNL_TRY(mx_dnnl_describe_tagged(&plan->any_w, rank - skipped, dims + skipped, type, dnnl_format_tag_any));
    return mx_dnnl_describe_tagged(&plan->given[MX_DNNL_BIAS], 1, (dnnl_dims_t){conv->out_channels}, type, dnnl_x);
}

typedef struct window {
    dnnl_dims_t strides, gaps, before, after;
} window;

static window window_of(const mx_conv *conv) {
    window w = {0};
    for (int i = first_axis(conv), at = 0; i < MX_CONV_AXES; i++, at++) {
        w.strides[at] = conv->axes[i].stride;
        w.gaps[at] = conv->axes[i].dilate - 1;
        w.before[at] = w.after[at] = conv->axes[i].pad;
    }
    return w;
}

/* A gradient is planned beside the `forward` pass. */
static dnnl_status_t plan_pass(mx_dnnl_plan *plan, const mx_conv *conv, const_dnnl_primitive_desc_t forward,
                               dnnl_engine_t engine, const_dnnl_primitive_attr_t attr) {
    const mx_dnnl_view x = MX_DNNL_VIEW(plan->given[MX_DNNL_X]), y = MX_DNNL_VIEW(plan->given[MX_DNNL_Y]);
    const mx_dnnl_view w = MX_DNNL_VIEW(plan->any_w), bias = MX_DNNL_VIEW(plan->given[MX_DNNL_BIAS]);
    const dnnl_alg_kind_t direct = dnnl_convolution_direct;
    const window v = window_of(conv);
    dnnl_primitive_desc_t *made = &plan->primitive;
#define WINDOW v.strides, v.gaps, v.before, v.after
#if DNNL_VERSION_MAJOR >= 3
    if (!forward)
        return dnnl_convolution_forward_primitive_desc_create(made, engine, dnnl_forward_training, direct, x, w, bias,
                                                              y, WINDOW, attr);
    if (conv->pass == MX_CONV_DATA_GRAD)
        return dnnl_convolution_backward_data_primitive_desc_create(made, engine, direct, x, w, y, WINDOW, forward,
                                                                    attr);
    return dnnl_convolution_backward_weights_primitive_desc_create(made, engine, direct, x, w, NULL, y, WINDOW, forward,
                                                                   attr);
#else
    dnnl_convolution_desc_t d;
    if (!forward)
        MX_DNNL_TRY(
            dnnl_dilated_convolution_forward_desc_init(&d, dnnl_forward_training, direct, x, w, bias, y, WINDOW));
    else if (conv->pass == MX_CONV_DATA_GRAD)
        MX_DNNL_TRY(dnnl_dilated_convolution_backward_data_desc_init(&d, direct, x, w, y, WINDOW));
    else
        MX_DNNL_TRY(dnnl_dilated_convolution_backward_weights_desc_init(&d, direct, x, w, NULL, y, WINDOW));
    return dnnl_primitive_desc_create(made, &d, attr, engine, forward);
#endif
}

static dnnl_status_t plan_conv(mx_dnnl_plan *plan, const void *key, dnnl_engine_t engine, dnnl_primitive_attr_t attr) {
    const mx_conv *conv = key;
    MX_DNNL_TRY(describe_image(&plan->given[MX_DNNL_X], conv, false));
    MX_DNNL_TRY(describe_image(&plan->given[MX_DNNL_Y], conv, true));
    MX_DNNL_TRY(describe_weights(plan, conv));
    MX_DNNL_TRY(plan_pass(plan, conv, NULL, engine, attr));
    if (conv->pass == MX_CONV_FORWARD) return dnnl_success;
    dnnl_primitive_desc_t forward = plan->primitive;
    plan->primitive = NULL;
    const dnnl_status_t status = plan_pass(plan, conv, forward, engine, attr);
    dnnl_primitive_desc_destroy(forward);
    return status;
}

static mx_dnnl_work work_of(const mx_conv *conv) {
    const bool makes_y = conv->pass == MX_CONV_FORWARD;
    return (mx_dnnl_work){plan_conv,
                          conv,
                          KEY_BYTES,
                          mx_conv_threads(conv),
                          {conv->pass == MX_CONV_DATA_GRAD ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC,
                           conv->pass == MX_CONV_WEIGHT_GRAD ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS,
                           makes_y ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST, makes_y ? DNNL_ARG_BIAS : 0},
                          {conv->x, conv->w, conv->y, (void *)conv->epilogue.bias}};
}

/* oneDNN's kernels expect every window to touch the image. */
static bool is_ordinary(const mx_conv *conv) {
    for (const mx_conv_axis *axis = conv->axes; axis < conv->axes + MX_CONV_AXES; axis++) {
        const int64_t reach = (axis->kernel - 1) * axis->dilate;
        if (axis->pad > reach || axis->dilate > axis->in || axis->stride > axis->in) return false;
    }
    const int64_t x = mx_conv_in_pixels(conv) * conv->in_channels, y = mx_conv_out_pixels(conv) * conv->out_channels;
    return mx_dnnl_can_address((double)mx_max(mx_max(x, y), mx_conv_weight_size(conv)));
}

static bool onednn_suits(const mx_conv *conv) {
    const mx_dnnl_work work = work_of(conv);
    return conv->dtype != MX_FLOAT64 && is_ordinary(conv) && mx_onednn_is_trusted_with_conv(conv) &&
           mx_dnnl_takes(&work);
}

static size_t onednn_workspace(const mx_conv *conv) {
    const mx_dnnl_work work = work_of(conv);
    return mx_dnnl_workspace(&work);
}

static mx_status onednn_run(const mx_conv *conv, char *workspace) {
    const mx_dnnl_work work = work_of(conv);
    MX_TRY(mx_dnnl_run(&work, workspace));
    mx_conv left = *conv; /* oneDNN's own ReLU would turn NaN into 0. */
    if (work.roles[MX_DNNL_BIAS]) left.epilogue.bias = NULL;
    mx_conv_finish(&left);
    return MX_OK;
}

const mx_conv_method mx_conv_onednn = {
    .name = "oneDNN", .suits = onednn_suits, .workspace = onednn_workspace, .run = onednn_run};

#else

static bool suits_nothing(const mx_conv *conv) { return false; }

const mx_conv_method mx_conv_onednn = {.name = "oneDNN", .suits = suits_nothing};

#endif
