/* Direct convolution, as an implicit GEMM. Each thread copies a chunk of the images, with its padding, into a small
 * buffer. The im2col matrix is never built: its element (window, tap) is at the window's offset plus the tap's in
 * that buffer, and block.h reads its left operand through two such tables of offsets.
 *
 * The data gradient convolves dy. With a stride it is a polyphase decomposition: the pixels of dx fall into phases
 * by their position modulo the stride, and each phase is a convolution of stride 1 by the taps that can reach it.
 *
 * The weight gradient swaps the two tables, and so sums over windows. Each share of the chunks has a partial sum of
 * its own, and those are added at the end. */
#include <string.h>

#include "ndarray/base/tasks.h"
#include "ops/cpu/block.h"
#include "ops/cpu/conv.h"
#include "ops/cpu/gemm.h"

enum { CHUNK_WINDOWS = 256, LEAST_WINDOWS = 4 * MX_TILE_ROWS, MOST_STRIDE = 32, PRIVATE_WEIGHTS = 1 << 17 };

/* How windows move along one axis. Position i of the copy holds the source's first + i * skip. */
typedef struct axis_plan {
    mx_conv_axis axis;
    int64_t source_length, result_length, phases;
    int64_t first, skip;
    int64_t windows, step, span; /* In the copy. */
} axis_plan;

typedef struct plan {
    const mx_conv *conv;
    const float *source;
    float *result;
    int64_t channels, filters; /* Of the source and the result. */
    axis_plan down, across;
    /* A chunk is `images` whole images, or one of the `bands` of an image. */
    int64_t images, band, bands, chunks;
    int64_t pixel_ld, row_ld, image_ld; /* Of the copy. */
    int64_t chunk_shares, column_shares;
    /* In the workspace. */
    int32_t *taps;     /* Where each element of a window lies in the copy. */
    int32_t *tap_rows; /* For the weight gradient: which row of `weights` each of `taps` makes. */
    float *weights;    /* Packed, phase after phase; or each chunk share's transposed sum of the weight gradient. */
    char *scratch;
    size_t scratch_bytes;
} plan;

typedef struct chunk {
    int64_t image, images, row, rows;
    float *copy;
    int32_t *windows, *results;
    int64_t first_filter, filters; /* That are computed from it. */
} chunk;

static axis_plan axis_plan_of(const mx_conv *conv, mx_conv_axis a) {
    const int64_t reach = (a.kernel - 1) * a.dilate;
    if (conv->pass != MX_CONV_DATA_GRAD)
        return (axis_plan){a, a.in, a.out, 1, -a.pad, reach ? 1 : a.stride, a.out, reach ? a.stride : 1, reach + 1};
    const int64_t first = -((reach - a.pad) / a.stride), last = mx_ceil_div(a.pad, a.stride);
    return (axis_plan){a, a.out, a.in, a.stride, first, 1, mx_ceil_div(a.in, a.stride), 1, last - first + 1};
}

static int64_t copy_length(const axis_plan *w, int64_t windows) { return (windows - 1) * w->step + w->span; }

/* Where a tap lies in the window of a phase, or -1 if it has no part in it. */
static int64_t tap_position(const plan *p, const axis_plan *w, int64_t phase, int64_t index) {
    if (p->conv->pass != MX_CONV_DATA_GRAD) return index * w->axis.dilate;
    const int64_t distance = phase + w->axis.pad - index * w->axis.dilate;
    return distance % w->phases ? -1 : distance / w->phases - w->first;
}

/* An iterator over the taps of a phase. */
typedef struct tap {
    int64_t index, offset; /* Among all taps, or -1 before the first; and in the copy. */
} tap;

static bool next_tap(const plan *p, int64_t phase, tap *t) {
    const int64_t width = p->across.axis.kernel;
    while (++t->index < mx_conv_taps(p->conv)) {
        const int64_t row = tap_position(p, &p->down, phase / p->across.phases, t->index / width);
        const int64_t column = tap_position(p, &p->across, phase % p->across.phases, t->index % width);
        t->offset = row * p->row_ld + column * p->pixel_ld;
        if (row >= 0 && column >= 0) return true;
        if (row < 0) t->index += width - 1;
    }
    return false;
}

static int64_t phase_count(const plan *p) { return p->down.phases * p->across.phases; }

static int64_t phase_taps(const plan *p, int64_t phase) {
    if (phase_count(p) == 1) return mx_conv_taps(p->conv);
    int64_t count = 0;
    for (tap t = {.index = -1}; next_tap(p, phase, &t);) count++;
    return count;
}

static int64_t panel_count(const plan *p) { return mx_ceil_div(p->filters, mx_panel_width()); }

static void cut_chunks(plan *p) {
    const mx_conv *conv = p->conv;
    const int64_t threads = mx_conv_threads(conv), panels = panel_count(p);
    const int64_t per_image = p->down.windows * p->across.windows;
    const int64_t fair = conv->batch * per_image * mx_min(panels, threads) / threads;
    const int64_t wanted = mx_min(CHUNK_WINDOWS, mx_max(fair, LEAST_WINDOWS));
    const int64_t bands = mx_ceil_div(p->down.windows, mx_max(wanted / p->across.windows, 1));
    p->images = mx_min(mx_max(wanted / per_image, 1), conv->batch);
    p->band = mx_ceil_div(p->down.windows, bands);
    p->bands = mx_ceil_div(p->down.windows, p->band);
    p->chunks = mx_ceil_div(conv->batch, p->images) * p->bands;

    const bool sums_are_large = conv->pass == MX_CONV_WEIGHT_GRAD && mx_conv_weight_size(conv) > PRIVATE_WEIGHTS;
    const bool by_columns = sums_are_large || (p->chunks < 4 * threads && p->chunks % threads && panels % threads == 0);
    p->column_shares = mx_min(panels, by_columns ? threads : mx_max(threads / p->chunks, 1));
    p->chunk_shares = mx_min(p->chunks, threads / p->column_shares);
}

static void carve_scratch(const plan *p, mx_carver *carver, chunk *c) {
    const int64_t windows = p->images * p->band * p->across.windows;
    c->copy = mx_carve(carver, p->images * p->image_ld, sizeof(float));
    c->windows = mx_carve(carver, windows, sizeof(int32_t));
    c->results = mx_carve(carver, windows, sizeof(int32_t));
}

static plan plan_of(const mx_conv *conv, mx_carver *carver) {
    const bool is_backward = conv->pass == MX_CONV_DATA_GRAD;
    /* A 1-D image is treated as a column, so that it can be cut into bands of rows. */
    const bool is_row = mx_conv_axis_is_absent(&conv->axes[1]);
    plan p = {
        .conv = conv,
        .source = is_backward ? conv->y : conv->x,
        .result = is_backward ? conv->x : conv->y,
        .channels = is_backward ? conv->out_channels : conv->in_channels,
        .filters = is_backward ? conv->in_channels : conv->out_channels,
        .down = axis_plan_of(conv, conv->axes[is_row ? 2 : 1]),
        .across = axis_plan_of(conv, conv->axes[is_row ? 1 : 2]),
    };
    cut_chunks(&p);
    /* Pixels a power of two apart would compete for a few sets of the cache. */
    p.pixel_ld = p.channels + (p.channels % (2 * MX_LINE_FLOATS) ? 0 : MX_LINE_FLOATS);
    p.row_ld = copy_length(&p.across, p.across.windows) * p.pixel_ld;
    p.image_ld = copy_length(&p.down, p.band) * p.row_ld;

    const int64_t depth = p.channels * mx_conv_taps(conv);
    p.taps = mx_carve(carver, depth, sizeof(int32_t));
    if (is_backward) p.weights = mx_carve(carver, depth * mx_packed_columns(p.filters), sizeof(float));
    if (conv->pass == MX_CONV_WEIGHT_GRAD) {
        p.tap_rows = mx_carve(carver, depth, sizeof(int32_t));
        p.weights = mx_carve(carver, p.chunk_shares * depth * p.filters, sizeof(float));
    }
    mx_carver scratch = {0};
    carve_scratch(&p, &scratch, &(chunk){0});
    p.scratch_bytes = scratch.used;
    p.scratch = mx_carve(carver, mx_conv_threads(conv), p.scratch_bytes);
    return p;
}

/* Windows are in the order of the weights, channel by channel. For the weight gradient they go tap by tap instead, so
 * that the rows of a tile share a cache line. */
static void list_taps(const plan *p) {
    const int64_t taps = mx_conv_taps(p->conv);
    int32_t *list = p->taps;
    for (int64_t phase = 0; phase < phase_count(p); phase++) {
        const int64_t count = phase_taps(p, phase);
        tap t = {.index = -1};
        for (int64_t i = 0; next_tap(p, phase, &t); i++) {
            for (int64_t c = 0; c < p->channels; c++) {
                list[p->tap_rows ? i * p->channels + c : c * count + i] = t.offset + c;
                if (p->tap_rows) p->tap_rows[i * p->channels + c] = (c * taps + i) * p->filters;
            }
        }
        list += count * p->channels;
    }
}

/* For the data gradient, whose source channels are the first axis of w. */
static void pack_phases(const void *context, int64_t begin, int64_t end) {
    const plan *p = context;
    const int64_t taps = mx_conv_taps(p->conv), width = mx_panel_width();
    float *packed = p->weights;
    for (int64_t phase = 0; phase < phase_count(p); phase++) {
        const int64_t count = phase_taps(p, phase), depth = count * p->channels;
        tap t = {.index = -1};
        for (int64_t i = 0; next_tap(p, phase, &t); i++) {
            for (int64_t c = begin; c < end; c++) {
                for (int64_t first = 0; first < p->filters; first += width) {
                    const int64_t columns = mx_min(width, p->filters - first), ld = mx_packed_columns(columns);
                    const float *from = (const float *)p->conv->w + (c * p->filters + first) * taps + t.index;
                    float *to = packed + first * depth + (c * count + i) * ld;
                    for (int64_t j = 0; j < columns; j++) to[j] = from[j * taps];
                    for (int64_t j = columns; j < ld; j++) to[j] = 0;
                }
            }
        }
        packed += depth * mx_packed_columns(p->filters);
    }
}

static void copy_row(const plan *p, float *to, const float *from) {
    const axis_plan *w = &p->across;
    const int64_t length = p->row_ld / p->pixel_ld, pixel = p->pixel_ld * (int64_t)sizeof(float);
    const int64_t begin = from ? mx_min(mx_ceil_div(-w->first, w->skip), length) : length;
    const int64_t end = mx_max(mx_min(mx_ceil_div(w->source_length - w->first, w->skip), length), begin);
    memset(to, 0, begin * pixel);
    const int64_t run = p->pixel_ld == p->channels && w->skip == 1 ? end - begin : 1;
    for (int64_t i = begin; i < end; i += run)
        memcpy(to + i * p->pixel_ld, from + (w->first + i * w->skip) * p->channels, run * p->channels * sizeof(float));
    memset(to + end * p->pixel_ld, 0, (length - end) * pixel);
}

static void load_chunk(const plan *p, int64_t index, chunk *c) {
    const axis_plan *w = &p->down;
    c->image = index / p->bands * p->images;
    c->images = mx_min(p->images, p->conv->batch - c->image);
    c->row = index % p->bands * p->band;
    c->rows = mx_min(p->band, w->windows - c->row);
    for (int64_t image = 0; image < c->images; image++) {
        for (int64_t i = 0; i < copy_length(w, c->rows); i++) {
            const int64_t row = w->first + (c->row * w->step + i) * w->skip;
            const int64_t pixel = ((c->image + image) * w->source_length + row) * p->across.source_length;
            copy_row(p, c->copy + image * p->image_ld + i * p->row_ld,
                     row >= 0 && row < w->source_length ? p->source + pixel * p->channels : NULL);
        }
    }
}

/* Where the chunk's part of the result starts. */
static int64_t result_start(const plan *p, const chunk *c) {
    return (c->image * p->down.result_length + c->row * p->down.phases) * p->across.result_length * p->filters;
}

/* Lists where the windows of a phase lie, and where their results go. Gives their number. */
static int64_t list_windows(const plan *p, const chunk *c, int64_t phase) {
    const axis_plan *down = &p->down, *across = &p->across;
    const int64_t top = phase / across->phases, left = phase % across->phases;
    const int64_t rows = mx_min(c->rows, mx_ceil_div(down->result_length - top, down->phases) - c->row);
    const int32_t columns = mx_ceil_div(across->result_length - left, across->phases);
    const int32_t window_step = across->step * p->pixel_ld, result_step = across->phases * p->filters;
    int64_t count = 0;
    for (int64_t image = 0; image < c->images; image++) {
        for (int64_t row = 0; row < rows; row++, count += columns) {
            const int32_t window = image * p->image_ld + row * down->step * p->row_ld;
            const int64_t result_row = image * down->result_length + row * down->phases + top;
            const int32_t result = (result_row * across->result_length + left) * p->filters;
            for (int32_t i = 0; i < columns; i++) {
                c->windows[count + i] = window + i * window_step;
                c->results[count + i] = result + i * result_step;
            }
        }
    }
    return count;
}

/* Estimates the next chunk's part of the result, or of the source, for prefetching: as large as this one's, and just
 * after it. */
static mx_prefetch next_of(const plan *p, const chunk *c, bool of_source) {
    const axis_plan *down = &p->down, *across = &p->across;
    const int64_t length = of_source ? down->source_length : down->result_length;
    const int64_t step = of_source ? down->step * down->skip : down->phases;
    const int64_t row = of_source ? across->source_length * p->channels : across->result_length * p->filters;
    const int64_t rows = c->images * mx_min(c->rows * step, length), first = c->image * length + c->row * step + rows;
    if (first + rows > p->conv->batch * length) return (mx_prefetch){0};
    return mx_prefetch_run((of_source ? p->source : p->result) + first * row, rows * row);
}

/* The larger of the two is the one to fetch ahead. */
static mx_prefetch next_chunk(const plan *p, const chunk *c) {
    const mx_prefetch source = next_of(p, c, true), result = next_of(p, c, false);
    return source.columns > result.columns ? source : result;
}

static void multiply_share(const chunk *c, mx_block_args block) {
    block.alpha = 1;
    block = mx_block_columns(block, c->first_filter, c->filters);
    mx_block_multiply(&block);
}

static void convolve_chunk(const plan *p, const chunk *c) {
    const mx_conv *conv = p->conv;
    mx_block_args block = {
        .a = c->copy,
        .a_rows = c->windows,
        .a_columns = p->taps,
        .b = p->weights ? p->weights : conv->w,
        .b_form = p->weights || conv->is_packed ? MX_BLOCK_PACKED : MX_BLOCK_TRANSPOSED,
        .c = p->result + result_start(p, c),
        .c_rows = c->results,
        .epilogue = conv->epilogue,
    };
    if (conv->epilogue.residual) block.epilogue.residual = (const float *)conv->epilogue.residual + result_start(p, c);
    for (int64_t phase = 0; phase < phase_count(p); phase++) {
        block.rows = list_windows(p, c, phase);
        block.depth = block.ldb = phase_taps(p, phase) * p->channels;
        block.next = mx_prefetch_share(next_chunk(p, c), phase_count(p), phase);
        if (block.rows) multiply_share(c, block);
        block.a_columns += block.depth;
        block.b = (const float *)block.b + block.depth * mx_packed_columns(p->filters);
    }
}

static void sum_chunk(const plan *p, const chunk *c, float *sums, bool is_first) {
    multiply_share(c, (mx_block_args){
                          .rows = p->channels * mx_conv_taps(p->conv),
                          .depth = list_windows(p, c, 0),
                          .a = c->copy,
                          .a_rows = p->taps,
                          .a_columns = c->windows,
                          .b = p->result + result_start(p, c),
                          .ldb = p->filters,
                          .c = sums,
                          .c_rows = p->tap_rows,
                          .beta = is_first ? 0 : 1,
                          .next = next_chunk(p, c),
                      });
}

/* A task is one share of the chunks and one of the panels. A stage is a chunk, and a lane a panel. */
static void run_chunk(const void *context, mx_stage stage) {
    const plan *p = context;
    const int64_t share = stage.task / p->column_shares, across = stage.task % p->column_shares;
    const int64_t index = mx_share_start(p->chunks, p->chunk_shares, share) + stage.index;
    const int64_t panel = mx_share_start(panel_count(p), p->column_shares, across);
    const int64_t end = mx_min(panel + stage.end, mx_share_start(panel_count(p), p->column_shares, across + 1));
    chunk c = {.first_filter = (panel + stage.begin) * mx_panel_width()};
    c.filters = mx_min(end * mx_panel_width(), p->filters) - c.first_filter;
    if (c.filters <= 0 || index == mx_share_start(p->chunks, p->chunk_shares, share + 1)) return;
    carve_scratch(p, &(mx_carver){.base = p->scratch + mx_thread_index() * p->scratch_bytes}, &c);
    load_chunk(p, index, &c);
    if (p->tap_rows)
        sum_chunk(p, &c, p->weights + share * mx_conv_weight_size(p->conv), stage.index == 0);
    else
        convolve_chunk(p, &c);
}

static void collect_filters(const void *context, int64_t begin, int64_t end) {
    const plan *p = context;
    const int64_t depth = p->channels * mx_conv_taps(p->conv), step = 4 * MX_LINE_FLOATS;
    for (int64_t k = 0; k < depth; k += step)
        for (int64_t share = 0; share < p->chunk_shares; share++)
            mx_block_transpose((float *)p->conv->w + begin * depth + k, depth,
                               p->weights + (share * depth + k) * p->filters + begin, p->filters,
                               mx_min(step, depth - k), end - begin, share > 0);
}

static mx_status direct_run(const mx_conv *conv, char *workspace) {
    const plan p = plan_of(conv, &(mx_carver){.base = workspace});
    const int64_t taps = mx_conv_taps(conv);
    list_taps(&p);
    if (conv->pass == MX_CONV_DATA_GRAD) mx_parallel_ranges(p.channels, p.filters * taps, 1, pack_phases, &p);
    mx_parallel_stages((mx_staged_work){p.chunk_shares * p.column_shares, mx_ceil_div(p.chunks, p.chunk_shares),
                                        mx_ceil_div(panel_count(&p), p.column_shares), 1, MX_WORK_PER_THREAD},
                       run_chunk, &p);
    if (conv->pass == MX_CONV_WEIGHT_GRAD)
        mx_parallel_ranges(p.filters, p.channels * taps, MX_LINE_FLOATS, collect_filters, &p);
    return MX_OK;
}

static size_t direct_workspace(const mx_conv *conv) {
    mx_carver carver = {0};
    plan_of(conv, &carver);
    return carver.used;
}

/* Offsets are 32-bit. They stay within the weights, or within a few hundred windows or one image with its padding. */
static bool direct_suits(const mx_conv *conv) {
    if (!mx_conv_suits_blocks(conv)) return false;
    double image = (double)mx_max(conv->in_channels, conv->out_channels) + MX_LINE_FLOATS, window = image;
    for (const mx_conv_axis *axis = conv->axes; axis < conv->axes + MX_CONV_AXES; axis++) {
        const int64_t reach = (axis->kernel - 1) * axis->dilate;
        /* With more padding than this, the copy would be mostly zeros. */
        if (axis->pad > mx_min(reach, axis->in + 2) || axis->stride > MOST_STRIDE) return false;
        image *= (double)(axis->in + axis->stride) + 2.0 * (double)reach;
        window *= (double)(reach + axis->stride);
    }
    return image < INT32_MAX && window * 2 * CHUNK_WINDOWS < INT32_MAX && mx_conv_weight_size(conv) < INT32_MAX;
}

static mx_gemm_args weights_as_matrix(const mx_conv *conv) {
    return (mx_gemm_args){.dtype = MX_FLOAT32,
                          .n = conv->out_channels,
                          .k = conv->in_channels * mx_conv_taps(conv),
                          .b = {.data = conv->w, .transposed = true}};
}

static int64_t direct_packed_size(const mx_conv *conv) {
    const mx_gemm_args g = weights_as_matrix(conv);
    return mx_gemm_packed_size(&g);
}

static void direct_pack(const mx_conv *conv, void *packed) {
    const mx_gemm_args g = weights_as_matrix(conv);
    mx_gemm_pack(&g, packed);
}

const mx_conv_method mx_conv_direct = {.name = "direct",
                                       .suits = direct_suits,
                                       .workspace = direct_workspace,
                                       .run = direct_run,
                                       .packed_size = direct_packed_size,
                                       .pack = direct_pack};
