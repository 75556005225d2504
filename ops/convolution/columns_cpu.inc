/* What one tap reads of one line of an image, or with NULL of the padding. */
static void TYPED(move_line)(const job *j, int64_t tap, T *line, T *run) {
    const mx_conv_axis *w = &j->conv.axes[2];
    const int64_t start = position_read(w, 0, tap), stride = w->stride;
    const int64_t end = line ? mx_min(w->out, mx_ceil_div(mx_max(w->in - start, 0), stride)) : 0;
    const int64_t begin = mx_min(end, mx_ceil_div(mx_max(-start, 0), stride));
    if (!j->unfolds) {
        for (int64_t i = begin; i < end; i++) line[start + i * stride] += run[i];
        return;
    }
    for (int64_t i = 0; i < begin; i++) run[i] = 0;
    for (int64_t i = begin; i < end; i++) run[i] = line[start + i * stride];
    for (int64_t i = end; i < w->out; i++) run[i] = 0;
}

/* A plane is one channel of one image. */
static void TYPED(move_planes)(const void *context, int64_t begin, int64_t end) {
    const job *j = context;
    const mx_conv_axis *d = &j->conv.axes[0], *h = &j->conv.axes[1], *w = &j->conv.axes[2];
    const int64_t taps = mx_conv_taps(&j->conv), pixels = MX_CONV_PRODUCT(&j->conv, in);
    T *run = (T *)j->conv.y + begin * taps * MX_CONV_PRODUCT(&j->conv, out);
    for (int64_t plane = begin; plane < end; plane++) {
        T *image = (T *)j->conv.x + plane * pixels;
        if (!j->unfolds) memset(image, 0, pixels * sizeof(T));
        for (int64_t tap = 0; tap < taps; tap++) {
            const int64_t across = tap % w->kernel, down = tap / w->kernel % h->kernel;
            const int64_t deep = tap / w->kernel / h->kernel;
            for (int64_t layer = 0; layer < d->out; layer++) {
                for (int64_t row = 0; row < h->out; row++, run += w->out) {
                    const int64_t z = position_read(d, layer, deep), y = position_read(h, row, down);
                    const bool is_inside = z >= 0 && z < d->in && y >= 0 && y < h->in;
                    TYPED(move_line)(j, across, is_inside ? image + (z * h->in + y) * w->in : NULL, run);
                }
            }
        }
    }
}
