#if MX_T_IS_REAL
#define A double
#else
#define A int64_t
#endif

/* Replaces `length` rows of `count` values, `step` apart, by their running sums, which carry on from `totals`. */
static void TYPED(scan_rows)(A *totals, T *rows, int64_t length, int64_t count, int64_t step) {
    if (count == 1) {
        A total = *totals;
        for (int64_t i = 0; i < length; i++) rows[i * step] = (T)(total += rows[i * step]);
        *totals = total;
        return;
    }
    for (int64_t i = 0; i < length; i++) {
        MX_SIMD
        for (int64_t j = 0; j < count; j++) rows[i * step + j] = (T)(totals[j] += rows[i * step + j]);
    }
}

/* The same for `count` lines of a narrow dtype, which are converted as many rows at a time as are adjacent and fit. */
static void TYPED(scan_converted)(const scan *s, A *totals, char *lines, int64_t count) {
    T block[TILE];
    const int64_t length = s->split.length, most_rows = count == s->split.inner ? TILE / count : 1;
    for (int64_t done = 0, rows; done < length; done += rows) {
        rows = mx_min(most_rows, length - done);
        char *values = lines + (s->from_end ? length - done - rows : done) * s->split.inner * mx_dtype_size(s->dtype);
        mx_convert(block, s->wide, values, s->dtype, rows * count);
        TYPED(scan_rows)
        (totals, block + (s->from_end ? (rows - 1) * count : 0), rows, count, s->from_end ? -count : count);
        mx_convert(values, s->dtype, block, s->wide, rows * count);
    }
}

/* Replaces lines [begin, end) by their running sums. */
static void TYPED(scan_lines)(const void *context, int64_t begin, int64_t end) {
    const scan *s = context;
    const int64_t length = s->split.length, inner = s->split.inner;
    for (int64_t at = begin, count; at < end; at += count) {
        void *lines = (char *)s->values + (at / inner * length * inner + at % inner) * mx_dtype_size(s->dtype);
        count = mx_min(mx_min(end - at, inner - at % inner), TILE);
        A totals[TILE];
        for (int64_t j = 0; j < count; j++) totals[j] = 0;
        if (s->dtype != s->wide)
            TYPED(scan_converted)(s, totals, lines, count);
        else if (s->from_end)
            TYPED(scan_rows)(totals, (T *)lines + (length - 1) * inner, length, count, -inner);
        else
            TYPED(scan_rows)(totals, lines, length, count, inner);
    }
}

#undef A
