/* Compiles MX_TEMPLATE for float32 with AVX2 and with AVX-512, for kernels that spell their vectors out. The template
 * sees `vec`, which holds LANES floats at any address, and PANEL, the columns of a panel (see block.h). */
#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "ops/cpu/block.h"
#include "ops/cpu/kernel.h"

#define MX_PICK_VECTOR(name) (mx_simd_level() == MX_SIMD_AVX512 ? name##_avx512 : name##_avx2)
#define MX_INLINE static inline __attribute__((always_inline))
#define MX_UNROLL MX_PRAGMA(GCC unroll 8)

typedef float mx_vec8 __attribute__((vector_size(32), aligned(4), may_alias));
typedef float mx_vec16 __attribute__((vector_size(64), aligned(4), may_alias));

#define AT(address) (*(vec *)(address))
#define RELU(v) ((vec)((__typeof__((v) < 0))(v) & ~((v) < 0))) /* Keeps NaN. */

MX_BEGIN_TARGET("avx2,fma")
#define TYPED(name) name##_avx2
#define vec mx_vec8
#define LANES 8
#define PANEL MX_PANEL_AVX2
#include "ops/cpu/vector.inc"
#include MX_TEMPLATE
#undef PANEL
#undef LANES
#undef vec
#undef TYPED
MX_END_TARGET

MX_BEGIN_TARGET("avx512f,avx512bw,avx512dq,avx512vl,fma")
#define TYPED(name) name##_avx512
#define vec mx_vec16
#define LANES 16
#define PANEL MX_PANEL_AVX512
#include "ops/cpu/vector.inc"
#include MX_TEMPLATE
#undef PANEL
#undef LANES
#undef vec
#undef TYPED
MX_END_TARGET

#undef MX_TEMPLATE
