MX_INLINE void TYPED(blend_pixels)(const matrix *m, int64_t depth, T *restrict to, const T *restrict from) {
    for (int64_t x = 0; x < m->to; x++, to += depth) {
        const term *t = m->terms + m->starts[x], *end = m->terms + m->starts[x + 1];
        if (end - t == 2) {
            const T *left = from + t[0].pixel * depth, *right = from + t[1].pixel * depth;
            const T a = (T)t[0].weight, b = (T)t[1].weight;
            MX_SIMD
            for (int64_t c = 0; c < depth; c++) to[c] = a * left[c] + b * right[c];
            continue;
        }
        for (int64_t c = 0; c < depth; c++) to[c] = 0;
        for (; t < end; t++) {
            const T *pixel = from + t->pixel * depth, weight = (T)t->weight;
            MX_SIMD
            for (int64_t c = 0; c < depth; c++) to[c] += weight * pixel[c];
        }
    }
}

static void TYPED(resample_across)(const job *j, T *to, const T *from) {
    if (j->depth == 1)
        TYPED(blend_pixels)(&j->across, 1, to, from);
    else if (j->depth == 3)
        TYPED(blend_pixels)(&j->across, 3, to, from);
    else
        TYPED(blend_pixels)(&j->across, j->depth, to, from);
}

static void TYPED(add_row)(T *to, const T *from, T weight, int64_t length, bool is_first) {
    MX_SIMD
    for (int64_t i = 0; i < length; i++) to[i] = is_first ? weight * from[i] : to[i] + weight * from[i];
}

/* Resizing across is the slow way, so it is done to whichever image has fewer rows. */
static void TYPED(resample_rows)(const void *context, int64_t begin, int64_t end) {
    const job *j = context;
    const matrix *down = &j->down;
    const bool across_first = down->from < down->to;
    const int64_t in_width = j->across.from * j->depth, out_width = j->across.to * j->depth;
    const int64_t length = across_first ? out_width : in_width;
    T *ring = (T *)j->rows + j->row_room * MOST_TAPS * mx_thread_index();
    int64_t held[MOST_TAPS];
    memset(held, -1, sizeof held);
    for (int64_t row = begin; row < end; row++) {
        const int64_t top = row / down->to * down->from, *span = down->starts + row % down->to;
        T *to = (T *)j->out->data + row * out_width, *sum = across_first ? to : ring;
        if (span[0] == span[1]) memset(sum, 0, (size_t)length * sizeof *sum);
        for (int64_t k = span[0]; k < span[1]; k++) {
            const int64_t source = top + down->terms[k].pixel, slot = source % MOST_TAPS;
            const T *from = (const T *)j->in->data + source * in_width;
            T *kept = ring + slot * j->row_room;
            if (across_first && held[slot] != source) TYPED(resample_across)(j, kept, from);
            held[slot] = source;
            TYPED(add_row)(sum, across_first ? kept : from, (T)down->terms[k].weight, length, k == span[0]);
        }
        if (!across_first) TYPED(resample_across)(j, to, sum);
    }
}
