#include "ndarray/base/cpu.h"

#include <stdbool.h>
#include <stdlib.h>
#include <strings.h>

static mx_simd simd_level;

const char *mx_version(void) { return MX_VERSION; }

const char *mx_simd_name(mx_simd level) {
    static const char *const names[] = {"baseline", "avx2", "avx512"};
    return names[level];
}

static mx_simd detect_simd(void) {
#ifdef __x86_64__
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return MX_SIMD_BASELINE;
    const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return wide ? MX_SIMD_AVX512 : MX_SIMD_AVX2;
#else
    return MX_SIMD_BASELINE;
#endif
}

__attribute__((constructor)) static void survey_processor(void) {
    simd_level = detect_simd();
    const char *cap = getenv("MXLUA_SIMD");
    for (mx_simd level = MX_SIMD_BASELINE; cap && level < simd_level; level++)
        if (strcasecmp(cap, mx_simd_name(level)) == 0) simd_level = level;
}

mx_simd mx_simd_level(void) { return simd_level; }
