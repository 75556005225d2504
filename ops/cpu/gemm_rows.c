/* Products with a few rows, as in generation and in inference on one sample. Memory sets their pace, so on any
 * processor they widen bfloat16 as they read it. */
#include "ndarray/core/scalar.h"
#include "ops/cpu/gemm_methods.h"

enum {
    ROWS_AT_ONCE = 8, /* Of b. */
    LONG_ROW = 64,
    STRIP_SUMS = 4096,
    TERMS_PER_PARTIAL_SUM = 8192 /* Terms of a dot product, so that a long one stays accurate. */
};

static inline float element_of(const void *data, int64_t at, bool narrow) {
    return narrow ? mx_from_bfloat16(((const uint16_t *)data)[at]) : ((const float *)data)[at];
}

#define MX_TEMPLATE "ops/cpu/gemm_rows.inc"
#include "ops/cpu/each_vector.h"

/* The range is of the columns of all batches. */
static void multiply_columns(const void *context, int64_t begin, int64_t end) {
    const mx_gemm_args *g = context;
    const mx_microkernel *kernel = mx_microkernel_for(MX_FLOAT32);
    _Alignas(MX_ALIGNMENT) float sums[STRIP_SUMS];
    const int64_t most = STRIP_SUMS / g->m & -MX_LINE_FLOATS;
    while (begin < end) {
        const int64_t column = begin % g->n, columns = mx_min(mx_min(g->n - column, end - begin), most);
        const mx_block_args strip = mx_block_columns(mx_gemm_block(g, kernel, begin / g->n), column, columns);
        MX_PICK_VECTOR(sum_strip)(&strip, sums);
        mx_finish_rows(&strip, 0, g->m, sums, NULL);
        begin += columns;
    }
}

bool mx_gemm_has_few_rows(const mx_gemm_args *g) {
    return g->m <= MX_FEW_ROWS && !g->a.transposed && !g->b_is_packed && (g->b.transposed ? g->k : g->n) >= LONG_ROW &&
           (g->a.dtype == MX_FLOAT32 || g->b.dtype == MX_BFLOAT16);
}

void mx_gemm_few_rows(const mx_gemm_args *g) {
    const int64_t cost = mx_ceil_div(g->k * MX_FEW_ROWS, MX_PRODUCTS_PER_WORK);
    mx_parallel_ranges(g->batches * g->n, cost, MX_LINE_FLOATS, multiply_columns, g);
}
