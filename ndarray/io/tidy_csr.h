/* MXNet's own sums and products of csr matrices have their columns in any order, and unused room at the end. */
#pragma once

#include "ndarray/core/sparse.h"

/* Mends both in the parts that a file gave. Whatever else is wrong is left for mx_sparse_from_parts to name. */
mx_status mx_tidy_csr(const mx_sparse *parts);
