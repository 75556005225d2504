/* The norms, determinants, factorisations and equations of NumPy mode that have no kernel of their own. */
#include "ops/numpy/numpy.h"

/* MXNet's codes for the orders that are not numbers. With any other, `ord` decides. */
enum { OF_ALL_ELEMENTS = -2, FROBENIUS = 1, NUCLEAR = 2, INFINITE = 3, MINUS_INFINITE = 4 };

typedef struct norm_attrs {
    double ord;
    mx_ints axis;
    int64_t flag;
    bool keepdims;
} norm_attrs;

static const mx_attr norm_schema[] = {
    {MX_FIELD(norm_attrs, ord, REAL), .preset = "2", .doc = "The order."},
    {MX_FIELD(norm_attrs, axis, INTS), .preset = "None", .doc = "One axis for vectors, or two for matrices."},
    {MX_FIELD(norm_attrs, keepdims, BOOL), .preset = "False", .doc = "Leaves those axes in, with length 1."},
    {MX_FIELD(norm_attrs, flag, INT), .preset = "-1",
     .doc = "In place of `ord`: 1 is Frobenius's, 2 nuclear, 3 and 4 the infinities, and -2 that of all elements."},
    {0},
};

#define REAL(number) NUMBER(mx_number_of_real(number))

/* The axis stays, with length 1. */
static mx_value vector_norm(const mx_parts *p, mx_value x, int axis, double ord) {
    if (ord == 1 || ord == 2) return PART1(x, "norm ord=%d axis=%d keepdims=1", (int)ord, axis);
    if (isinf(ord)) return mx_np_reduce(p, ord > 0 ? "max" : "min", PART1(x, "abs"), MX_AT(axis), true);
    const mx_value terms = ord == 0 ? PART1(x, "_not_equal_scalar scalar=0")
                                    : PART1(PART1(x, "abs"), "_power_scalar scalar=%s", REAL(ord));
    const mx_value total = mx_np_reduce(p, "sum", terms, MX_AT(axis), true);
    return ord == 0 ? total : PART1(total, "_power_scalar scalar=%s", REAL(1 / ord));
}

/* Both axes stay, with length 1. */
static mx_value matrix_norm(const mx_parts *p, mx_value x, int rows, int columns, double ord, bool is_nuclear) {
    const int first = (int)mx_min(rows, columns), second = (int)mx_max(rows, columns), last = RANK(x) - 1;
    if (is_nuclear || fabs(ord) == 2) {
        const mx_value matrices = mx_np_move_axis(p, mx_np_move_axis(p, x, second, last), first, last - 1);
        const mx_value norms =
            vector_norm(p, PART1(matrices, "_linalg_svdvals"), last - 1, is_nuclear ? 1 : ord * INFINITY);
        return PART1(mx_np_move_axis(p, norms, last - 1, first), "expand_dims axis=%d", second);
    }
    if (fabs(ord) != 1 && !isinf(ord)) REFUSE("matrices have no norm of order %s", MX_NUMBER_TEXT(ord));
    return vector_norm(p, vector_norm(p, x, isinf(ord) ? columns : rows, 1), isinf(ord) ? rows : columns,
                       copysign(INFINITY, ord));
}

static void norm(const mx_parts *p) {
    const norm_attrs *a = p->attrs;
    const mx_value x = p->in[0];
    const double ord = a->flag == INFINITE ? INFINITY : a->flag == MINUS_INFINITE ? -INFINITY : a->ord;
    mx_ints axes = a->axis;
    if (!axes.count && a->flag != OF_ALL_ELEMENTS) axes = RANK(x) > 1 ? (mx_ints){2, {-2, -1}} : (mx_ints){1, {-1}};
    if (axes.count > 2) REFUSE("expected one or two axes, got %" PRId64, axes.count);
    (void)mx_np_axes(p, axes, RANK(x));
    mx_value kept;
    if (a->flag == OF_ALL_ELEMENTS || a->flag == FROBENIUS)
        kept = PART1(x, "norm axis=%s keepdims=1", TUPLE(axes));
    else if (axes.count == 1)
        kept = vector_norm(p, x, mx_np_axis(p, axes.at[0], RANK(x)), ord);
    else
        kept = matrix_norm(p, x, mx_np_axis(p, axes.at[0], RANK(x)), mx_np_axis(p, axes.at[1], RANK(x)), ord,
                           a->flag == NUCLEAR);
    p->out[0] = a->keepdims ? kept : PART1(kept, "_np_squeeze axis=%s", TUPLE(axes));
}

NUMPY(norm, "_npi_norm", "The norm of vectors or matrices.", .inputs = {"data"}, MX_SCHEMA(norm_attrs, norm_schema),
      .infer_dtype = mx_infer_same_float, MX_COMPOSITE(norm));

/* In NumPy mode, the determinant of a single matrix has no axes. */
static void determinant(const mx_parts *p) {
    const mx_value first = PART1(p->in[0], "%s", mx_main_part(p));
    for (int i = 0; i < p->num_out; i++)
        p->out[i] = RANK(p->in[0]) == 2 ? PART1(mx_b_output(first, i), "_np_squeeze") : mx_b_output(first, i);
}

NUMPY(det, "_npi_det", "The determinant.", .inputs = {"A"}, MX_COMPOSITE(determinant, "_linalg_det"));
NUMPY(slogdet, "_npi_slogdet", "The determinant's sign, and the logarithm of its size.", .inputs = {"A"},
      .outputs = {"output0", "output1"}, MX_COMPOSITE(determinant, "_linalg_slogdet"));

static const mx_attr cholesky_schema[] = {
    {.name = "lower", .kind = MX_ATTR_BOOL, .preset = "True", .doc = "If false, the upper triangle is read and given."},
    {0},
};

static void cholesky(const mx_parts *p) {
    p->out[0] = PART1(p->in[0], "_linalg_potrf lower=%d", *(const bool *)p->attrs);
}

NUMPY(cholesky, "_npi_cholesky", "The Cholesky factor.", .inputs = {"A"}, MX_SCHEMA(bool, cholesky_schema),
      MX_COMPOSITE(cholesky));

#define TRANSPOSED(x) PART1(x, "SwapAxis dim1=-2 dim2=-1")

/* The LQ factorisation of the transpose. A wide matrix's first columns decide Q. */
static void qr(const mx_parts *p) {
    const mx_value a = p->in[0];
    const int row_axis = mx_np_axis(p, -2, RANK(a));
    const int64_t rows = LENGTH(a, row_axis);
    const bool is_wide = rows < LENGTH(a, row_axis + 1);
    const mx_value lq = PART1(TRANSPOSED(is_wide ? mx_np_slice(p, a, row_axis + 1, 0, rows) : a), "_linalg_gelqf");
    p->out[0] = TRANSPOSED(lq);
    p->out[1] = TRANSPOSED(mx_b_output(lq, 1));
    if (!is_wide) return;
    const mx_value rest = PART2(lq, mx_np_slice(p, a, row_axis + 1, rows, MX_NONE), "_npi_matmul");
    p->out[1] = PART2(p->out[1], rest, "Concat dim=-1");
}

NUMPY(qr, "_npi_qr", "The reduced QR factorisation.", .inputs = {"A"}, .outputs = {"output0", "output1"}, SINCE_2_0,
      MX_COMPOSITE(qr));

/* The first `count` axes become the rows, and the others the columns, whose shape is given too. */
static mx_value as_matrix(const mx_parts *p, mx_value x, int64_t count, mx_shape *columns) {
    const mx_shape shape = mx_part_shape(p, x);
    const int split = (int)mx_min(count, shape.rank);
    *columns = (mx_shape){0};
    mx_parts_check(p, mx_shape_append(columns, &shape, split, shape.rank));
    return PART1(x, "_np_reshape newshape=%s", DIMS(MX_SHAPE(mx_shape_span(&shape, 0, split), mx_shape_size(columns))));
}

static const mx_attr tensorinv_schema[] = {
    {.name = "ind", .kind = MX_ATTR_INT, .preset = "2", .bound = MX_POSITIVE, .doc = "How many axes are the rows."},
    {0},
};

static void tensorinv(const mx_parts *p) {
    const mx_shape given = mx_part_shape(p, p->in[0]);
    mx_shape shape;
    const mx_value inverse = PART1(as_matrix(p, p->in[0], *(const int64_t *)p->attrs, &shape), "_linalg_inverse");
    mx_parts_check(p, mx_shape_append(&shape, &given, 0, given.rank - shape.rank));
    p->out[0] = PART1(inverse, "_np_reshape newshape=%s", DIMS(shape));
}

NUMPY(tensorinv, "_npi_tensorinv", "The inverse for tensordot.", .inputs = {"a"}, MX_SCHEMA(int64_t, tensorinv_schema),
      MX_COMPOSITE(tensorinv));

static const mx_attr tensorsolve_schema[] = {
    {.name = "a_axes", .kind = MX_ATTR_INTS, .preset = "None", .doc = "Axes of a to move to the end first."},
    {0},
};

static void tensorsolve(const mx_parts *p) {
    const mx_ints *moved = p->attrs;
    const int rank = RANK(p->in[0]);
    const mx_mask is_moved = moved->count ? mx_np_axes(p, *moved, rank) : 0;
    mx_ints order = {0};
    for (int axis = 0; axis < rank; axis++)
        if (!mx_mask_has(is_moved, axis)) order.at[order.count++] = axis;
    for (int i = 0; order.count < rank; i++) order.at[order.count++] = moved->at[i];
    mx_shape shape;
    const mx_value a = as_matrix(p, PART1(p->in[0], "transpose axes=%s", TUPLE(order)), RANK(p->in[1]), &shape);
    p->out[0] = PART1(PART2(a, mx_np_vector(p, p->in[1]), "_npi_solve"), "_np_reshape newshape=%s", DIMS(shape));
}

NUMPY(tensorsolve, "_npi_tensorsolve", "Solves tensordot(a, x) = b.", .inputs = {"a", "b"},
      MX_SCHEMA(mx_ints, tensorsolve_schema), MX_COMPOSITE(tensorsolve));
