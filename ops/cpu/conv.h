/* Convolution on the CPU: one description of the work, and the methods that can do it. */
#pragma once

#include "ndarray/core/scalar.h"
#include "ops/cpu/epilogue.h"

enum { MX_CONV_AXES = 3 };

/* Which of y = x * w is computed. The gradients put dy in the place of y. */
typedef enum mx_conv_pass { MX_CONV_FORWARD, MX_CONV_DATA_GRAD, MX_CONV_WEIGHT_GRAD } mx_conv_pass;

/* Output position o reads the inputs at o * stride - pad + t * dilate, for each t below `kernel`. */
typedef struct mx_conv_axis {
    int64_t in, out, kernel, stride, dilate, pad;
} mx_conv_axis;

/* x and y are channels-last. w is (out_channels, in_channels / groups, taps), or with `weights_last` has its last two
 * axes the other way round. */
typedef struct mx_conv {
    mx_conv_pass pass;
    mx_dtype dtype; /* Of every operand. In bfloat16 the sums are float32, and are rounded once. */
    int64_t batch, groups, in_channels, out_channels;
    mx_conv_axis axes[MX_CONV_AXES]; /* Depth, height and width. One that is not there has 1 for all but `pad`. */
    void *x, *w, *y;
    bool weights_last;
    bool is_packed;       /* w is what mx_conv_pack made. */
    mx_epilogue epilogue; /* For x or y. */
} mx_conv;

/* Whether a method takes this dtype. One always does for float32 and float64. */
bool mx_conv_takes_dtype(const mx_conv *conv);

size_t mx_conv_workspace(const mx_conv *conv);
mx_status mx_conv_run(const mx_conv *conv, char *workspace);

/* Weights that do not change can be put in the method's own form once. That form suits just this process
 * and this `conv`, which is a forward pass with `is_packed` set. */
int64_t mx_conv_packed_bytes(const mx_conv *conv);
void mx_conv_pack(const mx_conv *conv, void *packed);

/* The rest is for methods, which never see an empty tensor. */
typedef struct mx_conv_method {
    const char *name;
    bool (*suits)(const mx_conv *conv);
    size_t (*workspace)(const mx_conv *conv); /* Default: none. */
    mx_status (*run)(const mx_conv *conv, char *workspace);
    /* Default: packing is a copy. */
    int64_t (*packed_bytes)(const mx_conv *conv);
    void (*pack)(const mx_conv *conv, void *packed);
} mx_conv_method;

extern const mx_conv_method mx_conv_pointwise, mx_conv_winograd, mx_conv_sliding, mx_conv_depthwise, mx_conv_direct,
    mx_conv_im2col;

const mx_conv_method *mx_conv_method_for(const mx_conv *conv);

#define MX_CONV_PRODUCT(conv, field) ((conv)->axes[0].field * (conv)->axes[1].field * (conv)->axes[2].field)

static inline int64_t mx_conv_taps(const mx_conv *conv) { return MX_CONV_PRODUCT(conv, kernel); }
static inline int64_t mx_conv_in_pixels(const mx_conv *conv) { return conv->batch * MX_CONV_PRODUCT(conv, in); }
static inline int64_t mx_conv_out_pixels(const mx_conv *conv) { return conv->batch * MX_CONV_PRODUCT(conv, out); }

static inline int64_t mx_conv_weight_size(const mx_conv *conv) {
    return conv->out_channels * (conv->in_channels / conv->groups) * mx_conv_taps(conv);
}

/* By the direct method, whichever one runs. */
static inline double mx_conv_flops(const mx_conv *conv) {
    return 2 * (double)mx_conv_out_pixels(conv) * (double)mx_conv_weight_size(conv);
}

/* The distances in w between groups, between a group's channels of the image that the pass reads and of the one that
 * it writes, and between taps. A weight gradient counts as the forward pass. */
typedef struct mx_filter_layout {
    int64_t group, source, result, tap;
} mx_filter_layout;

static inline mx_filter_layout mx_conv_filter_layout(const mx_conv *conv) {
    const int64_t width = conv->in_channels / conv->groups, taps = mx_conv_taps(conv), filter = width * taps;
    const int64_t channel = conv->weights_last ? 1 : taps;
    const bool is_backward = conv->pass == MX_CONV_DATA_GRAD;
    return (mx_filter_layout){conv->out_channels / conv->groups * filter, is_backward ? filter : channel,
                              is_backward ? channel : filter, conv->weights_last ? width : 1};
}

static inline bool mx_conv_axis_is_absent(const mx_conv_axis *axis) {
    return axis->in == 1 && axis->kernel == 1 && axis->pad == 0;
}

/* Of a float32 or bfloat16 array. */
static inline float mx_conv_element(const void *data, mx_dtype dtype, int64_t at) {
    return dtype == MX_BFLOAT16 ? mx_from_bfloat16(((const uint16_t *)data)[at]) : ((const float *)data)[at];
}

/* Applies the epilogue in a pass of its own. */
void mx_conv_finish(const mx_conv *conv);

/* How many threads the arithmetic is worth. A workspace hook and its kernel get the same answer. */
int mx_conv_threads(const mx_conv *conv);
