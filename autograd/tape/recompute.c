/* Running recorded calls again, for the values that a checkpoint has dropped. */
#include "autograd/tape/node.h"
#include "ops/core/registry.h"
#include "ops/elementwise/elementwise.h"

static mx_ndarray ***outputs_of(const mx_recomputed *r, const mx_tape_node *node) {
    return &r->outputs[mx_tape_order_find(r->order, node)];
}

static bool is_read(const mx_tape_node *node, int input) { return !mx_mask_has(node->op->shape_inputs, input); }

/* The caller owns *input. A call that keeps statistics is given copies of them, so that they are updated only once. */
static mx_status take_input(const mx_recomputed *r, const mx_tape_node *node, int position, mx_ndarray **input) {
    const mx_saved *saved = &node->saved[position];
    mx_ndarray *array = (mx_ndarray *)&saved->array;
    if (mx_op_writes_input(node->op, node->attrs, position, node->is_train))
        return mx_op_invoke_simple(&mx_op_copy, NULL, &array, 1, input);
    if (is_read(node, position) && mx_saved_is_dropped(saved))
        array = (*outputs_of(r, mx_tape_node_of(array)))[array->history_output];
    else if (is_read(node, position) && !(array->storage && mx_array_is_as_stamped(array, saved->version)))
        return mx_fail(MX_ERR_STATE,
                       "%s: a checkpoint has to run it again, but its input '%s' was changed after it was recorded",
                       node->op->name, mx_op_input_name(node->op, node->attrs, position).text);
    return mx_array_over(array->storage, array->offset, &array->shape, array->dtype, array->ctx, input);
}

static mx_status invoke_again(const mx_tape_node *node, mx_ndarray **in, mx_ndarray **out, mx_req *reqs) {
    for (int i = 0; i < node->num_out; i++)
        reqs[i] = node->saved[node->num_in + i].array.history ? MX_REQ_WRITE : MX_REQ_NULL;
    const mx_invocation call = {node->op,
                                node->attrs,
                                node->num_in,
                                node->num_out,
                                in,
                                out,
                                reqs,
                                node->saved[0].array.ctx,
                                .is_train = node->is_train};
    if (!mx_op_draws(node->op, node->attrs)) return mx_op_invoke(&call);
    mx_stream stream = {node->draw, true}, *outer = mx_stream_swap(&stream);
    const mx_status status = mx_op_invoke(&call);
    mx_stream_swap(outer);
    return status;
}

static mx_status run_again(const mx_recomputed *r, const mx_tape_node *node) {
    mx_ndarray **out = mx_alloc_zeroed((size_t)node->num_out + (size_t)node->num_in, sizeof(mx_ndarray *));
    mx_req *reqs = mx_alloc_zeroed((size_t)node->num_out, sizeof *reqs);
    mx_status status = out && reqs ? MX_OK : MX_ERR_MEMORY;
    for (int i = 0; status == MX_OK && i < node->num_in; i++) status = take_input(r, node, i, &out[node->num_out + i]);
    if (status == MX_OK) status = invoke_again(node, out + node->num_out, out, reqs);
    for (int i = 0; out && i < node->num_in; i++) mx_ndarray_release(out[node->num_out + i]);
    for (int i = 0; status == MX_OK && i < node->num_out; i++)
        if (out[i]) mx_array_set_history(out[i], mx_history_retain((mx_history *)&node->history), i);
    if (status == MX_OK)
        *outputs_of(r, node) = out;
    else
        mx_free(out);
    mx_free(reqs);
    return status;
}

static mx_status push_if_awaited(mx_recomputed *r, const mx_saved *saved, size_t *depth) {
    if (!mx_saved_is_dropped(saved) || *outputs_of(r, mx_tape_node_of(&saved->array))) return MX_OK;
    if (!mx_reserve(&r->stack, &r->stack_room, *depth + 1, sizeof(mx_tape_node *))) return MX_ERR_MEMORY;
    r->stack[(*depth)++] = mx_tape_node_of(&saved->array);
    return MX_OK;
}

/* Depth first, back to the nearest values that were kept. */
mx_status mx_recompute(mx_recomputed *r, const mx_saved *dropped, mx_ndarray **value) {
    if (!r->outputs && !(r->outputs = mx_alloc_zeroed(r->order->count, sizeof(mx_ndarray **)))) return MX_ERR_MEMORY;
    size_t depth = 0;
    MX_TRY(push_if_awaited(r, dropped, &depth));
    while (depth) {
        const mx_tape_node *node = r->stack[depth - 1];
        const size_t before = depth;
        for (int i = node->num_in - 1; i >= 0 && !*outputs_of(r, node); i--)
            if (is_read(node, i)) MX_TRY(push_if_awaited(r, &node->saved[i], &depth));
        if (depth > before) continue;
        if (!*outputs_of(r, node)) MX_TRY(run_again(r, node));
        depth--;
    }
    *value = (*outputs_of(r, mx_tape_node_of(&dropped->array)))[dropped->array.history_output];
    return MX_OK;
}

void mx_recomputed_forget(mx_recomputed *r, size_t position) {
    if (!r->outputs || !r->outputs[position]) return;
    for (int i = 0; i < r->order->nodes[position]->num_out; i++) mx_ndarray_release(r->outputs[position][i]);
    mx_free(r->outputs[position]);
    r->outputs[position] = NULL;
}

void mx_recomputed_free(mx_recomputed *r) {
    for (size_t i = 0; r->outputs && i < r->order->count; i++) mx_recomputed_forget(r, i);
    mx_free(r->outputs);
    mx_free(r->stack);
}
