/* Counter-based random bits (Philox 4x32-10): any element of a draw can be computed on any thread, at any time. */
#pragma once

/* Its SSE types are not used, and would have every operator parse all of the intrinsics. */
#define R123_USE_SSE 0
#include <Random123/philox.h>
#include <stdbool.h>

#include "mx/runtime.h"

/* One operator call's share of the stream. */
typedef struct mx_draw {
    uint64_t seed, number;
} mx_draw;

/* Zeroed, it has not been seeded. */
typedef struct mx_stream {
    mx_draw next;
    bool is_seeded;
} mx_stream;

/* Has the calling thread use `stream`, or with NULL its own again, and gives the previous choice. */
mx_stream *mx_stream_swap(mx_stream *stream);

/* Advances the calling thread's stream. One that was never seeded starts from the system's entropy. */
mx_draw mx_random_next_draw(void);

/* Puts the calling thread's stream at `position`, and gives where it was. */
mx_draw mx_random_swap(mx_draw position);

/* The 128 bits at one position of a draw. */
static inline philox4x32_ctr_t mx_random_block(mx_draw draw, uint64_t position) {
    const philox4x32_ctr_t counter = {
        {(uint32_t)position, (uint32_t)(position >> 32), (uint32_t)draw.number, (uint32_t)(draw.number >> 32)}};
    const philox4x32_key_t key = {{(uint32_t)draw.seed, (uint32_t)(draw.seed >> 32)}};
    return philox4x32(counter, key);
}

/* `count` consecutive blocks, four words each: the same bits, several times faster than one by one. */
void mx_random_blocks(mx_draw draw, uint64_t first, int64_t count, uint32_t *words);

/* Uniform in [0, 1). */
static inline float mx_random_unit_float(uint32_t bits) { return (float)(int32_t)(bits >> 8) * 0x1p-24F; }
static inline double mx_random_unit_double(uint32_t high, uint32_t low) {
    return (double)(((uint64_t)high << 32 | low) >> 11) * 0x1p-53;
}
