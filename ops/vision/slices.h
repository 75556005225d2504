/* Threads for gradients that scatter into images. Each thread has channels of its own, so no sum is shared and the
 * result does not depend on the team. */
#pragma once

#include "ops/core/op.h"

typedef struct mx_channel_slice {
    int64_t image, begin, end;
} mx_channel_slice;

typedef struct mx_slice_loop {
    int64_t images, channels;
    void (*body)(const void *context, mx_channel_slice slice);
    const void *context;
} mx_slice_loop;

static inline void mx_run_slices(const void *context, int64_t begin, int64_t end) {
    const mx_slice_loop *loop = context;
    for (int64_t image = begin / loop->channels; image * loop->channels < end; image++) {
        const int64_t first = image * loop->channels;
        loop->body(loop->context,
                   (mx_channel_slice){image, mx_max(0, begin - first), mx_min(loop->channels, end - first)});
    }
}

/* One channel of one image costs about `cost`. */
static inline void mx_parallel_slices(mx_slice_loop loop, int64_t cost) {
    mx_parallel_ranges(loop.images * loop.channels, cost, 16, mx_run_slices, &loop);
}

/* For `wants_channels_last`, where the kernel's vectors run along the channels. */
static inline bool mx_always_channels_last(const mx_call *call) { return true; }
