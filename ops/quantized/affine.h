/* Operators on integers that stand for scale * (integer - zero_point).
 *
 * A graph holds only the three public ones, around ordinary layers: ONNX's QDQ form. That is what it means, and how it
 * is saved. The FuseQuantized pass then runs it on the internal ones, whose data stays in 8 bits. */
#pragma once

#include "ops/convolution/convolution.h"
#include "ops/cpu/affine.h"
#include "ops/product/product.h"

/* (data, scale, zero_point), which broadcast; and (data) to those three. */
extern const mx_op mx_op_quantize_linear, mx_op_dequantize_linear, mx_op_dynamic_quantize;

/* The form that a scale and a zero point of one element each give. */
mx_affine mx_affine_of(const mx_tensor *scale, const mx_tensor *zero_point);

/* The inputs of _int8_layer, in order. Each zero point follows its scale. mx_affine_conv says what is computed. */
typedef enum mx_int8_input {
    MX_INT8_DATA,
    MX_INT8_DATA_SCALE,
    MX_INT8_DATA_ZERO,
    MX_INT8_PACKED,
    MX_INT8_WEIGHT_SCALE,
    MX_INT8_BIAS, /* From here on they are optional. */
    MX_INT8_ROUNDED_SCALE,
    MX_INT8_ROUNDED_ZERO,
    MX_INT8_RESIDUAL,
    MX_INT8_RESIDUAL_SCALE,
    MX_INT8_RESIDUAL_ZERO,
    MX_INT8_OUT_SCALE,
    MX_INT8_OUT_ZERO,
    MX_INT8_TABLE,
    MX_INT8_INPUTS
} mx_int8_input;

/* These have no schema, and are never saved. */
typedef struct mx_int8_layer_attrs {
    mx_conv_attrs conv; /* With no `kernel`, the layer is dense. */
    mx_dense_attrs dense;
    mx_shape weight;
    mx_mask inputs; /* Those that are given. */
    mx_fused_activation activation;
} mx_int8_layer_attrs;

/* Packing takes (weight, zero_point), and the same attributes. */
extern const mx_op mx_op_int8_layer, mx_op_pack_int8_weight;

/* Every byte in the order of its bits, with mx_cast_attrs. Its rank is the highest, so that any scalar broadcasts to
 * it. Elementwise operators make a table of that, which (data, table) looks up. */
extern const mx_op mx_op_every_byte, mx_op_int8_look_up;

/* (data, scale), with mx_pooling_attrs, for NCHW. No window is empty, or larger than this. */
enum { MX_INT8_POOL_WINDOW = 256 };
extern const mx_op mx_op_int8_max_pooling;
