/* Packs float32 and bfloat16 operands into the forms that the micro-kernels read, converting them on the way.
 *
 * An a that has tables is copied by runs of adjacent offsets. Where those run along its rows, as in a transposed
 * matrix, it is read a term at a time instead of a row at a time. */
#include "ops/cpu/block.h"

enum {
    STEP = MX_BFLOAT16_STEP,
    PAIRS = STEP / 2,
    STAGED_ROWS = 96,   /* Of a, when it is read a term at a time: whole tiles, and whole vectors. */
    STAGED_BYTES = 128, /* Of each column, at the edge of a transposed b. */
};

#define NO_TERM INT64_MIN /* The offset of a term of zeros, which completes a pair. */

/* How many offsets from `first` on, and before `end`, are adjacent. Without a table they all are. */
static inline int64_t run_length(const int32_t *table, int64_t first, int64_t end) {
    if (!table) return end - first;
    int64_t length = 1;
    while (first + length < end && table[first + length] == table[first] + length) length++;
    return length;
}

static bool is_read_by_terms(const mx_block_args *p) {
    if (!p->a_rows || !p->a_columns || p->depth == 0) return p->a_is_transposed;
    return run_length(p->a_rows, 0, p->rows) > run_length(p->a_columns, 0, p->depth);
}

static inline int64_t row_offset(const mx_block_args *p, int64_t row) {
    return p->a_is_transposed ? row : mx_row_start(p->a_rows, p->lda, row);
}

static inline int64_t term_offset(const mx_block_args *p, int64_t k) {
    return p->a_is_transposed ? k * p->lda : mx_row_start(p->a_columns, 1, k);
}

/* Rows that are an odd number of lines apart do not compete for the same sets of the cache. */
static int64_t in_odd_lines(int64_t floats) { return (mx_ceil_div(floats, MX_LINE_FLOATS) | 1) * MX_LINE_FLOATS; }

#define MX_TEMPLATE "ops/cpu/pack.inc"
#include "ops/cpu/each_vector.h"

void mx_block_transpose(float *to, int64_t ld_to, const float *from, int64_t ld_from, int64_t rows, int64_t columns,
                        bool adds) {
    MX_PICK_VECTOR(transpose)(to, ld_to, from, ld_from, rows, columns, adds);
}

static void point_at(mx_block_args *slice, const void *packed, mx_dtype dtype, int64_t lda) {
    slice->a = packed;
    slice->a_dtype = dtype;
    slice->lda = lda;
    slice->a_rows = slice->a_columns = NULL;
    slice->a_is_transposed = false;
}

/* Read a term at a time, a becomes (tiles, terms, MX_TILE_ROWS), followed by the tables that say so. */
void mx_pack_a_float32(mx_block_args *slice, void *packed) {
    if (!is_read_by_terms(slice)) {
        MX_PICK_VECTOR(gather_rows)(slice, packed, in_odd_lines(slice->depth));
        point_at(slice, packed, MX_FLOAT32, in_odd_lines(slice->depth));
        return;
    }
    const int32_t tile_ld = in_odd_lines(slice->depth * MX_TILE_ROWS);
    MX_PICK_VECTOR(gather_tiles)(slice, packed, tile_ld);
    int32_t *rows = (int32_t *)packed + mx_ceil_div(slice->rows, MX_TILE_ROWS) * tile_ld, *terms = rows + slice->rows;
    for (int32_t i = 0; i < slice->rows; i++) rows[i] = i / MX_TILE_ROWS * tile_ld + i % MX_TILE_ROWS;
    for (int32_t k = 0; k < slice->depth; k++) terms[k] = k * MX_TILE_ROWS;
    point_at(slice, packed, MX_FLOAT32, 0);
    slice->a_rows = rows;
    slice->a_columns = terms;
}

/* The rows that fill the last tile are junk, whose sums nobody reads. */
void mx_pack_a_bfloat16(mx_block_args *slice, void *packed) {
    const int64_t ld = (mx_round_up(slice->rows, slice->kernel->rows) | 1) * STEP;
    if (is_read_by_terms(slice))
        MX_PICK_VECTOR(gather_steps_by_terms)(slice, packed, ld);
    else
        MX_PICK_VECTOR(gather_steps)(slice, packed, ld);
    point_at(slice, packed, MX_BFLOAT16, ld);
}

void mx_pack_b_float32(const mx_block_args *panel, int64_t first, int64_t depth, void *packed) {
    MX_PICK_VECTOR(pack_floats)(panel, first, depth, packed);
}

void mx_pack_b_bfloat16(const mx_block_args *panel, int64_t first, int64_t depth, void *packed) {
    MX_PICK_VECTOR(pack_pairs)(panel, first, depth, packed);
}
