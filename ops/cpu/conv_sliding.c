/* The commonest depthwise convolution: one filter a channel, three taps wide, with a stride of 1 or 2. It is so little
 * arithmetic that copying the source, as conv_depthwise.c does, would double its time. So it reads the source where it
 * lies, and a tile of adjacent windows loads each of their pixels once. Without a stride, the data gradient is the same
 * with the filters flipped.
 *
 * The last tile of a row, and the last strip of channels, overlap those before them, and write the same values again.
 */
#include <string.h>

#include "ndarray/base/tasks.h"
#include "ops/cpu/block.h"
#include "ops/cpu/conv.h"

enum { WIDTH = 3, TILE_WINDOWS = 4, STRIP_VECTORS = 2, PIECE_TILES = 64 };

typedef struct job {
    const mx_conv *conv;
    mx_conv_axis down, across; /* From the source to the result. */
    const void *source;
    void *result;
    const float *weights, *bias; /* The weights go by strip, then tap, then lane. */
    int64_t pieces;              /* Of a row. Each is a task. */
} job;

/* Offsets count elements. */
typedef struct tile {
    int64_t source, result;         /* Of its first tap and its first window. The first may lie in the padding. */
    int64_t first_row, end_row;     /* The rows of taps that fall inside the image. */
    int64_t first_pixel, end_pixel; /* Likewise, of those that it reads in a row. */
} tile;

#define MX_TEMPLATE "ops/cpu/conv_sliding.inc"
#include "ops/cpu/each_vector.h"

static mx_conv_axis axis_of(const mx_conv *conv, int i) {
    const mx_conv_axis a = conv->axes[i];
    if (conv->pass == MX_CONV_FORWARD) return a;
    return (mx_conv_axis){a.out, a.in, a.kernel, 1, a.dilate, (a.kernel - 1) * a.dilate - a.pad};
}

static bool sliding_suits(const mx_conv *conv) {
    const mx_conv_axis across = axis_of(conv, 2);
    const bool is_unstrided_gradient = conv->pass == MX_CONV_DATA_GRAD && MX_CONV_PRODUCT(conv, stride) == 1;
    return mx_blocks_suit(conv->dtype) && (conv->pass == MX_CONV_FORWARD || is_unstrided_gradient) &&
           conv->groups == conv->in_channels && conv->groups == conv->out_channels &&
           conv->groups >= STRIP_VECTORS * mx_vector_lanes() && mx_conv_axis_is_absent(&conv->axes[0]) &&
           across.kernel == WIDTH && across.dilate == 1 && across.stride <= 2 && across.out >= TILE_WINDOWS;
}

static int64_t strip_width(void) { return STRIP_VECTORS * mx_vector_lanes(); }

static int64_t sliding_packed_bytes(const mx_conv *conv) {
    return mx_round_up(conv->groups, strip_width()) * mx_conv_taps(conv) * (int64_t)sizeof(float);
}

static void sliding_pack(const mx_conv *conv, void *packed) {
    const int64_t taps = mx_conv_taps(conv), width = strip_width();
    float *to = packed;
    for (int64_t strip = 0; strip < conv->groups; strip += width) {
        const int64_t first = mx_min(strip, conv->groups - width);
        for (int64_t i = 0; i < taps; i++) {
            const int64_t tap = conv->pass == MX_CONV_FORWARD ? i : taps - 1 - i;
            for (int64_t c = first; c < first + width; c++)
                *to++ = mx_conv_element(conv->w, conv->dtype, c * taps + tap);
        }
    }
}

static size_t sliding_workspace(const mx_conv *conv) {
    return mx_align_up((conv->is_packed ? 0 : sliding_packed_bytes(conv)) + conv->groups * sizeof(float));
}

static mx_status sliding_run(const mx_conv *conv, char *workspace) {
    const bool is_forward = conv->pass == MX_CONV_FORWARD;
    void *weights = conv->is_packed ? conv->w : workspace;
    float *bias = (float *)(workspace + (conv->is_packed ? 0 : sliding_packed_bytes(conv)));
    if (!conv->is_packed) sliding_pack(conv, weights);
    if (conv->epilogue.bias)
        mx_convert(bias, MX_FLOAT32, conv->epilogue.bias, conv->dtype, conv->groups);
    else
        memset(bias, 0, conv->groups * sizeof(float));
    job j = {
        conv,    axis_of(conv, 1), axis_of(conv, 2), is_forward ? conv->x : conv->y, is_forward ? conv->y : conv->x,
        weights, .bias = bias};
    j.pieces = mx_ceil_div(j.across.out, (int64_t)PIECE_TILES * TILE_WINDOWS);
    mx_parallel_tasks(conv->batch * j.down.out * j.pieces, j.across.out / j.pieces * mx_conv_weight_size(conv) / 4, 1,
                      MX_PICK_VECTOR(convolve_pieces), &j);
    return MX_OK;
}

const mx_conv_method mx_conv_sliding = {.name = "sliding",
                                        .suits = sliding_suits,
                                        .workspace = sliding_workspace,
                                        .run = sliding_run,
                                        .packed_bytes = sliding_packed_bytes,
                                        .pack = sliding_pack};
