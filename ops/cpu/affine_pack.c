/* Packs the weights of an affine convolution, with their terms going tap by tap.
 *
 * AVX2's VPMADDUBSW sums two products in int16, and saturates. Whatever the data, it cannot if the positive weights
 * among them total at most 128, and the negative ones at least -128. If that holds over a span of 2 or 4 quads, their
 * results can even be added in int16, and widened once. Most trained weights are small enough, so a panel is split, as
 * in FBGEMM's outlier-aware quantization, into one that keeps the bound and a few extra quads that hold what was cut
 * off. Each panel takes the span that needs the fewest multiplications. A span of 1 can always be split. */
#include <string.h>

#include "ops/cpu/affine_methods.h"

enum {
    BOUND = 128,
    LONGEST_SPAN = 4,
    EXACT_FLOAT_TAPS = (1 << 24) / (255 * 255),
    LEAST_AMX_DEPTH = 48 /* Below this, a tile would be mostly padding. */
};

static bool is_depthwise(const mx_conv *conv) {
    return conv->groups > 1 && conv->in_channels == conv->groups && conv->out_channels == conv->groups &&
           mx_conv_taps(conv) <= EXACT_FLOAT_TAPS;
}

static const mx_microkernel *kernel_for(int64_t depth) {
    const mx_microkernel *kernel = mx_microkernel_for(MX_UINT8);
#ifdef __x86_64__
    if (kernel == &mx_affine_amx && depth < LEAST_AMX_DEPTH) return &mx_affine_avx512_vnni;
#endif
    return kernel;
}

/* The most groups that make no more than a vector of filters together. */
static int64_t groups_to_merge(const mx_conv *conv) {
    int64_t merged = mx_max(MX_AFFINE_LANES / (conv->out_channels / conv->groups), 1);
    while (conv->groups % merged) merged--;
    return merged;
}

mx_affine_packed mx_affine_packed_of(const mx_conv *conv, mx_carver *carver) {
    mx_affine_packed p = {.groups = conv->groups / groups_to_merge(conv)};
    p.has_zero_points = mx_carve(carver, 1, sizeof(bool));
    p.zero_points = mx_carve(carver, conv->out_channels + MX_AFFINE_LANES, sizeof(int32_t));
    p.totals = mx_carve(carver, conv->out_channels, sizeof(int32_t));
    if (is_depthwise(conv)) {
        p.values = mx_carve(carver, mx_round_up(conv->groups, MX_AFFINE_BUNDLE) * mx_conv_taps(conv), sizeof(float));
        return p;
    }
    p.channels = conv->in_channels / p.groups;
    p.filters = conv->out_channels / p.groups;
    p.depth = p.channels * mx_conv_taps(conv);
    p.kernel = kernel_for(p.depth);
    p.panels = mx_ceil_div(p.filters, p.kernel->panel);
    p.group_bytes = mx_block_packed_bytes(&(mx_block_args){p.kernel, .columns = p.filters, .depth = p.depth});
    p.values = mx_carve(carver, p.groups, (size_t)p.group_bytes);
    if (p.kernel->variant != MX_AFFINE_BOUNDED) return p;
    /* Every quad may have outliers. Pages that none reaches are never touched. */
    const int64_t most = p.groups * p.panels * mx_ceil_div(p.depth, MX_QUAD);
    p.outliers = mx_carve(carver, p.groups * p.panels, sizeof(mx_affine_outliers));
    p.outlier_terms = mx_carve(carver, most, sizeof(int32_t));
    p.outlier_values = mx_carve(carver, most, MX_AFFINE_SLACK);
    return p;
}

int64_t mx_affine_packed_bytes(const mx_conv *conv) {
    mx_carver carver = {0};
    mx_affine_packed_of(conv, &carver);
    return (int64_t)carver.used;
}

/* One filter, in the order of the terms. */
size_t mx_affine_pack_workspace(const mx_conv *conv) {
    return (size_t)mx_affine_packed_of(conv, &(mx_carver){0}).depth;
}

static int8_t as_signed(const mx_affine_weights *w, uint8_t byte) {
    return (int8_t)(byte ^ mx_affine_flip(w->dtype) ^ 0x80);
}

static int8_t zero_point_of(const mx_affine_weights *w, int64_t filter) {
    return as_signed(w, w->zero_points[w->has_one_zero_point ? 0 : filter]);
}

/* As floats, in the shape (bundles, taps, bundle). */
static void pack_depthwise(const mx_conv *conv, const mx_affine_weights *w, float *packed) {
    const int64_t taps = mx_conv_taps(conv);
    memset(packed, 0, (size_t)(mx_round_up(conv->groups, MX_AFFINE_BUNDLE) * taps) * sizeof *packed);
    for (int64_t c = 0; c < conv->groups; c++)
        for (int64_t tap = 0; tap < taps; tap++)
            packed[(c / MX_AFFINE_BUNDLE * taps + tap) * MX_AFFINE_BUNDLE + c % MX_AFFINE_BUNDLE] =
                (float)(as_signed(w, w->values[c * taps + tap]) - zero_point_of(w, c));
}

/* The channels of the other groups that were merged with its own get the zero point. */
static void list_terms(const mx_conv *conv, const mx_affine_weights *w, const mx_affine_packed *p, int64_t filter,
                       int8_t *terms) {
    const mx_filter_layout layout = mx_conv_filter_layout(conv);
    const int64_t own = conv->in_channels / conv->groups, taps = mx_conv_taps(conv);
    const int64_t first = filter / (conv->out_channels / conv->groups) * own % p->channels;
    const uint8_t *values = w->values + filter * layout.result;
    const mx_affine_weights form = *w;
    const int8_t zero = zero_point_of(w, filter);
    int32_t total = 0;
    memset(terms, zero, (size_t)p->depth);
    for (int64_t tap = 0; tap < taps; tap++) {
        int8_t *to = terms + tap * p->channels + first;
        for (int64_t c = 0; c < own; c++) to[c] = as_signed(&form, values[tap * layout.tap + c * layout.source]);
    }
    for (int64_t k = 0; k < p->depth; k++) total += terms[k] - zero;
    p->zero_points[filter] = (int32_t)zero;
    p->totals[filter] = total;
    *p->has_zero_points |= zero != 0;
}

/* What a span of quads has summed so far, in each of a quad's int16 lanes. */
typedef struct totals {
    int16_t above[MX_AFFINE_SLACK / 2], below[MX_AFFINE_SLACK / 2];
} totals;

/* Gives what must be cut from a quad of `bytes` to keep the bound, and whether that is anything. */
static bool cut_quad(totals *restrict t, const int8_t *restrict quad, int8_t *restrict cut, int64_t bytes) {
    int16_t any = 0;
    MX_SIMD_REDUCE(| : any)
    for (int64_t lane = 0; lane < bytes / 2; lane++) {
        for (int64_t i = 2 * lane; i < 2 * lane + 2; i++) {
            const int16_t most = (int16_t)(BOUND - t->above[lane]), least = (int16_t)(-BOUND - t->below[lane]);
            const int16_t value = (int16_t)quad[i], capped = (int16_t)(value > most ? most : value);
            const int16_t kept = (int16_t)(capped < least ? least : capped);
            t->above[lane] = (int16_t)(t->above[lane] + (kept > 0 ? kept : 0));
            t->below[lane] = (int16_t)(t->below[lane] + (kept < 0 ? kept : 0));
            cut[i] = (int8_t)(value - kept);
            any = (int16_t)(any | cut[i]);
        }
    }
    return any;
}

/* Quads past the last whole span are widened one by one. */
static bool starts_span(int64_t quad, int64_t quads, int span) {
    return quad % span == 0 || quad >= quads / span * span;
}

/* In multiplications of one vector. Very large if what is cut off would break the bound itself. */
static int64_t cost_of(const int8_t *panel, int64_t quads, int64_t bytes, int span) {
    int8_t cut[MX_AFFINE_SLACK], rest[MX_AFFINE_SLACK];
    int64_t cost = quads;
    totals t;
    for (int64_t q = 0; q < quads; q++) {
        if (starts_span(q, quads, span)) t = (totals){0}, cost++;
        if (!cut_quad(&t, panel + q * bytes, cut, bytes)) continue;
        if (cut_quad(&(totals){0}, cut, rest, bytes)) return INT64_MAX;
        cost += 2;
    }
    return cost;
}

static mx_affine_outliers split(const mx_affine_packed *p, int8_t *panel, int64_t width, int64_t first) {
    const int64_t quads = mx_ceil_div(p->depth, MX_QUAD), bytes = width * MX_QUAD;
    mx_affine_outliers found = {first, 0, 1};
    for (int64_t best = cost_of(panel, quads, bytes, 1); found.span < LONGEST_SPAN; found.span *= 2) {
        const int64_t cost = cost_of(panel, quads, bytes, 2 * found.span);
        if (cost >= best) break;
        best = cost;
    }
    totals t;
    for (int64_t q = 0; q < quads; q++) {
        int8_t *quad = panel + q * bytes, *cut = p->outlier_values + (first + found.count) * MX_AFFINE_SLACK;
        if (starts_span(q, quads, found.span)) t = (totals){0};
        if (!cut_quad(&t, quad, cut, bytes)) continue;
        for (int64_t i = 0; i < bytes; i++) quad[i] = (int8_t)(quad[i] - cut[i]);
        p->outlier_terms[first + found.count++] = (int32_t)(q * MX_QUAD);
    }
    return found;
}

static void put_column(const mx_affine_packed *p, const int8_t *terms, int8_t *panel, int64_t width, int64_t column) {
    const int64_t whole = p->depth / MX_QUAD * MX_QUAD;
    if (p->kernel->variant == MX_AFFINE_COLUMNS) {
        memcpy(panel + column * p->depth, terms, (size_t)p->depth);
        return;
    }
    for (int64_t k = 0; k < whole; k += MX_QUAD) memcpy(panel + k * width + column * MX_QUAD, terms + k, MX_QUAD);
    if (whole < p->depth) memcpy(panel + whole * width + column * MX_QUAD, terms + whole, (size_t)(p->depth - whole));
}

void mx_affine_pack(const mx_conv *conv, const mx_affine_weights *w, char *packed, char *workspace) {
    const mx_affine_packed p = mx_affine_packed_of(conv, &(mx_carver){.base = packed});
    memset(packed, 0, (size_t)(p.values - packed + p.groups * p.group_bytes));
    if (!p.kernel) {
        pack_depthwise(conv, w, (float *)p.values);
        return;
    }
    int8_t *panel = (int8_t *)p.values, *terms = (int8_t *)workspace;
    for (int64_t i = 0, listed = 0; i < p.groups * p.panels; i++) {
        const int64_t first = i % p.panels * p.kernel->panel, columns = mx_min(p.kernel->panel, p.filters - first);
        const int64_t width = mx_round_up(columns, p.kernel->lanes);
        for (int64_t j = 0; j < columns; j++) {
            list_terms(conv, w, &p, i / p.panels * p.filters + first + j, terms);
            put_column(&p, terms, panel, width, j);
        }
        if (p.outliers) {
            p.outliers[i] = split(&p, panel, width, listed);
            listed += p.outliers[i].count;
        }
        panel += width * mx_round_up(p.depth, p.kernel->depth_step);
    }
}
