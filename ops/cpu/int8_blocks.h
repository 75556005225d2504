/* Reads ggml's blocks with AVX2, for a strip of 8 rows of weights at once. ndarray/core/quantized.c has the layouts.
 *
 * The bytes are transposed first, so that lane i of every vector holds four bytes of row i. Taking fields apart then
 * needs no shuffles, and the integers come out as the multiplications want them: four terms of one sum in each lane. */
#pragma once

#include "ops/cpu/instructions.h"
#include "ops/cpu/int8.h"

MX_BEGIN_TARGET(MX_TARGET_AVX2)

enum { STRIP = 8, MOST_BLOCK_WORDS = 52 };

typedef int32_t word __attribute__((aligned(1), may_alias));

typedef struct strip {
    const uint8_t *rows[STRIP];
} strip;

/* Rows that are `spacing` apart, from the `first` of `count`. Those past the last repeat it. */
MX_INLINE strip strip_at(const void *weights, int64_t row_bytes, int64_t first, int64_t spacing, int64_t count) {
    strip s;
    MX_UNROLL for (int i = 0; i < STRIP; i++) s.rows[i] =
        (const uint8_t *)weights + mx_min(first + i * spacing, count - 1) * row_bytes;
    return s;
}

/* 16 bytes of each row, as four vectors. */
MX_INLINE void transpose_words(__m256i *to, const strip *s, int64_t at) {
    __m256i pairs[4];
    MX_UNROLL for (int i = 0; i < 4; i++) pairs[i] =
        _mm256_loadu2_m128i((const __m128i_u *)(s->rows[4 + i] + at), (const __m128i_u *)(s->rows[i] + at));
    const __m256i low[] = {_mm256_unpacklo_epi32(pairs[0], pairs[1]), _mm256_unpacklo_epi32(pairs[2], pairs[3])};
    const __m256i high[] = {_mm256_unpackhi_epi32(pairs[0], pairs[1]), _mm256_unpackhi_epi32(pairs[2], pairs[3])};
    to[0] = _mm256_unpacklo_epi64(low[0], low[1]);
    to[1] = _mm256_unpackhi_epi64(low[0], low[1]);
    to[2] = _mm256_unpacklo_epi64(high[0], high[1]);
    to[3] = _mm256_unpackhi_epi64(high[0], high[1]);
}

/* Four bytes of rows `first`, `first` + 2 and so on. Broadcasts cost only a load, and blends less than insertions. */
MX_INLINE __m128i alternate_words(const strip *s, int first, int64_t at) {
#define WORD(i) _mm_set1_epi32(*(const word *)(s->rows[first + 2 * (i)] + at))
    return _mm_blend_epi32(_mm_blend_epi32(WORD(0), WORD(1), 2), _mm_blend_epi32(WORD(2), WORD(3), 8), 12);
#undef WORD
}

/* One of the two float16 in four bytes of each row. */
MX_INLINE __m256 gather_halves(const strip *s, int64_t at, int which) {
    const __m128i even = alternate_words(s, 0, at), odd = alternate_words(s, 1, at);
    return _mm256_cvtph_ps(which ? _mm_blend_epi16(_mm_srli_epi32(even, 16), odd, 0xAA)
                                 : _mm_blend_epi16(even, _mm_slli_epi32(odd, 16), 0xAA));
}

/* The bits of each byte that `mask` keeps, after a shift to the right. */
MX_INLINE __m256i field(__m256i bytes, int shift, int mask) {
    return _mm256_srli_epi32(bytes, shift) & _mm256_set1_epi8((char)mask);
}

/* The same of a whole lane, as a float. */
MX_INLINE __m256 float_field(__m256i words, int shift, int mask) {
    return _mm256_cvtepi32_ps(_mm256_srli_epi32(words, shift) & _mm256_set1_epi32(mask));
}

/* 16 in byte i of a lane if its bit 4 * quad + i is set. */
MX_INLINE __m256i fifth_bits(__m256i bits, int quad) {
    const __m256i first_bytes =
        _mm256_setr_epi32(0, 0x04040404, 0x08080808, 0x0c0c0c0c, 0, 0x04040404, 0x08080808, 0x0c0c0c0c);
    const __m256i wanted = _mm256_set1_epi32((int)(0x08040201U << quad % 2 * 4));
    const __m256i spread = _mm256_shuffle_epi8(bits, first_bytes | _mm256_set1_epi8((char)(quad / 2)));
    return _mm256_cmpeq_epi8(spread & wanted, wanted) & _mm256_set1_epi8(16);
}

/* One step of a strip. The integers are unsigned, and stand for scale * (integer - zero) + minimum; but those of 8 bits
 * are signed. */
typedef struct weights {
    __m256i quads[MX_INT8_QUADS];
    __m256 scales[2], minimums;
} weights;

/* A block of 256 values, transposed once for its 8 steps. */
typedef struct large_block {
    __m256i words[MOST_BLOCK_WORDS], scales[2], minimums[2];
    __m256 scale_unit, minimum_unit;
} large_block;

/* These are constants where `format` is. */
MX_INLINE bool is_large(mx_quant format) { return format == MX_Q4_K || format == MX_Q5_K || format == MX_Q6_K; }
MX_INLINE bool has_minimums(mx_quant format) {
    return format == MX_Q4_1 || format == MX_Q5_1 || format == MX_Q4_K || format == MX_Q5_K;
}

MX_INLINE void read_small_block(weights *w, mx_quant format, const strip *s, int64_t at) {
    const bool has_fifth_bits = format == MX_Q5_0 || format == MX_Q5_1;
    w->scales[0] = gather_halves(s, at, 0);
    if (format == MX_Q8_0) {
        transpose_words(w->quads, s, at + 2);
        transpose_words(w->quads + 4, s, at + 18);
        return;
    }
    __m256i nibbles[4], bits[4];
    if (has_minimums(format)) w->minimums = gather_halves(s, at, 1) + w->scales[0] * (has_fifth_bits ? 16.0F : 8.0F);
    at += has_minimums(format) ? 4 : 2;
    if (has_fifth_bits) transpose_words(bits, s, at);
    transpose_words(nibbles, s, has_fifth_bits ? at + 4 : at);
    MX_UNROLL for (int q = 0; q < MX_INT8_QUADS; q++) {
        w->quads[q] = field(nibbles[q % 4], q / 4 * 4, 15);
        if (has_fifth_bits) w->quads[q] |= fifth_bits(bits[0], q);
    }
}

MX_INLINE void open_large_block(large_block *b, mx_quant format, const strip *s, int64_t at) {
    const int64_t words = format == MX_Q4_K ? 36 : format == MX_Q5_K ? 44 : 52;
    for (int64_t i = 0; i < words; i += 4) transpose_words(b->words + i, s, at + 4 * i);
    b->scale_unit = format == MX_Q6_K ? gather_halves(s, at + 206, 1) : gather_halves(s, at, 0);
    if (format == MX_Q6_K) return;
    b->minimum_unit = gather_halves(s, at, 1);
    b->scales[0] = b->words[1];
    b->scales[1] = field(b->words[3], 0, 15) | field(b->words[1], 2, 48);
    b->minimums[0] = b->words[2];
    b->minimums[1] = field(b->words[3], 4, 15) | field(b->words[2], 2, 48);
}

MX_INLINE void read_large_block(weights *w, mx_quant format, const large_block *b, int step) {
    if (format == MX_Q6_K) {
        const __m256i *low = b->words + step / 4 * 16 + step % 2 * 8, *high = b->words + 32 + step / 4 * 8;
        MX_UNROLL for (int q = 0; q < MX_INT8_QUADS; q++) w->quads[q] =
            field(low[q], step / 2 % 2 * 4, 15) | _mm256_slli_epi32(field(high[q], step % 4 * 2, 3), 4);
        MX_UNROLL for (int group = 0; group < 2; group++) {
            const __m256i on_top = _mm256_slli_epi32(b->words[48 + step / 2], 24 - step % 2 * 16 - group * 8);
            w->scales[group] = b->scale_unit * _mm256_cvtepi32_ps(_mm256_srai_epi32(on_top, 24));
        }
        return;
    }
    const __m256i *low = b->words + (format == MX_Q5_K ? 12 : 4) + step / 2 * 8;
    MX_UNROLL for (int q = 0; q < MX_INT8_QUADS; q++) {
        w->quads[q] = field(low[q], step % 2 * 4, 15);
        if (format == MX_Q5_K) w->quads[q] |= _mm256_slli_epi32(field(b->words[4 + q], step, 1), 4);
    }
    w->scales[0] = b->scale_unit * float_field(b->scales[step / 4], step % 4 * 8, 63);
    w->minimums = w->scales[0] * (format == MX_Q5_K ? 16.0F : 8.0F) -
                  b->minimum_unit * float_field(b->minimums[step / 4], step % 4 * 8, 63);
}

/* Reads the steps of a strip in order, from any first one. `format` should be a constant. */
typedef struct reader {
    strip rows;
    int64_t at, block_bytes;
    int step; /* Within a large block. */
} reader;

MX_INLINE reader reader_at(mx_quant format, strip rows, int64_t step, large_block *b) {
    const int64_t bytes = mx_quant_formats[format].block_bytes, steps = is_large(format) ? 8 : 1;
    const reader r = {rows, step / steps * bytes, bytes, (int)(step % steps)};
    if (r.step) open_large_block(b, format, &r.rows, r.at);
    return r;
}

MX_INLINE void read_step(weights *w, mx_quant format, reader *r, large_block *b) {
    if (is_large(format)) {
        if (r->step == 0) open_large_block(b, format, &r->rows, r->at);
        read_large_block(w, format, b, r->step);
        r->step = (r->step + 1) & 7;
    } else {
        read_small_block(w, format, &r->rows, r->at);
    }
    if (!is_large(format) || r->step == 0) r->at += r->block_bytes;
}

/* A switch that gives `call` each format as a constant. */
#define FOR_FORMAT(format, call)                     \
    switch ((mx_quant)((format)-mx_quant_formats)) { \
    case MX_Q4_0: call(MX_Q4_0); break;              \
    case MX_Q4_1: call(MX_Q4_1); break;              \
    case MX_Q5_0: call(MX_Q5_0); break;              \
    case MX_Q5_1: call(MX_Q5_1); break;              \
    case MX_Q8_0: call(MX_Q8_0); break;              \
    case MX_Q4_K: call(MX_Q4_K); break;              \
    case MX_Q5_K: call(MX_Q5_K); break;              \
    case MX_Q6_K: call(MX_Q6_K); break;              \
    case MX_QUANTS: break;                           \
    }

MX_END_TARGET
