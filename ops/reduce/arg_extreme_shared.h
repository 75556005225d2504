#pragma once

#include "ops/gpu/teams_shared.h"

typedef struct mx_search_arguments {
    const void *in;
    int64_t *positions;
    int64_t length, inner;
    mx_grouping lines;
    bool seeks_least;
} mx_search_arguments;
