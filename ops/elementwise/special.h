/* The gamma function and its relatives, for densities and samplers to build on. */
#pragma once

#include "ops/core/op.h"

/* log |gamma(x)|. Unlike lgamma, it writes to no global. */
double mx_log_gamma(double x);

/* The derivatives of gammaln. With NULL for attributes, the first: the digamma function. */
extern const mx_op mx_op_polygamma;
