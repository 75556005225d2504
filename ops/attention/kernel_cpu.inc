#define EACH_QUERY \
    MX_SIMD        \
    for (int q = 0; q < TILE_QUERIES; q++)

typedef T TYPED(tile_row)[TILE_QUERIES];

static bool TYPED(is_finite)(mx_rows rows, int64_t count, int64_t width) {
    int flaws = 0;
    for (int64_t row = 0; rows.data && row < count; row++) {
        const T *x = (const T *)rows.data + row * rows.ld;
        for (int64_t i = 0; i < width; i++) flaws |= x[i] - x[i] != 0;
    }
    return !flaws;
}

/* Adds a multiple of x to a row, if anyone wants it. */
static inline void TYPED(add_to_row)(mx_rows rows, int64_t row, T factor, const T *x, int64_t width) {
    if (!rows.data) return;
    T *sums = (T *)rows.data + row * rows.ld;
    MX_SIMD
    for (int64_t i = 0; i < width; i++) sums[i] += factor * x[i];
}

/* The scores of `count` keys, with minus infinity where a query does not see one. */
static void TYPED(score)(const block *b, int64_t key, int64_t count) {
    const job *j = b->job;
    TYPED(tile_row) *scores = (void *)b->scores.data;
    multiply(b->scores, part_in(b, j->parts, MX_KEY, key), b->queries, count, TILE_QUERIES, j->widths[MX_KEY], j->scale,
             0);
    const int64_t step = mx_mask_first_step(&j->mask, b->sample) + b->first;
    for (int64_t k = mx_max(step + 1 - key, 0); j->mask.attrs->causal && k < count; k++) {
        const int hidden = (int)(key + k - step);
        EACH_QUERY scores[k][q] = q < hidden ? -INFINITY : scores[k][q];
    }
    if (j->mask.attrs->masking != MX_BY_MASK) return;
    uint8_t by_query[TILE_QUERIES][TILE_KEYS], by_key[TILE_KEYS][TILE_QUERIES] = {0};
    for (int64_t q = 0; q < b->count; q++) mx_mask_read(&j->mask, b->sample, b->first + q, key, count, by_query[q]);
    mx_transpose_tile(by_key, TILE_QUERIES, by_query, TILE_KEYS, b->count, count, 1);
    for (int64_t k = 0; k < count; k++) EACH_QUERY scores[k][q] = by_key[k][q] ? scores[k][q] : -INFINITY;
}

/* Gives whether the result is finite. `sums` and the result so far are relative to `peaks`, which are finite even where
 * nothing has been seen. */
static bool TYPED(block_forward)(block *b, int64_t number) {
    const job *j = b->job;
    const int64_t width = j->widths[MX_VALUE], horizon = start_block(b, number, width);
    TYPED(tile_row) *scores = (void *)b->scores.data, *result = (void *)b->result.data;
    TYPED(tile_row) peaks, sums = {0}, factors;
    EACH_QUERY peaks[q] = _Generic(peaks[q], float : -FLT_MAX, default : -DBL_MAX);
    for (int64_t key = 0; key < horizon; key += TILE_KEYS) {
        const int64_t count = mx_min(TILE_KEYS, horizon - key);
        TYPED(tile_row) added = {0};
        TYPED(score)(b, key, count);
        EACH_QUERY factors[q] = peaks[q];
        for (int64_t k = 0; k < count; k++) EACH_QUERY peaks[q] = MX_GREATER(scores[k][q], peaks[q]);
        for (int64_t k = 0; k < count; k++) EACH_QUERY added[q] += scores[k][q] = MX_EXP(scores[k][q] - peaks[q]);
        EACH_QUERY {
            factors[q] = MX_EXP(factors[q] - peaks[q]);
            sums[q] = sums[q] * factors[q] + added[q];
        }
        for (int64_t i = 0; key > 0 && i < width; i++) EACH_QUERY result[i][q] *= factors[q];
        multiply(b->result, mx_rows_from(b->transposed, 0, key), b->scores, width, TILE_QUERIES, count, 1, 1);
    }
    EACH_QUERY factors[q] = sums[q] == 0 ? 0 : 1 / sums[q];
    for (int64_t i = 0; i < width; i++) EACH_QUERY result[i][q] *= factors[q];
    mx_rows_transpose(outputs_in(b, &j->call->out[0]), b->result, width, b->count);

    T *log_sums = log_sums_in(b, &j->call->out[1]);
    for (int64_t q = 0; log_sums && q < b->count; q++) log_sums[q] = sums[q] == 0 ? 0 : peaks[q] + log(sums[q]);
    return TYPED(is_finite)(b->result, width, b->count);
}

/* Generation asks one query at a time. That would leave a tile nearly empty, and its time goes into reading the keys
 * and values, so several neighbouring heads read them together. Each has a row of `transposed` for its scores. */
static void TYPED(lone_query_forward)(const block *b, int64_t heads) {
    const job *j = b->job;
    const int64_t horizon = mx_mask_horizon(&j->mask, b->sample, b->first), ld = b->transposed.ld;
    const int64_t key_width = j->widths[MX_KEY], width = j->widths[MX_VALUE];
    const mx_rows keys = part_in(b, j->parts, MX_KEY, 0), values = part_in(b, j->parts, MX_VALUE, 0);
    const T *query = (const T *)part_in(b, j->parts, MX_QUERY, b->first).data;
    T *scores = (T *)b->transposed.data, *result = (T *)outputs_in(b, &j->call->out[0]).data, peak, sum;
    for (int64_t k = 0; k < horizon; k++) {
        const T *key = (const T *)keys.data + k * keys.ld;
        const bool is_shown = mx_mask_shows(&j->mask, b->sample, b->first, k);
        for (int64_t h = 0; h < heads; h++) {
            MX_FOLD_ROW(sum, 0, MX_PLUS, i, h * key_width, (h + 1) * key_width, query[i] * key[i]);
            scores[h * ld + k] = is_shown ? sum * (T)j->scale : -INFINITY;
        }
    }
    T *log_sums = log_sums_in(b, &j->call->out[1]);
    for (int64_t h = 0; h < heads; h++) {
        T *row = scores + h * ld;
        MX_FOLD_ROW(peak, _Generic(peak, float : -FLT_MAX, default : -DBL_MAX), MX_GREATER, k, 0, horizon, row[k]);
        MX_FOLD_ROW(sum, 0, MX_PLUS, k, 0, horizon, row[k] = MX_EXP(row[k] - peak));
        for (int64_t k = 0; sum != 0 && k < horizon; k++) row[k] /= sum;
        if (log_sums) log_sums[h] = sum == 0 ? 0 : peak + log(sum);
    }
    memset(result, 0, heads * width * sizeof(T));
    for (int64_t k = 0; k < horizon; k++) {
        if (!mx_mask_shows(&j->mask, b->sample, b->first, k)) continue;
        const T *value = (const T *)values.data + k * values.ld;
        for (int64_t h = 0; h < heads; h++) {
            const T weight = scores[h * ld + k];
            MX_SIMD
            for (int64_t i = h * width; i < (h + 1) * width; i++) result[i] += weight * value[i];
        }
    }
}

/* One query's share of the output, or of its gradient. */
static const T *TYPED(output_of)(const block *b, int input, int64_t query) {
    const job *j = b->job;
    return (const T *)j->call->in[input].data +
           ((b->sample * j->queries + query) * j->heads + b->head) * j->widths[MX_VALUE];
}

static void TYPED(block_backward)(block *b, int64_t number) {
    const job *j = b->job;
    const mx_tensor *in = j->call->in, *grads = j->call->out;
    const int64_t width = j->widths[MX_KEY], value_width = j->widths[MX_VALUE], horizon = start_block(b, number, width);
    const mx_rows output_grad = outputs_in(b, &in[MX_ATTENTION_GRAD]);
    const mx_rows queries = part_in(b, j->parts, MX_QUERY, b->first);
    TYPED(tile_row) *scores = (void *)b->scores.data, *scores_grad = (void *)b->scores_grad.data;
    TYPED(tile_row) log_sums = {0}, means = {0}; /* A mean is that of the weights' gradient, under the weights. */
    load_columns(b, b->output_grad, output_grad, value_width);
    memcpy(log_sums, log_sums_in(b, &in[MX_ATTENTION_LOG_SUMS]), b->count * sizeof(T));
    for (int64_t q = 0; q < b->count; q++) {
        const T *y = TYPED(output_of)(b, MX_ATTENTION_OUTPUT, b->first + q);
        const T *dy = TYPED(output_of)(b, MX_ATTENTION_GRAD, b->first + q);
        MX_FOLD_ROW(means[q], 0, MX_PLUS, i, 0, value_width, y[i] * dy[i]);
    }
    for (int64_t key = 0; key < horizon; key += TILE_KEYS) {
        const int64_t count = mx_min(TILE_KEYS, horizon - key);
        TYPED(score)(b, key, count);
        multiply(b->scores_grad, part_in(b, j->parts, MX_VALUE, key), b->output_grad, count, TILE_QUERIES, value_width,
                 1, 0);
        for (int64_t k = 0; k < count; k++) EACH_QUERY {
                scores[k][q] = MX_EXP(scores[k][q] - log_sums[q]);
                scores_grad[k][q] = scores[k][q] * (scores_grad[k][q] - means[q]);
            }
        multiply(part_in(b, grads, MX_VALUE, key), b->scores, output_grad, count, value_width, b->count, 1, 1);
        multiply(part_in(b, grads, MX_KEY, key), b->scores_grad, queries, count, width, b->count, j->scale, 1);
        multiply(b->result, mx_rows_from(b->transposed, 0, key), b->scores_grad, width, TILE_QUERIES, count, j->scale,
                 1);
    }
    mx_rows_transpose(part_in(b, grads, MX_QUERY, b->first), b->result, width, b->count);
}

/* Adds one query's share to the gradients. A query that gets no gradient has none, whatever it saw. */
static void TYPED(lone_query_backward)(const block *b) {
    const job *j = b->job;
    const mx_tensor *in = j->call->in, *grads = j->call->out;
    const int64_t width = j->widths[MX_KEY], value_width = j->widths[MX_VALUE];
    const T *y = TYPED(output_of)(b, MX_ATTENTION_OUTPUT, b->first);
    const T *dy = TYPED(output_of)(b, MX_ATTENTION_GRAD, b->first);
    T magnitude, mean, score, weight_grad;
    MX_FOLD_ROW(magnitude, 0, MX_PLUS, i, 0, value_width, fabs(dy[i]));
    if (magnitude == 0) return;
    MX_FOLD_ROW(mean, 0, MX_PLUS, i, 0, value_width, y[i] * dy[i]);

    const T *query = (const T *)part_in(b, j->parts, MX_QUERY, b->first).data;
    const T scale = (T)j->scale, log_sum = *(const T *)log_sums_in(b, &in[MX_ATTENTION_LOG_SUMS]);
    const mx_rows keys = part_in(b, j->parts, MX_KEY, 0), values = part_in(b, j->parts, MX_VALUE, 0);
    const mx_rows query_grads = part_in(b, grads, MX_QUERY, 0), key_grads = part_in(b, grads, MX_KEY, 0);
    const mx_rows value_grads = part_in(b, grads, MX_VALUE, 0);
    for (int64_t k = 0, horizon = mx_mask_horizon(&j->mask, b->sample, b->first); k < horizon; k++) {
        if (!mx_mask_shows(&j->mask, b->sample, b->first, k)) continue;
        const T *key = (const T *)keys.data + k * keys.ld, *value = (const T *)values.data + k * values.ld;
        MX_FOLD_ROW(score, 0, MX_PLUS, i, 0, width, query[i] * key[i]);
        MX_FOLD_ROW(weight_grad, 0, MX_PLUS, i, 0, value_width, dy[i] * value[i]);
        const T weight = MX_EXP(score * scale - log_sum), score_grad = scale * weight * (weight_grad - mean);
        TYPED(add_to_row)(query_grads, b->first, score_grad, key, width);
        TYPED(add_to_row)(key_grads, k, score_grad, query, width);
        TYPED(add_to_row)(value_grads, k, weight, dy, value_width);
    }
}

static void TYPED(head_backward)(block *b) {
    const job *j = b->job;
    clear_grads(b, MX_KEY);
    clear_grads(b, MX_VALUE);
    for (int64_t number = 0; number < j->blocks; number++) TYPED(block_backward)(b, number);
    bool is_finite = true;
    for (int part = 0; part < MX_ATTENTION_PARTS; part++)
        is_finite &= TYPED(is_finite)(part_in(b, j->call->out, part, 0), steps_of(j, part), j->widths[part]);
    if (is_finite) return;
    for (int part = 0; part < MX_ATTENTION_PARTS; part++) clear_grads(b, part);
    for (b->first = 0; b->first < j->queries; b->first++) TYPED(lone_query_backward)(b);
}

#undef EACH_QUERY
