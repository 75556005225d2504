#include "ops/core/batching.h"
#include "ops/elementwise/rules.h"
#include "ops/gpu/map.h"
#include "ops/reduce/reduce.h"

typedef struct l2_attrs {
    double eps;
    enum { CHANNEL, INSTANCE, SPATIAL } mode;
} l2_attrs;

static const mx_attr l2_schema[] = {
    {MX_FIELD(l2_attrs, eps, REAL), .preset = "1e-10", .doc = "Added to the sum of squares."},
    {MX_FIELD(l2_attrs, mode, CHOICE), MX_CHOICES("channel", "instance", "spatial"), .preset = "instance",
     .doc = "What gets length 1: axis 1, the axes after 0, or the axes after 1."},
    {0},
};

static mx_reduce_attrs summed_axes(const l2_attrs *a) {
    const mx_reduce_attrs spatial = {.axis = {2, {0, 1}}, .keepdims = true, .exclude = true};
    return a->mode == CHANNEL ? MX_ALONG(1) : a->mode == INSTANCE ? MX_ALL_BUT(0) : spatial;
}

static mx_status l2_shape(const mx_shapes *s) {
    const l2_attrs *a = s->attrs;
    const mx_reduce_attrs summed = summed_axes(a);
    MX_TRY(mx_infer_same_shape_as_first(s));
    MX_TRY(mx_expect_rank_from(s, 0, a->mode == SPATIAL ? 3 : 2));
    if (!mx_shape_has_rank(&s->in[0])) return MX_OK;
    mx_axes axes;
    MX_TRY(mx_reduce_axes(&summed, s->in[0].rank, &axes));
    return mx_expect_output(s, 1, mx_reduced_shape(&s->in[0], axes, true));
}

static mx_status l2_kernel(const mx_call *call) {
    const l2_attrs *a = call->attrs;
    const mx_reduce_attrs summed = summed_axes(a);
    const mx_tensor *norm = &call->out[1];
    MX_TRY(mx_reduce_kernel(call, &summed, (mx_reduction){.fold = MX_FOLD_SQUARE_SUM}, 1));
    if (call->ctx.type == MX_GPU) {
        const mx_tensor operands[] = {call->in[0], *norm};
        MX_TRY(mx_gpu_map(
            call, &(mx_map_args){
                      "out[0] = sqrt(in[0] + number[0])", norm->dtype, 1, 1, norm, norm, {mx_number_of_real(a->eps)}}));
        return mx_gpu_map(call,
                          &(mx_map_args){"out[0] = in[0] / in[1]", norm->dtype, 2, 1, operands, call->out, {{0, 0}}});
    }
    mx_formula_apply_real(&mx_formula_add, norm, norm, a->eps);
    mx_formula_apply(&mx_formula_sqrt, norm, norm, NULL);
    mx_formula_apply(&mx_formula_div, &call->out[0], &call->in[0], norm);
    return MX_OK;
}

/* The norm has a gradient of its own, which arrives at the next order. */
static void l2_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_reduce_attrs summed = summed_axes(g->attrs);
    const mx_value y = g->out[0], scaled = PAIR(div_or_zero, g->dy[0], g->out[1]);
    dx[0] = ADD(scaled, MUL(y, SUB(g->dy[1], MX_APPLY(builder, sum, &summed, MUL(scaled, y)))));
}

MX_OP(l2_normalization) = {
    .name = "L2Normalization",
    .family = "nn",
    .doc = "Divides by the root of a sum of squares.",
    .autocast = MX_AUTOCAST_FLOAT32,
    MX_SCHEMA(l2_attrs, l2_schema),
    .inputs = {"data"},
    .outputs = {"output", "norm"},
    .num_visible = mx_just_one,
    .in_place = MX_AT(0),
    .infer_shape = l2_shape,
    .infer_dtype = mx_infer_same_float,
    .layout_inputs = MX_AT(0),
    .layout_outputs = MX_AT(0),
    MX_REDUCES_ON_ANY_DEVICE(l2_kernel),
    .grad = l2_grad,
    .batch = mx_batch_rows,
};
