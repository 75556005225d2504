/* The windows of a convolution, a chunk at a time: what the direct and depthwise methods share.
 *
 * A pass reads a source image and writes a result: x and y, or dy and dx for the data gradient. A thread copies the
 * part of the source that a chunk of windows reads, with its padding, into a small buffer. The im2col matrix is never
 * built: its element (window, tap) is at the window's offset plus the tap's in that copy.
 *
 * With a stride, the data gradient is a polyphase decomposition. The pixels of dx fall into phases by their position
 * modulo the stride, and each phase is a convolution of stride 1 by the taps that can reach it. */
#pragma once

#include "ops/cpu/conv.h"

enum { MX_WINDOW_AXES = 1 + MX_CONV_AXES }; /* The batch comes first. */

/* Window w of a phase makes position w * phases + phase of the result, from the source around w * step. */
typedef struct mx_window_axis {
    mx_conv_axis conv;
    int64_t source_length, result_length;
    int64_t windows, phases, step;
    int64_t first, span; /* What the taps read, relative to w * step. */
    int64_t box;         /* The windows of a chunk. */
    /* Taps that are far apart share no pixels, so the copy has `box` positions for each tap, and not the gaps. */
    bool is_unfolded;
    int64_t copy_ld, source_ld, result_ld; /* In pixels. */
} mx_window_axis;

typedef struct mx_windows {
    const mx_conv *conv;
    const char *source;
    char *result;
    int64_t channels, filters; /* Of the source and the result. */
    mx_window_axis axes[MX_WINDOW_AXES];
    bool is_in_place; /* The windows lie inside the source, which serves as the copy. Set before cutting. */
    int64_t phases, chunks;
    int64_t chunk_windows, copy_pixels; /* At most. */
    /* In the workspace. The taps are listed phase by phase, each with its place in a filter and its pixel in a window.
     */
    int32_t *phase_starts, *tap_indices, *tap_pixels;
} mx_windows;

/* Without the chunks, which mx_windows_cut then makes, of about `wanted` windows each. */
mx_windows mx_windows_of(const mx_conv *conv);
void mx_windows_cut(mx_windows *w, int64_t wanted, mx_carver *carver);
void mx_windows_list_taps(const mx_windows *w);

/* Of one phase, over the whole batch. */
static inline int64_t mx_windows_count(const mx_windows *w) {
    return w->axes[0].windows * w->axes[1].windows * w->axes[2].windows * w->axes[3].windows;
}

/* Whether 32 bits hold the offsets within a chunk of up to `most` windows, if a pixel of the copy has `pixel_ld`
 * elements. */
bool mx_windows_fit(mx_windows w, int64_t most, int64_t pixel_ld);

typedef struct mx_chunk {
    int64_t start[MX_WINDOW_AXES], count[MX_WINDOW_AXES]; /* In windows. */
    int64_t source_pixel, result_pixel;                   /* Of its first window, ignoring any padding. */
} mx_chunk;

mx_chunk mx_chunk_at(const mx_windows *w, int64_t index);

/* Runs of pixels that hold what a chunk reads and writes, for prefetching. Either is empty if it would hold much else.
 */
typedef struct mx_pixel_run {
    int64_t first, count;
} mx_pixel_run;

mx_pixel_run mx_chunk_source(const mx_windows *w, const mx_chunk *chunk);
mx_pixel_run mx_chunk_result(const mx_windows *w, const mx_chunk *chunk);

/* How a method wants its copy. `move` fills `count` adjacent pixels, from pixels of the source that are `step` apart.
 */
typedef struct mx_chunk_copy {
    char *data;
    int64_t pixel_bytes;
    void (*move)(void *context, char *to, int64_t pixel, int64_t step, int64_t count);
    void *context;
} mx_chunk_copy;

void mx_chunk_load(const mx_windows *w, const mx_chunk *chunk, const mx_chunk_copy *copy);

/* Lists where the windows of a phase start in the copy, and where their results go, in elements from the chunk's first.
 * Gives their number. */
int64_t mx_chunk_list(const mx_windows *w, const mx_chunk *chunk, int64_t phase, int64_t pixel_ld, int32_t *windows,
                      int32_t *results);
