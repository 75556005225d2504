/* The loops around the micro-kernel, in the manner of GotoBLAS and BLIS. b is cut into panels of columns, and a
 * panel into slices of k that stay in cache. Each slice is packed on the stack, unless it can be read in place, and
 * then multiplied by all the rows of a, one register tile at a time (block.inc). a is never packed.
 *
 * Meanwhile the tiles prefetch two regions, a little at each step of their inner loop: the next slice of b, and
 * whatever the caller will touch next. */
#include "ops/cpu/block.h"

#include <string.h>

enum {
    PANEL_FLOATS = 16384, /* The most of a panel that is multiplied at once; on the stack. */
    MOST_DEPTH = 1024,
    TERMS_PER_PARTIAL_SUM = 256, /* Longer sums round several times worse than a BLAS does. */
    RAGGED_ROWS = 8 * MX_TILE_ROWS
};

/* 0, 1, 2...: the columns of a plain matrix. */
#define COUNT_4(k) k, (k) + 1, (k) + 2, (k) + 3
#define COUNT_16(k) COUNT_4(k), COUNT_4((k) + 4), COUNT_4((k) + 8), COUNT_4((k) + 12)
#define COUNT_64(k) COUNT_16(k), COUNT_16((k) + 16), COUNT_16((k) + 32), COUNT_16((k) + 48)
#define COUNT_256(k) COUNT_64(k), COUNT_64((k) + 64), COUNT_64((k) + 128), COUNT_64((k) + 192)
static const int32_t adjacent[MOST_DEPTH] = {COUNT_256(0), COUNT_256(256), COUNT_256(512), COUNT_256(768)};

/* A tile prefetches one address for each step of its depth. Spread so thinly, the fetches never hold it up. */
typedef struct stream {
    const char *at;
    int64_t step;
} stream;

/* Divides the prefetching of two regions among the tiles of a panel. */
typedef struct prefetcher {
    stream streams[2];
    int count, turn;
    mx_prefetch scattered[2]; /* A strided region is prefetched between tiles, this many rows at a time. */
    int64_t rows_per_tile[2];
} prefetcher;

/* `more` is the next slice of b, which the tiles of one product prefetch. The tiles of `count` products share
 * p->next. */
static inline prefetcher prefetcher_for(const mx_block_args *p, mx_prefetch more, int64_t count) {
    const int runs = (more.rows == 1) + (p->next.rows == 1);
    prefetcher f = {.streams = {{(const char *)p->b, 0}}};
    for (int i = 0; i < 2; i++) {
        const mx_prefetch *r = i ? &p->next : &more;
        const int64_t tiles = mx_ceil_div(p->rows, MX_TILE_ROWS) * (i ? count : 1);
        if (r->rows == 1) {
            const int64_t step = mx_ceil_div(r->columns * runs * (int64_t)sizeof(float), mx_max(tiles * p->depth, 1));
            f.streams[f.count++] = (stream){(const char *)r->data, mx_min(step, MX_ALIGNMENT)};
        } else if (r->rows > 1 && tiles > 1) {
            f.scattered[i] = *r;
            f.rows_per_tile[i] = mx_ceil_div(r->rows, tiles);
        }
    }
    return f;
}

static inline stream fetch_for_tile(prefetcher *f, int64_t depth) {
    for (int i = 0; i < 2; i++) {
        mx_prefetch *r = &f->scattered[i];
        for (int64_t row = 0; r->rows > 0 && row < f->rows_per_tile[i]; row++, r->rows--, r->data += r->ld)
            for (int64_t j = 0; j < r->columns; j += MX_LINE_FLOATS) __builtin_prefetch(r->data + j, 0, 2);
    }
    stream *s = &f->streams[f->turn];
    const stream own = *s;
    s->at += s->step * depth;
    f->turn = f->count == 2 && !f->turn;
    return own;
}

static inline int64_t row_start(const int32_t *table, int64_t ld, int64_t row) { return table ? table[row] : row * ld; }

#define MX_TEMPLATE "ops/cpu/block.inc"
#include "ops/cpu/each_vector.h"

void mx_block_transpose(float *to, int64_t ld_to, const float *from, int64_t ld_from, int64_t rows, int64_t columns,
                        bool adds) {
    MX_PICK_VECTOR(transpose)(to, ld_to, from, ld_from, rows, columns, adds);
}

static void keep_columns(mx_block_args *p, int64_t first, int64_t count) {
    p->columns = count;
    p->b += first * (p->b_form == MX_BLOCK_PLAIN ? 1 : p->b_form == MX_BLOCK_PACKED ? p->depth : p->ldb);
    if (p->c) p->c += first;
    if (p->epilogue.bias) p->epilogue.bias = (const float *)p->epilogue.bias + first;
    if (p->epilogue.residual) p->epilogue.residual = (const float *)p->epilogue.residual + first;
}

mx_block_args mx_block_columns(mx_block_args block, int64_t first, int64_t count) {
    keep_columns(&block, first, count);
    return block;
}

void mx_block_pack(const mx_block_args *block, float *packed) {
    const int64_t width = mx_panel_width();
    for (int64_t j = 0; j < block->columns; j += width) {
        const mx_block_args panel = mx_block_columns(*block, j, mx_min(width, block->columns - j));
        MX_PICK_VECTOR(pack_panel)(&panel, packed + j * block->depth);
    }
}

/* One panel of a block, over part of its depth. */
static mx_block_args piece_of(const mx_block_args *block, int64_t column, int64_t k, int64_t depth) {
    mx_block_args p = *block;
    keep_columns(&p, column, mx_min(mx_panel_width(), block->columns - column));
    if (p.b_form == MX_BLOCK_PACKED) p.ldb = mx_packed_columns(p.columns);
    p.depth = mx_min(depth, block->depth - k);
    p.b += p.b_form == MX_BLOCK_TRANSPOSED ? k : k * p.ldb;
    if (!p.a_columns) p.a += k;
    p.a_columns = p.a_columns ? p.a_columns + k : adjacent;
    if (k > 0) p.beta = 1;
    if (k + p.depth < block->depth) p.epilogue = (mx_epilogue){0};
    return p;
}

/* The part of b to prefetch: the panel's next slice, or else the next panel. Packed blocks often follow each other. */
static mx_prefetch what_follows(const mx_block_args *block, const mx_block_args *p, int64_t column, int64_t k) {
    if (p->b_form == MX_BLOCK_PACKED) return mx_prefetch_run(p->b + p->depth * p->ldb, p->depth * p->ldb);
    k += p->depth;
    if (k == block->depth) {
        k = 0;
        column += p->columns;
    }
    const int64_t columns = mx_min(p->columns, block->columns - column), depth = mx_min(p->depth, block->depth - k);
    if (columns == 0) return (mx_prefetch){0};
    return p->b_form == MX_BLOCK_TRANSPOSED ? mx_prefetch_of(block->b + column * p->ldb + k, columns, depth, p->ldb)
                                            : mx_prefetch_of(block->b + k * p->ldb + column, depth, columns, p->ldb);
}

/* Packing a plain panel pays only if it is strided, and is read several times. */
static bool is_read_in_place(const mx_block_args *p) {
    if (p->b_form != MX_BLOCK_PLAIN) return p->b_form == MX_BLOCK_PACKED;
    return p->columns == mx_packed_columns(p->columns) &&
           (p->rows <= 2 * (int64_t)MX_TILE_ROWS || p->ldb == p->columns);
}

void mx_block_multiply(const mx_block_args *block) {
    _Alignas(MX_ALIGNMENT) float packed[PANEL_FLOATS];
    const int64_t width = mx_panel_width();
    const int64_t slices = block->depth * width <= PANEL_FLOATS ? 1 : mx_ceil_div(block->depth * width, PANEL_FLOATS);
    const int64_t depth = slices == 1 ? block->depth : mx_round_up(mx_ceil_div(block->depth, slices), 8);
    const int64_t pieces = block->columns <= width ? slices : slices * mx_ceil_div(block->columns, width);
    for (int64_t column = 0, piece = 0; column < block->columns; column += width) {
        int64_t k = 0;
        do {
            mx_block_args p = piece_of(block, column, k, depth);
            const mx_prefetch more = what_follows(block, &p, column, k);
            p.next = mx_prefetch_share(p.next, pieces, piece++);
            if (!is_read_in_place(&p)) {
                MX_PICK_VECTOR(pack_panel)(&p, packed);
                p.b = packed;
                p.ldb = mx_packed_columns(p.columns);
            }
            MX_PICK_VECTOR(multiply_panel)(&p, more);
            k += depth;
        } while (k < block->depth);
    }
}

void mx_block_multiply_series(const mx_block_args *first, mx_block_series series) {
    mx_block_args p = *first;
    p.ldb = p.columns;
    prefetcher f = prefetcher_for(&p, mx_prefetch_run(p.b, p.depth * p.ldb), series.count);
    for (int64_t i = 0; i < series.count; i++) {
        p.a = first->a + i * series.a;
        p.b = first->b + i * series.b;
        p.c = first->c + i * series.c;
        f.streams[0].at = (const char *)(p.b + series.b);
        MX_PICK_VECTOR(multiply_vectors)(&p, &f);
    }
}
