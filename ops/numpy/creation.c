/* Arrays that are made from attributes, or like another. Zeros and ones have kernels, since a graph may infer their
 * lengths: see ops/init/constant.c. */
#include "ops/numpy/numpy.h"

typedef struct creation_attrs {
    mx_dtype dtype;
    mx_ints shape;
    int64_t N, M, k, num, value_type;
    mx_number numbers[2][3]; /* One or two values, each as MXNet 2.0 holds it: signed, unsigned or real. */
    double base;
    bool endpoint;
} creation_attrs;

enum { SIGNED, UNSIGNED, REAL };

#define NAMED(key, field, its_kind) .name = (key), .offset = offsetof(creation_attrs, field), .kind = MX_ATTR_##its_kind
#define COUNT(field, ...) \
    { MX_FIELD(creation_attrs, field, INT), .bound = MX_NON_NEGATIVE, __VA_ARGS__ }
#define CTX_AND_DTYPE(default_dtype)                                                                             \
    {MX_IGNORED(ctx)}, {                                                                                         \
        MX_FIELD(creation_attrs, dtype, DTYPE), .preset = (default_dtype), .optional = true, .doc = "The dtype." \
    }
#define VALUE_TYPE \
    { MX_FIELD(creation_attrs, value_type, INT), .preset = "0", .doc = "Which to read: 0 int, 1 uint or 2 double." }
#define THREE_WAYS(position, as_signed, as_unsigned, as_real)                                           \
    {NAMED(as_signed, numbers[position][SIGNED], NUMBER), .preset = "0", .doc = "As an integer."},      \
        {NAMED(as_unsigned, numbers[position][UNSIGNED], NUMBER), .preset = "0", .doc = "Unsigned."}, { \
        NAMED(as_real, numbers[position][REAL], NUMBER), .preset = "0", .doc = "As a real number."      \
    }
#define SPACING                                                                                           \
    COUNT(num, .doc = "The number of values."), {                                                         \
        MX_FIELD(creation_attrs, endpoint, BOOL), .preset = "True", .doc = "Whether the last is the end." \
    }

static mx_dtype dtype_of(const void *attrs) {
    const mx_dtype asked = ((const creation_attrs *)attrs)->dtype;
    return asked == MX_DTYPE_UNKNOWN ? MX_FLOAT32 : asked;
}

static const char *dtype_name(const mx_parts *p) { return mx_dtype_name(dtype_of(p->attrs)); }
static mx_status created_dtype(const mx_types *t) { return mx_np_give_dtype(t, dtype_of(t->attrs)); }

static mx_number number_at(const mx_parts *p, int position) {
    const creation_attrs *a = p->attrs;
    if (a->value_type < SIGNED || a->value_type > REAL) REFUSE("expected a 'value_type' of 0, 1 or 2");
    return a->numbers[position][mx_parts_check(p, MX_OK) ? a->value_type : 0];
}

#define CREATES(schema, ...) MX_SCHEMA(creation_attrs, schema), MX_COMPOSITE(__VA_ARGS__), .infer_dtype = created_dtype

static const mx_attr full_schema[] = {
    {MX_FIELD(creation_attrs, shape, INTS), .preset = "()", .doc = "The shape."},
    CTX_AND_DTYPE("None"),
    THREE_WAYS(0, "int_value", "uint_value", "double_value"),
    VALUE_TYPE,
    {0},
};

static void full(const mx_parts *p) {
    const mx_ints shape = ((const creation_attrs *)p->attrs)->shape;
    p->out[0] = shape.count
                    ? PART0("_full shape=%s value=%s dtype=%s", TUPLE(shape), NUMBER(number_at(p, 0)), dtype_name(p))
                    : mx_np_constant(p, number_at(p, 0), dtype_of(p->attrs));
}

NUMPY(full, "_npi_full", "An array of one value.", SINCE_2_0, CREATES(full_schema, full));

static const mx_attr full_like_schema[] = {
    {NAMED("fill_value", numbers[0][0], NUMBER), .doc = "The value of every element."},
    CTX_AND_DTYPE("None"),
    {0},
};

static mx_status like_dtype(const mx_types *t) {
    const mx_dtype asked = ((const creation_attrs *)t->attrs)->dtype;
    return mx_np_give_dtype(t, asked == MX_DTYPE_UNKNOWN ? t->in[0] : asked);
}

static void full_like(const mx_parts *p) {
    const mx_dtype asked = ((const creation_attrs *)p->attrs)->dtype;
    const mx_value zeros = CAST(PART1(p->in[0], "zeros_like"), asked == MX_DTYPE_UNKNOWN ? DTYPE(p->in[0]) : asked);
    p->out[0] = PART1(zeros, "_plus_scalar scalar=%s", NUMBER(number_at(p, 0)));
}

NUMPY(full_like, "_npi_full_like", "An array of one value, in the input's shape.", .inputs = {"a"},
      MX_SCHEMA(creation_attrs, full_like_schema), MX_COMPOSITE(full_like), .infer_shape = mx_infer_same_shape,
      .infer_dtype = like_dtype);

static const mx_attr linspace_schema[] = {
    THREE_WAYS(0, "start_int", "start_uint", "start_double"),
    THREE_WAYS(1, "stop_int", "stop_uint", "stop_double"),
    SPACING,
    CTX_AND_DTYPE("None"),
    VALUE_TYPE,
    {0},
};

static mx_value spaced(const mx_parts *p, const char *dtype) {
    const creation_attrs *a = p->attrs;
    return PART0("_linspace start=%s stop=%s num=%" PRId64 " endpoint=%d dtype=%s", NUMBER(number_at(p, 0)),
                 NUMBER(number_at(p, 1)), a->num, a->endpoint, dtype);
}

static void linspace(const mx_parts *p) { p->out[0] = spaced(p, dtype_name(p)); }

NUMPY(linspace, "_npi_linspace", "Evenly spaced values.", SINCE_2_0, CREATES(linspace_schema, linspace));

static const mx_attr logspace_schema[] = {
    {NAMED("start", numbers[0][0], NUMBER), .doc = "The first exponent."},
    {NAMED("stop", numbers[1][0], NUMBER), .doc = "The end of the exponents."},
    SPACING,
    {MX_FIELD(creation_attrs, base, REAL), .preset = "10", .doc = "The base."},
    CTX_AND_DTYPE("None"),
    {0},
};

static void logspace(const mx_parts *p) {
    p->out[0] =
        PART1(spaced(p, "float64"), "_rpower_scalar scalar=%s", MX_NUMBER_TEXT(((creation_attrs *)p->attrs)->base));
}

NUMPY(logspace, "_npi_logspace", "Powers with evenly spaced exponents.", CREATES(logspace_schema, logspace));

static const mx_attr matrix_schema[] = {
    COUNT(N, .doc = "The number of rows."),
    COUNT(M, .preset = "None", .doc = "The number of columns; by default N."),
    {MX_FIELD(creation_attrs, k, INT), .preset = "0", .doc = "The diagonal: above the main one if positive."},
    CTX_AND_DTYPE("None"),
    {0},
};

static mx_value count_up(const mx_parts *p, int64_t count) {
    return PART0("_arange start=0 stop=%" PRId64 " dtype=int64", count);
}

/* Compares the number of each element's diagonal with k. */
static mx_value mark_diagonals(const mx_parts *p, int64_t rows, int64_t columns, int64_t k) {
    const mx_value numbers =
        PART2(count_up(p, columns), PART1(count_up(p, rows), "expand_dims axis=1"), "broadcast_sub");
    return PART1(numbers, "%s scalar=%" PRId64, mx_main_part(p), k);
}

static void matrix(const mx_parts *p) {
    const creation_attrs *a = p->attrs;
    p->out[0] = mark_diagonals(p, a->N, a->M == MX_NONE ? a->N : a->M, a->k);
}

NUMPY(eye, "_npi_eye", "A matrix with ones on a diagonal.", CREATES(matrix_schema, matrix, "_equal_scalar"));
NUMPY(tri, "_npi_tri", "A matrix with ones up to a diagonal.", SINCE_2_0,
      CREATES(matrix_schema, matrix, "_lesser_equal_scalar"));

static const mx_attr identity_schema[] = {
    {MX_FIELD(creation_attrs, shape, INTS), .bound = MX_NON_NEGATIVE, .doc = "The shape, (n, n)."},
    CTX_AND_DTYPE("None"),
    {0},
};

static void identity(const mx_parts *p) {
    const mx_ints *shape = &((const creation_attrs *)p->attrs)->shape;
    if (shape->count != 2) REFUSE("expected a shape of 2 axes, got %" PRId64, shape->count);
    p->out[0] = mark_diagonals(p, shape->at[0], shape->at[1], 0);
}

NUMPY(identity, "_npi_identity", "The identity matrix.", CREATES(identity_schema, identity, "_equal_scalar"));

static const mx_attr indices_schema[] = {
    {NAMED("dimensions", shape, INTS), .bound = MX_NON_NEGATIVE, .doc = "The shape of the grid."},
    CTX_AND_DTYPE("int32"),
    {0},
};

static void indices(const mx_parts *p) {
    const mx_ints shape = ((const creation_attrs *)p->attrs)->shape;
    const mx_value coordinates = PART1(PART0("_npi_zeros shape=%s", TUPLE(shape)), "_contrib_index_array");
    p->out[0] = mx_parts_check(p, MX_OK) ? mx_np_move_axis(p, coordinates, RANK(coordinates) - 1, 0) : coordinates;
}

NUMPY(indices, "_npi_indices", "The coordinates of each point of a grid.", CREATES(indices_schema, indices));

static const mx_attr window_schema[] = {
    {MX_FIELD(creation_attrs, M, INT), .doc = "The number of points."},
    CTX_AND_DTYPE("None"),
    {0},
};

/* first + second cos(t) + third cos(2t), for t from -pi to pi. One point alone is 1. */
static void cosine_window(const mx_parts *p, const char *first, const char *second, const char *third) {
    const int64_t count = mx_max(((const creation_attrs *)p->attrs)->M, 0);
    const mx_number_name end = mx_number_format(count == 1 ? 0 : M_PI);
    const mx_value t = PART0("_linspace start=-%s stop=%s num=%" PRId64 " dtype=float64", end.text, end.text, count);
    const mx_value once = PART1(PART1(t, "cos"), "_mul_scalar scalar=%s", second);
    const mx_value twice = PART1(PART1(PART2(t, t, "elemwise_add"), "cos"), "_mul_scalar scalar=%s", third);
    p->out[0] = PART1(PART2(once, twice, "elemwise_add"), "_plus_scalar scalar=%s", first);
}

static void hanning(const mx_parts *p) { cosine_window(p, "0.5", "0.5", "0"); }
static void hamming(const mx_parts *p) { cosine_window(p, "0.54", "0.46", "0"); }
static void blackman(const mx_parts *p) { cosine_window(p, "0.42", "0.5", "0.08"); }

NUMPY(hanning, "_npi_hanning", "The Hann window.", CREATES(window_schema, hanning));
NUMPY(hamming, "_npi_hamming", "The Hamming window.", CREATES(window_schema, hamming));
NUMPY(blackman, "_npi_blackman", "The Blackman window.", CREATES(window_schema, blackman));
