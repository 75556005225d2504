/* Loops over the columns of one strip, and over all those of a tile, which are `columns`, in whole strips. */
#define EACH_LANE \
    MX_SIMD       \
    for (int q = 0; q < STRIP; q++)
#define EACH_COLUMN \
    MX_SIMD         \
    for (int q = 0; q < (columns & -STRIP); q++)
#define ROW(rows, row) ((T *)(rows).data + (row) * (rows).ld)

static bool TYPED(is_finite)(const void *data, int64_t count) {
    const T *x = data;
    int flaws = 0;
    for (int64_t i = 0; x && i < count; i++) flaws |= x[i] - x[i] != 0;
    return !flaws;
}

/* Of the block's own columns, as the rest have met the keys that no query sees. */
static bool TYPED(is_result_finite)(const worker *w, int64_t width) {
    if (w->count == w->result.ld) return TYPED(is_finite)(w->result.data, width * w->count);
    bool is_finite = true;
    for (int64_t i = 0; i < width; i++) is_finite &= TYPED(is_finite)(ROW(w->result, i), w->count);
    return is_finite;
}

static void TYPED(add_offsets)(const worker *w, int64_t key, int64_t count) {
    const mx_attention *a = w->a;
    const int columns = (int)w->job->columns;
    const bool differ = a->mask.strides[MX_BY_QUERY] || a->bias.strides[MX_BY_QUERY];
    for (int64_t q = 0; q < (differ ? w->count : 1); q++)
        mx_sight_offsets(&w->sight, w->head, w->first + q, key, count, ROW(w->by_query, q));
    if (differ) load_columns(w, w->offsets, w->by_query, count);
    for (int64_t k = 0; k < count; k++) {
        T *scores = ROW(w->scores, k);
        const T *offsets = ROW(w->offsets, k), offset = ROW(w->by_query, 0)[k];
        if (differ) {
            EACH_COLUMN scores[q] = MX_OFFSET_SCORE(scores[q], offsets[q]);
        } else if (offset != 0) {
            EACH_COLUMN scores[q] = MX_OFFSET_SCORE(scores[q], offset);
        }
    }
}

/* The scores of `count` keys, with minus infinity where a query does not see one. */
static void TYPED(score)(worker *w, int64_t key, int64_t count) {
    const mx_attention *a = w->a;
    const int columns = (int)w->job->columns;
    multiply(w, w->scores, mx_rows_from(w->parts[MX_KEY], key, 0), w->queries, count, columns, a->widths[MX_KEY],
             a->scale, 0);
    if (mx_has_offsets(a)) TYPED(add_offsets)(w, key, count);
    const int64_t own = key - w->sight.first_step - w->first; /* The column of the query at the first key's step. */
    for (int64_t k = 0; k < count; k++) {
        const int least = (int)(own + k - a->ahead), most = (int)(own + k + a->behind);
        if (least <= 0 && most >= w->count - 1) continue;
        T *scores = ROW(w->scores, k);
        EACH_COLUMN scores[q] = ((q < least) | (q > most)) ? -INFINITY : scores[q];
    }
}

/* Leaves in `offsets` what dropout multiplies the weights by. */
static void TYPED(draw_dropout)(const worker *w, int64_t key, int64_t count) {
    mx_dropout_bits bits;
    for (int64_t first = 0; first < w->job->columns; first += MX_QUERIES_PER_BLOCK) {
        mx_sight_dropout(&w->sight, w->head, w->first + first, key, count, &bits);
        const T factor = (T)bits.factor;
        const int32_t least = (int32_t)bits.least;
        for (int64_t k = 0; k < count; k++) {
            T *factors = ROW(w->offsets, k) + first;
            MX_SIMD
            for (int q = 0; q < MX_QUERIES_PER_BLOCK; q++) factors[q] = bits.at[k][q] >= least ? factor : 0;
        }
    }
}

static void TYPED(drop)(const worker *w, mx_rows tile, int64_t count) {
    T *values = ROW(tile, 0);
    const T *factors = ROW(w->offsets, 0);
    MX_SIMD
    for (int64_t i = 0; i < count * tile.ld; i++) values[i] *= factors[i];
}

/* For each query. The sums, and the result so far, are relative to the peaks, which are finite even where nothing has
 * been seen. */
typedef struct TYPED(running) {
    T peaks[MOST_COLUMNS], sums[MOST_COLUMNS];
    T factors[MOST_COLUMNS]; /* By which the last tile's peaks shrink what came before. */
} TYPED(running);

/* Turns a strip's scores into weights. */
static void TYPED(weigh)(worker *w, int64_t count, int strip, TYPED(running) * r) {
    T *const first = ROW(w->scores, 0) + strip, *const end = first + count * w->scores.ld;
    const int64_t ld = w->scores.ld;
    T peaks[STRIP], added[STRIP] = {0};
    fetch_region(w);
    EACH_LANE peaks[q] = r->peaks[strip + q];
    for (const T *scores = first; scores < end; scores += ld) EACH_LANE peaks[q] = MX_GREATER(scores[q], peaks[q]);
    for (T *scores = first; scores < end; scores += ld) EACH_LANE added[q] += scores[q] = MX_EXP(scores[q] - peaks[q]);
    EACH_LANE {
        r->factors[strip + q] = MX_EXP(r->peaks[strip + q] - peaks[q]);
        r->sums[strip + q] = r->sums[strip + q] * r->factors[strip + q] + added[q];
        r->peaks[strip + q] = peaks[q];
    }
}

static void TYPED(scale_result)(const worker *w, int64_t width, const T *factors) {
    const int columns = (int)w->job->columns;
    for (int64_t i = 0; i < width; i++) {
        T *result = ROW(w->result, i);
        EACH_COLUMN result[q] *= factors[q];
    }
}

/* Gives whether the result is finite. */
static bool TYPED(block_forward)(worker *w, mx_span span) {
    const mx_attention *a = w->a;
    const int columns = (int)w->job->columns;
    const int64_t width = a->widths[MX_VALUE];
    TYPED(running) r;
    EACH_COLUMN {
        r.peaks[q] = _Generic(r.peaks[q], float : -FLT_MAX, default : -DBL_MAX);
        r.sums[q] = 0;
    }
    if (span.begin == span.end) mx_rows_copy(w->result, (mx_rows){0}, width, columns);
    for (int64_t key = span.begin; key < span.end; key += TILE_KEYS) {
        const int64_t count = mx_min(TILE_KEYS, span.end - key);
        TYPED(score)(w, key, count);
        for (int strip = 0; strip < columns; strip += STRIP) TYPED(weigh)(w, count, strip, &r);
        if (a->drops) {
            TYPED(draw_dropout)(w, key, count);
            TYPED(drop)(w, w->scores, count);
        }
        if (key > span.begin) TYPED(scale_result)(w, width, r.factors);
        multiply(w, w->result, mx_rows_from(w->transposed, 0, key), w->scores, width, columns, count, 1,
                 key > span.begin);
    }
    EACH_COLUMN r.factors[q] = r.sums[q] == 0 ? 0 : 1 / r.sums[q];
    TYPED(scale_result)(w, width, r.factors);
    store_columns(w, mx_attention_output(a, a->output, w->sight.sample, w->head, w->first), w->result, width, w->count);
    for (int64_t q = 0; a->log_sums && q < w->count; q++)
        MX_NOTE_SOFTMAX(a, memo_position(w) + q, r.peaks[q], r.sums[q]);
    return TYPED(is_result_finite)(w, width);
}

/* What backward needs of each query. */
typedef struct TYPED(recalled) {
    T log_sums[MOST_COLUMNS], rests[MOST_COLUMNS];
    T means[MOST_COLUMNS]; /* Of the weights' gradient, under the weights. */
} TYPED(recalled);

static void TYPED(recall)(const worker *w, TYPED(recalled) * r) {
    const mx_attention *a = w->a;
    const int64_t width = a->widths[MX_VALUE];
    const mx_rows outputs =
        mx_rows_as(w->staging, mx_attention_output(a, a->output, w->sight.sample, w->head, w->first), w->count, width);
    *r = (TYPED(recalled)){0};
    memcpy(r->log_sums, (const T *)a->log_sums + memo_position(w), (size_t)w->count * sizeof(T));
    if (a->rests) memcpy(r->rests, (const T *)a->rests + memo_position(w), (size_t)w->count * sizeof(T));
    for (int64_t q = 0; q < w->count; q++) {
        const T *y = ROW(outputs, q), *dy = ROW(w->output_grad, q);
        MX_FOLD_ROW(r->means[q], 0, MX_PLUS, i, 0, width, y[i] * dy[i]);
    }
}

/* Leaves the weights in `scores`, before any dropout, and the scores' gradient in `scores_grad`. */
static void TYPED(tile_backward)(worker *w, int64_t key, int64_t count, const TYPED(recalled) * r) {
    const mx_attention *a = w->a;
    const int64_t columns = w->job->columns;
    TYPED(score)(w, key, count);
    multiply(w, w->scores_grad, mx_rows_from(w->parts[MX_VALUE], key, 0), w->output_grad_columns, count, columns,
             a->widths[MX_VALUE], 1, 0);
    if (a->drops) {
        TYPED(draw_dropout)(w, key, count);
        TYPED(drop)(w, w->scores_grad, count);
    }
    for (int64_t strip = 0; strip < columns; strip += STRIP) {
        fetch_region(w);
        T *scores = ROW(w->scores, 0) + strip, *grads = ROW(w->scores_grad, 0) + strip;
        const T *log_sums = r->log_sums + strip, *rests = r->rests + strip, *means = r->means + strip;
        for (int64_t k = 0; k < count; k++, scores += columns, grads += columns) EACH_LANE {
                scores[q] = MX_EXP(scores[q] - log_sums[q] - rests[q]);
                grads[q] = scores[q] * (grads[q] - means[q]);
            }
    }
}

/* Gives whether the queries' gradient is finite. */
static bool TYPED(block_backward)(worker *w, mx_span span) {
    const mx_attention *a = w->a;
    const int64_t columns = w->job->columns, width = a->widths[MX_KEY], value_width = a->widths[MX_VALUE];
    TYPED(recalled) r;
    TYPED(recall)(w, &r);
    if (span.begin == span.end) mx_rows_copy(w->result, (mx_rows){0}, width, columns);
    for (int64_t key = span.begin; key < span.end; key += TILE_KEYS) {
        const int64_t count = mx_min(TILE_KEYS, span.end - key);
        TYPED(tile_backward)(w, key, count, &r);
        if (a->drops) TYPED(drop)(w, w->scores, count);
        multiply(w, mx_rows_from(w->grads[MX_VALUE], key, 0), w->scores, w->output_grad, count, value_width, w->count,
                 1, 1);
        multiply(w, mx_rows_from(w->grads[MX_KEY], key, 0), w->scores_grad, w->parts[MX_QUERY], count, width, w->count,
                 a->scale, 1);
        multiply(w, w->result, mx_rows_from(w->transposed, 0, key), w->scores_grad, width, columns, count, a->scale,
                 key > span.begin);
    }
    store_columns(w, query_grads(w, w->first), w->result, width, w->count);
    return TYPED(is_result_finite)(w, width);
}

/* A query that gets no gradient passes none on, whatever it saw. */
static bool TYPED(has_grad)(const worker *w, int64_t query) {
    const T *dy = ROW(w->output_grad, query);
    T magnitude;
    MX_FOLD_ROW(magnitude, 0, MX_PLUS, i, 0, w->a->widths[MX_VALUE], fabs(dy[i]));
    return magnitude != 0;
}

static inline void TYPED(add_multiple)(T *sums, T factor, const T *x, int64_t width) {
    MX_SIMD
    for (int64_t i = 0; i < width; i++) sums[i] += factor * x[i];
}

/* The share of the gradients that comes from a block of one query. */
static void TYPED(query_backward)(const worker *w) {
    const mx_attention *a = w->a;
    const int64_t width = a->widths[MX_KEY], value_width = a->widths[MX_VALUE];
    const mx_span span = TYPED(has_grad)(w, 0) ? mx_sight_span(&w->sight, w->first, 1) : (mx_span){0};
    const T *query = ROW(w->parts[MX_QUERY], 0), *dy = ROW(w->output_grad, 0), scale = (T)a->scale;
    T *query_grad = memset(w->result.data, 0, (size_t)width * sizeof(T)), *offsets = ROW(w->by_query, 0);
    TYPED(recalled) r;
    TYPED(recall)(w, &r);
    mx_dropout_bits bits;
    for (int64_t key = span.begin; key < span.end; key++) {
        const int64_t k = (key - span.begin) % TILE_KEYS, count = mx_min(TILE_KEYS, span.end - key);
        if (k == 0) mx_sight_offsets(&w->sight, w->head, w->first, key, count, offsets);
        if (k == 0 && a->drops) mx_sight_dropout(&w->sight, w->head, w->first, key, count, &bits);
        if (offsets[k] == -INFINITY) continue;
        const T factor = !a->drops ? 1 : bits.at[k][w->first % MX_QUERIES_PER_BLOCK] >= bits.least ? (T)bits.factor : 0;
        T score, weight_grad;
        const T *x = ROW(mx_rows_as(w->staging, mx_rows_from(w->parts[MX_VALUE], key, 0), 1, value_width), 0);
        MX_FOLD_ROW(weight_grad, 0, MX_PLUS, i, 0, value_width, dy[i] * x[i]);
        x = ROW(mx_rows_as(w->staging, mx_rows_from(w->parts[MX_KEY], key, 0), 1, width), 0);
        MX_FOLD_ROW(score, 0, MX_PLUS, i, 0, width, query[i] * x[i]);
        const T weight = MX_EXP(score * scale + offsets[k] - r.log_sums[0] - r.rests[0]);
        const T score_grad = scale * weight * (weight_grad * factor - r.means[0]);
        TYPED(add_multiple)(query_grad, score_grad, x, width);
        TYPED(add_multiple)(ROW(w->grads[MX_KEY], key), score_grad, query, width);
        TYPED(add_multiple)(ROW(w->grads[MX_VALUE], key), weight * factor, dy, value_width);
    }
    mx_rows_copy(query_grads(w, w->first), w->result, 1, width);
}

/* No product follows the scores' gradient here, so it is enough to leave out the terms that must not count. */
static void TYPED(add_to_bias_grad)(worker *w, mx_span span) {
    const int columns = (int)w->job->columns;
    int counts[MOST_COLUMNS];
    for (int q = 0; q < columns; q++) counts[q] = q < w->count && TYPED(has_grad)(w, q);
    TYPED(recalled) r;
    TYPED(recall)(w, &r);
    for (int64_t key = span.begin; key < span.end; key += TILE_KEYS) {
        const int64_t count = mx_min(TILE_KEYS, span.end - key);
        TYPED(tile_backward)(w, key, count, &r);
        for (int64_t k = 0; k < count; k++) {
            const T *weights = ROW(w->scores, k), *grads = ROW(w->scores_grad, k);
            T *sums = ROW(w->result, key + k);
            EACH_COLUMN sums[q] += (counts[q] & (weights[q] != 0)) ? grads[q] : 0;
        }
    }
}

/* Into the first. */
static void TYPED(sum_columns)(mx_rows rows, int64_t count) {
    for (int64_t row = 0; row < count; row++)
        for (int64_t q = 1; q < rows.ld; q++) ROW(rows, row)[0] += ROW(rows, row)[q];
}

#undef EACH_LANE
#undef EACH_COLUMN
#undef ROW
