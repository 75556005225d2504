/* The last resort: one call for each member, and a stack of their results. */
#include "autograd/vmap/call.h"
#include "ops/shape/concat.h"
#include "ops/shape/slice.h"

static _Thread_local const char *looped;

const char *mx_vmap_take_looped(void) {
    const char *name = looped;
    looped = NULL;
    return name;
}

/* A state belongs to the very array that a stateful call gave, so the members' arrays are kept as they are. */
struct mx_member_states {
    int64_t count;
    mx_ndarray *arrays[];
};

void mx_member_states_free(void *owner) {
    mx_member_states *states = owner;
    for (int64_t i = 0; states && i < states->count; i++) mx_ndarray_release(states->arrays[i]);
    mx_free(states);
}

static mx_status keep_states(mx_batched_call *c, mx_ndarray *const *arrays) {
    c->states = mx_alloc(sizeof *c->states + (size_t)c->vmap->size * sizeof(mx_ndarray *));
    if (!c->states) return MX_ERR_MEMORY;
    c->states->count = c->vmap->size;
    for (int64_t i = 0; i < c->vmap->size; i++) c->states->arrays[i] = mx_ndarray_retain(arrays[i]);
    return MX_OK;
}

/* The caller owns *out. */
static mx_status take_input(const mx_batched_call *c, int input, int64_t member, mx_ndarray **out) {
    mx_ndarray *batch = c->in[input];
    const mx_storage *storage = c->call->in[input]->storage;
    const mx_shape *shape = &c->shapes[input];
    const bool has_states = c->is_batched[input] && storage->release == mx_member_states_free;
    if (has_states || !c->is_batched[input]) {
        *out = mx_ndarray_retain(has_states ? ((mx_member_states *)storage->owner)->arrays[member] : batch);
        return MX_OK;
    }
    if (!c->records || !mx_tape_tracks(batch)) return mx_array_view(batch, member * mx_shape_size(shape), shape, out);
    MX_TRY(mx_apply(&mx_op_slice_axis, &(mx_slice_axis_attrs){0, member, member + 1}, &batch, 1, true, out));
    return mx_reshape_owned(out, shape, true);
}

/* `operands` is zeroed room for the inputs and then the outputs, whose arrays the caller then owns. */
static mx_status call_member(const mx_batched_call *c, int64_t member, mx_ndarray **operands, const mx_req *reqs) {
    const mx_invocation *call = c->call;
    const int n = call->num_in;
    for (int i = 0; i < n; i++) MX_TRY(take_input(c, i, member, &operands[i]));
    for (int i = n; i < n + call->num_out; i++) /* An output that is supplied takes part in inference. */
        if (call->out[i - n] && c->is_wanted[i - n])
            MX_TRY(mx_invoke_empty(&c->shapes[i], c->dtypes[i], c->ctx, MX_PLAIN, &operands[i]));
    return mx_tape_invoke(&(mx_invocation){call->op, call->attrs, n, call->num_out, operands, operands + n, reqs,
                                           c->ctx, .is_train = call->is_train},
                          c->records);
}

/* `results` has a row for each output, with an entry for each member. */
static mx_status call_members(mx_batched_call *c, mx_ndarray **results) {
    const int n = c->call->num_in, num_out = c->call->num_out;
    mx_ndarray **operands = MX_SCRATCH(&c->scratch, mx_ndarray *, n + num_out);
    mx_req *reqs = MX_SCRATCH(&c->scratch, mx_req, num_out);
    if (c->scratch.has_failed) return MX_ERR_MEMORY;
    for (int i = 0; i < num_out; i++) reqs[i] = c->is_wanted[i] ? MX_REQ_WRITE : MX_REQ_NULL;
    for (int i = 0; i < n; i++)
        if (c->is_batched[i])
            MX_TRY(mx_reshape_owned(&c->in[i], &MX_SHAPE(c->vmap->size, mx_shape_size(&c->shapes[i])), c->records));
    mx_status status = MX_OK;
    for (int64_t member = 0; member < c->vmap->size && status == MX_OK; member++) {
        status = call_member(c, member, operands, reqs);
        for (int i = 0; i < n + num_out; i++) {
            if (i < n)
                mx_ndarray_release(operands[i]);
            else
                results[(i - n) * c->vmap->size + member] = operands[i];
            operands[i] = NULL;
        }
    }
    return status;
}

static mx_status stack(mx_batched_call *c, int output, mx_ndarray **parts) {
    const int position = c->call->num_in + output, size = (int)c->vmap->size;
    const int64_t count = mx_shape_size(&c->shapes[position]);
    if (!size) return mx_invoke_empty(&MX_SHAPE(0, count), c->dtypes[position], c->ctx, MX_PLAIN, &c->out[output]);
    if ((c->call->op->flags & MX_OP_STATEFUL) && output == c->call->num_out - 1) MX_TRY(keep_states(c, parts));
    for (int i = 0; i < size; i++) MX_TRY(mx_reshape_owned(&parts[i], &MX_SHAPE(count), c->records));
    return mx_apply(&mx_op_stack, &(mx_concat_attrs){0}, parts, size, c->records, &c->out[output]);
}

mx_status mx_batch_by_loop(mx_batched_call *c) {
    const int64_t size = c->vmap->size, count = size * c->call->num_out;
    if (size > MX_MOST_LOOPED)
        return mx_fail(MX_ERR_UNSUPPORTED, "%s: vmap calls it for each item, and expected at most %d, got %" PRId64,
                       c->call->op->name, MX_MOST_LOOPED, size);
    mx_ndarray **results = MX_SCRATCH(&c->scratch, mx_ndarray *, count);
    if (!results) return MX_ERR_MEMORY;
    looped = c->call->op->dynamic ? "Custom" : c->call->op->name;
    mx_status status = call_members(c, results);
    for (int i = 0; i < c->call->num_out && status == MX_OK; i++)
        if (c->is_wanted[i]) status = stack(c, i, results + i * size);
    for (int64_t i = 0; i < count; i++) mx_ndarray_release(results[i]);
    return status;
}
