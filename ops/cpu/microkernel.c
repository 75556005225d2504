#include "ops/cpu/microkernel.h"

/* Fastest first. */
static const mx_microkernel *const table[] = {
    &mx_float32_avx512,  &mx_float32_avx2,
    &mx_bfloat16_amx,    &mx_bfloat16_avx512,
#ifdef __x86_64__
    &mx_int8_amx,        &mx_int8_avx512_vnni,
    &mx_int8_avx_vnni,   &mx_int8_avx2,
    &mx_affine_amx,      &mx_affine_avx512_vnni,
    &mx_affine_avx_vnni, &mx_affine_avx2,
#endif
    &mx_affine_plain,    NULL,
};

const mx_microkernel *mx_microkernel_for(mx_dtype dtype) {
    for (const mx_microkernel *const *row = table; *row; row++)
        if ((*row)->dtype == dtype && mx_cpu_has((*row)->features)) return *row;
    return dtype == MX_BFLOAT16 ? mx_microkernel_for(MX_FLOAT32) : NULL;
}
