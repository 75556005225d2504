/* Which kernel multiplies, and how the work is shared among threads.
 *
 * OpenBLAS takes what the micro-kernel of block.h cannot, and products so large that packing both operands wins. A
 * product with a few rows goes to gemm_rows.c. Any other is cut into blocks of rows and of column panels, a task
 * each. The sum over k is never split between threads, so no thread's result has to be added to another's. */
#include "ops/cpu/gemm.h"

#include <math.h>
#include <string.h>

#include "ndarray/base/tasks.h"
#include "ops/cpu/blas.h"
#include "ops/cpu/block.h"
#include "ops/cpu/gemm_methods.h"

enum {
    KEPT_ROWS_RATIO = 6, /* Above this ratio of n to m, reading all of b costs more than sharing rows. */
    TASKS_PER_THREAD = 8,
    LEAST_TASK = 4 * MX_WORK_PER_THREAD,
    BLOCK_ROWS = 45 * MX_TILE_ROWS,
    LEAST_TILES = 4, /* The fewest for which it is worth packing b again. */
    COLUMNS_PER_PACKING = 96,
    SLICE_DEPTH = 128,
    PACKED_TILE_FLOATS = SLICE_DEPTH * MX_TILE_ROWS + MX_LINE_FLOATS, /* An odd number of cache lines. */
    LARGE = 1024                                                      /* See blas_is_faster. */
};

/* The work is cut into batches x row_shares x column_shares tasks. */
typedef struct job {
    mx_gemm_args g;
    int64_t row_shares, column_shares;
} job;

static int64_t work_of(const mx_gemm_args *g) {
    /* With few rows or columns, the time goes into reading the other operand. */
    const double products =
        (double)mx_max(g->m, MX_FEW_ROWS) * (double)mx_max(g->n, MX_FEW_ROWS) * (double)mx_max(g->k, 1);
    return (int64_t)fmin(products * (double)g->batches / MX_PRODUCTS_PER_WORK, INT32_MAX);
}

static mx_status multiply_by_blas(const mx_gemm_args *g) {
    MX_TRY(mx_blas_gemm(g, work_of(g)));
    mx_epilogue_apply(&g->epilogue, g->dtype, g->c, g->m, g->n, g->ldc);
    return MX_OK;
}

static mx_block_args block_of(const mx_gemm_args *g, int64_t batch, int64_t row, int64_t rows) {
    mx_block_args block = {
        .rows = rows,
        .columns = g->n,
        .depth = g->k,
        .a = (const float *)g->a.data + batch * g->a.stride + row * (g->a.transposed ? 1 : g->a.ld),
        .b = (const float *)g->b.data + batch * g->b.stride,
        .c = (float *)g->c + batch * g->stride_c + row * g->ldc,
        .lda = g->a.ld,
        .ldb = g->b.ld,
        .ldc = g->ldc,
        .b_form = g->b_is_packed    ? MX_BLOCK_PACKED
                  : g->b.transposed ? MX_BLOCK_TRANSPOSED
                                    : MX_BLOCK_PLAIN,
        .alpha = (float)g->alpha,
        .beta = (float)g->beta,
        .epilogue = g->epilogue,
    };
    if (g->epilogue.residual) block.epilogue.residual = (const float *)g->epilogue.residual + row * g->ldc;
    return block;
}

/* The rows from `begin` to `end` of a task's own, which may be fewer. */
static mx_block_args block_for(const job *j, int64_t task, int64_t begin, int64_t end) {
    const mx_gemm_args *g = &j->g;
    const int64_t width = mx_panel_width(), panels = mx_ceil_div(g->n, width);
    const int64_t across = task % j->column_shares, down = task / j->column_shares % j->row_shares;
    const int64_t row = mx_share_start(g->m, j->row_shares, down);
    const int64_t rows = mx_min(mx_share_start(g->m, j->row_shares, down + 1) - row, end) - begin;
    const int64_t column = mx_share_start(panels, j->column_shares, across) * width;
    const int64_t columns = mx_min(mx_share_start(panels, j->column_shares, across + 1) * width, g->n) - column;
    return mx_block_columns(block_of(g, task / j->column_shares / j->row_shares, row + begin, rows), column, columns);
}

static void multiply_blocks(const void *context, int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; task++) {
        const mx_block_args block = block_for(context, task, 0, BLOCK_ROWS);
        mx_block_multiply(&block);
    }
}

/* Multiplies by a transposed a, of which a tile would read a few bytes from each of many cache lines. So each tile's
 * part of a is first packed into a contiguous buffer. A stage is one slice of k, and a lane is the rows of one tile. */
static void multiply_transposed(const void *context, mx_stage stage) {
    _Alignas(MX_ALIGNMENT) float packed_a[BLOCK_ROWS / MX_TILE_ROWS * PACKED_TILE_FLOATS];
    int32_t rows[BLOCK_ROWS], columns[SLICE_DEPTH];
    mx_block_args slice = block_for(context, stage.task, stage.begin * MX_TILE_ROWS, stage.end * MX_TILE_ROWS);
    const int64_t first = stage.index * SLICE_DEPTH, more = mx_min(SLICE_DEPTH, slice.depth - first - SLICE_DEPTH);
    const int64_t tiles = slice.rows / MX_TILE_ROWS, left = slice.rows % MX_TILE_ROWS;
    const float *a = slice.a + first * slice.lda;
    slice.depth = mx_min(SLICE_DEPTH, slice.depth - first);
    for (int i = 0; i < slice.rows; i++) rows[i] = i / MX_TILE_ROWS * PACKED_TILE_FLOATS + i % MX_TILE_ROWS;
    for (int k = 0; k < slice.depth; k++) {
        const float *from = a + k * slice.lda;
        float *to = packed_a + (columns[k] = k * MX_TILE_ROWS);
        for (int64_t i = 0; i < tiles; i++, from += MX_TILE_ROWS, to += PACKED_TILE_FLOATS)
            memcpy(to, from, MX_TILE_ROWS * sizeof(float));
        for (int64_t i = 0; i < left; i++) to[i] = from[i];
    }
    slice.a = packed_a;
    slice.a_rows = rows;
    slice.a_columns = columns;
    slice.b += slice.b_form == MX_BLOCK_TRANSPOSED ? first : first * slice.ldb;
    if (first > 0) slice.beta = 1;
    if (more > 0) slice.epilogue = (mx_epilogue){0};
    if (more > 0) slice.next = mx_prefetch_of(a + SLICE_DEPTH * slice.lda, more, slice.rows, slice.lda);
    mx_block_multiply(&slice);
}

/* A column is better computed as a row: (a b)' = b' a'. */
static mx_gemm_args as_row(mx_gemm_args g) {
    const mx_gemm_operand a = g.a;
    g.a = g.b;
    g.b = a;
    g.a.transposed ^= true;
    g.b.transposed ^= true;
    g.n = g.ldc = g.m;
    g.m = 1;
    return g;
}

static mx_gemm_args oriented(mx_gemm_args g) {
    if (g.n == 1 && g.ldc == 1 && !g.epilogue.bias && !g.b_is_packed && !g.b_is_bfloat16) g = as_row(g);
    /* A single row, or an empty matrix, is stored the same whether it is transposed or not. */
    if (g.a.transposed && (g.k == 0 || (g.m == 1 && g.a.ld == 1))) g.a.transposed = false;
    return g;
}

static void multiply_by_blocks(const mx_gemm_args *g) {
    job j = {*g, 1, 1};
    const int64_t work = work_of(g), threads = mx_threads_for(work);
    const int64_t m = g->m, panels = mx_ceil_div(g->n, mx_panel_width());
    j.row_shares = mx_ceil_div(m, BLOCK_ROWS);
    if (g->batches < 4 * threads && g->batches * j.row_shares % threads) {
        /* Threads that split the rows each pack all of b, so the columns are split first if they split evenly. */
        const bool is_even = mx_ceil_div(panels, threads) * threads * mx_panel_width() * 8 <= g->n * 9;
        /* A packed b costs nothing to share, and then a thread is best left with the rows that it wrote last: cores
         * that have no cache in common pass data slowly. */
        const bool keeps_rows = g->b_is_packed && m * KEPT_ROWS_RATIO >= g->n;
        if ((is_even && !keeps_rows) || m < threads * MX_TILE_ROWS)
            j.column_shares = mx_min(threads, panels);
        else
            j.row_shares = mx_round_up(j.row_shares, threads);
    }
    /* Smaller tasks balance the load better, but every task would pack a transposed a again. When k is large, keep
     * the tasks large, and let mx_parallel_stages split them only on demand. */
    if (threads > 1 && m > MX_FEW_ROWS && (!g->a.transposed || g->k <= 2 * SLICE_DEPTH)) {
        int64_t wanted = mx_min(TASKS_PER_THREAD * threads, work / LEAST_TASK) / (g->batches * j.row_shares);
        if (g->a.transposed) wanted = mx_min(wanted, g->n / COLUMNS_PER_PACKING);
        j.column_shares = mx_min(mx_max(wanted / j.column_shares, 1) * j.column_shares, panels);
    }
    const int64_t tasks = g->batches * j.row_shares * j.column_shares;
    const int64_t cost = mx_ceil_div(work, tasks), tiles = mx_ceil_div(mx_ceil_div(m, j.row_shares), MX_TILE_ROWS);
    if (g->a.transposed)
        mx_parallel_stages((mx_staged_work){tasks, mx_ceil_div(g->k, SLICE_DEPTH), tiles, LEAST_TILES, cost},
                           multiply_transposed, &j);
    else
        mx_parallel_tasks(tasks, cost, 1, multiply_blocks, &j);
}

/* OpenBLAS packs both operands, which wins when all sizes are large, if it has recognised the processor. */
static bool blas_is_faster(const mx_gemm_args *g) {
    if (mx_min(g->m, mx_min(g->n, g->k)) < LARGE || g->b_is_packed || mx_blas_load() != MX_OK) return false;
    const char *widest = mx_simd_level() == MX_SIMD_AVX512 ? "SkylakeX Cooperlake SapphireRapids" : "Haswell Zen";
    return strcasestr(widest, mx_blas.corename());
}

static mx_gemm_args completed(mx_gemm_args g) {
    if (!g.a.ld) g.a.ld = g.a.transposed ? g.m : mx_max(g.k, 1);
    if (!g.b.ld) g.b.ld = g.b.transposed ? mx_max(g.k, 1) : g.n;
    if (!g.ldc) g.ldc = g.n;
    if (!g.batches) g.batches = 1;
    return g;
}

mx_gemm_narrowing mx_gemm_narrowing_for(const mx_gemm_args *args) {
    const mx_gemm_args g = completed(*args);
    if (mx_blocks_suit(MX_FLOAT32) && mx_gemm_has_few_rows(&g)) return MX_GEMM_NARROW_B;
    return MX_GEMM_ALL_WIDE;
}

size_t mx_gemm_workspace(const mx_gemm_args *args) { return 0; }

mx_status mx_gemm(const mx_gemm_args *args) {
    if (args->m == 0 || args->n == 0) return MX_OK;
    const mx_gemm_args g = completed(*args);
    if (!mx_blocks_suit(g.dtype) || blas_is_faster(&g)) return multiply_by_blas(&g);
    const mx_gemm_args own = oriented(g);
    (mx_gemm_has_few_rows(&own) ? mx_gemm_few_rows : multiply_by_blocks)(&own);
    return MX_OK;
}

int64_t mx_gemm_packed_size(const mx_gemm_args *args) {
    return args->k * (mx_blocks_suit(args->dtype) ? mx_packed_columns(args->n) : args->n);
}

typedef struct packing {
    mx_block_args block;
    float *packed;
} packing;

static void pack_columns(const void *context, int64_t begin, int64_t end) {
    const packing *p = context;
    const mx_block_args part = mx_block_columns(p->block, begin, end - begin);
    mx_block_pack(&part, p->packed + begin * part.depth);
}

void mx_gemm_pack(const mx_gemm_args *args, void *packed) {
    const mx_gemm_args g = completed(*args);
    if (!mx_blocks_suit(g.dtype)) {
        memcpy(packed, g.b.data, g.k * g.n * mx_dtype_size(g.dtype));
        return;
    }
    const mx_block_args b = {.columns = g.n,
                             .depth = g.k,
                             .b = g.b.data,
                             .ldb = g.b.ld,
                             .b_form = g.b.transposed ? MX_BLOCK_TRANSPOSED : MX_BLOCK_PLAIN};
    mx_parallel_ranges(g.n, g.k, mx_panel_width(), pack_columns, &(packing){b, packed});
}
