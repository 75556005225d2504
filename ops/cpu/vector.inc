/* Vectors of float32 from and to arrays that may be bfloat16, which `narrow` says. It should be a constant. */
typedef uint32_t TYPED(words) __attribute__((vector_size(sizeof(vec))));
typedef uint16_t TYPED(halves) __attribute__((vector_size(sizeof(vec) / 2), aligned(2), may_alias));

MX_INLINE vec TYPED(load)(const void *data, int64_t at, bool narrow) {
    if (!narrow) return AT((const float *)data + at);
    const TYPED(halves) halves = *(const TYPED(halves) *)((const uint16_t *)data + at);
#if defined(__x86_64__) && LANES == 8 /* GCC would convert the two ends apart. */
    return (vec)((TYPED(words))_mm256_cvtepu16_epi32((__m128i)halves) << 16);
#elif defined(__x86_64__)
    return (vec)((TYPED(words))_mm512_cvtepu16_epi32((__m256i)halves) << 16);
#else
    return (vec)(__builtin_convertvector(halves, TYPED(words)) << 16);
#endif
}

/* Rounds as mx_to_bfloat16 does. */
MX_INLINE void TYPED(store)(void *data, int64_t at, vec value, bool narrow) {
    if (!narrow) {
        AT((float *)data + at) = value;
        return;
    }
    const TYPED(words) bits = (TYPED(words))value;
    const TYPED(words) is_nan = (TYPED(words))((bits & 0x7fffffff) > 0x7f800000);
    const TYPED(words) rounded = (is_nan & (bits | 0x400000)) | (~is_nan & (bits + 0x7fff + (bits >> 16 & 1)));
    *(TYPED(halves) *)((uint16_t *)data + at) = __builtin_convertvector(rounded >> 16, TYPED(halves));
}
