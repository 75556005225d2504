/* LibSVM's text format, plain or gzipped. docs/sparse.md says what is accepted. */
#pragma once

#include "ndarray/core/array.h"

/* The caller owns these. There is a label for each row; the last two are NULL unless some line has one. */
typedef struct mx_libsvm {
    mx_ndarray *data, *labels, *weights, *queries;
} mx_libsvm;

/* A `width` of MX_UNKNOWN leaves room for the largest index. On failure nothing is left in `out`. */
mx_status mx_libsvm_load(const char *path, int64_t width, mx_dtype dtype, mx_libsvm *out);
