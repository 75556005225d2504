/* An affine micro-kernel, for a tile of ROWS rows by VECTORS vectors. DOT(sums, a, b) adds the products of a quad in
 * each lane. If PAIRS is defined, it gives those as two int16, and the weights are MX_AFFINE_BOUNDED. */
#define EACH_ROW UNROLLED for (int64_t r = 0; r < rows; r++)
#define EACH_VECTOR UNROLLED for (int64_t v = 0; v < vectors; v++)
#define SUM_AT(r, v) (*(ints *)(sums + (r)*width + (v)*LANES))

/* Assigns to each of `into` a `formula` of it, and of `terms` and `weights`. */
#define EACH_PRODUCT(into, a, b, formula)                                  \
    do {                                                                   \
        ints across[VECTORS];                                              \
        EACH_VECTOR {                                                      \
            across[v] = *(const ints *)((b) + v * LANES * MX_QUAD);        \
            KEEP(across[v]);                                               \
        }                                                                  \
        EACH_ROW {                                                         \
            const ints terms = (ints){0} + *(const word *)((a) + r * lda); \
            EACH_VECTOR {                                                  \
                const ints weights = across[v];                            \
                (into)[r][v] = (formula);                                  \
                KEEP((into)[r][v]);                                        \
            }                                                              \
        }                                                                  \
    } while (0)

/* The tile starts at `column` of the panel, and `sums` points there. */
MX_INLINE void TYPED(sum_tile)(const mx_block_args *p, const uint8_t *a, int64_t column, float *sums,
                               mx_prefetch_stream fetch, int rows, int vectors) {
    const int64_t lda = p->lda, width = p->ldb, depth = p->depth, step = fetch.step * MX_QUAD;
    const int8_t *b = (const int8_t *)p->b + column * MX_QUAD;
    const uint8_t *at = a, *end = a + depth;
    ints dots[ROWS][VECTORS];
    EACH_ROW EACH_VECTOR dots[r][v] = (ints){0};
#ifdef PAIRS
    const mx_affine_outliers outliers = p->affine->outliers[p->first_column / (VECTORS * (int64_t)LANES)];
    if (outliers.span > 1) { /* The registers hold the int16 sums of a span, so those in int32 stay in memory. */
        const int64_t span = outliers.span * (int64_t)MX_QUAD;
        EACH_ROW EACH_VECTOR SUM_AT(r, v) = (ints){0};
        for (; end - at > span - MX_QUAD; at += span, b += span * width, fetch.at += fetch.step * span) {
            __builtin_prefetch(fetch.at, 0, 2);
            EACH_PRODUCT(dots, at, b, PAIRS(terms, weights));
            EACH_PRODUCT(dots, at + MX_QUAD, b + MX_QUAD * width, ADD_PAIRS(dots[r][v], PAIRS(terms, weights)));
            if (outliers.span > 2)
                UNROLLED for (int64_t k = 2 * (int64_t)MX_QUAD; k < 4 * (int64_t)MX_QUAD; k += MX_QUAD)
                    EACH_PRODUCT(dots, at + k, b + k * width, ADD_PAIRS(dots[r][v], PAIRS(terms, weights)));
            EACH_ROW EACH_VECTOR SUM_AT(r, v) += WIDEN(dots[r][v]);
            __asm__("" : "+r"(sums)); /* Or the compiler keeps a second copy of them on the stack. */
        }
        EACH_ROW EACH_VECTOR dots[r][v] = SUM_AT(r, v);
    }
#endif
    for (; at < end; at += MX_QUAD, b += MX_QUAD * width, fetch.at += step) {
        __builtin_prefetch(fetch.at, 0, 2);
        EACH_PRODUCT(dots, at, b, DOT(dots[r][v], terms, weights));
    }
#ifdef PAIRS
    const mx_affine_packed *w = p->affine->w;
    EACH_VECTOR for (int64_t i = outliers.starts[v]; i < outliers.starts[v + 1]; i++) {
        const ints weights = ((const ints *)w->outlier_values)[i];
        at = a + w->outlier_terms[i];
        EACH_ROW {
            dots[r][v] = DOT(dots[r][v], (ints){0} + *(const word *)(at + r * lda), weights);
            KEEP(dots[r][v]);
        }
    }
#endif
    EACH_ROW EACH_VECTOR SUM_AT(r, v) = dots[r][v];
}

/* A narrow panel is taken two vectors and then one at a time. */
MX_INLINE void TYPED(sum_rows)(const mx_block_args *p, const uint8_t *a, float *sums, mx_prefetch_stream fetch,
                               int rows) {
    const int64_t width = p->ldb, pair = 2 * (int64_t)LANES;
    if (width == (int64_t)VECTORS * LANES) {
        TYPED(sum_tile)(p, a, 0, sums, fetch, rows, VECTORS);
        return;
    }
    if (VECTORS > 2 && width >= pair) TYPED(sum_tile)(p, a, 0, sums, fetch, rows, 2);
    if (width % pair) TYPED(sum_tile)(p, a, width - LANES, sums + width - LANES, fetch, rows, 1);
}

/* Rows that do not fill half a tile go one by one. */
static void TYPED(sum)(const mx_block_args *p, int64_t first, int64_t rows, float *sums, mx_prefetcher *f) {
    const uint8_t *a = mx_offset(p->a, MX_UINT8, first * p->lda);
    int64_t done = 0;
    for (; rows - done > ROWS / 2; done += ROWS)
        TYPED(sum_rows)(p, a + done * p->lda, sums + done * p->ldb, mx_prefetch_for_tile(f, p->depth), ROWS);
    const mx_prefetch_stream fetch = mx_prefetch_for_tile(f, done < rows ? p->depth : 0);
    for (; done < rows; done++) TYPED(sum_rows)(p, a + done * p->lda, sums + done * p->ldb, fetch, 1);
}

#undef EACH_PRODUCT
#undef SUM_AT
#undef EACH_VECTOR
#undef EACH_ROW
#undef DOT
#undef ROWS
#undef TYPED
