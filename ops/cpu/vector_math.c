/* SLEEF's entry points, under the names that the compiler gives to vector variants. They are hidden, so they never meet
 * the functions of the same names in glibc's libmvec. */
#include "ops/cpu/vector_math.h"

#if defined(__x86_64__) && !defined(__clang__)
#include <immintrin.h>

#define UNARY(name, abi, type, lanes, isa)                                       \
    type Sleef_##name##lanes##_u10##isa(type), _ZGV##abi##lanes##v_##name(type); \
    type _ZGV##abi##lanes##v_##name(type x) { return Sleef_##name##lanes##_u10##isa(x); }
#define BINARY(name, abi, type, lanes, isa)                                                   \
    type Sleef_##name##lanes##_u10##isa(type, type), _ZGV##abi##lanes##vv_##name(type, type); \
    type _ZGV##abi##lanes##vv_##name(type x, type y) { return Sleef_##name##lanes##_u10##isa(x, y); }
#define VARIANTS(...)                                                                                          \
    UNARY(expf, __VA_ARGS__)                                                                                   \
    UNARY(expm1f, __VA_ARGS__) UNARY(logf, __VA_ARGS__) UNARY(log1pf, __VA_ARGS__) UNARY(log2f, __VA_ARGS__)   \
        UNARY(log10f, __VA_ARGS__) UNARY(sinf, __VA_ARGS__) UNARY(cosf, __VA_ARGS__) UNARY(tanhf, __VA_ARGS__) \
            UNARY(erff, __VA_ARGS__) BINARY(powf, __VA_ARGS__)

VARIANTS(bN, __m128, 4, sse2)

MX_BEGIN_TARGET("avx2,fma")
VARIANTS(dN, __m256, 8, avx2)
MX_END_TARGET

MX_BEGIN_TARGET("avx512f")
VARIANTS(eN, __m512, 16, avx512f)
MX_END_TARGET
#endif
