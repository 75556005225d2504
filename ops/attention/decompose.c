/* Attention in operators that MXNet has, with whole matrices of scores. It reads no shape, so it holds for any
 * batch size and length.
 *
 * A weight of 0 does not cancel a NaN or an infinity, so the products would spread one from a hidden key to every query
 * and gradient. They are given zeros in place of such values, and the queries that see one are set to NaN afterwards.
 */
#include "ops/attention/mask.h"
#include "ops/attention/rules.h"
#include "ops/core/derivative.h"
#include "ops/core/like.h"
#include "ops/index/take.h"
#include "ops/nn/layers.h"

extern const mx_op mx_op_broadcast_like;

#define WHERE(condition, x, y) MX_APPLY(builder, where, NULL, condition, x, y)
#define BROADCAST(x, like) MX_APPLY(builder, broadcast_like, NULL, x, like)
#define IS_NONZERO(x) WITH(not_equal_scalar, x, 0)

/* Sixteen bits would round them. */
#define STEPS(x, axis) mx_b_steps(builder, x, axis, MX_FLOAT32)

/* The parts are all (batch, time, heads, width). */
static mx_value score(mx_builder *builder, const mx_attention_attrs *a, const mx_value *parts) {
    const mx_value queries = SWAPPED(parts[MX_QUERY], 1, 2);
    return DOT_T(isnan(a->scale) ? SCALED(queries) : TIMES(queries, a->scale), SWAPPED(parts[MX_KEY], 1, 2));
}

/* A derivative drops what the forward call did. */
static mx_value drop(mx_builder *builder, const mx_decomposition *d, mx_value weights) {
    const mx_attention_attrs *a = d->attrs;
    if (a->dropout == 0 || (d->run && !d->run->call->is_train)) return weights;
    if (d->run) return MUL(weights, MX_APPLY(builder, attention_dropout, a, d->run->memo, weights));
    return MX_APPLY(builder, dropout, (&(mx_dropout_attrs){.p = a->dropout, .mode = MX_DROPS_IN_TRAINING}), weights);
}

static mx_value mix(mx_builder *builder, const mx_decomposition *d, mx_value scores, mx_value values) {
    const mx_value weights = drop(builder, d, MX_APPLY(builder, softmax, &MX_SOFTMAX_ALONG(-1), scores));
    return SWAPPED(DOT(weights, SWAPPED(values, 1, 2)), 1, 2);
}

/* x, if it holds only whole numbers from 0 to `most`. Otherwise running it fails, with an index out of range. */
static mx_value checked(mx_builder *builder, mx_value x, mx_value most) {
    const mx_value is_wrong = PAIR(not_equal, x, PAIR(minimum, OF(relu, OF(floor, x)), most));
    return MUL(x, MX_APPLY(builder, take, (&(mx_take_attrs){0, MX_RAISE}), OF(ones_like, most), is_wrong));
}

/* 1 where a query sees a key, in float32, and in a shape that broadcasts to (batch, queries, keys). See mask.h. */
static mx_value visibility(mx_builder *builder, const mx_decomposition *d, mx_value query_steps, mx_value key_steps) {
    const mx_attention_attrs *a = d->attrs;
    const mx_value queries = mx_b_count(builder, query_steps), keys = mx_b_count(builder, key_steps);
    const mx_value columns = RESHAPED(key_steps, 1, 1, -1), one = OF(ones_like, keys);
    mx_value mask = a->masking == MX_UNMASKED ? ZERO : CAST(d->in[mx_attention_arrays(d->op)], MX_FLOAT32),
             lengths = keys;
    if (a->masking == MX_BY_LENGTH) lengths = RESHAPED(checked(builder, mask, keys), -1, 1, 1);
    if (a->masking == MX_BY_KEY_MASK) {
        mask = WITH_AXIS(mask, 1);
        lengths = MX_APPLY(builder, max, &MX_ALONG(2), MUL(mask, PLUS(columns, 1)));
    }
    mx_value seen = PAIR(lesser, columns, lengths);
    if (a->masking == MX_BY_MASK || a->masking == MX_BY_KEY_MASK) seen = MUL(seen, checked(builder, mask, one));
    if (!a->causal && a->window == MX_NONE) return seen;
    const mx_value least_length = MUL(queries, PAIR(lesser_equal, queries, keys));
    const mx_value first_step = SUB(PAIR(maximum, lengths, least_length), queries);
    const mx_value ages = SUB(ADD(RESHAPED(query_steps, 1, -1, 1), first_step), columns);
    if (a->causal) seen = MUL(seen, WITH(greater_equal_scalar, ages, 0));
    return a->window == MX_NONE ? seen : MUL(seen, WITH(lesser_scalar, OF(abs, ages), (double)a->window));
}

/* The heads are arranged in sets that see the same keys: all in one, unless a bias may hide keys from only some. */
static mx_value attend_to_seen(mx_builder *builder, const mx_decomposition *d, const mx_value *parts) {
    const mx_attention_attrs *a = d->attrs;
    const int64_t sets = a->use_bias ? a->heads : 1;
    mx_value finite[MX_ATTENTION_PARTS], is_flawed[MX_ATTENTION_PARTS]; /* The second are (batch, sets, time, heads). */
    for (int i = 0; i < MX_ATTENTION_PARTS; i++) {
        const mx_value flaws = OF(block_grad, SUB(parts[i], parts[i]));
        const mx_value by_head = IS_NONZERO(MX_APPLY(builder, sum, (&(mx_reduce_attrs){.axis = {1, {3}}}), flaws));
        finite[i] = WHERE(flaws, OF(zeros_like, parts[i]), parts[i]);
        is_flawed[i] = SWAPPED(RESHAPED(by_head, KEEP, KEEP, sets, a->heads / sets), 1, 2);
    }
    const mx_value queries = is_flawed[MX_QUERY], keys = ADD(is_flawed[MX_KEY], is_flawed[MX_VALUE]);
    mx_value visible = WITH_AXIS(visibility(builder, d, STEPS(queries, 2), STEPS(keys, 2)), 1);
    mx_value scores = score(builder, a, finite);
    if (a->use_bias) {
        const mx_dtype dtype = d->dtypes[0];
        const mx_value bias = dtype == MX_DTYPE_UNKNOWN ? d->in[d->num_in - 1] : CAST(d->in[d->num_in - 1], dtype);
        visible = MUL(visible, CAST(WITH(not_equal_scalar, bias, -INFINITY), MX_FLOAT32));
        scores = ADD(scores, bias);
    }

    /* This product only lends its shape, (batch, sets, queries, keys), and the data's dtype. */
    const mx_value pairs = DOT_T(queries, keys);
    const mx_value seen = OF(block_grad, WHERE(BROADCAST(visible, pairs), OF(ones_like, pairs), OF(zeros_like, pairs)));
    const mx_value sees_any = IS_NONZERO(MX_APPLY(builder, sum, &MX_ALONG(3), seen));

    /* Hidden scores become -infinity, or 0 for a query that sees nothing, whose softmax would be NaN. */
    const mx_value hidden = OF(block_grad, OF(log, FROM(1, sees_any)));
    const mx_value masked = WHERE(BROADCAST(seen, scores), scores, BROADCAST(hidden, scores));

    /* For each query and head: 1, or 0 if it sees nothing, or 0 / 0 if it has met a flaw. */
    const mx_value is_sound = WITH(equal_scalar, ADD(DOT(seen, keys), MUL(queries, sees_any)), 0);
    const mx_value factor = OF(block_grad, DIV(MUL(sees_any, is_sound), is_sound));
    return MUL(mix(builder, d, masked, finite[MX_VALUE]), RESHAPED(SWAPPED(factor, 1, 2), KEEP, KEEP, a->heads, 1));
}

/* Gives each head of queries keys and values of its own. */
static void separate_heads(mx_builder *builder, const mx_decomposition *d, mx_value *parts) {
    const mx_attention_attrs *a = d->attrs;
    const int64_t kv_heads = mx_kv_heads(a), all_heads = a->heads + 2 * kv_heads, group = a->heads / kv_heads;
    const int64_t starts[] = {0, a->heads, a->heads + kv_heads, all_heads};
    const mx_value packed =
        mx_attention_arrays(d->op) == 1 ? RESHAPED(d->in[0], KEEP, KEEP, SPLIT, all_heads, -1) : ZERO;
    for (int i = 0; i < MX_ATTENTION_PARTS; i++)
        parts[i] = mx_attention_arrays(d->op) == 1
                       ? SLICED(packed, 2, starts[i], starts[i + 1])
                       : RESHAPED(d->in[i], KEEP, KEEP, SPLIT, starts[i + 1] - starts[i], -1);
    const mx_value groups = OF(floor, TIMES(PLUS(STEPS(parts[MX_QUERY], 2), 0.5), 1 / (double)group));
    for (int i = MX_KEY; i <= MX_VALUE; i++) {
        const bool is_cache = i < mx_attention_arrays(d->op) && d->dtypes[i] != d->dtypes[MX_QUERY];
        if (is_cache && d->dtypes[MX_QUERY] != MX_DTYPE_UNKNOWN) parts[i] = CAST(parts[i], d->dtypes[MX_QUERY]);
        if (group > 1) parts[i] = MX_APPLY(builder, take, (&(mx_take_attrs){2, MX_CLIP}), parts[i], groups);
    }
}

void mx_decompose_attention(mx_builder *builder, const mx_decomposition *d, mx_value *out) {
    const mx_attention_attrs *a = d->attrs;
    mx_value parts[MX_ATTENTION_PARTS];
    separate_heads(builder, d, parts);

    /* A derivative also has to keep an unused query's flaws from the keys. */
    const bool sees_all = a->masking == MX_UNMASKED && !a->causal && a->window == MX_NONE && !a->use_bias;
    const mx_value y = sees_all && !d->run ? mix(builder, d, score(builder, a, parts), parts[MX_VALUE])
                                           : attend_to_seen(builder, d, parts);
    out[0] = RESHAPED(y, KEEP, KEEP, JOIN);
}
