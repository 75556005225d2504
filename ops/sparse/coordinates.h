#pragma once

#include "ndarray/core/sparse.h"

/* A csr matrix from untrusted lists of values, rows and columns, in any order. Values at one place are added up. */
mx_status mx_csr_from_coordinates(const mx_shape *shape, const mx_ndarray *values, const mx_ndarray *rows,
                                  const mx_ndarray *columns, mx_context ctx, mx_ndarray **out);
