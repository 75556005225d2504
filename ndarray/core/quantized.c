#include "ndarray/core/quantized.h"

#include <math.h>

#include "ndarray/core/scalar.h"

static float half_at(const uint8_t *bytes) { return mx_from_float16((uint16_t)(bytes[0] | bytes[1] << 8)); }

/* False if the value is not finite in float16. */
static bool put_half(uint8_t *bytes, float value) {
    const uint16_t half = mx_to_float16(value);
    bytes[0] = (uint8_t)half;
    bytes[1] = (uint8_t)(half >> 8);
    return (half & 0x7c00) != 0x7c00;
}

/* 2 * count integers, less `zero`: first those in the low halves of the bytes, and then those in the high halves. */
static inline void split_nibbles(int8_t *restrict to, const uint8_t *restrict bytes, int count, int zero) {
    for (int i = 0; i < count; i++) {
        to[i] = (int8_t)((bytes[i] & 15) - zero);
        to[count + i] = (int8_t)((bytes[i] >> 4) - zero);
    }
}

/* The fifth bit of integer i is bit i of four bytes. */
static inline void add_fifth_bits(int8_t *restrict to, const uint8_t *restrict bits) {
    for (int i = 0; i < 32; i++) to[i] = (int8_t)(to[i] + (bits[i / 8] >> i % 8 & 1) * 16);
}

/* A scale, and 16 bytes of nibbles. */
static void unpack_q4_0(mx_quant_block *to, const uint8_t *block) {
    to->scales[0] = half_at(block);
    split_nibbles(to->integers, block + 2, 16, 8);
}

/* A scale, a minimum, and 16 bytes of nibbles. */
static void unpack_q4_1(mx_quant_block *to, const uint8_t *block) {
    to->scales[0] = half_at(block);
    to->minimums[0] = half_at(block + 2);
    split_nibbles(to->integers, block + 4, 16, 0);
}

/* A scale, 4 bytes of fifth bits, and 16 of nibbles. */
static void unpack_q5_0(mx_quant_block *to, const uint8_t *block) {
    to->scales[0] = half_at(block);
    split_nibbles(to->integers, block + 6, 16, 16);
    add_fifth_bits(to->integers, block + 2);
}

/* A scale, a minimum, 4 bytes of fifth bits, and 16 of nibbles. */
static void unpack_q5_1(mx_quant_block *to, const uint8_t *block) {
    to->scales[0] = half_at(block);
    to->minimums[0] = half_at(block + 2);
    split_nibbles(to->integers, block + 8, 16, 0);
    add_fifth_bits(to->integers, block + 4);
}

/* A scale, and 32 signed bytes. */
static void unpack_q8_0(mx_quant_block *to, const uint8_t *block) {
    to->scales[0] = half_at(block);
    memcpy(to->integers, block + 2, 32);
}

/* Q4_K and Q5_K start with a unit for scales and one for minimums, and then 12 bytes with a 6-bit multiple of each for
 * 8 groups. Those of groups 0 to 3 are the low bits of the first 8 bytes. Those of groups 4 to 7 have their low 4 bits
 * in the last 4 bytes, and their high 2 in what the others leave. */
static void unpack_k_scales(mx_quant_block *to, const uint8_t *block) {
    const float scale = half_at(block), minimum = -half_at(block + 2);
    const uint8_t *scales = block + 4, *minimums = block + 8, *nibbles = block + 12;
    for (int i = 0; i < 4; i++) {
        to->scales[i] = scale * (float)(scales[i] & 63);
        to->minimums[i] = minimum * (float)(minimums[i] & 63);
        to->scales[4 + i] = scale * (float)((nibbles[i] & 15) | scales[i] >> 6 << 4);
        to->minimums[4 + i] = minimum * (float)(nibbles[i] >> 4 | minimums[i] >> 6 << 4);
    }
}

/* The scales, and 32 bytes of nibbles for each two groups. */
static void unpack_q4_k(mx_quant_block *to, const uint8_t *block) {
    unpack_k_scales(to, block);
    for (int64_t i = 0; i < 4; i++) split_nibbles(to->integers + 64 * i, block + 16 + 32 * i, 32, 0);
}

/* The scales, 32 bytes whose bit g is the fifth bit in group g, and then nibbles as in Q4_K. */
static void unpack_q5_k(mx_quant_block *restrict to, const uint8_t *restrict block) {
    unpack_k_scales(to, block);
    for (int64_t i = 0; i < 4; i++) split_nibbles(to->integers + 64 * i, block + 48 + 32 * i, 32, 0);
    for (int group = 0; group < 8; group++) {
        int8_t *integers = &to->integers[32 * (int64_t)group];
        for (int i = 0; i < 32; i++) integers[i] = (int8_t)(integers[i] | (block[16 + i] >> group & 1) << 4);
    }
}

/* 64 bytes of nibbles for each half of the block; 32 bytes for each half, whose bits 2j and 2j + 1 are the high bits in
 * its quarter j; a signed byte for each of 16 groups; and the unit of the scales that those give. */
static void unpack_q6_k(mx_quant_block *restrict to, const uint8_t *restrict block) {
    const float unit = half_at(block + 208);
    for (int group = 0; group < 16; group++) to->scales[group] = unit * (float)(int8_t)block[192 + group];
    for (int64_t half = 0; half < 2; half++) {
        int8_t *integers = to->integers + 128 * half;
        const uint8_t *high = block + 128 + 32 * half;
        split_nibbles(integers, block + 64 * half, 64, 32);
        for (int quarter = 0; quarter < 4; quarter++, integers += 32)
            for (int i = 0; i < 32; i++) integers[i] = (int8_t)(integers[i] + (high[i] >> 2 * quarter & 3) * 16);
    }
}

/* The bits of the largest magnitude among 32 values. As integers, they order NaN above infinity. */
static int32_t largest_bits(const float *values) {
    int32_t largest = 0;
    for (int i = 0; i < 32; i++) {
        const int32_t bits = (int32_t)(mx_float_bits(values[i]) & INT32_MAX);
        largest = bits > largest ? bits : largest;
    }
    return largest;
}

/* A scale too small to invert is 0 in float16. */
static float inverse_of(float scale) { return isinf(1 / scale) ? 0 : 1 / scale; }

/* The first value of the largest magnitude becomes -8, the end of the range that has no opposite. */
static bool encode_q4_0(uint8_t *restrict block, const float *restrict values) {
    const int32_t largest = largest_bits(values);
    int first = 0;
    while ((int32_t)(mx_float_bits(values[first]) & INT32_MAX) != largest) first++;
    const float scale = (largest ? values[first] : 0) / -8, inverse = inverse_of(scale);
    if (!put_half(block, scale)) return false;
    for (int i = 0; i < 16; i++) {
        const int low = (int)(values[i] * inverse + 8.5F), high = (int)(values[16 + i] * inverse + 8.5F);
        block[2 + i] = (uint8_t)((low < 15 ? low : 15) | (high < 15 ? high : 15) << 4);
    }
    return true;
}

static bool encode_q8_0(uint8_t *restrict block, const float *restrict values) {
    const float scale = mx_bits_float((uint32_t)largest_bits(values)) / 127, inverse = inverse_of(scale);
    if (!put_half(block, scale)) return false;
    for (int i = 0; i < 32; i++) { /* roundf, in a form that vectorises. */
        const float scaled = values[i] * inverse;
        block[2 + i] = (uint8_t)(int)(scaled + copysignf(0x1.fffffep-2F, scaled));
    }
    return true;
}

const mx_quant_format mx_quant_formats[MX_QUANTS] = {
    [MX_Q4_0] = {"q4_0", 2, 32, 18, .bits = 4, .group = 32, .unpack = unpack_q4_0, .encode = encode_q4_0},
    [MX_Q4_1] = {"q4_1", 3, 32, 20, .bits = 4, .group = 32, .has_minimums = true, .unpack = unpack_q4_1},
    [MX_Q5_0] = {"q5_0", 6, 32, 22, .bits = 5, .group = 32, .unpack = unpack_q5_0},
    [MX_Q5_1] = {"q5_1", 7, 32, 24, .bits = 5, .group = 32, .has_minimums = true, .unpack = unpack_q5_1},
    [MX_Q8_0] = {"q8_0", 8, 32, 34, .bits = 8, .group = 32, .unpack = unpack_q8_0, .encode = encode_q8_0},
    [MX_Q4_K] = {"q4_k", 12, 256, 144, .bits = 4, .group = 32, .has_minimums = true, .unpack = unpack_q4_k},
    [MX_Q5_K] = {"q5_k", 13, 256, 176, .bits = 5, .group = 32, .has_minimums = true, .unpack = unpack_q5_k},
    [MX_Q6_K] = {"q6_k", 14, 256, 210, .bits = 6, .group = 16, .unpack = unpack_q6_k},
};

const mx_quant_format *mx_quant_by_ggml_type(int64_t type) {
    for (int i = 0; i < MX_QUANTS; i++)
        if (mx_quant_formats[i].ggml_type == type) return &mx_quant_formats[i];
    return NULL;
}

const mx_quant_format *mx_quant_by_name(const char *name) {
    for (int i = 0; i < MX_QUANTS; i++)
        if (strcmp(mx_quant_formats[i].name, name) == 0) return &mx_quant_formats[i];
    return NULL;
}

void mx_dequantize(const mx_quant_format *format, float *to, const void *blocks, int64_t count) {
    mx_quant_block block;
    /* Adding -0 changes nothing, not even the sign of a zero. */
    for (int group = 0; group < MX_MOST_BLOCK_VALUES / MX_LEAST_GROUP; group++) block.minimums[group] = -0.0F;
    for (const uint8_t *from = blocks; count > 0; from += format->block_bytes, count -= format->block_values) {
        format->unpack(&block, from);
        const int8_t *integers = block.integers;
        for (int group = 0; integers < block.integers + format->block_values; group++) {
            const float scale = block.scales[group], minimum = block.minimums[group];
            for (int part = 0; part < format->group; part += MX_LEAST_GROUP) {
                for (int i = 0; i < MX_LEAST_GROUP; i++) to[i] = scale * (float)integers[i] + minimum;
                to += MX_LEAST_GROUP;
                integers += MX_LEAST_GROUP;
            }
        }
    }
}
