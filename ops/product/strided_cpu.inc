/* Floats are summed in double, and integers without a sign, so that they wrap around. */
#if MX_T_IS_REAL
#define PARTIAL T
#define TOTAL double
#else
#define PARTIAL uint64_t
#define TOTAL uint64_t
#endif

static TOTAL TYPED(dot)(const T *a, const T *b, int64_t count) {
    TOTAL total = 0;
    for (int64_t first = 0; first < count; first += TERMS_PER_PARTIAL_SUM) {
        const int64_t end = mx_min(first + TERMS_PER_PARTIAL_SUM, count);
        PARTIAL sum = 0;
        MX_SIMD_REDUCE(+ : sum)
        for (int64_t i = first; i < end; i++) sum += (PARTIAL)a[i] * (PARTIAL)b[i];
        total += sum;
    }
    return total;
}

MX_INLINE void TYPED(add_products)(TOTAL *sums, int64_t count, const T *a, int64_t a_step, const T *b, int64_t b_step) {
    MX_SIMD
    for (int64_t i = 0; i < count; i++) sums[i] += (TOTAL)a[i * a_step] * (TOTAL)b[i * b_step];
}

static void TYPED(add_terms)(const job *j, TOTAL *sums, int64_t count, const T *a, const T *b) {
    const int64_t a_step = j->row.strides[MX_FACTOR_A], b_step = j->row.strides[MX_FACTOR_B];
    if (j->by_dots) {
        for (int64_t i = 0; i < count; i++) sums[i] += TYPED(dot)(a + i * a_step, b + i * b_step, j->terms.length);
        return;
    }
    for (int64_t k = 0; k < j->terms.length; k++) {
        const T *x = a + k * j->terms.strides[MX_FACTOR_A], *y = b + k * j->terms.strides[MX_FACTOR_B];
        if (a_step == 1 && b_step == 1)
            TYPED(add_products)(sums, count, x, 1, y, 1);
        else if (a_step == 0 && b_step == 1)
            TYPED(add_products)(sums, count, x, 0, y, 1);
        else if (a_step == 1 && b_step == 0)
            TYPED(add_products)(sums, count, x, 1, y, 0);
        else
            TYPED(add_products)(sums, count, x, a_step, y, b_step);
    }
}

static void TYPED(multiply_tiles)(const void *context, int64_t begin, int64_t end) {
    const job *j = context;
    const int64_t points = mx_strided_size(&j->summed), *steps = j->row.strides;
    for (int64_t task = begin; task < end; task++) {
        const int64_t first = task % j->tiles * j->tile, count = mx_min(j->tile, j->row.length - first);
        const offsets at = offsets_at(&j->kept, task / j->tiles);
        const T *a = (const T *)j->data[MX_FACTOR_A] + at.a + first * steps[MX_FACTOR_A];
        const T *b = (const T *)j->data[MX_FACTOR_B] + at.b + first * steps[MX_FACTOR_B];
        T *c = (T *)j->data[MX_PRODUCT] + at.c + first * steps[MX_PRODUCT];
        TOTAL sums[TILE];
        memset(sums, 0, (size_t)count * sizeof *sums);
        for (int64_t point = 0; point < points; point++) {
            const offsets term = offsets_at(&j->summed, point);
            TYPED(add_terms)(j, sums, count, a + term.a, b + term.b);
        }
        const int64_t step = steps[MX_PRODUCT];
        if (step == 1) {
            MX_SIMD
            for (int64_t i = 0; i < count; i++) c[i] = (T)sums[i];
        } else {
            for (int64_t i = 0; i < count; i++) c[i * step] = (T)sums[i];
        }
    }
}

#undef PARTIAL
#undef TOTAL
