/* The product of two strided arrays, summed over some loops: c += a * b at every point of a nest of loops. */
#pragma once

#include "ops/cpu/gemm.h"

enum { MX_FACTOR_A, MX_FACTOR_B, MX_PRODUCT, MX_SIDES };

typedef struct mx_strided_loop {
    int64_t length, strides[MX_SIDES]; /* In elements; 0 for an array that does not move. */
} mx_strided_loop;

/* Outermost first. No length is below 2. */
typedef struct mx_strided_loops {
    int count;
    mx_strided_loop at[2 * MX_MAX_RANK];
} mx_strided_loops;

/* Removes one loop and gives it. A negative position gives a loop of length 1. */
mx_strided_loop mx_strided_take(mx_strided_loops *loops, int position);

int mx_strided_longest(const mx_strided_loops *loops); /* -1 if there are none. */
int64_t mx_strided_size(const mx_strided_loops *loops);

/* With plain loops on the CPU, for a dtype of MX_NUMBERS. The product moves along `kept`, and not along `summed`. */
void mx_strided_multiply(mx_dtype dtype, char *const data[MX_SIDES], const mx_strided_loops *kept,
                         const mx_strided_loops *summed);

/* The same as matrix products on the call's device: one of `matrices` for each point of `batches`. */
mx_status mx_strided_gemm(const mx_call *call, mx_gemm_args matrices, const mx_strided_loops *batches);
