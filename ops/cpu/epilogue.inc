static void TYPED(finish_rows)(const void *context, int64_t begin, int64_t end) {
    const job *j = context;
    const T *bias = j->epilogue->bias, *residual = j->epilogue->residual;
    const int64_t columns = j->columns;
    for (int64_t at = begin * j->ld; at < end * j->ld; at += j->ld) {
        T *row = (T *)j->result + at;
        if (bias) {
            MX_SIMD
            for (int64_t i = 0; i < columns; i++) row[i] += bias[i];
        }
        if (residual) {
            MX_SIMD
            for (int64_t i = 0; i < columns; i++) row[i] += residual[at + i];
        }
        if (j->epilogue->relu) {
            const T ceiling = j->epilogue->ceiling != 0 ? j->epilogue->ceiling : INFINITY;
            MX_SIMD
            for (int64_t i = 0; i < columns; i++) row[i] = row[i] < 0 ? 0 : row[i] > ceiling ? ceiling : row[i];
        }
        mx_epilogue_activate(j->epilogue, row, columns);
    }
}
