#include "ndarray/core/tensor.h"

#include <string.h>

#include "ndarray/base/cpu.h"

enum { TILE = 32 };

typedef void converter(void *to, mx_dtype to_dtype, const void *from, mx_dtype from_dtype, int64_t count);

typedef struct transfer {
    converter *convert;
    char *to;
    const char *from;
    mx_dtype to_dtype, from_dtype;
    int64_t rows, columns; /* Of each source matrix, when transposing. */
} transfer;

static void transfer_range(const void *context, int64_t begin, int64_t end) {
    const transfer *t = context;
    t->convert(t->to + begin * mx_dtype_size(t->to_dtype), t->to_dtype, t->from + begin * mx_dtype_size(t->from_dtype),
               t->from_dtype, end - begin);
}

typedef uint32_t quad __attribute__((vector_size(16), aligned(4), may_alias));

static void transpose_quads(uint32_t *to, int64_t to_stride, const uint32_t *from, int64_t from_stride) {
    const quad a = *(const quad *)from, b = *(const quad *)(from + from_stride);
    const quad c = *(const quad *)(from + 2 * from_stride), d = *(const quad *)(from + 3 * from_stride);
    const quad ab_low = __builtin_shufflevector(a, b, 0, 4, 1, 5), ab_high = __builtin_shufflevector(a, b, 2, 6, 3, 7);
    const quad cd_low = __builtin_shufflevector(c, d, 0, 4, 1, 5), cd_high = __builtin_shufflevector(c, d, 2, 6, 3, 7);
    *(quad *)to = __builtin_shufflevector(ab_low, cd_low, 0, 1, 4, 5);
    *(quad *)(to + to_stride) = __builtin_shufflevector(ab_low, cd_low, 2, 3, 6, 7);
    *(quad *)(to + 2 * to_stride) = __builtin_shufflevector(ab_high, cd_high, 0, 1, 4, 5);
    *(quad *)(to + 3 * to_stride) = __builtin_shufflevector(ab_high, cd_high, 2, 3, 6, 7);
}

/* Inlined with a constant `size`, so that each memcpy is one move. Strides count elements. */
static inline __attribute__((always_inline)) void transpose_sized(char *to, int64_t to_stride, const char *from,
                                                                  int64_t from_stride, int64_t rows, int64_t columns,
                                                                  size_t size) {
    const int64_t quad_rows = size == 4 ? rows & ~3 : 0, quad_columns = columns & ~3;
    for (int64_t c = 0; c < quad_columns; c += 4)
        for (int64_t r = 0; r < quad_rows; r += 4)
            transpose_quads((uint32_t *)to + c * to_stride + r, to_stride, (const uint32_t *)from + r * from_stride + c,
                            from_stride);
    for (int64_t r = 0; r < rows; r++)
        for (int64_t c = r < quad_rows ? quad_columns : 0; c < columns; c++)
            memcpy(to + (c * to_stride + r) * size, from + (r * from_stride + c) * size, size);
}

void mx_transpose_tile(void *to, int64_t to_stride, const void *from, int64_t from_stride, int64_t rows,
                       int64_t columns, size_t size) {
    switch (size) {
    case 1: transpose_sized(to, to_stride, from, from_stride, rows, columns, 1); break;
    case 2: transpose_sized(to, to_stride, from, from_stride, rows, columns, 2); break;
    case 4: transpose_sized(to, to_stride, from, from_stride, rows, columns, 4); break;
    default: transpose_sized(to, to_stride, from, from_stride, rows, columns, 8); break;
    }
}

static void transpose_tiles(const void *context, int64_t begin, int64_t end) {
    const transfer *t = context;
    const size_t to_size = mx_dtype_size(t->to_dtype), from_size = mx_dtype_size(t->from_dtype);
    const int64_t down = mx_ceil_div(t->rows, TILE), across = mx_ceil_div(t->columns, TILE);
    for (int64_t tile = begin; tile < end; tile++) {
        const int64_t matrix = tile / (down * across) * t->rows * t->columns;
        const int64_t row = tile % down * TILE, column = tile / down % across * TILE;
        const int64_t rows = mx_min(TILE, t->rows - row), columns = mx_min(TILE, t->columns - column);
        const char *from = t->from + (matrix + row * t->columns + column) * from_size;
        char *to = t->to + (matrix + column * t->rows + row) * to_size;
        if (t->convert == mx_convert && t->to_dtype == t->from_dtype) {
            mx_transpose_tile(to, t->rows, from, t->columns, rows, columns, from_size);
            continue;
        }
        _Alignas(double) char transposed[sizeof(double) * TILE * TILE];
        mx_transpose_tile(transposed, TILE, from, t->columns, rows, columns, from_size);
        for (int64_t c = 0; c < columns; c++)
            t->convert(to + c * t->rows * to_size, t->to_dtype, transposed + c * TILE * from_size, t->from_dtype, rows);
    }
}

static void transpose_all(const transfer *t, int64_t batches) {
    const int64_t tiles = batches * mx_ceil_div(t->rows, TILE) * mx_ceil_div(t->columns, TILE);
    mx_parallel_ranges(tiles, mx_min(TILE, t->rows) * mx_min(TILE, t->columns), 1, transpose_tiles, t);
}

void mx_transpose(void *to, const void *from, int64_t batches, int64_t rows, int64_t columns, mx_dtype dtype) {
    transpose_all(&(transfer){mx_convert, to, from, dtype, dtype, rows, columns}, batches);
}

static void transfer_tensor(converter *convert, const mx_tensor *to, const mx_tensor *from) {
    transfer t = {
        .convert = convert, .to = to->data, .from = from->data, .to_dtype = to->dtype, .from_dtype = from->dtype};
    const mx_shape *shape = to->layout == MX_CHANNELS_LAST ? &to->shape : &from->shape;
    if (to->layout == from->layout || !mx_layout_matters(shape)) {
        mx_parallel_ranges(mx_tensor_size(to), 1, 64, transfer_range, &t);
        return;
    }
    const int64_t channels = shape->dims[1], pixels = shape->dims[2] * shape->dims[3];
    t.rows = from->layout == MX_PLAIN ? channels : pixels;
    t.columns = from->layout == MX_PLAIN ? pixels : channels;
    transpose_all(&t, shape->dims[0]);
}

void mx_tensor_assign(const mx_tensor *to, const mx_tensor *from) {
    if (to->data != from->data || to->dtype != from->dtype) transfer_tensor(mx_convert, to, from);
}

void mx_tensor_accumulate(const mx_tensor *to, const mx_tensor *from) { transfer_tensor(mx_accumulate, to, from); }

typedef struct filling {
    char *to;
    size_t size;
    char pattern[256]; /* The element, repeated. */
} filling;

static void fill_range(const void *context, int64_t begin, int64_t end) {
    const filling *f = context;
    char *at = f->to + begin * f->size;
    size_t left = (size_t)(end - begin) * f->size;
    for (; left >= sizeof f->pattern; left -= sizeof f->pattern, at += sizeof f->pattern)
        memcpy(at, f->pattern, sizeof f->pattern);
    memcpy(at, f->pattern, left);
}

void mx_tensor_fill(const mx_tensor *to, double value) {
    _Alignas(double) filling f = {.to = to->data, .size = mx_dtype_size(to->dtype)};
    mx_convert(f.pattern, to->dtype, &value, MX_FLOAT64, 1);
    for (size_t filled = f.size; filled < sizeof f.pattern; filled *= 2) memcpy(f.pattern + filled, f.pattern, filled);
    mx_parallel_ranges(mx_tensor_size(to), 1, 64, fill_range, &f);
}
