#pragma once

/* `cache` is (batch, room, width), and `steps` (batch, count, width). */
typedef struct mx_cache_arguments {
    void *cache;
    const void *steps;
    const void *lengths; /* In any dtype. */
    int64_t *new_lengths;
    int64_t batch, room, count, width;
    mx_gpu_reporter reporter;
} mx_cache_arguments;
