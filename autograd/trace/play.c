/* Invoking a journal's calls again: to run them eagerly, or under a trace, to make a graph of them. */
#include <string.h>

#include "autograd/graph/scratch.h"
#include "autograd/trace/journal.h"
#include "autograd/trace/numbers.h"
#include "autograd/trace/trace.h"

typedef struct player {
    mx_journal *journal;
    const bool *keeps;
    mx_ndarray *const *number_inputs;
    /* How far it has come in each of the journal's lists. */
    size_t call, number, draw;
    const mx_listed_operand *operands;
    const char *attrs;
    /* Room for one call. The arrays are owned. */
    mx_ndarray **arrays;
    mx_req *reqs;
} player;

static bool ends_here(const player *p, int b) {
    const mx_journal_buffer *buffer = &p->journal->buffers[b];
    return buffer->is_deferred && buffer->last_call == p->call && !(p->keeps ? p->keeps[b] : mx_buffer_is_live(buffer));
}

static mx_status make_operand(const player *p, const mx_listed_operand *o, mx_ndarray **out) {
    if (o->buffer == MX_NO_BUFFER) return mx_array_over(NULL, 0, &o->shape, o->dtype, o->ctx, out);
    const mx_journal_buffer *buffer = &p->journal->buffers[o->buffer];
    if (!buffer->is_deferred)
        return mx_array_over(buffer->storage, (size_t)(buffer->base + o->offset), &o->shape, o->dtype, o->ctx, out);
    return mx_array_view(buffer->value, o->offset / (int64_t)mx_dtype_size(o->dtype), &o->shape, out);
}

static mx_status invoke(player *p, const mx_listed_call *listed, mx_mask spent) {
    mx_attrs attrs;
    const mx_invocation call = {.op = listed->op,
                                .attrs = listed->op->attrs_size ? &attrs : NULL,
                                .num_in = listed->num_in,
                                .num_out = listed->num_out,
                                .in = p->arrays,
                                .out = p->arrays + listed->num_in,
                                .req = p->reqs,
                                .ctx = listed->ctx,
                                .spent = spent,
                                .is_train = listed->is_train};
    memcpy(&attrs, p->attrs, listed->op->attrs_size);
    p->attrs += (listed->op->attrs_size + 7) / 8 * 8;
    if (listed->has_number) {
        const size_t k = p->number++;
        if (p->number_inputs && p->number_inputs[k]) return mx_invoke_with_number_input(&call, p->number_inputs[k]);
        mx_put_number(listed->op, &attrs, p->journal->numbers[k]);
    }
    if (!mx_op_draws(call.op, call.attrs)) return mx_op_invoke(&call);
    const mx_draw present = mx_random_swap(p->journal->draws[p->draw++]);
    const mx_status status = mx_op_invoke(&call);
    mx_random_swap(present);
    return status;
}

static void drop_value(const player *p, int b) {
    mx_ndarray_release(p->journal->buffers[b].value);
    p->journal->buffers[b].value = NULL;
}

/* A value that ends here is let go before the call, so that an output can take over its bytes. */
static mx_status play_call(player *p, const mx_listed_call *listed) {
    const mx_listed_operand *o = p->operands;
    const int count = listed->num_in + listed->num_out;
    mx_mask spent = 0;
    for (int i = 0; i < count; i++) {
        if (i >= listed->num_in) p->reqs[i - listed->num_in] = o[i].req;
        if (i < listed->num_in || (o[i].buffer != MX_NO_BUFFER && o[i].origin != MX_NEW_BUFFER))
            MX_TRY(make_operand(p, &o[i], &p->arrays[i]));
    }
    for (int i = 0; i < count; i++) {
        if (o[i].origin != MX_DEFERRED_BUFFER || !ends_here(p, o[i].buffer)) continue;
        drop_value(p, o[i].buffer);
        if (i < listed->num_in && i < MX_MAX_NAMES) spent |= MX_AT(i);
    }
    MX_TRY(listed->op ? invoke(p, listed, spent) : mx_invoke_empty(&o->shape, o->dtype, o->ctx, o->stype, p->arrays));
    for (int i = listed->num_in; i < count; i++)
        if (o[i].origin == MX_NEW_BUFFER && !ends_here(p, o[i].buffer))
            p->journal->buffers[o[i].buffer].value = mx_ndarray_retain(p->arrays[i]);
    return MX_OK;
}

mx_status mx_journal_play(mx_journal *journal, const bool *keeps, mx_ndarray *const *number_inputs) {
    const mx_listing *l = &journal->listing;
    int most = 0;
    for (size_t c = 0; c < l->num_calls; c++) most = (int)mx_max(most, l->calls[c].num_in + l->calls[c].num_out);
    mx_scratch scratch = {0};
    player p = {journal,
                keeps,
                number_inputs,
                .operands = l->operands,
                .attrs = l->attrs,
                .arrays = MX_SCRATCH(&scratch, mx_ndarray *, most),
                .reqs = MX_SCRATCH(&scratch, mx_req, most)};
    mx_status status = scratch.has_failed ? MX_ERR_MEMORY : MX_OK;
    for (; p.call < l->num_calls && status == MX_OK; p.call++) {
        const mx_listed_call *listed = &l->calls[p.call];
        if (mx_trace_current()) mx_trace_current()->graph->traits.stage = listed->stage;
        status = play_call(&p, listed);
        for (int i = 0; i < listed->num_in + listed->num_out; i++, p.operands++) {
            mx_ndarray_release(p.arrays[i]);
            p.arrays[i] = NULL;
        }
    }
    mx_scratch_free(&scratch);
    return status;
}
