/* Single numbers from distributions whose methods take an unknown number of random bits. */
#pragma once

#include "ndarray/base/random.h"

/* One element's own endless stream, so that it depends on no other element and on no thread. */
typedef struct mx_source {
    mx_draw draw;
    uint64_t element;
    philox4x32_ctr_t block;
    bool has_spare; /* Half of the block is still unused. */
} mx_source;

/* A distribution takes one or two parameters. `draw` is given only those that `accepts` has passed. */
typedef struct mx_distribution {
    double (*draw)(mx_source *source, double a, double b);
    bool (*accepts)(double a, double b);
    const char *expected; /* What it accepts, in words. */
} mx_distribution;

extern const mx_distribution mx_distribution_uniform, mx_distribution_normal, mx_distribution_exponential;
extern const mx_distribution mx_distribution_gamma, mx_distribution_poisson, mx_distribution_negative_binomial;
extern const mx_distribution mx_distribution_generalized_negative_binomial;
