static void TYPED(erfinv_range)(const void *context, int64_t begin, int64_t end) {
    const mx_call *call = context;
    const T *in = call->in[0].data;
    T *out = call->out[0].data;
    MX_SIMD
    for (int64_t i = begin; i < end; i++) out[i] = _Generic(in[i], float : erfinv_f32, default : erfinv_f64)(in[i]);
}
