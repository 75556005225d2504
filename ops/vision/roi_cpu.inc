#define EACH_PIXEL(b, y, x)                                           \
    for (int64_t y = (b)->spans[0].begin; y < (b)->spans[0].end; y++) \
        for (int64_t x = (b)->spans[1].begin; x < (b)->spans[1].end; x++)

#define PIXEL_AT(j, b, y, x) ((b)->image_at + ((y) * (b)->spans[1].length + (x)) * (j)->data->shape.dims[1])

/* The first of the largest wins, and NaN beats all. */
MX_INLINE void TYPED(find_maxima)(const job *j, const bin *b, T *maxima, bool notes_winners) {
    int64_t *winners = b->winners;
    const int64_t channels = b->channels, first = PIXEL_AT(j, b, b->spans[0].begin, b->spans[1].begin);
    for (int64_t c = 0; c < channels; c++) maxima[c] = -INFINITY;
    for (int64_t c = 0; notes_winners && c < channels; c++) winners[c] = first;
    EACH_PIXEL(b, y, x) {
        const int64_t at = PIXEL_AT(j, b, y, x);
        const T *pixel = (const T *)j->data->data + at;
        MX_SIMD
        for (int64_t c = 0; c < channels; c++) {
            const bool wins = (pixel[c] > maxima[c]) | (pixel[c] != pixel[c]);
            maxima[c] = wins ? pixel[c] : maxima[c];
            if (notes_winners) winners[c] = wins ? at : winners[c];
        }
    }
}

static void TYPED(route_maxima)(const job *j, const bin *b) {
    const T *from = j->call->in->data;
    T *to = j->call->out->data;
    if (j->pass == MX_ROI_POOL) {
        TYPED(find_maxima)(j, b, to + b->bin_at, false);
        return;
    }
    TYPED(find_maxima)(j, b, b->maxima, true);
    for (int64_t c = 0; c < b->channels; c++) {
        if (j->pass == MX_ROI_SPREAD)
            to[b->winners[c] + c] += from[b->bin_at + c];
        else
            to[b->bin_at + c] = from[b->winners[c] + c];
    }
}

MX_INLINE void TYPED(weigh_pixels)(const job *j, const bin *b, int64_t stride) {
    const int64_t channels = b->channels;
    T *bins = (T *)j->bins->data + b->bin_at;
    T *image = j->pass == MX_ROI_POOL ? j->data->data : j->call->out->data;
    EACH_PIXEL(b, y, x) {
        const T weight = (T)(b->spans[0].weights[y] * b->spans[1].weights[x]);
        T *pixel = image + PIXEL_AT(j, b, y, x);
        if (weight == 0) continue;
        if (j->pass == MX_ROI_POOL) {
            MX_SIMD
            for (int64_t c = 0; c < channels; c++) bins[c] += weight * pixel[c * stride];
        } else {
            MX_SIMD
            for (int64_t c = 0; c < channels; c++) pixel[c * stride] += weight * bins[c];
        }
    }
}

static void TYPED(add_slopes)(const job *j, const bin *b) {
    const T *dy = (const T *)j->bins->data + b->bin_at;
    T *to = j->call->out->data;
    EACH_PIXEL(b, y, x) {
        const T *pixel = (const T *)j->data->data + PIXEL_AT(j, b, y, x);
        double sum = 0;
        for (int64_t c = 0; c < b->channels; c++) sum += dy[c] * pixel[c * b->stride];
        to[b->shift_at[0]] += (T)(sum * b->spans[0].slopes[y] * b->spans[1].weights[x]);
        to[b->shift_at[1]] += (T)(sum * b->spans[0].weights[y] * b->spans[1].slopes[x]);
    }
}

/* The bin is not empty, and the output starts as zero. */
static void TYPED(visit)(const job *j, const bin *b) {
    if (j->walk->kind == MX_ROI_MAX)
        TYPED(route_maxima)(j, b);
    else if (j->pass == MX_ROI_SHIFT)
        TYPED(add_slopes)(j, b);
    else if (b->stride == 1)
        TYPED(weigh_pixels)(j, b, 1);
    else
        TYPED(weigh_pixels)(j, b, b->stride);
}

#undef EACH_PIXEL
#undef PIXEL_AT
