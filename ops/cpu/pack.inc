#include "ops/cpu/transpose.inc"

/* Copies `count` elements from `at` on. The flags say which side is bfloat16. */
MX_INLINE void TYPED(copy)(void *to, bool to_narrow, const void *from, int64_t at, bool narrow, int64_t count) {
    int64_t i = 0;
    if (to_narrow && narrow) {
        for (; i + 2 * LANES <= count; i += 2 * LANES) AT((uint16_t *)to + i) = AT((const uint16_t *)from + at + i);
        if (i < count) memcpy((uint16_t *)to + i, (const uint16_t *)from + at + i, (count - i) * sizeof(uint16_t));
        return;
    }
    for (; i + LANES <= count; i += LANES) TYPED(store)(to, i, TYPED(load)(from, at + i, narrow), to_narrow);
    for (; i < count; i++) {
        const float value = narrow ? mx_from_bfloat16(((const uint16_t *)from)[at + i]) : ((const float *)from)[at + i];
        if (to_narrow)
            ((uint16_t *)to)[i] = mx_to_bfloat16(value);
        else
            ((float *)to)[i] = value;
    }
}

/* Floats that were `narrow` need no rounding. */
MX_INLINE vec TYPED(pair_up)(vec low, vec high, bool narrow) {
    if (narrow) return (vec)((TYPED(words))low >> 16 | (TYPED(words))high);
    return (vec)(TYPED(round_high)(low) >> 16 | (TYPED(round_high)(high) & 0xffff0000));
}

/* Makes `count` pairs of bfloat16 from two runs, and pads them with zeros to whole vectors. `odd` may be NO_TERM. */
MX_INLINE void TYPED(interleave)(float *pairs, const void *from, int64_t even, int64_t odd, bool narrow,
                                 int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        const vec low = TYPED(load_some)(from, even + i, count - i, narrow);
        const vec high = odd == NO_TERM ? (vec){0} : TYPED(load_some)(from, odd + i, count - i, narrow);
        AT(pairs + i) = TYPED(pair_up)(low, high, narrow);
    }
}

static void TYPED(gather_rows)(const mx_block_args *p, float *packed, int64_t ld) {
    const bool narrow = p->a_dtype == MX_BFLOAT16;
    for (int64_t k = 0, length; k < p->depth; k += length) {
        length = run_length(p->a_columns, k, p->depth);
        for (int64_t i = 0; i < p->rows; i++)
            TYPED(copy)(packed + i * ld + k, false, p->a, row_offset(p, i) + term_offset(p, k), narrow, length);
    }
}

static void TYPED(gather_tiles)(const mx_block_args *p, float *packed, int64_t tile_ld) {
    const bool narrow = p->a_dtype == MX_BFLOAT16, is_direct = p->a_is_transposed && !narrow;
    float staged[STAGED_ROWS];
    for (int64_t k = 0; k < p->depth; k++) {
        float *to = packed + k * MX_TILE_ROWS;
        for (int64_t first = 0; first < p->rows; first += STAGED_ROWS) {
            const int64_t end = mx_min(first + STAGED_ROWS, p->rows);
            for (int64_t i = first, length; !is_direct && i < end; i += length) {
                length = run_length(p->a_rows, i, end);
                TYPED(copy)(staged + (i - first), false, p->a, row_offset(p, i) + term_offset(p, k), narrow, length);
            }
            const float *from = is_direct ? (const float *)p->a + k * p->lda + first : staged;
            int64_t left = end - first;
            for (; left >= MX_TILE_ROWS; left -= MX_TILE_ROWS, from += MX_TILE_ROWS, to += tile_ld)
                memcpy(to, from, MX_TILE_ROWS * sizeof(float));
            for (int64_t i = 0; i < left; i++) to[i] = from[i];
        }
    }
}

/* A few rows at a time, so that each is read as a stream. */
MX_INLINE void TYPED(gather_steps_as)(const mx_block_args *args, uint16_t *packed, int64_t ld, bool narrow) {
    const mx_block_args p = *args;
    const int64_t together = p.a_columns ? p.rows : MX_AMX_ROWS;
    for (int64_t first = 0; first < p.rows; first += together) {
        const int64_t end = mx_min(first + together, p.rows);
        if (p.depth % STEP)
            memset(packed + p.depth / STEP * ld + first * STEP, 0, (end - first) * STEP * sizeof(uint16_t));
        for (int64_t k = 0, length; k < p.depth; k += length) {
            length = run_length(p.a_columns, k, mx_min(k - k % STEP + STEP, p.depth));
            uint16_t *to = packed + k / STEP * ld + k % STEP;
            const int64_t term = term_offset(&p, k);
            for (int64_t i = first; length == STEP && i < end; i++)
                TYPED(copy)(to + i * STEP, true, p.a, mx_row_start(p.a_rows, p.lda, i) + term, narrow, STEP);
            for (int64_t i = first; length < STEP && i < end; i++)
                TYPED(copy)(to + i * STEP, true, p.a, mx_row_start(p.a_rows, p.lda, i) + term, narrow, length);
        }
    }
}

static void TYPED(gather_steps)(const mx_block_args *p, uint16_t *packed, int64_t ld) {
    if (p->a_dtype == MX_BFLOAT16)
        TYPED(gather_steps_as)(p, packed, ld, true);
    else
        TYPED(gather_steps_as)(p, packed, ld, false);
}

/* Interleaves the terms of a step into pairs, which are then transposed as words. */
static void TYPED(gather_steps_by_terms)(const mx_block_args *p, uint16_t *packed, int64_t ld) {
    enum { STAGED_LD = STAGED_ROWS + LANES };
    float staged[PAIRS * STAGED_LD];
    for (int64_t step = 0; step < p->depth; step += STEP, packed += ld) {
        const int64_t terms = mx_min(STEP, p->depth - step), pairs = (terms + 1) / 2;
        memset(staged + pairs * STAGED_LD, 0, (PAIRS - pairs) * STAGED_LD * sizeof(float));
        for (int64_t first = 0; first < p->rows; first += STAGED_ROWS) {
            const int64_t end = mx_min(first + STAGED_ROWS, p->rows);
            for (int64_t i = first, length; i < end; i += length) {
                length = run_length(p->a_rows, i, end);
                const void *from = mx_offset(p->a, p->a_dtype, row_offset(p, i));
                for (int64_t k = 0; k < terms; k += 2) {
                    float *to = staged + k / 2 * STAGED_LD + (i - first);
                    const int64_t even = term_offset(p, step + k);
                    const int64_t odd = k + 1 < terms ? term_offset(p, step + k + 1) : NO_TERM;
                    if (p->a_dtype == MX_BFLOAT16)
                        TYPED(interleave)(to, from, even, odd, true, length);
                    else
                        TYPED(interleave)(to, from, even, odd, false, length);
                }
            }
            TYPED(transpose)((float *)packed + first * PAIRS, PAIRS, staged, STAGED_LD, PAIRS, end - first, false);
        }
    }
}

/* Stores the first `terms` of the terms that four transposed words hold, as rows of floats or of pairs. */
MX_INLINE void TYPED(store_terms)(float *to, int64_t width, const vec words[4], int64_t terms, bool narrow,
                                  bool to_pairs) {
    MX_UNROLL
    for (int i = 0; i < 8; i++) {
        if (i >= terms || (i >= 4 && !narrow) || (i % 2 && to_pairs)) continue;
        const TYPED(words) word = (TYPED(words))words[narrow ? i / 2 : i];
        float *row = to + (to_pairs ? i / 2 : i) * width;
        if (narrow == to_pairs)
            AT(row) = (vec)word;
        else if (to_pairs)
            AT(row) = TYPED(pair_up)(words[i], words[i + 1], false);
        else
            AT(row) = (vec)(i % 2 ? word & 0xffff0000 : word << 16);
    }
}

/* The edges go through a buffer of zeros, as junk there could be NaN or slow subnormal numbers. */
MX_INLINE void TYPED(transpose_panel)(const mx_block_args *p, int64_t first, int64_t depth, float *packed, bool narrow,
                                      bool to_pairs) {
    enum { PIECE = 4 * sizeof(float) };
    const int64_t size = narrow ? sizeof(uint16_t) : sizeof(float), terms = PIECE / size, stride = p->ldb * size;
    const int64_t width = mx_round_up(p->columns, LANES), step = (to_pairs ? terms / 2 : terms) * width;
    for (int64_t column = 0; column < p->columns; column += LANES) {
        const int64_t columns = mx_min(LANES, p->columns - column);
        const char *from = (const char *)p->b + column * stride + first * size;
        float *to = packed + column;
        vec words[4];
        int64_t left = depth;
        for (; columns == LANES && left >= terms; left -= terms, from += PIECE, to += step) {
            TYPED(transpose_words)(words, from, stride);
            TYPED(store_terms)(to, width, words, terms, narrow, to_pairs);
        }
        while (left > 0) {
            char edge[LANES][STAGED_BYTES] = {0};
            const int64_t count = mx_min(left, STAGED_BYTES / size);
            for (int64_t j = 0; j < columns; j++) memcpy(edge[j], from + j * stride, count * size);
            for (int64_t k = 0; k < count; k += terms, to += step) {
                TYPED(transpose_words)(words, (const char *)edge + k * size, STAGED_BYTES);
                TYPED(store_terms)(to, width, words, count - k, narrow, to_pairs);
            }
            left -= count;
            from += count * size;
        }
    }
}

MX_INLINE void TYPED(copy_panel)(const mx_block_args *p, int64_t first, int64_t depth, float *packed, bool narrow) {
    const int64_t width = mx_round_up(p->columns, LANES), whole = p->columns / LANES * LANES, ldb = p->ldb;
    const void *b = p->b;
    for (int64_t k = first; k < first + depth; k++, packed += width) {
        MX_UNROLL
        for (int j = 0; j < PANEL; j += LANES)
            if (j < whole) AT(packed + j) = TYPED(load)(b, k * ldb + j, narrow);
        if (whole < width) AT(packed + whole) = TYPED(load_some)(b, k * ldb + whole, p->columns - whole, narrow);
    }
}

static void TYPED(pack_floats)(const mx_block_args *p, int64_t first, int64_t depth, float *packed) {
    const bool narrow = p->b_dtype == MX_BFLOAT16;
    if (p->b_form != MX_BLOCK_TRANSPOSED)
        narrow ? TYPED(copy_panel)(p, first, depth, packed, true) : TYPED(copy_panel)(p, first, depth, packed, false);
    else if (narrow)
        TYPED(transpose_panel)(p, first, depth, packed, true, false);
    else
        TYPED(transpose_panel)(p, first, depth, packed, false, false);
}

static void TYPED(pack_pairs)(const mx_block_args *p, int64_t first, int64_t depth, float *packed) {
    const int64_t width = mx_round_up(p->columns, LANES), pairs = (depth + 1) / 2;
    memset(packed + pairs * width, 0, (mx_round_up(pairs, PAIRS) - pairs) * width * sizeof(float));
    if (p->b_form == MX_BLOCK_TRANSPOSED) {
        if (p->b_dtype == MX_BFLOAT16)
            TYPED(transpose_panel)(p, first, depth, packed, true, true);
        else
            TYPED(transpose_panel)(p, first, depth, packed, false, true);
        return;
    }
    for (int64_t k = 0; k < depth; k += 2, packed += width) {
        const int64_t even = (first + k) * p->ldb, odd = k + 1 < depth ? even + p->ldb : NO_TERM;
        if (p->b_dtype == MX_BFLOAT16)
            TYPED(interleave)(packed, p->b, even, odd, true, p->columns);
        else
            TYPED(interleave)(packed, p->b, even, odd, false, p->columns);
    }
}
