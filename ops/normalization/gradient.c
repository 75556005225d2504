/* The fused backward operator of the layers in normalize.h, and its own gradient. */
#include "ops/core/batching.h"
#include "ops/core/like.h"
#include "ops/elementwise/rules.h"
#include "ops/nn/along_axis.h"
#include "ops/normalization/kernel.h"
#include "ops/reduce/reduce.h"

extern const mx_op mx_op_backward_clip;

enum { DY, DATA, GAMMA, BETA, MEAN, SPREAD };

void mx_norm_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_norm_attrs a = mx_norm_settings(g->op, g->attrs);
    const mx_value first =
        MX_APPLY(builder, backward_norm, &a, g->dy[0], g->in[0], g->in[1], g->in[2], g->out[1], g->out[2]);
    for (int i = 0; i < 3; i++) dx[i] = mx_b_output(first, i);
}

static mx_status is_training_shape(const mx_shapes *s) { return mx_expect_output(s, 0, (mx_shape){0}); }

static mx_status is_training_kernel(const mx_call *call) {
    return mx_device_fill(&call->out[0], call->ctx, call->is_train);
}

static void is_training_batch(mx_builder *builder, const mx_batching *v, mx_value *out) {
    out[0] = mx_b_repeated(builder, v, OF(is_training, v->in[0]), 1);
}

MX_OP(is_training) = {
    .name = "_is_training",
    .family = "nn",
    .doc = "1 in training mode and otherwise 0, in the dtype of another array: how a rule can follow the mode.",
    .flags = MX_OP_INTERNAL,
    .inputs = {"like"},
    .infer_shape = is_training_shape,
    .dtypes = MX_ALL_DTYPES,
    MX_ON_ANY_DEVICE(is_training_kernel),
    .grad = mx_zero_grad,
    .batch = is_training_batch,
};

/* The forward call again, in operators that can be differentiated. Groups are made to look like channels. */
typedef struct replay {
    mx_builder *builder;
    mx_norm_attrs a;
    mx_reduce_attrs over_set;
    mx_value x, normal, inverse_std;
    mx_value is_live; /* 1 if the statistics come from the data and 0 if not; absent where they always do. */
} replay;

static mx_value as_data(const replay *r, mx_value value) {
    const mx_reshape_attrs grouped = {.shape = {3, {0, r->a.num_groups, -1}}};
    return r->a.kind.scope == MX_PER_GROUP ? MX_APPLY(r->builder, reshape, &grouped, value) : value;
}

static mx_value as_parameter(const replay *r, mx_value value) {
    return MX_APPLY(r->builder, along_axis, &(mx_axis_attrs){r->a.axis},
                    MX_APPLY(r->builder, cast_like, NULL, value, r->x), r->x);
}

static mx_value if_live(const replay *r, mx_value value) {
    mx_builder *builder = r->builder;
    return r->is_live.id ? CHAIN(r->is_live, value) : value;
}

static mx_value set_mean(const replay *r, mx_value value) {
    return if_live(r, MX_APPLY(r->builder, mean, &r->over_set, value));
}

static mx_value or_frozen(const replay *r, mx_value live, mx_value saved) {
    mx_builder *builder = r->builder;
    if (!r->is_live.id) return live;
    return ADD(if_live(r, live), CHAIN(FROM(1, r->is_live), as_parameter(r, OF(block_grad, saved))));
}

static replay replay_forward(mx_builder *builder, const mx_grad *g) {
    replay r = {builder, *(const mx_norm_attrs *)g->attrs,
                .over_set = {{2, {0, 1}}, .keepdims = true, .exclude = true}};
    if (r.a.kind.scope == MX_PER_LINE) r.over_set = MX_ALONG(r.a.axis);
    r.x = as_data(&r, g->in[DATA]);
    if (r.a.kind.scope == MX_PER_CHANNEL) {
        r.over_set = MX_ALL_BUT(r.a.axis);
        r.is_live = TIMES(OF(is_training, r.x), !r.a.use_global_stats);
    }
    const mx_value deviation = SUB(r.x, or_frozen(&r, set_mean(&r, r.x), g->in[MEAN]));
    const mx_value saved = r.a.kind.spread == MX_VARIANCE ? OF(rsqrt, PLUS(g->in[SPREAD], r.a.eps)) : g->in[SPREAD];
    r.inverse_std = or_frozen(&r, OF(rsqrt, PLUS(set_mean(&r, SQUARE(deviation)), r.a.eps)), saved);
    r.normal = MUL(deviation, r.inverse_std);
    return r;
}

/* The Jacobian of `normal` by x, which is symmetric, times v. */
static mx_value through(const replay *r, mx_value v) {
    mx_builder *builder = r->builder;
    return MUL(r->inverse_std, SUB(SUB(v, set_mean(r, v)), MUL(r->normal, set_mean(r, MUL(v, r->normal)))));
}

/* The gradient by x of the sum of u * through(v). */
static mx_value curvature(const replay *r, mx_value u, mx_value v) {
    mx_builder *builder = r->builder;
    const mx_value through_u = through(r, u), through_v = through(r, v);
    const mx_value cross =
        ADD(MUL(through_u, set_mean(r, MUL(v, r->normal))), MUL(through_v, set_mean(r, MUL(u, r->normal))));
    return MUL(NEG(r->inverse_std), ADD(cross, MUL(r->normal, set_mean(r, MUL(u, through_v)))));
}

/* A gradient, after the relu or clip whose input was y. */
static mx_value gated(const replay *r, mx_value gradient, mx_value y) {
    mx_builder *builder = r->builder;
    const mx_clip_attrs range = {mx_number_of_real(0), mx_number_of_real(r->a.ceiling)};
    return r->a.kind.has_relu ? PAIR(relu_grad, gradient, y) : MX_APPLY(builder, backward_clip, &range, gradient, y);
}

/* The operator gave through(dy * gamma), the sum of dy * normal, and the sum of dy. */
static void backward_norm_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const replay r = replay_forward(builder, g);
    const bool is_fixed = r.a.fix_gamma;
    const mx_value gamma = as_parameter(&r, is_fixed ? OF(ones_like, g->in[GAMMA]) : g->in[GAMMA]);
    const mx_value data_head = as_data(&r, g->dy[0]), moved = through(&r, data_head);
    const mx_value gamma_head = as_parameter(&r, is_fixed ? OF(zeros_like, g->dy[1]) : g->dy[1]);
    mx_value dy = as_data(&r, g->in[DY]);
    mx_value by_dy = ADD(ADD(MUL(moved, gamma), MUL(r.normal, gamma_head)), as_parameter(&r, g->dy[2]));
    if (r.a.kind.has_relu || r.a.ceiling != 0) {
        const mx_value y = ADD(MUL(r.normal, gamma), as_parameter(&r, g->in[BETA]));
        dy = gated(&r, dy, y);
        by_dy = gated(&r, by_dy, y);
    }
    const mx_value by_data = ADD(through(&r, MUL(dy, gamma_head)), curvature(&r, data_head, MUL(dy, gamma)));
    const mx_reduce_attrs per_parameter = {.axis = {1, {r.a.axis}}, .exclude = true};
    dx[DY] = MX_APPLY(builder, reshape_like, NULL, by_dy, g->in[DY]);
    dx[DATA] = MX_APPLY(builder, reshape_like, NULL, by_data, g->in[DATA]);
    if (!is_fixed)
        dx[GAMMA] =
            MX_APPLY(builder, cast_like, NULL, MX_APPLY(builder, sum, &per_parameter, MUL(dy, moved)), g->in[GAMMA]);
}

#define OF_LAYER(field, field_kind, value) \
    { MX_FIELD(mx_norm_attrs, field, field_kind), .preset = (value), .doc = "As in the forward call." }
#define OF_KIND(field, field_kind) \
    .name = #field, .offset = offsetof(mx_norm_attrs, kind.field), .kind = MX_ATTR_##field_kind

static const mx_attr backward_schema[] = {
    {OF_KIND(scope, CHOICE), MX_CHOICES("channel", "instance", "group", "line"), .preset = "channel",
     .doc = "What shares statistics."},
    {OF_KIND(spread, CHOICE), MX_CHOICES("variance", "std", "inverse_std"), .preset = "variance",
     .doc = "What the last input holds."},
    {OF_KIND(has_relu, BOOL), .preset = "False", .doc = "Whether the layer ends in a relu."},
    OF_LAYER(eps, REAL, "0.001"),
    OF_LAYER(ceiling, REAL, "0"),
    OF_LAYER(axis, INT, "1"),
    OF_LAYER(num_groups, INT, "1"),
    OF_LAYER(fix_gamma, BOOL, "False"),
    OF_LAYER(use_global_stats, BOOL, "False"),
    {0},
};

static mx_status backward_shape(const mx_shapes *s) {
    for (int i = 0; i < s->num_out; i++) MX_TRY(mx_expect_output(s, i, s->in[DATA + i]));
    return mx_expect_input(s, DY, s->in[DATA]);
}

static mx_status backward_dtype(const mx_types *t) {
    for (int i = 0; i < t->num_out; i++) MX_TRY(mx_expect_output_dtype(t, i, t->in[DATA + i]));
    return mx_expect_input_dtype(t, DY, t->in[DATA]);
}

MX_OP(backward_norm) = {
    .name = "_backward_normalization",
    .family = "nn",
    .doc = "The gradients of a normalisation layer's data, gamma and beta.",
    .flags = MX_OP_INTERNAL,
    MX_SCHEMA(mx_norm_attrs, backward_schema),
    .inputs = {"grad", "data", "gamma", "beta", "mean", "spread"},
    .outputs = {"data_grad", "gamma_grad", "beta_grad"},
    .in_place = MX_AT(DY) | MX_AT(DATA),
    .infer_shape = backward_shape,
    .infer_dtype = backward_dtype,
    .dtypes = MX_REALS | MX_DTYPE_BIT(MX_BFLOAT16),
    .layout_inputs = MX_AT(DY) | MX_AT(DATA),
    .layout_outputs = MX_AT(0),
    .wants_channels_last = mx_norm_wants_channels_last,
    .workspace = mx_norm_workspace,
    .cpu = mx_norm_backward_cpu,
    MX_NORMALISES_ON_GPU,
    .grad = backward_norm_grad,
    .batch = mx_norm_batch,
};
