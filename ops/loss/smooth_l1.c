#include "ops/elementwise/elementwise.h"

typedef struct smooth_l1_attrs {
    double scalar;
} smooth_l1_attrs;

static const mx_attr smooth_l1_schema[] = {
    {MX_FIELD(smooth_l1_attrs, scalar, REAL), .preset = "1", .doc = "The parabola ends where |x| is 1 / scalar^2."},
    {0},
};

static mx_pointwise smooth_l1_formula(const mx_op *op, const void *attrs) {
    const double sigma = ((const smooth_l1_attrs *)attrs)->scalar;
    return (mx_pointwise){&mx_formula_huber, MX_SCALAR_IS_B, mx_number_of_real(sigma * sigma)};
}

MX_OP(smooth_l1) = {
    .name = "smooth_l1",
    .family = "loss",
    .autocast = MX_AUTOCAST_FLOAT32,
    .doc = "(scalar * x)^2 / 2 near 0, and a line of slope 1 further out.",
    MX_SCHEMA(smooth_l1_attrs, smooth_l1_schema),
    .inputs = {"data"},
    .infer_dtype = mx_infer_same_float,
    MX_ELEMENTWISE,
    .pointwise = smooth_l1_formula,
    MX_POINTWISE_KERNELS,
    .grad = mx_pointwise_grad,
};
