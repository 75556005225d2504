/* Operators on quantized weights, which are uint8 arrays of shape (..., blocks, bytes in a block). An attribute names
 * the format. */
#pragma once

#include "ndarray/core/quantized.h"
#include "ops/core/op.h"

#define MX_FORMAT_FIELD(type) \
    MX_FIELD(type, format, CHOICE), MX_CHOICES(MX_QUANT_NAMES), .doc = "The format of the weight's blocks."

typedef struct mx_dequantize_attrs {
    mx_quant format;
    mx_dtype dtype;
} mx_dequantize_attrs;

extern const mx_op mx_op_dequantize_weight;

/* Infers an input that holds a quantized matrix, and gives that matrix's shape. */
mx_status mx_expect_quantized(const mx_shapes *s, int position, mx_quant format, mx_shape *matrix);

/* Fills a tensor of floats from as many values' blocks, on the call's device. */
mx_status mx_decode_blocks(const mx_call *call, mx_quant format, const mx_tensor *to, const void *blocks);

/* MX_LAUNCH for a kernel of decode.cu. */
extern const char mx_cu_quantized_decode[];
#define MX_LAUNCH_DECODER(call, threads, arguments, name, f, dtype)                                  \
    MX_LAUNCH(call, mx_gpu_grid(threads), arguments, mx_cu_quantized_decode, name, .types = {dtype}, \
              .constants = {(f)->block_values, (f)->block_bytes, (f)->bits, (f)->has_minimums})
