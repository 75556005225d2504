#pragma once

enum { MX_ATTENTION_TILE = 64, MX_ATTENTION_TEAM = 16 }; /* See tiled.cu. */

/* Dropout takes 16 random bits for each weight. One block of the draw serves a key and this many queries. */
enum { MX_QUERIES_PER_BLOCK = 8 };

/* Heads side by side, in rows of a (batch, time, units) array. Strides count elements. */
typedef struct mx_plain_heads {
    void *data, *grad;
    int64_t row_stride;
    int32_t time, width;
} mx_plain_heads;

/* The same for keys and values, which have a dtype of their own and a head for each group. */
typedef struct mx_plain_shared_heads {
    void *data, *grad;
    int64_t row_stride;
    int32_t time, width;
} mx_plain_shared_heads;

/* A mask or a bias. */
typedef struct mx_plain_scores {
    const void *data;
    int64_t sample_stride, head_stride, query_stride, key_stride;
} mx_plain_scores;

/* See mx_attention. */
typedef struct mx_plain_attention {
    mx_plain_heads q, o;
    mx_plain_shared_heads k, v;
    mx_plain_scores mask, bias;
    void *log_sums, *rests;
    void *overlaps; /* For each query and head, the sum of o times its gradient. */
    const void *lengths;
    int32_t *found_lengths; /* Those of a mask of keys. */
    void *bias_grad;
    int64_t batch, heads, bias_matrices;
    int32_t group, behind, ahead;
    uint32_t least_kept;
    mx_gpu_draw draw;
    uint64_t *noted_draw; /* Where forward leaves it, or NULL. */
    double scale, dropout_factor;
    bool mends; /* Results are there already, and only the rows that are not finite are computed again. */
} mx_plain_attention;
