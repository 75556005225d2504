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
            MX_SIMD
            for (int64_t i = 0; i < columns; i++) row[i] = row[i] < 0 ? 0 : row[i];
        }
    }
}

static void TYPED(finish_bfloat16_rows)(const void *context, int64_t begin, int64_t end) {
    const job *j = context;
    const uint16_t *bias = j->epilogue->bias, *residual = j->epilogue->residual;
    const int64_t columns = j->columns;
    const float floor = j->epilogue->relu ? 0 : -INFINITY;
    for (int64_t at = begin * j->ld; at < end * j->ld; at += j->ld) {
        uint16_t *row = (uint16_t *)j->result + at;
        MX_SIMD
        for (int64_t i = 0; i < columns; i++) {
            float sum = mx_from_bfloat16(row[i]);
            if (bias) sum += mx_from_bfloat16(bias[i]);
            if (residual) sum += mx_from_bfloat16(residual[at + i]);
            row[i] = mx_to_bfloat16(sum < floor ? floor : sum);
        }
    }
}
