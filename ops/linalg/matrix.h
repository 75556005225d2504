/* Kernels that work on one matrix of a stack at a time. */
#pragma once

#include "ops/core/batching.h"
#include "ops/core/op.h"

/* Row-major, of float32 or float64. An operand with a vector or a number for each matrix is one row. */
typedef struct mx_matrix {
    void *data;
    mx_dtype dtype;
    int rows, columns; /* As LAPACK counts. */
} mx_matrix;

typedef struct mx_matrix_call {
    const void *attrs;
    mx_matrix in[2], out[4]; /* Those that the operator lacks are zeroed. */
    void *reals;             /* Scratch, of the matrices' dtype. */
    int num_reals;           /* What LAPACK calls lwork. */
    int *ints;
    int num_ints;
} mx_matrix_call;

/* Of the matrices of input 0; and the elements that the last input has for each. As doubles, no count overflows. */
typedef struct mx_matrix_sizes {
    double rows, columns, last;
} mx_matrix_sizes;

typedef struct mx_matrix_room {
    double reals, ints;
} mx_matrix_room;

/* An operator's variant. Its scratch is counted from the n rows of input 0: constant + linear * n + square * n * n. */
typedef struct mx_matrix_routine {
    /* Gives NULL, or what is wrong with input 0, such as "is singular". It may run on any thread. */
    const char *(*run)(const mx_matrix_call *m);
    struct mx_matrix_scratch {
        int constant, linear, square;
    } reals, ints;
    mx_matrix_room (*room)(const mx_matrix_sizes *a); /* In their place, where n is not enough to go by. */
} mx_matrix_routine;

size_t mx_matrix_workspace(const mx_call *call);
mx_status mx_matrix_cpu(const mx_call *call);

#define MX_MATRIX_KERNEL(...)                                                                   \
    .infer_dtype = mx_infer_same_float, .workspace = mx_matrix_workspace, .cpu = mx_matrix_cpu, \
    .variant = (&(const mx_matrix_routine){__VA_ARGS__})
#define MX_OF_EACH_MATRIX(...) .inputs = {"A"}, .batch = mx_batch_stacked, MX_MATRIX_KERNEL(__VA_ARGS__)

static inline double mx_matrix_get(const mx_matrix *a, int64_t row, int64_t column) {
    const int64_t at = row * a->columns + column;
    return a->dtype == MX_FLOAT32 ? ((const float *)a->data)[at] : ((const double *)a->data)[at];
}

static inline void mx_matrix_set(const mx_matrix *a, int64_t row, int64_t column, double value) {
    const int64_t at = row * a->columns + column;
    if (a->dtype == MX_FLOAT32)
        ((float *)a->data)[at] = (float)value;
    else
        ((double *)a->data)[at] = value;
}

void mx_matrix_copy(const mx_matrix *to, const mx_matrix *from); /* They may be one matrix. */
void mx_matrix_transpose(const mx_matrix *to, const mx_matrix *from);
void mx_matrix_fill(const mx_matrix *a, double value);

/* Makes a matrix of the front of the scratch, and leaves the rest in `m`. */
mx_matrix mx_matrix_take(mx_matrix_call *m, int rows, int columns);

/* If input 0 is not finite, fills the outputs with NaN and gives true. LAPACK might print, drop a NaN or never return.
 */
bool mx_matrix_spreads_nan(const mx_matrix_call *m);

/* These take square matrices. The first zeros the other triangle, and the second copies this one over it. */
void mx_matrix_keep_triangle(const mx_matrix *a, bool lower);
void mx_matrix_mirror(const mx_matrix *a, bool lower);
bool mx_matrix_has_zero_on_diagonal(const mx_matrix *a);
bool mx_matrix_triangle_is_finite(const mx_matrix *a, bool lower);
