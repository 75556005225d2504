/* Elementwise functions of one array: predicates, rounding, choosing by a condition, and polynomials. */
#include <float.h>

#include "ops/numpy/numpy.h"

#define OF_ELEMENTS(id, doc, rule, part, ...)                                                                  \
    NUMPY(id, "_npi_" #id, doc, .inputs = {"x"}, MX_COMPOSITE(rule, part), .infer_shape = mx_infer_same_shape, \
          __VA_ARGS__)

static void apply(const mx_parts *p) { p->out[0] = PART1(p->in[0], "%s", mx_main_part(p)); }

static mx_value is_nan(const mx_parts *p, mx_value x) { return PART2(x, x, "_not_equal"); }

/* An integer is never infinite, but infinity cast to its dtype could equal it. */
static mx_value as_floats(const mx_parts *p, mx_value x) {
    return mx_dtype_is_float(DTYPE(x)) ? x : CAST(x, MX_FLOAT32);
}

static void test_nan(const mx_parts *p) { p->out[0] = is_nan(p, p->in[0]); }
static void test_value(const mx_parts *p) { p->out[0] = PART1(as_floats(p, p->in[0]), "%s", mx_main_part(p)); }

static void test_magnitude(const mx_parts *p) {
    p->out[0] = PART1(PART1(as_floats(p, p->in[0]), "abs"), "%s", mx_main_part(p));
}

#define TEST(id, doc, rule, part) OF_ELEMENTS(id, doc, rule, part, .infer_dtype = mx_np_bool_dtype)
TEST(logical_not, "Whether x is 0.", apply, "logical_not");
TEST(isnan, "Whether x is NaN.", test_nan, NULL);
TEST(isposinf, "Whether x is plus infinity.", test_value, "_equal_scalar scalar=inf");
TEST(isneginf, "Whether x is minus infinity.", test_value, "_equal_scalar scalar=-inf");
TEST(isinf, "Whether x is infinite.", test_magnitude, "_equal_scalar scalar=inf");
TEST(isfinite, "Whether x is neither infinite nor NaN.", test_magnitude, "_lesser_scalar scalar=inf");

static void invert(const mx_parts *p) {
    const mx_dtype dtype = DTYPE(p->in[0]);
    if (mx_dtype_is_float(dtype)) REFUSE("expected integers or bools, got %s", mx_dtype_name(dtype));
    p->out[0] = dtype == MX_BOOL ? PART1(p->in[0], "logical_not")
                                 : PART1(p->in[0], "_rminus_scalar scalar=%d", dtype == MX_UINT8 ? UINT8_MAX : -1);
}

OF_ELEMENTS(bitwise_not, "Inverts every bit.", invert, NULL, );

static const mx_attr around_schema[] = {
    {.name = "decimals", .kind = MX_ATTR_INT, .preset = "0", .doc = "The decimal places to keep."},
    {0},
};

static void around(const mx_parts *p) {
    const int64_t decimals = *(const int64_t *)p->attrs;
    const bool is_float = mx_dtype_is_float(DTYPE(p->in[0]));
    if (decimals == 0 || (decimals > 0 && !is_float)) {
        p->out[0] = is_float ? PART1(p->in[0], "_contrib_round_even") : p->in[0];
        return;
    }
    const mx_number_name scale = mx_number_format(pow(10, fabs((double)decimals)));
    const char *up = "_mul_scalar", *down = "_div_scalar";
    const mx_value scaled = PART1(CAST(p->in[0], MX_FLOAT64), "%s scalar=%s", decimals > 0 ? up : down, scale.text);
    p->out[0] = PART1(PART1(scaled, "_contrib_round_even"), "%s scalar=%s", decimals > 0 ? down : up, scale.text);
}

OF_ELEMENTS(around, "Rounds to some decimal places, and halves to even.", around, NULL,
            MX_SCHEMA(int64_t, around_schema));

typedef struct replace_attrs {
    bool copy;
    double nan, posinf, neginf;
} replace_attrs;

static const mx_attr replace_schema[] = {
    {MX_FIELD(replace_attrs, copy, BOOL), .preset = "True", .doc = "The result is a copy either way."},
    {MX_FIELD(replace_attrs, nan, REAL), .preset = "0", .doc = "What replaces NaN."},
    {MX_FIELD(replace_attrs, posinf, REAL), .preset = "None", .doc = "What replaces infinity; by default the most."},
    {MX_FIELD(replace_attrs, neginf, REAL), .preset = "None", .doc = "Likewise for minus infinity, and the least."},
    {0},
};

static mx_value replace_where(const mx_parts *p, mx_value condition, double value, mx_value x) {
    return PART3(condition, mx_np_constant(p, mx_number_of_real(value), DTYPE(x)), x, "_npi_where");
}

static void replace_non_finite(const mx_parts *p) {
    const replace_attrs *a = p->attrs;
    const mx_value x = p->out[0] = p->in[0];
    const mx_dtype dtype = DTYPE(x);
    if (!mx_dtype_is_float(dtype)) return;
    const double most = dtype == MX_FLOAT64   ? DBL_MAX
                        : dtype == MX_FLOAT32 ? FLT_MAX
                        : dtype == MX_FLOAT16 ? 0x1.ffcp15
                                              : 0x1.fep127;
    mx_value y = replace_where(p, is_nan(p, x), a->nan, x);
    y = replace_where(p, PART1(x, "_equal_scalar scalar=inf"), isnan(a->posinf) ? most : a->posinf, y);
    p->out[0] = replace_where(p, PART1(x, "_equal_scalar scalar=-inf"), isnan(a->neginf) ? -most : a->neginf, y);
}

OF_ELEMENTS(nan_to_num, "Replaces NaN and infinities.", replace_non_finite, NULL,
            MX_SCHEMA(replace_attrs, replace_schema));

typedef struct choice_attrs {
    mx_number x, y;
} choice_attrs;

static const mx_attr one_number_schema[] = {
    {.name = "scalar", .kind = MX_ATTR_NUMBER, .preset = "0", .doc = "The number."},
    {0},
};

static const mx_attr two_numbers_schema[] = {
    {MX_FIELD(choice_attrs, x, NUMBER), .preset = "0", .doc = "Where the condition holds."},
    {MX_FIELD(choice_attrs, y, NUMBER), .preset = "0", .doc = "Elsewhere."},
    {0},
};

static mx_status dtype_of_second(const mx_types *t) { return mx_np_give_dtype(t, t->in[1]); }
static mx_status float32_dtype(const mx_types *t) { return mx_np_give_dtype(t, MX_FLOAT32); }

static mx_value the_number(const mx_parts *p) { return mx_np_constant(p, *(mx_number *)p->attrs, DTYPE(p->in[1])); }
static void number_else_array(const mx_parts *p) { p->out[0] = PART3(p->in[0], the_number(p), p->in[1], "_npi_where"); }
static void array_else_number(const mx_parts *p) { p->out[0] = PART3(p->in[0], p->in[1], the_number(p), "_npi_where"); }

static void number_else_number(const mx_parts *p) {
    const choice_attrs *a = p->attrs;
    p->out[0] = PART3(p->in[0], mx_np_constant(p, a->x, MX_FLOAT32), mx_np_constant(p, a->y, MX_FLOAT32), "_npi_where");
}

NUMPY(where_lscalar, "_npi_where_lscalar", "where(condition, scalar, y).", .inputs = {"condition", "y"},
      MX_SCHEMA(mx_number, one_number_schema), MX_COMPOSITE(number_else_array), .infer_dtype = dtype_of_second);
NUMPY(where_rscalar, "_npi_where_rscalar", "where(condition, x, scalar).", .inputs = {"condition", "x"},
      MX_SCHEMA(mx_number, one_number_schema), MX_COMPOSITE(array_else_number), .infer_dtype = dtype_of_second);
NUMPY(where_scalar2, "_npi_where_scalar2", "where(condition, x, y) for two numbers.", .inputs = {"condition"},
      MX_SCHEMA(choice_attrs, two_numbers_schema), MX_COMPOSITE(number_else_number), .infer_dtype = float32_dtype);

/* Horner's rule. */
static void polyval(const mx_parts *p) {
    const mx_value coefficients = p->in[0], x = p->in[1];
    if (RANK(coefficients) != 1) REFUSE("expected a vector of coefficients, got %d axes", RANK(coefficients));
    mx_value y = PART1(x, "zeros_like");
    for (int64_t i = 0; mx_parts_check(p, MX_OK) && i < LENGTH(coefficients, 0); i++)
        y = PART2(PART2(y, x, "elemwise_mul"), PART1(mx_np_slice(p, coefficients, 0, i, i + 1), "_np_squeeze"),
                  "broadcast_add");
    p->out[0] = y;
}

NUMPY(polyval, "_npi_polyval", "A polynomial's values, given its coefficients from the highest power down.",
      .inputs = {"p", "x"}, MX_COMPOSITE(polyval));

static const mx_attr constraint_schema[] = {{MX_IGNORED(msg)}, {0}};

static void check_constraint(const mx_parts *p) {
    const mx_value ones = PART1(CAST(p->in[0], MX_BOOL), "_contrib_checked expect=true");
    p->out[0] = PART1(PART1(PART1(ones, "logical_not"), "_np_sum"), "logical_not");
}

NUMPY(constraint_check, "_npx_constraint_check", "True, or an error if any element is false.", .inputs = {"input"},
      .schema = constraint_schema, MX_COMPOSITE(check_constraint), .infer_dtype = mx_np_bool_dtype);
