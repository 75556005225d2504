/* A strip is some columns of one product. `narrow_a` and `narrow_b` say which operands are bfloat16. */

MX_INLINE float TYPED(sum_of_lanes)(vec v) {
    const float *lanes = (const float *)&v;
    typedef float quad __attribute__((vector_size(16), may_alias, aligned(4)));
    quad sum = *(const quad *)lanes;
    MX_UNROLL
    for (int i = 4; i < LANES; i += 4) sum += *(const quad *)(lanes + i);
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

/* The dot products of one row of a with `count` rows of a transposed b, which are `step` rows apart. */
MX_INLINE void TYPED(dot_rows)(const mx_block_args *p, float *sums, int64_t row, int64_t column, int count,
                               int64_t step, bool narrow_a, bool narrow_b) {
    const void *a = p->a, *b = p->b;
    const int64_t a_at = row * p->lda, at = column * p->ldb, whole = p->depth / LANES * LANES, ldb = step * p->ldb;
    vec totals[ROWS_AT_ONCE] = {0};
    for (int64_t first = 0; first < whole; first += TERMS_PER_PARTIAL_SUM) {
        vec parts[ROWS_AT_ONCE] = {0};
        for (int64_t k = first; k < mx_min(first + TERMS_PER_PARTIAL_SUM, whole); k += LANES) {
            const vec factors = TYPED(load)(a, a_at + k, narrow_a);
            MX_UNROLL
            for (int i = 0; i < count; i++) parts[i] += factors * TYPED(load)(b, at + i * ldb + k, narrow_b);
        }
        MX_UNROLL
        for (int i = 0; i < count; i++) totals[i] += parts[i];
    }
    MX_UNROLL
    for (int i = 0; i < count; i++) {
        float sum = TYPED(sum_of_lanes)(totals[i]);
        for (int64_t k = whole; k < p->depth; k++)
            sum += element_of(a, a_at + k, narrow_a) * element_of(b, at + i * ldb + k, narrow_b);
        sums[column + i * step] = sum;
    }
}

/* Adds multiples of `count` rows of a plain b to one row of sums. */
MX_INLINE void TYPED(add_rows)(const mx_block_args *p, float *sums, int64_t row, int64_t k, int count, bool narrow_a,
                               bool narrow_b) {
    const void *b = p->b;
    const int64_t ldb = p->ldb, at = k * ldb, columns = p->columns;
    float factors[ROWS_AT_ONCE];
    for (int i = 0; i < count; i++) factors[i] = element_of(p->a, row * p->lda + k + i, narrow_a);
    MX_SIMD
    for (int64_t j = 0; j < columns; j++) {
        float sum = 0;
        MX_UNROLL
        for (int i = 0; i < count; i++) sum += factors[i] * element_of(b, at + i * ldb + j, narrow_b);
        sums[j] += sum;
    }
}

MX_INLINE void TYPED(sum_strip_as)(const mx_block_args *p, float *sums, bool narrow_a, bool narrow_b) {
#define EACH_ROW for (int64_t row = 0; row < p->rows; row++)
    const int64_t width = mx_round_up(p->columns, LANES);
    int64_t at = 0;
    memset(sums, 0, p->rows * width * sizeof(float));
    if (p->b_form == MX_BLOCK_TRANSPOSED) {
        /* Taking rows far apart gives long sequential streams, which the hardware prefetches 1.5 times as fast. */
        const int64_t step = p->columns / ROWS_AT_ONCE;
        for (; at < step; at++)
            EACH_ROW TYPED(dot_rows)(p, sums + row * width, row, at, ROWS_AT_ONCE, step, narrow_a, narrow_b);
        for (at = step * ROWS_AT_ONCE; at < p->columns; at++)
            EACH_ROW TYPED(dot_rows)(p, sums + row * width, row, at, 1, 1, narrow_a, narrow_b);
        return;
    }
    for (; at + ROWS_AT_ONCE <= p->depth; at += ROWS_AT_ONCE)
        EACH_ROW TYPED(add_rows)(p, sums + row * width, row, at, ROWS_AT_ONCE, narrow_a, narrow_b);
    for (; at < p->depth; at++) EACH_ROW TYPED(add_rows)(p, sums + row * width, row, at, 1, narrow_a, narrow_b);
#undef EACH_ROW
}

static void TYPED(sum_strip)(const mx_block_args *p, float *sums) {
    if (p->a_dtype == MX_BFLOAT16)
        TYPED(sum_strip_as)(p, sums, true, true);
    else if (p->b_dtype == MX_BFLOAT16)
        TYPED(sum_strip_as)(p, sums, false, true);
    else
        TYPED(sum_strip_as)(p, sums, false, false);
}
