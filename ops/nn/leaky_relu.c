/* LeakyReLU: MXNet's home for every rectifier but the plain one. */
#include "ops/core/batching.h"
#include "ops/core/like.h"
#include "ops/elementwise/broadcast.h"
#include "ops/elementwise/rules.h"
#include "ops/gpu/map.h"
#include "ops/nn/along_axis.h"
#include "ops/random/draw.h"

typedef struct leaky_attrs {
    enum { ELU, GELU, LEAKY, PRELU, RRELU, SELU } act_type;
    double slope, lower_bound, upper_bound;
    bool approximate;
} leaky_attrs;

static const mx_attr leaky_schema[] = {
    {MX_FIELD(leaky_attrs, act_type, CHOICE), MX_CHOICES("elu", "gelu", "leaky", "prelu", "rrelu", "selu"),
     .preset = "leaky", .doc = "The function. prelu learns its slopes, and rrelu draws them while training."},
    {MX_FIELD(leaky_attrs, slope, REAL), .preset = "0.25", .doc = "The slope below 0 for leaky, and alpha for elu."},
    {MX_FIELD(leaky_attrs, lower_bound, REAL), .preset = "0.125", .doc = "The least slope that rrelu draws."},
    {MX_FIELD(leaky_attrs, upper_bound, REAL), .preset = "0.334", .doc = "The greatest slope that rrelu draws."},
    {MX_FIELD(leaky_attrs, approximate, BOOL), .preset = "False", .extension = true,
     .doc = "Makes gelu use its tanh form instead of erf."},
    {0},
};

static int leaky_inputs(const void *attrs) { return ((const leaky_attrs *)attrs)->act_type == PRELU ? 2 : 1; }
static int leaky_outputs(const void *attrs) { return ((const leaky_attrs *)attrs)->act_type == RRELU ? 2 : 1; }

static mx_status leaky_shape(const mx_shapes *s) {
    MX_TRY(mx_infer_same_shape_as_first(s));
    if (s->num_out > 1) MX_TRY(mx_expect_output(s, 1, s->in[0]));
    const mx_shape *data = &s->in[0];
    if (s->num_in == 1 || !mx_shape_is_known(data)) return MX_OK;
    if (!mx_shape_is_known(&s->in[1]))
        return s->in[1].rank > 1 ? MX_OK : mx_expect_input(s, 1, MX_SHAPE(data->rank ? data->dims[data->rank > 1] : 1));
    mx_shape joined = mx_shape_along_axis(&s->in[1], 1, data->rank);
    if (mx_broadcast_shapes(data, &joined, &joined) == MX_OK && mx_shape_equal(&joined, data)) return MX_OK;
    return mx_fail(MX_ERR_SHAPE, "expected 'gamma' with one slope, or one for each position along axis 1 of %s, got %s",
                   MX_SHAPE_TEXT(data), MX_SHAPE_TEXT(&s->in[1]));
}

/* The slopes are drawn in plain order, and so is a gamma of several axes stored. */
static bool leaky_wants_channels_last(const mx_call *call) {
    return call->in[0].layout == MX_CHANNELS_LAST && call->num_out == 1 &&
           (call->num_in == 1 || call->in[1].shape.rank <= 2);
}

static mx_pointwise leaky_formula(const mx_op *op, const void *attrs) {
    const leaky_attrs *a = attrs;
    switch (a->act_type) {
    case ELU: return (mx_pointwise){&mx_formula_elu, MX_SCALAR_IS_B, mx_number_of_real(a->slope)};
    case LEAKY: return (mx_pointwise){&mx_formula_leaky, MX_SCALAR_IS_B, mx_number_of_real(a->slope)};
    case GELU: return (mx_pointwise){.formula = a->approximate ? &mx_formula_gelu_tanh : &mx_formula_gelu};
    case SELU: return (mx_pointwise){.formula = &mx_formula_selu};
    default: return (mx_pointwise){0};
    }
}

static void draw_slopes(const void *context, int64_t begin, int64_t end) {
    enum { BATCH = 64 };
    const mx_call *call = context;
    const leaky_attrs *a = call->attrs;
    const mx_tensor *slopes = &call->out[1];
    for (int64_t at = begin; at < end; at += BATCH) {
        double drawn[BATCH];
        for (int i = 0; i < BATCH; i += 4) {
            const philox4x32_ctr_t bits = mx_random_block(call->draw, (uint64_t)(at + i) / 4);
            for (int k = 0; k < 4; k++)
                drawn[i + k] = a->lower_bound + (a->upper_bound - a->lower_bound) * mx_random_unit_float(bits.v[k]);
        }
        mx_convert((char *)slopes->data + at * mx_dtype_size(slopes->dtype), slopes->dtype, drawn, MX_FLOAT64,
                   mx_min(BATCH, end - at));
    }
}

static mx_status leaky_cpu(const mx_call *call) {
    const leaky_attrs *a = call->attrs;
    if (a->act_type != PRELU && a->act_type != RRELU) return mx_pointwise_kernel(call);
    mx_tensor slopes = a->act_type == PRELU ? call->in[1] : call->out[1];
    if (a->act_type == PRELU)
        slopes.shape = mx_shape_along_axis(&slopes.shape, 1, call->in[0].shape.rank);
    else if (call->is_train)
        mx_parallel_ranges(mx_tensor_size(&slopes), MX_TRANSCENDENTAL, 64, draw_slopes, call);
    else
        mx_tensor_fill(&slopes, (a->lower_bound + a->upper_bound) / 2);
    mx_formula_apply(&mx_formula_leaky, &call->out[0], &call->in[0], &slopes);
    return MX_OK;
}

static mx_status leaky_gpu(const mx_call *call) {
    const leaky_attrs *a = call->attrs;
    if (a->act_type != PRELU && a->act_type != RRELU) return mx_pointwise_gpu(call);
    mx_tensor operands[] = {call->in[0], a->act_type == PRELU ? call->in[1] : call->out[1]}, *slopes = &operands[1];
    const mx_draw_arguments evenly = {slopes->data, mx_tensor_size(slopes), .offset = a->lower_bound,
                                      .scale = a->upper_bound - a->lower_bound, .top = INFINITY};
    if (a->act_type == PRELU)
        slopes->shape = mx_shape_along_axis(&slopes->shape, 1, call->in[0].shape.rank);
    else if (call->is_train)
        MX_TRY(mx_gpu_sample(call, "uniform", slopes->dtype, mx_ceil_div(evenly.count, 4), evenly));
    else
        MX_TRY(mx_device_fill(slopes, call->ctx, (a->lower_bound + a->upper_bound) / 2));
    return mx_gpu_map(
        call, &(mx_map_args){
                  "out[0] = in[0] > 0 ? in[0] : in[0] * in[1]", slopes->dtype, 2, 1, operands, call->out, {{0, 0}}});
}

static void leaky_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const leaky_attrs *a = g->attrs;
    const mx_value x = g->in[0], y = g->out[0];
    mx_value slopes_grad;
    if (a->act_type == PRELU) {
        const mx_value slopes = MX_APPLY(builder, along_axis, NULL, g->in[1], x);
        mx_formula_leaky.derive(builder, g->dy[0], x, slopes, y, &dx[0], &slopes_grad);
        dx[1] = MX_APPLY(builder, reshape_like, NULL, MX_APPLY(builder, sum_like, NULL, slopes_grad, slopes), g->in[1]);
    } else if (a->act_type == RRELU) {
        mx_formula_leaky.derive(builder, g->dy[0], x, g->out[1], y, &dx[0], &slopes_grad);
    } else {
        /* Such a result has the sign of x, and the next layer usually keeps it anyway. */
        mx_grad from_result = *g;
        if (a->act_type == LEAKY && a->slope >= 0) from_result.in = g->out;
        mx_pointwise_grad(builder, &from_result, dx);
    }
}

/* For prelu and rrelu: the others are pointwise. */
static void leaky_batch(mx_builder *b, const mx_batching *v, mx_value *out) {
    v->as[0] = mx_stacked(v, &v->shapes[0]);
    if (v->num_in > 1) {
        const mx_shape slopes = mx_shape_along_axis(&v->shapes[1], 1, v->shapes[0].rank);
        v->as[1] = mx_stacked(v, &slopes);
        if (!v->is_batched[1]) v->as[1].dims[0] = 1;
    }
    mx_b_call_as(b, v, v->op, v->attrs, out);
}

MX_OP(leaky_relu) = {
    .name = "LeakyReLU",
    .family = "nn",
    .doc = "Rectifiers that let something through below 0.",
    .autocast = MX_AUTOCAST_WIDEST,
    .initializers = {[1] = "[\"Constant\", {\"value\": 0.25}]"},
    .flags = MX_OP_RANDOM,
    MX_SCHEMA(leaky_attrs, leaky_schema),
    .inputs = {"data", "gamma"},
    .num_inputs = leaky_inputs,
    .outputs = {"output", "mask"},
    .num_outputs = leaky_outputs,
    .num_visible = mx_just_one,
    .in_place = MX_AT(0),
    .infer_shape = leaky_shape,
    .infer_dtype = mx_infer_same_float,
    .layout_inputs = MX_AT(0),
    .layout_outputs = MX_AT(0),
    .wants_channels_last = leaky_wants_channels_last,
    .pointwise = leaky_formula,
    .dtypes = MX_FLOATS,
    .cpu = leaky_cpu,
    .gpu = leaky_gpu,
    .grad = leaky_grad,
    .batch = leaky_batch,
};
