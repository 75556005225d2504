MX_INLINE T TYPED(compare_pixels)(const T *a, const T *b, int64_t channels, bool multiplies) {
    T sum = 0;
    MX_SIMD_REDUCE(+ : sum)
    for (int64_t c = 0; c < channels; c++) sum += multiplies ? a[c] * b[c] : fabs(a[c] - b[c]);
    return sum;
}

static void TYPED(add_gradient)(const job *j, T *to, const T *a, const T *b, T dy, mx_channel_slice slice) {
    const bool is_first = j->tensors.computes == MX_BILINEAR_A, multiplies = j->attrs->is_multiply;
    const T *other = is_first ? b : a, slope = is_first ? dy : -dy;
    MX_SIMD
    for (int64_t c = slice.begin; c < slice.end; c++)
        to[c] += multiplies ? dy * other[c] : a[c] >= b[c] ? slope : -slope;
}

/* Visits the pairs of pixels that one row of the output compares. */
MX_INLINE void TYPED(walk_row)(const job *j, bool is_forward, int64_t row, mx_channel_slice slice) {
    const correlation_attrs *a = j->attrs;
    const int64_t *dims = j->tensors.a->shape.dims, *out = j->tensors.y->shape.dims;
    const int64_t start = a->max_displacement - a->pad_size, top = start + row * a->stride1, size = a->kernel_size;
    const int64_t far = steps_each_way(a) * a->stride2, own = j->tensors.computes == MX_BILINEAR_B;
    const T scale = 1 / (T)(size * size * dims[1]);
    T *y = (T *)j->tensors.y->data + (slice.image * out[2] + row) * out[3] * out[1];
    T *gradient = (own ? j->tensors.b : j->tensors.a)->data;
    for (int64_t left = start; left < start + out[3] * a->stride1; left += a->stride1) {
        for (int64_t down = -far; down <= far; down += a->stride2) {
            for (int64_t across = -far; across <= far; across += a->stride2, y++) {
                T sum = 0;
                for (int64_t v = top; v < top + size; v++) {
                    for (int64_t u = left; u < left + size; u++) {
                        const int64_t at[] = {pixel_at(dims, slice.image, v, u),
                                              pixel_at(dims, slice.image, v + down, u + across)};
                        const T *first = at[0] < 0 ? j->zeros : (const T *)j->images[0] + at[0];
                        const T *second = at[1] < 0 ? j->zeros : (const T *)j->images[1] + at[1];
                        if (is_forward)
                            sum += TYPED(compare_pixels)(first, second, dims[1], a->is_multiply);
                        else if (at[own] >= 0)
                            TYPED(add_gradient)(j, gradient + at[own], first, second, *y * scale, slice);
                    }
                }
                if (is_forward) *y = sum * scale;
            }
        }
    }
}

static void TYPED(compare_rows)(const void *context, int64_t begin, int64_t end) {
    const job *j = context;
    const int64_t rows = j->tensors.y->shape.dims[2];
    for (int64_t row = begin; row < end; row++)
        TYPED(walk_row)(j, true, row % rows, (mx_channel_slice){.image = row / rows});
}

static void TYPED(scatter)(const void *context, mx_channel_slice slice) {
    const job *j = context;
    for (int64_t row = 0; row < j->tensors.y->shape.dims[2]; row++) TYPED(walk_row)(j, false, row, slice);
}
