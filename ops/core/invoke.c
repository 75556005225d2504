#include "ops/core/invoke.h"

#include "ndarray/base/watch.h"
#include "ndarray/core/sparse.h"
#include "ops/core/composite.h"
#include "ops/core/dynamic.h"
#include "ops/core/profile.h"
#include "ops/core/registry.h"
#include "ops/core/upcalls.h"

enum { USUAL_OPERANDS = 12, DESCRIBED_INPUTS = 6 };

/* The working state of one invocation. Each array has an entry for every input and then every output. */
typedef struct frame {
    const mx_invocation *call;
    mx_context ctx;
    mx_shape *shapes;
    mx_operand *operands;
    mx_tensor *tensors;
    mx_ndarray **made; /* New outputs, owned here until the call succeeds. */
    mx_dtype *dtypes;
} frame;

static mx_ndarray *array_of(const mx_invocation *call, int operand) {
    return operand < call->num_in ? call->in[operand] : call->out[operand - call->num_in];
}

static _Thread_local mx_interceptor *thread_interceptor;

mx_interceptor *mx_current_interceptor(void) { return thread_interceptor; }

mx_interceptor *mx_intercept(mx_interceptor *interceptor) {
    mx_interceptor *previous = thread_interceptor;
    thread_interceptor = interceptor;
    return previous;
}

static _Thread_local mx_batcher *thread_batcher;

mx_batcher *mx_current_batcher(void) { return thread_batcher; }

mx_batcher *mx_swap_batcher(mx_batcher *batcher) {
    mx_batcher *previous = thread_batcher;
    thread_batcher = batcher;
    return previous;
}

mx_status mx_invoke_empty(const mx_shape *shape, mx_dtype dtype, mx_context ctx, mx_layout stype, mx_ndarray **out) {
    if (!thread_interceptor) return mx_array_new_as(shape, dtype, ctx, stype, out);
    return thread_interceptor->empty(thread_interceptor, &(mx_inferred){ctx, shape, &dtype, false, stype}, out);
}

mx_status mx_settle(const mx_ndarray *array, bool will_write) {
    if (array && mx_array_is_batched(array)) return mx_array_check_real(array);
    if (thread_interceptor && thread_interceptor->settle)
        MX_TRY(thread_interceptor->settle(thread_interceptor, array, will_write));
    else if (thread_interceptor && array)
        return mx_fail(MX_ERR_STATE,
                       "an array's values cannot be used while a block is traced for export or a summary");
    return array ? mx_array_check_real(array) : MX_OK;
}

/* A call runs where its arrays are; one that crosses contexts, where its last array is. */
static mx_status place(frame *f) {
    const mx_ndarray *last = NULL;
    for (int i = 0; i < f->call->num_in + f->call->num_out; i++) {
        const mx_ndarray *array = array_of(f->call, i);
        if (!array) continue;
        if (mx_array_is_stand_in(array) && !thread_interceptor && !thread_batcher) return mx_array_check_real(array);
        if (last && !mx_context_equal(array->ctx, last->ctx) && !(f->call->op->flags & MX_OP_CROSSES_CONTEXTS))
            return mx_fail(MX_ERR_ARGUMENT, "expected arrays in one context, got %s and %s", MX_CONTEXT_TEXT(last->ctx),
                           MX_CONTEXT_TEXT(array->ctx));
        last = array;
    }
    f->ctx = last ? last->ctx : f->call->ctx;
    return MX_OK;
}

static mx_status with_input_shapes(const mx_invocation *call, mx_status status) {
    for (int i = 0; i < call->num_in && i < DESCRIBED_INPUTS; i++)
        mx_error_append("%s%s %s", i ? ", " : " [", mx_op_input_name(call->op, call->attrs, i).text,
                        MX_SHAPE_TEXT(&call->in[i]->shape));
    if (call->num_in) mx_error_append("%s]", call->num_in > DESCRIBED_INPUTS ? ", ..." : "");
    return status;
}

/* Supplied outputs take part, which is how a sampler learns its shape from `out`. */
static mx_status infer(frame *f) {
    const mx_invocation *call = f->call;
    const int n = call->num_in;
    for (int i = 0; i < n + call->num_out; i++) {
        const mx_ndarray *array = array_of(call, i);
        f->shapes[i] = array ? array->shape : MX_UNKNOWN_SHAPE;
        f->dtypes[i] = array ? array->dtype : MX_DTYPE_UNKNOWN;
    }
    const mx_status status =
        mx_op_infer_shape(&(mx_shapes){call->op, call->attrs, n, call->num_out, f->shapes, f->shapes + n});
    if (status != MX_OK) return with_input_shapes(call, status);
    MX_TRY(mx_op_infer_dtype(&(mx_types){call->op, call->attrs, n, call->num_out, f->dtypes, f->dtypes + n}));
    if (call->op->measure) {
        if (thread_interceptor)
            return mx_fail(MX_ERR_UNSUPPORTED, "its shape depends on the data, so it cannot be traced; use `where`");
        MX_TRY(call->op->measure(call->attrs, call->in, &f->shapes[n]));
    }

    for (int i = 0; i < call->num_out; i++) {
        const mx_shape *shape = &f->shapes[n + i];
        const mx_ndarray *given = call->out[i];
        if (!mx_shape_is_known(shape) || f->dtypes[n + i] == MX_DTYPE_UNKNOWN)
            return mx_fail(MX_ERR_SHAPE, "the attributes leave the output undecided: shape %s, dtype %s",
                           MX_SHAPE_TEXT(shape), mx_dtype_name(f->dtypes[n + i]));
        if (given && (!mx_shape_equal(shape, &given->shape) || f->dtypes[n + i] != given->dtype))
            return mx_fail(MX_ERR_SHAPE, "expected 'out' of shape %s and dtype %s, got %s and %s", MX_SHAPE_TEXT(shape),
                           mx_dtype_name(f->dtypes[n + i]), MX_SHAPE_TEXT(&given->shape), mx_dtype_name(given->dtype));
    }
    return MX_OK;
}

static mx_status infer_storage(const frame *f, mx_layout *stype) {
    const mx_invocation *call = f->call;
    bool may_be_sparse = call->op->makes_sparse;
    for (int i = 0; i < call->num_in; i++) may_be_sparse |= mx_array_is_sparse(call->in[i]);
    if (!may_be_sparse || (call->out[0] && mx_invocation_req(call, 0) != MX_REQ_ADD)) return MX_OK;
    for (int i = 0; i < call->num_in + call->num_out; i++)
        f->tensors[i] =
            (mx_tensor){NULL, f->shapes[i], f->dtypes[i], i < call->num_in ? mx_array_layout(call->in[i]) : MX_PLAIN};
    return mx_infer_storage(&(mx_call){.op = call->op,
                                       .attrs = call->attrs,
                                       .ctx = f->ctx,
                                       .num_in = call->num_in,
                                       .num_out = call->num_out,
                                       .in = f->tensors,
                                       .out = f->tensors + call->num_in},
                            stype);
}

static bool is_view(const frame *f, mx_layout stype) {
    const mx_invocation *call = f->call;
    return (call->op->flags & MX_OP_VIEW) && !call->out[0] && mx_invocation_req(call, 0) != MX_REQ_NULL &&
           f->dtypes[0] == f->dtypes[call->num_in] && mx_array_stype(call->in[0]) == stype &&
           mx_shape_size(&f->shapes[0]) == mx_shape_size(&f->shapes[call->num_in]);
}

static int times_given(const mx_invocation *call, const mx_ndarray *array) {
    int times = 0;
    for (int i = 0; i < call->num_in; i++) times += call->in[i] == array && !mx_mask_has(call->op->shape_inputs, i);
    return times;
}

/* A spent input that output 0 can overwrite with nobody noticing. */
static mx_ndarray *find_donor(const mx_invocation *call, const mx_tensor *out) {
    for (int i = 0; i < call->num_in && (call->spent & call->op->in_place); i++) {
        mx_ndarray *in = call->in[i];
        if (mx_mask_has(call->spent & call->op->in_place, i) && mx_array_is_private(in) && in->dtype == out->dtype &&
            in->storage->layout == out->layout && mx_shape_equal(&in->shape, &out->shape) && times_given(call, in) == 1)
            return in;
    }
    return NULL;
}

static mx_status make_output(frame *f, int output) {
    mx_tensor *tensor = &f->operands[f->call->num_in + output].tensor;
    mx_ndarray *donor = output == 0 ? find_donor(f->call, tensor) : NULL;
    MX_TRY(donor ? mx_array_view(donor, 0, &tensor->shape, &f->made[output])
                 : mx_array_new_as(&tensor->shape, tensor->dtype, f->ctx, tensor->layout, &f->made[output]));
    tensor->data = mx_array_data(f->made[output]);
    return MX_OK;
}

static mx_status run(frame *f, mx_layout stype) {
    const mx_invocation *call = f->call;
    const int n = call->num_in;
    for (int i = 0; i < n; i++) f->operands[i].tensor = mx_array_tensor(call->in[i]);
    for (int i = 0; i < call->num_out; i++) {
        const mx_ndarray *given = call->out[i];
        mx_operand *operand = &f->operands[n + i];
        operand->tensor = given ? mx_array_tensor(given)
                                : (mx_tensor){NULL, f->shapes[n + i], f->dtypes[n + i], i ? MX_PLAIN : stype};
        operand->req = !given && mx_invocation_req(call, i) == MX_REQ_ADD ? MX_REQ_WRITE : mx_invocation_req(call, i);
        operand->picks_layout = !given;
        operand->overlaps = false;
    }
    mx_step step = {.call = {.op = call->op,
                             .attrs = call->attrs,
                             .ctx = f->ctx,
                             .num_in = n,
                             .num_out = call->num_out,
                             .in = f->tensors,
                             .is_train = call->is_train},
                    .operands = f->operands};
    for (int i = 0; i < call->num_out; i++)
        if (call->out[i]) f->operands[n + i].overlaps = mx_step_overlaps(&step, i);
    MX_TRY(mx_step_prepare(&step));
    for (int i = 0; i < call->num_out; i++)
        if (!call->out[i] && mx_invocation_req(call, i) != MX_REQ_NULL) MX_TRY(make_output(f, i));
    mx_block *workspace = NULL;
    if (step.workspace_bytes) MX_TRY(mx_pool_acquire(f->ctx, step.workspace_bytes, &workspace));

    /* Every allocation is behind us, so a call that ran out of memory has changed nothing and may be tried again. */
    if (mx_op_draws(call->op, call->attrs)) step.call.draw = mx_random_next_draw();
    for (int i = 0; i < n; i++)
        if (mx_op_writes_input(call->op, call->attrs, i, call->is_train)) mx_array_touch(call->in[i]);
    for (int i = 0; i < call->num_out; i++)
        if (call->out[i] && mx_invocation_req(call, i) != MX_REQ_NULL) mx_array_touch(call->out[i]);
    mx_state *state = NULL;
    step.call.state = &state;
    const mx_status status = mx_step_run(&step, workspace ? workspace->data : NULL);
    mx_pool_release(workspace);
    const mx_status attached = state ? mx_state_attach(state, f->made[call->num_out - 1]) : MX_OK;
    return status == MX_OK ? attached : status;
}

static mx_status copy_across(const mx_invocation *call, mx_layout stype) {
    const mx_ndarray *from = call->in[0], *like = call->in[call->num_in - 1];
    const mx_req req = mx_invocation_req(call, 0);
    if (req == MX_REQ_NULL) return MX_OK;
    if (call->out[0] && req == MX_REQ_WRITE) return mx_array_assign(call->out[0], from);
    if (call->out[0]) like = call->out[0];
    mx_ndarray *copy;
    MX_TRY(mx_array_new_as(&from->shape, like->dtype, like->ctx, stype, &copy));
    mx_status status = mx_array_assign(copy, from);
    if (status == MX_OK && call->out[0])
        status = mx_op_invoke_simple(&mx_op_grad_add, NULL, (mx_ndarray *[]){call->out[0], copy}, 2, call->out);
    else if (status == MX_OK)
        call->out[0] = mx_ndarray_retain(copy);
    mx_ndarray_release(copy);
    return status;
}

static mx_status produce(frame *f) {
    const mx_invocation *call = f->call;
    mx_layout stype = MX_PLAIN;
    MX_TRY(infer_storage(f, &stype));
    const mx_inferred inferred = {f->ctx, f->shapes + call->num_in, f->dtypes + call->num_in, is_view(f, stype), stype};
    if (thread_interceptor) return thread_interceptor->take(thread_interceptor, call, &inferred, f->made);
    if (inferred.is_view) return mx_array_view(call->in[0], 0, &inferred.shapes[0], &f->made[0]);
    return call->op->flags & MX_OP_CROSSES_CONTEXTS ? copy_across(call, stype) : run(f, stype);
}

static mx_status check_writable(const mx_invocation *call) {
    for (int i = 0; i < call->num_in; i++)
        if (mx_op_writes_input(call->op, call->attrs, i, call->is_train)) MX_TRY(mx_array_check_writable(call->in[i]));
    for (int i = 0; i < call->num_out; i++)
        if (mx_invocation_req(call, i) != MX_REQ_NULL) MX_TRY(mx_array_check_writable(call->out[i]));
    return MX_OK;
}

mx_status mx_op_infer(const mx_invocation *call, mx_shape *shapes, mx_dtype *dtypes, mx_context *ctx) {
    frame f = {.call = call, .shapes = shapes, .dtypes = dtypes};
    MX_TRY(mx_op_check_num_inputs(call->op, call->attrs, call->num_in));
    MX_TRY(place(&f));
    *ctx = f.ctx;
    MX_TRY(infer(&f));
    return check_writable(call);
}

static mx_status invoke_in(frame *f) {
    const mx_invocation *call = f->call;
    MX_TRY(mx_op_infer(call, f->shapes, f->dtypes, &f->ctx));
    for (int i = 0; i < call->num_out; i++) f->made[i] = NULL;
    const mx_status status = produce(f);
    for (int i = 0; i < call->num_out; i++) {
        if (status != MX_OK)
            mx_ndarray_release(f->made[i]);
        else if (f->made[i])
            call->out[i] = f->made[i];
    }
    return status;
}

static mx_status invoke_usual(const mx_invocation *call) {
    mx_shape shapes[USUAL_OPERANDS];
    mx_operand operands[USUAL_OPERANDS];
    mx_tensor tensors[USUAL_OPERANDS];
    mx_ndarray *made[USUAL_OPERANDS];
    mx_dtype dtypes[USUAL_OPERANDS];
    return invoke_in(&(frame){call, call->ctx, shapes, operands, tensors, made, dtypes});
}

static mx_status invoke_wide(const mx_invocation *call) {
    const size_t n = (size_t)call->num_in + (size_t)call->num_out;
    frame f = {call,
               call->ctx,
               mx_alloc_zeroed(n, sizeof(mx_shape)),
               mx_alloc_zeroed(n, sizeof(mx_operand)),
               mx_alloc_zeroed(n, sizeof(mx_tensor)),
               mx_alloc_zeroed(n, sizeof(mx_ndarray *)),
               mx_alloc_zeroed(n, sizeof(mx_dtype))};
    const mx_status status = f.shapes && f.operands && f.tensors && f.made && f.dtypes ? invoke_in(&f) : MX_ERR_MEMORY;
    mx_free(f.shapes);
    mx_free(f.operands);
    mx_free(f.tensors);
    mx_free(f.made);
    mx_free(f.dtypes);
    return status;
}

static mx_status invoke_any(const mx_invocation *call) {
    mx_pointwise pointwise;
    MX_TRY(mx_check_interrupt());
    if (!thread_interceptor && !mx_current_profile && mx_is_tiny(call, &pointwise))
        return mx_run_tiny(call, &pointwise);
    return call->num_in + call->num_out <= USUAL_OPERANDS ? invoke_usual(call) : invoke_wide(call);
}

static mx_status invoke_part(const mx_invocation *part, void *context) { return mx_op_invoke(part); }

mx_status mx_op_invoke(const mx_invocation *call) {
    if (mx_invocation_expands(call)) return mx_invoke_parts(call, invoke_part, NULL);
    if (thread_batcher) return thread_batcher->invoke(thread_batcher, call);
    mx_interceptor *interceptor = thread_interceptor;
    bool is_taken = true;
    if (interceptor && interceptor->admit) MX_TRY(interceptor->admit(interceptor, call, &is_taken));
    if (!is_taken) thread_interceptor = NULL;
    const mx_status status = invoke_any(call);
    if (!is_taken) thread_interceptor = interceptor;
    if (status != MX_OK) mx_error_prepend("%s: ", call->op->name);
    return status;
}

mx_status mx_op_invoke_simple(const mx_op *op, const void *attrs, mx_ndarray *const *in, int num_in, mx_ndarray **out) {
    return mx_op_invoke(&(mx_invocation){
        .op = op, .attrs = attrs, .num_in = num_in, .num_out = 1, .in = in, .out = out, .ctx = MX_HOST});
}
