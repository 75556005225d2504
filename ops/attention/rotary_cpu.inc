/* `stride` is a constant. y may be x. */
MX_INLINE void TYPED(turn_head)(T *y, const T *x, const T *cosines, const T *sines, int64_t pairs, int64_t stride) {
    const int64_t partner = stride == 1 ? pairs : 1;
    MX_SIMD
    for (int64_t i = 0; i < pairs; i++) {
        const T first = x[i * stride], second = x[i * stride + partner];
        y[i * stride] = first * cosines[i] - second * sines[i];
        y[i * stride + partner] = second * cosines[i] + first * sines[i];
    }
}

static void TYPED(turn_rows)(const void *context, int64_t begin, int64_t end) {
    const job *j = context;
    const mx_rotary_arguments a = j->a;
    const mx_tensor *in = j->call->in, *out = j->call->out;
    const int64_t units = a.heads * a.width, padded = mx_round_up(a.pairs, WIDEST_VECTOR);
    const double *frequencies = j->frequencies;
    const mx_rows room = mx_rows_from(j->rooms, mx_thread_index(), 0);
    T *cosines = (T *)room.data + mx_round_up(units, WIDEST_VECTOR), *sines = cosines + padded;
    for (int64_t row = begin; row < end; row++) {
        double position;
        mx_convert(&position, MX_FLOAT64, mx_element(&in[POSITIONS], row % a.num_positions), in[POSITIONS].dtype, 1);
        MX_SIMD
        for (int64_t i = 0; i < padded; i++) {
            const double turns = position * frequencies[i];
            sines[i] = (T)((turns - rint(turns)) * a.radians);
        }
        MX_SIMD
        for (int64_t i = 0; i < padded; i++) cosines[i] = cos(sines[i]);
        MX_SIMD
        for (int64_t i = 0; i < padded; i++) sines[i] = sin(sines[i]);

        const T *x = (const T *)mx_rows_as(room, mx_rows_in(&in[DATA], row * units, units), 1, units).data;
        T *y = out->dtype == room.dtype ? mx_element(out, row * units) : room.data;
        if (y != x && 2 * a.pairs < a.width) memcpy(y, x, (size_t)units * sizeof(T));
        for (int64_t at = 0; at < units; at += a.width) {
            if (a.stride == 1)
                TYPED(turn_head)(y + at, x + at, cosines, sines, a.pairs, 1);
            else
                TYPED(turn_head)(y + at, x + at, cosines, sines, a.pairs, 2);
        }
        if (out->dtype != room.dtype) mx_rows_copy(mx_rows_in(out, row * units, units), room, 1, units);
    }
}
