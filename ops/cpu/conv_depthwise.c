/* The forward pass of a convolution with one filter for each channel. A vector holds channels of one pixel. */
#include "ops/cpu/block.h"
#include "ops/cpu/conv.h"

enum { VECTORS_AT_ONCE = 4 };

typedef struct job {
    const mx_conv *conv;
    const float *weights; /* A row of channels for each tap. */
} job;

/* The taps along one axis that fall inside the image, and the position that tap 0 would read. */
typedef struct reach {
    int64_t first, end, origin;
} reach;

static inline reach reach_of(const mx_conv_axis *axis, int64_t position) {
    reach r = {0, axis->kernel, position * axis->stride - axis->pad};
    while (r.first < r.end && r.origin + r.first * axis->dilate < 0) r.first++;
    while (r.first < r.end && r.origin + (r.end - 1) * axis->dilate >= axis->in) r.end--;
    return r;
}

#define MX_TEMPLATE "ops/cpu/conv_depthwise.inc"
#include "ops/cpu/each_vector.h"

static bool depthwise_suits(const mx_conv *conv) {
    return conv->pass == MX_CONV_FORWARD && mx_blocks_suit(conv->dtype) && !conv->weights_last &&
           conv->groups == conv->in_channels && conv->groups == conv->out_channels &&
           conv->groups % mx_vector_lanes() == 0 && mx_conv_axis_is_absent(&conv->axes[0]);
}

static void depthwise_pack(const mx_conv *conv, void *packed) {
    const int64_t taps = mx_conv_taps(conv);
    mx_block_transpose(packed, conv->groups, conv->w, taps, conv->groups, taps, false);
}

static size_t depthwise_workspace(const mx_conv *conv) {
    return conv->is_packed ? 0 : mx_align_up((size_t)mx_conv_weight_size(conv) * sizeof(float));
}

static mx_status depthwise_run(const mx_conv *conv, char *workspace) {
    if (!conv->is_packed) depthwise_pack(conv, workspace);
    const job j = {conv, conv->is_packed ? conv->w : (void *)workspace};
    mx_parallel_ranges(mx_conv_out_pixels(conv), mx_conv_weight_size(conv) / 4, 1, MX_PICK_VECTOR(convolve_pixels), &j);
    return MX_OK;
}

static int64_t depthwise_packed_size(const mx_conv *conv) { return mx_conv_weight_size(conv); }

const mx_conv_method mx_conv_depthwise = {.name = "depthwise",
                                          .suits = depthwise_suits,
                                          .workspace = depthwise_workspace,
                                          .run = depthwise_run,
                                          .packed_size = depthwise_packed_size,
                                          .pack = depthwise_pack};
