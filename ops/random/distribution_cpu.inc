/* Element i of a draw takes word i % 4 of block i / 4. A double adds low bits from the far half of the draw, so that
 * one seed gives nearly the same numbers in every dtype. */
static void TYPED(fill_units)(mx_draw draw, int64_t first, T *units) {
    const bool is_double = _Generic((T)0, double : true, default : false);
    uint32_t high[TILE], low[TILE];
    mx_random_blocks(draw, (uint64_t)first / 4, TILE / 4, high);
    if (is_double) mx_random_blocks(draw, (uint64_t)1 << 63 | (uint64_t)first / 4, TILE / 4, low);
    MX_SIMD
    for (int i = 0; i < TILE; i++)
        units[i] = is_double ? (T)mx_random_unit_double(high[i], low[i]) : (T)mx_random_unit_float(high[i]);
}

static void TYPED(uniform_range)(const void *context, int64_t begin, int64_t end) {
    const mx_call *call = context;
    const mx_sampler_attrs *a = call->attrs;
    const T low = (T)a->low, width = (T)(a->high - a->low),
            top = (T)mx_uniform_top(a->low, a->high, call->declared_dtype);
    for (int64_t at = begin; at < end; at += TILE) {
        T units[TILE], *out = (T *)call->out[0].data + at;
        const int64_t count = mx_min(TILE, end - at);
        TYPED(fill_units)(call->draw, at, units);
        MX_SIMD
        for (int64_t i = 0; i < count; i++) {
            const T x = low + width * units[i];
            out[i] = x > top ? top : x;
        }
    }
}

/* Box and Muller's method, pairing the two halves of a tile. */
static void TYPED(normal_range)(const void *context, int64_t begin, int64_t end) {
    const mx_call *call = context;
    const mx_sampler_attrs *a = call->attrs;
    const T loc = (T)a->loc, scale = (T)a->scale;
    for (int64_t at = begin; at < end; at += TILE) {
        T tile[TILE], angles[TILE / 2], radii[TILE / 2];
        TYPED(fill_units)(call->draw, at, tile);
        /* In one loop, the compiler would merge sin and cos into a call that has no vector form. */
        MX_SIMD
        for (int i = 0; i < TILE / 2; i++) {
            radii[i] = scale * sqrt(-2 * log(1 - tile[i]));
            angles[i] = (T)(2 * M_PI) * tile[TILE / 2 + i];
            tile[i] = loc + radii[i] * cos(angles[i]);
        }
        MX_SIMD
        for (int i = 0; i < TILE / 2; i++) tile[TILE / 2 + i] = loc + radii[i] * sin(angles[i]);
        memcpy((T *)call->out[0].data + at, tile, (size_t)mx_min(TILE, end - at) * sizeof(T));
    }
}
