/* The loops around the affine micro-kernels, for each width of vector. None fuses a multiplication with an addition
 * unless both are exact, so that all give the same bits. */
#include "ops/cpu/affine_methods.h"
#include "ops/cpu/instructions.h"

/* Adding this rounds a small float to an integer, halves to even, and leaves that integer in the lowest bits. */
#define ROUNDER 0x1.8p23F

enum { TABLE_ROW = 16 };

static void look_up_plainly(uint8_t *to, const uint8_t *from, int64_t count, const uint8_t *table) {
    for (int64_t i = 0; i < count; i++) to[i] = table[from[i]];
}

#define TYPED(name) name##_baseline
#define LANES 4
#include "ops/cpu/affine_loops.inc"

#ifdef __x86_64__
MX_BEGIN_TARGET(MX_TARGET_AVX2)
#define TYPED(name) name##_avx2
#define LANES 8
#include "ops/cpu/affine_loops.inc"
MX_END_TARGET

MX_BEGIN_TARGET(MX_TARGET_AVX512)
#define TYPED(name) name##_avx512
#define LANES 16
#include "ops/cpu/affine_loops.inc"
MX_END_TARGET
#endif

const mx_affine_loops *mx_affine_loops_for_cpu(void) {
#ifdef __x86_64__ /* Each needs panels of whole vectors, so it follows the micro-kernel. */
    if (mx_cpu_has(MX_CPU_AVX512_VNNI)) return &loops_avx512;
    if (mx_cpu_has(MX_CPU_AVX2)) return &loops_avx2;
#endif
    return &loops_baseline;
}

const mx_byte_loops *mx_byte_loops_for_cpu(void) { return &mx_affine_loops_for_cpu()->bytes; }
