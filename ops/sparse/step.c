/* Adapts the operands of a step to a sparse kernel, or in a fallback to the dense one, and delivers the results. */
#include "ops/core/profile.h"
#include "ops/core/upcalls.h"
#include "ops/sparse/kernel.h"

typedef struct adapter {
    const mx_step *step;
    mx_sparse_plan plan;
    mx_call call; /* As the kernel sees it. */
    mx_spares spares;
} adapter;

static bool is_written(const mx_call *call, int input) {
    return !call->is_repeat && mx_op_writes_input(call->op, call->attrs, input, call->is_train);
}

static mx_dtype kernel_dtype(const adapter *a, mx_dtype dtype) {
    return a->plan.widens_halves && (dtype == MX_FLOAT16 || dtype == MX_BFLOAT16) ? MX_FLOAT32 : dtype;
}

/* A row_sparse array that stores every row, as MXNet's weights do, is read where it lies. */
static bool reads_as_dense(const mx_step *step, int input) {
    const mx_tensor *t = &step->operands[input].tensor;
    return t->layout == MX_ROW_SPARSE && !is_written(&step->call, input) &&
           mx_lines_of(t).num_stored == t->shape.dims[0];
}

static bool needs_copies(const mx_step *step) {
    const mx_call *call = &step->call;
    for (int i = 0; i < call->num_in + call->num_out; i++)
        if (mx_is_sparse(call->in[i].layout) &&
            (i >= call->num_in || !(mx_mask_has(call->op->shape_inputs, i) || reads_as_dense(step, i))))
            return true;
    return false;
}

static mx_status stage_input(adapter *a, int input) {
    const mx_op *op = a->call.op;
    mx_tensor held = a->step->operands[input].tensor, *seen = &a->call.in[input];
    if (mx_mask_has(op->shape_inputs, input)) {
        *seen = (mx_tensor){NULL, held.shape, held.dtype, mx_is_sparse(held.layout) ? MX_PLAIN : held.layout};
        return MX_OK;
    }
    const bool is_index = a->plan.run && mx_mask_has(op->index_inputs, input);
    const bool stays_sparse = a->plan.run && !is_index && !mx_mask_has(a->plan.made_dense, input);
    const mx_layout layout = stays_sparse ? mx_stype_of(held.layout) : MX_PLAIN;
    const mx_dtype dtype = is_index ? MX_INT64 : kernel_dtype(a, held.dtype);
    if (layout == MX_PLAIN && reads_as_dense(a->step, input)) held = mx_values_of(&held);
    *seen = held;
    if (held.layout == layout && held.dtype == dtype) return MX_OK;
    MX_TRY(mx_spare(&a->spares, &held.shape, dtype, layout, seen));
    return mx_sparse_assign(seen, &held);
}

static bool shares_bytes(const mx_tensor *a, const mx_tensor *b) {
    if (mx_is_sparse(a->layout) || mx_is_sparse(b->layout)) return a->data == b->data;
    const uintptr_t a_begin = (uintptr_t)a->data, b_begin = (uintptr_t)b->data;
    return a_begin && b_begin && a_begin < b_begin + mx_tensor_bytes(b) && b_begin < a_begin + mx_tensor_bytes(a);
}

/* A sparse output is otherwise made apart, which costs no copy, and leaves it whole if the kernel fails. */
static bool can_write_directly(const adapter *a, const mx_tensor *out) {
    const mx_tensor *first = &a->call.in[0];
    const bool is_in_place =
        a->plan.works_in_place && out->data == first->data && mx_shape_equal(&out->shape, &first->shape);
    for (int i = is_in_place; i < a->call.num_in; i++)
        if (shares_bytes(out, &a->call.in[i])) return false;
    return is_in_place || !mx_is_sparse(out->layout);
}

static mx_status stage_output(adapter *a, int output) {
    const mx_operand *held = &a->step->operands[a->call.num_in + output];
    mx_tensor *seen = &a->call.out[output];
    *seen = (mx_tensor){NULL, held->tensor.shape, kernel_dtype(a, held->tensor.dtype),
                        output == 0 ? a->plan.stype : MX_PLAIN};
    if (held->req == MX_REQ_NULL && (!a->plan.run || mx_mask_has(a->call.op->optional_outputs, output))) return MX_OK;
    if (held->req != MX_REQ_WRITE || held->tensor.layout != seen->layout || held->tensor.dtype != seen->dtype ||
        !can_write_directly(a, &held->tensor))
        return mx_spare(&a->spares, &held->tensor.shape, seen->dtype, seen->layout, seen);
    *seen = held->tensor;
    return MX_OK;
}

static mx_status deliver(const adapter *a, int operand) {
    const mx_operand *held = &a->step->operands[operand];
    const mx_tensor *seen = &a->call.in[operand];
    const mx_req req = operand >= a->call.num_in       ? held->req
                       : is_written(&a->call, operand) ? MX_REQ_WRITE
                                                       : MX_REQ_NULL;
    if (req == MX_REQ_NULL || seen->data == held->tensor.data) return MX_OK;
    return (req == MX_REQ_ADD ? mx_sparse_accumulate : mx_sparse_assign)(&held->tensor, seen);
}

static mx_status run(adapter *a) {
    const mx_call *call = &a->call;
    if (!a->plan.run && needs_copies(a->step)) mx_note_fallback(&a->step->call);
    for (int i = 0; i < call->num_in; i++) MX_TRY(stage_input(a, i));
    for (int i = 0; i < call->num_out; i++) MX_TRY(stage_output(a, i));
    MX_TRY(a->plan.run ? a->plan.run(call, &a->spares) : mx_run_dense(call));

    /* A call that ran out of memory may be tried again, which this one must not be if it has changed something. */
    bool has_changed = call->num_out > 1;
    for (int i = 0; i < call->num_in; i++) has_changed |= is_written(call, i);
    for (int i = 0; i < call->num_in + call->num_out; i++) {
        const mx_status status = deliver(a, i);
        if (status != MX_OK) return status == MX_ERR_MEMORY && has_changed ? MX_ERR_STATE : status;
    }
    return MX_OK;
}

mx_status mx_sparse_step_run(const mx_step *step) {
    adapter a = {step, mx_sparse_plan_for(&step->call), step->call, {0}};
    a.call.in = mx_alloc_zeroed((size_t)a.call.num_in + (size_t)a.call.num_out, sizeof(mx_tensor));
    if (!a.call.in) return MX_ERR_MEMORY;
    a.call.out = a.call.in + a.call.num_in;

    mx_profile *profile = mx_current_profile; /* The steps within count as this one. */
    mx_current_profile = NULL;
    const mx_status status = run(&a);
    mx_current_profile = profile;
    mx_spares_free(&a.spares);
    mx_free(a.call.in);
    return status;
}
