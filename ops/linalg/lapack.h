/* The routines of LAPACK that we call. OpenBLAS holds them, but has no header for most.
 *
 * They take columns as adjacent, and so see the transpose of an mx_matrix. Each letter argument is matched by a length
 * after all the others. None may be given an empty matrix, about which it would print. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define MX_DECLARE_LAPACK(name, ...) void s##name##_(__VA_ARGS__), d##name##_(__VA_ARGS__)

MX_DECLARE_LAPACK(potrf, const char *uplo, const int *n, void *a, const int *lda, int *info, size_t);
MX_DECLARE_LAPACK(potri, const char *uplo, const int *n, void *a, const int *lda, int *info, size_t);
MX_DECLARE_LAPACK(getrf, const int *m, const int *n, void *a, const int *lda, int *pivots, int *info);
MX_DECLARE_LAPACK(getri, const int *n, void *a, const int *lda, const int *pivots, void *work, const int *lwork,
                  int *info);
MX_DECLARE_LAPACK(geqrf, const int *m, const int *n, void *a, const int *lda, void *tau, void *work, const int *lwork,
                  int *info);
MX_DECLARE_LAPACK(orgqr, const int *m, const int *n, const int *k, void *a, const int *lda, const void *tau, void *work,
                  const int *lwork, int *info);
MX_DECLARE_LAPACK(syevd, const char *job, const char *uplo, const int *n, void *a, const int *lda, void *values,
                  void *work, const int *lwork, int *iwork, const int *liwork, int *info, size_t, size_t);

/* The routine for a matrix's dtype. */
#define MX_LAPACK(name, matrix) ((matrix)->dtype == MX_FLOAT32 ? s##name##_ : d##name##_)

/* Scratch for each row, with which the blocked routines run at full speed. */
enum { MX_LAPACK_BLOCK = 64 };

static inline const char *mx_lapack_triangle(bool lower) { return lower ? "U" : "L"; }
