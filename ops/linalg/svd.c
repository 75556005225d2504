/* The singular value decomposition, and the pseudo-inverse that it gives. */
#include <math.h>

#include "ops/core/axes.h"
#include "ops/core/recipe.h"
#include "ops/linalg/lapack.h"
#include "ops/linalg/linalg.h"
#include "ops/linalg/matrix.h"

#define NOT_CONVERGED "has singular values that did not converge"

static mx_status svd_shape(const mx_shapes *s) {
    MX_TRY(mx_expect_rank_from(s, 0, 2));
    mx_shape u = s->in[0], vt = u;
    if (!mx_shape_has_rank(&u)) return MX_OK;
    u.dims[u.rank - 1] = vt.dims[u.rank - 2] = mx_min(u.dims[u.rank - 2], u.dims[u.rank - 1]);
    MX_TRY(mx_expect_output(s, s->num_out / 2, mx_shape_without(&u, u.rank - 2)));
    if (s->num_out == 1) return MX_OK;
    MX_TRY(mx_expect_output(s, 0, u));
    return mx_expect_output(s, 2, vt);
}

static mx_matrix_room values_room(const mx_matrix_sizes *a) {
    const double k = fmin(a->rows, a->columns);
    return (mx_matrix_room){a->rows * a->columns + (a->rows + a->columns) * MX_LAPACK_BLOCK + 11 * k, 8 * k};
}

static mx_matrix_room vectors_room(const mx_matrix_sizes *a) {
    const double k = fmin(a->rows, a->columns);
    const mx_matrix_room room = values_room(a);
    return (mx_matrix_room){room.reals + k * (a->rows + a->columns + 4 * k), room.ints};
}

/* In the scratch. LAPACK is given the matrix itself and not its transpose, so that the signs are NumPy's. */
typedef struct factors {
    mx_matrix u_transposed, values, v;
    bool has_converged;
} factors;

static factors factorise(mx_matrix_call m, bool wants_vectors) {
    const int rows = m.in[0].rows, columns = m.in[0].columns, k = (int)mx_min(rows, columns);
    const mx_matrix a = mx_matrix_take(&m, columns, rows);
    factors f = {.values = mx_matrix_take(&m, 1, k)};
    f.u_transposed = mx_matrix_take(&m, wants_vectors ? k : 0, rows);
    f.v = mx_matrix_take(&m, columns, wants_vectors ? k : 0);
    int info;
    mx_matrix_transpose(&a, &m.in[0]);
    MX_LAPACK(gesdd, &a)
    (wants_vectors ? "S" : "N", &rows, &columns, a.data, &rows, f.values.data, f.u_transposed.data, &rows, f.v.data, &k,
     m.reals, &m.num_reals, m.ints, &info, 1);
    f.has_converged = info == 0;
    return f;
}

static const char *find_singular_values(const mx_matrix_call *m) {
    if (mx_matrix_spreads_nan(m)) return NULL;
    const factors f = factorise(*m, false);
    mx_matrix_copy(&m->out[0], &f.values);
    return f.has_converged ? NULL : NOT_CONVERGED;
}

static const char *find_singular_vectors(const mx_matrix_call *m) {
    if (mx_matrix_spreads_nan(m)) return NULL;
    const factors f = factorise(*m, true);
    mx_matrix_transpose(&m->out[0], &f.u_transposed);
    mx_matrix_copy(&m->out[1], &f.values);
    mx_matrix_transpose(&m->out[2], &f.v);
    return f.has_converged ? NULL : NOT_CONVERGED;
}

/* U * diag(dS) * V'. */
static mx_value values_grad(mx_builder *builder, mx_value u, mx_value ds) {
    return DOT(MUL(u, mx_b_across(builder, ds)), mx_b_output(u, 2));
}

/* With J = U' dU - dU' U and K = V' dV - dV' V, the gradient within the spans of U and V is U * M * V'. M has dS on
 * its diagonal, and elsewhere is half of (J + K) / (s[j] - s[i]) + (J - K) / (s[j] + s[i]). What lies outside those
 * spans is divided by s. */
static void svd_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_value u = g->out[0], vt = g->out[2], du = g->dy[0], dvt = g->dy[2];
    if (mx_b_is_zero(builder, du) && mx_b_is_zero(builder, dvt)) {
        dx[0] = values_grad(builder, u, g->dy[1]);
        return;
    }
    const mx_value down = mx_b_down(builder, g->out[1]), across = mx_b_across(builder, g->out[1]);
    const mx_value gaps = mx_b_gaps(builder, g->out[1]);
    const mx_value in_u = T_DOT(u, du), in_vt = DOT_T(dvt, vt);
    const mx_value j = SUB(in_u, mx_b_transposed(builder, in_u)), k = SUB(mx_b_transposed(builder, in_vt), in_vt);
    const mx_value turning = ADD(PAIR(div_or_zero, ADD(j, k), gaps), PAIR(div_or_zero, SUB(j, k), ADD(across, down)));
    const mx_value ties = mx_b_ties(builder, gaps, g->out[1]), undecided = ADD(CHAIN(in_u, ties), CHAIN(in_vt, ties));
    const mx_value middle = ADD(ADD(TIMES(turning, 0.5), undecided), OF(linalg_makediag, g->dy[1]));
    const mx_value beyond_u = PAIR(div_or_zero, SUB(du, DOT(u, in_u)), across);
    const mx_value beyond_vt = PAIR(div_or_zero, SUB(dvt, DOT(in_vt, vt)), down);
    dx[0] = ADD(DOT(ADD(DOT(u, middle), beyond_u), vt), DOT(u, beyond_vt));
}

static void singular_values_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = values_grad(builder, OF(svd, g->in[0]), g->dy[0]);
}

static void singular_values_by_svd(mx_builder *builder, const mx_decomposition *d, mx_value *out) {
    out[0] = mx_b_output(OF(svd, d->in[0]), 1);
}

MX_OP(svd) = {
    MX_NUMPY_LINALG(svd),
    .doc =
        "U, the falling singular values S, and V', where A = U * diag(S) * V'. There are as many as A's shorter side.",
    .outputs = {"output0", "output1", "output2"},
    .infer_shape = svd_shape,
    MX_OF_EACH_MATRIX(.run = find_singular_vectors, .room = vectors_room),
    .grad = svd_grad,
};

MX_OP(linalg_svdvals) = {
    MX_LINALG(svdvals),
    .doc = "The singular values of each matrix, falling.",
    .extension = true,
    .infer_shape = svd_shape,
    MX_OF_EACH_MATRIX(.run = find_singular_values, .room = values_room),
    .decompose = singular_values_by_svd,
    .grad = singular_values_grad,
};

typedef struct pinv_attrs {
    double rcond;
} pinv_attrs;

static const mx_attr pinv_schema[] = {{MX_IGNORED(hermitian)}, {0}};
static const mx_attr pinv_scalar_schema[] = {
    {MX_FIELD(pinv_attrs, rcond, REAL), .preset = "1e-15",
     .doc = "Singular values up to this fraction of the largest count as 0."},
    {MX_IGNORED(hermitian)},
    {0},
};

static mx_status pinv_shape(const mx_shapes *s) {
    MX_TRY(mx_expect_rank_from(s, 0, 2));
    mx_shape y = s->in[0], stack = y;
    if (!mx_shape_has_rank(&y)) return MX_OK;
    y.dims[y.rank - 1] = stack.dims[y.rank - 2];
    y.dims[y.rank - 2] = stack.dims[y.rank - 1];
    stack.rank -= 2;
    if (s->num_in == 2) MX_TRY(mx_expect_input(s, 1, stack));
    return mx_expect_output(s, 0, y);
}

static const char *find_pseudo_inverse(const mx_matrix_call *m) {
    if (mx_matrix_spreads_nan(m)) return NULL;
    const mx_matrix *y = &m->out[0];
    const double rcond = m->in[1].data ? mx_matrix_get(&m->in[1], 0, 0) : ((const pinv_attrs *)m->attrs)->rcond;
    const factors f = factorise(*m, true);
    const double *values = f.values.data;
    double *ut = f.u_transposed.data;
    for (int64_t i = 0; i < f.values.columns; i++)
        for (int64_t at = i * y->columns; at < (i + 1) * y->columns; at++)
            ut[at] = values[i] > fmax(rcond, 0) * values[0] ? ut[at] / values[i] : 0;
    mx_blas.dgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, y->rows, y->columns, f.v.columns, 1, f.v.data, f.v.columns,
                  ut, y->columns, 0, y->data, y->columns);
    return f.has_converged ? NULL : NOT_CONVERGED;
}

/* Golub and Pereyra's, for a constant rank: -Y' dY Y' + (I - A Y) dY' Y Y' + Y' Y dY' (I - Y A). No product is a
 * square with as many rows as A. */
static void pinv_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_value a = g->in[0], y = g->out[0], overlap = DOT_T(y, g->dy[0]);
    const mx_value left = T_DOT(g->dy[0], DOT_T(y, y)), right = T_DOT(y, overlap);
    const mx_value beyond = ADD(SUB(left, DOT(a, DOT(y, left))), SUB(right, DOT(right, DOT(y, a))));
    dx[0] = SUB(beyond, mx_b_product(builder, y, true, overlap, true, 1));
}

/* In float32, rounding would leave singular values of 0 far above the usual cutoff. */
#define PSEUDO_INVERTS                                                                                           \
    .infer_shape = pinv_shape, .dtypes = MX_DTYPE_BIT(MX_FLOAT64), .batch = mx_batch_stacked, .grad = pinv_grad, \
    MX_MATRIX_KERNEL(.run = find_pseudo_inverse, .room = vectors_room)

MX_OP(pinv_scalar_rcond) = {
    MX_NUMPY_LINALG(pinv_scalar_rcond),
    .doc = "The Moore-Penrose inverse of each matrix.",
    MX_SCHEMA(pinv_attrs, pinv_scalar_schema),
    .inputs = {"A"},
    PSEUDO_INVERTS,
};

MX_OP(pinv) = {
    MX_NUMPY_LINALG(pinv),
    .doc = "The Moore-Penrose inverse of each matrix, with a cutoff of its own for small singular values.",
    .schema = pinv_schema,
    .inputs = {"A", "rcond"},
    PSEUDO_INVERTS,
};
