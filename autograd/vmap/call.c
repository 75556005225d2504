/* What vmap does with each call. Everything here runs with the outer batcher as the thread's, but for inference. */
#include "autograd/vmap/call.h"

#include "ops/elementwise/elementwise.h"

static bool reads_member(const mx_vmap *vmap, const mx_invocation *call, int input) {
    return mx_vmap_has_member(vmap, call->in[input]) && !mx_mask_has(call->op->shape_inputs, input);
}

static bool writes_input(const mx_invocation *call, int input) {
    return mx_op_writes_input(call->op, call->attrs, input, call->is_train);
}

/* Each member draws numbers of its own, even from inputs that they share. */
static bool differs_by_member(const mx_vmap *vmap, const mx_invocation *call) {
    for (int i = 0; i < call->num_in; i++)
        if (reads_member(vmap, call, i)) return true;
    for (int i = 0; i < call->num_out; i++)
        if (mx_vmap_has_member(vmap, call->out[i])) return true;
    return mx_op_draws(call->op, call->attrs) && !mx_op_pointwise(call->op, call->attrs).formula;
}

static mx_status take_inputs(mx_batched_call *c) {
    const mx_invocation *call = c->call;
    for (int i = 0; i < call->num_in; i++) {
        mx_ndarray *array = call->in[i];
        if (c->in[i] && c->is_batched[i] == reads_member(c->vmap, call, i)) continue;
        mx_ndarray_release(c->in[i]);
        c->in[i] = NULL;
        c->is_batched[i] = reads_member(c->vmap, call, i);
        if (c->is_batched[i])
            MX_TRY(mx_batch_of(c->vmap, array, c->records, &c->in[i]));
        else if (mx_vmap_has_member(c->vmap, array))
            MX_TRY(mx_array_over(NULL, 0, &array->shape, array->dtype, array->ctx, &c->in[i]));
        else
            c->in[i] = mx_ndarray_retain(array);
    }
    return MX_OK;
}

/* The members make the same call, though some may lend it their shapes. */
static mx_status pass_on(mx_batched_call *c) {
    mx_invocation shared = *c->call;
    shared.in = c->in;
    shared.spent = 0;
    MX_TRY(take_inputs(c));
    return mx_op_invoke(&shared);
}

static mx_status named(const mx_invocation *call, mx_status status) {
    if (status != MX_OK) mx_error_prepend("%s: ", call->op->name);
    return status;
}

/* A shape may depend on a mask that the members share. A compiler has to compute that first, and then step aside. */
static mx_status prepare_to_measure(const mx_invocation *call) {
    for (int i = 1; i < call->num_in; i++)
        if (mx_array_is_batched(call->in[i]))
            return mx_fail(MX_ERR_UNSUPPORTED,
                           "its shape depends on the data, so it cannot run under vmap; use `where`");
    mx_interceptor *interceptor = mx_current_interceptor();
    bool is_taken = true;
    if (interceptor && interceptor->admit) MX_TRY(interceptor->admit(interceptor, call, &is_taken));
    if (!is_taken) mx_intercept(NULL);
    return MX_OK;
}

static mx_status infer(mx_batched_call *c) {
    const mx_invocation *call = c->call;
    mx_interceptor *interceptor = mx_current_interceptor();
    if (call->op->measure) MX_TRY(prepare_to_measure(call));
    mx_swap_batcher(&c->vmap->batcher);
    const mx_status status = mx_op_infer(call, c->shapes, c->dtypes, &c->ctx);
    mx_swap_batcher(c->vmap->outer);
    mx_intercept(interceptor);
    MX_TRY(status);
    for (int i = 0; i < call->num_out; i++) {
        c->is_wanted[i] = mx_invocation_req(call, i) != MX_REQ_NULL;
        if (c->is_wanted[i] && call->out[i]) MX_TRY(mx_make_member(c->vmap, call->out[i]));
    }
    return MX_OK;
}

static mx_status make_mutated_members(const mx_batched_call *c, bool *has_changed) {
    const mx_invocation *call = c->call;
    for (int i = 0; i < call->num_in; i++) {
        if (!writes_input(call, i) || c->is_batched[i]) continue;
        const mx_status status = named(call, mx_make_member(c->vmap, call->in[i]));
        if (status == MX_ERR_STATE && (call->op->flags & MX_OP_BATCH_NORM))
            mx_error_append("; these are running statistics, so freeze them, call the layer outside training mode, or "
                            "use GroupNorm");
        MX_TRY(status);
        *has_changed = true;
    }
    return MX_OK;
}

static bool replaces_first_input(const mx_batched_call *c) {
    const mx_invocation *call = c->call;
    const mx_ndarray *out = call->out[0];
    return out && call->num_in && !c->records && mx_mask_has(call->op->in_place, 0) &&
           mx_invocation_req(call, 0) == MX_REQ_WRITE && out->storage == call->in[0]->storage &&
           mx_member_is_whole(out) && mx_shape_equal(&out->shape, &call->in[0]->shape);
}

/* A rule is asked before the inputs that may be written are made members, as it may know that they are only read. */
static mx_status compute(mx_batched_call *c) {
    bool is_done = false, has_changed = false;
    MX_TRY(take_inputs(c));
    c->may_overwrite = replaces_first_input(c);
    if (c->call->op->batch) MX_TRY(mx_batch_by_rule(c, &is_done));
    if (is_done) return MX_OK;
    MX_TRY(make_mutated_members(c, &has_changed));
    if (has_changed) MX_TRY(take_inputs(c));
    if (has_changed || !c->call->op->batch) MX_TRY(mx_batch_by_rule(c, &is_done));
    return is_done ? MX_OK : mx_batch_by_loop(c);
}

static bool is_view(const mx_batched_call *c) {
    const mx_invocation *call = c->call;
    return (call->op->flags & MX_OP_VIEW) && !call->out[0] && c->dtypes[0] == c->dtypes[call->num_in] &&
           mx_shape_size(&c->shapes[0]) == mx_shape_size(&c->shapes[call->num_in]);
}

static bool shares_elements(const mx_batched_call *c, int output) {
    for (int i = 0; i < c->call->num_in + output; i++) /* The outputs follow the inputs. */
        if (c->in[i] && c->in[i]->storage == c->out[output]->storage) return true;
    return false;
}

/* Copies a result that is not yet a dense array of its own, in the output's dtype and context. */
static mx_status conform(mx_batched_call *c, int output) {
    mx_ndarray *result = c->out[output], *copy;
    const mx_dtype dtype = c->dtypes[c->call->num_in + output];
    const bool needs_own = !c->call->out[output] && !is_view(c);
    if (result->dtype == dtype && mx_context_equal(result->ctx, c->ctx) && !mx_array_is_sparse(result) &&
        !(needs_own && shares_elements(c, output)))
        return MX_OK;
    MX_TRY(mx_invoke_empty(&result->shape, dtype, c->ctx, MX_PLAIN, &copy));
    const mx_status status = mx_apply(&mx_op_copyto, NULL, &result, 1, c->records, &copy);
    mx_ndarray_release(result);
    c->out[output] = copy;
    return status;
}

/* The caller owns *made, which is for an output that was not supplied. */
static mx_status deliver(mx_batched_call *c, int output, mx_ndarray **made) {
    const mx_invocation *call = c->call;
    const mx_shape *shape = &c->shapes[call->num_in + output];
    MX_TRY(conform(c, output));
    mx_ndarray *batch = c->out[output], *given = call->out[output];
    if (c->records) MX_TRY(mx_note_batch_history(c->vmap, call->node, output, batch));
    if (given) {
        mx_array_touch(given);
        if (c->may_overwrite && batch->storage == c->in[0]->storage) return MX_OK;
        return mx_member_store(c->vmap, given, batch, mx_invocation_req(call, output));
    }
    if (is_view(c)) return mx_array_view(call->in[0], 0, shape, made);
    MX_TRY(mx_member_of(c->vmap, batch, shape, made));
    if (!c->states || output != call->num_out - 1) return MX_OK;
    (*made)->storage->release = mx_member_states_free;
    (*made)->storage->owner = c->states;
    c->states = NULL;
    return MX_OK;
}

static mx_status deliver_all(mx_batched_call *c) {
    const mx_invocation *call = c->call;
    for (int i = 0; i < call->num_in; i++) {
        if (!c->is_batched[i] || !writes_input(call, i)) continue;
        mx_array_touch(call->in[i]);
        if (!mx_member_is_whole(call->in[i])) MX_TRY(mx_member_store(c->vmap, call->in[i], c->in[i], MX_REQ_WRITE));
    }
    mx_ndarray **made = MX_SCRATCH(&c->scratch, mx_ndarray *, call->num_out);
    if (!made) return MX_ERR_MEMORY;
    mx_status status = MX_OK;
    for (int i = 0; i < call->num_out && status == MX_OK; i++)
        if (c->is_wanted[i]) status = deliver(c, i, &made[i]);
    for (int i = 0; i < call->num_out; i++) {
        if (status != MX_OK)
            mx_ndarray_release(made[i]);
        else if (made[i])
            call->out[i] = made[i];
    }
    return status;
}

static mx_status run(mx_batched_call *c) {
    const int n = c->call->num_in, count = n + c->call->num_out;
    c->in = MX_SCRATCH(&c->scratch, mx_ndarray *, count);
    c->shapes = MX_SCRATCH(&c->scratch, mx_shape, count);
    c->dtypes = MX_SCRATCH(&c->scratch, mx_dtype, count);
    c->is_batched = MX_SCRATCH(&c->scratch, bool, count);
    if (c->scratch.has_failed) return MX_ERR_MEMORY;
    c->out = c->in + n;
    c->is_wanted = c->is_batched + n;
    if (!differs_by_member(c->vmap, c->call)) return pass_on(c);
    MX_TRY(named(c->call, infer(c)));
    MX_TRY(compute(c));
    return deliver_all(c);
}

mx_status mx_vmap_invoke(mx_batcher *self, const mx_invocation *call) {
    mx_batched_call c = {(mx_vmap *)self, call, .records = call->node && ((mx_vmap *)self)->records};
    mx_swap_batcher(c.vmap->outer);
    const mx_status status = run(&c);
    mx_swap_batcher(self);
    for (int i = 0; c.in && i < call->num_in + call->num_out; i++) mx_ndarray_release(c.in[i]);
    mx_member_states_free(c.states);
    mx_scratch_free(&c.scratch);
    return status;
}
