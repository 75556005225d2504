/* An element that is NaN made the extreme NaN too. */
static inline bool TYPED(matches)(T x, T extreme) {
#if MX_T_IS_REAL
    return (x == extreme) | (x != x);
#else
    return x == extreme;
#endif
}

/* The input's elements from `first` on, as T: where they lie, or in `room`. */
static inline const T *TYPED(elements)(const search *s, int64_t first, int64_t count, T *room) {
    if (s->in->dtype == s->extremes->dtype) return (const T *)s->in->data + first;
    mx_convert(room, s->extremes->dtype, (const char *)s->in->data + first * mx_dtype_size(s->in->dtype), s->in->dtype,
               count);
    return room;
}

static int64_t TYPED(find_in_row)(const search *s, int64_t first, T extreme) {
    enum { BLOCK = 64 };
    T room[BLOCK];
    int64_t at = 0;
    for (int found = 0; at + BLOCK < s->split.length; at += BLOCK) {
        const T *x = TYPED(elements)(s, first + at, BLOCK, room);
        MX_SIMD_REDUCE(| : found)
        for (int k = 0; k < BLOCK; k++) found |= TYPED(matches)(x[k], extreme);
        if (found) break;
    }
    const int64_t count = mx_min(BLOCK, s->split.length - at);
    const T *x = TYPED(elements)(s, first + at, count, room);
    int64_t k = 0;
    while (k < count - 1 && !TYPED(matches)(x[k], extreme)) k++;
    return at + k;
}

static void TYPED(find_first)(const void *context, int64_t begin, int64_t end) {
    enum { TILE = 1024 };
    const search *s = context;
    const int64_t length = s->split.length, inner = s->split.inner;
    T room[TILE];
    for (int64_t at = begin, count; at < end; at += count) {
        const int64_t first = at / inner * length * inner + at % inner;
        const T *extremes = (const T *)s->extremes->data + at;
        int64_t *positions = s->positions + at;
        count = mx_min(mx_min(end - at, inner - at % inner), TILE);
        if (inner == 1) {
            *positions = TYPED(find_in_row)(s, first, *extremes);
            continue;
        }
        for (int64_t j = 0; j < count; j++) positions[j] = length - 1;
        for (int64_t i = length - 2; i >= 0; i--) {
            const T *x = TYPED(elements)(s, first + i * inner, count, room);
            MX_SIMD
            for (int64_t j = 0; j < count; j++) positions[j] = TYPED(matches)(x[j], extremes[j]) ? i : positions[j];
        }
    }
}
