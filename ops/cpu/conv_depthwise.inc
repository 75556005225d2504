/* Some channels of the pixel whose results start at `at`. With constant `vectors`, the sums are registers. */
MX_INLINE void TYPED(convolve_channels)(const job *j, const float *image, reach down, reach across, int64_t at,
                                        int64_t channel, int vectors) {
#define EACH_VECTOR MX_UNROLL for (int v = 0; v < vectors; v++)
    const mx_conv *conv = j->conv;
    const mx_conv_axis *rows = &conv->axes[1], *columns = &conv->axes[2];
    const float *bias = conv->epilogue.bias, *residual = conv->epilogue.residual;
    const int64_t channels = conv->groups;
    vec sums[VECTORS_AT_ONCE];
    EACH_VECTOR sums[v] = bias ? AT(bias + channel + v * LANES) : (vec){0};
    for (int64_t i = down.first; i < down.end; i++) {
        const int64_t corner = (down.origin + i * rows->dilate) * columns->in + across.origin;
        for (int64_t k = across.first; k < across.end; k++) {
            const float *x = image + (corner + k * columns->dilate) * channels + channel;
            const float *w = j->weights + (i * columns->kernel + k) * channels + channel;
            EACH_VECTOR sums[v] += AT(x + v * LANES) * AT(w + v * LANES);
        }
    }
    if (residual) EACH_VECTOR sums[v] += AT(residual + at + channel + v * LANES);
    if (conv->epilogue.relu) EACH_VECTOR sums[v] = RELU(sums[v]);
    float *y = (float *)conv->y + at + channel;
    EACH_VECTOR AT(y + v * LANES) = sums[v];
#undef EACH_VECTOR
}

static void TYPED(convolve_pixels)(const void *context, int64_t begin, int64_t end) {
    const mx_conv conv = *((const job *)context)->conv; /* A copy, which no store can be thought to change. */
    const job j = {&conv, ((const job *)context)->weights};
    const mx_conv_axis *rows = &conv.axes[1], *columns = &conv.axes[2];
    const int64_t channels = conv.groups, most = (int64_t)VECTORS_AT_ONCE * LANES;
    for (int64_t pixel = begin, row = begin / columns->out; pixel < end; row++) {
        const float *image = (const float *)conv.x + row / rows->out * rows->in * columns->in * channels;
        const reach down = reach_of(rows, row % rows->out);
        for (; pixel < mx_min(end, (row + 1) * columns->out); pixel++) {
            const reach across = reach_of(columns, pixel - row * columns->out);
            int64_t c = 0;
            for (; c + most <= channels; c += most)
                TYPED(convolve_channels)(&j, image, down, across, pixel * channels, c, VECTORS_AT_ONCE);
            for (; c < channels; c += LANES) TYPED(convolve_channels)(&j, image, down, across, pixel * channels, c, 1);
        }
    }
}
