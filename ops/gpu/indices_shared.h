#pragma once

typedef struct mx_indices_arguments {
    const int64_t *indices;
    int64_t count, limit;
    mx_gpu_reporter reporter;
} mx_indices_arguments;
