/* The layers of normalize.h under vmap. Members that share the parameters, and whose samples share no statistics, are
 * just more samples. Otherwise their channels lie side by side, each with its own parameters; but a line has a
 * parameter for each position, so there they are applied apart. */
#include "ops/shape/batch.h"
#include "ops/core/like.h"
#include "ops/elementwise/rules.h"
#include "ops/normalization/normalize.h"
#include "ops/reduce/reduce.h"

enum { LINE_AXIS = 2 }; /* Of (members, outer, length, inner). */

/* The backward operator's inputs are the gradient, the layer's first three, and its statistics. */
typedef struct layer {
    mx_builder *builder;
    const mx_batching *v;
    mx_norm_attrs a;
    bool is_backward;
    int gamma; /* The inputs before it have the shape of the data. */
    mx_axis_split split;
} layer;

static bool is_statistic(const layer *l, int input) { return l->is_backward && input > l->gamma + 1; }

static bool shares_parameters(const layer *l) {
    for (int i = l->gamma; i < l->v->num_in; i++)
        if (l->v->is_batched[i] && (!is_statistic(l, i) || l->a.kind.scope == MX_PER_CHANNEL)) return false;
    return !l->is_backward || !(l->v->is_wanted[1] || l->v->is_wanted[2]);
}

static void join_samples(const layer *l, mx_value *out) {
    const mx_batching *v = l->v;
    const bool is_per_channel = l->a.kind.scope == MX_PER_CHANNEL;
    mx_value in[MX_MAX_NAMES];
    for (int i = 0; i < v->num_in; i++) {
        const bool has_samples = i < l->gamma || (is_statistic(l, i) && !is_per_channel);
        in[i] = has_samples ? mx_b_input(l->builder, v, i, mx_folded(v, &v->shapes[i])) : v->in[i];
    }
    mx_b_call(l->builder, v, v->attrs, in, out);
    for (int i = 1; i < v->num_out && is_per_channel && !l->is_backward; i++)
        out[i] = mx_b_repeated(l->builder, v, out[i], l->split.length);
}

static void join_channels(const layer *l, mx_value *out) {
    mx_builder *b = l->builder;
    const mx_batching *v = l->v;
    const int64_t outer = l->split.outer, parameters = v->size * v->shapes[l->gamma].dims[0];
    const bool is_per_channel = l->a.kind.scope == MX_PER_CHANNEL;
    mx_value in[MX_MAX_NAMES];
    for (int i = 0; i < v->num_in; i++) {
        const mx_shape data = MX_SHAPE(outer, v->size * l->split.length, l->split.inner);
        in[i] = i < l->gamma ? mx_b_members_inside(b, v, i, outer, data)
                : is_statistic(l, i) && !is_per_channel
                    ? mx_b_members_inside(b, v, i, outer, MX_SHAPE(outer, parameters))
                    : mx_b_input(b, v, i, MX_SHAPE(parameters));
    }
    mx_norm_attrs joined = *(const mx_norm_attrs *)v->attrs;
    joined.axis = 1;
    if (l->a.kind.scope == MX_PER_GROUP) joined.num_groups *= v->size;
    mx_b_call(b, v, &joined, in, out);
    for (int i = 0; i < (is_per_channel || l->is_backward ? 1 : v->num_out); i++)
        out[i] = mx_b_members_outside(b, v, out[i], i, outer);
}

static mx_value as_lines(const layer *l, int input, int64_t length) {
    return mx_b_input(l->builder, l->v, input, MX_SHAPE(l->v->size, l->split.outer, length, l->split.inner));
}

/* To broadcast against `lines`, in its dtype. */
static mx_value line_parameter(const layer *l, int input, mx_value lines) {
    const mx_shape shape = MX_SHAPE(l->v->is_batched[input] ? l->v->size : 1, 1, l->split.length, 1);
    return MX_APPLY(l->builder, cast_like, NULL, mx_b_input(l->builder, l->v, input, shape), lines);
}

static void batch_lines(const layer *l, mx_value *out) {
    mx_builder *builder = l->builder;
    const mx_batching *v = l->v;
    const int gamma = l->gamma, beta = gamma + 1;
    const bool is_shared = !v->is_batched[gamma] && !v->is_batched[beta];
    const mx_value like = mx_b_like(builder, v->in[gamma], v->shapes[gamma]);
    const mx_value ones = OF(ones_like, like), zeros = OF(zeros_like, like),
                   x = as_lines(l, gamma - 1, l->split.length);
    const mx_value scale = is_shared ? v->in[gamma] : ones, shift = is_shared ? v->in[beta] : zeros;
    mx_norm_attrs a = *(const mx_norm_attrs *)v->attrs;
    a.axis = LINE_AXIS;
    if (!l->is_backward) {
        mx_b_call(builder, v, &a, (mx_value[]){x, scale, shift}, out);
        if (!is_shared) out[0] = ADD(MUL(out[0], line_parameter(l, gamma, x)), line_parameter(l, beta, x));
        return;
    }
    const mx_value dy = as_lines(l, 0, l->split.length), scaled = is_shared ? dy : MUL(dy, line_parameter(l, gamma, x));
    mx_b_call(builder, v, &a, (mx_value[]){scaled, x, scale, shift, as_lines(l, beta + 1, 1), as_lines(l, beta + 2, 1)},
              out);
    const mx_value normal =
        MX_APPLY(builder, layer_norm, (&(mx_norm_attrs){.eps = a.eps, .axis = LINE_AXIS}), x, ones, zeros);
    const mx_reduce_attrs other_axes = {.axis = {2, {LINE_AXIS - 1, LINE_AXIS + 1}}};
    out[1] = MX_APPLY(builder, sum, &other_axes, MUL(dy, normal));
    out[2] = MX_APPLY(builder, sum, &other_axes, dy);
}

void mx_norm_batch(mx_builder *builder, const mx_batching *v, mx_value *out) {
    enum { MOVING_MEAN = 3, MOVING_VAR };
    const bool is_backward = v->op == &mx_op_backward_norm;
    layer l = {builder, v, mx_norm_settings(v->op, v->attrs), is_backward, .gamma = 1 + is_backward};
    l.split = mx_shape_split(&v->shapes[0], l.a.axis);
    const bool learns_statistics = l.a.kind.scope == MX_PER_CHANNEL && v->is_train && !l.a.use_global_stats;
    const bool channels_lead = l.a.axis == 0 || l.a.axis == -v->shapes[0].rank;
    if (learns_statistics && !is_backward && !(v->is_batched[MOVING_MEAN] && v->is_batched[MOVING_VAR])) return;
    if (l.a.kind.scope == MX_PER_LINE)
        batch_lines(&l, out);
    else if (!learns_statistics && !channels_lead && shares_parameters(&l))
        join_samples(&l, out);
    else if (v->size > 0)
        join_channels(&l, out);
}
