/* Winograd's F(4x4, 3x3), for 3x3 kernels without a stride.
 *
 * The result is cut into tiles of 4x4 pixels. Each tile's 6x6 window of the source, and each filter, is transformed to
 * 36 points; at every point a matrix product sums over channels; and the 36 sums are transformed back to 16 pixels.
 * That takes a quarter of the direct method's multiplications. The data gradient is the same with the filters
 * flipped. The weight gradient runs the last transform and the filters' backwards, and its products sum over tiles. */
#include <string.h>

#include "ndarray/base/tasks.h"
#include "ops/cpu/block.h"
#include "ops/cpu/conv.h"

enum {
    TILE = 4,
    WINDOW = 6,
    POINTS = WINDOW * WINDOW,
    TAPS = 9,
    LINE = MX_LINE_FLOATS,
    FEW = 8,           /* The channels of a panel of filters that pass through a buffer together. */
    BATCH_TILES = 48,  /* That one thread takes through all three stages. */
    ROUND_TILES = 128, /* Of the weight gradient, between two updates of it. */
    ROUND_FLOATS = 1 << 21,
    GRADIENT_CHANNELS = 48,
    SMALL_WEIGHTS = 64 * 64 * TAPS,
    MOST_CHANNELS = 1 << 14, /* Keeps offsets within 32 bits. */
    TILE_COST = 500,         /* Of transforming one channel, in multiply-adds. */
    FILTER_COST = 400
};

/* 36 matrices, one for each point. Their distance is an odd number of cache lines, as a transform touches all. */
typedef struct points {
    float *data;
    int64_t step;
} points;

typedef struct image {
    char *data;
    int64_t height, width, channels, size; /* The size is an element's. */
} image;

typedef struct plan {
    const mx_conv *conv;
    image source, result;
    int64_t top, left;           /* The padding of the source. */
    int64_t down, across, tiles; /* Of an image, and in all. */
    int64_t panels, threads;
    int64_t batch;                        /* The tiles whose windows are held transformed together. */
    bool shares_tiles;                    /* Threads share one batch, and not the transformed filters. */
    int64_t first, count, channel_shares; /* The weight gradient's present round, and how it cuts the channels. */
    /* In the workspace. Windows are stored a cache line of channels at a time: see `channel_at`. */
    float *zeros, *bias, *filters, *gradients;
    float *sums; /* Of the weight gradient, channels first. They are w itself if that has their form. */
    int32_t *channel_at, *tile_at;
    points windows;
    char *scratch;
    size_t scratch_bytes;
} plan;

typedef struct scratch {
    points windows, filters, sums;
} scratch;

typedef struct place {
    int64_t image, row, column;
} place;

static place place_of(const plan *p, int64_t tile) {
    return (place){tile / p->across / p->down, tile / p->across % p->down * TILE, tile % p->across * TILE};
}

static void next_place(const plan *p, place *at) {
    if ((at->column += TILE) < p->result.width) return;
    at->column = 0;
    if ((at->row += TILE) < p->result.height) return;
    at->row = 0;
    at->image++;
}

static int64_t pixel_offset(const image *m, place at) {
    return ((at.image * m->height + at.row) * m->width + at.column) * m->channels;
}

/* The pixels of a square, with zeros for those outside the image. */
static inline void find_pixels(const plan *p, const image *m, place at, int size, const void **pixels) {
    const int64_t corner = pixel_offset(m, at);
    for (int i = 0; i < size; i++)
        for (int j = 0; j < size; j++) {
            const bool inside =
                (uint64_t)(at.row + i) < (uint64_t)m->height && (uint64_t)(at.column + j) < (uint64_t)m->width;
            pixels[i * size + j] =
                inside ? m->data + (corner + (i * m->width + j) * m->channels) * m->size : (char *)p->zeros;
        }
}

/* How many channels of a panel of filters are transformed at a time: what fits in L2 at the panel's width. */
static int64_t filter_channels(void) { return mx_cpu_has(MX_CPU_AVX512) ? 64 : 128; }

static int64_t point_step(int64_t floats) { return (mx_ceil_div(floats, LINE) | 1) * LINE; }
static int64_t panel_columns(const plan *p, int64_t panel) {
    return mx_min(mx_panel_width(), p->result.channels - panel * mx_panel_width());
}

/* One panel of an array of them, each of whose matrices has `rows` rows. */
static points panel_of(const plan *p, float *all, int64_t rows, int64_t panel) {
    return (points){all + panel * POINTS * point_step(rows * mx_panel_width()),
                    point_step(rows * panel_columns(p, panel))};
}

static int64_t panels_size(const plan *p, int64_t rows) {
    return POINTS *
           ((p->panels - 1) * point_step(rows * mx_panel_width()) + point_step(rows * panel_columns(p, p->panels - 1)));
}

/* The weights of a forward pass, with a column for each filter. */
static mx_block_args filters_as_matrix(const mx_conv *conv) {
    return (mx_block_args){.columns = conv->out_channels,
                           .depth = conv->in_channels * TAPS,
                           .b = conv->w,
                           .ldb = conv->in_channels * TAPS,
                           .b_dtype = conv->dtype,
                           .b_form = conv->is_packed ? MX_BLOCK_PACKED : MX_BLOCK_TRANSPOSED};
}

/* Reads FEW channels of a panel of filters, as a row of the panel for each of their taps. The data gradient takes the
 * last tap first. */
static const float *gather_taps(const plan *p, int64_t panel, int64_t channel, float *taps) {
    const mx_conv *conv = p->conv;
    const mx_filter_layout layout = mx_conv_filter_layout(conv);
    const int64_t columns = panel_columns(p, panel), first = panel * mx_panel_width();
    const bool is_backward = conv->pass == MX_CONV_DATA_GRAD;
    if (!is_backward && !conv->weights_last) {
        mx_block_args w = mx_block_columns(filters_as_matrix(conv), first, columns);
        if (conv->is_packed && conv->dtype == MX_FLOAT32) return (const float *)w.b + channel * TAPS * columns;
        if (conv->is_packed) w.ldb = columns;
        mx_pack_b_float32(&w, channel * TAPS, FEW * TAPS, taps);
        return taps;
    }
    for (int64_t c = 0; c < FEW; c++) {
        float wide[MX_PANEL_AVX512 * TAPS], *row = taps + (c * TAPS + (is_backward ? TAPS - 1 : 0)) * columns;
        const int64_t at = (channel + c) * layout.source + first * layout.result, ld = is_backward ? -columns : columns;
        const void *w = mx_offset(conv->w, conv->dtype, at);
        if (conv->weights_last) {
            for (int64_t tap = 0; tap < TAPS; tap++)
                for (int64_t j = 0; j < columns; j++)
                    row[tap * ld + j] = mx_conv_element(w, conv->dtype, tap * layout.tap + j * layout.result);
            continue;
        }
        if (conv->dtype != MX_FLOAT32) mx_convert(wide, MX_FLOAT32, w, conv->dtype, columns * TAPS);
        mx_block_transpose(row, ld, conv->dtype == MX_FLOAT32 ? w : wide, TAPS, columns, TAPS, false);
    }
    return taps;
}

#define MX_TEMPLATE "ops/cpu/conv_winograd.inc"
#include "ops/cpu/each_vector.h"

static plan outline(const mx_conv *conv) {
    const mx_conv_axis *rows = &conv->axes[1], *columns = &conv->axes[2];
    const int64_t size = (int64_t)mx_dtype_size(conv->dtype);
    const image x = {conv->x, rows->in, columns->in, conv->in_channels, size};
    const image y = {conv->y, rows->out, columns->out, conv->out_channels, size};
    plan p = {conv, x, y, rows->pad, columns->pad, .threads = mx_conv_threads(conv)};
    if (conv->pass == MX_CONV_DATA_GRAD) p = (plan){conv, y, x, 2 - rows->pad, 2 - columns->pad, .threads = p.threads};
    p.down = mx_ceil_div(p.result.height, TILE);
    p.across = mx_ceil_div(p.result.width, TILE);
    p.tiles = conv->batch * p.down * p.across;
    p.panels = mx_ceil_div(p.result.channels, mx_panel_width());
    /* Of the transformed windows and filters, the smaller is kept whole and the other is made in pieces. */
    p.shares_tiles = conv->pass == MX_CONV_WEIGHT_GRAD || p.tiles <= p.result.channels;
    return p;
}

/* Transformed filters are four times the size. Large ones that few tiles use take longer to fetch than to make, and are
 * packed only into panels. */
static bool packs_points(const plan *p) {
    return !p->shares_tiles || mx_conv_weight_size(p->conv) <= SMALL_WEIGHTS || p->conv->weights_last;
}

static points carve_points(mx_carver *carver, int64_t floats) {
    return (points){mx_carve(carver, POINTS * point_step(floats), sizeof(float)), point_step(floats)};
}

static scratch carve_scratch(const plan *p, mx_carver *carver) {
    const int64_t width = panel_columns(p, 0);
    if (p->conv->pass == MX_CONV_WEIGHT_GRAD) return (scratch){.sums = carve_points(carver, GRADIENT_CHANNELS * width)};
    scratch s = {.windows = p->windows, .sums = carve_points(carver, p->batch * width)};
    if (!p->shares_tiles) s.windows = carve_points(carver, p->batch * p->source.channels);
    if (p->shares_tiles) s.filters = carve_points(carver, filter_channels() * width);
    return s;
}

static scratch own_scratch(const plan *p) {
    return carve_scratch(p, &(mx_carver){.base = p->scratch + mx_thread_index() * p->scratch_bytes});
}

static plan plan_of(const mx_conv *conv, mx_carver *carver) {
    plan p = outline(conv);
    const int64_t channels = p.source.channels;
    if (conv->pass == MX_CONV_WEIGHT_GRAD) {
        const int64_t fitting = ROUND_FLOATS / POINTS / (channels + p.result.channels);
        p.batch = mx_ceil_div(p.tiles, mx_ceil_div(p.tiles, mx_min(ROUND_TILES, mx_max(fitting, ROUND_TILES / 2))));
        p.gradients = mx_carve(carver, panels_size(&p, p.batch), sizeof(float));
        p.tile_at = mx_carve(carver, p.batch, sizeof(int32_t));
        const bool sums_in_place = conv->dtype == MX_FLOAT32 && !conv->weights_last;
        p.sums = sums_in_place ? conv->w : mx_carve(carver, mx_conv_weight_size(conv), sizeof(float));
        const int64_t least = mx_ceil_div(channels, GRADIENT_CHANNELS);
        p.channel_shares = mx_min(p.panels % p.threads ? mx_round_up(least, p.threads) : least, channels / 4);
    } else {
        const int64_t batches = mx_round_up(mx_ceil_div(p.tiles, BATCH_TILES), p.threads);
        p.batch = p.shares_tiles ? p.tiles : mx_ceil_div(p.tiles, batches);
        if (conv->is_packed && packs_points(&p)) p.filters = conv->w;
        if (!conv->is_packed && !p.shares_tiles) p.filters = mx_carve(carver, panels_size(&p, channels), sizeof(float));
    }
    p.zeros = mx_carve(carver, mx_max(channels, p.result.channels), sizeof(float));
    p.bias = mx_carve(carver, p.result.channels, sizeof(float));
    p.channel_at = mx_carve(carver, channels, sizeof(int32_t));
    if (p.shares_tiles) p.windows = carve_points(carver, p.batch * channels);
    mx_carver one = {0};
    carve_scratch(&p, &one);
    p.scratch_bytes = one.used;
    p.scratch = mx_carve(carver, p.threads, p.scratch_bytes);
    return p;
}

static void share_out(const plan *p, int64_t count, mx_range_body *body) {
    mx_parallel_tasks(count, p->threads > 1 ? 2 * MX_WORK_PER_THREAD : 0, 1, body, p);
}

/* The products at the first half of the points prefetch block.next, and the others `also`. */
static void multiply_points(mx_block_args block, points a, points b, points c, mx_prefetch also) {
    block.ldc = block.columns;
    block.alpha = 1;
    for (int first = 0; first < POINTS; first += POINTS / 2, block.next = also) {
        block.a = a.data + first * a.step;
        block.b = b.data + first * b.step;
        block.c = c.data + first * c.step;
        mx_block_multiply_series(&block, (mx_block_series){POINTS / 2, a.step, b.step, c.step});
    }
}

/* Roughly the part of an image that a range of tiles is the first to touch: a tile needs whole rows. */
static mx_prefetch tiles_ahead(const plan *p, const image *m, int64_t first, int64_t count) {
    const int64_t floats = m->height * m->width * m->channels * m->size / (int64_t)sizeof(float),
                  tiles = p->down * p->across;
    first += p->across / 2;
    count = mx_min(count, p->tiles - first);
    if (count <= 0) return (mx_prefetch){0};
    return mx_prefetch_run((float *)m->data + first / tiles * floats + first % tiles * (floats / tiles),
                           count * (floats / tiles));
}

/* The weights that are transformed after those of a panel's channels up to `channel`. */
static mx_prefetch weights_after(const plan *p, int64_t panel, int64_t channel) {
    if (channel >= p->source.channels) {
        channel = 0;
        if (++panel == p->panels) return (mx_prefetch){0};
    }
    const int64_t ld = p->conv->in_channels * TAPS, first = panel * mx_panel_width(), columns = panel_columns(p, panel);
    const int64_t count = mx_min(filter_channels(), p->source.channels - channel);
    const int64_t size = p->source.size;
    const char *w = p->conv->w;
    if (p->conv->weights_last) return (mx_prefetch){0};
    if (p->conv->is_packed)
        return mx_prefetch_matrix(w + (first * ld + channel * TAPS * columns) * size, count * TAPS, columns, columns,
                                  size);
    if (p->conv->pass == MX_CONV_FORWARD)
        return mx_prefetch_matrix(w + (first * ld + channel * TAPS) * size, columns, count * TAPS, ld, size);
    return mx_prefetch_matrix(w + (channel * ld + first * TAPS) * size, count, columns * TAPS, ld, size);
}

/* A task is a line of channels of one panel. */
static void transform_filters(const void *context, int64_t begin, int64_t end) {
    const plan *p = context;
    const int64_t lines = p->source.channels / LINE;
    for (int64_t task = begin; task < end; task++) {
        const int64_t panel = task / lines, channel = task % lines * LINE;
        points to = panel_of(p, p->filters, p->source.channels, panel);
        to.data += channel * panel_columns(p, panel);
        MX_PICK_VECTOR(filters_to_points)(p, panel, channel, LINE, to);
    }
}

static void convolve_batches(const void *context, int64_t begin, int64_t end) {
    const plan *p = context;
    const scratch s = own_scratch(p);
    mx_block_args block = {.depth = p->source.channels, .lda = LINE, .a_columns = p->channel_at};
    for (int64_t first = begin * p->batch; first < end * p->batch; first += p->batch) {
        block.rows = mx_min(p->batch, p->tiles - first);
        MX_PICK_VECTOR(windows_to_points)(p, first, block.rows, s.windows);
        const mx_prefetch source = tiles_ahead(p, &p->source, first + p->batch, p->batch);
        const mx_prefetch result = tiles_ahead(p, &p->result, first + p->batch, p->batch);
        for (int64_t panel = 0; panel < p->panels; panel++) {
            block.columns = panel_columns(p, panel);
            block.next = mx_prefetch_share(source, p->panels, panel);
            multiply_points(block, s.windows, panel_of(p, p->filters, block.depth, panel), s.sums,
                            mx_prefetch_share(result, p->panels, panel));
            MX_PICK_VECTOR(points_to_tiles)(p, panel, first, block.rows, s.sums);
        }
    }
}

static void convolve_panels(const void *context, int64_t begin, int64_t end) {
    const plan *p = context;
    const scratch s = own_scratch(p);
    const int64_t channels = p->source.channels, step = p->filters ? channels : filter_channels();
    for (int64_t panel = begin; panel < end; panel++) {
        mx_block_args block = {.rows = p->tiles, .columns = panel_columns(p, panel), .lda = LINE};
        for (int64_t channel = 0; channel < channels; channel += step) {
            const mx_prefetch weights = p->filters ? (mx_prefetch){0} : weights_after(p, panel, channel + step);
            block.depth = mx_min(step, channels - channel);
            block.a_columns = p->channel_at + channel;
            block.beta = channel > 0;
            block.next = mx_prefetch_share(weights, 2, 0);
            if (!p->filters) MX_PICK_VECTOR(filters_to_points)(p, panel, channel, block.depth, s.filters);
            multiply_points(block, p->windows, p->filters ? panel_of(p, p->filters, channels, panel) : s.filters,
                            s.sums, mx_prefetch_share(weights, 2, 1));
        }
        MX_PICK_VECTOR(points_to_tiles)(p, panel, 0, p->tiles, s.sums);
    }
}

static void transform_shared_tiles(const void *context, int64_t begin, int64_t end) {
    const plan *p = context;
    const points windows = {p->windows.data + begin * LINE, p->windows.step};
    MX_PICK_VECTOR(windows_to_points)(p, p->first + begin, end - begin, windows);
    for (int64_t panel = 0; p->gradients && panel < p->panels; panel++) {
        points to = panel_of(p, p->gradients, p->batch, panel);
        to.data += begin * panel_columns(p, panel);
        MX_PICK_VECTOR(tiles_to_points)(p, panel, p->first + begin, end - begin, to);
    }
}

static void sum_tiles(const void *context, int64_t begin, int64_t end) {
    const plan *p = context;
    const scratch s = own_scratch(p);
    const mx_prefetch x = tiles_ahead(p, &p->source, p->first + p->batch, p->batch);
    const mx_prefetch dy = tiles_ahead(p, &p->result, p->first + p->batch, p->batch);
    const int64_t tasks = p->panels * p->channel_shares;
    for (int64_t task = begin; task < end; task++) {
        const int64_t panel = task / p->channel_shares, share = task % p->channel_shares;
        const int64_t channel = mx_share_start(p->source.channels, p->channel_shares, share);
        const mx_block_args block = {.rows = mx_share_start(p->source.channels, p->channel_shares, share + 1) - channel,
                                     .columns = panel_columns(p, panel),
                                     .depth = p->count,
                                     .a_rows = p->channel_at + channel,
                                     .a_columns = p->tile_at,
                                     .next = mx_prefetch_share(x, tasks, task)};
        multiply_points(block, p->windows, panel_of(p, p->gradients, p->batch, panel), s.sums,
                        mx_prefetch_share(dy, tasks, task));
        MX_PICK_VECTOR(points_to_filters)(p, panel, channel, block.rows, s.sums);
    }
}

static void store_sums(const plan *p) {
    const mx_conv *conv = p->conv;
    const mx_shape shape = MX_SHAPE(conv->out_channels, conv->in_channels, 3, 3);
    mx_tensor_assign(&(mx_tensor){conv->w, shape, conv->dtype, conv->weights_last ? MX_CHANNELS_LAST : MX_PLAIN},
                     &(mx_tensor){p->sums, shape, MX_FLOAT32, MX_PLAIN});
}

static mx_status winograd_run(const mx_conv *conv, char *workspace) {
    plan p = plan_of(conv, &(mx_carver){.base = workspace});
    memset(p.zeros, 0, mx_max(p.source.channels, p.result.channels) * sizeof(float));
    const void *bias = conv->epilogue.bias;
    mx_convert(p.bias, MX_FLOAT32, bias ? bias : p.zeros, conv->dtype, p.result.channels);
    for (int64_t c = 0; c < p.source.channels; c++) p.channel_at[c] = c / LINE * p.batch * LINE + c % LINE;
    if (conv->pass == MX_CONV_WEIGHT_GRAD) {
        for (int64_t tile = 0; tile < p.batch; tile++) p.tile_at[tile] = tile * LINE;
        for (p.first = 0; p.first < p.tiles; p.first += p.batch) {
            p.count = mx_min(p.batch, p.tiles - p.first);
            share_out(&p, p.count, transform_shared_tiles);
            share_out(&p, p.panels * p.channel_shares, sum_tiles);
        }
        if (p.sums != conv->w) store_sums(&p);
    } else if (p.shares_tiles) {
        share_out(&p, p.tiles, transform_shared_tiles);
        share_out(&p, p.panels, convolve_panels);
    } else {
        if (!conv->is_packed) share_out(&p, p.panels * (p.source.channels / LINE), transform_filters);
        share_out(&p, mx_ceil_div(p.tiles, p.batch), convolve_batches);
    }
    return MX_OK;
}

static size_t winograd_workspace(const mx_conv *conv) {
    mx_carver carver = {0};
    plan_of(conv, &carver);
    return carver.used;
}

/* About how many times as fast as the direct method in float32 it is; 0 where it does not apply. */
static double gain_of(const mx_conv *conv) {
    if (conv->groups > 1 || !mx_conv_axis_is_absent(&conv->axes[0])) return 0;
    if (conv->in_channels % LINE || conv->out_channels % LINE) return 0;
    for (const mx_conv_axis *axis = conv->axes + 1; axis < conv->axes + MX_CONV_AXES; axis++)
        if (axis->kernel != 3 || axis->stride != 1 || axis->dilate != 1 || axis->pad > 2) return 0;
    if (mx_max(conv->in_channels, conv->out_channels) > MOST_CHANNELS) return 0;
    /* The cost of one filter's channel, in multiply-adds. */
    const plan p = outline(conv);
    const double tile = POINTS + TILE_COST * (1.0 / (double)conv->in_channels + 1.0 / (double)conv->out_channels);
    const double filter = conv->is_packed && packs_points(&p) ? 0 : FILTER_COST;
    return (double)TAPS * (double)mx_conv_out_pixels(conv) / ((double)p.tiles * tile + filter);
}

/* The method competes with the bfloat16 instructions, and cannot use them: rounding its points would lose two more bits
 * than bfloat16 does. */
static bool winograd_suits(const mx_conv *conv) {
    const double gain = mx_blocks_suit(conv->dtype) ? gain_of(conv) : 0;
    return gain > 1 && (gain > mx_microkernel_for(conv->dtype)->pace || !mx_conv_direct.suits(conv));
}

static int64_t winograd_packed_bytes(const mx_conv *conv) {
    const plan p = outline(conv);
    return packs_points(&p) ? panels_size(&p, p.source.channels) * (int64_t)sizeof(float)
                            : mx_conv_weight_size(conv) * p.source.size;
}

static void winograd_pack(const mx_conv *conv, void *packed) {
    mx_conv plain = *conv;
    plain.is_packed = false;
    plan p = outline(&plain);
    if (!packs_points(&p)) {
        const mx_block_args filters = filters_as_matrix(&plain);
        mx_block_pack(&filters, packed);
        return;
    }
    p.filters = packed;
    memset(packed, 0, panels_size(&p, p.source.channels) * sizeof(float)); /* For the gaps between points. */
    share_out(&p, p.panels * (p.source.channels / LINE), transform_filters);
}

const mx_conv_method mx_conv_winograd = {.name = "Winograd",
                                         .suits = winograd_suits,
                                         .workspace = winograd_workspace,
                                         .run = winograd_run,
                                         .packed_bytes = winograd_packed_bytes,
                                         .pack = winograd_pack};
