/* A matrix within a larger array, for kernels that steer products without knowing the element type. */
#pragma once

#include "ops/core/op.h"

/* Rows that start `ld` elements apart. A tensor that nobody wants has no data, and neither has any part of it. */
typedef struct mx_rows {
    char *data;
    int64_t ld;
    mx_dtype dtype;
} mx_rows;

static inline void *mx_element(const mx_tensor *tensor, int64_t offset) {
    return mx_offset(tensor->data, tensor->dtype, offset);
}

static inline mx_rows mx_rows_in(const mx_tensor *tensor, int64_t offset, int64_t ld) {
    return (mx_rows){mx_element(tensor, offset), ld, tensor->dtype};
}

static inline mx_rows mx_rows_from(mx_rows rows, int64_t row, int64_t column) {
    if (rows.data) rows.data += (row * rows.ld + column) * mx_dtype_size(rows.dtype);
    return rows;
}

static inline mx_rows mx_rows_carve(mx_carver *carver, int64_t count, int64_t ld, mx_dtype dtype) {
    return (mx_rows){mx_carve(carver, count * ld, mx_dtype_size(dtype)), ld, dtype};
}

/* These take the sizes of `from`, and run on the calling thread. A copy converts the dtype, does nothing if `to` has
 * no data, and writes zeros if `from` has none. */
void mx_rows_copy(mx_rows to, mx_rows from, int64_t count, int64_t columns);
void mx_rows_transpose(mx_rows to, mx_rows from, int64_t count, int64_t columns);

/* `from` in the dtype of `room`: where it lies, or converted into adjacent rows there. */
mx_rows mx_rows_as(mx_rows room, mx_rows from, int64_t count, int64_t columns);
