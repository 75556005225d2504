#pragma once

/* `to` has `rows` rows of `width` values. With ids, they are chosen from `table_rows`. */
typedef struct mx_decode_arguments {
    void *to;
    const uint8_t *blocks;
    const int64_t *ids;
    int64_t rows, width, table_rows;
    mx_gpu_reporter reporter;
} mx_decode_arguments;

/* y = x * weight' + bias, where x is rows x depth and y is rows x columns. The bias may be NULL. */
typedef struct mx_few_rows_arguments {
    void *y;
    const void *x, *bias;
    const uint8_t *blocks;
    int64_t rows, columns, depth;
} mx_few_rows_arguments;

enum { MX_GPU_FEW_ROWS = 4 };
