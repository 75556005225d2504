static void TYPED(normalize_planes)(const void *context, int64_t begin, int64_t end) {
    const mx_call *call = context;
    const normalize_attrs *a = call->attrs;
    const int64_t size = around_channels(call->in).inner;
    const T *x = call->in->data;
    T *y = call->out->data;
    for (int64_t plane = begin; plane < end; plane++) {
        const T mean = (T)for_channel(&a->mean, plane), deviation = (T)for_channel(&a->std, plane);
        MX_SIMD
        for (int64_t i = plane * size; i < (plane + 1) * size; i++) y[i] = (x[i] - mean) / deviation;
    }
}

/* The channels are few, so their numbers are repeated for a run of pixels that fills whole vectors. */
static void TYPED(normalize_pixels)(const void *context, int64_t begin, int64_t end) {
    enum { RUN = 16 };
    const mx_call *call = context;
    const normalize_attrs *a = call->attrs;
    const int64_t channels = around_channels(call->in).length;
    T means[RUN * MX_MAX_TUPLE] = {0}, deviations[RUN * MX_MAX_TUPLE] = {0};
    for (int64_t i = 0; i < RUN * channels; i++) {
        means[i] = (T)for_channel(&a->mean, i);
        deviations[i] = (T)for_channel(&a->std, i);
    }
    for (int64_t pixel = begin; pixel < end; pixel += RUN) {
        const int64_t count = mx_min(RUN, end - pixel) * channels;
        const T *x = (const T *)call->in->data + pixel * channels;
        T *y = (T *)call->out->data + pixel * channels;
        MX_SIMD
        for (int64_t i = 0; i < count; i++) y[i] = (x[i] - means[i]) / deviations[i];
    }
}
