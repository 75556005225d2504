/* The gradient of attention's gradient. It is rarely wanted, so it is spelt out with whole matrices of scores. */
#include "ops/attention/mask.h"
#include "ops/attention/rules.h"
#include "ops/elementwise/select.h"
#include "ops/init/like.h"
#include "ops/nn/softmax.h"
#include "ops/reduce/reduce.h"
#include "ops/shape/concat.h"

/* (batch, time, units) to (batch, heads, time, width), and back. */
#define SPLIT_HEADS(x, heads) SWAPPED(RESHAPED(x, KEEP, KEEP, SPLIT, heads, -1), 1, 2)
#define JOIN_HEADS(x) RESHAPED(SWAPPED(x, 1, 2), KEEP, KEEP, JOIN)

typedef struct parts {
    mx_value q, k, v;
} parts;

static parts split_parts(mx_builder *builder, const mx_grad *g, const mx_value *arrays) {
    const int64_t heads = ((const mx_attention_attrs *)g->attrs)->heads;
    const mx_split_attrs thirds = {.num_outputs = MX_ATTENTION_PARTS, .axis = 2};
    const bool is_packed = mx_attention_arrays(g->op) == 1;
    const mx_value first = is_packed ? MX_APPLY(builder, split, &thirds, arrays[0]) : ZERO;
    mx_value split[MX_ATTENTION_PARTS];
    for (int i = 0; i < MX_ATTENTION_PARTS; i++)
        split[i] = SPLIT_HEADS(is_packed ? mx_b_output(first, i) : arrays[i], heads);
    return (parts){split[MX_QUERY], split[MX_KEY], split[MX_VALUE]};
}

/* 0 where x is finite, and NaN elsewhere. */
static mx_value flaws_of(mx_builder *builder, mx_value x) { return SUB(x, x); }

/* x, with zeros where `condition` is not 0. */
static mx_value unless(mx_builder *builder, mx_value condition, mx_value x) {
    return mx_b_apply(builder, &mx_op_where, NULL, (mx_value[]){condition, OF(zeros_like, x), x}, 3);
}

static mx_value finite_part(mx_builder *builder, mx_value x) { return unless(builder, flaws_of(builder, x), x); }

static mx_value weights_of(mx_builder *builder, const mx_grad *g, mx_value scores) {
    const bool is_masked = ((const mx_attention_attrs *)g->attrs)->masking != MX_UNMASKED;
    const mx_value inputs[] = {scores, g->in[g->num_in - 1]};
    const mx_value seen = mx_b_apply(builder, &mx_op_attention_mask, g->attrs, inputs, 1 + is_masked);
    return MUL(seen, MX_APPLY(builder, softmax, &MX_SOFTMAX_ALONG(-1), ADD(scores, TIMES(PLUS(seen, -1), 1e30))));
}

/* x less its mean under the weights. */
static mx_value centered(mx_builder *builder, mx_value weights, mx_value x) {
    return SUB(x, MX_APPLY(builder, sum, &MX_ALONG(-1), MUL(weights, x)));
}

/* With weights p, the backward operator gives dq = ds k, dk = ds^T q and dv = p^T dy, where ds = p * e and e is the
 * centered dy v^T. Against heads h, that is the sum of p * (e * a + dy hv^T), where a is the centered hq k^T + q hk^T.
 * The scale of the scores is left out here.
 *
 * The products would spread a NaN or an infinity to queries that do not see it, so they take only finite inputs. The
 * output shows which queries did see one, and it comes back in through their dy. */
void mx_attention_second_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const parts given = split_parts(builder, g, g->in + MX_ATTENTION_INPUTS), h = split_parts(builder, g, g->dy);
    const parts x = {finite_part(builder, given.q), finite_part(builder, given.k), finite_part(builder, given.v)};
    const mx_value grad = g->in[MX_ATTENTION_GRAD], flaws = flaws_of(builder, g->in[MX_ATTENTION_OUTPUT]);
    const mx_value dy = SPLIT_HEADS(ADD(grad, unless(builder, OF(logical_not, grad), flaws)),
                                    ((const mx_attention_attrs *)g->attrs)->heads);
    const mx_value q = SCALED(x.q), hq = SCALED(h.q), p = weights_of(builder, g, DOT_T(q, x.k));
    const mx_value e = centered(builder, p, DOT_T(dy, x.v));
    const mx_value a = centered(builder, p, ADD(DOT_T(hq, x.k), DOT_T(q, h.k)));
    const mx_value ds = MUL(p, e), through_e = MUL(p, a);
    const mx_value through_p = MUL(p, centered(builder, p, ADD(MUL(e, a), DOT_T(dy, h.v))));

    dx[MX_ATTENTION_GRAD] = ADD(JOIN_HEADS(ADD(DOT(through_e, x.v), DOT(p, h.v))), flaws);
    mx_value grads[MX_ATTENTION_PARTS];
    grads[MX_QUERY] = JOIN_HEADS(SCALED(ADD(DOT(through_p, x.k), DOT(ds, h.k))));
    grads[MX_KEY] = JOIN_HEADS(ADD(T_DOT(through_p, q), T_DOT(ds, hq)));
    grads[MX_VALUE] = JOIN_HEADS(T_DOT(through_e, dy));
    const int arrays = mx_attention_arrays(g->op);
    if (arrays == 1) grads[0] = mx_b_apply(builder, &mx_op_concat, &(mx_concat_attrs){2}, grads, MX_ATTENTION_PARTS);
    for (int i = 0; i < arrays; i++) dx[MX_ATTENTION_INPUTS + i] = grads[i];
}
