/* A loop over pixels is written once, inline, and compiled again inside a function that may use AVX2. */
#pragma once

#include "ndarray/base/cpu.h"

#define MX_IMAGE_INLINE static inline __attribute__((always_inline))

#ifdef __x86_64__
#define MX_IMAGE_AVX2 __attribute__((target("avx2")))
#else
#define MX_IMAGE_AVX2
#endif
