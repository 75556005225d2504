/* LibSVM's text format, plain or gzipped. docs/sparse.md says what is accepted. */
#pragma once

#include "ndarray/core/array.h"

/* The caller owns these. There is a label for each row; the last two are NULL unless some line has one. */
typedef struct mx_libsvm {
    mx_ndarray *data, *labels, *weights, *queries;
} mx_libsvm;

typedef struct mx_libsvm_options {
    int64_t width; /* MX_UNKNOWN leaves room for the largest index. */
    mx_dtype dtype;
    bool is_dtype_requested; /* As for mx_cell_store. */
    bool is_weighted;        /* Settles that a first word such as 2:1 is label:weight, and not a feature. */
    const char *encoding;    /* As for mx_read_text. */
} mx_libsvm_options;

/* On failure nothing is left in `out`. */
mx_status mx_libsvm_load(const char *path, const mx_libsvm_options *options, mx_libsvm *out);
