/* Attention in operators that MXNet has, with whole matrices of scores. It reads no shape or dtype, so it holds for any
 * batch size and length.
 *
 * A weight of 0 does not cancel a NaN or an infinity, so the products would spread one from a hidden key to every query
 * and gradient. They are given zeros in place of such values, and the queries that see one are set to NaN afterwards.
 */
#include "ops/attention/attention.h"
#include "ops/attention/rules.h"
#include "ops/core/like.h"
#include "ops/elementwise/elementwise.h"
#include "ops/index/take.h"
#include "ops/nn/layers.h"
#include "ops/reduce/reduce.h"
#include "ops/shape/concat.h"

extern const mx_op mx_op_arange_like, mx_op_broadcast_like;

#define WHERE(condition, x, y) MX_APPLY(builder, where, NULL, condition, x, y)
#define BROADCAST(x, like) MX_APPLY(builder, broadcast_like, NULL, x, like)
#define WITH_AXIS(x, axis) MX_APPLY(builder, expand_dims, &(mx_axis_attrs){axis}, x)
#define AS_FLOAT32(x) MX_APPLY(builder, cast, &(mx_cast_attrs){MX_FLOAT32}, x)
#define IS_NONZERO(x) WITH(not_equal_scalar, x, 0)

/* The parts are all (batch, time, heads, width). */
static mx_value score(mx_builder *builder, const mx_value *parts) {
    return DOT_T(SCALED(SWAPPED(parts[MX_QUERY], 1, 2)), SWAPPED(parts[MX_KEY], 1, 2));
}

static mx_value mix(mx_builder *builder, mx_value scores, mx_value values) {
    return SWAPPED(DOT(MX_APPLY(builder, softmax, &MX_SOFTMAX_ALONG(-1), scores), SWAPPED(values, 1, 2)), 1, 2);
}

/* 0, 1 and so on along axis 1, in float32, as sixteen bits would round them. */
static mx_value steps_of(mx_builder *builder, mx_value x) {
    return OF(arange_like, AS_FLOAT32(MX_APPLY(builder, sum, (&(mx_reduce_attrs){{1, {1}}, .exclude = true}), x)));
}

static mx_value count_of(mx_builder *builder, mx_value steps) {
    return MX_APPLY(builder, sum, &MX_ALONG(0), OF(ones_like, steps));
}

/* x, if it holds only whole numbers from 0 to `most`. Otherwise running it fails, with an index out of range. */
static mx_value checked(mx_builder *builder, mx_value x, mx_value most) {
    const mx_value is_wrong = PAIR(not_equal, x, PAIR(minimum, OF(relu, OF(floor, x)), most));
    return MUL(x, MX_APPLY(builder, take, (&(mx_take_attrs){0, MX_RAISE}), OF(ones_like, most), is_wrong));
}

/* 1 where a query sees a key, in float32, and in a shape that broadcasts to (batch, queries, keys). See mask.h. */
static mx_value visibility(mx_builder *builder, const mx_decomposition *d, mx_value query_steps, mx_value key_steps) {
    const mx_attention_attrs *a = d->attrs;
    const mx_value queries = count_of(builder, query_steps), keys = count_of(builder, key_steps);
    const mx_value mask = AS_FLOAT32(d->in[d->num_in - 1]), columns = RESHAPED(key_steps, 1, 1, -1);
    const mx_value lengths = a->masking == MX_BY_LENGTH ? RESHAPED(checked(builder, mask, keys), -1, 1, 1) : keys;
    mx_value seen = PAIR(lesser, columns, lengths);
    if (a->masking == MX_BY_MASK) seen = MUL(seen, checked(builder, mask, OF(ones_like, keys)));
    if (!a->causal) return seen;
    const mx_value least_length = MUL(queries, PAIR(lesser_equal, queries, keys));
    const mx_value first_step = SUB(PAIR(maximum, lengths, least_length), queries);
    return MUL(seen, PAIR(lesser_equal, columns, ADD(RESHAPED(query_steps, 1, -1, 1), first_step)));
}

static mx_value attend_to_seen(mx_builder *builder, const mx_decomposition *d, const mx_value *parts) {
    mx_value finite[MX_ATTENTION_PARTS], is_flawed[MX_ATTENTION_PARTS]; /* The second are (batch, time, heads). */
    for (int i = 0; i < MX_ATTENTION_PARTS; i++) {
        const mx_value flaws = OF(block_grad, SUB(parts[i], parts[i]));
        finite[i] = WHERE(flaws, OF(zeros_like, parts[i]), parts[i]);
        is_flawed[i] = IS_NONZERO(MX_APPLY(builder, sum, (&(mx_reduce_attrs){.axis = {1, {3}}}), flaws));
    }
    const mx_value queries = is_flawed[MX_QUERY], keys = ADD(is_flawed[MX_KEY], is_flawed[MX_VALUE]);

    /* This product only lends its shape, (batch, queries, keys), and the data's dtype. */
    const mx_value pairs = DOT_T(queries, keys);
    const mx_value visible = visibility(builder, d, steps_of(builder, queries), steps_of(builder, keys));
    const mx_value seen = OF(block_grad, WHERE(BROADCAST(visible, pairs), OF(ones_like, pairs), OF(zeros_like, pairs)));
    const mx_value sees_any = IS_NONZERO(MX_APPLY(builder, sum, &MX_ALONG(2), seen));

    /* Hidden scores become -infinity, or 0 for a query that sees nothing, whose softmax would be NaN. */
    const mx_value scores = score(builder, finite), hidden = OF(block_grad, OF(log, FROM(1, sees_any)));
    const mx_value masked =
        WHERE(BROADCAST(WITH_AXIS(seen, 1), scores), scores, BROADCAST(WITH_AXIS(hidden, 1), scores));

    /* For each query and head: 1, or 0 if it sees nothing, or 0 / 0 if it has met a flaw. */
    const mx_value is_sound = WITH(equal_scalar, ADD(DOT(seen, keys), MUL(queries, sees_any)), 0);
    const mx_value factor = OF(block_grad, DIV(MUL(sees_any, is_sound), is_sound));
    return MUL(mix(builder, masked, finite[MX_VALUE]), WITH_AXIS(factor, 3));
}

void mx_decompose_attention(mx_builder *builder, const mx_decomposition *d, mx_value *out) {
    const mx_attention_attrs *a = d->attrs;
    const bool is_packed = mx_attention_arrays(d->op) == 1;
    const mx_split_attrs thirds = {.num_outputs = MX_ATTENTION_PARTS, .axis = 2};
    const mx_value first = is_packed ? MX_APPLY(builder, split, &thirds, d->in[0]) : ZERO;
    mx_value parts[MX_ATTENTION_PARTS];
    for (int i = 0; i < MX_ATTENTION_PARTS; i++)
        parts[i] = RESHAPED(is_packed ? mx_b_output(first, i) : d->in[i], KEEP, KEEP, SPLIT, a->heads, -1);

    /* A derivative also has to keep an unused query's flaws from the keys. */
    const bool is_plain = a->masking == MX_UNMASKED && !a->causal && !d->run;
    const mx_value y =
        is_plain ? mix(builder, score(builder, parts), parts[MX_VALUE]) : attend_to_seen(builder, d, parts);
    out[0] = RESHAPED(y, KEEP, KEEP, JOIN);
}
