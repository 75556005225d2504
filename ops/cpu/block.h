/* The float32 product under our own matrix and convolution kernels: one block, on the calling thread.
 *
 * A tile of c, six rows by one panel of columns, stays in registers. b is read as panels: narrow matrices whose rows
 * are adjacent. a is read where it lies, an element at a time, through tables of offsets; that is how the windows of an
 * image become the rows of a matrix without being copied out. */
#pragma once

#include "ops/cpu/epilogue.h"

enum { MX_TILE_ROWS = 6, MX_PANEL_AVX2 = 16, MX_PANEL_AVX512 = 64, MX_LINE_FLOATS = MX_ALIGNMENT / sizeof(float) };

/* Nothing else here may be called unless this holds. */
static inline bool mx_blocks_suit(mx_dtype dtype) { return dtype == MX_FLOAT32 && mx_simd_level() != MX_SIMD_BASELINE; }

static inline int64_t mx_vector_lanes(void) { return mx_simd_level() == MX_SIMD_AVX512 ? 16 : 8; }
static inline int64_t mx_panel_width(void) {
    return mx_simd_level() == MX_SIMD_AVX512 ? MX_PANEL_AVX512 : MX_PANEL_AVX2;
}

/* Packed, the panel that starts at column j lies at j * depth. The last is only as wide as whole vectors make it. */
typedef enum mx_block_form { MX_BLOCK_PLAIN, MX_BLOCK_TRANSPOSED, MX_BLOCK_PACKED } mx_block_form;

static inline int64_t mx_packed_columns(int64_t columns) {
    return (columns + mx_vector_lanes() - 1) & -mx_vector_lanes();
}

/* Memory that will be wanted soon: `rows` runs of `columns` floats. It is only prefetched, so it need not all exist. */
typedef struct mx_prefetch {
    const float *data;
    int64_t rows, columns, ld;
} mx_prefetch;

static inline mx_prefetch mx_prefetch_run(const float *data, int64_t floats) {
    return (mx_prefetch){data, 1, floats, 0};
}

static inline mx_prefetch mx_prefetch_of(const float *data, int64_t rows, int64_t columns, int64_t ld) {
    return columns == ld ? mx_prefetch_run(data, rows * ld) : (mx_prefetch){data, rows, columns, ld};
}

/* Part `i` of a region that is divided into `shares` parts. */
static inline mx_prefetch mx_prefetch_share(mx_prefetch r, int64_t shares, int64_t i) {
    if (r.rows == 0 || shares == 1) return r;
    if (r.rows == 1) return mx_prefetch_run(r.data + r.columns / shares * i, r.columns / shares);
    const int64_t rows = mx_ceil_div(r.rows, shares), first = mx_min(rows * i, r.rows);
    return (mx_prefetch){r.data + first * r.ld, mx_min(rows, r.rows - first), r.columns, r.ld};
}

/* c = epilogue(alpha * a * b + beta * c), where c may hold junk if beta is 0. The depth may be 0. */
typedef struct mx_block_args {
    int64_t rows, columns, depth;
    const float *a, *b;
    float *c;
    int64_t lda, ldb, ldc;
    /* Where each row starts, and where each column lies in a row. NULL means i * lda, k and i * ldc. */
    const int32_t *a_rows, *a_columns, *c_rows;
    mx_block_form b_form;
    float alpha, beta;
    mx_epilogue epilogue;
    mx_prefetch next; /* What the caller will touch next, which is fetched while the arithmetic goes on. */
} mx_block_args;

void mx_block_multiply(const mx_block_args *block);

/* Blocks that differ only in where a, b and c lie, which is this much further each time. */
typedef struct mx_block_series {
    int64_t count, a, b, c;
} mx_block_series;

/* Sets up once for many small blocks. They have `a_columns`, and a b that is one packed panel of whole vectors. */
void mx_block_multiply_series(const mx_block_args *first, mx_block_series series);

/* Narrows a block to the columns from `first`, which starts a panel. */
mx_block_args mx_block_columns(mx_block_args block, int64_t first, int64_t count);

/* Packs the b of a block, into depth * mx_packed_columns(columns) floats. */
void mx_block_pack(const mx_block_args *block, float *packed);

/* to = the transpose of `from`, which is rows x columns; or to += that. */
void mx_block_transpose(float *to, int64_t ld_to, const float *from, int64_t ld_from, int64_t rows, int64_t columns,
                        bool adds);

/* Where share `i` of `shares` starts, when `count` things are dealt out evenly. */
static inline int64_t mx_share_start(int64_t count, int64_t shares, int64_t i) {
    return count / shares * i + mx_min(i, count % shares);
}
