/* `width` columns of one row of the result, whose sums stay in registers. */
MX_INLINE void TYPED(sum_columns)(const product *p, int64_t row, int64_t column, const int width) {
    const T *weights = p->weights, *dense = (const T *)p->dense + column * p->column_stride;
    T sums[WIDEST] = {0};
    for (int64_t at = p->starts[row]; at < p->starts[row + 1]; at++) {
        const T weight = weights ? weights[at] : 1, *terms = dense + p->indices[at] * p->row_stride;
        MX_PRAGMA(GCC unroll 16)
        for (int i = 0; i < width; i++) sums[i] += weight * terms[i];
    }
    memcpy((T *)p->result + row * p->columns + column, sums, (size_t)width * sizeof(T));
}

static void TYPED(multiply_range)(const void *context, int64_t begin, int64_t end) {
    const product *p = context;
    for (int64_t row = first_row_from(p, begin), last = first_row_from(p, end); row < last; row++) {
        const int64_t adjacent = p->column_stride == 1 ? p->columns : 0;
        int64_t column = 0;
        for (; column + WIDEST <= adjacent; column += WIDEST) TYPED(sum_columns)(p, row, column, WIDEST);
        for (; column + 32 <= adjacent; column += 32) TYPED(sum_columns)(p, row, column, 32);
        for (; column + 16 <= adjacent; column += 16) TYPED(sum_columns)(p, row, column, 16);
        for (; column + 8 <= adjacent; column += 8) TYPED(sum_columns)(p, row, column, 8);
        for (; column + 4 <= adjacent; column += 4) TYPED(sum_columns)(p, row, column, 4);
        for (; column < p->columns; column++) TYPED(sum_columns)(p, row, column, 1);
    }
}
