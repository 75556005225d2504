/* Matrix products on the CPU. */
#pragma once

#include "ops/cpu/epilogue.h"

/* A row-major matrix, or a batch of them. Distances count elements. */
typedef struct mx_gemm_operand {
    const void *data;
    int64_t ld;      /* Between rows as they are stored; 0 means that they are adjacent. */
    int64_t stride;  /* Between the matrices of a batch; 0 repeats one matrix. */
    bool transposed; /* The product uses the transpose of what is stored. */
} mx_gemm_operand;

/* c = alpha * a * b + beta * c, where a is m x k and b is k x n after any transposition. With beta 0, c may hold junk.
 * Any size may be 0. c shares no bytes with a or b, and neither do the matrices of c with each other. */
typedef struct mx_gemm_args {
    mx_dtype dtype; /* MX_FLOAT32 or MX_FLOAT64. */
    int64_t m, n, k;
    mx_gemm_operand a, b;
    void *c;
    int64_t ldc, stride_c; /* As in an operand. */
    double alpha, beta;    /* Neither has a default: alpha is usually 1. */
    int64_t batches;       /* 0 means 1, so a caller whose batch may be empty checks for that. */
    mx_epilogue epilogue;  /* Applied last. Only without batches. */
    bool b_is_packed;      /* b.data is what mx_gemm_pack made. Only without batches, and with `a` not transposed. */
    bool b_is_bfloat16;    /* Though the dtype is float32. */
} mx_gemm_args;

/* Uses as many threads as repay it, and one inside a parallel loop. It needs no workspace but 256 KB of stack, and
 * fails only when a size is past what a 32-bit library takes. */
mx_status mx_gemm(const mx_gemm_args *args);

/* Which operands of a bfloat16 product the kernel reads as they are. The caller widens the rest to float32. */
typedef enum mx_gemm_narrowing { MX_GEMM_ALL_WIDE, MX_GEMM_NARROW_B, MX_GEMM_ALL_NARROW } mx_gemm_narrowing;

mx_gemm_narrowing mx_gemm_narrowing_for(const mx_gemm_args *args);

/* For MX_GEMM_ALL_NARROW. The workspace of another dtype is 0. */
size_t mx_gemm_workspace(const mx_gemm_args *args);

/* A b that is multiplied many times can be put once in the form that the kernel reads, which has this many elements and
 * suits only this process. Both read just dtype, n, k and b, whose rows must be adjacent. */
int64_t mx_gemm_packed_size(const mx_gemm_args *args);
void mx_gemm_pack(const mx_gemm_args *args, void *packed);
