#if MX_T_IS_REAL
#define STATE double
#else
#define STATE int64_t
#endif

/* Runs along lines [begin, end), as many at a time as are adjacent and fit. With no `b`, it makes running products. */
static void TYPED(run_lines)(const void *context, int64_t begin, int64_t end) {
    const mx_call *call = context;
    const recurrence_attrs *attrs = call->attrs;
    const mx_axis_split split = mx_shape_split(&call->out[0].shape, attrs->axis);
    const T *a = call->in[0].data, *b = call->num_in > 1 ? call->in[1].data : NULL;
    T *out = call->out[0].data;
    for (int64_t line = begin, count; line < end; line += count) {
        STATE states[TILE];
        count = mx_min(mx_min(end - line, split.inner - line % split.inner), TILE);
        for (int64_t j = 0; j < count; j++) states[j] = b ? (STATE)attrs->initial : 1;
        for (int64_t step = 0; step < split.length; step++) {
            const int64_t row = line / split.inner * split.length + (attrs->reverse ? split.length - 1 - step : step);
            const int64_t first = row * split.inner + line % split.inner;
            for (int64_t j = 0; j < count; j++) {
                const STATE before = states[j];
                states[j] = b ? before * a[first + j] + b[first + j] : before * a[first + j];
                out[first + j] = (T)(b ? before : states[j]);
            }
        }
    }
}

#undef STATE
