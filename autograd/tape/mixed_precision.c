#include "autograd/tape/tape.h"

#include <string.h>

#include "ops/core/composite.h"
#include "ops/elementwise/elementwise.h"

/* Masks, lengths and indices need not match the others, and would be rounded. Widening cannot hurt them. */
static bool may_be_cast(const mx_casts *c, int input) {
    if (mx_op_mutates(c->op, c->attrs, input)) return false;
    return c->op->autocast == MX_AUTOCAST_FLOAT32 ||
           !mx_mask_has(c->op->raw_inputs | c->op->index_inputs | c->op->shape_inputs, input);
}

void mx_casts_note(mx_casts *c, int input, mx_dtype dtype) {
    if (c->written == MX_DTYPE_UNKNOWN && mx_op_mutates(c->op, c->attrs, input)) c->written = dtype;
    c->has_float32 |= dtype == MX_FLOAT32 && may_be_cast(c, input);
}

/* What the inputs should have, or unknown to leave them. */
static mx_dtype wanted_dtype(const mx_casts *c) {
    const mx_autocast rule = c->op->autocast;
    if (rule == MX_AUTOCAST_DEFAULT && c->op->infer_dtype) return MX_DTYPE_UNKNOWN;
    if (rule == MX_AUTOCAST_FLOAT32) return c->written == c->precision.dtype ? MX_DTYPE_UNKNOWN : MX_FLOAT32;
    if (c->written != MX_DTYPE_UNKNOWN) return c->written;
    if (rule == MX_AUTOCAST_NARROW && c->precision.narrows) return c->precision.dtype;
    return c->has_float32 ? MX_FLOAT32 : MX_DTYPE_UNKNOWN;
}

mx_dtype mx_casts_dtype(const mx_casts *c, int input, mx_dtype dtype) {
    const mx_dtype narrow = c->precision.dtype, wanted = wanted_dtype(c);
    const bool is_due = (dtype == MX_FLOAT32 && wanted == narrow) || (dtype == narrow && wanted == MX_FLOAT32);
    return is_due && may_be_cast(c, input) ? wanted : dtype;
}

const void *mx_casts_attrs(const mx_casts *c, mx_attrs *room) {
    if (!c->precision.narrows || !c->op->set_precision) return c->attrs;
    memcpy(room, c->attrs, c->op->attrs_size);
    c->op->set_precision(room, c->precision.dtype);
    return room;
}

static mx_status invoke_with_casts(const mx_invocation *call, bool record, const mx_casts *casts) {
    mx_ndarray **in = mx_alloc_zeroed((size_t)call->num_in, sizeof(mx_ndarray *));
    if (!in) return MX_ERR_MEMORY;
    mx_status status = MX_OK;
    for (int i = 0; i < call->num_in && status == MX_OK; i++) {
        const mx_dtype to = mx_casts_dtype(casts, i, call->in[i]->dtype);
        const mx_invocation cast = {&mx_op_cast,      &(mx_cast_attrs){to},      1, 1, &call->in[i], &in[i],
                                    .ctx = call->ctx, .is_train = call->is_train};
        if (to != call->in[i]->dtype)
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

typedef struct mixing {
    bool record;
    mx_mixed_precision precision;
} mixing;

static mx_status invoke_part(const mx_invocation *part, void *context) {
    const mixing *m = context;
    return mx_tape_invoke_mixed(part, m->record, m->precision);
}

mx_status mx_tape_invoke_mixed(const mx_invocation *call, bool record, mx_mixed_precision precision) {
    if (precision.dtype == MX_DTYPE_UNKNOWN || !call->num_in) return mx_tape_invoke(call, record);
    if (mx_invocation_expands(call)) return mx_invoke_parts(call, invoke_part, &(mixing){record, precision});
    /* A sparse product reads too little of its weights to pay for a copy. */
    precision.narrows &= !mx_array_is_sparse(call->in[0]);
    mx_casts casts = {precision, call->op, call->attrs,
                      .written = call->out[0] ? call->out[0]->dtype : MX_DTYPE_UNKNOWN};
    for (int i = 0; i < call->num_in; i++) mx_casts_note(&casts, i, call->in[i]->dtype);
    mx_attrs room;
    mx_invocation mixed = *call;
    mixed.attrs = mx_casts_attrs(&casts, &room);
    for (int i = 0; i < call->num_in; i++)
        if (mx_casts_dtype(&casts, i, call->in[i]->dtype) != call->in[i]->dtype)
            return invoke_with_casts(&mixed, record, &casts);
    return mx_tape_invoke(&mixed, record);
}
