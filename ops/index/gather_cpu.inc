/* A thread owns a range of the destination's rows, and goes through all the indices in order, so the sums are the same
 * on any number of threads. */
static void TYPED(sum_rows)(const void *context, int64_t begin, int64_t end) {
    const job *j = context;
    const mx_row_picks rows = j->rows;
    memset(j->whole + begin * j->row_bytes, 0, (end - begin) * j->row_bytes);
    for (int64_t batch = begin / rows.length; batch * rows.length < end; batch++) {
        for (int64_t i = 0; i < rows.count; i++) {
            const int64_t row = batch * rows.length + rows.numbers[i];
            if (row < begin || row >= end) continue;
            T *sum = (T *)j->whole + row * rows.width;
            const T *term = (const T *)j->picked + (batch * rows.count + i) * rows.width;
            MX_SIMD
            for (int64_t k = 0; k < rows.width; k++) sum[k] += term[k];
        }
    }
}
