/* Inverses and determinants, from an LU factorisation. */
#include <float.h>

#include "ops/linalg/lapack.h"
#include "ops/linalg/linalg.h"
#include "ops/linalg/matrix.h"
#include "ops/reduce/reduce.h"

#define WITH_PIVOTS .ints.linear = 1
#define INVERTS(function)                                           \
    .in_place = MX_AT(0), .infer_shape = mx_infer_square_to_square, \
    MX_OF_EACH_MATRIX(.run = (function), .reals.linear = MX_LAPACK_BLOCK, WITH_PIVOTS)
#define MEASURES(function) \
    .infer_shape = mx_infer_square_to_number, MX_OF_EACH_MATRIX(.run = (function), .reals.square = 1, WITH_PIVOTS)

/* False if the matrix is singular. The factors are complete all the same. */
static bool factorise(const mx_matrix_call *m, const mx_matrix *lu) {
    int info = 0;
    mx_matrix_copy(lu, &m->in[0]);
    if (lu->rows) MX_LAPACK(getrf, lu)(&lu->rows, &lu->rows, lu->data, &lu->rows, m->ints, &info);
    return info == 0;
}

static void invert_factors(const mx_matrix_call *m, const mx_matrix *lu) {
    int info;
    MX_LAPACK(getri, lu)(&lu->rows, lu->data, &lu->rows, m->ints, m->reals, &m->num_reals, &info);
}

/* fraction * 2^exponent, so that no partial product overflows. */
typedef struct determinant {
    double fraction;
    int exponent;
} determinant;

static determinant determinant_of(const mx_matrix_call *m, const mx_matrix *lu) {
    determinant d = {1, 0};
    for (int i = 0, exponent; i < lu->rows; i++) {
        d.fraction = frexp(d.fraction * mx_matrix_get(lu, i, i) * (m->ints[i] == i + 1 ? 1 : -1), &exponent);
        d.exponent += isfinite(d.fraction) ? exponent : 0;
    }
    return d;
}

static const char *invert(const mx_matrix_call *m) {
    if (!factorise(m, &m->out[0])) return "is singular";
    invert_factors(m, &m->out[0]);
    return NULL;
}

static const char *invert_or_zero(const mx_matrix_call *m) {
    if (invert(m)) mx_matrix_fill(&m->out[0], 0);
    return NULL;
}

static void inverse_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_value y = g->out[0], right = mx_b_product(builder, g->dy[0], false, y, true, 1);
    dx[0] = mx_b_product(builder, y, true, right, false, -1);
}

MX_OP(linalg_inverse) = {
    MX_LINALG(inverse),
    .doc = "The inverse of each matrix. A singular one is an error.",
    INVERTS(invert),
    .grad = inverse_grad,
};

MX_OP(inverse_or_zero) = {
    .name = "_backward_linalg_slogdet",
    .family = "linalg",
    .doc = "The inverse of each matrix, or zeros for a singular one.",
    .flags = MX_OP_INTERNAL,
    INVERTS(invert_or_zero),
    .grad = inverse_grad,
};

/* det(A) * inv(A) has a limit at a singular A, which a tiny number in the place of each zero pivot finds. */
static const char *find_adjugate(const mx_matrix_call *m) {
    const mx_matrix *y = &m->out[0];
    const bool is_regular = factorise(m, y);
    double *elements = y->data, largest = 0;
    const int64_t size = (int64_t)y->rows * y->rows;
    for (int64_t i = 0; i < size && !is_regular; i++) largest = fmax(largest, fabs(elements[i]));
    for (int64_t i = 0; i < size; i += y->rows + 1)
        if (elements[i] == 0) elements[i] = fmax(largest * DBL_EPSILON * DBL_EPSILON, DBL_MIN);
    const determinant d = determinant_of(m, y);
    invert_factors(m, y);
    for (int64_t i = 0; i < size; i++)
        elements[i] = is_regular || isfinite(elements[i]) ? ldexp(elements[i] * d.fraction, d.exponent) : 0;
    return NULL;
}

/* With Y = det(A) * inv(A), this is sum(dY * Y) * inv(A') - Y' * dY * inv(A'). */
static void adjugate_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_value y = g->out[0], dy = g->dy[0], transposed = mx_b_transposed(builder, OF(linalg_inverse, g->in[0]));
    const mx_value overlap =
        MX_APPLY(builder, sum, (&(mx_reduce_attrs){.axis = {2, {-2, -1}}, .keepdims = true}), MUL(dy, y));
    const mx_value chained =
        mx_b_product(builder, mx_b_product(builder, y, true, dy, false, 1), false, transposed, false, 1);
    dx[0] = SUB(MUL(overlap, transposed), chained);
}

MX_OP(adjugate) = {
    .name = "_backward_linalg_det",
    .family = "linalg",
    .doc = "The adjugate of each matrix.",
    .flags = MX_OP_INTERNAL,
    .dtypes = MX_DTYPE_BIT(MX_FLOAT64),
    INVERTS(find_adjugate),
    .grad = adjugate_grad,
};

static determinant measure(const mx_matrix_call *m) {
    mx_matrix lu = m->in[0];
    lu.data = m->reals;
    factorise(m, &lu);
    return determinant_of(m, &lu);
}

static const char *find_determinant(const mx_matrix_call *m) {
    const determinant d = measure(m);
    mx_matrix_set(&m->out[0], 0, 0, ldexp(d.fraction, d.exponent));
    return NULL;
}

static const char *find_sign_and_log(const mx_matrix_call *m) {
    const determinant d = measure(m);
    mx_matrix_set(&m->out[0], 0, 0, d.fraction > 0 ? 1 : d.fraction < 0 ? -1 : d.fraction);
    mx_matrix_set(&m->out[1], 0, 0, log(fabs(d.fraction)) + d.exponent * M_LN2);
    return NULL;
}

static void det_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_value transposed = g->num_out == 1 ? OF(adjugate, g->in[0]) : OF(inverse_or_zero, g->in[0]);
    dx[0] = MUL(mx_b_each_matrix(builder, g->dy[g->num_out - 1], g->in[0]), mx_b_transposed(builder, transposed));
}

MX_OP(linalg_det) = {
    MX_LINALG(det),
    .doc = "The determinant of each matrix, from an LU factorisation. The gradient holds at a singular one too.",
    .outputs = {"output0"},
    MEASURES(find_determinant),
    .grad = det_grad,
};

MX_OP(linalg_slogdet) = {
    MX_LINALG(slogdet),
    .doc = "The sign of each determinant, and the logarithm of its size. A singular matrix gives 0 and -inf.",
    .outputs = {"output0", "output1"},
    MEASURES(find_sign_and_log),
    .grad = det_grad,
};
