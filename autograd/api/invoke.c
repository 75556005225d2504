#include "mx/invoke.h"

#include <string.h>

#include "autograd/custom/custom.h"
#include "autograd/tape/tape.h"

static _Thread_local bool records, trains;

static bool swap(bool *flag, bool value) {
    const bool previous = *flag;
    *flag = value;
    return previous;
}

bool mx_autograd_set_recording(bool is_recording) { return swap(&records, is_recording); }
bool mx_autograd_set_training(bool is_training) { return swap(&trains, is_training); }

/* The hidden outputs are declined, and so stay with the tape if it wants them. */
static mx_status invoke_with_hidden(mx_invocation call, int num_visible) {
    mx_ndarray **visible = call.out;
    mx_req *reqs = mx_alloc_zeroed((size_t)call.num_out, sizeof *reqs);
    call.out = mx_alloc_zeroed((size_t)call.num_out, sizeof *call.out);
    call.req = reqs;
    mx_status status = MX_ERR_MEMORY;
    if (reqs && call.out) {
        for (int i = 0; i < num_visible; i++) {
            call.out[i] = visible[i];
            reqs[i] = MX_REQ_WRITE;
        }
        status = mx_tape_invoke(&call, records);
    }
    if (status == MX_OK) memcpy(visible, call.out, (size_t)num_visible * sizeof *visible);
    mx_free(reqs);
    mx_free(call.out);
    return status;
}

static mx_status invoke(const char *op, const mx_parsed_op *p, mx_ndarray *const *inputs, int num_inputs,
                        mx_ndarray **outputs, int num_outputs) {
    if (num_inputs < 0) return mx_fail(MX_ERR_ARGUMENT, "%s: expected a count of inputs, got %d", op, num_inputs);
    for (int i = 0; i < num_inputs; i++)
        if (!inputs[i]) return mx_fail(MX_ERR_ARGUMENT, "%s: expected an array for input %d, got NULL", op, i);
    const int num_visible = mx_op_num_visible(p->op, &p->attrs);
    if (num_outputs != num_visible)
        return mx_fail(MX_ERR_ARGUMENT, "%s: expected room for %d outputs, got %d", op, num_visible, num_outputs);
    const mx_invocation call = {.op = p->op,
                                .attrs = &p->attrs,
                                .num_in = num_inputs,
                                .num_out = mx_op_num_outputs(p->op, &p->attrs),
                                .in = inputs,
                                .out = outputs,
                                .ctx = MX_HOST,
                                .is_train = trains};
    return call.num_out == num_visible ? mx_tape_invoke(&call, records) : invoke_with_hidden(call, num_visible);
}

mx_status mx_invoke(const char *op, mx_ndarray *const *inputs, int num_inputs, const char *const *attrs,
                    mx_ndarray **outputs, int num_outputs) {
    mx_parsed_op p;
    MX_TRY(mx_parse_op(op, attrs, &p));
    const mx_status status = invoke(op, &p, inputs, num_inputs, outputs, num_outputs);
    mx_op_release(p.op);
    return status;
}

mx_status mx_autograd_attach_grad(mx_ndarray *array, mx_ndarray **grad) {
    mx_ndarray *zeros;
    MX_TRY(mx_array_zeros(&array->shape, array->dtype, array->ctx, &zeros));
    const mx_status status = mx_tape_mark(array, zeros, MX_REQ_WRITE);
    if (status == MX_OK)
        *grad = zeros;
    else
        mx_ndarray_release(zeros);
    return status;
}

mx_status mx_autograd_backward(mx_ndarray *head, mx_ndarray *head_grad, bool retain_graph) {
    return mx_tape_backward(
        &(mx_backward){.num_heads = 1, .heads = &head, .head_grads = &head_grad, .retain_graph = retain_graph});
}

mx_status mx_count_outputs(const char *op, const char *const *attrs, int *count) {
    mx_parsed_op p;
    MX_TRY(mx_parse_op(op, attrs, &p));
    *count = mx_op_num_visible(p.op, &p.attrs);
    mx_op_release(p.op);
    return MX_OK;
}
