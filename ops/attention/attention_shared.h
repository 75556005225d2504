#pragma once

enum { MX_ATTENTION_TILE = 64, MX_ATTENTION_TEAM = 16 }; /* See tiled.cu. */

/* Heads side by side, in rows of a (batch, time, units) array. Strides count elements. */
typedef struct mx_plain_heads {
    void *data, *grad;
    int64_t time, row_stride, width;
} mx_plain_heads;

typedef struct mx_plain_attention {
    mx_plain_heads q, k, v, o;
    void *log_sums, *overlaps; /* For each query and head; the second holds the sum of o times its gradient. */
    const void *mask, *lengths;
    int64_t mask_batch_stride, mask_row_stride;
    int64_t batch, heads;
    double scale;
    bool causal;
    bool mends; /* Results are there already, and only the rows that are not finite are computed again. */
} mx_plain_attention;
