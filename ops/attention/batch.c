/* Attention under vmap: the members' samples are joined into one batch. */
#include <string.h>

#include "ops/attention/attention.h"
#include "ops/core/like.h"
#include "ops/shape/batch.h"
#include "ops/shape/concat.h"

enum { MASK_RANK = 3, BIAS_RANK = 4 };

/* A mask or a bias, which broadcasts over the samples, for each of the joined ones. */
static mx_value for_each_sample(mx_builder *b, const mx_batching *v, int input, int rank, bool may_be_shared) {
    const int64_t samples = v->shapes[0].dims[0];
    const mx_shape own = mx_stacked_to_rank(v, &v->shapes[input], rank);
    if (may_be_shared && !v->is_batched[input] && own.dims[1] == 1) return v->in[input];
    mx_shape each = own, joined = {rank, {v->size * samples}};
    each.dims[1] = samples;
    for (int axis = 1; axis < rank; axis++) joined.dims[axis] = own.dims[1 + axis];
    const mx_value x = mx_b_input(b, v, input, own);
    return mx_b_shaped(b, MX_APPLY(b, expand_like, NULL, x, mx_b_like(b, x, each)), joined);
}

/* A memo has room for a draw if there is dropout, and then one or two sections with an entry for each query. */
typedef struct memo_layout {
    int64_t draw, sections, entries;
} memo_layout;

static mx_value join_memos(mx_builder *b, const mx_batching *v, memo_layout m) {
    const int64_t used = m.sections * m.entries;
    mx_value memos = mx_b_input(b, v, MX_ATTENTION_MEMO, MX_SHAPE(v->size, m.draw + used));
    if (m.draw) memos = MX_APPLY(b, slice_axis, (&(mx_slice_axis_attrs){1, m.draw, MX_NONE}), memos);
    return mx_b_shaped(b, mx_b_exchanged(b, memos, 1, v->size, m.sections, m.entries), MX_SHAPE(v->size * used));
}

static mx_value part_memo(mx_builder *b, const mx_batching *v, memo_layout m, mx_value memo) {
    const mx_value memos = mx_b_exchanged(b, memo, 1, m.sections, v->size, m.entries);
    if (!m.draw) return memos;
    const mx_value no_draw = MX_APPLY(b, zeros_like, NULL, mx_b_like(b, memo, MX_SHAPE(v->size, m.draw)));
    return MX_APPLY(b, concat, &(mx_concat_attrs){1}, no_draw,
                    mx_b_shaped(b, memos, MX_SHAPE(v->size, m.sections * m.entries)));
}

static mx_value sum_bias_grad(mx_builder *b, const mx_batching *v, mx_value grad) {
    const mx_shape own = mx_stacked_to_rank(v, &v->out_shapes[0], BIAS_RANK);
    mx_shape each = own;
    each.dims[1] = v->shapes[0].dims[0];
    return MX_APPLY(b, sum_like, NULL, mx_b_shaped(b, grad, each), mx_b_like(b, grad, own));
}

/* While it drops weights, each member's memo has to hold a draw of its own, so the members are called one by one. */
void mx_batch_attention(mx_builder *b, const mx_batching *v, mx_value *out) {
    mx_attention_attrs a;
    memcpy(&a, v->attrs, sizeof a);
    if (a.dropout > 0 && v->is_train) return;
    const mx_attention_pass pass = ((const mx_attention_variant *)v->op->variant)->pass;
    const int64_t *dims = v->shapes[0].dims;
    const memo_layout memo = {a.dropout > 0 ? MX_DRAW_ELEMENTS : 0, 1 + a.use_bias, dims[0] * a.heads * dims[1]};
    const int mask = (pass == MX_ATTENDS ? 0 : MX_ATTENTION_INPUTS) + mx_attention_arrays(v->op);
    a.dropout = 0;
    mx_value in[MX_MAX_NAMES] = {0};
    for (int i = 0; i < v->num_in; i++) {
        if (pass != MX_ATTENDS && i == MX_ATTENTION_MEMO)
            in[i] = join_memos(b, v, memo);
        else if (a.use_bias && i == v->num_in - 1)
            in[i] = for_each_sample(b, v, i, BIAS_RANK, pass != MX_FINDS_BIAS_GRAD);
        else if (i == mask && a.masking == MX_BY_MASK)
            in[i] = for_each_sample(b, v, i, MASK_RANK, true);
        else
            in[i] = mx_b_input(b, v, i, mx_folded(v, &v->shapes[i]));
    }
    mx_b_call(b, v, &a, in, out);
    if (pass == MX_ATTENDS) out[1] = part_memo(b, v, memo, out[1]);
    if (pass == MX_FINDS_BIAS_GRAD) out[0] = sum_bias_grad(b, v, out[0]);
}
