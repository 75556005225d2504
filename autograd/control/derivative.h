/* The derivative operator of ops/core/derivative.h. */
#pragma once

#include "ops/core/derivative.h"

extern const mx_op mx_op_derivative;

/* Whether the kernel may run other operators. It then allocates and waits as it goes, so a GPU cannot capture it. */
static inline bool mx_op_runs_graphs(const mx_op *op) { return op->dynamic || op == &mx_op_derivative; }
