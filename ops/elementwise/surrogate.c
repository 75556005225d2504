/* Operators whose gradient is chosen, and is not their derivative. */
#include "ops/core/batching.h"
#include "ops/elementwise/rules.h"

static void pass_through(mx_builder *builder, const mx_grad *g, mx_value *dx) { dx[0] = g->dy[0]; }

#define STRAIGHT_THROUGH(id)                                                                              \
    .name = "_contrib_" #id "_ste", .aliases = {"_sparse__contrib_" #id "_ste"}, .family = "elementwise", \
    .doc = #id ", through which the gradient passes unchanged.", .inputs = {"data"}, MX_ELEMENTWISE,      \
    .pointwise = mx_formula_of_variant, MX_POINTWISE_KERNELS, .grad = pass_through, .variant = &mx_formula_##id

MX_OP(round_ste) = {STRAIGHT_THROUGH(round)};
MX_OP(sign_ste) = {STRAIGHT_THROUGH(sign)};

static const mx_attr multiplier_schema[] = {
    {MX_FIELD(mx_scalar_attrs, scalar, NUMBER), .preset = "1", .doc = "The factor of the gradient."},
    {MX_IGNORED(is_int)},
    {0},
};

static void multiplier_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = TIMES(g->dy[0], ((const mx_scalar_attrs *)g->attrs)->scalar.real);
}

MX_OP(gradient_multiplier) = {
    .name = "_contrib_gradientmultiplier",
    .family = "elementwise",
    .doc = "A copy that scales the gradient, or with a negative factor reverses it.",
    MX_SCHEMA(mx_scalar_attrs, multiplier_schema),
    .inputs = {"data"},
    MX_ELEMENTWISE,
    .dtypes = MX_ALL_DTYPES,
    MX_COPY_KERNELS,
    .grad = multiplier_grad,
    .batch = mx_batch_rows,
};
