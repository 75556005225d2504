/* Factorisations with an orthogonal factor: LQ, and the eigenvectors of a symmetric matrix. */
#include "ops/core/axes.h"
#include "ops/linalg/lapack.h"
#include "ops/linalg/linalg.h"
#include "ops/linalg/matrix.h"
#include "ops/shape/reshape.h"

static mx_status gelqf_shape(const mx_shapes *s) {
    MX_TRY(mx_infer_same_shape_as_first(s));
    MX_TRY(mx_expect_rank_from(s, 0, 2));
    mx_shape l = s->in[0];
    if (!mx_shape_has_rank(&l)) return MX_OK;
    int64_t *sides = &l.dims[l.rank - 2];
    if (sides[1] != MX_UNKNOWN && sides[0] > sides[1])
        return mx_fail(MX_ERR_SHAPE, "expected no more rows than columns, got %s", MX_SHAPE_TEXT(&l));
    sides[1] = sides[0];
    return mx_expect_output(s, 1, l);
}

/* The QR factorisation of the transpose. The scratch starts with a factor for each reflection. */
static const char *factorise_lq(const mx_matrix_call *m) {
    const mx_matrix *q = &m->out[0], *l = &m->out[1];
    void *work = (char *)m->reals + (size_t)q->rows * mx_dtype_size(q->dtype);
    const int room = m->num_reals - q->rows;
    int info;
    mx_matrix_copy(q, &m->in[0]);
    MX_LAPACK(geqrf, q)(&q->columns, &q->rows, q->data, &q->columns, m->reals, work, &room, &info);
    for (int i = 0; i < l->rows; i++)
        for (int j = 0; j < l->columns; j++) mx_matrix_set(l, i, j, j <= i ? mx_matrix_get(q, i, j) : 0);
    MX_LAPACK(orgqr, q)(&q->columns, &q->rows, &q->rows, q->data, &q->columns, m->reals, work, &room, &info);
    return NULL;
}

/* inv(L') * (dQ + mirrored(L' * dL - dQ * Q') * Q). */
static void gelqf_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_linalg_attrs transposed = {.transpose = true, .lower = true, .alpha = 1};
    const mx_value q = g->out[0], l = g->out[1], dq = g->dy[0];
    const mx_value from_l = MX_APPLY(builder, linalg_trmm, &transposed, l, g->dy[1]);
    const mx_value middle = mx_b_mirrored(builder, SUB(from_l, mx_b_product(builder, dq, false, q, true, 1)));
    dx[0] = MX_APPLY(builder, linalg_trsm, &transposed, l, ADD(dq, mx_b_product(builder, middle, false, q, false, 1)));
}

MX_OP(linalg_gelqf) = {
    MX_LINALG(gelqf),
    .doc = "Q with orthonormal rows and a lower triangular L, where A = L * Q. The gradient needs A of full rank.",
    .outputs = {"output0", "output1"},
    .in_place = MX_AT(0),
    .infer_shape = gelqf_shape,
    MX_OF_EACH_MATRIX(.run = factorise_lq, .reals.linear = 1 + MX_LAPACK_BLOCK),
    .grad = gelqf_grad,
};

static mx_status syevd_shape(const mx_shapes *s) {
    MX_TRY(mx_infer_square_to_square(s));
    if (!mx_shape_has_rank(&s->in[0])) return MX_OK;
    return mx_expect_output(s, 1, mx_shape_without(&s->in[0], s->in[0].rank - 1));
}

static void make_largest_positive(const mx_matrix *u, int row) {
    double largest = 0;
    for (int j = 0; j < u->columns; j++)
        if (fabs(mx_matrix_get(u, row, j)) > fabs(largest)) largest = mx_matrix_get(u, row, j);
    for (int j = 0; j < u->columns && largest < 0; j++) mx_matrix_set(u, row, j, -mx_matrix_get(u, row, j));
}

static const char *find_eigenvectors(const mx_matrix_call *m) {
    const mx_matrix *u = &m->out[0], *values = &m->out[1];
    if (!mx_matrix_triangle_is_finite(&m->in[0], true)) { /* LAPACK would print. */
        mx_matrix_fill(u, NAN);
        mx_matrix_fill(values, NAN);
        return NULL;
    }
    int info;
    mx_matrix_copy(u, &m->in[0]);
    MX_LAPACK(syevd, u)
    ("V", mx_lapack_triangle(true), &u->rows, u->data, &u->rows, values->data, m->reals, &m->num_reals, m->ints,
     &m->num_ints, &info, 1, 1);
    for (int i = 0; i < u->rows; i++) make_largest_positive(u, i);
    return info ? "has eigenvalues that did not converge" : NULL;
}

/* U' * M * U. With X = dU * U', M is (X - X') / 2 over the gaps between eigenvalues, and has dL on its diagonal. Equal
 * eigenvalues give 0 there, which is right for whatever does not depend on the choice of their vectors. */
static void syevd_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_value u = g->out[0], x = mx_b_product(builder, g->dy[0], false, u, true, 0.5);
    const mx_value down = MX_APPLY(builder, expand_dims, &(mx_axis_attrs){-1}, g->out[1]);
    const mx_value across = MX_APPLY(builder, expand_dims, &(mx_axis_attrs){-2}, g->out[1]);
    const mx_value turning = PAIR(div_or_zero, SUB(x, mx_b_transposed(builder, x)), SUB(down, across));
    const mx_value middle = ADD(turning, OF(linalg_makediag, g->dy[1]));
    dx[0] = mx_b_product(builder, u, true, mx_b_product(builder, middle, false, u, false, 1), false, 1);
}

MX_OP(linalg_syevd) = {
    .name = "_linalg_syevd",
    .family = "linalg",
    .autocast = MX_AUTOCAST_FLOAT32,
    .doc = "The eigenvectors of a symmetric matrix, as rows, and its eigenvalues, rising. The gradient is symmetric.",
    .outputs = {"output0", "output1"},
    .in_place = MX_AT(0),
    .infer_shape = syevd_shape,
    MX_OF_EACH_MATRIX(.run = find_eigenvectors, .reals = {1, 6 + MX_LAPACK_BLOCK, 2}, .ints = {3, 5, 0}),
    .grad = syevd_grad,
};
