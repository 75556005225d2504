/* Single numbers from distributions whose methods take an unknown number of random bits. */
#pragma once

#include "ops/core/op.h"

enum { MX_VARIATE_COST = 64 };

/* One element's own endless stream, so that it depends on no other element and on no thread. */
typedef struct mx_source {
    mx_draw draw;
    uint64_t element;
    philox4x32_ctr_t block;
    bool has_spare; /* Half of the block is still unused. */
} mx_source;

double mx_draw_unit(mx_source *s);      /* In [0, 1). */
double mx_draw_open_unit(mx_source *s); /* In (0, 1). */
double mx_draw_normal(mx_source *s);
double mx_draw_gamma(mx_source *s, double shape);
double mx_draw_binomial(mx_source *s, double trials, double p);

/* (shape, draw, digamma(shape + 1)), of one shape: the derivative of a result of mx_draw_gamma. */
extern const mx_op mx_op_gamma_slope;

/* A distribution takes one or two parameters. `draw` is given only those that `accepts` has passed. */
typedef struct mx_distribution {
    double (*draw)(mx_source *source, double a, double b);
    bool (*accepts)(double a, double b);
    const char *expected; /* What it accepts, in words. */
} mx_distribution;

extern const mx_distribution mx_distribution_uniform, mx_distribution_normal, mx_distribution_exponential;
extern const mx_distribution mx_distribution_gamma, mx_distribution_poisson, mx_distribution_negative_binomial;
extern const mx_distribution mx_distribution_generalized_negative_binomial, mx_distribution_binomial;
