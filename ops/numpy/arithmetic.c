/* Functions of two operands, which may differ in dtype, or of an array and a number. */
#include "ops/elementwise/broadcast.h"
#include "ops/elementwise/elementwise.h"
#include "ops/numpy/numpy.h"

static const mx_attr scalar_schema[] = {
    {MX_FIELD(mx_scalar_attrs, scalar, NUMBER), .preset = "1", .doc = "The number."},
    {MX_FIELD(mx_scalar_attrs, is_int, BOOL), .preset = "True", .doc = "If false, an integer array gives float64."},
    {0},
};

/* The dtype in which a call is computed: that of both operands, or what an array has with a number. */
static mx_dtype common_dtype(const void *attrs, int num_in, const mx_dtype *in) {
    if (in[0] == MX_DTYPE_UNKNOWN || in[num_in - 1] == MX_DTYPE_UNKNOWN) return MX_DTYPE_UNKNOWN;
    if (num_in == 2) return mx_dtype_promote(in[0], in[1]);
    if (mx_dtype_is_float(in[0])) return in[0];
    return !((const mx_scalar_attrs *)attrs)->is_int ? MX_FLOAT64 : in[0] == MX_BOOL ? MX_INT64 : in[0];
}

static mx_dtype quotient_dtype(int num_in, const mx_dtype *in) {
    const mx_dtype dtype = common_dtype(&(mx_scalar_attrs){.is_int = true}, num_in, in);
    return dtype == MX_DTYPE_UNKNOWN || mx_dtype_is_float(dtype) ? dtype : MX_FLOAT32;
}

static mx_status arithmetic_dtype(const mx_types *t) {
    return mx_np_give_dtype(t, common_dtype(t->attrs, t->num_in, t->in));
}

static mx_status division_dtype(const mx_types *t) { return mx_np_give_dtype(t, quotient_dtype(t->num_in, t->in)); }

static mx_dtype working_dtype(const mx_parts *p) {
    const mx_dtype in[] = {DTYPE(p->in[0]), DTYPE(p->in[p->num_in - 1])};
    return p->op->infer_dtype == division_dtype ? quotient_dtype(p->num_in, in) : common_dtype(p->attrs, p->num_in, in);
}

/* Operand 0 or 1 in the working dtype. A number is an array of rank 0. */
static mx_value operand(const mx_parts *p, int position) {
    if (position < p->num_in) return CAST(p->in[position], working_dtype(p));
    return mx_np_constant(p, ((const mx_scalar_attrs *)p->attrs)->scalar, working_dtype(p));
}

static void on_arrays(const mx_parts *p) { p->out[0] = PART2(operand(p, 0), operand(p, 1), "%s", mx_main_part(p)); }
static void reversed(const mx_parts *p) { p->out[0] = PART2(operand(p, 1), operand(p, 0), "%s", mx_main_part(p)); }

static void on_scalar(const mx_parts *p) {
    p->out[0] = PART1(operand(p, 0), "%s scalar=%s", mx_main_part(p), NUMBER(((mx_scalar_attrs *)p->attrs)->scalar));
}

/* The reader of MXNet 2.0's graphs divides by 1 to make floats of integers. */
static void divide_by_scalar(const mx_parts *p) {
    if (((const mx_scalar_attrs *)p->attrs)->scalar.real == 1)
        p->out[0] = p->in[0];
    else
        on_scalar(p);
}

/* A NaN loses to any number. */
static void extreme_of_numbers(const mx_parts *p) {
    const mx_value a = operand(p, 0), b = operand(p, 1);
    const mx_value takes_a =
        PART2(PART2(a, b, "%s", mx_main_part(p)), PART2(b, b, "broadcast_not_equal"), "broadcast_logical_or");
    p->out[0] = PART3(takes_a, a, b, "_npi_where");
}

static mx_value scale_by_power(const mx_parts *p, mx_value x, mx_value exponent) {
    return PART2(x, PART1(exponent, "_rpower_scalar scalar=2"), "broadcast_mul");
}

static void ldexp_rule(const mx_parts *p) { p->out[0] = scale_by_power(p, operand(p, 0), operand(p, 1)); }
static void reversed_ldexp(const mx_parts *p) { p->out[0] = scale_by_power(p, operand(p, 1), operand(p, 0)); }

#define OF_ARRAYS(id, doc, rule, part, ...)                                                                \
    NUMPY(id, "_npi_" #id, doc ", with broadcasting.", .inputs = {"lhs", "rhs"}, MX_COMPOSITE(rule, part), \
          .infer_shape = mx_infer_broadcast, __VA_ARGS__)
#define OF_SCALAR(id, doc, rule, part, ...)                                                          \
    NUMPY(id##_scalar, "_npi_" #id "_scalar", doc ".", .inputs = {"data"}, MX_COMPOSITE(rule, part), \
          MX_SCHEMA(mx_scalar_attrs, scalar_schema), .infer_shape = mx_infer_same_shape, __VA_ARGS__)
#define NUMBERS .infer_dtype = arithmetic_dtype
#define FLOATS .infer_dtype = division_dtype
#define BOOLS .infer_dtype = mx_np_bool_dtype

OF_ARRAYS(add, "a + b", on_arrays, "broadcast_add", NUMBERS);
OF_SCALAR(add, "x + scalar", on_scalar, "_plus_scalar", NUMBERS);
OF_ARRAYS(subtract, "a - b", on_arrays, "broadcast_sub", NUMBERS);
OF_SCALAR(subtract, "x - scalar", on_scalar, "_minus_scalar", NUMBERS);
OF_SCALAR(rsubtract, "scalar - x", on_scalar, "_rminus_scalar", NUMBERS);
OF_ARRAYS(multiply, "a * b", on_arrays, "broadcast_mul", NUMBERS);
OF_SCALAR(multiply, "x * scalar", on_scalar, "_mul_scalar", NUMBERS);
OF_ARRAYS(true_divide, "a / b as floats", on_arrays, "broadcast_div", FLOATS);
OF_SCALAR(true_divide, "x / scalar as floats", divide_by_scalar, "_div_scalar", FLOATS);
OF_SCALAR(rtrue_divide, "scalar / x as floats", on_scalar, "_rdiv_scalar", FLOATS);
OF_ARRAYS(mod, "a mod b", on_arrays, "broadcast_mod", NUMBERS);
OF_SCALAR(mod, "x mod scalar", on_scalar, "_mod_scalar", NUMBERS);
OF_SCALAR(rmod, "scalar mod x", on_scalar, "_rmod_scalar", NUMBERS);
OF_ARRAYS(power, "a to the power b", on_arrays, "broadcast_power", NUMBERS);
OF_SCALAR(power, "x to the power scalar", on_scalar, "_power_scalar", NUMBERS);
OF_SCALAR(rpower, "scalar to the power x", on_scalar, "_rpower_scalar", NUMBERS);
OF_ARRAYS(hypot, "sqrt(a * a + b * b)", on_arrays, "broadcast_hypot", NUMBERS);
OF_ARRAYS(ldexp, "a times 2 to the power b", ldexp_rule, NULL, NUMBERS);
OF_SCALAR(ldexp, "x times 2 to the power scalar", ldexp_rule, NULL, NUMBERS);
OF_SCALAR(rldexp, "scalar times 2 to the power x", reversed_ldexp, NULL, NUMBERS);
OF_ARRAYS(fmax, "The larger number", extreme_of_numbers, "broadcast_greater_equal", NUMBERS, SINCE_2_0);
OF_SCALAR(fmax, "The larger number", extreme_of_numbers, "broadcast_greater_equal", NUMBERS, SINCE_2_0);
OF_ARRAYS(fmin, "The smaller number", extreme_of_numbers, "broadcast_lesser_equal", NUMBERS, SINCE_2_0);
OF_SCALAR(fmin, "The smaller number", extreme_of_numbers, "broadcast_lesser_equal", NUMBERS, SINCE_2_0);

#define COMPARISON(id, sign, part, ...)                                                      \
    OF_ARRAYS(id, "Whether a " sign " b", on_arrays, "broadcast_" part, BOOLS, __VA_ARGS__); \
    OF_SCALAR(id, "Whether x " sign " scalar", on_scalar, "_" part "_scalar", BOOLS, __VA_ARGS__)

COMPARISON(equal, "==", "equal", );
COMPARISON(not_equal, "!=", "not_equal", );
COMPARISON(greater, ">", "greater", );
COMPARISON(greater_equal, ">=", "greater_equal", );
COMPARISON(less, "<", "lesser", );
COMPARISON(less_equal, "<=", "lesser_equal", );
COMPARISON(logical_and, "and", "logical_and", SINCE_2_0);
COMPARISON(logical_or, "or", "logical_or", SINCE_2_0);
COMPARISON(logical_xor, "xor", "logical_xor", SINCE_2_0);

/* The forms with a number, of functions whose kernels take two arrays. */
#define WITH_SCALAR(id, ...) OF_SCALAR(id, #id "(x, scalar)", on_arrays, "_npi_" #id, NUMBERS, __VA_ARGS__)
#define WITH_SCALAR_ON_EITHER_SIDE(id, ...) \
    WITH_SCALAR(id, __VA_ARGS__);           \
    OF_SCALAR(r##id, #id "(scalar, x)", reversed, "_npi_" #id, NUMBERS, __VA_ARGS__)

WITH_SCALAR_ON_EITHER_SIDE(arctan2, );
WITH_SCALAR_ON_EITHER_SIDE(copysign, );
WITH_SCALAR_ON_EITHER_SIDE(floor_divide, SINCE_2_0);
WITH_SCALAR_ON_EITHER_SIDE(fmod, SINCE_2_0);
WITH_SCALAR_ON_EITHER_SIDE(bitwise_left_shift, SINCE_2_0);
WITH_SCALAR_ON_EITHER_SIDE(bitwise_right_shift, SINCE_2_0);
WITH_SCALAR(bitwise_and, );
WITH_SCALAR(bitwise_or, );
WITH_SCALAR(bitwise_xor, );
WITH_SCALAR(lcm, );
WITH_SCALAR(gcd, SINCE_2_0);
WITH_SCALAR(logaddexp, SINCE_2_0);
