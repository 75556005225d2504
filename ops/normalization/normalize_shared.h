#pragma once

#include "ops/gpu/teams_shared.h"

typedef enum mx_norm_spread { MX_VARIANCE, MX_STD, MX_INVERSE_STD } mx_norm_spread; /* The last two include eps. */

/* Sets are stored as (batches, outer, channels, inner), and lines as (outer, channels, inner). */
typedef struct mx_norm_arguments {
    const void *x, *dy, *gamma, *beta; /* dy is NULL going forward. */
    void *out, *mean, *spread, *dgamma, *dbeta;
    void *running_mean, *running_variance; /* NULL if they are neither read nor updated. */
    void *sums, *products;                 /* For each set or position on a line, one for each of `parts`. */
    void *slope, *offset;                  /* For each set. */
    int64_t batches, outer, channels, inner, parts;
    mx_tiling tiling;
    mx_grouping grouping;
    double eps, momentum;
    mx_norm_spread kind;
    bool has_relu, fixes_gamma, is_frozen;
} mx_norm_arguments;
