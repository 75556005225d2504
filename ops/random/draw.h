/* What the samplers share. */
#pragma once

#include "ops/gpu/kernel.h"
#include "ops/random/draw_shared.h"

enum { MX_DRAW_COST = 8 };

/* A whole number in [0, bound) from one position of a draw. No value is favoured by more than bound / 2^64. */
static inline uint64_t mx_random_below(mx_draw draw, uint64_t position, uint64_t bound) {
    const philox4x32_ctr_t bits = mx_random_block(draw, position);
    return (uint64_t)((unsigned __int128)((uint64_t)bits.v[0] << 32 | bits.v[1]) * bound >> 64);
}

extern const char mx_cu_random_draw[];

/* Launches a kernel of draw.cu on the call's draw, with a thread for each of `threads` or fewer. */
static inline mx_status mx_gpu_sample(const mx_call *call, const char *kernel, mx_dtype dtype, int64_t threads,
                                      mx_draw_arguments a) {
    a.draw = mx_gpu_draw_of(call);
    return MX_LAUNCH(call, threads == 1 ? mx_gpu_blocks(1, 1) : mx_gpu_grid(threads), a, mx_cu_random_draw, kernel,
                     .types = {dtype});
}
