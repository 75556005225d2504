/* Direct convolution, as an implicit GEMM: block.h reads its left operand from the copy of a chunk, through a table of
 * windows and a table of terms (conv_windows.h). Each group, and each phase of a data gradient, is a product of its
 * own.
 *
 * The weight gradient swaps the two tables, and so sums over windows. Each share of the chunks has a partial sum of
 * its own, and those are added at the end. */
#include <string.h>

#include "ndarray/base/tasks.h"
#include "ops/cpu/block.h"
#include "ops/cpu/conv_windows.h"

enum {
    CHUNK_WINDOWS = 256,
    LEAST_TILES = 4,
    BUNDLE_CHANNELS = 128,
    PRIVATE_WEIGHTS = 1 << 17, /* Above this, threads divide a weight gradient among them, and not its windows. */
    SHORTEST_RUN = 16,         /* Of adjacent terms, that is worth packing for a bfloat16 kernel. */
    CHUNKS_PER_PACKING = 3,    /* Fewer read the weights where they lie, if they can. */
    COLLECTED_TERMS = 4 * MX_LINE_FLOATS
};

typedef struct plan {
    mx_windows w;
    const mx_microkernel *kernel;          /* The copy has its dtype. */
    int64_t group_channels, group_filters; /* Of the source and the result. */
    int64_t depth, group_panels;           /* Of one group. */
    int64_t bundle, pixel_ld;              /* A copy holds a bundle of groups. */
    bool goes_by_taps;                     /* Terms go tap by tap, and not channel by channel. */
    int64_t chunk_shares, panel_shares;
    /* In the workspace. */
    int32_t *term_offsets; /* In a window of the copy, phase after phase. */
    int32_t *term_rows;    /* For the weight gradient: which row of a group's sums each term makes. */
    float *sums;           /* For it too: (chunk shares, groups, depth, group_filters). */
    char *packed;          /* The weights by group and then by phase, or NULL if they are read in place. */
    int64_t *packed_at;    /* Where each phase starts in a group, and where the group ends. */
    char *scratch;
    size_t scratch_bytes;
} plan;

/* What a thread is working on: some panels of one chunk. */
typedef struct task {
    const plan *plan;
    mx_chunk chunk;
    int64_t first_group, groups; /* That are in the copy. */
    char *copy;
    int32_t *windows, *results;
} task;

static int64_t size_of(mx_dtype dtype) { return (int64_t)mx_dtype_size(dtype); }
static int64_t panel_count(const plan *p) { return p->w.conv->groups * p->group_panels; }
static int64_t first_term(const plan *p, int64_t phase) { return p->w.phase_starts[phase] * p->group_channels; }

/* Whether the terms of a forward pass come in the order of w. */
static bool follows_weights(const plan *p) {
    const mx_conv *conv = p->w.conv;
    return conv->pass == MX_CONV_FORWARD && (p->goes_by_taps == conv->weights_last || mx_conv_taps(conv) == 1);
}

/* What does not depend on the threads, and so decides the packed form. A kernel that packs its left operand wants long
 * runs of adjacent terms. */
static plan outline(const mx_conv *conv) {
    plan p = {.w = mx_windows_of(conv)};
    p.group_channels = p.w.channels / conv->groups;
    p.group_filters = p.w.filters / conv->groups;
    p.depth = p.group_channels * mx_conv_taps(conv);
    const int64_t run = p.group_channels * (conv->groups == 1 ? conv->axes[MX_CONV_AXES - 1].kernel : 1);
    p.kernel = mx_microkernel_for(run >= SHORTEST_RUN ? conv->dtype : MX_FLOAT32);
    p.goes_by_taps = p.kernel->dtype != MX_FLOAT32 || conv->weights_last || conv->pass != MX_CONV_FORWARD;
    p.group_panels = mx_ceil_div(p.group_filters, p.kernel->panel);
    p.bundle = mx_min(mx_max(BUNDLE_CHANNELS / p.group_channels, 1), conv->groups);
    /* Pixels a power of two apart would compete for a few sets of the cache. */
    const int64_t line = MX_ALIGNMENT / size_of(p.kernel->dtype);
    p.pixel_ld = p.bundle * p.group_channels;
    if (p.pixel_ld % (2 * line) == 0) p.pixel_ld += line;
    return p;
}

/* A lone tap with no padding needs no copy, unless one would widen the source or spread its pixels over the cache. */
static void skip_needless_copy(plan *p, int64_t windows) {
    const mx_conv *conv = p->w.conv;
    const bool is_crowded = conv->pass == MX_CONV_WEIGHT_GRAD && p->kernel->dtype == MX_FLOAT32 &&
                            p->w.channels % (4 * MX_LINE_FLOATS) == 0;
    mx_windows in_place = p->w;
    in_place.is_in_place = mx_conv_taps(conv) == 1 && p->kernel->dtype == conv->dtype && !is_crowded;
    for (int i = 0; i < MX_CONV_AXES; i++) in_place.is_in_place &= conv->axes[i].pad == 0;
    if (!in_place.is_in_place || !mx_windows_fit(in_place, windows, p->w.channels)) return;
    p->w = in_place;
    p->bundle = conv->groups;
    p->pixel_ld = p->w.channels;
}

/* Every chunk reads all the weights, or updates all their sums, so a faster kernel needs larger chunks. */
static void cut_chunks(plan *p, mx_carver *carver) {
    const mx_conv *conv = p->w.conv;
    const bool makes_weights = conv->pass == MX_CONV_WEIGHT_GRAD;
    const int64_t threads = mx_conv_threads(conv), panels = panel_count(p);
    const int64_t most = CHUNK_WINDOWS * mx_min(p->kernel->pace, makes_weights ? 4 : 2);
    const int64_t fair = mx_windows_count(&p->w) * mx_min(panels, threads) / threads;
    skip_needless_copy(p, most);
    mx_windows_cut(&p->w, mx_min(most, mx_max(fair, (int64_t)LEAST_TILES * p->kernel->rows)), carver);

    const int64_t chunks = p->w.chunks;
    const bool sums_are_large = makes_weights && mx_conv_weight_size(conv) > PRIVATE_WEIGHTS;
    const bool by_panels = sums_are_large || (chunks < 4 * threads && chunks % threads && panels % threads == 0);
    p->panel_shares = mx_min(panels, by_panels ? threads : mx_max(threads / chunks, 1));
    p->chunk_shares = mx_min(chunks, threads / p->panel_shares);
}

static int64_t packed_bytes(const plan *p, int64_t columns, int64_t depth) {
    return mx_block_packed_bytes(
        &(mx_block_args){p->kernel, .columns = columns, .depth = depth, .b_dtype = p->w.conv->dtype});
}

static void carve_scratch(const plan *p, mx_carver *carver, task *t) {
    t->copy = mx_carve(carver, p->w.is_in_place ? 0 : p->w.copy_pixels, p->pixel_ld * size_of(p->kernel->dtype));
    t->windows = mx_carve(carver, p->w.chunk_windows, sizeof(int32_t));
    t->results = mx_carve(carver, p->w.chunk_windows, sizeof(int32_t));
}

static plan plan_of(const mx_conv *conv, mx_carver *carver) {
    plan p = outline(conv);
    cut_chunks(&p, carver);
    p.term_offsets = mx_carve(carver, p.depth, sizeof(int32_t));
    p.packed_at = mx_carve(carver, p.w.phases + 1, sizeof(int64_t));
    if (conv->pass == MX_CONV_WEIGHT_GRAD) {
        p.term_rows = mx_carve(carver, p.depth, sizeof(int32_t));
        p.sums = mx_carve(carver, p.chunk_shares, mx_conv_weight_size(conv) * sizeof(float));
    } else if (conv->is_packed) {
        p.packed = conv->w;
    } else if (!follows_weights(&p) || p.w.chunks >= CHUNKS_PER_PACKING) {
        /* Each phase that has taps may be padded by nearly a step. */
        const int64_t padding = mx_min(p.w.phases, mx_conv_taps(conv)) * (p.kernel->depth_step - 1);
        p.packed = mx_carve(carver, conv->groups, packed_bytes(&p, p.group_filters, p.depth + padding));
    }
    mx_carver scratch = {0};
    carve_scratch(&p, &scratch, &(task){0});
    p.scratch_bytes = scratch.used;
    p.scratch = mx_carve(carver, mx_conv_threads(conv), p.scratch_bytes);
    return p;
}

static void list_terms(const plan *p) {
    const mx_filter_layout w = mx_conv_filter_layout(p->w.conv);
    mx_windows_list_taps(&p->w);
    p->packed_at[0] = 0;
    for (int64_t phase = 0; phase < p->w.phases; phase++) {
        const int64_t first = p->w.phase_starts[phase], taps = p->w.phase_starts[phase + 1] - first;
        int32_t *offsets = p->term_offsets + first_term(p, phase);
        for (int64_t i = 0; i < taps; i++) {
            for (int64_t c = 0; c < p->group_channels; c++) {
                const int64_t term = p->goes_by_taps ? i * p->group_channels + c : c * taps + i;
                offsets[term] = (int32_t)(p->w.tap_pixels[first + i] * p->pixel_ld + c);
                if (p->term_rows) p->term_rows[term] = (int32_t)((i * w.tap + c * w.source) * p->group_filters);
            }
        }
        p->packed_at[phase + 1] = p->packed_at[phase] + packed_bytes(p, p->group_filters, taps * p->group_channels);
    }
}

/* The b of a group's forward pass, as w holds it. */
static mx_block_args plain_weights(const plan *p, int64_t group) {
    const mx_conv *conv = p->w.conv;
    return (mx_block_args){p->kernel,
                           .columns = p->group_filters,
                           .depth = p->depth,
                           .b = mx_offset(conv->w, conv->dtype, group * p->group_filters * p->depth),
                           .ldb = p->depth,
                           .b_dtype = conv->dtype,
                           .b_form = MX_BLOCK_TRANSPOSED};
}

/* Packs `depth` terms of a panel that go tap by tap, through a small buffer. `taps` is NULL if it would count from 0.
 */
static void pack_by_taps(const plan *p, const void *filters, const int32_t *taps, mx_block_args panel, char *packed) {
    enum { TERMS = MX_BFLOAT16_STEP };
    _Alignas(MX_ALIGNMENT) float buffer[TERMS * MX_PANEL_AVX512];
    const mx_filter_layout w = mx_conv_filter_layout(p->w.conv);
    const int64_t depth = panel.depth, columns = panel.columns;
    panel.b = buffer;
    panel.ldb = columns;
    panel.b_form = MX_BLOCK_PLAIN;
    for (int64_t first = 0, i = 0, c = 0; first < depth; first += TERMS, packed += mx_block_packed_bytes(&panel)) {
        panel.depth = mx_min(TERMS, depth - first);
        for (int64_t k = 0; k < panel.depth; k++) {
            const int64_t at = (taps ? taps[i] : i) * w.tap + c * w.source;
            if (++c == p->group_channels) c = 0, i++;
            if (panel.b_dtype == MX_FLOAT32)
                for (int64_t j = 0; j < columns; j++)
                    buffer[k * columns + j] = ((const float *)filters)[at + j * w.result];
            else
                for (int64_t j = 0; j < columns; j++)
                    memcpy((uint16_t *)buffer + k * columns + j, (const uint16_t *)filters + at + j * w.result,
                           sizeof(uint16_t));
        }
        mx_block_pack(&panel, packed);
    }
}

static void pack_panels(const void *context, int64_t begin, int64_t end) {
    const plan *p = context;
    const mx_conv *conv = p->w.conv;
    const mx_filter_layout w = mx_conv_filter_layout(conv);
    for (int64_t i = begin; i < end; i++) {
        const int64_t group = i / p->group_panels, first = i % p->group_panels * p->kernel->panel;
        const void *filters = mx_offset(conv->w, conv->dtype, group * w.group + first * w.result);
        mx_block_args panel =
            mx_block_columns(plain_weights(p, group), first, mx_min(p->kernel->panel, p->group_filters - first));
        for (int64_t phase = 0; phase < p->w.phases; phase++) {
            panel.depth = first_term(p, phase + 1) - first_term(p, phase);
            char *to = p->packed + group * p->packed_at[p->w.phases] + p->packed_at[phase] +
                       packed_bytes(p, first, panel.depth);
            if (follows_weights(p))
                mx_block_pack(&panel, to);
            else
                pack_by_taps(p, filters, p->w.tap_indices ? p->w.tap_indices + p->w.phase_starts[phase] : NULL, panel,
                             to);
        }
    }
}

static void pack_weights(const plan *p) {
    mx_parallel_tasks(panel_count(p), p->depth * mx_min(p->kernel->panel, p->group_filters), 1, pack_panels, p);
}

static void copy_pixels(void *context, char *to, int64_t pixel, int64_t step, int64_t count) {
    const task *t = context;
    const plan *p = t->plan;
    const mx_dtype dtype = p->w.conv->dtype, copied = p->kernel->dtype;
    const int64_t channels = p->w.channels, width = t->groups * p->group_channels;
    const int64_t run = p->pixel_ld == channels && width == channels && step == 1 ? count : 1;
    const int64_t size = size_of(dtype), ld = p->pixel_ld * size_of(copied);
    const char *from = p->w.source + (pixel * channels + t->first_group * p->group_channels) * size;
    for (int64_t i = 0; i < count; i += run) {
        if (copied == dtype)
            memcpy(to + i * ld, from + i * step * channels * size, run * width * size);
        else
            mx_convert(to + i * ld, copied, from + i * step * channels * size, dtype, run * width);
    }
}

/* What to prefetch. */
typedef struct regions {
    mx_prefetch source, result;
} regions;

static mx_prefetch region_of(const plan *p, const char *image, int64_t channels, mx_pixel_run run) {
    const int64_t size = size_of(p->w.conv->dtype);
    return mx_prefetch_matrix(image + run.first * channels * size, run.count, channels, channels, size);
}

static regions next_chunk(const plan *p, int64_t index) {
    if (index + 1 == p->w.chunks) return (regions){0};
    const mx_chunk next = mx_chunk_at(&p->w, index + 1);
    return (regions){region_of(p, p->w.source, p->w.channels, mx_chunk_source(&p->w, &next)),
                     region_of(p, p->w.result, p->w.filters, mx_chunk_result(&p->w, &next))};
}

static regions share_of(regions r, int64_t shares, int64_t i) {
    return (regions){mx_prefetch_share(r.source, shares, i), mx_prefetch_share(r.result, shares, i)};
}

/* A block prefetches one region, so its panels are divided between the two. A kernel that would then pack its left
 * operand twice takes the larger region alone. */
static void multiply_prefetching(mx_block_args block, regions next) {
    const int64_t panel = block.kernel->panel, panels = mx_ceil_div(block.columns, panel);
    const int64_t source = next.source.columns, both = source + next.result.columns;
    int64_t first = 2 * source > both ? block.columns : 0;
    if (block.kernel->dtype == MX_FLOAT32 && both > 0)
        first = mx_min((panels * source + both / 2) / both * panel, block.columns);
    for (int i = 0; i < 2; i++) {
        mx_block_args part =
            i ? mx_block_columns(block, first, block.columns - first) : mx_block_columns(block, 0, first);
        part.next = i ? next.result : next.source;
        mx_block_multiply(&part);
    }
}

/* The product for one phase of a group, whose windows are listed. */
static mx_block_args convolution_of(const task *t, int64_t group, int64_t phase, int64_t windows) {
    const plan *p = t->plan;
    const mx_conv *conv = p->w.conv;
    const int64_t filter = group * p->group_filters, at = t->chunk.result_pixel * p->w.filters + filter;
    mx_block_args block = plain_weights(p, group);
    if (p->packed) block.b = p->packed + group * p->packed_at[p->w.phases] + p->packed_at[phase];
    if (p->packed) block.b_form = MX_BLOCK_PACKED;
    block.rows = windows;
    block.depth = first_term(p, phase + 1) - first_term(p, phase);
    block.a_rows = t->windows;
    block.a_columns = p->term_offsets + first_term(p, phase);
    block.c = mx_offset(p->w.result, conv->dtype, at);
    block.c_rows = t->results;
    block.c_dtype = conv->dtype;
    block.epilogue = conv->epilogue;
    block.epilogue.bias = mx_offset(conv->epilogue.bias, conv->dtype, filter);
    block.epilogue.residual = mx_offset(conv->epilogue.residual, conv->dtype, at);
    return block;
}

static mx_block_args weight_gradient_of(const task *t, int64_t group, int64_t share, int64_t windows) {
    const plan *p = t->plan;
    const mx_conv *conv = p->w.conv;
    const int64_t filter = group * p->group_filters;
    return (mx_block_args){p->kernel,
                           .rows = p->depth,
                           .columns = p->group_filters,
                           .depth = windows,
                           .a_rows = p->term_offsets,
                           .a_columns = t->windows,
                           .b = mx_offset(p->w.result, conv->dtype, t->chunk.result_pixel * p->w.filters + filter),
                           .ldb = p->w.filters,
                           .b_dtype = conv->dtype,
                           .c = p->sums + (share * p->w.filters + filter) * p->depth,
                           .c_rows = p->term_rows};
}

/* Multiplies the groups that are in the copy, as far as their panels are among the stage's. */
static void multiply_bundle(const task *t, mx_stage stage, int64_t share, regions next) {
    const plan *p = t->plan;
    for (int64_t phase = 0; phase < p->w.phases; phase++) {
        const int64_t windows = mx_chunk_list(&p->w, &t->chunk, phase, p->pixel_ld, t->windows, t->results);
        for (int64_t i = 0; i < t->groups; i++) {
            const int64_t group = t->first_group + i, panel = group * p->group_panels;
            mx_block_args block =
                p->sums ? weight_gradient_of(t, group, share, windows) : convolution_of(t, group, phase, windows);
            block.a = mx_offset(t->copy, p->kernel->dtype, i * p->group_channels);
            block.a_dtype = p->kernel->dtype;
            block.alpha = 1;
            block.beta = p->sums && stage.index > 0;
            const int64_t first = mx_max(stage.begin - panel, 0) * p->kernel->panel;
            block = mx_block_columns(block, first,
                                     mx_min((stage.end - panel) * p->kernel->panel, p->group_filters) - first);
            multiply_prefetching(block, share_of(next, p->w.phases * t->groups, phase * t->groups + i));
        }
    }
}

/* A task is one share of the chunks and one of the panels. A stage is a chunk, and a lane a panel. */
static void run_chunk(const void *context, mx_stage stage) {
    const plan *p = context;
    const int64_t share = stage.task / p->panel_shares, across = stage.task % p->panel_shares;
    const int64_t index = mx_share_start(p->w.chunks, p->chunk_shares, share) + stage.index;
    const int64_t first_panel = mx_share_start(panel_count(p), p->panel_shares, across);
    stage.begin += first_panel;
    stage.end = mx_min(first_panel + stage.end, mx_share_start(panel_count(p), p->panel_shares, across + 1));
    if (stage.begin >= stage.end || index == mx_share_start(p->w.chunks, p->chunk_shares, share + 1)) return;

    task t = {p, mx_chunk_at(&p->w, index), .first_group = stage.begin / p->group_panels};
    carve_scratch(p, &(mx_carver){.base = p->scratch + mx_thread_index() * p->scratch_bytes}, &t);
    const int64_t end_group = mx_ceil_div(stage.end, p->group_panels);
    const int64_t bundles = mx_ceil_div(end_group - t.first_group, p->bundle);
    const regions next = next_chunk(p, index);
    for (int64_t i = 0; i < bundles; i++, t.first_group += p->bundle) {
        t.groups = mx_min(p->bundle, end_group - t.first_group);
        if (p->w.is_in_place)
            t.copy = mx_offset(p->w.source, p->kernel->dtype,
                               t.chunk.source_pixel * p->w.channels + t.first_group * p->group_channels);
        else
            mx_chunk_load(&p->w, &t.chunk,
                          &(mx_chunk_copy){t.copy, p->pixel_ld * size_of(p->kernel->dtype), copy_pixels, &t});
        multiply_bundle(&t, stage, share, share_of(next, bundles, i));
    }
}

/* Adds up the shares of a line of a group's filters, and transposes them into w. */
static void collect_lines(const void *context, int64_t begin, int64_t end) {
    const plan *p = context;
    const mx_conv *conv = p->w.conv;
    const int64_t lines = mx_ceil_div(p->group_filters, MX_LINE_FLOATS), ld = p->group_filters;
    _Alignas(MX_ALIGNMENT) float totals[MX_LINE_FLOATS * COLLECTED_TERMS];
    for (int64_t k = 0; k < p->depth; k += COLLECTED_TERMS) {
        const int64_t terms = mx_min(COLLECTED_TERMS, p->depth - k);
        for (int64_t line = begin; line < end; line++) {
            const int64_t group = line / lines, first = line % lines * MX_LINE_FLOATS;
            const int64_t filters = mx_min(MX_LINE_FLOATS, ld - first), at = (group * ld + first) * p->depth + k;
            const float *sums = p->sums + (group * p->depth + k) * ld + first;
            const bool is_narrow = conv->dtype != MX_FLOAT32;
            for (int64_t share = 0; share < p->chunk_shares; share++)
                mx_block_transpose(is_narrow ? totals : (float *)conv->w + at, is_narrow ? terms : p->depth,
                                   sums + share * p->w.filters * p->depth, ld, terms, filters, share > 0);
            for (int64_t f = 0; is_narrow && f < filters; f++)
                mx_convert(mx_offset(conv->w, conv->dtype, at + f * p->depth), conv->dtype, totals + f * terms,
                           MX_FLOAT32, terms);
        }
    }
}

static mx_status direct_run(const mx_conv *conv, char *workspace) {
    const plan p = plan_of(conv, &(mx_carver){.base = workspace});
    list_terms(&p);
    if (p.packed && !conv->is_packed) pack_weights(&p);
    mx_parallel_stages((mx_staged_work){p.chunk_shares * p.panel_shares, mx_ceil_div(p.w.chunks, p.chunk_shares),
                                        mx_ceil_div(panel_count(&p), p.panel_shares), 1, MX_WORK_PER_THREAD},
                       run_chunk, &p);
    if (p.sums)
        mx_parallel_ranges(conv->groups * mx_ceil_div(p.group_filters, MX_LINE_FLOATS), p.depth * MX_LINE_FLOATS, 1,
                           collect_lines, &p);
    return MX_OK;
}

static size_t direct_workspace(const mx_conv *conv) {
    mx_carver carver = {0};
    plan_of(conv, &carver);
    return carver.used;
}

/* It is judged by the largest chunks, so that the answer depends on neither the threads nor the dtype. */
static bool direct_suits(const mx_conv *conv) {
    if (!mx_blocks_suit(conv->dtype)) return false;
    const plan p = outline(conv);
    return mx_windows_fit(p.w, 4 * (int64_t)CHUNK_WINDOWS, p.bundle * p.group_channels + MX_ALIGNMENT);
}

static int64_t direct_packed_bytes(const mx_conv *conv) {
    const plan p = outline(conv);
    return conv->groups * packed_bytes(&p, p.group_filters, p.depth);
}

static void direct_pack(const mx_conv *conv, void *packed) {
    plan p = outline(conv);
    p.w.phase_starts = (int32_t[]){0, (int32_t)mx_conv_taps(conv)};
    p.packed_at = (int64_t[]){0, packed_bytes(&p, p.group_filters, p.depth)};
    p.packed = packed;
    pack_weights(&p);
}

const mx_conv_method mx_conv_direct = {.name = "direct",
                                       .suits = direct_suits,
                                       .workspace = direct_workspace,
                                       .run = direct_run,
                                       .packed_bytes = direct_packed_bytes,
                                       .pack = direct_pack};
