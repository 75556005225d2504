/* Systems of linear equations, by an LU factorisation. */
#include "ops/core/axes.h"
#include "ops/linalg/lapack.h"
#include "ops/linalg/linalg.h"
#include "ops/linalg/matrix.h"
#include "ops/shape/reshape.h"

static mx_status columns_shape(const mx_shapes *s) {
    mx_shape shape = s->in[0];
    if (!mx_shape_has_rank(&shape) || !mx_shape_has_rank(&s->in[1])) return MX_OK;
    if (shape.rank < s->in[1].rank) MX_TRY(mx_shape_insert(&shape, shape.rank, 1));
    return mx_expect_output(s, 0, shape);
}

MX_OP(as_columns) = {
    .name = "_linalg_as_columns",
    .doc = "Vectors as matrices of one column, if they have fewer axes than `like`.",
    .inputs = {"data", "like"},
    .shape_inputs = MX_AT(1),
    .infer_shape = columns_shape,
    .family = "linalg",
    .flags = MX_OP_INTERNAL | MX_OP_VIEW,
    .in_place = MX_AT(0),
    .dtypes = MX_ALL_DTYPES,
    MX_COPY_KERNELS,
    .grad = mx_reshape_grad,
};

static mx_status solve_shape(const mx_shapes *s) {
    MX_TRY(mx_expect_square(s));
    mx_shape b = s->in[0];
    if (!mx_shape_has_rank(&b) || !mx_shape_has_rank(&s->in[1])) return MX_OK;
    b.dims[b.rank - 1] = MX_UNKNOWN;
    b.rank -= s->in[1].rank < b.rank;
    MX_TRY(mx_expect_input(s, 1, b));
    return mx_expect_output(s, 0, s->in[1]);
}

static mx_matrix_room solve_room(const mx_matrix_sizes *a) {
    return (mx_matrix_room){a->rows * a->rows + a->last, a->rows};
}

/* LAPACK factorises the transpose of A, and so is asked to solve with the transpose of that. */
static const char *solve(const mx_matrix_call *given) {
    mx_matrix_call m = *given;
    if (mx_matrix_spreads_nan(&m)) return NULL;
    const int n = m.in[0].rows, count = (int)((int64_t)m.in[1].rows * m.in[1].columns / n);
    const mx_matrix lu = mx_matrix_take(&m, n, n), columns = mx_matrix_take(&m, count, n);
    int info;
    mx_matrix_copy(&lu, &m.in[0]);
    MX_LAPACK(getrf, &lu)(&n, &n, lu.data, &n, m.ints, &info);
    if (info) return "is singular";
    mx_matrix_transpose(&columns, &(mx_matrix){m.in[1].data, lu.dtype, n, count});
    MX_LAPACK(getrs, &lu)("T", &n, &count, lu.data, &n, m.ints, columns.data, &n, &info, 1);
    mx_matrix_transpose(&(mx_matrix){m.out[0].data, lu.dtype, n, count}, &columns);
    return NULL;
}

static void solve_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[1] = mx_b_binary(builder, g->op, mx_b_transposed(builder, g->in[0]), g->dy[0]);
    const mx_value db = MX_APPLY(builder, as_columns, NULL, dx[1], g->in[0]);
    dx[0] = mx_b_product(builder, db, false, MX_APPLY(builder, as_columns, NULL, g->out[0], g->in[0]), true, -1);
}

static void solve_batch(mx_builder *b, const mx_batching *v, mx_value *out) { mx_batch_applied(b, v, false, out); }

MX_OP(solve) = {
    MX_NUMPY_LINALG(solve),
    .doc = "Solves A * X = B, where B holds vectors if it has fewer axes than A. A singular A is an error.",
    .inputs = {"A", "B"},
    .infer_shape = solve_shape,
    MX_MATRIX_KERNEL(.run = solve, .room = solve_room),
    .batch = solve_batch,
    .grad = solve_grad,
};
