/* Makes loops, rules and descriptors of the rows in unary.def. */
#include "ops/cpu/vector_math.h"
#include "ops/elementwise/table.h"

#define MX_TEMPLATE "ops/elementwise/unary_cpu.inc"
#include "ops/cpu/each_number.h"

static void decompose_silu(mx_builder *builder, const mx_decomposition *d, mx_value *out) {
    out[0] = MUL(d->in[0], OF(sigmoid, d->in[0]));
}

/* A half that was rounded to an odd number goes back by one. Integers have no halves, and pass unchanged. */
static void decompose_round_even(mx_builder *builder, const mx_decomposition *d, mx_value *out) {
    const mx_value away = OF(round, d->in[0]), twice_error = TIMES(SUB(away, d->in[0]), 2);
    const mx_value even = SUB(away, MUL(twice_error, WITH(mod_scalar, away, 2)));
    out[0] = MX_APPLY(builder, where, NULL, WITH(equal_scalar, OF(abs, twice_error), 1), even, away);
}

static void decompose_hard_swish(mx_builder *builder, const mx_decomposition *d, mx_value *out) {
    const mx_clip_attrs range = {mx_number_of_real(0), mx_number_of_real(1)};
    const mx_value line = PLUS(TIMES(d->in[0], 1.0 / 6), 0.5);
    out[0] = MUL(d->in[0], mx_b_apply(builder, &mx_op_clip, &range, &line, 1));
}

#define UNARY(id, numbers, element_cost, value, gradient, description, ...)                                          \
    static void id##_derive(mx_builder *builder, mx_value dy, mx_value x, mx_value unused, mx_value y, mx_value *dx, \
                            mx_value *none) {                                                                        \
        *dx = gradient;                                                                                              \
    }                                                                                                                \
    _Static_assert(sizeof #value <= MX_FORMULA_BYTES, "too long");                                                   \
    const mx_formula mx_formula_##id = {#value, element_cost, {{INSTANCES_##numbers(id##_loop)}}, id##_derive};      \
    MX_OP(id) = {__VA_ARGS__,                                                                                        \
                 .family = "elementwise",                                                                            \
                 .doc = description,                                                                                 \
                 .inputs = {"data"},                                                                                 \
                 MX_ELEMENTWISE,                                                                                     \
                 .pointwise = mx_formula_of_variant,                                                                 \
                 MX_POINTWISE_KERNELS,                                                                               \
                 .grad = mx_pointwise_grad,                                                                          \
                 .variant = &mx_formula_##id};
#include "ops/elementwise/unary.def"
