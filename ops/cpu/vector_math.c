/* SLEEF's entry points, under the names that the x86-64 vector ABI gives to a function's vector variants. They are
 * hidden, so they never meet the functions of the same names in glibc's libmvec. */
#include "ops/cpu/vector_math.h"

#ifdef __x86_64__
#include <immintrin.h>

/* sleef.h declares only what the compiler's flags allow for the whole file. */
#define FORWARD(variant, sleef, type, parameters, arguments) \
    type sleef parameters, variant parameters;               \
    type variant parameters { return sleef arguments; }

/* `suffix` is f or nothing, as in C's names, and `letter` is f or d, as in SLEEF's. */
#define UNARY(name, suffix, letter, lanes, type, abi, isa) \
    FORWARD(_ZGV##abi##lanes##v_##name##suffix, Sleef_##name##letter##lanes##_u10##isa, type, (type x), (x))
#define BINARY(name, suffix, letter, lanes, type, abi, isa) \
    FORWARD(_ZGV##abi##lanes##vv_##name##suffix, Sleef_##name##letter##lanes##_u10##isa, type, (type x, type y), (x, y))

// clang-format off
#define COMMON(...) \
    UNARY(exp, __VA_ARGS__) UNARY(log, __VA_ARGS__) UNARY(sin, __VA_ARGS__) UNARY(cos, __VA_ARGS__) \
    BINARY(pow, __VA_ARGS__)
#define FLOATS(...) \
    COMMON(f, f, __VA_ARGS__) UNARY(expm1, f, f, __VA_ARGS__) UNARY(log1p, f, f, __VA_ARGS__) \
    UNARY(log2, f, f, __VA_ARGS__) UNARY(log10, f, f, __VA_ARGS__) UNARY(tanh, f, f, __VA_ARGS__) \
    UNARY(erf, f, f, __VA_ARGS__)
#define DOUBLES(...) COMMON(, d, __VA_ARGS__) /* Clang calls these too, and libmvec's are less accurate. */

FLOATS(4, __m128, bN, sse2)
DOUBLES(2, __m128d, bN, sse2)

MX_BEGIN_TARGET("avx2,fma")
FLOATS(8, __m256, dN, avx2)
DOUBLES(4, __m256d, dN, avx2)
MX_END_TARGET

MX_BEGIN_TARGET("avx512f")
FLOATS(16, __m512, eN, avx512f)
MX_END_TARGET
// clang-format on
#endif
