/* Makes a panel of weights safe for AVX2.
 *
 * VPMADDUBSW sums two products in int16, and saturates. Whatever the data, it cannot if the positive weights among them
 * total at most 128, and the negative ones at least -128. If that holds over a span of 2 or 4 quads, their results can
 * even be added in int16, and widened once. Most trained weights are small enough. So a panel is split, as in FBGEMM's
 * outlier-aware quantization, into one that keeps the bound and a few extra quads that hold what was cut off. Each
 * panel takes the span that needs the fewest multiplications. With a span of 1, what is cut off always keeps the bound
 * too. */
#ifdef __x86_64__
#include "ops/cpu/affine_methods.h"
#include "ops/cpu/instructions.h"

enum { BOUND = 128, LONGEST_SPAN = 4 };

MX_BEGIN_TARGET(MX_TARGET_AVX2)

/* The least and the greatest weight that each int16 lane can still take in this span. */
typedef struct room {
    __m256i least, most;
} room;

static room whole_room(void) { return (room){_mm256_set1_epi16(-BOUND), _mm256_set1_epi16(BOUND)}; }

MX_INLINE __m256i take(room *r, __m256i weights) {
    const __m256i kept = _mm256_min_epi16(_mm256_max_epi16(weights, r->least), r->most), zero = {0};
    r->least = _mm256_sub_epi16(r->least, _mm256_min_epi16(kept, zero));
    r->most = _mm256_sub_epi16(r->most, _mm256_max_epi16(kept, zero));
    return _mm256_sub_epi16(weights, kept);
}

/* Gives what does not fit of a vector of quads. */
MX_INLINE __m256i cut_from(room *r, __m256i quads) {
    const __m256i even = take(r, _mm256_srai_epi16(_mm256_slli_epi16(quads, 8), 8));
    const __m256i odd = take(r, _mm256_srai_epi16(quads, 8));
    return (even & _mm256_set1_epi16(UINT8_MAX)) | _mm256_slli_epi16(odd, 8);
}

MX_INLINE bool is_zero(__m256i v) { return _mm256_testz_si256(v, v); }

/* A panel as (quads, vectors). Quads past its last whole span are widened one by one. */
typedef struct panel {
    __m256i_u *data;
    int64_t quads, vectors;
} panel;

MX_INLINE bool starts_span(panel p, int64_t quad, int span) {
    return !(quad & (span - 1)) || quad >= (p.quads & -span);
}

/* In multiplications. Very large if what is cut off would break the bound itself. */
static int64_t cost_of(panel p, int span) {
    int64_t cost = p.quads * p.vectors;
    for (int64_t v = 0; v < p.vectors; v++) {
        room r = whole_room();
        for (int64_t q = 0; q < p.quads; q++) {
            if (starts_span(p, q, span)) r = whole_room(), cost++;
            const __m256i cut = cut_from(&r, p.data[q * p.vectors + v]);
            if (is_zero(cut)) continue;
            room own = whole_room();
            if (!is_zero(cut_from(&own, cut))) return INT64_MAX;
            cost += 2;
        }
    }
    return cost;
}

static mx_affine_outliers split(const mx_affine_packed *w, panel p, int64_t first) {
    mx_affine_outliers found = {{first}, 1};
    for (int64_t best = cost_of(p, 1); found.span < LONGEST_SPAN; found.span *= 2) {
        const int64_t cost = cost_of(p, 2 * found.span);
        if (cost >= best) break;
        best = cost;
    }
    for (int64_t v = 0, listed = first; v < MX_OUTLIER_LISTS; found.starts[++v] = listed) {
        room r = whole_room();
        for (int64_t q = 0; v < p.vectors && q < p.quads; q++) {
            if (starts_span(p, q, found.span)) r = whole_room();
            __m256i_u *quads = &p.data[q * p.vectors + v];
            const __m256i cut = cut_from(&r, *quads);
            if (is_zero(cut)) continue;
            *quads = _mm256_sub_epi8(*quads, cut);
            ((__m256i_u *)w->outlier_values)[listed] = cut;
            w->outlier_terms[listed++] = (int32_t)(q * MX_QUAD);
        }
    }
    return found;
}
MX_END_TARGET

mx_affine_outliers mx_split_outliers(const mx_affine_packed *w, int8_t *weights, int64_t width, int64_t first) {
    return split(w, (panel){(void *)weights, mx_ceil_div(w->depth, MX_QUAD), width * MX_QUAD / MX_OUTLIER_BYTES},
                 first);
}
#endif
