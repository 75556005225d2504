/* Unpacks a slice of a panel of weights for an int8 micro-kernel, a strip of 8 columns at a time. */
#ifdef __x86_64__
#include "ops/cpu/int8_blocks.h"

MX_BEGIN_TARGET(MX_TARGET_AVX2)

/* `to` is the strip's place in a step of the panel, whose rows are `strips` vectors apart. The integers come with
 * `added` added, and the kernel wants them with `wanted`. */
MX_INLINE void put_step(__m256i *to, int64_t strips, mx_int8_form form, const weights *w, int added, int wanted) {
    const __m256i change = _mm256_set1_epi8((char)(wanted - added));
    MX_UNROLL for (int64_t q = 0; q < MX_INT8_QUADS; q++) {
        const __m256i quad = _mm256_add_epi8(w->quads[q], change);
        if (form == MX_INT8_WORDS) {
            _mm256_storeu_si256(to + q * strips, _mm256_srai_epi16(_mm256_slli_epi16(quad, 8), 8));
            _mm256_storeu_si256(to + (MX_INT8_QUADS + q) * strips, _mm256_srai_epi16(quad, 8));
        } else {
            _mm256_storeu_si256(to + q * strips, quad);
        }
    }
    float *floats = (float *)(to + MX_INT8_VALUE_BYTES(form) / 4 * strips);
    _mm256_storeu_ps(floats + MX_INT8_SCALES * strips * STRIP, w->scales[0]);
    _mm256_storeu_ps(floats + MX_INT8_SECOND_SCALES * strips * STRIP, w->scales[1]);
    _mm256_storeu_ps(floats + MX_INT8_MINIMUMS * strips * STRIP, w->minimums);
}

/* Where the steps of one strip go. */
typedef struct destination {
    __m256i *first;
    int64_t strips, steps;
    mx_int8_form form;
    int zero;
} destination;

MX_INLINE __m256i *place_of(const destination *d, int64_t step) {
    return d->first + step * d->strips * (MX_INT8_STEP_BYTES(d->form) / 4);
}

MX_INLINE void unpack_blocks(destination d, mx_quant format, strip rows, int64_t first_step) {
    const int added = format == MX_Q8_0 ? 0 : mx_int8_zero(&mx_quant_formats[format]);
    large_block b;
    reader r = reader_at(format, rows, first_step, &b);
    for (int64_t step = 0; step < d.steps; step++) {
        weights w = {0};
        read_step(&w, format, &r, &b);
        put_step(place_of(&d, step), d.strips, d.form, &w, added, d.zero);
    }
}

static void pack_panel(const mx_block_args *p, int64_t first, int64_t depth, __m256i *packed) {
    const mx_int8_form form = p->kernel->variant;
    const int zero = form == MX_INT8_NARROW || form == MX_INT8_UNSIGNED ? mx_int8_zero(p->b_format) : 0;
    const int64_t strips = mx_round_up(p->columns, p->kernel->lanes) / STRIP;
    for (int64_t i = 0; i < strips; i++) {
        const destination d = {packed + i, strips, mx_ceil_div(depth, MX_INT8_STEP), form, zero};
        const strip rows = strip_at(p->b, p->ldb, i * STRIP, 1, p->columns);
#define UNPACK(format) unpack_blocks(d, format, rows, first / MX_INT8_STEP)
        FOR_FORMAT(p->b_format, UNPACK)
#undef UNPACK
    }
}
MX_END_TARGET

void mx_int8_pack_b(const mx_block_args *panel, int64_t first, int64_t depth, void *packed) {
    pack_panel(panel, first, depth, packed);
}
#endif
