/* The transforms, a vector of channels at a time.
 *
 * Along one axis they evaluate polynomials at 0, P, -P, Q, -Q and infinity, and interpolate their product. These P and
 * Q round a few times less than the textbook's 1 and 2. The three WEIGHTs are Lagrange's denominators. */
#define P 0.625F
#define Q 1.5F
#define WEIGHT_0 (1 / (P * P * Q * Q))
#define WEIGHT_P (1 / (2 * P * P * (P * P - Q * Q)))
#define WEIGHT_Q (1 / (2 * Q * Q * (Q * Q - P * P)))

/* out[1] to out[4], from the even and odd parts of a polynomial at P and at Q. */
MX_INLINE void TYPED(either_sign)(vec *out, vec even_p, vec odd_p, vec even_q, vec odd_q) {
    out[1] = even_p + P * odd_p;
    out[2] = even_p - P * odd_p;
    out[3] = even_q + Q * odd_q;
    out[4] = even_q - Q * odd_q;
}

MX_INLINE void TYPED(from_window)(vec *out, const vec *in) {
    out[0] = in[4] + P * P * Q * Q * in[0] - (P * P + Q * Q) * in[2];
    TYPED(either_sign)(out, in[4] - Q * Q * in[2], in[3] - Q * Q * in[1], in[4] - P * P * in[2], in[3] - P * P * in[1]);
    out[5] = in[5] + P * P * Q * Q * in[1] - (P * P + Q * Q) * in[3];
}

MX_INLINE void TYPED(from_filter)(vec *out, const vec *in) {
    out[0] = WEIGHT_0 * in[0];
    TYPED(either_sign)
    (out, WEIGHT_P * (in[0] + P * P * in[2]), WEIGHT_P * in[1], WEIGHT_Q * (in[0] + Q * Q * in[2]), WEIGHT_Q * in[1]);
    out[5] = in[2];
}

MX_INLINE void TYPED(to_tile)(vec *out, const vec *in) {
    const vec even_p = in[1] + in[2], odd_p = in[1] - in[2], even_q = in[3] + in[4], odd_q = in[3] - in[4];
    out[0] = in[0] + even_p + even_q;
    out[1] = P * odd_p + Q * odd_q;
    out[2] = P * P * even_p + Q * Q * even_q;
    out[3] = in[5] + P * P * P * odd_p + Q * Q * Q * odd_q;
}

/* The transposes of the last two. */
MX_INLINE void TYPED(from_tile)(vec *out, const vec *in) {
    out[0] = in[0];
    TYPED(either_sign)(out, in[0] + P * P * in[2], in[1] + P * P * in[3], in[0] + Q * Q * in[2], in[1] + Q * Q * in[3]);
    out[5] = in[3];
}

MX_INLINE void TYPED(to_filter)(vec *out, const vec *in) {
    const vec even_p = in[1] + in[2], even_q = in[3] + in[4];
    out[0] = WEIGHT_0 * in[0] + WEIGHT_P * even_p + WEIGHT_Q * even_q;
    out[1] = WEIGHT_P * P * (in[1] - in[2]) + WEIGHT_Q * Q * (in[3] - in[4]);
    out[2] = in[5] + WEIGHT_P * P * P * even_p + WEIGHT_Q * Q * Q * even_q;
}

/* Applies a transform down the columns of a square, and then along its rows. `load` and `store` see the row i and the
 * column j, and `store` the `value` too. */
#define TRANSFORM(along, from, to, load, store)                          \
    do {                                                                 \
        vec half[from][to], in[from], out[to];                           \
        MX_UNROLL for (int j = 0; j < from; j++) {                       \
            MX_UNROLL for (int i = 0; i < from; i++) in[i] = load;       \
            TYPED(along)(half[j], in);                                   \
        }                                                                \
        MX_UNROLL for (int i = 0; i < to; i++) {                         \
            MX_UNROLL for (int j = 0; j < from; j++) in[j] = half[j][i]; \
            TYPED(along)(out, in);                                       \
            MX_UNROLL for (int j = 0; j < to; j++) {                     \
                vec value = out[j];                                      \
                store;                                                   \
            }                                                            \
        }                                                                \
    } while (0)

#define POINT(points, offset) AT((points).data + (offset) + (i * WINDOW + j) * (points).step)

MX_INLINE void TYPED(transform_windows)(const plan *p, int64_t first, int64_t count, points to, bool narrow) {
    const int64_t channels = p->source.channels, batch = p->batch;
    place at = place_of(p, first);
    for (int64_t tile = 0; tile < count; tile++, next_place(p, &at)) {
        const void *pixels[POINTS];
        find_pixels(p, &p->source, (place){at.image, at.row - p->top, at.column - p->left}, WINDOW, pixels);
        for (int64_t c = 0; c < channels; c += LANES) {
            const int64_t offset = (c / LINE * batch + tile) * LINE + c % LINE;
            TRANSFORM(from_window, WINDOW, WINDOW, TYPED(load)(pixels[i * WINDOW + j], c, narrow),
                      POINT(to, offset) = value);
        }
    }
}

MX_INLINE void TYPED(transform_tiles)(const plan *p, int64_t panel, int64_t first, int64_t count, points to,
                                      bool narrow) {
    const int64_t columns = panel_columns(p, panel);
    place at = place_of(p, first);
    for (int64_t tile = 0; tile < count; tile++, next_place(p, &at)) {
        const void *pixels[TILE * TILE];
        find_pixels(p, &p->result, at, TILE, pixels);
        for (int64_t c = 0; c < columns; c += LANES)
            TRANSFORM(from_tile, TILE, WINDOW, TYPED(load)(pixels[i * TILE + j], panel * PANEL + c, narrow),
                      POINT(to, tile * columns + c) = value);
    }
}

/* An `activation` takes a whole tile of the panel at once, from a buffer. */
MX_INLINE void TYPED(restore_tiles)(const plan *p, int64_t panel, int64_t first, int64_t count, points from,
                                    bool narrow) {
    _Alignas(MX_ALIGNMENT) float buffer[TILE * TILE * PANEL];
    const int64_t columns = panel_columns(p, panel), pixel = p->result.channels, row = p->result.width * pixel;
    const mx_epilogue epilogue = p->conv->epilogue;
    const float *bias = p->bias + panel * PANEL;
    void *result = p->result.data;
    place at = place_of(p, first);
    for (int64_t tile = 0; tile < count; tile++, next_place(p, &at)) {
        const int64_t corner = pixel_offset(&p->result, at) + panel * PANEL;
        const int64_t height = mx_min(p->result.height - at.row, TILE),
                      width = mx_min(p->result.width - at.column, TILE);
        for (int64_t c = 0; c < columns; c += LANES)
            TRANSFORM(to_tile, WINDOW, TILE, POINT(from, tile * columns + c), {
                const int64_t to = corner + c + i * row + j * pixel;
                if (i >= height || j >= width) continue;
                value += AT(bias + c);
                if (epilogue.residual) value += TYPED(load)(epilogue.residual, to, narrow);
                if (epilogue.relu) value = RELU(value);
                if (epilogue.ceiling != 0) value = TYPED(at_most)(value, epilogue.ceiling);
                if (epilogue.activation)
                    AT(buffer + (i * width + j) * columns + c) = value;
                else
                    TYPED(store)(result, to, value, narrow);
            });
        if (!epilogue.activation) continue;
        mx_epilogue_activate(&epilogue, buffer, height * width * columns);
        for (int64_t i = 0; i < height; i++)
            for (int64_t j = 0; j < width; j++)
                for (int64_t c = 0; c < columns; c += LANES) TYPED(store)
        (result, corner + c + i * row + j * pixel, AT(buffer + (i * width + j) * columns + c), narrow);
    }
}

#define FOR_EITHER_DTYPE(name, ...) \
    p->conv->dtype == MX_BFLOAT16 ? TYPED(name)(p, __VA_ARGS__, true) : TYPED(name)(p, __VA_ARGS__, false)

static void TYPED(windows_to_points)(const plan *p, int64_t first, int64_t count, points to) {
    FOR_EITHER_DTYPE(transform_windows, first, count, to);
}

static void TYPED(tiles_to_points)(const plan *p, int64_t panel, int64_t first, int64_t count, points to) {
    FOR_EITHER_DTYPE(transform_tiles, panel, first, count, to);
}

static void TYPED(points_to_tiles)(const plan *p, int64_t panel, int64_t first, int64_t count, points from) {
    FOR_EITHER_DTYPE(restore_tiles, panel, first, count, from);
}

static void TYPED(filters_to_points)(const plan *p, int64_t panel, int64_t first, int64_t count, points to) {
    _Alignas(MX_ALIGNMENT) float buffer[FEW * TAPS * PANEL];
    const int64_t columns = panel_columns(p, panel);
    for (int64_t done = 0; done < count; done += FEW) {
        const float *taps = gather_taps(p, panel, first + done, buffer);
        for (int64_t c = 0; c < FEW; c++)
            for (int64_t k = 0; k < columns; k += LANES)
                TRANSFORM(from_filter, 3, WINDOW, AT(taps + (c * TAPS + i * 3 + j) * columns + k),
                          POINT(to, (done + c) * columns + k) = value);
    }
}

/* Adds to what earlier rounds left in the weight gradient. */
static void TYPED(points_to_filters)(const plan *p, int64_t panel, int64_t first, int64_t count, points from) {
    _Alignas(MX_ALIGNMENT) float taps[FEW * TAPS * PANEL];
    const int64_t columns = panel_columns(p, panel), ld = p->conv->in_channels * TAPS;
    for (int64_t done = 0; done < count; done += FEW) {
        const int64_t channels = mx_min(FEW, count - done);
        for (int64_t c = 0; c < channels; c++)
            for (int64_t k = 0; k < columns; k += LANES)
                TRANSFORM(to_filter, WINDOW, 3, POINT(from, (done + c) * columns + k),
                          AT(taps + (c * TAPS + i * 3 + j) * PANEL + k) = value);
        mx_block_transpose(p->sums + panel * PANEL * ld + (first + done) * TAPS, ld, taps, PANEL, channels * TAPS,
                           columns, p->first > 0);
    }
}

#undef FOR_EITHER_DTYPE
#undef POINT
#undef TRANSFORM
#undef WEIGHT_Q
#undef WEIGHT_P
#undef WEIGHT_0
#undef Q
#undef P
