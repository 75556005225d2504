/* What a product or convolution does to its result while that is still in registers, or in the first cache. */
#pragma once

#include "ops/core/op.h"

/* result = activation(relu(result + bias + residual)), with any part left out. Both arrays have the result's dtype. */
typedef struct mx_epilogue {
    const void *bias;     /* One for each column. */
    const void *residual; /* Laid out as the result is, and sharing no bytes with it. */
    bool relu;
    float ceiling; /* The most that ReLU gives, as in ReLU6. 0 means no limit. */
    /* The loop of a unary formula (ops/elementwise/formula.h), in float32 unless the result is float64. */
    void (*activation)(int64_t count, void *out, const void *in, const void *unused);
} mx_epilogue;

static inline void mx_epilogue_activate(const mx_epilogue *epilogue, void *values, int64_t count) {
    if (epilogue->activation) epilogue->activation(count, values, values, NULL);
}

/* For kernels that cannot fuse it: one pass over `rows` rows that start `ld` elements apart. */
void mx_epilogue_apply(const mx_epilogue *epilogue, mx_dtype dtype, void *result, int64_t rows, int64_t columns,
                       int64_t ld);
