/* `narrow` says that b is bfloat16. */

/* The dot products of one row of a with `count` rows of a transposed b, which are `step` rows apart. */
MX_INLINE void TYPED(dot_rows)(const strip *s, int64_t row, int64_t column, int count, int64_t step, bool narrow) {
    const mx_gemm_args *g = s->g;
    const float *a = s->a + row * g->a.ld, alpha = (float)g->alpha, beta = (float)g->beta;
    const void *b = g->b.data;
    const int64_t at = s->b_at + column * g->b.ld, whole = g->k / LANES * LANES, ldb = step * g->b.ld;
    vec sums[ROWS_AT_ONCE] = {0};
    for (int64_t first = 0; first < whole; first += TERMS_PER_PARTIAL_SUM) {
        vec parts[ROWS_AT_ONCE] = {0};
        for (int64_t k = first; k < mx_min(first + TERMS_PER_PARTIAL_SUM, whole); k += LANES) {
            MX_UNROLL
            for (int i = 0; i < count; i++) parts[i] += AT(a + k) * TYPED(load)(b, at + i * ldb + k, narrow);
        }
        MX_UNROLL
        for (int i = 0; i < count; i++) sums[i] += parts[i];
    }
    float *c = s->c + row * g->ldc + column;
    MX_UNROLL
    for (int i = 0; i < count; i++) {
        float sum = 0;
        for (int lane = 0; lane < LANES; lane++) sum += sums[i][lane];
        for (int64_t k = whole; k < g->k; k++) sum += a[k] * element_of(b, at + i * ldb + k, narrow);
        c[i * step] = beta != 0 ? alpha * sum + beta * c[i * step] : alpha * sum;
    }
}

/* Adds multiples of `count` rows of a plain b to one row of c. */
MX_INLINE void TYPED(add_rows)(const strip *s, int64_t row, int64_t k, int count, bool narrow) {
    const mx_gemm_args *g = s->g;
    const void *b = g->b.data;
    const int64_t ldb = g->b.ld, at = s->b_at + k * ldb, columns = s->columns;
    float *c = s->c + row * g->ldc, factors[ROWS_AT_ONCE];
    for (int i = 0; i < count; i++) factors[i] = (float)g->alpha * s->a[row * g->a.ld + k + i];
    MX_SIMD
    for (int64_t j = 0; j < columns; j++) {
        float sum = 0;
        MX_UNROLL
        for (int i = 0; i < count; i++) sum += factors[i] * element_of(b, at + i * ldb + j, narrow);
        c[j] += sum;
    }
}

MX_INLINE void TYPED(multiply_rows)(const strip *s, bool narrow) {
    const mx_gemm_args *g = s->g;
    int64_t at = 0;
    if (g->b.transposed) {
        /* Taking rows far apart gives long sequential streams, which the hardware prefetches 1.5 times as fast. */
        const int64_t step = s->columns / ROWS_AT_ONCE;
        for (; at < step; at++)
            for (int64_t row = 0; row < g->m; row++) TYPED(dot_rows)(s, row, at, ROWS_AT_ONCE, step, narrow);
        for (at = step * ROWS_AT_ONCE; at < s->columns; at++)
            for (int64_t row = 0; row < g->m; row++) TYPED(dot_rows)(s, row, at, 1, 1, narrow);
        return;
    }
    const float beta = (float)g->beta;
    for (float *c = s->c; c < s->c + g->m * g->ldc; c += g->ldc)
        for (int64_t j = 0; j < s->columns; j++) c[j] = beta != 0 ? beta * c[j] : 0;
    for (; at + ROWS_AT_ONCE <= g->k; at += ROWS_AT_ONCE)
        for (int64_t row = 0; row < g->m; row++) TYPED(add_rows)(s, row, at, ROWS_AT_ONCE, narrow);
    for (; at < g->k; at++)
        for (int64_t row = 0; row < g->m; row++) TYPED(add_rows)(s, row, at, 1, narrow);
}

static void TYPED(multiply_strip)(const strip *s) {
    s->g->b_is_bfloat16 ? TYPED(multiply_rows)(s, true) : TYPED(multiply_rows)(s, false);
}
