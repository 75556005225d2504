#include "ops/product/strided.h"

#include <math.h>
#include <string.h>

#include "ndarray/base/tasks.h"
#include "ops/cpu/gemm_methods.h"
#include "ops/gpu/task.h"

enum {
    TILE = 256,     /* Results that are summed side by side. */
    DOT_TILE = 16,  /* The same where each is a dot product, and so a task is long already. */
    SHORT_LOOP = 8, /* Not worth vectorising. */
    TERMS_PER_PARTIAL_SUM = 1024,
    TASKS_PER_THREAD = 4
};

mx_strided_loop mx_strided_take(mx_strided_loops *loops, int position) {
    if (position < 0) return (mx_strided_loop){.length = 1};
    const mx_strided_loop taken = loops->at[position];
    memmove(&loops->at[position], &loops->at[position + 1], (size_t)(--loops->count - position) * sizeof taken);
    return taken;
}

int mx_strided_longest(const mx_strided_loops *loops) {
    int longest = loops->count - 1;
    for (int i = longest; i >= 0; i--)
        if (loops->at[i].length > loops->at[longest].length) longest = i;
    return longest;
}

int64_t mx_strided_size(const mx_strided_loops *loops) {
    int64_t size = 1;
    for (int i = 0; i < loops->count; i++) size *= loops->at[i].length;
    return size;
}

typedef struct offsets {
    int64_t a, b, c;
} offsets;

static offsets offsets_at(const mx_strided_loops *loops, int64_t point) {
    offsets at = {0};
    for (int i = loops->count - 1; point; point /= loops->at[i--].length) {
        const int64_t index = point % loops->at[i].length, *strides = loops->at[i].strides;
        at.a += index * strides[MX_FACTOR_A];
        at.b += index * strides[MX_FACTOR_B];
        at.c += index * strides[MX_PRODUCT];
    }
    return at;
}

/* A task is one tile of `row`, at one point of `kept`. It goes through all of `summed` and `terms`. */
typedef struct job {
    char *const *data;
    mx_strided_loops kept, summed;
    mx_strided_loop row, terms;
    int64_t tile, tiles;
    bool by_dots; /* The innermost loop is `terms`, and not `row`. */
} job;

#define MX_TEMPLATE "ops/product/strided_cpu.inc"
#include "ops/cpu/each_number.h"

void mx_strided_multiply(mx_dtype dtype, char *const data[MX_SIDES], const mx_strided_loops *kept,
                         const mx_strided_loops *summed) {
    job j = {.data = data, .kept = *kept, .summed = *summed};
    const bool has_short_rows = kept->count && kept->at[kept->count - 1].length < SHORT_LOOP;
    j.row = mx_strided_take(&j.kept, has_short_rows ? mx_strided_longest(kept) : kept->count - 1);
    j.terms = mx_strided_take(&j.summed, summed->count - 1);
    j.by_dots = j.terms.length >= SHORT_LOOP && j.terms.strides[MX_FACTOR_A] == 1 && j.terms.strides[MX_FACTOR_B] == 1;
    j.tile = j.by_dots ? DOT_TILE : TILE;
    j.tiles = mx_ceil_div(j.row.length, j.tile);
    const int64_t cost = mx_min(j.tile, j.row.length) * mx_min(mx_strided_size(summed), INT32_MAX);
    mx_parallel_ranges(mx_strided_size(&j.kept) * j.tiles, cost, 1, MX_PICK_NUMBER(multiply_tiles, dtype), &j);
}

typedef struct gemm_job {
    const mx_call *call;
    mx_gemm_args first;
    mx_strided_loops outer;
    _Atomic bool *has_failed;
} gemm_job;

static mx_status multiply_at(const gemm_job *j, int64_t point) {
    const offsets at = offsets_at(&j->outer, point);
    mx_gemm_args g = j->first;
    g.a.data = mx_offset(g.a.data, g.dtype, at.a);
    g.b.data = mx_offset(g.b.data, g.dtype, at.b);
    g.c = mx_offset(g.c, g.dtype, at.c);
    return mx_device_gemm(j->call, &g);
}

static void multiply_range(const void *context, int64_t begin, int64_t end) {
    const gemm_job *j = context;
    for (int64_t point = begin; point < end; point++)
        if (multiply_at(j, point) != MX_OK) *j->has_failed = true;
}

mx_status mx_strided_gemm(const mx_call *call, mx_gemm_args matrices, const mx_strided_loops *batches) {
    _Atomic bool has_failed = false;
    gemm_job j = {call, matrices, *batches, &has_failed};
    const mx_strided_loop batch = mx_strided_take(&j.outer, mx_strided_longest(batches));
    j.first.batches = batch.length;
    j.first.a.stride = batch.strides[MX_FACTOR_A];
    j.first.b.stride = batch.strides[MX_FACTOR_B];
    j.first.stride_c = batch.strides[MX_PRODUCT];
    const int64_t points = mx_strided_size(&j.outer);
    if (call->ctx.type == MX_CPU && points >= (int64_t)TASKS_PER_THREAD * mx_num_threads()) {
        const double products = (double)batch.length * (double)matrices.m * (double)matrices.n * (double)matrices.k;
        mx_parallel_tasks(points, 1 + (int64_t)fmin(products / MX_PRODUCTS_PER_WORK, INT32_MAX), 1, multiply_range, &j);
        if (!has_failed) return MX_OK; /* An error's message stays with its thread, so the loop below gets it again. */
    }
    for (int64_t point = 0; point < points; point++) MX_TRY(multiply_at(&j, point));
    return MX_OK;
}
