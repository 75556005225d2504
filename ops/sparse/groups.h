/* Positions in a list of keys, gathered by key. */
#pragma once

#include "ops/sparse/kernel.h"

typedef struct mx_groups {
    int64_t count;
    int64_t *keys;   /* Ascending. */
    int64_t *starts; /* Of each group in `members`, and last their number. */
    int64_t *members;
} mx_groups;

/* The keys are in [0, bound). The time is linear in `count`, and members stay in order. */
mx_status mx_group_by_key(mx_spares *spares, const int64_t *keys, int64_t count, int64_t bound, mx_groups *groups);
