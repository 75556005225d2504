/* Fills some channels of the matrix from x or, for the data gradient, adds them to x. */
static void TYPED(move_channels)(const void *context, int64_t begin, int64_t end) {
    const windows *w = context;
    const mx_conv *conv = w->conv;
    const int64_t taps = mx_conv_taps(conv), width = conv->in_channels / conv->groups;
    const int64_t step = conv->weights_last ? 1 : taps, tap_step = conv->weights_last ? width : 1;
    /* With taps innermost, the groups follow each other evenly. */
    const int64_t run = conv->weights_last ? width : conv->in_channels;
    for (int64_t row = 0; row < w->rows; row++) {
        for (int64_t tap = 0; tap < taps; tap++) {
            const int64_t source = source_pixel(conv, w->first_pixel + row, tap);
            T *x = (T *)conv->x + mx_max(source, 0) * conv->in_channels;
            for (int64_t first = begin / run * run; first < end; first += run) {
                T *window = (T *)w->matrix + row * w->columns + first * taps + tap * tap_step;
                const int64_t from = mx_max(begin, first), to = mx_min(end, first + run);
                if (conv->pass != MX_CONV_DATA_GRAD)
                    for (int64_t c = from; c < to; c++) window[(c - first) * step] = source < 0 ? 0 : x[c];
                else if (source >= 0)
                    for (int64_t c = from; c < to; c++) x[c] += window[(c - first) * step];
            }
        }
    }
}
