/* The loops around a micro-kernel, in the manner of GotoBLAS and BLIS. b is cut into panels of columns, and a panel
 * into slices of k that stay in cache. Each slice is packed, unless it can be read in place, and then multiplied by all
 * the rows of a, one register tile at a time.
 *
 * The float32 kernels read a float32 a in place, and a panel then goes through all its slices before the next begins.
 * Any other a is packed a slice at a time, and each slice serves many panels. A bfloat16 c would be rounded after every
 * slice, so its partial sums are kept in float32 beside it.
 *
 * Meanwhile the tiles prefetch two regions: the next piece of b, and whatever will be touched after that. */
#include "ops/cpu/block.h"

#include "ndarray/base/scratch.h"

enum {
    TILE_SUMS = 2048,       /* Sums that are finished together, while they are in the first cache. */
    PARTIAL_SUMS = 3 << 16, /* Those of the panels that share a packed a. */
    TRANSPOSED_DEPTH = 256  /* A transposed float32 a is packed in slices that stay in the second cache. */
};

typedef struct scratch {
    float sums[TILE_SUMS];
    char b[MX_PACKED_B_BYTES], a[MX_PACKED_A_BYTES];
    float partial[PARTIAL_SUMS];
} scratch;

_Static_assert(sizeof(scratch) <= MX_THREAD_SCRATCH_BYTES, "the scratch is too small");

/* How a block is cut up. The rows and columns of one part go through all slices together. */
typedef struct blocking {
    int64_t rows, columns, depth, slices;
    bool packs_a, has_partial_sums;
} blocking;

/* Where a piece of b starts. */
typedef struct position {
    int64_t column, k;
} position;

static const mx_microkernel *kernel_of(const mx_block_args *p) {
    return p->kernel ? p->kernel : mx_microkernel_for(MX_FLOAT32);
}

static int64_t whole_vectors(const mx_microkernel *kernel, int64_t columns) {
    return (columns + kernel->lanes - 1) & -kernel->lanes;
}

/* What one column of a packed b takes for so many terms. */
static int64_t column_bytes(const mx_block_args *p, int64_t depth) {
    const mx_microkernel *kernel = kernel_of(p);
    if (kernel->dtype == MX_FLOAT32) return depth * (int64_t)mx_dtype_size(p->b_dtype);
    return mx_ceil_div(depth, kernel->depth_step) * kernel->step_bytes;
}

static void keep_columns(mx_block_args *p, int64_t first, int64_t count) {
    p->columns = count;
    if (p->b_form == MX_BLOCK_PACKED)
        p->b = (const char *)p->b + first * column_bytes(p, p->depth);
    else
        p->b = mx_offset(p->b, p->b_dtype, p->b_form == MX_BLOCK_PLAIN ? first : first * p->ldb);
    p->first_column += first;
    p->c = mx_offset(p->c, p->c_dtype, first);
    p->epilogue.bias = mx_offset(p->epilogue.bias, p->c_dtype, first);
    p->epilogue.residual = mx_offset(p->epilogue.residual, p->c_dtype, first);
}

static void keep_terms_of_a(mx_block_args *p, int64_t first, int64_t count) {
    p->depth = count;
    if (p->a_columns)
        p->a_columns += first;
    else if (kernel_of(p)->terms_of_a)
        p->a = p->kernel->terms_of_a(p, first);
    else
        p->a = mx_offset(p->a, p->a_dtype, p->a_is_transposed ? first * p->lda : first);
}

/* The address of a term of an unpacked b. */
static const void *b_at(const mx_block_args *p, position at) {
    return mx_offset(p->b, p->b_dtype,
                     p->b_form == MX_BLOCK_PLAIN ? at.k * p->ldb + at.column : at.column * p->ldb + at.k);
}

mx_block_args mx_block_columns(mx_block_args block, int64_t first, int64_t count) {
    keep_columns(&block, first, count);
    return block;
}

mx_block_args mx_block_rows(mx_block_args block, int64_t first, int64_t count) {
    block.rows = count;
    if (block.a_rows)
        block.a_rows += first;
    else
        block.a = mx_offset(block.a, block.a_dtype, block.a_is_transposed ? first : first * block.lda);
    if (block.c_rows) {
        block.c_rows += first;
    } else {
        block.c = mx_offset(block.c, block.c_dtype, first * block.ldc);
        block.epilogue.residual = mx_offset(block.epilogue.residual, block.c_dtype, first * block.ldc);
    }
    return block;
}

mx_block_args mx_block_terms(mx_block_args block, int64_t first, int64_t count) {
    block.b = b_at(&block, (position){0, first});
    keep_terms_of_a(&block, first, count);
    return block;
}

int64_t mx_block_packed_bytes(const mx_block_args *block) {
    return whole_vectors(kernel_of(block), block->columns) * column_bytes(block, block->depth);
}

void mx_block_pack(const mx_block_args *block, void *packed) {
    const mx_microkernel *kernel = kernel_of(block);
    scratch *s = mx_thread_scratch();
    const bool stays_narrow = kernel->dtype == MX_FLOAT32 && block->b_dtype != MX_FLOAT32;
    char *to = packed;
    for (int64_t j = 0; j < block->columns; j += kernel->panel) {
        const mx_block_args panel = mx_block_columns(*block, j, mx_min(kernel->panel, block->columns - j));
        const int64_t width = whole_vectors(kernel, panel.columns);
        for (int64_t k = 0; k < block->depth; k += kernel->most_depth) {
            const int64_t depth = mx_min(kernel->most_depth, block->depth - k);
            kernel->pack_b(&panel, k, depth, stays_narrow ? s->b : to);
            if (stays_narrow) mx_convert(to, block->b_dtype, s->b, MX_FLOAT32, depth * width);
            to += width * column_bytes(block, depth);
        }
    }
}

/* The size of the fewest equal pieces that are no larger than `most`, in whole multiples. */
static int64_t piece_size(int64_t size, int64_t most, int64_t multiple) {
    if (size <= most) return size;
    return mx_round_up(mx_ceil_div(size, mx_ceil_div(size, most / multiple * multiple)), multiple);
}

static blocking blocking_for(const mx_block_args *p) {
    const mx_microkernel *kernel = p->kernel;
    const bool is_float32 = kernel->dtype == MX_FLOAT32;
    const int64_t most_depth = is_float32 && p->a_is_transposed ? TRANSPOSED_DEPTH : kernel->most_depth;
    blocking cut = {p->rows, kernel->panel, piece_size(p->depth, most_depth, mx_max(kernel->depth_step, 8)), 1,
                    .packs_a = kernel->pack_a && (!is_float32 || p->a_dtype != MX_FLOAT32 || p->a_is_transposed)};
    if (cut.depth < p->depth) cut.slices = mx_ceil_div(p->depth, cut.depth);
    cut.has_partial_sums = cut.slices > 1 && p->c_dtype != MX_FLOAT32;
    if (!cut.packs_a && !cut.has_partial_sums) return cut;

    /* Packing may pad each row by a line or two, and the rows by a tile or two. */
    const int64_t row_bytes = mx_ceil_div(cut.depth, kernel->depth_step) * kernel->step_bytes + 2 * MX_ALIGNMENT;
    const int64_t most_rows = mx_min(kernel->most_rows, MX_PACKED_A_BYTES / row_bytes - 2 * kernel->rows);
    cut.rows = piece_size(p->rows, most_rows, kernel->rows);
    if (cut.packs_a && cut.has_partial_sums)
        cut.columns = piece_size(whole_vectors(kernel, p->columns), PARTIAL_SUMS / cut.rows, kernel->panel);
    else if (cut.packs_a)
        cut.columns = p->columns;
    return cut;
}

/* Packing a plain panel pays only if it is strided, and is read several times. */
static bool is_b_read_in_place(const mx_block_args *p) {
    if (p->kernel->dtype != MX_FLOAT32) return p->b_form == MX_BLOCK_PACKED;
    if (p->b_dtype != MX_FLOAT32 || p->b_form == MX_BLOCK_TRANSPOSED) return false;
    return p->b_form == MX_BLOCK_PACKED || (p->columns == whole_vectors(p->kernel, p->columns) &&
                                            (p->rows <= 2 * (int64_t)MX_TILE_ROWS || p->ldb == p->columns));
}

/* Points a piece, which is one panel of the whole depth, at the terms from k on, in the kernel's form. */
static void load_b(mx_block_args *p, int64_t k, int64_t depth, scratch *s) {
    const int64_t width = whole_vectors(p->kernel, p->columns);
    if (p->b_form == MX_BLOCK_PACKED) p->ldb = width;
    if (!is_b_read_in_place(p)) {
        p->kernel->pack_b(p, k, depth, s->b);
        p->b = s->b;
        p->ldb = width;
    } else {
        p->b = (const char *)p->b + p->ldb * column_bytes(p, k);
    }
    p->depth = depth;
}

/* A piece of b, for prefetching. Packed blocks often follow each other, so there it may lie past the end. */
static mx_prefetch b_region(const mx_block_args *p, position at, int64_t depth) {
    const int64_t columns = mx_min(p->kernel->panel, p->columns - at.column), size = mx_dtype_size(p->b_dtype);
    depth = mx_min(depth, p->depth - at.k);
    if (p->b_form == MX_BLOCK_PACKED) {
        const int64_t width = columns > 0 ? whole_vectors(p->kernel, columns) : p->kernel->panel;
        const char *start = (const char *)p->b + at.column * column_bytes(p, p->depth) + width * column_bytes(p, at.k);
        return mx_prefetch_matrix(start, width, 1, 1, column_bytes(p, depth));
    }
    if (columns <= 0) return (mx_prefetch){0};
    if (p->kernel->b_ahead) return p->kernel->b_ahead(p, at.column, columns, at.k, depth);
    return p->b_form == MX_BLOCK_TRANSPOSED ? mx_prefetch_matrix(b_at(p, at), columns, depth, p->ldb, size)
                                            : mx_prefetch_matrix(b_at(p, at), depth, columns, p->ldb, size);
}

/* `partial` holds the sums of earlier slices, as wide as the panel's whole vectors, or is NULL. */
static void multiply_piece(const mx_block_args *p, const float *partial, mx_prefetch b_ahead, scratch *s) {
    const mx_microkernel *kernel = p->kernel;
    const int64_t tiles = mx_ceil_div(p->rows, kernel->rows), width = whole_vectors(kernel, p->columns);
    mx_prefetcher f = mx_prefetcher_for((mx_prefetch[]){b_ahead, p->next}, (int64_t[]){tiles, tiles}, p->depth);
    if (kernel->multiply && !partial && p->columns == width && !p->epilogue.activation) {
        kernel->multiply(p, &f);
        return;
    }
    const int64_t together = TILE_SUMS / kernel->panel / kernel->rows * kernel->rows;
    for (int64_t first = 0; first < p->rows; first += together) {
        const int64_t rows = mx_min(together, p->rows - first);
        kernel->sum(p, first, rows, s->sums, &f);
        kernel->finish(p, first, rows, s->sums, partial ? partial + first * width : NULL);
    }
}

/* Sends the result of a slice that is not the last to the partial sums. */
static void divert(mx_block_args *p, float *partial, bool is_first) {
    p->columns = p->ldc = whole_vectors(p->kernel, p->columns);
    p->c = partial;
    p->c_dtype = MX_FLOAT32;
    p->c_rows = NULL;
    p->beta = is_first ? 0 : 1;
}

/* Multiplies the columns from `begin` to `end`, in the slice that starts at k. */
static void multiply_slice(const mx_block_args *block, const blocking *cut, int64_t begin, int64_t end, int64_t k,
                           scratch *s) {
    const int64_t width = block->kernel->panel, depth = mx_min(cut->depth, block->depth - k);
    const bool is_last = k + depth == block->depth;
    mx_block_args slice = *block;
    keep_terms_of_a(&slice, k, depth);
    if (cut->packs_a) block->kernel->pack_a(&slice, s->a);
    slice.depth = block->depth;
    if (!is_last) slice.epilogue = (mx_epilogue){0};
    if (k > 0 && !cut->has_partial_sums) slice.beta = 1;
    if (!is_last && block->a_is_transposed)
        slice.next = mx_prefetch_matrix(mx_offset(block->a, block->a_dtype, (k + depth) * block->lda), depth,
                                        block->rows, block->lda, mx_dtype_size(block->a_dtype));
    else if (slice.next.rows && !block->a_is_transposed)
        slice.next = mx_prefetch_share(slice.next, cut->slices, k ? k / cut->depth : 0);

    for (int64_t column = begin; column < end; column += width) {
        mx_block_args p = slice;
        keep_columns(&p, column, mx_min(width, end - column));
        load_b(&p, k, depth, s);
        if (p.next.rows) p.next = mx_prefetch_share(p.next, mx_ceil_div(block->columns, width), column / width);
        float *partial = cut->has_partial_sums ? s->partial + (column - begin) * block->rows : NULL;
        if (partial && !is_last) divert(&p, partial, k == 0);
        const position ahead = column + width < end ? (position){column + width, k}
                               : is_last            ? (position){whole_vectors(block->kernel, end), 0}
                                                    : (position){begin, k + depth};
        multiply_piece(&p, is_last ? partial : NULL, b_region(block, ahead, cut->depth), s);
    }
}

void mx_block_multiply(const mx_block_args *block) {
    if (block->rows == 0 || block->columns == 0) return;
    scratch *s = mx_thread_scratch();
    mx_block_args whole = *block;
    whole.kernel = kernel_of(block);
    const blocking cut = blocking_for(&whole);
    if (whole.kernel->begin) whole.kernel->begin();
    for (int64_t row = 0; row < whole.rows; row += cut.rows) {
        const mx_block_args part = mx_block_rows(whole, row, mx_min(cut.rows, whole.rows - row));
        for (int64_t column = 0; column < whole.columns; column += cut.columns)
            for (int64_t i = 0; i < cut.slices; i++)
                multiply_slice(&part, &cut, column, mx_min(column + cut.columns, whole.columns), i * cut.depth, s);
    }
    if (whole.kernel->end) whole.kernel->end();
}

void mx_block_multiply_series(const mx_block_args *first, mx_block_series series) {
    const mx_microkernel *kernel = mx_microkernel_for(MX_FLOAT32);
    const int64_t tiles = mx_ceil_div(first->rows, MX_TILE_ROWS);
    mx_block_args p = *first;
    p.ldb = p.columns;
    mx_prefetcher f = mx_prefetcher_for((mx_prefetch[]){mx_prefetch_run(p.b, p.depth * p.ldb), p.next},
                                        (int64_t[]){tiles, tiles * series.count}, p.depth);
    for (int64_t i = 0; i < series.count; i++) {
        p.a = (const float *)first->a + i * series.a;
        p.b = (const float *)first->b + i * series.b;
        p.c = (float *)first->c + i * series.c;
        f.streams[0].at = (const char *)((const float *)p.b + series.b);
        kernel->multiply(&p, &f);
    }
}
