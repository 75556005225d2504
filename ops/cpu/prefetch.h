/* Software prefetching that is spread thinly over the tiles of a product, so that it never holds the arithmetic up. */
#pragma once

#include "ndarray/base/alloc.h"
#include "ndarray/base/cpu.h"

enum { MX_LINE_FLOATS = MX_ALIGNMENT / sizeof(float) };

/* Memory that will be wanted soon: `rows` runs of `columns` floats, or of as many bytes of anything else. It is only
 * prefetched, so it need not all exist. */
typedef struct mx_prefetch {
    const float *data;
    int64_t rows, columns, ld;
} mx_prefetch;

static inline mx_prefetch mx_prefetch_run(const float *data, int64_t floats) {
    return (mx_prefetch){data, 1, floats, 0};
}

/* `size` is that of an element, in bytes. */
static inline mx_prefetch mx_prefetch_matrix(const void *data, int64_t rows, int64_t columns, int64_t ld,
                                             int64_t size) {
    if (columns == ld) return mx_prefetch_run(data, rows * ld * size >> 2);
    return (mx_prefetch){data, rows, columns * size >> 2, ld * size >> 2};
}

/* Part `i` of a region that is divided into `shares` parts. */
static inline mx_prefetch mx_prefetch_share(mx_prefetch r, int64_t shares, int64_t i) {
    if (r.rows == 0 || shares == 1) return r;
    if (r.rows == 1) return mx_prefetch_run(r.data + r.columns / shares * i, r.columns / shares);
    const int64_t rows = mx_ceil_div(r.rows, shares), first = mx_min(rows * i, r.rows);
    return (mx_prefetch){r.data + first * r.ld, mx_min(rows, r.rows - first), r.columns, r.ld};
}

/* What one tile prefetches: `step` more bytes, at most a line, for each term of its sums. */
typedef struct mx_prefetch_stream {
    const char *at;
    int64_t step;
} mx_prefetch_stream;

/* Divides two regions among tiles. */
typedef struct mx_prefetcher {
    mx_prefetch_stream streams[2];
    int count, turn;
    mx_prefetch scattered[2]; /* A strided region is prefetched between tiles, this many rows at a time. */
    int64_t rows_per_tile[2];
} mx_prefetcher;

/* Each region is shared by its own number of `tiles`, whose sums have `depth` terms. */
static inline mx_prefetcher mx_prefetcher_for(const mx_prefetch regions[2], const int64_t tiles[2], int64_t depth) {
    const int runs = (regions[0].rows == 1) + (regions[1].rows == 1);
    mx_prefetcher f = {.streams = {{(const char *)regions, 0}}};
    for (int i = 0; i < 2; i++) {
        const mx_prefetch *r = &regions[i];
        if (r->rows == 1) {
            const int64_t step = mx_ceil_div(r->columns * runs * (int64_t)sizeof(float), mx_max(tiles[i] * depth, 1));
            f.streams[f.count++] = (mx_prefetch_stream){(const char *)r->data, mx_min(step, MX_ALIGNMENT)};
        } else if (r->rows > 1 && tiles[i] > 1) {
            f.scattered[i] = *r;
            f.rows_per_tile[i] = mx_ceil_div(r->rows, tiles[i]);
        }
    }
    return f;
}

static inline mx_prefetch_stream mx_prefetch_for_tile(mx_prefetcher *f, int64_t depth) {
    for (int i = 0; i < 2; i++) {
        mx_prefetch *r = &f->scattered[i];
        for (int64_t row = 0; r->rows > 0 && row < f->rows_per_tile[i]; row++, r->rows--, r->data += r->ld)
            for (int64_t j = 0; j < r->columns; j += MX_LINE_FLOATS) __builtin_prefetch(r->data + j, 0, 2);
    }
    mx_prefetch_stream *s = &f->streams[f->turn];
    const mx_prefetch_stream own = *s;
    s->at += s->step * depth;
    f->turn = f->count == 2 && !f->turn;
    return own;
}

/* For kernels that take many terms at once. */
static inline void mx_prefetch_terms(mx_prefetch_stream *s, int64_t terms) {
    const char *end = s->at + s->step * terms;
    for (const char *line = s->at; line < end; line += MX_ALIGNMENT) __builtin_prefetch(line, 0, 2);
    s->at = end;
}
