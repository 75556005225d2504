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
