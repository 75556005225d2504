/* Eigenvalues and eigenvectors: of a symmetric matrix, and the complex ones of any. */
#include <math.h>

#include "ops/core/axes.h"
#include "ops/core/recipe.h"
#include "ops/linalg/lapack.h"
#include "ops/linalg/linalg.h"
#include "ops/linalg/matrix.h"
#include "ops/reduce/reduce.h"

#define NOT_CONVERGED "has eigenvalues that did not converge"

extern const mx_op mx_op_eigh;

typedef struct eigh_attrs {
    int is_upper;
} eigh_attrs;

static const mx_attr eigh_schema[] = {
    {.name = "UPLO", .kind = MX_ATTR_CHOICE, MX_CHOICES("L", "U"), .preset = "L", .doc = "The triangle that is read."},
    {0},
};

/* The outputs in `matrices` have the shape of the input, and the others are vectors. */
static mx_status infer_eigen(const mx_shapes *s, mx_mask matrices) {
    MX_TRY(mx_expect_square(s));
    const mx_shape *a = &s->in[0];
    for (int i = 0; i < s->num_out && mx_shape_has_rank(a); i++)
        MX_TRY(mx_expect_output(s, i, mx_mask_has(matrices, i) ? *a : mx_shape_without(a, a->rank - 1)));
    return MX_OK;
}

static mx_status syevd_shape(const mx_shapes *s) {
    MX_TRY(mx_infer_square_to_square(s));
    return infer_eigen(s, MX_AT(0));
}

static mx_status eigh_shape(const mx_shapes *s) { return infer_eigen(s, MX_AT(1)); }
static mx_status eig_shape(const mx_shapes *s) { return infer_eigen(s, MX_AT(2) | MX_AT(3)); }

/* With a job of "V", replaces the matrix with its eigenvectors, as rows. */
static const char *diagonalise(const mx_matrix_call *m, const char *job, const mx_matrix *a, bool lower,
                               const mx_matrix *values) {
    if (!mx_matrix_triangle_is_finite(a, lower)) { /* LAPACK would print. */
        mx_matrix_fill(a, NAN);
        mx_matrix_fill(values, NAN);
        return NULL;
    }
    int info;
    MX_LAPACK(syevd, a)
    (job, mx_lapack_triangle(lower), &a->rows, a->data, &a->rows, values->data, m->reals, &m->num_reals, m->ints,
     &m->num_ints, &info, 1, 1);
    return info ? NOT_CONVERGED : NULL;
}

static void make_largest_positive(const mx_matrix *u, int row) {
    double largest = 0;
    for (int j = 0; j < u->columns; j++)
        if (fabs(mx_matrix_get(u, row, j)) > fabs(largest)) largest = mx_matrix_get(u, row, j);
    for (int j = 0; j < u->columns && largest < 0; j++) mx_matrix_set(u, row, j, -mx_matrix_get(u, row, j));
}

static const char *find_rows(const mx_matrix_call *m) {
    const mx_matrix *u = &m->out[0];
    mx_matrix_copy(u, &m->in[0]);
    const char *failure = diagonalise(m, "V", u, true, &m->out[1]);
    for (int i = 0; i < u->rows; i++) make_largest_positive(u, i);
    return failure;
}

/* LAPACK is given the matrix itself and not its transpose, so that the signs are NumPy's. */
static const char *find_columns(const mx_matrix_call *given) {
    mx_matrix_call m = *given;
    const mx_matrix a = mx_matrix_take(&m, m.in[0].rows, m.in[0].rows), *vectors = &m.out[1];
    mx_matrix_transpose(&a, &m.in[0]);
    const char *failure =
        diagonalise(&m, vectors->data ? "V" : "N", &a, ((const eigh_attrs *)m.attrs)->is_upper, &m.out[0]);
    if (vectors->data) mx_matrix_transpose(vectors, &a);
    return failure;
}

/* The gradient among the eigenvectors. With X = U' dU for those in columns, it is half of X - X' over the gaps between
 * eigenvalues, and has dL on its diagonal. Equal eigenvalues give 0 there. */
static mx_value eigenbasis_grad(mx_builder *builder, mx_value x, mx_value values, mx_value d_values) {
    const mx_value turning =
        PAIR(div_or_zero, TIMES(SUB(x, mx_b_transposed(builder, x)), 0.5), mx_b_gaps(builder, values));
    return ADD(turning, OF(linalg_makediag, d_values));
}

static void syevd_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_value u = g->out[0];
    dx[0] = T_DOT(u, DOT(eigenbasis_grad(builder, DOT_T(u, g->dy[0]), g->out[1], g->dy[1]), u));
}

static void eigh_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_value u = g->out[1], x = T_DOT(u, g->dy[1]),
                   undecided = CHAIN(x, mx_b_ties(builder, mx_b_gaps(builder, g->out[0]), g->out[0]));
    dx[0] = DOT_T(DOT(u, ADD(eigenbasis_grad(builder, x, g->out[0], g->dy[0]), undecided)), u);
}

static void eigvalsh_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_value vectors = mx_b_output(MX_APPLY(builder, eigh, g->attrs, g->in[0]), 1);
    dx[0] = DOT_T(MUL(vectors, mx_b_across(builder, g->dy[0])), vectors);
}

MX_OP(linalg_syevd) = {
    .name = "_linalg_syevd",
    .family = "linalg",
    .autocast = MX_AUTOCAST_FLOAT32,
    .doc = "The eigenvectors of a symmetric matrix, as rows, and its eigenvalues, rising. The gradient is symmetric.",
    .outputs = {"output0", "output1"},
    .in_place = MX_AT(0),
    .infer_shape = syevd_shape,
    MX_OF_EACH_MATRIX(.run = find_rows, .reals = {1, 6 + MX_LAPACK_BLOCK, 2}, .ints = {3, 5, 0}),
    .grad = syevd_grad,
};

MX_OP(eigh) = {
    MX_NUMPY_LINALG(eigh),
    .doc =
        "The eigenvalues of a symmetric matrix, rising, and its eigenvectors, as columns. The gradient is symmetric.",
    MX_SCHEMA(eigh_attrs, eigh_schema),
    .outputs = {"output0", "output1"},
    .infer_shape = eigh_shape,
    MX_OF_EACH_MATRIX(.run = find_columns, .reals = {1, 6 + MX_LAPACK_BLOCK, 3}, .ints = {3, 5, 0}),
    .grad = eigh_grad,
};

MX_OP(eigvalsh) = {
    MX_NUMPY_LINALG(eigvalsh),
    .doc = "The eigenvalues of a symmetric matrix, rising. The gradient is symmetric.",
    MX_SCHEMA(eigh_attrs, eigh_schema),
    .infer_shape = eigh_shape,
    MX_OF_EACH_MATRIX(.run = find_columns, .reals = {1, 6 + MX_LAPACK_BLOCK, 1}, .ints.constant = 1),
    .grad = eigvalsh_grad,
};

/* LAPACK gives a conjugate pair of vectors as the real and the imaginary part of the first. */
static const char *find_complex(const mx_matrix_call *given) {
    mx_matrix_call m = *given;
    if (mx_matrix_spreads_nan(&m)) return NULL;
    const int n = m.in[0].rows;
    const mx_matrix a = mx_matrix_take(&m, n, n), packed = mx_matrix_take(&m, n, n);
    int info;
    mx_matrix_transpose(&a, &m.in[0]);
    MX_LAPACK(geev, &a)
    ("N", "V", &n, a.data, &n, m.out[0].data, m.out[1].data, packed.data, &n, packed.data, &n, m.reals, &m.num_reals,
     &info, 1, 1);
    if (info) return NOT_CONVERGED;
    for (int j = 0; j < n; j++) {
        const double imaginary = mx_matrix_get(&m.out[1], 0, j);
        const int sign = (imaginary > 0) - (imaginary < 0), first = j - (sign < 0);
        for (int i = 0; i < n; i++) {
            mx_matrix_set(&m.out[2], i, j, mx_matrix_get(&packed, first, i));
            mx_matrix_set(&m.out[3], i, j, sign ? sign * mx_matrix_get(&packed, first + 1, i) : 0);
        }
    }
    return NULL;
}

typedef struct complex_value {
    mx_value re, im;
} complex_value;

/* The conjugate transpose of a, times b. */
static complex_value adjoint_times(mx_builder *builder, complex_value a, complex_value b) {
    return (complex_value){ADD(T_DOT(a.re, b.re), T_DOT(a.im, b.im)), SUB(T_DOT(a.re, b.im), T_DOT(a.im, b.re))};
}

/* The columns of V come in conjugate pairs, so its inverse follows from those of two real matrices. */
static complex_value inverse_of_vectors(mx_builder *builder, complex_value v) {
    const mx_value plus = OF(linalg_inverse, ADD(v.re, v.im)), minus = OF(linalg_inverse, SUB(v.re, v.im));
    return (complex_value){TIMES(ADD(plus, minus), 0.5), TIMES(SUB(minus, plus), 0.5)};
}

static mx_value column_sums(mx_builder *builder, mx_value a) { return MX_APPLY(builder, sum, &MX_ALONG(-2), a); }

/* LAPACK gives each vector a length of 1 and makes one of its elements real. This is the part of dV that is left once
 * the changes of length and of phase, which cannot happen, are taken out. */
static complex_value without_gauge(mx_builder *builder, complex_value v, complex_value dv) {
    const mx_value stretch = column_sums(builder, ADD(MUL(v.re, dv.re), MUL(v.im, dv.im)));
    const mx_value turn = column_sums(builder, SUB(MUL(v.re, dv.im), MUL(v.im, dv.re)));
    const mx_value real = MUL(v.re, OF(logical_not, v.im));
    const mx_value pinned = MUL(real, DIV(turn, column_sums(builder, SQUARE(real))));
    return (complex_value){SUB(dv.re, MUL(v.re, stretch)), SUB(SUB(dv.im, MUL(v.im, stretch)), pinned)};
}

/* The real part of inv(V)^H * M * V^H. M has dL on its diagonal, and is elsewhere V^H dV over the conjugates of the
 * gaps between eigenvalues. */
static void eig_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const complex_value v = {g->out[2], g->out[3]};
    complex_value middle = {OF(linalg_makediag, g->dy[0]), OF(linalg_makediag, g->dy[1])};
    if (!mx_b_is_zero(builder, g->dy[2]) || !mx_b_is_zero(builder, g->dy[3])) {
        const complex_value x =
            adjoint_times(builder, v, without_gauge(builder, v, (complex_value){g->dy[2], g->dy[3]}));
        const complex_value gap = {mx_b_gaps(builder, g->out[0]), mx_b_gaps(builder, g->out[1])};
        const mx_value size = ADD(SQUARE(gap.re), SQUARE(gap.im));
        middle.re = ADD(middle.re, PAIR(div_or_zero, SUB(MUL(x.re, gap.re), MUL(x.im, gap.im)), size));
        middle.re = ADD(middle.re, CHAIN(x.re, mx_b_ties(builder, size, g->out[0])));
        middle.im = ADD(middle.im, PAIR(div_or_zero, ADD(MUL(x.re, gap.im), MUL(x.im, gap.re)), size));
    }
    const complex_value left = adjoint_times(builder, inverse_of_vectors(builder, v), middle);
    dx[0] = ADD(DOT_T(left.re, v.re), DOT_T(left.im, v.im));
}

MX_OP(linalg_eig) = {
    MX_LINALG(eig),
    .doc = "The real and imaginary parts of each matrix's eigenvalues, and then of its eigenvectors, as columns.",
    .extension = true,
    .outputs = {"values_real", "values_imag", "vectors_real", "vectors_imag"},
    .infer_shape = eig_shape,
    .dtypes = MX_DTYPE_BIT(MX_FLOAT64), /* As in NumPy: these eigenvalues can be far more sensitive than the matrix. */
    MX_OF_EACH_MATRIX(.run = find_complex, .reals = {0, 4 + 2 * MX_LAPACK_BLOCK, 2}),
    .grad = eig_grad,
};
