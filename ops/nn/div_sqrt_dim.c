#include "ops/core/batching.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gpu/map.h"

static mx_status div_sqrt_dim_shape(const mx_shapes *s) {
    MX_TRY(mx_infer_same_shape(s));
    return mx_expect_rank_from(s, 0, 1);
}

static mx_status div_sqrt_dim_kernel(const mx_call *call) {
    const double width = (double)mx_shape_split(&call->in[0].shape, -1).length;
    if (call->ctx.type == MX_GPU)
        return MX_MAP_CALL(call, "out[0] = in[0] / number[0]", mx_number_of_real(sqrt(width)));
    mx_formula_apply_real(&mx_formula_div, &call->out[0], &call->in[0], sqrt(width));
    return MX_OK;
}

static void div_sqrt_dim_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = mx_b_apply(builder, g->op, NULL, g->dy, 1);
}

MX_OP(div_sqrt_dim) = {
    .name = "_contrib_div_sqrt_dim",
    .family = "attention",
    .doc = "Divides by the square root of the last dimension.",
    .inputs = {"data"},
    .infer_shape = div_sqrt_dim_shape,
    .infer_dtype = mx_infer_same_float,
    MX_ELEMENTWISE,
    MX_ON_ANY_DEVICE(div_sqrt_dim_kernel),
    .dtypes = MX_FLOATS,
    .grad = div_sqrt_dim_grad,
    .batch = mx_batch_stacked,
};
