/* ggml's block formats for quantized weights, as GGUF files hold them.
 *
 * A row of weights is a sequence of blocks. A block holds small integers in groups, and each group has a scale and, in
 * some formats, a minimum: weight = scale * integer + minimum. Blocks may lie at any address. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum mx_quant { MX_Q4_0, MX_Q4_1, MX_Q5_0, MX_Q5_1, MX_Q8_0, MX_Q4_K, MX_Q5_K, MX_Q6_K, MX_QUANTS } mx_quant;

#define MX_QUANT_NAMES "q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q4_k", "q5_k", "q6_k"

enum { MX_MOST_BLOCK_VALUES = 256, MX_LEAST_GROUP = 16 };

/* One block, with its fields taken apart. The integers are signed, unless the format has minimums. */
typedef struct mx_quant_block {
    int8_t integers[MX_MOST_BLOCK_VALUES];
    float scales[MX_MOST_BLOCK_VALUES / MX_LEAST_GROUP], minimums[MX_MOST_BLOCK_VALUES / MX_LEAST_GROUP];
} mx_quant_block;

typedef struct mx_quant_format {
    const char *name;
    int ggml_type;
    int block_values, block_bytes;
    int bits, group; /* Of an integer; and how many share a scale. */
    bool has_minimums;
    void (*unpack)(mx_quant_block *to, const uint8_t *block);
    /* Rounds as ggml does. False if a value is not finite, or too large for a float16 scale. NULL for a format that we
     * only read. */
    bool (*encode)(uint8_t *block, const float *values);
} mx_quant_format;

extern const mx_quant_format mx_quant_formats[MX_QUANTS];

/* NULL for a format that we do not read. */
const mx_quant_format *mx_quant_by_ggml_type(int64_t type);
const mx_quant_format *mx_quant_by_name(const char *name);

/* On the calling thread. `count` is of values, and fills whole blocks. */
void mx_dequantize(const mx_quant_format *format, float *to, const void *blocks, int64_t count);
