/* Factorisations with an orthogonal factor: LQ, and the rest of a complete QR. */
#include "ops/linalg/lapack.h"
#include "ops/linalg/linalg.h"
#include "ops/linalg/matrix.h"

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

static mx_status complement_shape(const mx_shapes *s) {
    MX_TRY(mx_expect_rank_from(s, 0, 2));
    mx_shape y = s->in[0];
    if (!mx_shape_is_known(&y)) return MX_OK;
    y.dims[y.rank - 1] = y.dims[y.rank - 2] - y.dims[y.rank - 1];
    if (y.dims[y.rank - 1] >= 0) return mx_expect_output(s, 0, y);
    return mx_fail(MX_ERR_SHAPE, "expected no more columns than rows, got %s", MX_SHAPE_TEXT(&s->in[0]));
}

/* The last columns of Q in the complete QR factorisation. */
static const char *find_complement(const mx_matrix_call *given) {
    mx_matrix_call m = *given;
    const int rows = m.in[0].rows, columns = m.in[0].columns;
    const mx_matrix q = mx_matrix_take(&m, columns, rows), rest = mx_matrix_take(&m, rows - columns, rows);
    const mx_matrix factors = mx_matrix_take(&m, 1, rows);
    int info;
    mx_matrix_transpose(&q, &m.in[0]);
    mx_matrix_fill(&rest, 0);
    if (columns) MX_LAPACK(geqrf, &q)(&rows, &columns, q.data, &rows, factors.data, m.reals, &m.num_reals, &info);
    MX_LAPACK(orgqr, &q)(&rows, &rows, &columns, q.data, &rows, factors.data, m.reals, &m.num_reals, &info);
    mx_matrix_transpose(&m.out[0], &rest);
    return NULL;
}

/* -Y * dY' * pinv(A)'. The columns of Y turn no more than they must to stay orthogonal to A. */
static void complement_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_value coefficients = DOT(OF(pinv_scalar_rcond, g->in[0]), g->dy[0]);
    dx[0] = mx_b_product(builder, g->out[0], false, coefficients, true, -1);
}

MX_OP(linalg_complement) = {
    MX_LINALG(complement),
    .doc = "Orthonormal columns that span what the independent columns of A do not. The gradient is right for whatever "
           "depends only on that span.",
    .extension = true,
    .infer_shape = complement_shape,
    MX_OF_EACH_MATRIX(.run = find_complement, .reals = {0, 1 + MX_LAPACK_BLOCK, 1}),
    .grad = complement_grad,
};
