#define VECTORS (PANEL / LANES)

/* The micro-kernel: a rank-1 update for each k. With constant `rows` and `vectors`, the accumulators are registers. */
MX_INLINE void TYPED(multiply_tile)(const mx_block_args *p, int64_t first, stream fetch, int rows, int vectors) {
#define EACH_ROW MX_UNROLL for (int r = 0; r < rows; r++)
#define EACH_SUM EACH_ROW MX_UNROLL for (int v = 0; v < vectors; v++)
    const float *a[MX_TILE_ROWS], *b = p->b;
    int64_t at[MX_TILE_ROWS];
    vec sums[MX_TILE_ROWS][VECTORS];
    EACH_ROW a[r] = p->a + row_start(p->a_rows, p->lda, first + r);
    EACH_ROW at[r] = row_start(p->c_rows, p->ldc, first + r);
    EACH_SUM {
        sums[r][v] = (vec){0};
        if (v * LANES % MX_LINE_FLOATS == 0) __builtin_prefetch(p->c + at[r] + v * LANES, 1);
    }

    const int64_t ldb = p->ldb;
    const int32_t *column = p->a_columns, *end = column + p->depth;
#define ADD_TERMS_UP_TO(stop)                                                      \
    for (const int32_t *last = (stop); column < last; column++, b += ldb) {        \
        const int64_t k = *column;                                                 \
        vec across[VECTORS];                                                       \
        MX_UNROLL for (int v = 0; v < vectors; v++) across[v] = AT(b + v * LANES); \
        EACH_SUM sums[r][v] += a[r][k] * across[v];                                \
        __builtin_prefetch(fetch.at += fetch.step, 0, 2);                          \
    }
    if (p->depth <= TERMS_PER_PARTIAL_SUM ||
        PANEL_FLOATS / PANEL <= TERMS_PER_PARTIAL_SUM) { /* Wide panels are never deeper. */
        ADD_TERMS_UP_TO(end)
    } else {
        volatile vec totals[MX_TILE_ROWS][VECTORS]; /* Kept out of the registers. */
        EACH_SUM totals[r][v] = (vec){0};
        while (column < end) {
            EACH_SUM sums[r][v] = (vec){0};
            ADD_TERMS_UP_TO(column + mx_min(end - column, TERMS_PER_PARTIAL_SUM))
            EACH_SUM totals[r][v] = sums[r][v] += totals[r][v];
        }
    }
#undef ADD_TERMS_UP_TO

    float *c = p->c;
    const float *bias = p->epilogue.bias, *residual = p->epilogue.residual;
    if (p->alpha != 1) EACH_SUM sums[r][v] *= p->alpha;
    if (p->beta != 0) EACH_SUM sums[r][v] += p->beta * AT(c + at[r] + v * LANES);
    if (bias) EACH_SUM sums[r][v] += AT(bias + v * LANES);
    if (residual) EACH_SUM sums[r][v] += AT(residual + at[r] + v * LANES);
    if (p->epilogue.relu) EACH_SUM sums[r][v] = RELU(sums[r][v]);
    EACH_SUM AT(c + at[r] + v * LANES) = sums[r][v];
#undef EACH_SUM
#undef EACH_ROW
}

#define TILE(rows, vectors)                                                                           \
    static void TYPED(tile_##rows##_##vectors)(const mx_block_args *p, int64_t first, stream fetch) { \
        TYPED(multiply_tile)(p, first, fetch, rows, vectors);                                         \
    }
#define TILE_ENTRY(rows, vectors) TYPED(tile_##rows##_##vectors),
#define HEIGHTS(F, vectors) F(1, vectors) F(2, vectors) F(3, vectors) F(4, vectors) F(5, vectors) F(6, vectors)
#if LANES == 8
#define SIZES(F) HEIGHTS(F, 1) HEIGHTS(F, 2)
#else
#define SIZES(F) HEIGHTS(F, 1) HEIGHTS(F, 2) HEIGHTS(F, 3) HEIGHTS(F, 4)
#endif
SIZES(TILE)
static void (*const TYPED(tiles)[VECTORS * MX_TILE_ROWS])(const mx_block_args *p, int64_t first,
                                                          stream fetch) = {SIZES(TILE_ENTRY)};
#undef SIZES
#undef HEIGHTS
#undef TILE_ENTRY
#undef TILE

/* With under four rows a tile stalls on the latency of its accumulators, so the last two tiles share the rows left. */
static void TYPED(multiply_vectors)(const mx_block_args *p, prefetcher *f) {
    const int64_t kind = (p->columns / LANES - 1) * MX_TILE_ROWS;
    for (int64_t first = 0; first < p->rows;) {
        const int64_t left = p->rows - first;
        const int64_t rows = mx_min(left > MX_TILE_ROWS ? (left + 1) / 2 : left, MX_TILE_ROWS);
        TYPED(tiles)[kind + rows - 1](p, first, fetch_for_tile(f, p->depth));
        first += rows;
    }
}

/* Columns that do not fill a vector are computed in a buffer, and stored an element at a time. */
static void TYPED(multiply_ragged)(const mx_block_args *p, prefetcher *f) {
    _Alignas(MX_ALIGNMENT) float sums[RAGGED_ROWS * PANEL];
    const float *bias = p->epilogue.bias, *residual = p->epilogue.residual;
    mx_block_args whole = *p;
    whole.columns = whole.ldc = mx_round_up(p->columns, LANES);
    whole.c = sums;
    whole.c_rows = NULL;
    whole.beta = 0;
    whole.epilogue = (mx_epilogue){0};
    for (int64_t first = 0; first < p->rows; first += RAGGED_ROWS) {
        whole.rows = mx_min(RAGGED_ROWS, p->rows - first);
        if (p->a_rows)
            whole.a_rows = p->a_rows + first;
        else
            whole.a = p->a + first * p->lda;
        TYPED(multiply_vectors)(&whole, f);
        for (int64_t r = 0; r < whole.rows; r++) {
            const int64_t at = row_start(p->c_rows, p->ldc, first + r);
            for (int64_t j = 0; j < p->columns; j++) {
                float sum = sums[r * whole.ldc + j];
                if (p->beta != 0) sum += p->beta * p->c[at + j];
                if (bias) sum += bias[j];
                if (residual) sum += residual[at + j];
                p->c[at + j] = p->epilogue.relu && sum < 0 ? 0 : sum;
            }
        }
    }
}

static void TYPED(multiply_panel)(const mx_block_args *p, mx_prefetch more) {
    prefetcher f = prefetcher_for(p, more, 1);
    if (p->columns % LANES)
        TYPED(multiply_ragged)(p, &f);
    else
        TYPED(multiply_vectors)(p, &f);
}

MX_INLINE void TYPED(transpose_eight)(float *to, int64_t ld_to, const float *from, int64_t ld_from, bool adds) {
    mx_vec8 v[8], pairs[8];
    MX_UNROLL
    for (int i = 0; i < 8; i++) v[i] = *(const mx_vec8 *)(from + i * ld_from);
    MX_UNROLL
    for (int i = 0; i < 8; i += 2) {
        pairs[i] = __builtin_shufflevector(v[i], v[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
        pairs[i + 1] = __builtin_shufflevector(v[i], v[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
    }
    MX_UNROLL
    for (int i = 0; i < 8; i += 2) {
        const int pair = i / 4 * 4 + i / 2 % 2;
        v[i] = __builtin_shufflevector(pairs[pair], pairs[pair + 2], 0, 1, 8, 9, 4, 5, 12, 13);
        v[i + 1] = __builtin_shufflevector(pairs[pair], pairs[pair + 2], 2, 3, 10, 11, 6, 7, 14, 15);
    }
    MX_UNROLL
    for (int i = 0; i < 4; i++) {
        mx_vec8 low = __builtin_shufflevector(v[i], v[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
        mx_vec8 high = __builtin_shufflevector(v[i], v[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
        mx_vec8 *first = (mx_vec8 *)(to + i * ld_to), *second = (mx_vec8 *)(to + (i + 4) * ld_to);
        if (adds) low += *first;
        if (adds) high += *second;
        *first = low;
        *second = high;
    }
}

MX_INLINE void TYPED(transpose_with)(float *to, int64_t ld_to, const float *from, int64_t ld_from, int64_t rows,
                                     int64_t columns, bool adds) {
    const int64_t whole_rows = rows & ~7, whole_columns = columns & ~7;
    for (int64_t r = 0; r < whole_rows; r += 8)
        for (int64_t c = 0; c < whole_columns; c += 8)
            TYPED(transpose_eight)(to + c * ld_to + r, ld_to, from + r * ld_from + c, ld_from, adds);
    for (int64_t c = whole_rows < rows ? 0 : whole_columns; c < columns; c++)
        for (int64_t r = c < whole_columns ? whole_rows : 0; r < rows; r++)
            to[c * ld_to + r] = adds ? to[c * ld_to + r] + from[r * ld_from + c] : from[r * ld_from + c];
}

static void TYPED(transpose)(float *to, int64_t ld_to, const float *from, int64_t ld_from, int64_t rows,
                             int64_t columns, bool adds) {
    if (adds)
        TYPED(transpose_with)(to, ld_to, from, ld_from, rows, columns, true);
    else
        TYPED(transpose_with)(to, ld_to, from, ld_from, rows, columns, false);
}

/* The columns that fill the last vector are zeros, as junk there could be slow subnormal numbers. */
static void TYPED(pack_panel)(const mx_block_args *p, float *packed) {
    const int64_t width = mx_round_up(p->columns, LANES), whole = p->columns / LANES * LANES;
    const int64_t depth = p->depth, ldb = p->ldb;
    const float *b = p->b;
    for (int64_t k = 0; whole < width && k < depth; k++) AT(packed + k * width + whole) = (vec){0};
    if (p->b_form == MX_BLOCK_TRANSPOSED) {
        TYPED(transpose)(packed, width, b, ldb, p->columns, depth, false);
        return;
    }
    for (int64_t k = 0; k < depth; k++, b += ldb, packed += width) {
        MX_UNROLL
        for (int j = 0; j < PANEL; j += LANES)
            if (j < whole) AT(packed + j) = AT(b + j);
        if (whole < width) memcpy(packed + whole, b + whole, (p->columns - whole) * sizeof(float));
    }
}

#undef VECTORS
