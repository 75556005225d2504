#define STRIP (STRIP_VECTORS * LANES)
#define EACH_VECTOR MX_UNROLL for (int v = 0; v < STRIP_VECTORS; v++)

typedef int32_t TYPED(lanes) __attribute__((vector_size(sizeof(vec)), aligned(4), may_alias));

MX_INLINE vec TYPED(permute)(vec from, TYPED(lanes) lanes) {
#ifdef __clang__
    vec to;
    for (int i = 0; i < LANES; i++) to[i] = from[lanes[i]];
    return to;
#else
    return __builtin_shuffle(from, lanes);
#endif
}

/* Fills the vector of results from `f` on, in every row of `count` pixels. One load serves if their groups fit it. */
MX_INLINE void TYPED(spread_vector)(task *t, float *to, int64_t f, int64_t at, int64_t step, int64_t count,
                                    bool narrow) {
    const plan *p = t->plan;
    const int64_t rows = p->group_channels, ld = p->pixel_ld, block = p->block;
    const int32_t *channels = p->first_channel + f, first = (int32_t)mx_min(channels[0], p->w.channels - LANES);
    const void *source = p->w.source;
    if (first >= 0 && channels[LANES - 1] + rows - first <= LANES) {
        const TYPED(lanes) lanes = *(const TYPED(lanes) *)channels - first;
        for (int64_t i = 0; i < count; i++) {
            t->source_ahead = fetch_ahead(t->source_ahead, LANES, narrow);
            const vec groups = TYPED(load)(source, at + i * step + first, narrow);
            for (int32_t c = 0; c < rows; c++) AT(to + i * ld + c * block) = TYPED(permute)(groups, lanes + c);
        }
        return;
    }
    for (int64_t i = 0; i < count; i++, at += step)
        for (int64_t c = 0; c < rows; c++)
            for (int lane = 0; lane < LANES; lane++)
                to[i * ld + c * block + lane] =
                    mx_conv_element(source, narrow ? MX_BFLOAT16 : MX_FLOAT32, at + channels[lane] + c);
}

MX_INLINE void TYPED(spread_pixels)(task *t, float *to, int64_t at, int64_t step, int64_t count, bool narrow) {
    const plan *p = t->plan;
    const int64_t ld = p->pixel_ld, first = t->first;
    const int64_t straight = p->group_channels == 1 && p->group_filters == 1 ? t->filters / STRIP * STRIP : 0;
    const void *source = p->w.source;
    const char *ahead = t->source_ahead;
    for (int64_t i = 0; straight && i < count; i++) {
        for (int64_t f = 0; f < straight; f += STRIP) {
            ahead = fetch_ahead(ahead, STRIP, narrow);
            EACH_VECTOR AT(to + i * ld + f + v * LANES) =
                TYPED(load)(source, at + i * step + first + f + v * LANES, narrow);
        }
    }
    t->source_ahead = ahead;
    for (int64_t f = straight; f < mx_round_up(t->filters, STRIP); f += LANES)
        TYPED(spread_vector)(t, to + f, first + f, at, step, count, narrow);
}

static void TYPED(spread)(void *context, char *to, int64_t pixel, int64_t step, int64_t count) {
    task *t = context;
    const int64_t channels = t->plan->w.channels;
    if (t->plan->w.conv->dtype == MX_BFLOAT16)
        TYPED(spread_pixels)(t, (float *)to, pixel * channels, step * channels, count, true);
    else
        TYPED(spread_pixels)(t, (float *)to, pixel * channels, step * channels, count, false);
}

/* The epilogue of a tile that is not whole, or whose activation is not done in registers. */
MX_INLINE void TYPED(finish_tile)(const task *t, float *tile, const int64_t *at, int64_t filters, bool narrow) {
    const mx_conv *conv = t->plan->w.conv;
    const mx_epilogue *epilogue = &conv->epilogue;
    const mx_dtype dtype = narrow ? MX_BFLOAT16 : MX_FLOAT32;
    const int64_t whole = filters / LANES * LANES;
    for (int r = 0; epilogue->residual && r < TILE_WINDOWS; r++) {
        for (int64_t f = 0; f < whole; f += LANES)
            AT(tile + r * STRIP + f) += TYPED(load)(epilogue->residual, at[r] + f, narrow);
        for (int64_t f = whole; f < filters; f++)
            tile[r * STRIP + f] += mx_conv_element(epilogue->residual, dtype, at[r] + f);
    }
    for (int i = 0; epilogue->relu && i < TILE_WINDOWS * STRIP; i += LANES) AT(tile + i) = RELU(AT(tile + i));
    for (int i = 0; epilogue->ceiling != 0 && i < TILE_WINDOWS * STRIP; i += LANES)
        AT(tile + i) = TYPED(at_most)(AT(tile + i), epilogue->ceiling);
    mx_epilogue_activate(epilogue, tile, (int64_t)TILE_WINDOWS * STRIP);
    for (int r = 0; r < TILE_WINDOWS; r++) {
        for (int64_t f = 0; f < whole; f += LANES)
            TYPED(store)(t->plan->w.result, at[r] + f, AT(tile + r * STRIP + f), narrow);
        for (int64_t f = whole; f < filters; f++) set_element(t->plan->w.result, dtype, at[r] + f, tile[r * STRIP + f]);
    }
}

/* The last tile of a list repeats its last window. */
MX_INLINE void TYPED(convolve_tiles)(task *t, int64_t first_term, int64_t end_term, bool narrow) {
#define EACH_WINDOW MX_UNROLL for (int r = 0; r < TILE_WINDOWS; r++)
#define EACH_SUM EACH_WINDOW EACH_VECTOR
    const plan *p = t->plan;
    const mx_epilogue epilogue = p->w.conv->epilogue;
    const int32_t *offsets = p->term_offsets;
    void *result = p->w.result;
    const char *ahead = t->result_ahead;
    for (int64_t window = 0; window < t->count; window += TILE_WINDOWS) {
        const float *x[TILE_WINDOWS];
        int64_t at[TILE_WINDOWS];
        EACH_WINDOW {
            const int64_t i = mx_min(window + r, t->count - 1);
            x[r] = t->copy + t->windows[i];
            at[r] = t->result + t->results[i] + t->first;
        }
        for (int64_t f = 0; f < t->filters; f += STRIP) {
            const float *w = p->weights + (t->first + f) * p->terms + first_term * STRIP;
            vec sums[TILE_WINDOWS][STRIP_VECTORS];
            ahead = fetch_ahead(ahead, (int64_t)TILE_WINDOWS * STRIP, narrow);
            EACH_SUM sums[r][v] = AT(p->bias + t->first + f + v * LANES);
            for (int64_t term = first_term; term < end_term; term++, w += STRIP) {
                const int64_t k = offsets[term] + f;
                EACH_SUM sums[r][v] += AT(x[r] + k + v * LANES) * AT(w + v * LANES);
            }
            if (f + STRIP > t->filters || epilogue.activation) {
                _Alignas(MX_ALIGNMENT) float tile[TILE_WINDOWS * STRIP];
                int64_t to[TILE_WINDOWS];
                EACH_SUM AT(tile + r * STRIP + v * LANES) = sums[r][v];
                EACH_WINDOW to[r] = at[r] + f;
                TYPED(finish_tile)(t, tile, to, mx_min(STRIP, t->filters - f), narrow);
                continue;
            }
            if (epilogue.residual) EACH_SUM sums[r][v] += TYPED(load)(epilogue.residual, at[r] + f + v * LANES, narrow);
            if (epilogue.relu) EACH_SUM sums[r][v] = RELU(sums[r][v]);
            if (epilogue.ceiling != 0) EACH_SUM sums[r][v] = TYPED(at_most)(sums[r][v], epilogue.ceiling);
            EACH_SUM TYPED(store)(result, at[r] + f + v * LANES, sums[r][v], narrow);
        }
    }
    t->result_ahead = ahead;
#undef EACH_SUM
#undef EACH_WINDOW
}

static void TYPED(convolve)(task *t, int64_t first_term, int64_t end_term) {
    if (t->plan->w.conv->dtype == MX_BFLOAT16)
        TYPED(convolve_tiles)(t, first_term, end_term, true);
    else
        TYPED(convolve_tiles)(t, first_term, end_term, false);
}

/* Copies the task's block of dy, strip after strip. */
MX_INLINE void TYPED(load_gradients)(const task *t, bool narrow) {
    const int64_t whole = t->filters / STRIP * STRIP, count = t->count;
    const char *dy = t->plan->w.result, *ahead = t->result_ahead;
    for (int64_t i = 0; i < count; i++) {
        const int64_t at = t->result + t->results[i] + t->first;
        float *to = t->dy + i * STRIP;
        for (int64_t f = 0; f < whole; f += STRIP, to += count * STRIP) {
            ahead = fetch_ahead(ahead, STRIP, narrow);
            EACH_VECTOR AT(to + v * LANES) = TYPED(load)(dy, at + f + v * LANES, narrow);
        }
        for (int64_t f = 0; whole < t->filters && f < STRIP; f++)
            to[f] = whole + f < t->filters ? mx_conv_element(dy, narrow ? MX_BFLOAT16 : MX_FLOAT32, at + whole + f) : 0;
    }
}

/* Adds some windows of a strip to its `totals`. The last tile repeats the last term. */
MX_INLINE void TYPED(sum_strip)(const plan *p, const float *copy, const int32_t *windows, int64_t count,
                                const float *dy, float *totals) {
#define EACH_TERM MX_UNROLL for (int r = 0; r < TILE_TERMS; r++)
    for (int64_t term = 0, terms = p->terms; term < terms; term += TILE_TERMS) {
        const float *x[TILE_TERMS];
        vec sums[TILE_TERMS][STRIP_VECTORS];
        EACH_TERM x[r] = copy + p->term_offsets[mx_min(term + r, terms - 1)];
        EACH_TERM EACH_VECTOR sums[r][v] = (vec){0};
        for (int64_t i = 0; i < count; i++) {
            const int64_t k = windows[i];
            EACH_TERM EACH_VECTOR sums[r][v] += AT(x[r] + k + v * LANES) * AT(dy + i * STRIP + v * LANES);
        }
        EACH_TERM if (term + r < terms) EACH_VECTOR AT(totals + (term + r) * STRIP + v * LANES) += sums[r][v];
    }
#undef EACH_TERM
}

static void TYPED(sum_windows)(const task *t, float *totals) {
    const plan *p = t->plan;
    if (p->w.conv->dtype == MX_BFLOAT16)
        TYPED(load_gradients)(t, true);
    else
        TYPED(load_gradients)(t, false);
    const int64_t together = mx_ceil_div(t->count, mx_ceil_div(t->count, SUMMED_WINDOWS));
    for (int64_t f = 0; f < t->filters; f += STRIP)
        for (int64_t i = 0; i < t->count; i += together) TYPED(sum_strip)
    (p, t->copy + f, t->windows + i, mx_min(together, t->count - i), t->dy + f * t->count + i * STRIP,
     totals + f * p->terms);
}

#undef EACH_VECTOR
#undef STRIP
