/* Convolution on the CPU: one description of the work, and the methods that can do it. */
#pragma once

#include "ops/cpu/epilogue.h"

enum { MX_CONV_AXES = 3 };

/* Which of y = x * w is computed. The gradients put dy in the place of y. */
typedef enum mx_conv_pass { MX_CONV_FORWARD, MX_CONV_DATA_GRAD, MX_CONV_WEIGHT_GRAD } mx_conv_pass;

/* Output position o reads the inputs at o * stride - pad + t * dilate, for each t below `kernel`. */
typedef struct mx_conv_axis {
    int64_t in, out, kernel, stride, dilate, pad;
} mx_conv_axis;

/* x and y are channels-last. w is (out_channels, in_channels / groups, taps), or with `weights_last` has its last two
 * axes the other way round. Everything before `x` decides the method, and has no padding bytes. */
typedef struct mx_conv {
    mx_conv_pass pass;
    mx_dtype dtype;
    int64_t batch, groups, in_channels, out_channels, weights_last;
    mx_conv_axis axes[MX_CONV_AXES]; /* Depth, height and width. One that is not there has 1 for all but `pad`. */
    void *x, *w, *y;
    bool has_bfloat16_images; /* x, y and a residual, though the dtype is float32. */
    bool is_packed;           /* w is what mx_conv_pack made. */
    mx_epilogue epilogue;     /* For x or y. */
} mx_conv;

/* Which operands of a bfloat16 convolution the kernel reads as they are. The caller widens the rest to float32. */
typedef enum mx_conv_narrowing { MX_CONV_ALL_WIDE, MX_CONV_NARROW_IMAGES, MX_CONV_ALL_NARROW } mx_conv_narrowing;

mx_conv_narrowing mx_conv_narrowing_for(const mx_conv *conv);

static inline mx_dtype mx_conv_image_dtype(const mx_conv *conv) {
    return conv->has_bfloat16_images ? MX_BFLOAT16 : conv->dtype;
}

size_t mx_conv_workspace(const mx_conv *conv);
mx_status mx_conv_run(const mx_conv *conv, char *workspace);

/* Weights that do not change can be put in the method's own form once. That form has this many elements, and suits just
 * this process and this `conv`, which is a forward pass with `is_packed` set. */
int64_t mx_conv_packed_size(const mx_conv *conv);
void mx_conv_pack(const mx_conv *conv, void *packed);

/* The rest is for methods, which never see an empty tensor. */
typedef struct mx_conv_method {
    const char *name;
    bool (*suits)(const mx_conv *conv);
    size_t (*workspace)(const mx_conv *conv); /* Default: none. */
    mx_status (*run)(const mx_conv *conv, char *workspace);
    /* Default: packing is a copy. */
    int64_t (*packed_size)(const mx_conv *conv);
    void (*pack)(const mx_conv *conv, void *packed);
} mx_conv_method;

extern const mx_conv_method mx_conv_pointwise, mx_conv_winograd, mx_conv_direct, mx_conv_depthwise;
extern const mx_conv_method mx_conv_im2col;

const mx_conv_method *mx_conv_method_for(const mx_conv *conv);

/* About how many times as fast as the direct method it is; 0 where it does not apply. */
double mx_conv_winograd_gain(const mx_conv *conv);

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

/* The distances in w between input channels, and between taps. */
static inline int64_t mx_conv_channel_step(const mx_conv *conv) { return conv->weights_last ? 1 : mx_conv_taps(conv); }
static inline int64_t mx_conv_tap_step(const mx_conv *conv) {
    return conv->weights_last ? conv->in_channels / conv->groups : 1;
}

static inline bool mx_conv_axis_is_absent(const mx_conv_axis *axis) {
    return axis->in == 1 && axis->kernel == 1 && axis->pad == 0;
}

/* What the methods that are built on block.h have in common. */
bool mx_conv_suits_blocks(const mx_conv *conv);

/* Applies the epilogue in a pass of its own. */
void mx_conv_finish(const mx_conv *conv);

/* How many threads the arithmetic is worth. A workspace hook and its kernel get the same answer. */
int mx_conv_threads(const mx_conv *conv);
