/* Depthwise convolution, and groups that are too narrow for a matrix product. A vector holds adjacent channels of one
 * pixel of the result, and is multiplied lane by lane.
 *
 * As a chunk is copied (conv_windows.h), each channel of the source is moved into the lanes of the results that read
 * it. A pixel of the copy has one such row for each channel of a group. Any group is then a depthwise convolution,
 * whose terms are its taps times those rows. No lane meets another group's values, so a NaN stays in its own. */
#include <string.h>

#include "ndarray/base/tasks.h"
#include "ops/cpu/block.h"
#include "ops/cpu/conv_windows.h"

enum {
    STRIP_VECTORS = 2, /* A tile is a strip of channels, by some windows or some terms. */
    TILE_WINDOWS = 6,
    TILE_TERMS = 5,
    SUMMED_WINDOWS = 64, /* By one tile of a weight gradient, so that the next finds them in the first cache. */
    BLOCK_FLOATS = 64,   /* About how much of each pixel a task copies. */
    COPY_FLOATS = 24 << 10,
    LEAST_WINDOWS = 96,
    WIDEST_GROUP = 16,
    TASKS_PER_THREAD = 4
};

typedef struct plan {
    mx_windows w;
    int64_t group_channels, group_filters; /* Of the source and the result. */
    int64_t strip, block, blocks;          /* A task takes one block of the result's channels, of whole strips. */
    int64_t padded_filters, terms, pixel_ld;
    int64_t shares; /* Of the chunks. For the weight gradient, each has a sum of its own. */
    /* In the workspace. */
    int32_t *term_offsets;  /* In a window of the copy. */
    int32_t *first_channel; /* Of the source, for each channel of the result. */
    float *weights, *bias;  /* Weights, and their sums, go by strip, then term, then lane. */
    char *scratch;
    size_t scratch_bytes;
} plan;

typedef struct task {
    const plan *plan;
    int64_t first, filters; /* Its block. */
    int64_t result, count;  /* Where the chunk's results start, and the windows that are listed. */
    float *copy, *dy;
    int32_t *windows, *results;
    /* Its share of the next chunk. For each strip that it reads or writes of this one, it prefetches as much there. */
    const char *source_ahead, *result_ahead;
} task;

static inline const char *fetch_ahead(const char *at, int64_t elements, bool narrow) {
    const int64_t bytes = elements * (narrow ? 2 : 4);
    for (int64_t i = 0; i < bytes; i += MX_ALIGNMENT) __builtin_prefetch(at + i, 0, 2);
    return at + bytes;
}

static inline void set_element(void *data, mx_dtype dtype, int64_t at, float value) {
    if (dtype == MX_BFLOAT16)
        ((uint16_t *)data)[at] = mx_to_bfloat16(value);
    else
        ((float *)data)[at] = value;
}

#define MX_TEMPLATE "ops/cpu/conv_depthwise.inc"
#include "ops/cpu/each_vector.h"

static void carve_scratch(const plan *p, mx_carver *carver, task *t) {
    t->copy = mx_carve(carver, p->w.copy_pixels, p->pixel_ld * sizeof(float));
    t->windows = mx_carve(carver, p->w.chunk_windows, sizeof(int32_t));
    t->results = mx_carve(carver, p->w.chunk_windows, sizeof(int32_t));
    if (p->w.conv->pass == MX_CONV_WEIGHT_GRAD) t->dy = mx_carve(carver, p->w.chunk_windows, p->block * sizeof(float));
}

/* As many as keep the copy in the cache, but several small images only if one is too little work. */
static int64_t wanted_windows(const plan *p, int64_t threads) {
    int64_t fitting = COPY_FLOATS / p->pixel_ld;
    for (const mx_window_axis *axis = p->w.axes; axis < p->w.axes + MX_WINDOW_AXES; axis++)
        fitting /= mx_min(axis->step, axis->conv.kernel);
    const int64_t all = mx_windows_count(&p->w),
                  fair = all * p->blocks / (threads > 1 ? TASKS_PER_THREAD * threads : 1);
    return mx_max(mx_min(mx_min(fitting, fair), all / p->w.conv->batch), LEAST_WINDOWS);
}

static plan plan_of(const mx_conv *conv, mx_carver *carver) {
    const int64_t threads = mx_conv_threads(conv);
    plan p = {mx_windows_of(conv), .strip = STRIP_VECTORS * mx_vector_lanes(), .shares = 1};
    p.group_channels = p.w.channels / conv->groups;
    p.group_filters = p.w.filters / conv->groups;
    p.padded_filters = mx_round_up(p.w.filters, p.strip);
    p.terms = mx_conv_taps(conv) * p.group_channels;
    const int64_t widest = p.group_channels > 1 ? BLOCK_FLOATS / 2 : BLOCK_FLOATS;
    p.block = mx_round_up(mx_ceil_div(p.w.filters, mx_ceil_div(p.w.filters, widest)), p.strip);
    p.blocks = mx_ceil_div(p.w.filters, p.block);
    p.pixel_ld = p.group_channels * p.block;
    /* Pixels a power of two apart would compete for a few sets of the cache. */
    if (p.pixel_ld % (4 * MX_LINE_FLOATS) == 0) p.pixel_ld += MX_LINE_FLOATS;
    mx_windows_cut(&p.w, wanted_windows(&p, threads), carver);
    if (conv->pass == MX_CONV_WEIGHT_GRAD) p.shares = mx_min(p.w.chunks, TASKS_PER_THREAD * threads);

    p.term_offsets = mx_carve(carver, p.terms, sizeof(int32_t));
    p.first_channel = mx_carve(carver, p.padded_filters, sizeof(int32_t));
    p.bias = mx_carve(carver, p.padded_filters, sizeof(float));
    p.weights = conv->is_packed ? conv->w : mx_carve(carver, p.shares * p.terms, p.padded_filters * sizeof(float));
    mx_carver scratch = {0};
    carve_scratch(&p, &scratch, &(task){0});
    p.scratch_bytes = scratch.used;
    p.scratch = mx_carve(carver, threads, p.scratch_bytes);
    return p;
}

/* The lanes past the last result repeat it, and have weights of 0. */
static void list_terms(const plan *p) {
    mx_windows_list_taps(&p->w);
    for (int64_t tap = 0, term = 0; tap < p->w.phase_starts[p->w.phases]; tap++)
        for (int64_t c = 0; c < p->group_channels; c++)
            p->term_offsets[term++] = (int32_t)(p->w.tap_pixels[tap] * p->pixel_ld + c * p->block);
    for (int64_t f = 0, channel = 0, next = p->group_filters; f < p->padded_filters; f++) {
        if (f == next && f < p->w.filters) channel += p->group_channels, next += p->group_filters;
        p->first_channel[f] = (int32_t)channel;
    }
}

/* `order` lists the taps, or is NULL if they come as they are in w. */
static void pack_weights(const plan *p, const int32_t *order, int64_t count, float *packed) {
    const mx_conv *conv = p->w.conv;
    const mx_filter_layout w = mx_conv_filter_layout(conv);
    memset(packed, 0, p->terms * p->padded_filters * sizeof(float));
    for (int64_t f = 0; f < p->w.filters; f++) {
        const int64_t filter = f / p->group_filters * w.group + f % p->group_filters * w.result;
        float *to = packed + f / p->strip * p->strip * p->terms + f % p->strip;
        for (int64_t i = 0; i < count; i++)
            for (int64_t c = 0; c < p->group_channels; c++, to += p->strip)
                *to = mx_conv_element(conv->w, conv->dtype, filter + (order ? order[i] : i) * w.tap + c * w.source);
    }
}

static void collect_strips(const void *context, int64_t begin, int64_t end) {
    const plan *p = context;
    const mx_conv *conv = p->w.conv;
    const mx_filter_layout w = mx_conv_filter_layout(conv);
    const int64_t size = p->terms * p->strip;
    float *sums = p->weights + begin * size;
    for (int64_t share = 1; share < p->shares; share++)
        mx_accumulate(sums, MX_FLOAT32, sums + share * p->terms * p->padded_filters, MX_FLOAT32, (end - begin) * size);
    for (int64_t f = begin * p->strip; f < mx_min(end * p->strip, p->w.filters); f++) {
        const float *from = p->weights + f / p->strip * size + f % p->strip;
        for (int64_t tap = 0; tap < mx_conv_taps(conv); tap++)
            for (int64_t c = 0; c < p->group_channels; c++, from += p->strip)
                set_element(conv->w, conv->dtype, f * w.result + tap * w.tap + c * w.source, *from);
    }
}

static const char *share_of(const plan *p, const char *image, int64_t channels, mx_pixel_run run, int64_t block) {
    const int64_t pixel = channels * (int64_t)mx_dtype_size(p->w.conv->dtype);
    return image + (run.first + run.count * block * p->block / p->w.filters) * pixel;
}

static task load_task(const plan *p, const mx_chunk *chunk, int64_t index, int64_t block) {
    task t = {p, block * p->block, .result = chunk->result_pixel * p->w.filters};
    t.filters = mx_min(p->block, p->w.filters - t.first);
    carve_scratch(p, &(mx_carver){.base = p->scratch + mx_thread_index() * p->scratch_bytes}, &t);
    const mx_chunk next = mx_chunk_at(&p->w, (index + 1) % p->w.chunks);
    t.source_ahead = share_of(p, p->w.source, p->w.channels, mx_chunk_source(&p->w, &next), block);
    t.result_ahead = share_of(p, p->w.result, p->w.filters, mx_chunk_result(&p->w, &next), block);
    mx_chunk_load(&p->w, chunk,
                  &(mx_chunk_copy){(char *)t.copy, p->pixel_ld * (int64_t)sizeof(float), MX_PICK_VECTOR(spread), &t});
    return t;
}

static void convolve_blocks(const void *context, int64_t begin, int64_t end) {
    const plan *p = context;
    for (int64_t i = begin; i < end; i++) {
        const mx_chunk chunk = mx_chunk_at(&p->w, i / p->blocks);
        task t = load_task(p, &chunk, i / p->blocks, i % p->blocks);
        for (int64_t phase = 0; phase < p->w.phases; phase++) {
            const int32_t *taps = p->w.phase_starts + phase;
            t.count = mx_chunk_list(&p->w, &chunk, phase, p->pixel_ld, t.windows, t.results);
            MX_PICK_VECTOR(convolve)(&t, taps[0] * p->group_channels, taps[1] * p->group_channels);
        }
    }
}

static void sum_shares(const void *context, int64_t begin, int64_t end) {
    const plan *p = context;
    const int64_t size = p->terms * p->padded_filters;
    for (int64_t i = begin; i < end; i++) {
        const int64_t share = i / p->blocks, block = i % p->blocks, first = block * p->block * p->terms;
        float *sums = p->weights + share * size + first;
        memset(sums, 0, mx_min(p->block * p->terms, size - first) * sizeof(float));
    }
    /* Chunks are the outer loop, so that the blocks of one are read while it is in the cache. */
    for (int64_t share = begin / p->blocks; share * p->blocks < end; share++) {
        const int64_t last = mx_share_start(p->w.chunks, p->shares, share + 1), first_task = share * p->blocks;
        for (int64_t index = mx_share_start(p->w.chunks, p->shares, share); index < last; index++) {
            const mx_chunk chunk = mx_chunk_at(&p->w, index);
            for (int64_t block = mx_max(begin - first_task, 0); block < mx_min(end - first_task, p->blocks); block++) {
                task t = load_task(p, &chunk, index, block);
                t.count = mx_chunk_list(&p->w, &chunk, 0, p->pixel_ld, t.windows, t.results);
                MX_PICK_VECTOR(sum_windows)(&t, p->weights + share * size + t.first * p->terms);
            }
        }
    }
}

static mx_status depthwise_run(const mx_conv *conv, char *workspace) {
    const plan p = plan_of(conv, &(mx_carver){.base = workspace});
    const int64_t cost = mx_conv_threads(conv) > 1 ? 2 * MX_WORK_PER_THREAD : 0;
    list_terms(&p);
    if (conv->pass == MX_CONV_WEIGHT_GRAD) {
        mx_parallel_tasks(p.shares * p.blocks, cost, 1, sum_shares, &p);
        mx_parallel_ranges(p.padded_filters / p.strip, p.terms * p.strip, 1, collect_strips, &p);
        return MX_OK;
    }
    memset(p.bias, 0, p.padded_filters * sizeof(float));
    if (conv->epilogue.bias) mx_convert(p.bias, MX_FLOAT32, conv->epilogue.bias, conv->dtype, p.w.filters);
    if (!conv->is_packed) pack_weights(&p, p.w.tap_indices, p.w.phase_starts[p.w.phases], p.weights);
    mx_parallel_tasks(p.w.chunks * p.blocks, cost, 1, convolve_blocks, &p);
    return MX_OK;
}

static size_t depthwise_workspace(const mx_conv *conv) {
    mx_carver carver = {0};
    plan_of(conv, &carver);
    return carver.used;
}

/* A matrix product would leave lanes empty, or have only a few terms. */
static bool depthwise_suits(const mx_conv *conv) {
    if (!mx_blocks_suit(conv->dtype) || conv->groups == 1) return false;
    const plan p = plan_of(conv, &(mx_carver){0});
    const bool is_narrow = p.group_filters < mx_vector_lanes() && p.group_channels <= WIDEST_GROUP;
    return (is_narrow || p.group_channels <= 2) && mx_windows_fit(p.w, wanted_windows(&p, 1), p.pixel_ld);
}

static int64_t depthwise_packed_bytes(const mx_conv *conv) {
    const plan p = plan_of(conv, &(mx_carver){0});
    return p.terms * p.padded_filters * (int64_t)sizeof(float);
}

static void depthwise_pack(const mx_conv *conv, void *packed) {
    const plan p = plan_of(conv, &(mx_carver){0});
    pack_weights(&p, NULL, mx_conv_taps(conv), packed);
}

const mx_conv_method mx_conv_depthwise = {.name = "depthwise",
                                          .suits = depthwise_suits,
                                          .workspace = depthwise_workspace,
                                          .run = depthwise_run,
                                          .packed_bytes = depthwise_packed_bytes,
                                          .pack = depthwise_pack};
