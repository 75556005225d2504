#include "ops/cpu/libraries.h"

#include <cblas.h>
#include <stdio.h>

#ifdef MX_HAVE_ONEDNN
#include <dnnl.h>
#endif

#include "ndarray/base/cpu.h"

mx_bfloat16_unit mx_bfloat16_in_use(void) {
#ifdef MX_HAVE_ONEDNN
    /* Each of oneDNN's levels has the bits of those that it includes. */
    const unsigned level = mx_simd_level() == MX_SIMD_AVX512 ? dnnl_get_effective_cpu_isa() : 0;
    if ((level & dnnl_cpu_isa_avx512_core_amx) == dnnl_cpu_isa_avx512_core_amx) return MX_BFLOAT16_AMX;
    if ((level & dnnl_cpu_isa_avx512_core_bf16) == dnnl_cpu_isa_avx512_core_bf16) return MX_BFLOAT16_AVX512;
#endif
    return MX_BFLOAT16_WIDENED;
}

mx_libraries mx_libraries_in_use(void) {
    static const char *const units[] = {"widened", "avx512", "amx"};
    mx_libraries found = {.blas_kernel = openblas_get_corename(), .bfloat16 = units[mx_bfloat16_in_use()]};
    char version[16] = "";
    sscanf(openblas_get_config(), "OpenBLAS %15s", version);
    snprintf(found.blas, sizeof found.blas, "OpenBLAS %s", version);
#ifdef MX_HAVE_ONEDNN
    const dnnl_version_t *v = dnnl_version();
    snprintf(found.onednn, sizeof found.onednn, "%d.%d.%d", v->major, v->minor, v->patch);
#endif
    return found;
}
