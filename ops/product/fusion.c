#include "ops/product/fusion.h"

#include <string.h>

#include "ops/elementwise/elementwise.h"

const mx_formula *const mx_fused_formulas[MX_FUSED_ACTIVATIONS] = {
    [MX_FUSED_RELU] = &mx_formula_relu,
    [MX_FUSED_GELU] = &mx_formula_gelu,
    [MX_FUSED_GELU_TANH] = &mx_formula_gelu_tanh,
    [MX_FUSED_SILU] = &mx_formula_silu,
    [MX_FUSED_SIGMOID] = &mx_formula_sigmoid,
    [MX_FUSED_TANH] = &mx_formula_tanh,
    [MX_FUSED_HARD_SWISH] = &mx_formula_hard_swish,
};

mx_status mx_fusion_infer_shape(const mx_shapes *s, const mx_fusion *fusion, const mx_op *plain, mx_shape *weight) {
    const int count = s->num_in - fusion->has_residual;
    mx_shape in[3] = {0};
    memcpy(in, s->in, count * sizeof *in);
    if (fusion->is_packed) in[1] = MX_UNKNOWN_SHAPE;
    MX_TRY(plain->infer_shape(&(mx_shapes){plain, s->attrs, count, 1, in, s->out}));
    *weight = in[1];
    if (fusion->is_packed) in[1] = s->in[1];
    memcpy(s->in, in, count * sizeof *in);
    MX_TRY(mx_shape_check_size(weight));
    MX_TRY(mx_shape_check_size(&s->out[0]));
    return fusion->has_residual ? mx_expect_input(s, count, s->out[0]) : MX_OK;
}

mx_status mx_infer_packed_dtype(const mx_types *t) {
    if (t->in[0] != MX_BFLOAT16 && t->in[0] != MX_DTYPE_UNKNOWN) MX_TRY(mx_expect_input_dtype(t, 0, MX_FLOAT32));
    return mx_infer_same_dtype(t);
}

mx_status mx_fusion_infer_dtype(const mx_types *t, const mx_fusion *fusion) {
    return fusion->is_packed ? mx_infer_packed_dtype(t) : mx_infer_same_float(t);
}

mx_epilogue mx_fusion_epilogue(const mx_call *call, const mx_fusion *fusion) {
    const int count = call->num_in - fusion->has_residual;
    mx_epilogue e = {count == 3 ? call->in[2].data : NULL, fusion->has_residual ? call->in[count].data : NULL,
                     .relu = fusion->activation == MX_FUSED_RELU || fusion->activation == MX_FUSED_RELU6,
                     .ceiling = fusion->activation == MX_FUSED_RELU6 ? 6 : 0};
    if (fusion->activation && !e.relu) {
        const int instance = mx_real_instance_for(call->out[0].dtype == MX_FLOAT64 ? MX_FLOAT64 : MX_FLOAT32);
        e.activation = mx_fused_formulas[fusion->activation]->loops[MX_BOTH_ADVANCE][instance];
    }
    return e;
}
