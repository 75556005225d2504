/* A is the type of an accumulator. */
#if MX_T_IS_REAL
#define A double
#define A_DTYPE MX_FLOAT64
#define LOWEST (-INFINITY)
#define HIGHEST INFINITY
#else
#define A int64_t
#define A_DTYPE MX_INT64
#define LOWEST INT64_MIN
#define HIGHEST INT64_MAX
#endif

/* The loops of one fold. Both add to `count` totals, each from `length` elements that lie `stride` apart: within
 * a total for `columns`, and between totals for `rows`. */
typedef void TYPED(fold_loop)(A *restrict totals, const A *centers, int64_t count, const T *in, int64_t length,
                              int64_t stride);

#define LOOPS(id, start, term, join)                                                                                  \
    static inline A TYPED(term_##id)(A x, A center) { return term; }                                                  \
    static inline A TYPED(join_##id)(A a, A b) { return join; }                                                       \
    static void TYPED(rows_##id)(A *restrict totals, const A *centers, int64_t count, const T *in, int64_t length,    \
                                 int64_t stride) {                                                                    \
        for (int64_t j = 0; j < count; j++, in += stride) {                                                           \
            A total;                                                                                                  \
            MX_FOLD_ROW(total, start, TYPED(join_##id), i, 0, length, TYPED(term_##id)(in[i], centers[j]));           \
            totals[j] = TYPED(join_##id)(totals[j], total);                                                           \
        }                                                                                                             \
    }                                                                                                                 \
    static void TYPED(columns_##id)(A *restrict totals, const A *centers, int64_t count, const T *in, int64_t length, \
                                    int64_t stride) {                                                                 \
        for (; length >= 4; length -= 4, in += 4 * stride) {                                                          \
            MX_SIMD                                                                                                   \
            for (int64_t j = 0; j < count; j++) {                                                                     \
                const A c = centers[j];                                                                               \
                const A upper = TYPED(join_##id)(TYPED(term_##id)(in[j], c), TYPED(term_##id)(in[stride + j], c));    \
                const A lower = TYPED(join_##id)(TYPED(term_##id)(in[2 * stride + j], c),                             \
                                                 TYPED(term_##id)(in[3 * stride + j], c));                            \
                totals[j] = TYPED(join_##id)(totals[j], TYPED(join_##id)(upper, lower));                              \
            }                                                                                                         \
        }                                                                                                             \
        for (; length > 0; length--, in += stride) {                                                                  \
            MX_SIMD                                                                                                   \
            for (int64_t j = 0; j < count; j++)                                                                       \
                totals[j] = TYPED(join_##id)(totals[j], TYPED(term_##id)(in[j], centers[j]));                         \
        }                                                                                                             \
    }
MX_EACH_FOLD(LOOPS)
#undef LOOPS

#define ENTRY(id, start, ...) {start, TYPED(join_##id), TYPED(rows_##id), TYPED(columns_##id)},
static const struct {
    A start;
    A (*join)(A a, A b);
    TYPED(fold_loop) * rows, *columns;
} TYPED(folds)[MX_FOLDS] = {MX_EACH_FOLD(ENTRY)};
#undef ENTRY

/* Runs a loop on elements of another dtype, which it converts a block at a time. They lie in lines, `stride` apart: one
 * line for each total if the contiguous axis is folded, and otherwise one for each position. */
static void TYPED(fold_converted)(const plan *p, TYPED(fold_loop) * loop, A *totals, const A *centers, int64_t count,
                                  const char *in, int64_t length, int64_t stride) {
    T block[WIDENED_AT_ONCE];
    const int64_t size = (int64_t)mx_dtype_size(p->in->dtype);
    const int64_t all_lines = p->folds_rows ? count : length, line_length = p->folds_rows ? length : count;
    const int64_t most_lines = mx_max(1, WIDENED_AT_ONCE / line_length);
    for (int64_t line = 0; line < all_lines; line += most_lines) {
        for (int64_t column = 0; column < line_length; column += WIDENED_AT_ONCE) {
            const int64_t lines = mx_min(most_lines, all_lines - line);
            const int64_t width = mx_min(WIDENED_AT_ONCE, line_length - column), adjacent = stride == width ? lines : 1;
            for (int64_t i = 0; i < lines; i += adjacent)
                mx_convert(block + i * width, p->dtype, in + ((line + i) * stride + column) * size, p->in->dtype,
                           adjacent * width);
            if (p->folds_rows)
                loop(totals + line, centers + line, lines, block, width, width);
            else
                loop(totals, centers, width, block, lines, width);
        }
    }
}

/* Folds positions [begin, end) of the folded axes for one tile. */
static void TYPED(fold_tile)(const plan *p, tile t, int64_t begin, int64_t end, A *totals) {
    const int kept = p->kept.rank - 1, folded = p->folded.rank - 1;
    const mx_fold fold = p->reduction.fold;
    TYPED(fold_loop) *loop = p->folds_rows ? TYPED(folds)[fold].rows : TYPED(folds)[fold].columns;
    const int64_t stride = p->folds_rows ? p->kept.in_strides[kept] : p->folded.in_strides[folded];
    const double *given = p->reduction.centers;
    A centers[TILE];
    for (int64_t j = 0; j < t.count; j++) {
        totals[j] = TYPED(folds)[fold].start;
        centers[j] = given ? (A)given[t.at.out + j * p->kept.out_strides[kept]] : 0;
    }
    for (int64_t length; begin < end; begin += length) {
        const int64_t first = t.at.in + locate(&p->folded, begin).in;
        const void *in = (const char *)p->in->data + first * mx_dtype_size(p->in->dtype);
        length = mx_min(end - begin, p->folded.dims[folded] - begin % p->folded.dims[folded]);
        if (p->in->dtype == p->dtype)
            loop(totals, centers, t.count, in, length, stride);
        else
            TYPED(fold_converted)(p, loop, totals, centers, t.count, in, length, stride);
    }
}

static void TYPED(finish_tile)(const plan *p, tile t, A *totals) {
    const A divisor = (A)(MX_T_IS_REAL ? p->folded.size : mx_max(p->folded.size, 1));
    if (p->reduction.finish == MX_AVERAGED)
        for (int64_t j = 0; j < t.count; j++) totals[j] /= divisor;
    if (p->reduction.finish == MX_ROOTED)
        for (int64_t j = 0; j < t.count; j++) totals[j] = (A)sqrt((double)totals[j]);
    const int64_t size = (int64_t)mx_dtype_size(p->out->dtype), stride = p->kept.out_strides[p->kept.rank - 1];
    const int64_t run = stride == 1 ? t.count : 1;
    for (int64_t j = 0; j < t.count; j += run)
        mx_convert((char *)p->out->data + (t.at.out + j * stride) * size, p->out->dtype, totals + j, A_DTYPE, run);
}

static void TYPED(run_tasks)(const void *context, int64_t begin, int64_t end) {
    const plan *p = context;
    A whole[TILE];
    for (int64_t task = begin; task < end; task++) {
        const int64_t part = task / p->tiles, from = part * p->part_size;
        const tile t = find_tile(p, task % p->tiles);
        TYPED(fold_tile)(p, t, from, mx_min(from + p->part_size, p->folded.size), whole);
        if (p->parts == 1)
            TYPED(finish_tile)(p, t, whole);
        else
            for (int64_t j = 0; j < t.count; j++) ((A *)p->partials)[part * p->kept.size + t.first + j] = whole[j];
    }
}

static void TYPED(reduce)(plan *p) {
    A partials[MAX_PARTIALS];
    p->partials = partials;
    mx_parallel_ranges(p->tiles * p->parts, mx_max(p->part_size, 1) * p->kept.size / p->tiles, 1, TYPED(run_tasks), p);
    p->partials = NULL;
    if (p->parts == 1) return;
    for (int64_t part = 1; part < p->parts; part++)
        for (int64_t j = 0; j < p->kept.size; j++)
            partials[j] = TYPED(folds)[p->reduction.fold].join(partials[j], partials[part * p->kept.size + j]);
    for (int64_t number = 0; number < p->tiles; number++) {
        const tile t = find_tile(p, number);
        TYPED(finish_tile)(p, t, partials + t.first);
    }
}

#undef A
#undef A_DTYPE
#undef LOWEST
#undef HIGHEST
