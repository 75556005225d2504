/* Calling LAPACK on an mx_matrix, of which it sees the transpose. blas.h declares the routines. */
#pragma once

#include "ops/cpu/blas.h"

/* The routine for a matrix's dtype. */
#define MX_LAPACK(name, matrix) ((matrix)->dtype == MX_FLOAT32 ? mx_blas.s##name : mx_blas.d##name)

/* Scratch for each row, with which the blocked routines run at full speed. */
enum { MX_LAPACK_BLOCK = 64 };

static inline const char *mx_lapack_triangle(bool lower) { return lower ? "U" : "L"; }
