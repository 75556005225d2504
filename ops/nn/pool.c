#include "ops/nn/pooling.h"

#include <float.h>
#include <string.h>

#include "ops/cpu/kernel.h"
#include "ops/gpu/teams.h"
#include "ops/reduce/engine.h"

extern const char mx_cu_nn_pool[];

enum { WIDE = 32, NARROW = 8, NO_CHOICE = -1 };

typedef struct job {
    mx_pool pool;
    void *in, *out, *choices;
    int64_t in_size, out_size; /* Of an image. */
    int64_t bundle;            /* Images visited together: those with one channel fill a vector between them. */
    bool has_small_choices;
    bool is_tiled; /* Each input lies in exactly one window. */
} job;

/* A window along one axis. */
typedef struct span {
    int64_t begin, inside, padded;
} span;

static inline span span_of(const mx_pool_axis *axis, int64_t position) {
    if (axis->kernel == 0) {
        const int64_t begin = position * axis->in / axis->out;
        const int64_t length = mx_ceil_div((position + 1) * axis->in, axis->out) - begin;
        return (span){begin, length, length};
    }
    const int64_t start = position * axis->stride - axis->pad,
                  stop = mx_min(start + axis->kernel, axis->in + axis->pad);
    const int64_t begin = mx_min(mx_max(start, 0), axis->in);
    return (span){begin, mx_max(mx_min(stop, axis->in) - begin, 0), stop - start};
}

/* Offsets count elements. */
typedef struct window {
    int64_t in_at, out_at;
    int64_t depth, height, width;
    int64_t plane_stride, row_stride, pixel_stride;
    int64_t in_lane, out_lane; /* From one lane of a vector to the next. */
    bool meets_padding;
} window;

/* Runs a statement with `at` at each pixel of a window, and `k` counting them. */
#define EACH_PIXEL(w, at, k)                                                                                   \
    for (int64_t d_ = 0, k = 0; d_ < (w).depth; d_++)                                                          \
        for (int64_t h_ = 0; h_ < (w).height; h_++)                                                            \
            for (int64_t w_ = 0, at = (w).in_at + d_ * (w).plane_stride + h_ * (w).row_stride; w_ < (w).width; \
                 w_++, k++, at += (w).pixel_stride)

static inline double divisor_of(const mx_pool *pool, span d, span h, span w) {
    const mx_pool_axis *axes = pool->axes;
    switch (pool->divisor) {
    case MX_POOL_BY_INSIDE: return (double)(d.inside * h.inside * w.inside);
    case MX_POOL_BY_PADDED: return (double)d.padded * (double)h.padded * (double)w.padded;
    case MX_POOL_BY_KERNEL: return (double)axes[0].kernel * (double)axes[1].kernel * (double)axes[2].kernel;
    default: return 1;
    }
}

#define MX_TEMPLATE "ops/nn/pool_cpu.inc"
#include "ops/cpu/each_real.h"

static void run_cpu(mx_pool_pass which, const mx_pool *pool, const mx_tensor *out, const mx_tensor *in,
                    const mx_tensor *choices) {
    job j = {.pool = *pool,
             .in = in->data,
             .out = out->data,
             .choices = choices ? choices->data : NULL,
             .in_size = mx_tensor_size(in) / pool->images,
             .out_size = mx_tensor_size(out) / pool->images,
             .bundle = pool->channels == 1 ? NARROW : 1,
             .has_small_choices = choices && choices->dtype == MX_UINT8,
             .is_tiled = true};
    for (const mx_pool_axis *axis = pool->axes; axis < pool->axes + MX_POOL_AXES; axis++)
        j.is_tiled &= axis->kernel ? axis->kernel == axis->stride && axis->out * axis->stride - axis->pad >= axis->in
                                   : axis->in % axis->out == 0;
    /* Going backward, windows may overlap, so a thread takes whole bundles. */
    const int64_t items = mx_ceil_div(pool->images, j.bundle) *
                          (which >= MX_POOL_PASS_SUM_BACKWARD ? 1 : pool->axes[0].out * pool->axes[1].out);
    const int64_t cost = (mx_tensor_size(in) + mx_tensor_size(out)) / items;
    static mx_range_body *const *const instances[] = {MX_REAL_INSTANCES(bodies)};
    const int instance = in->dtype == MX_FLOAT32 ? (int)mx_simd_level() : MX_INSTANCE_FLOAT64;
    mx_parallel_ranges(items, cost, 1, instances[instance][which], &j);
}

static mx_status run_gpu(const mx_call *call, mx_pool_pass which, const mx_pool *pool, const mx_tensor *out,
                         const mx_tensor *in, const mx_tensor *choices) {
    enum { SHORT_AXIS = 1 << 13 }; /* Products of two positions then fit 32 bits. */
    mx_pool_arguments a = {*pool, in->data, out->data, .choices = choices ? choices->data : NULL};
    const int width = MX_WIDTH(in->dtype, pool->channels, a.in, a.out, a.choices);
    bool is_large = mx_max(mx_tensor_size(in), mx_tensor_size(out)) > INT32_MAX;
    for (const mx_pool_axis *axis = pool->axes; axis < pool->axes + MX_POOL_AXES; axis++)
        is_large |= (axis->in | axis->out | axis->kernel | axis->stride | axis->pad) >= SHORT_AXIS;
    const bool has_depth = memcmp(&pool->axes[0], &MX_POOL_NO_AXIS, sizeof *pool->axes) != 0;
    a.vectors = mx_tensor_size(which >= MX_POOL_PASS_SUM_BACKWARD ? in : out) / width;
    return MX_LAUNCH(call, mx_gpu_grid(a.vectors), a, mx_cu_nn_pool, "pool",
                     .types = {in->dtype, choices ? choices->dtype : MX_UINT8},
                     .constants = {width, which, is_large, has_depth});
}

static bool is_global(const mx_pool *pool) {
    for (const mx_pool_axis *axis = pool->axes; axis < pool->axes + MX_POOL_AXES; axis++)
        if (axis->out != 1 || axis->pad || (axis->kernel && axis->kernel != axis->in)) return false;
    return true;
}

mx_status mx_pool_run(const mx_call *call, mx_pool_pass pass, const mx_pool *pool, const mx_tensor *out,
                      const mx_tensor *in, const mx_tensor *choices) {
    if (pass == MX_POOL_PASS_SUM && is_global(pool)) {
        const int64_t pixels = pool->axes[0].in * pool->axes[1].in * pool->axes[2].in;
        const mx_reduction over_pixels = {MX_FOLD_SUM, pool->divisor == MX_POOL_SUM ? MX_AS_IS : MX_AVERAGED,
                                          .axes = 1 << 1};
        const mx_tensor images = {in->data, MX_SHAPE(pool->images, pixels, pool->channels), in->dtype, MX_PLAIN};
        return mx_reduce_on(call, over_pixels, out, &images, NULL);
    }
    if (call->ctx.type == MX_GPU) return run_gpu(call, pass, pool, out, in, choices);
    run_cpu(pass, pool, out, in, choices);
    return MX_OK;
}
