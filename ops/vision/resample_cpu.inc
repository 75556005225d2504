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

static const T *TYPED(read_row)(const job *j, int64_t row, T *scratch) {
    const int64_t length = j->across.from * j->depth;
    if (j->in->dtype != MX_UINT8) return (const T *)j->in->data + row * length;
    const uint8_t *bytes = (const uint8_t *)j->in->data + row * length;
    MX_SIMD
    for (int64_t i = 0; i < length; i++) scratch[i] = bytes[i];
    return scratch;
}

static void TYPED(round_to_bytes)(uint8_t *to, const T *from, int64_t length) {
    MX_SIMD
    for (int64_t i = 0; i < length; i++) {
        const int32_t rounded = (int32_t)(from[i] + (T)0.5);
        to[i] = (uint8_t)(rounded < 0 ? 0 : rounded > 255 ? 255 : rounded);
    }
}

static void TYPED(add_row)(T *to, const T *from, T weight, int64_t length, bool is_first) {
    MX_SIMD
    for (int64_t i = 0; i < length; i++) to[i] = is_first ? weight * from[i] : to[i] + weight * from[i];
}

/* Resizing across is the slow way, so it is done to whichever image has fewer rows. */
static void TYPED(resample_rows)(const void *context, int64_t begin, int64_t end) {
    const job *j = context;
    const matrix *down = &j->down;
    const bool across_first = down->from < down->to, has_bytes = j->out->dtype == MX_UINT8;
    const int64_t width = j->across.to * j->depth, length = across_first ? width : j->across.from * j->depth;
    T *scratch = (T *)j->rows + j->row_room * SCRATCH_ROWS * mx_thread_index();
    T *read = scratch + READ_ROW * j->row_room, *half_done = scratch + HALF_DONE_ROWS * j->row_room;
    int64_t held[MOST_TAPS];
    memset(held, -1, sizeof held);
    for (int64_t row = begin; row < end; row++) {
        const int64_t top = row / down->to * down->from, *span = down->starts + row % down->to;
        T *to = has_bytes ? scratch + WRITE_ROW * j->row_room : (T *)j->out->data + row * width;
        T *sum = across_first ? to : half_done;
        if (span[0] == span[1]) memset(sum, 0, (size_t)length * sizeof *sum);
        for (int64_t k = span[0]; k < span[1]; k++) {
            const int64_t source = top + down->terms[k].pixel, slot = source % MOST_TAPS;
            T *kept = half_done + slot * j->row_room;
            if (across_first && held[slot] != source) TYPED(resample_across)(j, kept, TYPED(read_row)(j, source, read));
            held[slot] = source;
            const T *from = across_first ? kept : TYPED(read_row)(j, source, read);
            TYPED(add_row)(sum, from, (T)down->terms[k].weight, length, k == span[0]);
        }
        if (!across_first) TYPED(resample_across)(j, to, sum);
        if (has_bytes) TYPED(round_to_bytes)((uint8_t *)j->out->data + row * width, to, width);
    }
}
