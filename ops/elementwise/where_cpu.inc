/* `count` elements of an input, from `first` on along a row of the walk: where they lie, or one repeated in `room`. */
static const T *TYPED(candidates)(const choice *c, const mx_cursor *row, int input, int64_t first, int64_t count,
                                  T *room) {
    const T *elements = (const T *)c->call->in[input].data + row->offsets[input];
    if (c->walk.strides[input][c->walk.rank - 1]) return elements + first;
    for (int64_t i = 0; i < count; i++) room[i] = *elements;
    return room;
}

static void TYPED(choose_range)(const void *context, int64_t begin, int64_t end) {
    const choice *c = context;
    const mx_tensor *condition = &c->call->in[0];
    const int64_t advance = c->walk.strides[0][c->walk.rank - 1];
    for (mx_cursor row = mx_walk_from(&c->walk, begin, end); row.count; mx_walk_on(&c->walk, &row)) {
        for (int64_t at = 0; at < row.count; at += CHUNK) {
            const int64_t count = mx_min(CHUNK, row.count - at), tested = row.offsets[0] + at * advance;
            T room[2][CHUNK], *out = (T *)c->call->out[0].data + row.position + at;
            const T *x = TYPED(candidates)(c, &row, 1, at, count, room[0]);
            const T *y = TYPED(candidates)(c, &row, 2, at, count, room[1]);
            uint8_t holds[CHUNK];
            mx_convert(holds, MX_BOOL, (const char *)condition->data + tested * mx_dtype_size(condition->dtype),
                       condition->dtype, advance ? count : 1);
            if (!advance) memset(holds, holds[0], (size_t)count);
            MX_SIMD
            for (int64_t i = 0; i < count; i++) {
                const T chosen = x[i], other = y[i];
                out[i] = holds[i] ? chosen : other;
            }
        }
    }
}
