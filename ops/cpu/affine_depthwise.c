/* An affine convolution with one filter for each channel. A chunk (conv_windows.h) is copied as floats, less the zero
 * point, a bundle of channels at a time. A float multiplies and adds in one instruction, and the sums are still exact.
 */
#include <string.h>

#include "ndarray/base/tasks.h"
#include "ops/cpu/affine_methods.h"
#include "ops/cpu/conv_windows.h"

enum { BUNDLE = MX_AFFINE_BUNDLE, CHUNK_WINDOWS = 448, TILE_WINDOWS = MX_AFFINE_TILE / BUNDLE };

typedef struct job {
    mx_windows w;
    const mx_affine_epilogue *epilogue;
    const mx_affine_loops *loops;
    const float *weights;
    int64_t bundles;
    char *scratch;
    size_t scratch_bytes;
} job;

typedef struct task {
    const job *job;
    int64_t channel;
    float *copy, *sums;
    int32_t *windows, *results;
} task;

static task carve_task(const job *j, mx_carver *carver) {
    task t = {.job = j};
    t.copy = mx_carve(carver, j->w.copy_pixels * BUNDLE, sizeof(float));
    t.sums = mx_carve(carver, MX_AFFINE_TILE, sizeof(float));
    t.windows = mx_carve(carver, j->w.chunk_windows, sizeof(int32_t));
    t.results = mx_carve(carver, j->w.chunk_windows, sizeof(int32_t));
    return t;
}

/* A short bundle runs on into the next pixels, which its weights cancel. The last pixels have none after them. */
static void copy_pixels(void *context, char *to, int64_t pixel, int64_t step, int64_t count) {
    const task *t = context;
    const job *j = t->job;
    const int64_t channels = j->w.channels, ld = step * channels, at = pixel * channels + t->channel;
    const int64_t left = mx_conv_in_pixels(j->w.conv) * channels - at;
    const uint8_t *from = (const uint8_t *)j->w.source + at;
    const mx_affine form = j->epilogue->of->x;
    int64_t whole = count;
    while (whole > 0 && (whole - 1) * ld + BUNDLE > left) whole--;
    j->loops->center((float *)to, from, whole, ld, form);
    for (int64_t i = whole; i < count; i++) {
        uint8_t last[BUNDLE] = {0};
        memcpy(last, from + i * ld, (size_t)(left - i * ld));
        j->loops->center((float *)to + i * BUNDLE, last, 1, 0, form);
    }
}

static void run_tasks(const void *context, int64_t begin, int64_t end) {
    const job *j = context;
    const int64_t taps = mx_conv_taps(j->w.conv);
    task t = carve_task(j, &(mx_carver){.base = j->scratch + (size_t)mx_thread_index() * j->scratch_bytes});
    mx_chunk chunk = {0};
    for (int64_t number = begin, count = 0; number < end; number++) {
        if (number == begin || number % j->bundles == 0) {
            chunk = mx_chunk_at(&j->w, number / j->bundles);
            count = mx_chunk_list(&j->w, &chunk, 0, BUNDLE, t.windows, t.results);
        }
        t.channel = number % j->bundles * BUNDLE;
        mx_chunk_load(&j->w, &chunk, &(mx_chunk_copy){(char *)t.copy, BUNDLE * sizeof(float), copy_pixels, &t});
        for (int64_t done = 0; done < count; done += TILE_WINDOWS) { /* A chunk's results are adjacent. */
            const mx_affine_tile tile = {t.sums,
                                         chunk.result_pixel + done,
                                         mx_min(TILE_WINDOWS, count - done),
                                         t.channel,
                                         mx_min(BUNDLE, j->w.channels - t.channel),
                                         .width = BUNDLE};
            j->loops->sum_windows(t.sums, t.copy, t.windows + done, tile.rows, j->w.tap_pixels,
                                  j->weights + t.channel * taps, taps);
            j->loops->finish(j->epilogue, &tile);
        }
    }
}

void mx_affine_depthwise(const mx_conv *conv, const mx_affine_packed *w, const mx_affine_epilogue *e,
                         mx_carver *carver) {
    job j = {mx_windows_of(conv), e, mx_affine_loops_for_cpu(), (const float *)w->values,
             .bundles = mx_ceil_div(conv->groups, BUNDLE)};
    mx_windows_cut(&j.w, CHUNK_WINDOWS / MX_CONV_PRODUCT(conv, stride) + 1, carver);
    mx_carver one = {0};
    carve_task(&j, &one);
    j.scratch_bytes = one.used;
    j.scratch = mx_carve(carver, mx_num_threads(), one.used);
    if (!e) return;

    mx_windows_list_taps(&j.w);
    mx_parallel_tasks(j.w.chunks * j.bundles, j.w.chunk_windows * (mx_conv_taps(conv) + BUNDLE), 1, run_tasks, &j);
}
