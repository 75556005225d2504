#include "autograd/tape/tape.h"

#include "ops/elementwise/elementwise.h"

/* Masks, lengths and indices need not match the others, and would be rounded. Widening cannot hurt them. */
static bool may_be_cast(const mx_invocation *call, int input) {
    const mx_op *op = call->op;
    if (mx_op_mutates(op, call->attrs, input)) return false;
    return op->autocast == MX_AUTOCAST_FLOAT32 ||
           !mx_mask_has(op->raw_inputs | op->index_inputs | op->shape_inputs, input);
}

/* That of an array which the call writes, and which therefore cannot be cast; or unknown. */
static mx_dtype written_dtype(const mx_invocation *call) {
    if (call->out[0]) return call->out[0]->dtype;
    for (int i = 0; i < call->num_in; i++)
        if (mx_op_mutates(call->op, call->attrs, i)) return call->in[i]->dtype;
    return MX_DTYPE_UNKNOWN;
}

/* What the inputs should have, or unknown to leave them. */
static mx_dtype wanted_dtype(const mx_invocation *call, mx_mixed_precision precision) {
    const mx_autocast rule = call->op->autocast;
    if (!call->num_in || (rule == MX_AUTOCAST_DEFAULT && call->op->infer_dtype)) return MX_DTYPE_UNKNOWN;
    const mx_dtype written = written_dtype(call);
    if (rule == MX_AUTOCAST_FLOAT32) return written == precision.dtype ? MX_DTYPE_UNKNOWN : MX_FLOAT32;
    if (written != MX_DTYPE_UNKNOWN) return written;
    /* A sparse product reads too little of its weights to pay for a copy. */
    if (rule == MX_AUTOCAST_NARROW && precision.narrows && !mx_array_is_sparse(call->in[0])) return precision.dtype;
    for (int i = 0; i < call->num_in; i++)
        if (call->in[i]->dtype == MX_FLOAT32 && may_be_cast(call, i)) return MX_FLOAT32;
    return MX_DTYPE_UNKNOWN;
}

static mx_status invoke_with_casts(const mx_invocation *call, bool record, mx_dtype from, mx_dtype to) {
    mx_ndarray **in = mx_alloc_zeroed((size_t)call->num_in, sizeof(mx_ndarray *));
    if (!in) return MX_ERR_MEMORY;
    mx_status status = MX_OK;
    for (int i = 0; i < call->num_in && status == MX_OK; i++) {
        const mx_invocation cast = {&mx_op_cast,      &(mx_cast_attrs){to},      1, 1, &call->in[i], &in[i],
                                    .ctx = call->ctx, .is_train = call->is_train};
        if (call->in[i]->dtype == from && may_be_cast(call, i))
            status = mx_tape_invoke(&cast, record);
        else
            in[i] = mx_ndarray_retain(call->in[i]);
    }
    mx_invocation on_casts = *call;
    on_casts.in = in;
    on_casts.spent = 0;
    if (status == MX_OK) status = mx_tape_invoke(&on_casts, record);
    for (int i = 0; i < call->num_in; i++) mx_ndarray_release(in[i]);
    mx_free(in);
    return status;
}

mx_status mx_tape_invoke_mixed(const mx_invocation *call, bool record, mx_mixed_precision precision) {
    if (precision.dtype == MX_DTYPE_UNKNOWN) return mx_tape_invoke(call, record);
    const mx_dtype to = wanted_dtype(call, precision), from = to == MX_FLOAT32 ? precision.dtype : MX_FLOAT32;
    for (int i = 0; i < call->num_in && (to == MX_FLOAT32 || to == precision.dtype); i++)
        if (call->in[i]->dtype == from && may_be_cast(call, i)) return invoke_with_casts(call, record, from, to);
    return mx_tape_invoke(call, record);
}
