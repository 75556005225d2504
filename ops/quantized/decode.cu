/* Kernels that read quantized weights a value at a time, so that the lanes of a warp read neighbouring bytes.
 * ndarray/core/quantized.c describes the layouts. */
#include "ops/quantized/decode_shared.h"

constexpr int BLOCK_VALUES = K0, BLOCK_BYTES = K1, BITS = K2;
constexpr bool HAS_MINIMUMS = K3;

__device__ inline float half_at(const uint8_t *bytes) { return mx_from_float16(bytes[0] | bytes[1] << 8); }

/* Integer i of 2 * count, of which the first half are in the low nibbles. */
__device__ inline int nibble(const uint8_t *bytes, int count, int i) { return bytes[i % count] >> i / count * 4 & 15; }

/* The 6-bit multiple for a group of Q4_K or Q5_K: of the scale, or with `which` 1 of the minimum. */
__device__ inline int k_multiple(const uint8_t *block, int which, int group) {
    const int own = block[4 + 4 * which + group % 4];
    return group < 4 ? own & 63 : (block[8 + group] >> 4 * which & 15) | own >> 6 << 4;
}

__device__ inline float value_at(const uint8_t *blocks, int64_t position) {
    const uint8_t *block = blocks + position / BLOCK_VALUES * BLOCK_BYTES;
    const int i = position % BLOCK_VALUES, group = i / 32;
    if constexpr (BITS == 8) {
        return half_at(block) * (int8_t)block[2 + i];
    } else if constexpr (BITS == 6) {
        const int high = block[128 + i / 128 * 32 + i % 32] >> group % 4 * 2 & 3;
        const int integer = (nibble(block + i / 128 * 64, 64, i % 128) | high << 4) - 32;
        return half_at(block + 208) * (int8_t)block[192 + i / 16] * integer;
    } else if constexpr (BLOCK_VALUES == 256) {
        const int high = BITS == 5 ? block[16 + i % 32] >> group & 1 : 0;
        const int integer = nibble(block + BLOCK_BYTES - 128 + i / 64 * 32, 32, i % 64) | high << 4;
        return half_at(block) * k_multiple(block, 0, group) * integer -
               half_at(block + 2) * k_multiple(block, 1, group);
    } else {
        const int high = BITS == 5 ? block[BLOCK_BYTES - 20 + i / 8] >> i % 8 & 1 : 0;
        const int integer = nibble(block + BLOCK_BYTES - 16, 16, i) | high << 4;
        return HAS_MINIMUMS ? half_at(block) * integer + half_at(block + 2)
                            : half_at(block) * (integer - (1 << (BITS - 1)));
    }
}

MX_KERNEL decode(const mx_decode_arguments a) {
    MX_GRID_FOR(i, a.rows * a.width) {
        const int64_t row = a.ids ? a.ids[i / a.width] : i / a.width;
        const bool fits = !a.ids || mx_index_fits(row, a.table_rows, a.reporter);
        ((T *)a.to)[i] = mx_cast<T>(fits ? value_at(a.blocks, row * a.width + i % a.width) : 0.0F);
    }
}

/* A warp for each column of the result. */
MX_KERNEL multiply_few_rows(const mx_few_rows_arguments a) {
    MX_GRID_FOR(i, a.columns * MX_WARP) {
        const int64_t column = i / MX_WARP, lane = i % MX_WARP;
        A sums[MX_GPU_FEW_ROWS] = {};
        for (int64_t k = lane; k < a.depth; k += MX_WARP) {
            const A weight = value_at(a.blocks, column * a.depth + k);
#pragma unroll
            for (int row = 0; row < MX_GPU_FEW_ROWS; row++)
                if (row < a.rows) sums[row] += weight * (A)((const T *)a.x)[row * a.depth + k];
        }
        const A bias = a.bias ? (A)((const T *)a.bias)[column] : 0;
#pragma unroll
        for (int row = 0; row < MX_GPU_FEW_ROWS; row++) {
            const A sum = mx_warp_reduce(sums[row], mx_sum());
            if (row < a.rows && lane == 0) ((T *)a.y)[row * a.columns + column] = sum + bias;
        }
    }
}
