/* The kernels that gemm.c picks from. It has filled in the defaults of the arguments, and m and n are not 0. */
#pragma once

#include "ops/cpu/gemm.h"

enum {
    MX_FEW_ROWS = 4,
    MX_PRODUCTS_PER_WORK = 8 /* Multiply-adds that cost as much as one cheap element operation. */
};

/* Whether a has so few rows that the time goes into reading b, which is then read once, along its rows. */
bool mx_gemm_has_few_rows(const mx_gemm_args *g);
void mx_gemm_few_rows(const mx_gemm_args *g);

/* Whether oneDNN may be offered this product in bfloat16, on any processor. */
bool mx_onednn_is_trusted_with_product(const mx_gemm_args *g);

/* Whether the processor has bfloat16 instructions, and oneDNN a kernel that uses them to advantage on this product. */
bool mx_onednn_multiplies(const mx_gemm_args *g);
size_t mx_onednn_product_workspace(const mx_gemm_args *g);
mx_status mx_onednn_multiply(const mx_gemm_args *g, char *workspace);
