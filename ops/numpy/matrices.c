/* Diagonals and triangles, and the Kronecker and cross products. */
#include "ops/numpy/numpy.h"

typedef struct diagonal_attrs {
    int64_t k, axis1, axis2;
} diagonal_attrs;

static const mx_attr k_schema[] = {
    {MX_FIELD(diagonal_attrs, k, INT), .preset = "0", .doc = "The diagonal: above the main one if positive."},
    {0},
};

static const mx_attr plane_schema[] = {
    {.name = "offset", .kind = MX_ATTR_INT, .preset = "0", .doc = "The diagonal: above the main one if positive."},
    {MX_FIELD(diagonal_attrs, axis1, INT), .preset = "0", .doc = "The axis of the rows."},
    {MX_FIELD(diagonal_attrs, axis2, INT), .preset = "1", .doc = "The axis of the columns."},
    {0},
};

static int64_t k_of(const mx_parts *p) { return ((const diagonal_attrs *)p->attrs)->k; }

static void diag(const mx_parts *p) {
    if (RANK(p->in[0]) > 2) REFUSE("expected a vector or a matrix, got %d axes", RANK(p->in[0]));
    p->out[0] = PART1(p->in[0], "diag k=%" PRId64, k_of(p));
}

static void diagflat(const mx_parts *p) { p->out[0] = PART1(mx_np_vector(p, p->in[0]), "diag k=%" PRId64, k_of(p)); }

static void diagonal(const mx_parts *p) {
    const diagonal_attrs *a = p->attrs;
    const int rank = RANK(p->in[0]), rows = mx_np_axis(p, a->axis1, rank), columns = mx_np_axis(p, a->axis2, rank);
    if (rank < 2) REFUSE("expected at least 2 axes, got %d", rank);
    p->out[0] = PART1(p->in[0], "diag k=%" PRId64 " axis1=%d axis2=%d", a->k, rows, columns);
}

static void trace(const mx_parts *p) {
    diagonal(p);
    p->out[0] = PART1(p->out[0], "_np_sum axis=-1");
}

#define OF_DIAGONAL(id, doc, schema)                                                                            \
    NUMPY(id, "_np_" #id, doc, .aliases = {"_npi_" #id}, .inputs = {"data"}, MX_SCHEMA(diagonal_attrs, schema), \
          MX_COMPOSITE(id))

OF_DIAGONAL(diag, "A diagonal of a matrix, or the matrix that has a vector there.", k_schema);
OF_DIAGONAL(diagflat, "The matrix that has all the elements on a diagonal.", k_schema);
OF_DIAGONAL(diagonal, "A diagonal of two axes, as the last axis.", plane_schema);
OF_DIAGONAL(trace, "The sum along a diagonal of two axes.", plane_schema);

/* The positions along an axis, in a dtype that holds them exactly, as that of x may not. */
static mx_value positions(const mx_parts *p, mx_value x, int axis) {
    return PART1(CAST(x, DTYPE(x) == MX_FLOAT64 ? MX_FLOAT64 : MX_FLOAT32), "_contrib_arange_like axis=%d", axis);
}

/* A vector is each row of a square matrix. */
static void triangle(const mx_parts *p) {
    const mx_value x = p->in[0];
    const int last = mx_np_axis(p, -1, RANK(x));
    const mx_value rows = PART1(positions(p, x, last ? last - 1 : 0), "expand_dims axis=1");
    const mx_value diagonals = PART2(positions(p, x, last), rows, "broadcast_sub");
    const mx_value is_kept = PART1(diagonals, "%s scalar=%" PRId64, mx_main_part(p), k_of(p));
    p->out[0] = PART3(is_kept, x, mx_np_constant(p, mx_number_of_integer(0), DTYPE(x)), "_npi_where");
}

NUMPY(tril, "_npi_tril", "Zeroes what is above a diagonal of the last two axes.", .inputs = {"data"},
      MX_SCHEMA(diagonal_attrs, k_schema), MX_COMPOSITE(triangle, "_lesser_equal_scalar"));
NUMPY(triu, "_npi_triu", "Zeroes what is below a diagonal of the last two axes.", .inputs = {"data"}, SINCE_2_0,
      MX_SCHEMA(diagonal_attrs, k_schema), MX_COMPOSITE(triangle, "_greater_equal_scalar"));

static void diagonal_indices(const mx_parts *p) {
    const mx_shape shape = mx_part_shape(p, p->in[0]);
    for (int axis = 0; axis < mx_max(shape.rank, 2); axis++)
        if (axis >= shape.rank || shape.dims[axis] != shape.dims[0])
            REFUSE("expected 2 or more axes of one length, got shape %s", MX_SHAPE_TEXT(&shape));
    p->out[0] = PART1(PART1(positions(p, p->in[0], 0), "expand_dims axis=0"), "tile reps=(%d,1)", shape.rank);
}

NUMPY(diag_indices_from, "_npi_diag_indices_from", "The coordinates of the main diagonal.", .inputs = {"data"},
      MX_COMPOSITE(diagonal_indices), .infer_dtype = mx_np_int64_dtype);

/* Each axis of a is followed by that of b, and the pairs are merged. */
static void kron(const mx_parts *p) {
    const int rank = (int)mx_max(RANK(p->in[0]), RANK(p->in[1]));
    mx_value a = mx_np_expand(p, p->in[0], rank), b = mx_np_expand(p, p->in[1], rank);
    mx_ints merges = {.count = rank};
    for (int axis = 0; axis < rank; axis++) {
        a = PART1(a, "expand_dims axis=%d", 2 * axis + 1);
        b = PART1(b, "expand_dims axis=%d", 2 * axis);
        merges.at[axis] = -3;
    }
    const mx_value product = PART2(a, b, "broadcast_mul");
    p->out[0] = rank ? PART1(product, "Reshape shape=%s", TUPLE(merges)) : product;
}

NUMPY(kron, "_npi_kron", "The Kronecker product.", .inputs = {"a", "b"}, SINCE_2_0, MX_COMPOSITE(kron));

typedef struct cross_attrs {
    int64_t axisa, axisb, axisc;
} cross_attrs;

static const mx_attr cross_schema[] = {
    {MX_FIELD(cross_attrs, axisa, INT), .preset = "-1", .doc = "The axis of the vectors of a."},
    {MX_FIELD(cross_attrs, axisb, INT), .preset = "-1", .doc = "Of b."},
    {MX_FIELD(cross_attrs, axisc, INT), .preset = "-1", .doc = "Of the result."},
    {0},
};

/* Gives the number of components that the vectors have. A third that is missing is 0. */
static int64_t components(const mx_parts *p, mx_value x, int64_t given_axis, mx_value *xyz) {
    const int axis = mx_np_axis(p, given_axis, RANK(x));
    const int64_t count = LENGTH(x, axis);
    if (count != 2 && count != 3) REFUSE("expected vectors of 2 or 3 components, got %" PRId64, count);
    for (int i = 0; i < 3; i++)
        xyz[i] = i < 2 || count == 3 ? PART1(mx_np_slice(p, x, axis, i, i + 1), "_np_squeeze axis=%d", axis)
                                     : PART1(xyz[0], "zeros_like");
    return count;
}

static void cross(const mx_parts *p) {
    const cross_attrs *attrs = p->attrs;
    mx_value a[3], b[3], c[3];
    const int64_t count = components(p, p->in[0], attrs->axisa, a) + components(p, p->in[1], attrs->axisb, b);
    for (int i = 0; i < 3; i++)
        c[i] = PART2(PART2(a[(i + 1) % 3], b[(i + 2) % 3], "broadcast_mul"),
                     PART2(a[(i + 2) % 3], b[(i + 1) % 3], "broadcast_mul"), "elemwise_sub");
    p->out[0] = count == 4 ? c[2] : mx_part(p, c, 3, "stack axis=%" PRId64, attrs->axisc);
}

NUMPY(cross, "_npi_cross", "The cross product.", .inputs = {"a", "b"}, SINCE_2_0, MX_SCHEMA(cross_attrs, cross_schema),
      MX_COMPOSITE(cross));
