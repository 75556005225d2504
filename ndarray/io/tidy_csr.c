#include "ndarray/io/formats.h"

#include <stdlib.h>
#include <string.h>

#include "ndarray/base/alloc.h"

typedef struct element {
    int64_t column;
    uint64_t bits;
} element;

static int compare_columns(const void *a, const void *b) {
    const int64_t first = ((const element *)a)->column, second = ((const element *)b)->column;
    return (first > second) - (first < second);
}

static mx_status sort_row(const mx_sparse *parts, int64_t begin, int64_t count) {
    const size_t size = mx_dtype_size(parts->values->dtype);
    int64_t *columns = (int64_t *)mx_part_data(parts->indices) + begin, ordered = 1;
    char *values = (char *)mx_part_data(parts->values) + begin * size;
    while (ordered < count && columns[ordered - 1] < columns[ordered]) ordered++;
    if (ordered >= count) return MX_OK;
    element *row = mx_alloc_zeroed((size_t)count, sizeof *row);
    if (!row) return MX_ERR_MEMORY;
    for (int64_t i = 0; i < count; i++) {
        row[i].column = columns[i];
        memcpy(&row[i].bits, values + i * size, size);
    }
    qsort(row, (size_t)count, sizeof *row, compare_columns);
    for (int64_t i = 0; i < count; i++) {
        columns[i] = row[i].column;
        memcpy(values + i * size, &row[i].bits, size);
    }
    mx_free(row);
    return MX_OK;
}

mx_status mx_tidy_csr(const mx_sparse *parts) {
    const int64_t *starts = mx_part_data(parts->starts), rows = mx_ndarray_size(parts->starts) - 1;
    if (parts->starts->dtype != MX_INT64 || parts->indices->dtype != MX_INT64 || rows < 0 || starts[0] != 0)
        return MX_OK;
    for (int64_t row = 0; row < rows; row++) {
        if (starts[row + 1] < starts[row] || starts[row + 1] > mx_ndarray_size(parts->indices)) return MX_OK;
        MX_TRY(sort_row(parts, starts[row], starts[row + 1] - starts[row]));
    }
    parts->values->shape = parts->indices->shape = MX_SHAPE(starts[rows]);
    return MX_OK;
}
