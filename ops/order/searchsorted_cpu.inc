#if MX_T_IS_REAL
static inline bool TYPED(is_less)(T a, T b) { return (a < b) | ((b != b) & (a == a)); }
#else
static inline bool TYPED(is_less)(T a, T b) { return a < b; }
#endif

/* Halves the range with no branch to mispredict. */
static void TYPED(search_range)(const void *context, int64_t begin, int64_t end) {
    const mx_call *call = context;
    const bool is_right = ((const search_attrs *)call->attrs)->side == RIGHT;
    const T *sorted = call->in[0].data, *values = call->in[1].data;
    const int64_t length = mx_tensor_size(&call->in[0]);
    for (int64_t i = begin; i < end; i++) {
        int64_t place = 0;
        for (int64_t places = length + 1; places > 1; places -= places / 2) {
            const T probe = sorted[place + places / 2 - 1];
            const bool precedes = is_right ? !TYPED(is_less)(values[i], probe) : TYPED(is_less)(probe, values[i]);
            place += precedes ? places / 2 : 0;
        }
        ((int64_t *)call->out[0].data)[i] = place;
    }
}
