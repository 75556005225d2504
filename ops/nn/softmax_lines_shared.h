#pragma once

#include "ops/gpu/teams_shared.h"

typedef struct mx_softmax_arguments {
    void *out, *losses;
    const void *in, *dy, *weights, *labels;
    const int64_t *lengths;
    int64_t length, inner;
    mx_grouping lines;
    double scale;
    bool is_log, takes_vectors;
    mx_gpu_reporter reporter;
} mx_softmax_arguments;
