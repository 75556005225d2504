/* Lazy updates. The rows that a row_sparse gradient stores are copied out of the weight and its states, updated by the
 * operator's own dense kernel, and put back. The other rows neither decay nor move. */
#include <string.h>

#include "ops/optimizer/rule.h"
#include "ops/sparse/kernel.h"

extern const mx_op mx_op_ftrl_update, mx_op_sparse_adagrad_update;

/* The inputs that belong to one parameter. */
static int group_size(const mx_call *call) {
    return mx_updates_many(call->op) ? 2 + ((const mx_rule *)call->op->variant)->num_states : call->num_in;
}

/* `rows` receives a row_sparse copy of each input that is narrowed, and `seen` what the dense kernel is to see. */
static mx_status narrow_group(const mx_tensor *in, int count, mx_tensor *rows, mx_tensor *seen, mx_spares *spares) {
    const mx_tensor *grad = &in[1];
    for (int i = 0; i < count; i++) {
        if (i != 1) {
            MX_TRY(mx_spare(spares, &in[i].shape, in[i].dtype, MX_ROW_SPARSE, &rows[i]));
            MX_TRY(mx_sparse_follow(&rows[i], grad));
            mx_sparse_gather(mx_values_of(&rows[i]).data, &in[i], grad);
        }
        seen[i] = mx_values_of(i == 1 ? grad : &rows[i]);
    }
    return MX_OK;
}

static mx_status update_rows(const mx_call *call, mx_spares *spares) {
    const bool is_single = !mx_updates_many(call->op);
    const int size = group_size(call);
    mx_tensor room;
    MX_TRY(mx_spare(spares, &MX_SHAPE(2 * (int64_t)call->num_in, sizeof(mx_tensor)), MX_UINT8, MX_PLAIN, &room));
    mx_tensor *rows = memset(room.data, 0, mx_tensor_bytes(&room));
    mx_call narrowed = *call;
    narrowed.in = memcpy(rows + call->num_in, call->in, (size_t)call->num_in * sizeof(mx_tensor));
    if (is_single) narrowed.out = narrowed.in;
    for (int first = !is_single; first < call->num_in; first += size)
        if (call->in[first + 1].layout == MX_ROW_SPARSE)
            MX_TRY(narrow_group(&call->in[first], size, &rows[first], &narrowed.in[first], spares));

    /* Every allocation comes before the first change. */
    if (is_single && call->out->data != call->in->data) MX_TRY(mx_sparse_assign(call->out, call->in));
    for (int i = 0; i < call->num_in; i++) {
        const mx_tensor *target = is_single && i == 0 ? call->out : &call->in[i];
        if (rows[i].data && mx_is_sparse(target->layout)) MX_TRY(mx_sparse_widen(target, &rows[i]));
    }
    MX_TRY(mx_run_dense(&narrowed));
    for (int i = 0; i < call->num_in; i++)
        if (rows[i].data) MX_TRY(mx_sparse_put(is_single && i == 0 ? call->out : &call->in[i], &rows[i]));
    return MX_OK;
}

/* Only a parameter with a row_sparse gradient may have other sparse arrays, and those must be row_sparse too. */
static bool has_usable_layouts(const mx_call *call) {
    const int first = mx_updates_many(call->op), size = group_size(call);
    for (int i = 0; i < call->num_in; i++) {
        const mx_layout layout = mx_stype_of(call->in[i].layout);
        if (layout == MX_CSR ||
            (layout != MX_PLAIN && (i < first || call->in[i - (i - first) % size + 1].layout != layout)))
            return false;
    }
    return true;
}

/* As in MXNet, the mp_ operators are never lazy: they make the whole weight anew from its master copy. */
mx_sparse_plan mx_sparse_updates(const mx_call *call) {
    if (call->op->dynamic || call->op->shape_inputs || call->num_in < 2) return MX_NO_PLAN;
    if (mx_updates_many(call->op)) {
        const bool is_usable = (call->num_in - 1) % group_size(call) == 0 && has_usable_layouts(call);
        return is_usable ? (mx_sparse_plan){.run = update_rows} : MX_NO_PLAN;
    }
    const bool *is_lazy = mx_call_attr(call, "lazy_update");
    const bool is_always_lazy = call->op == &mx_op_ftrl_update || call->op == &mx_op_sparse_adagrad_update;
    if ((!is_lazy && !is_always_lazy) || call->in[1].layout != MX_ROW_SPARSE || !has_usable_layouts(call))
        return MX_NO_PLAN;
    if (is_lazy && !*is_lazy) return (mx_sparse_plan){mx_dense_after_all, .made_dense = MX_EVERY};
    return (mx_sparse_plan){update_rows, mx_stype_of(call->in[0].layout), .works_in_place = true};
}
