/* Local response normalisation. */
#include "ops/core/batching.h"
#include "ops/elementwise/rules.h"
#include "ops/gpu/map.h"
#include "ops/nn/pooling.h"

typedef struct lrn_attrs {
    double alpha, beta, knorm;
    int64_t nsize;
} lrn_attrs;

static const mx_attr lrn_schema[] = {
    {MX_FIELD(lrn_attrs, alpha, REAL), .preset = "0.0001", .doc = "The weight of the window's mean square."},
    {MX_FIELD(lrn_attrs, beta, REAL), .preset = "0.75", .doc = "The power of the divisor."},
    {MX_FIELD(lrn_attrs, knorm, REAL), .preset = "2", .doc = "Added to the weighted mean square."},
    {MX_FIELD(lrn_attrs, nsize, INT), .bound = MX_POSITIVE, .doc = "Channels in a window: an odd number."},
    {0},
};

static mx_status lrn_shape(const mx_shapes *s) {
    const lrn_attrs *a = s->attrs;
    if (a->nsize % 2 == 0) return mx_fail(MX_ERR_ARGUMENT, "expected an odd 'nsize', got %" PRId64, a->nsize);
    MX_TRY(mx_infer_same_shape(s));
    return mx_expect_rank_from(s, 0, 2);
}

/* The channels take the place of a pooled axis, and the pixels that of channels. */
static mx_status average_neighbours(const mx_call *call, const mx_tensor *out, const mx_tensor *in) {
    const lrn_attrs *a = call->attrs;
    const mx_axis_split s = mx_shape_split(&in->shape, 1);
    const mx_pool_axis channels = {s.length, s.length, a->nsize, 1, a->nsize / 2};
    const mx_pool pool = {s.outer, s.inner, {MX_POOL_NO_AXIS, channels, MX_POOL_NO_AXIS}, .divisor = MX_POOL_BY_KERNEL};
    return mx_pool_run(call, MX_POOL_PASS_SUM, &pool, out, in, NULL);
}

static mx_status lrn_cpu(const mx_call *call) {
    const lrn_attrs *a = call->attrs;
    const mx_tensor *x = &call->in[0], *y = &call->out[0], *base = &call->out[1];
    mx_formula_apply(&mx_formula_square, y, x, NULL);
    MX_TRY(average_neighbours(call, base, y));
    mx_formula_apply_real(&mx_formula_mul, base, base, a->alpha);
    mx_formula_apply_real(&mx_formula_add, base, base, a->knorm);
    mx_formula_apply_real(&mx_formula_power, y, base, -a->beta);
    mx_formula_apply(&mx_formula_mul, y, y, x);
    return MX_OK;
}

static mx_status lrn_gpu(const mx_call *call) {
    const lrn_attrs *a = call->attrs;
    const mx_tensor operands[] = {call->in[0], call->out[1]};
    MX_TRY(MX_MAP_CALL(call, "out[0] = in[0] * in[0]", {0, 0}));
    MX_TRY(average_neighbours(call, &call->out[1], &call->out[0]));
    return mx_gpu_map(
        call, &(mx_map_args){"out[1] = in[1] * number[0] + number[1]; out[0] = in[0] * pow(out[1], -number[2])",
                             call->in[0].dtype,
                             2,
                             2,
                             operands,
                             call->out,
                             {mx_number_of_real(a->alpha), mx_number_of_real(a->knorm), mx_number_of_real(a->beta)}});
}

static mx_status neighbours_kernel(const mx_call *call) {
    return average_neighbours(call, &call->out[0], &call->in[0]);
}

static void neighbours_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = mx_b_apply(builder, g->op, g->attrs, g->dy, 1);
}

MX_OP(average_neighbours) = {
    .name = "_average_neighbours",
    .family = "nn",
    .doc = "The mean over LRN's window of channels, which is its own transpose.",
    .flags = MX_OP_INTERNAL,
    MX_SCHEMA(lrn_attrs, lrn_schema),
    .inputs = {"data"},
    .infer_shape = lrn_shape,
    MX_ON_ANY_DEVICE(neighbours_kernel),
    .grad = neighbours_grad,
    .batch = mx_batch_rows,
};

static void lrn_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const lrn_attrs *a = g->attrs;
    const mx_value x = g->in[0], base = g->out[1], direct = MUL(g->dy[0], WITH(power_scalar, base, -a->beta));
    const mx_value by_base = ADD(g->dy[1], TIMES(DIV(MUL(direct, x), base), -a->beta));
    dx[0] = ADD(direct, MUL(TIMES(x, 2 * a->alpha), MX_APPLY(builder, average_neighbours, a, by_base)));
}

MX_OP(lrn) = {
    .name = "LRN",
    .family = "nn",
    .doc = "x / (knorm + alpha * the mean of x * x over nsize neighbouring channels) ^ beta.",
    MX_SCHEMA(lrn_attrs, lrn_schema),
    .inputs = {"data"},
    .outputs = {"output", "tmp_norm"},
    .num_visible = mx_just_one,
    .infer_shape = lrn_shape,
    .infer_dtype = mx_infer_same_float,
    .cpu = lrn_cpu,
    .gpu = lrn_gpu,
    .grad = lrn_grad,
    .batch = mx_batch_rows,
};
