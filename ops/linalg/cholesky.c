/* Cholesky factors. The rules are written for a lower factor L; an upper one is its transpose. */
#include <math.h>

#include "ops/linalg/lapack.h"
#include "ops/linalg/linalg.h"
#include "ops/linalg/matrix.h"

static const mx_attr cholesky_schema[] = {{MX_LOWER_FIELD}, {0}};

static bool is_lower(const void *attrs) { return ((const mx_linalg_attrs *)attrs)->lower; }

static const char *factorise(const mx_matrix_call *m) {
    const mx_matrix *y = &m->out[0];
    int info;
    mx_matrix_copy(y, &m->in[0]);
    MX_LAPACK(potrf, y)(mx_lapack_triangle(is_lower(m->attrs)), &y->rows, y->data, &y->rows, &info, 1);
    mx_matrix_keep_triangle(y, is_lower(m->attrs));
    return info ? "is not positive definite" : NULL;
}

static const char *invert_product(const mx_matrix_call *m) {
    const mx_matrix *y = &m->out[0];
    if (!mx_matrix_triangle_is_finite(&m->in[0], is_lower(m->attrs))) { /* OpenBLAS may scale by NaN as by zero. */
        mx_matrix_fill(y, NAN);
        return NULL;
    }
    int info;
    mx_matrix_copy(y, &m->in[0]);
    MX_LAPACK(potri, y)(mx_lapack_triangle(is_lower(m->attrs)), &y->rows, y->data, &y->rows, &info, 1);
    mx_matrix_mirror(y, is_lower(m->attrs));
    return info ? "is singular: its diagonal holds a zero" : NULL;
}

/* The attributes of a product with L, or with its transpose. */
static mx_linalg_attrs with_factor(const mx_grad *g, bool transpose, bool rightside, double alpha) {
    return (mx_linalg_attrs){transpose == is_lower(g->attrs), rightside, is_lower(g->attrs), alpha, 0};
}

static mx_value as_lower(mx_builder *builder, const mx_grad *g, mx_value a) {
    return is_lower(g->attrs) ? a : mx_b_transposed(builder, a);
}

/* inv(L') * mirrored(L' * dL) * inv(L) / 2. */
static void potrf_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_linalg_attrs left = with_factor(g, true, false, 1), right = with_factor(g, false, true, 0.5);
    const mx_value factor = g->out[0], dy = as_lower(builder, g, g->dy[0]);
    const mx_value middle = mx_b_mirrored(builder, MX_APPLY(builder, linalg_trmm, &left, factor, dy));
    dx[0] = MX_APPLY(builder, linalg_trsm, &right, factor, MX_APPLY(builder, linalg_trsm, &left, factor, middle));
}

/* The lower triangle of -Y * (dY + dY') * inv(L'). */
static void potri_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_linalg_attrs right = with_factor(g, true, true, -1);
    const mx_value left = mx_b_product(builder, g->out[0], false, mx_b_plus_transposed(builder, g->dy[0]), false, 1);
    const mx_value whole = MX_APPLY(builder, linalg_trsm, &right, g->in[0], left);
    dx[0] = as_lower(builder, g, mx_b_triangle(builder, whole, true, 1));
}

#define CHOLESKY \
    MX_SCHEMA(mx_linalg_attrs, cholesky_schema), .in_place = MX_AT(0), .infer_shape = mx_infer_square_to_square

MX_OP(linalg_potrf) = {
    MX_LINALG(potrf),
    .doc = "The Cholesky factor of a symmetric matrix, which must be positive definite. The gradient is symmetric.",
    CHOLESKY,
    MX_OF_EACH_MATRIX(.run = factorise),
    .grad = potrf_grad,
};

MX_OP(linalg_potri) = {
    MX_LINALG(potri),
    .doc = "The inverse of the matrix whose Cholesky factor is A, where only one triangle of A is read.",
    CHOLESKY,
    MX_OF_EACH_MATRIX(.run = invert_product),
    .grad = potri_grad,
};
