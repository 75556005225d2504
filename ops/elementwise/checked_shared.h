#pragma once

/* The values that labels, indices, lengths or masks may have. NaN is within any bounds, and is not whole. */
typedef struct mx_bounds {
    double least, most;
    bool is_whole;
} mx_bounds;

typedef struct mx_bounds_arguments {
    const void *values;
    int64_t count;
    mx_bounds bounds;
    mx_gpu_reporter reporter;
} mx_bounds_arguments;
