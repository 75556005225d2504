#include "ops/nn/layers.h"

#include "ops/elementwise/elementwise.h"

static const mx_attr activation_schema[] = {
    {MX_FIELD(mx_activation_attrs, act_type, CHOICE), MX_CHOICES("relu", "sigmoid", "softrelu", "softsign", "tanh"),
     .doc = "The function; softrelu is log(1 + exp(x))."},
    {0},
};

static mx_pointwise activation_formula(const mx_op *op, const void *attrs) {
    static const mx_formula *const formulas[] = {&mx_formula_relu, &mx_formula_sigmoid, &mx_formula_softrelu,
                                                 &mx_formula_softsign, &mx_formula_tanh};
    return (mx_pointwise){.formula = formulas[((const mx_activation_attrs *)attrs)->act_type]};
}

MX_OP(activation) = {
    .name = "Activation",
    .family = "nn",
    .doc = "Applies an activation function to each element.",
    MX_SCHEMA(mx_activation_attrs, activation_schema),
    .inputs = {"data"},
    .infer_dtype = mx_infer_same_float,
    MX_ELEMENTWISE,
    .pointwise = activation_formula,
    MX_POINTWISE_KERNELS,
    .grad = mx_pointwise_grad,
};
