#include "ops/elementwise/loop.inc"

#if MX_T_IS_REAL

static inline T TYPED(quotient)(T a, T b) { return a / b; }
static inline T TYPED(truncated_modulo)(T a, T b) { return b == 0 ? 0 : fmod(a, b); }
#define POWER(a, b) pow(a, b)

#else

/* The processor traps on a zero divisor, and on the one quotient that overflows. */
static inline T TYPED(quotient)(T a, T b) { return b == 0 ? 0 : b == -1 ? -a : a / b; }
static inline T TYPED(truncated_modulo)(T a, T b) { return b == 0 || b == -1 ? 0 : a % b; }

static inline T TYPED(power)(T base, T exponent) {
    if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 ? base : 1) : 0;
    T result = 1;
    for (; exponent; exponent /= 2, base *= base)
        if (exponent % 2) result *= base;
    return result;
}
#define POWER(a, b) TYPED(power)(a, b)

static inline T TYPED(common_divisor)(T a, T b) {
    for (T rest; b != 0; a = b, b = rest) rest = TYPED(truncated_modulo)(a, b);
    return a < 0 ? -a : a;
}
#define COMMON_DIVISOR(a, b) TYPED(common_divisor)(a, b)

#endif

static inline T TYPED(modulo)(T a, T b) {
    const T rest = TYPED(truncated_modulo)(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

#define QUOTIENT(a, b) TYPED(quotient)(a, b)
#define REMAINDER(a, b) TYPED(truncated_modulo)(a, b)
#define MODULO(a, b) TYPED(modulo)(a, b)

#define LOOP(name, value, a_at_i, b_at_i)                                                      \
    static void TYPED(name)(int64_t count, void *out, const void *first, const void *second) { \
        const T *as = first, *bs = second, only_a = *as, only_b = *bs;                         \
        (void)only_a, (void)only_b;                                                            \
        MX_SIMD                                                                                \
        for (int64_t i = 0; i < count; i++) {                                                  \
            const T a = a_at_i, b = b_at_i;                                                    \
            ((T *)out)[i] = (T)(value);                                                        \
        }                                                                                      \
    }
#define BINARY(id, numbers, cost, value, ...)                                              \
    WHEN_##numbers(LOOP(id##_both, value, as[i], bs[i]) LOOP(id##_a, value, as[i], only_b) \
                       LOOP(id##_b, value, only_a, bs[i]))
#define SAME_SHAPE(...)
#define BROADCAST(...)
#define SCALAR_B(...)
#define SCALAR_A(...)
#include "ops/elementwise/binary.def"

#undef BINARY
#undef SAME_SHAPE
#undef BROADCAST
#undef SCALAR_B
#undef SCALAR_A
#undef POWER
