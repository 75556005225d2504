/* Conversions of single values that C lacks or leaves undefined. All round to nearest, ties to even. */
#pragma once

#include <stdint.h>
#include <string.h>

static inline uint32_t mx_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float mx_bits_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float mx_from_bfloat16(uint16_t half) { return mx_bits_float((uint32_t)half << 16); }

static inline uint16_t mx_to_bfloat16(float value) {
    const uint32_t bits = mx_float_bits(value);
    return (uint16_t)((value != value ? bits | 0x400000 : bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

static inline float mx_from_float16(uint16_t half) {
    const uint32_t sign = (uint32_t)(half & 0x8000) << 16, shifted = (uint32_t)(half & 0x7fff) << 13;
    /* The product moves the exponent from bias 15 to bias 127, and normalises subnormals. */
    const uint32_t finite = mx_float_bits(mx_bits_float(shifted) * 0x1p112F);
    return mx_bits_float(sign | ((half & 0x7c00) == 0x7c00 ? shifted | 0x7f800000 : finite));
}

static inline uint16_t mx_to_float16(float value) {
    const uint32_t bits = mx_float_bits(value), magnitude = bits & 0x7fffffff;
    uint32_t half;
    if (magnitude >= mx_float_bits(65536.0F))
        half = value != value ? 0x7e00 : 0x7c00;
    else if (magnitude < mx_float_bits(0x1p-14F)) /* Beside 0.5, a float's last place is a half's smallest step. */
        half = mx_float_bits(mx_bits_float(magnitude) + 0.5F) - mx_float_bits(0.5F);
    else
        half = (magnitude - (112U << 23) + 0xfff + ((magnitude >> 13) & 1)) >> 13;
    return (uint16_t)(half | ((bits >> 16) & 0x8000));
}

/* Truncates; saturates at the ends of the range; NaN gives 0. */
static inline int64_t mx_to_int64(double value) {
    if (value >= 0x1p63) return INT64_MAX;
    return value > -0x1p63 ? (int64_t)value : value < 0 ? INT64_MIN : 0;
}
