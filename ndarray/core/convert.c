/* Any dtype reaches any other through the cheapest of three lanes that is exact for both: float, int64 or double. */
#include "ndarray/core/cpu.h"
#include "ndarray/core/dtype.h"
#include "ndarray/core/scalar.h"

enum { CHUNK = 512 };

typedef union chunk {
    float floats[CHUNK];
    double doubles[CHUNK];
    int64_t integers[CHUNK];
} chunk;

#define MAP(To, From, expression)               \
    for (int64_t i = 0; i < count; i++) {       \
        const From x = ((const From *)from)[i]; \
        ((To *)to)[i] = (To)(expression);       \
    }                                           \
    break

#define DEFINE_LANE(name, Lane, whole, TARGET)                                                                     \
    TARGET static void load_##name(void *restrict to, const void *restrict from, mx_dtype dtype, int64_t count) {  \
        switch (dtype) {                                                                                           \
        case MX_FLOAT32: MAP(Lane, float, x);                                                                      \
        case MX_FLOAT64: MAP(Lane, double, x);                                                                     \
        case MX_FLOAT16: MAP(Lane, uint16_t, mx_from_float16(x));                                                  \
        case MX_BFLOAT16: MAP(Lane, uint16_t, mx_from_bfloat16(x));                                                \
        case MX_INT8: MAP(Lane, int8_t, x);                                                                        \
        case MX_INT32: MAP(Lane, int32_t, x);                                                                      \
        case MX_INT64: MAP(Lane, int64_t, x);                                                                      \
        case MX_BOOL: MAP(Lane, uint8_t, x != 0);                                                                  \
        default: MAP(Lane, uint8_t, x);                                                                            \
        }                                                                                                          \
    }                                                                                                              \
    TARGET static void store_##name(void *restrict to, mx_dtype dtype, const void *restrict from, int64_t count) { \
        switch (dtype) {                                                                                           \
        case MX_FLOAT32: MAP(float, Lane, x);                                                                      \
        case MX_FLOAT64: MAP(double, Lane, x);                                                                     \
        case MX_FLOAT16: MAP(uint16_t, Lane, mx_to_float16((float)x));                                             \
        case MX_BFLOAT16: MAP(uint16_t, Lane, mx_to_bfloat16((float)x));                                           \
        case MX_INT32: MAP(int32_t, Lane, whole(x));                                                               \
        case MX_INT64: MAP(int64_t, Lane, whole(x));                                                               \
        case MX_BOOL: MAP(uint8_t, Lane, x != 0);                                                                  \
        default: MAP(uint8_t, Lane, whole(x));                                                                     \
        }                                                                                                          \
    }                                                                                                              \
    TARGET static void add_##name(void *restrict to, const void *restrict from, int64_t count) {                   \
        for (int64_t i = 0; i < count; i++) ((Lane *)to)[i] += ((const Lane *)from)[i];                            \
    }

#define BASELINE
#ifdef __x86_64__
#define AVX2 __attribute__((target("avx2")))
#else
#define AVX2
#endif

DEFINE_LANE(float, float, mx_to_int64, BASELINE)
DEFINE_LANE(float_avx2, float, mx_to_int64, AVX2) /* 16-bit arithmetic spends its time here. The bits are the same. */
DEFINE_LANE(double, double, mx_to_int64, BASELINE)
DEFINE_LANE(integer, int64_t, (int64_t), BASELINE)

typedef struct lane {
    mx_dtype dtype;
    void (*load)(void *to, const void *from, mx_dtype dtype, int64_t count);
    void (*store)(void *to, mx_dtype dtype, const void *from, int64_t count);
    void (*add)(void *to, const void *from, int64_t count);
} lane;

static bool fits_float(mx_dtype dtype) { return mx_dtypes[dtype].largest_exact <= mx_dtypes[MX_FLOAT32].largest_exact; }

static lane lane_between(mx_dtype a, mx_dtype b) {
    if (!mx_dtype_is_float(a) && !mx_dtype_is_float(b))
        return (lane){MX_INT64, load_integer, store_integer, add_integer};
    if (!fits_float(a) || !fits_float(b)) return (lane){MX_FLOAT64, load_double, store_double, add_double};
    if (mx_simd_level() == MX_SIMD_BASELINE) return (lane){MX_FLOAT32, load_float, store_float, add_float};
    return (lane){MX_FLOAT32, load_float_avx2, store_float_avx2, add_float_avx2};
}

void mx_convert(void *to, mx_dtype to_dtype, const void *from, mx_dtype from_dtype, int64_t count) {
    if (count <= 0) return;
    const lane via = lane_between(to_dtype, from_dtype);
    if (to_dtype == from_dtype) {
        memmove(to, from, (size_t)count * mx_dtype_size(to_dtype));
    } else if (to_dtype == via.dtype) {
        via.load(to, from, from_dtype, count);
    } else if (from_dtype == via.dtype) {
        via.store(to, to_dtype, from, count);
    } else {
        chunk values;
        for (int64_t at = 0; at < count; at += CHUNK) {
            const int64_t n = mx_min(CHUNK, count - at);
            via.load(&values, (const char *)from + at * mx_dtype_size(from_dtype), from_dtype, n);
            via.store((char *)to + at * mx_dtype_size(to_dtype), to_dtype, &values, n);
        }
    }
}

void mx_accumulate(void *to, mx_dtype to_dtype, const void *from, mx_dtype from_dtype, int64_t count) {
    const lane via = lane_between(to_dtype, from_dtype);
    if (to_dtype == via.dtype && from_dtype == via.dtype && to != from) {
        via.add(to, from, count);
        return;
    }
    chunk sums, terms;
    for (int64_t at = 0; at < count; at += CHUNK) {
        const int64_t n = mx_min(CHUNK, count - at);
        char *target = (char *)to + at * mx_dtype_size(to_dtype);
        via.load(&sums, target, to_dtype, n);
        via.load(&terms, (const char *)from + at * mx_dtype_size(from_dtype), from_dtype, n);
        via.add(&sums, &terms, n);
        via.store(target, to_dtype, &sums, n);
    }
}
