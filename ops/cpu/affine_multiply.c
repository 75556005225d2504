/* An affine convolution as products of a chunk of windows by some panels of filters. A thread gathers the chunk into
 * rows, as im2col does, unless the source's pixels are such rows already. */
#include "ndarray/base/tasks.h"
#include "ops/cpu/affine_methods.h"

enum {
    CHUNK_BYTES = 1 << 16, /* Of a chunk's windows, times the kernel's pace. */
    CHUNK_ROWS = 192,
    TASKS_PER_THREAD = 4,
    PRODUCTS_PER_WORK = 8
};

/* The work is cut into groups x chunks x shares of the panels. */
typedef struct job {
    const mx_conv *conv;
    const mx_affine_packed *w;
    const mx_affine_epilogue *epilogue;
    const mx_affine_loops *loops;
    int64_t pixels, ld, chunks, shares;
    int64_t most_rows;
    char *scratch;
    size_t scratch_bytes;
} job;

/* What a thread keeps of its latest chunk, for the next share of it. */
typedef struct rows {
    int64_t *chunk;
    int32_t *sums;
    uint8_t *bytes;
} rows;

static rows carve_rows(const job *j, mx_carver *carver) {
    rows r;
    r.chunk = mx_carve(carver, 1, sizeof(int64_t));
    r.sums = mx_carve(carver, j->most_rows, sizeof(int32_t));
    r.bytes = mx_carve(carver, j->most_rows * j->ld + MX_AFFINE_SLACK, 1);
    return r;
}

static rows rows_of(const job *j, int thread) {
    return carve_rows(j, &(mx_carver){.base = j->scratch + (size_t)thread * j->scratch_bytes});
}

/* Kernels read whole tiles and whole steps, and multiply what lies beyond a row by zeros. */
static bool reads_in_place(const job *j, const mx_affine_gather *g, int64_t pixel, int64_t count) {
    const mx_microkernel *kernel = j->w->kernel;
    for (const mx_conv_axis *axis = j->conv->axes; axis < j->conv->axes + MX_CONV_AXES; axis++)
        if (axis->kernel != 1 || axis->stride != 1 || axis->pad != 0) return false;
    const int64_t last = pixel + mx_round_up(count, kernel->rows) - 1;
    return !g->flip && last * j->conv->in_channels + mx_round_up(j->w->depth, kernel->depth_step) <= g->end - g->source;
}

static int64_t first_pixel(const job *j, int64_t chunk) {
    const int64_t height = j->w->kernel->rows;
    return mx_min(mx_share_start(mx_ceil_div(j->pixels, height), j->chunks, chunk) * height, j->pixels);
}

/* The block of a group's chunk, with all its filters. */
static mx_block_args load_chunk(const job *j, int64_t number, mx_affine_block *results) {
    const mx_affine_packed *w = j->w;
    const mx_conv *conv = j->conv;
    const mx_affine x = j->epilogue->of->x;
    const int64_t group = number / j->chunks, pixel = first_pixel(j, number % j->chunks);
    const uint8_t *source = conv->x, flip = mx_affine_flip(x.dtype);
    const mx_affine_gather g = {
        conv, source + group * w->channels,  source + mx_conv_in_pixels(conv) * conv->in_channels, w->channels,
        flip, (uint8_t)(x.zero_point + flip)};
    const rows own = rows_of(j, mx_thread_index());
    mx_block_args block = {w->kernel,           first_pixel(j, number % j->chunks + 1) - pixel,
                           w->filters,          w->depth,
                           .a = own.bytes,      .lda = j->ld,
                           .a_dtype = MX_UINT8, .b = w->values + group * w->group_bytes,
                           .b_dtype = MX_INT8,  .b_form = MX_BLOCK_PACKED,
                           .affine = results};
    if (reads_in_place(j, &g, pixel, block.rows)) {
        block.a = g.source + pixel * conv->in_channels;
        block.lda = conv->in_channels;
    } else if (*own.chunk != number) {
        j->loops->gather(&g, pixel, block.rows, own.bytes, j->ld);
    }
    if (*own.chunk != number && *w->has_zero_points)
        j->loops->sum_rows(own.sums, block.a, block.rows, w->depth, block.lda);
    *own.chunk = number;
    *results = (mx_affine_block){j->epilogue, w,     w->outliers ? w->outliers + group * w->panels : NULL,
                                 own.sums,    pixel, group * w->filters};
    return block;
}

static void run_tasks(const void *context, int64_t begin, int64_t end) {
    const job *j = context;
    const int64_t width = j->w->kernel->panel;
    for (int64_t task = begin; task < end; task++) {
        mx_affine_block results;
        const mx_block_args whole = load_chunk(j, task / j->shares, &results);
        const int64_t first = mx_share_start(j->w->panels, j->shares, task % j->shares) * width;
        const int64_t last = mx_share_start(j->w->panels, j->shares, task % j->shares + 1) * width;
        const mx_block_args block = mx_block_columns(whole, first, mx_min(last, whole.columns) - first);
        mx_block_multiply(&block);
    }
}

/* Threads that split the rows each read all the weights, and those that split the filters each read all the data. */
static int64_t cut_tasks(job *j) {
    const mx_affine_packed *w = j->w;
    const double products = (double)mx_max(j->pixels, 4) * (double)j->conv->out_channels * (double)(w->depth + 32);
    const double work = products / PRODUCTS_PER_WORK / w->kernel->pace;
    const int64_t total = work < INT32_MAX ? (int64_t)work + 1 : INT32_MAX, threads = mx_threads_for(total);
    const int64_t wanted = threads > 1 ? mx_ceil_div(TASKS_PER_THREAD * threads, w->groups) : 1;
    j->chunks = mx_ceil_div(j->pixels, j->most_rows);
    if (j->chunks < wanted && j->pixels > w->filters)
        j->chunks = mx_min(wanted, mx_ceil_div(j->pixels, w->kernel->rows));
    j->shares = mx_min(mx_ceil_div(wanted, j->chunks), w->panels);
    return total;
}

void mx_affine_multiply(const mx_conv *conv, const mx_affine_packed *w, const mx_affine_epilogue *e,
                        mx_carver *carver) {
    const mx_microkernel *kernel = w->kernel;
    job j = {conv,
             w,
             e,
             mx_affine_loops_for_cpu(),
             mx_conv_out_pixels(conv),
             .ld = mx_round_up(w->depth, kernel->depth_step)};
    /* Rows a power of two apart would compete for a few sets of the cache. */
    if (j.ld % (4 * (int64_t)MX_ALIGNMENT) == 0) j.ld += MX_ALIGNMENT;
    const int64_t fitting = mx_min((int64_t)CHUNK_BYTES * kernel->pace / j.ld + 1, CHUNK_ROWS);
    j.most_rows = mx_round_up(mx_min(fitting, j.pixels), kernel->rows);
    mx_carver one = {0};
    carve_rows(&j, &one);
    j.scratch_bytes = one.used;
    j.scratch = mx_carve(carver, mx_num_threads(), one.used);
    if (!e) return;

    for (int thread = 0; thread < mx_num_threads(); thread++) *rows_of(&j, thread).chunk = -1;
    const int64_t work = cut_tasks(&j), tasks = w->groups * j.chunks * j.shares;
    mx_parallel_tasks(tasks, mx_ceil_div(work, tasks), 1, run_tasks, &j);
}
