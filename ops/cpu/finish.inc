/* The `finish` hook of microkernel.h, for float32 sums. It stores through STORE, which is like TYPED(store). */

/* The value of `count` elements of c at `at`, before any `activation`. */
MX_INLINE vec TYPED(finished)(const mx_block_args *p, vec value, int64_t at, int64_t column, int64_t count,
                              bool narrow) {
    const mx_epilogue *e = &p->epilogue;
    if (p->beta != 0) value += p->beta * TYPED(load_some)(p->c, at, count, narrow);
    if (e->bias) value += TYPED(load_some)(e->bias, column, count, narrow);
    if (e->residual) value += TYPED(load_some)(e->residual, at, count, narrow);
    if (e->relu) value = RELU(value);
    return e->ceiling != 0 ? TYPED(at_most)(value, e->ceiling) : value;
}

MX_INLINE void TYPED(store_some)(void *data, int64_t at, vec value, int64_t count, bool narrow) {
    const int64_t size = narrow ? sizeof(uint16_t) : sizeof(float);
    if (count >= LANES) {
        STORE(data, at, value, narrow);
        return;
    }
    float some[LANES];
    STORE(some, 0, value, narrow);
    TYPED(copy_some)((char *)data + at * size, some, count * size);
}

/* With `whole`, the columns fill their vectors. */
MX_INLINE void TYPED(finish_as)(const mx_block_args *args, int64_t first, int64_t rows, float *sums,
                                const float *partial, bool narrow, bool whole) {
    const mx_block_args p = *args; /* No store can change a copy, so its fields stay in registers. */
    const int64_t width = (p.columns + LANES - 1) & -LANES;
    for (int64_t r = 0; r < rows; r++) {
        const int64_t row = mx_row_start(p.c_rows, p.ldc, first + r);
        for (int64_t j = 0; j < width; j += LANES) {
            const int64_t count = whole ? LANES : p.columns - j;
            vec value = p.alpha * AT(sums + r * width + j);
            if (partial) value += AT(partial + r * width + j);
            value = TYPED(finished)(&p, value, row + j, j, count, narrow);
            if (p.epilogue.activation)
                AT(sums + r * width + j) = value;
            else
                TYPED(store_some)(p.c, row + j, value, count, narrow);
        }
    }
    if (!p.epilogue.activation) return;
    mx_epilogue_activate(&p.epilogue, sums, rows * width);
    for (int64_t r = 0; r < rows; r++) {
        const int64_t row = mx_row_start(p.c_rows, p.ldc, first + r);
        for (int64_t j = 0; j < width; j += LANES)
            TYPED(store_some)(p.c, row + j, AT(sums + r * width + j), whole ? LANES : p.columns - j, narrow);
    }
}

static void TYPED(finish)(const mx_block_args *p, int64_t first, int64_t rows, float *sums, const float *partial) {
    const bool narrow = p->c_dtype == MX_BFLOAT16;
    if (p->columns % LANES)
        TYPED(finish_as)(p, first, rows, sums, partial, narrow, false);
    else if (narrow)
        TYPED(finish_as)(p, first, rows, sums, partial, true, true);
    else
        TYPED(finish_as)(p, first, rows, sums, partial, false, true);
}
