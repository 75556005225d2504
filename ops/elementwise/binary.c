/* Makes loops, rules and descriptors of the rows in binary.def. */
#include "ops/core/like.h"
#include "ops/cpu/vector_math.h"
#include "ops/elementwise/broadcast.h"
#include "ops/elementwise/table.h"

#define MX_TEMPLATE "ops/elementwise/binary_cpu.inc"
#include "ops/cpu/each_number.h"

static mx_pointwise with_scalar_b(const mx_op *op, const void *attrs) {
    return (mx_pointwise){op->variant, MX_SCALAR_IS_B, ((const mx_scalar_attrs *)attrs)->scalar};
}

static mx_pointwise with_scalar_a(const mx_op *op, const void *attrs) {
    return (mx_pointwise){op->variant, MX_SCALAR_IS_A, ((const mx_scalar_attrs *)attrs)->scalar};
}

static void broadcast_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    mx_pointwise_grad(builder, g, dx);
    for (int i = 0; i < 2; i++)
        if (dx[i].id) dx[i] = MX_APPLY(builder, sum_like, NULL, dx[i], g->in[i]);
}

static const mx_attr scalar_schema[] = {
    {MX_FIELD(mx_scalar_attrs, scalar, NUMBER), .preset = "1",
     .doc = "The number, which is cast to the array's dtype."},
    {MX_FIELD(mx_scalar_attrs, is_int, BOOL), .preset = "True", .doc = "If false, an integer array gives float64."},
    {0},
};

static mx_status scalar_dtype(const mx_types *t) {
    const mx_scalar_attrs *a = t->attrs;
    if (a->is_int || mx_dtype_is_float(t->in[0])) return mx_infer_same_dtype(t);
    if (t->in[0] != MX_DTYPE_UNKNOWN) return mx_expect_output_dtype(t, 0, MX_FLOAT64);
    return t->out[0] == MX_FLOAT64 ? MX_OK : mx_infer_same_dtype(t);
}

static void scalar_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_scalar_attrs *a = g->attrs;
    const mx_value dy = a->is_int ? g->dy[0] : MX_APPLY(builder, cast_like, NULL, g->dy[0], g->in[0]);
    mx_grad in_input_dtype = *g;
    in_input_dtype.dy = &dy;
    mx_pointwise_grad(builder, &in_input_dtype, dx);
}

static mx_value gelu_curvature(mx_builder *builder, mx_value x) {
    const mx_value square = SQUARE(x);
    return MUL(FROM(2, square), TIMES(OF(exp, TIMES(square, -0.5)), NORMAL_PEAK));
}

/* Of x * sigmoid(u), where u is a cubic in x. */
static mx_value gelu_tanh_curvature(mx_builder *builder, mx_value x) {
    const mx_value square = SQUARE(x), gate = OF(sigmoid, MUL(x, PLUS(TIMES(square, GELU_CUBIC), GELU_LINEAR)));
    const mx_value du = PLUS(TIMES(square, 3 * GELU_CUBIC), GELU_LINEAR);
    const mx_value bend = MUL(MUL(x, SQUARE(du)), FROM(1, TIMES(gate, 2)));
    return PAIR(sigmoid_grad, ADD(ADD(TIMES(du, 2), TIMES(square, 6 * GELU_CUBIC)), bend), gate);
}

static mx_value silu_curvature(mx_builder *builder, mx_value x) {
    const mx_value gate = OF(sigmoid, x);
    return PAIR(sigmoid_grad, PLUS(MUL(x, FROM(1, TIMES(gate, 2))), 2), gate);
}

static void decompose_swiglu(mx_builder *builder, const mx_decomposition *d, mx_value *out) {
    out[0] = MUL(MUL(d->in[0], OF(sigmoid, d->in[0])), d->in[1]);
}

/* a / (a * a + b * b), which neither overflows nor is NaN at the origin. */
static mx_value over_squared_radius(mx_builder *builder, mx_value a, mx_value b) {
    const mx_value radius = PAIR(hypot, a, b);
    return PAIR(div_or_zero, PAIR(div_or_zero, a, radius), radius);
}

/* exp(a) / (exp(a) + exp(b)). Equal infinities, whose difference is NaN, get half each. */
static mx_value share_of_sum(mx_builder *builder, mx_value a, mx_value b) {
    const mx_value gap = SUB(a, b);
    return OF(sigmoid, CHAIN(PAIR(equal, gap, gap), gap));
}

static void decompose_logaddexp(mx_builder *builder, const mx_decomposition *d, mx_value *out) {
    const mx_value larger = PAIR(maximum, d->in[0], d->in[1]), gap = SUB(d->in[0], d->in[1]);
    const mx_value sure_gap =
        MX_APPLY(builder, where, NULL, PAIR(equal, gap, gap), gap, MX_APPLY(builder, zeros_like, NULL, gap));
    out[0] = ADD(larger, OF(log1p, OF(exp, NEG(OF(abs, sure_gap)))));
}

/* The truncated quotient, less one where the signs differ and something remains. a - mod(a, b) could overflow. */
static void decompose_floor_divide(mx_builder *builder, const mx_decomposition *d, mx_value *out) {
    const mx_value a = d->in[0], b = d->in[1], modulus = PAIR(mod, a, b);
    const mx_value signs_differ = PAIR(not_equal, WITH(lesser_scalar, a, 0), WITH(lesser_scalar, b, 0));
    const mx_value is_lower = MUL(WITH(not_equal_scalar, modulus, 0), signs_differ);
    const mx_value rest = MX_APPLY(builder, where, NULL, is_lower, SUB(modulus, b), modulus);
    out[0] = SUB(OF(round, DIV(SUB(a, rest), b)), is_lower);
}

static void decompose_fmod(mx_builder *builder, const mx_decomposition *d, mx_value *out) {
    const mx_value a = d->in[0], b = d->in[1];
    out[0] = MUL(OF(sign, a), PAIR(mod, OF(abs, a), OF(abs, b)));
    /* The operator gives 0 for a divisor of 0, where floats want the NaN of 0 / 0. */
    if (mx_dtype_is_float(d->dtypes[0])) out[0] = ADD(out[0], DIV(MX_APPLY(builder, zeros_like, NULL, b), b));
}

static mx_status infer_same_integer(const mx_types *t) {
    MX_TRY(mx_infer_same_dtype(t));
    if (!mx_dtype_is_float(t->in[0])) return MX_OK;
    return mx_fail(MX_ERR_DTYPE, "expected integers or bools, got %s", mx_dtype_name(t->in[0]));
}

#define BINARY(id, numbers, element_cost, value, a_gradient, b_gradient)                                        \
    static void id##_derive(mx_builder *builder, mx_value dy, mx_value a, mx_value b, mx_value y, mx_value *da, \
                            mx_value *db) {                                                                     \
        *da = a_gradient;                                                                                       \
        *db = b_gradient;                                                                                       \
    }                                                                                                           \
    _Static_assert(sizeof #value <= MX_FORMULA_BYTES, "too long");                                              \
    const mx_formula mx_formula_##id = {                                                                        \
        #value,                                                                                                 \
        element_cost,                                                                                           \
        {{INSTANCES_##numbers(id##_both)}, {INSTANCES_##numbers(id##_a)}, {INSTANCES_##numbers(id##_b)}},       \
        id##_derive};

#define APPLIES(id) MX_ELEMENTWISE, MX_POINTWISE_KERNELS, .variant = &mx_formula_##id
#define WITH_SCALAR                                                                                                 \
    .family = "scalar", .inputs = {"data"}, MX_SCHEMA(mx_scalar_attrs, scalar_schema), .infer_dtype = scalar_dtype, \
    .grad = scalar_grad

#define SAME_SHAPE(id, description, ...)                              \
    MX_OP(elemwise_##id) = {__VA_ARGS__,                              \
                            .family = "elementwise",                  \
                            .doc = description ", for equal shapes.", \
                            .inputs = {"lhs", "rhs"},                 \
                            APPLIES(id),                              \
                            .pointwise = mx_formula_of_variant,       \
                            .grad = mx_pointwise_grad};
#define BROADCAST(id, description, ...)                                               \
    MX_OP(broadcast_##id) = {__VA_ARGS__,                                             \
                             .family = "broadcast",                                   \
                             .doc = description ", with broadcasting.",               \
                             .inputs = {"lhs", "rhs"},                                \
                             APPLIES(id),                                             \
                             .infer_shape = mx_infer_broadcast,                       \
                             .wants_channels_last = mx_broadcast_wants_channels_last, \
                             .pointwise = mx_formula_of_variant,                      \
                             .grad = broadcast_grad};
#define SCALAR_B(id, description, ...) \
    MX_OP(id##_scalar) = {__VA_ARGS__, .doc = description ".", WITH_SCALAR, APPLIES(id), .pointwise = with_scalar_b};
#define SCALAR_A(id, description, ...) \
    MX_OP(scalar_##id) = {__VA_ARGS__, .doc = description ".", WITH_SCALAR, APPLIES(id), .pointwise = with_scalar_a};
#include "ops/elementwise/binary.def"

MX_OP(grad_add) = {
    .name = "_grad_add",
    .family = "elementwise",
    .doc = "a + b, under the name that MXNet gives to a sum of gradients.",
    .inputs = {"lhs", "rhs"},
    APPLIES(add),
    .pointwise = mx_formula_of_variant,
    .grad = mx_pointwise_grad,
};
