/* The plain method: copy the windows of some output pixels into the rows of a matrix, and multiply by the weights. */
#include <string.h>

#include "ops/cpu/conv.h"
#include "ops/cpu/gemm.h"

enum { BLOCK_ELEMENTS = 1 << 17, LEAST_ROWS = 64 };

/* A row holds, group by group, a window in the order of the weights. */
typedef struct windows {
    const mx_conv *conv;
    void *matrix;
    int64_t first_pixel, rows, columns;
} windows;

/* The pixel of x that one tap of a pixel of y reads, or -1 in the padding. */
static int64_t source_pixel(const mx_conv *conv, int64_t pixel, int64_t tap) {
    int64_t source = 0, step = 1;
    for (int i = MX_CONV_AXES - 1; i >= 0; i--) {
        const mx_conv_axis *axis = &conv->axes[i];
        const int64_t at = pixel % axis->out * axis->stride - axis->pad + tap % axis->kernel * axis->dilate;
        if (at < 0 || at >= axis->in) return -1;
        source += at * step;
        step *= axis->in;
        pixel /= axis->out;
        tap /= axis->kernel;
    }
    return source + pixel * step;
}

#define MX_TEMPLATE "ops/cpu/conv_im2col.inc"
#include "ops/cpu/each_real.h"

static windows plan(const mx_conv *conv, mx_carver *carver) {
    windows w = {.conv = conv, .columns = conv->in_channels * mx_conv_taps(conv)};
    w.rows = mx_min(mx_max(BLOCK_ELEMENTS / w.columns, LEAST_ROWS), mx_conv_out_pixels(conv));
    w.matrix = mx_carve(carver, w.columns, w.rows * mx_dtype_size(conv->dtype));
    return w;
}

static size_t im2col_workspace(const mx_conv *conv) {
    mx_carver carver = {0};
    plan(conv, &carver);
    return carver.used;
}

/* The groups are a batch of products. */
static mx_status multiply(const windows *w) {
    const mx_conv *conv = w->conv;
    const int64_t filters = conv->out_channels / conv->groups, depth = w->columns / conv->groups;
    char *y_rows = (char *)conv->y + w->first_pixel * conv->out_channels * mx_dtype_size(conv->dtype);
    mx_gemm_operand x = {w->matrix, w->columns, depth, .transposed = false},
                    y = {y_rows, conv->out_channels, filters, .transposed = false};
    mx_gemm_operand weights = {conv->w, depth, filters * depth, .transposed = false}, result;
    mx_gemm_args g;
    if (conv->pass == MX_CONV_FORWARD) {
        weights.transposed = true;
        g = (mx_gemm_args){.m = w->rows, .n = filters, .k = depth, .a = x, .b = weights};
        result = y;
    } else if (conv->pass == MX_CONV_DATA_GRAD) {
        g = (mx_gemm_args){.m = w->rows, .n = depth, .k = filters, .a = y, .b = weights};
        result = x;
    } else {
        y.transposed = true;
        g = (mx_gemm_args){.m = filters, .n = depth, .k = w->rows, .a = y, .b = x, .beta = w->first_pixel > 0};
        result = weights;
    }
    g.dtype = conv->dtype;
    g.c = (void *)result.data;
    g.ldc = result.ld;
    g.stride_c = result.stride;
    g.alpha = 1;
    g.batches = conv->groups;
    return mx_gemm(&g);
}

static mx_status im2col_run(const mx_conv *conv, char *workspace) {
    windows w = plan(conv, &(mx_carver){.base = workspace});
    const int64_t pixels = mx_conv_out_pixels(conv), in_pixels = mx_conv_in_pixels(conv);
    const bool scatters = conv->pass == MX_CONV_DATA_GRAD;
    if (scatters) memset(conv->x, 0, in_pixels * conv->in_channels * mx_dtype_size(conv->dtype));
    for (; w.first_pixel < pixels; w.first_pixel += w.rows) {
        w.rows = mx_min(w.rows, pixels - w.first_pixel);
        if (scatters) MX_TRY(multiply(&w));
        mx_parallel_ranges(conv->in_channels, w.rows * mx_conv_taps(conv), 16, MX_PICK_REAL(move_channels, conv->dtype),
                           &w);
        if (!scatters) MX_TRY(multiply(&w));
    }
    mx_conv_finish(conv);
    return MX_OK;
}

static bool im2col_suits(const mx_conv *conv) { return true; }

const mx_conv_method mx_conv_im2col = {
    .name = "im2col", .suits = im2col_suits, .workspace = im2col_workspace, .run = im2col_run};
