/* The kernel and the rule of any operator that says which formula it applies. */
#include <string.h>

#include "ops/core/like.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gpu/map.h"

mx_pointwise mx_formula_of_variant(const mx_op *op, const void *attrs) {
    return (mx_pointwise){.formula = op->variant};
}

mx_number mx_scalar_for(mx_number number, mx_dtype dtype) {
    _Alignas(8) char element[8];
    if (!mx_dtype_is_float(dtype)) {
        mx_convert(element, dtype, &number.integer, MX_INT64, 1);
        mx_convert(&number.integer, MX_INT64, element, dtype, 1);
        return mx_number_of_integer(number.integer);
    }
    /* Rounding to float16 would make x / 1e5 or x * 1e-8 zero, where the result is well within its range. */
    if (dtype == MX_FLOAT16 && (fabs(number.real) > 0x1.ffcp15 || fabs(number.real) < 0x1p-14)) return number;
    mx_convert(element, dtype, &number.real, MX_FLOAT64, 1);
    mx_convert(&number.real, MX_FLOAT64, element, dtype, 1);
    return number;
}

static void apply_with_scalar(const mx_pointwise *p, const mx_tensor *out, const mx_tensor *array) {
    const mx_number number = mx_scalar_for(p->scalar, out->dtype);
    _Alignas(8) char element[8];
    const mx_tensor scalar = {.data = element, .dtype = mx_formula_dtype(p->formula, out->dtype)};
    if (scalar.dtype == MX_INT64)
        mx_convert(element, scalar.dtype, &number.integer, MX_INT64, 1);
    else
        mx_convert(element, scalar.dtype, &number.real, MX_FLOAT64, 1);
    const bool is_first = p->scalar_role == MX_SCALAR_IS_A;
    mx_formula_apply(p->formula, out, is_first ? &scalar : array, is_first ? array : &scalar);
}

mx_status mx_pointwise_kernel(const mx_call *call) {
    const mx_pointwise p = call->op->pointwise(call->op, call->attrs);
    if (p.scalar_role == MX_NO_SCALAR)
        mx_formula_apply(p.formula, &call->out[0], &call->in[0], call->num_in > 1 ? &call->in[1] : NULL);
    else
        apply_with_scalar(&p, &call->out[0], &call->in[0]);
    return MX_OK;
}

mx_status mx_pointwise_gpu(const mx_call *call) {
    const mx_pointwise p = call->op->pointwise(call->op, call->attrs);
    const char *operands = p.scalar_role == MX_SCALAR_IS_A   ? "const T a = number[0], b = in[0]; out[0] = "
                           : p.scalar_role == MX_SCALAR_IS_B ? "const T a = in[0], b = number[0]; out[0] = "
                           : call->num_in > 1                ? "const T a = in[0], b = in[1]; out[0] = "
                                                             : "const T x = in[0]; out[0] = ";
    char body[MX_FORMULA_BYTES * 2];
    stpcpy(stpcpy(body, operands), p.formula->text);
    mx_map_args map = {body, call->out[0].dtype, call->num_in, 1, call->in, call->out, MX_NO_NUMBERS};
    if (mx_formula_dtype(p.formula, map.dtype) == MX_FLOAT64) map.dtype = MX_FLOAT64;
    if (p.scalar_role != MX_NO_SCALAR) map.numbers[0] = mx_scalar_for(p.scalar, call->declared_dtype);
    return mx_gpu_map(call, &map);
}

/* With the number as an array of no dimensions, the formula's own rule applies. */
void mx_pointwise_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_pointwise p = g->op->pointwise(g->op, g->attrs);
    const mx_value x = g->in[0];
    mx_value other = {0}, unused;
    if (g->num_in > 1) other = g->in[1];
    if (p.scalar_role != MX_NO_SCALAR) other = MX_APPLY(builder, scalar_like, &p.scalar, x);
    if (p.scalar_role == MX_SCALAR_IS_A)
        p.formula->derive(builder, g->dy[0], other, x, g->out[0], &unused, &dx[0]);
    else
        p.formula->derive(builder, g->dy[0], x, other, g->out[0], &dx[0], g->num_in > 1 ? &dx[1] : &unused);
}
