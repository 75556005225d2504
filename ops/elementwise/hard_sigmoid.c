#include "ops/elementwise/rules.h"
#include "ops/gpu/map.h"

typedef struct hard_sigmoid_attrs {
    double alpha, beta;
} hard_sigmoid_attrs;

static const mx_attr hard_sigmoid_schema[] = {
    {MX_FIELD(hard_sigmoid_attrs, alpha, REAL), .preset = "0.2", .doc = "The slope."},
    {MX_FIELD(hard_sigmoid_attrs, beta, REAL), .preset = "0.5", .doc = "The value at 0."},
    {0},
};

static mx_status hard_sigmoid_cpu(const mx_call *call) {
    const hard_sigmoid_attrs *a = call->attrs;
    mx_formula_apply_real(&mx_formula_mul, &call->out[0], &call->in[0], a->alpha);
    mx_formula_apply_real(&mx_formula_ramp, &call->out[0], &call->out[0], a->beta);
    return MX_OK;
}

static mx_status hard_sigmoid_gpu(const mx_call *call) {
    const hard_sigmoid_attrs *a = call->attrs;
    return MX_MAP_CALL(call, "out[0] = MINIMUM(MAXIMUM(in[0] * number[0] + number[1], 0), 1)",
                       mx_number_of_real(a->alpha), mx_number_of_real(a->beta));
}

static void hard_sigmoid_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = TIMES(PAIR(ramp_grad, g->dy[0], g->out[0]), ((const hard_sigmoid_attrs *)g->attrs)->alpha);
}

MX_OP(hard_sigmoid) = {
    .name = "hard_sigmoid",
    .family = "elementwise",
    .doc = "alpha * x + beta, held within 0 and 1.",
    .autocast = MX_AUTOCAST_WIDEST,
    MX_SCHEMA(hard_sigmoid_attrs, hard_sigmoid_schema),
    .inputs = {"data"},
    .infer_dtype = mx_infer_same_float,
    MX_ELEMENTWISE,
    .independent_axes = mx_axes_of_first,
    .cpu = hard_sigmoid_cpu,
    .gpu_dtypes = MX_FLOATS,
    .gpu = hard_sigmoid_gpu,
    .grad = hard_sigmoid_grad,
};
