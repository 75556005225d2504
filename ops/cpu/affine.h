/* Products and convolutions of 8-bit integers that stand for scale * (integer - zero_point), as in ONNX and TensorFlow
 * Lite. Sums are exact in int32, and every set of instructions gives the same bits. docs/kernels.md has the design. */
#pragma once

#include "ops/cpu/conv.h"

/* The most terms whose sum always fits int32. */
enum { MX_AFFINE_MOST_DEPTH = INT32_MAX / (255 * 255) };

/* How a tensor's elements stand for reals. */
typedef struct mx_affine {
    mx_dtype dtype; /* uint8 or int8; or float32, which stands for itself. Only rounding takes int32 too. */
    float scale;
    int32_t zero_point;
} mx_affine;

#define MX_AFFINE_FLOATS ((mx_affine){MX_FLOAT32, 1, 0})

static inline bool mx_is_byte(mx_dtype dtype) { return dtype == MX_UINT8 || dtype == MX_INT8; }

/* Kernels read every byte as unsigned, after an exclusive or with this. That adds as much to an int8. */
static inline uint8_t mx_affine_flip(mx_dtype dtype) { return dtype == MX_INT8 ? 0x80 : 0; }

/* y = table[quantize(activation(relu(rounded(x * w + bias) + residual)))], with any step left out. A dense layer is a
 * convolution with no axes, whose batch is its rows. */
typedef struct mx_affine_conv {
    mx_conv conv; /* A forward pass, with no dtype and a float32 bias. w is packed, and nothing is empty. */
    mx_affine x, rounded, residual, y;
    const float *w_scales; /* One for each filter, or one for all. */
    bool has_one_w_scale;
    const uint8_t *table; /* Indexed by the byte as it is stored. */
} mx_affine_conv;

size_t mx_affine_workspace(const mx_conv *conv);
void mx_affine_run(const mx_affine_conv *c, char *workspace);

typedef struct mx_affine_weights {
    const uint8_t *values, *zero_points; /* Laid out as `weights_last` says; and one for each filter, or one for all. */
    mx_dtype dtype;
    bool has_one_zero_point;
} mx_affine_weights;

/* The packed form suits only this process. It does not depend on the batch or on the size of an image. */
int64_t mx_affine_packed_bytes(const mx_conv *conv);
size_t mx_affine_pack_workspace(const mx_conv *conv);
void mx_affine_pack(const mx_conv *conv, const mx_affine_weights *w, char *packed, char *workspace);

/* Loops over runs of elements, on the calling thread. */
typedef struct mx_byte_loops {
    /* Divides, rounds halves to even and saturates. NaN becomes the least integer. */
    void (*quantize)(uint8_t *to, const float *from, int64_t count, mx_affine form);
    void (*dequantize)(float *to, const uint8_t *from, int64_t count, mx_affine form);
    /* Widens a range to hold the values. Its least end becomes NaN if one of them is. */
    void (*widen_range)(float range[2], const float *from, int64_t count);
    void (*look_up)(uint8_t *to, const uint8_t *from, int64_t count, const uint8_t *table); /* `to` may be `from`. */
    /* The greatest of several runs, as unsigned bytes after an exclusive or with `flip`. */
    void (*maximum)(uint8_t *to, const uint8_t *const *from, int runs, int64_t count, uint8_t flip);
} mx_byte_loops;

const mx_byte_loops *mx_byte_loops_for_cpu(void);
