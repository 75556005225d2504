/* The dot products of one row of a with `count` rows of a transposed b, which are `step` rows apart. */
MX_INLINE void TYPED(dot_rows)(const mx_block *p, int64_t row, int64_t column, int count, int64_t step) {
    const float *a = p->a + row * p->lda, *b = p->b + column * p->ldb;
    const int64_t whole = p->depth / LANES * LANES, ldb = step * p->ldb;
    vec sums[ROWS_AT_ONCE] = {0};
    for (int64_t first = 0; first < whole; first += SUMMED_APART) {
        vec parts[ROWS_AT_ONCE] = {0};
        for (int64_t k = first; k < mx_min(first + SUMMED_APART, whole); k += LANES) {
            MX_UNROLL
            for (int i = 0; i < count; i++) parts[i] += AT(a + k) * AT(b + i * ldb + k);
        }
        MX_UNROLL
        for (int i = 0; i < count; i++) sums[i] += parts[i];
    }
    float *c = p->c + row * p->ldc + column;
    MX_UNROLL
    for (int i = 0; i < count; i++) {
        float sum = 0;
        for (int lane = 0; lane < LANES; lane++) sum += sums[i][lane];
        for (int64_t k = whole; k < p->depth; k++) sum += a[k] * b[i * ldb + k];
        c[i * step] = p->beta != 0 ? p->alpha * sum + p->beta * c[i * step] : p->alpha * sum;
    }
}

/* Adds multiples of `count` rows of a plain b to one row of c. */
MX_INLINE void TYPED(add_rows)(const mx_block *p, int64_t row, int64_t k, int count) {
    const float *b = p->b + k * p->ldb;
    const int64_t ldb = p->ldb, columns = p->columns;
    float *c = p->c + row * p->ldc, factors[ROWS_AT_ONCE];
    for (int i = 0; i < count; i++) factors[i] = p->alpha * p->a[row * p->lda + k + i];
    MX_SIMD
    for (int64_t j = 0; j < columns; j++) {
        float sum = 0;
        MX_UNROLL
        for (int i = 0; i < count; i++) sum += factors[i] * b[i * ldb + j];
        c[j] += sum;
    }
}

/* For so few rows of a that the time goes into reading b, which is therefore read once, along its rows. */
static void TYPED(multiply_rows)(const mx_block *p) {
    int64_t at = 0;
    if (p->b_form == MX_BLOCK_TRANSPOSED) {
        /* Rows far apart make long streams, which the processor fetches ahead half as fast again as short ones. */
        const int64_t step = p->columns / ROWS_AT_ONCE;
        for (; at < step; at++)
            for (int64_t row = 0; row < p->rows; row++) TYPED(dot_rows)(p, row, at, ROWS_AT_ONCE, step);
        for (at = step * ROWS_AT_ONCE; at < p->columns; at++)
            for (int64_t row = 0; row < p->rows; row++) TYPED(dot_rows)(p, row, at, 1, 1);
    } else {
        const float beta = p->beta;
        for (float *c = p->c; c < p->c + p->rows * p->ldc; c += p->ldc)
            for (int64_t j = 0; j < p->columns; j++) c[j] = beta != 0 ? beta * c[j] : 0;
        for (; at + ROWS_AT_ONCE <= p->depth; at += ROWS_AT_ONCE)
            for (int64_t row = 0; row < p->rows; row++) TYPED(add_rows)(p, row, at, ROWS_AT_ONCE);
        for (; at < p->depth; at++)
            for (int64_t row = 0; row < p->rows; row++) TYPED(add_rows)(p, row, at, 1);
    }
    mx_epilogue_apply(&p->epilogue, MX_FLOAT32, p->c, p->rows, p->columns, p->ldc);
}
