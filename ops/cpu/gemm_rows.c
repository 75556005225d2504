/* Products with a few rows, as in generation and in inference on one sample. */
#include "ndarray/core/scalar.h"
#include "ops/cpu/block.h"
#include "ops/cpu/gemm_methods.h"

enum {
    ROWS_AT_ONCE = 8, /* Of b. */
    LONG_ROW = 64,
    TERMS_PER_PARTIAL_SUM = 8192 /* Terms of a dot product, so that a long one stays accurate. */
};

/* Some columns of one product. */
typedef struct strip {
    const mx_gemm_args *g;
    const float *a;
    int64_t b_at, columns; /* Where they start in g->b. */
    float *c;
} strip;

static inline float element_of(const void *data, int64_t at, bool narrow) {
    return narrow ? mx_from_bfloat16(((const uint16_t *)data)[at]) : ((const float *)data)[at];
}

#define MX_TEMPLATE "ops/cpu/gemm_rows.inc"
#include "ops/cpu/each_vector.h"

/* The range is of the columns of all batches. */
static void multiply_columns(const void *context, int64_t begin, int64_t end) {
    const mx_gemm_args *g = context;
    while (begin < end) {
        const int64_t batch = begin / g->n, column = begin % g->n;
        const strip s = {g, (const float *)g->a.data + batch * g->a.stride,
                         batch * g->b.stride + column * (g->b.transposed ? g->b.ld : 1),
                         mx_min(g->n - column, end - begin), (float *)g->c + batch * g->stride_c + column};
        MX_PICK_VECTOR(multiply_strip)(&s);
        begin += s.columns;
    }
}

bool mx_gemm_has_few_rows(const mx_gemm_args *g) {
    return g->m <= MX_FEW_ROWS && !g->a.transposed && !g->b_is_packed && (g->b.transposed ? g->k : g->n) >= LONG_ROW;
}

void mx_gemm_few_rows(const mx_gemm_args *g) {
    const int64_t cost = mx_ceil_div(g->k * MX_FEW_ROWS, MX_PRODUCTS_PER_WORK);
    mx_parallel_ranges(g->batches * g->n, cost, MX_LINE_FLOATS, multiply_columns, g);
    mx_epilogue_apply(&g->epilogue, MX_FLOAT32, g->c, g->m, g->n, g->ldc);
}
