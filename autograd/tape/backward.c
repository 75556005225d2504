/* Reverse-mode differentiation of the tape. The nodes behind the heads are sorted topologically. A first sweep marks
 * those that lead to a wanted gradient, and counts the terms that each output's gradient will get. The second goes
 * from last to first, so all those terms have arrived by the time that it reaches a node. It builds the node's
 * recipe (ops/core/recipe.h), runs that as eager calls, and adds the results to the gradients of the node's inputs.
 * The node's saved values are then freed, unless the graph is retained. With create_graph, those calls are recorded
 * too. */
#include <string.h>

#include "autograd/tape/freshness.h"
#include "autograd/tape/node.h"
#include "autograd/tape/sum.h"
#include "ops/cluster/cluster.h"
#include "ops/core/like.h"
#include "ops/core/recipe.h"
#include "ops/core/registry.h"
#include "ops/elementwise/elementwise.h"

/* One output of one node. */
typedef struct entry {
    mx_tape_sum grad;  /* It gets a term from each use as a head or an input. */
    bool is_target;    /* The caller wants this gradient. */
    bool is_delivered; /* It went straight into the variable's buffer. */
} entry;

typedef struct node_state {
    entry *outputs;
    bool runs; /* Some input leads to a target. */
} node_state;

typedef struct pass {
    const mx_backward *request;
    const struct pass *outer; /* The pass whose custom gradient started this one, or NULL. */
    mx_tape_order order;
    node_state *states; /* For each node of `order`. */
    entry *entries;
    size_t num_entries;
    mx_recomputed recomputed;
    /* Scratch for the node at hand, kept from one to the next. */
    mx_recipe recipe;
    mx_ndarray **values, **operands;
    mx_req *reqs;
    bool *flags;
    size_t values_room, operands_room, reqs_room, flags_room;
} pass;

static _Thread_local const pass *innermost_pass;

static node_state *state_of(const pass *p, const mx_ndarray *array) {
    const int64_t position = mx_tape_order_find(&p->order, mx_tape_node_of(array));
    return position < 0 ? NULL : &p->states[position];
}

/* Where a gradient with respect to `array` is gathered, or NULL if nobody needs it. */
static entry *wanted_entry(const pass *p, const mx_ndarray *array) {
    const node_state *at = state_of(p, array);
    if (!at || !mx_tape_node_of(array)->carries_grad) return NULL;
    entry *e = &at->outputs[array->history_output];
    return e->is_target || at->runs ? e : NULL;
}

static mx_status call_op(const pass *p, const mx_op *op, mx_ndarray *in, mx_ndarray **out) {
    return mx_tape_invoke(&(mx_invocation){.op = op, .num_in = 1, .num_out = 1, .in = &in, .out = out},
                          p->request->create_graph);
}

/* Takes over the caller's reference to `grad`. */
static mx_status gather(const pass *p, entry *e, mx_ndarray *grad) {
    return mx_tape_sum_add(&e->grad, grad, p->request->create_graph);
}

static mx_status mark_targets(pass *p) {
    const mx_backward *request = p->request;
    for (size_t i = 0; i < p->order.count && !request->num_variables; i++) {
        const mx_tape_node *node = p->order.nodes[i];
        if (node->grad || node->op == &mx_op_vmap_argument) p->states[i].outputs[0].is_target = node->carries_grad;
    }
    for (int i = 0; i < request->num_variables; i++) {
        const mx_ndarray *variable = request->variables[i];
        const node_state *at = state_of(p, variable);
        if (request->is_local && !at) continue;
        if (!mx_tape_needs_grad(variable))
            return mx_fail(MX_ERR_STATE, "variable %d is not marked: call attach_grad on it before recording", i + 1);
        if (!at) return mx_fail(MX_ERR_STATE, "variable %d is not reachable from the heads", i + 1);
        at->outputs[variable->history_output].is_target = true;
    }
    return MX_OK;
}

static mx_status refuse_freed(const mx_tape_node *node) {
    return mx_fail(MX_ERR_STATE,
                   "an earlier backward has freed the graph at %s; detach that result to use it as a constant, or pass "
                   "retain_graph = true to go through it twice",
                   node->op->name);
}

/* A freed node does no harm if no gradient would reach it, as behind stop_gradient or a comparison. */
static mx_status check_freed(const pass *p) {
    const mx_backward *request = p->request;
    mx_tape_order reached = {.oldest = p->order.oldest, .follows_gradients = true};
    mx_status status = mx_tape_order_build(&reached, request->heads, request->num_heads);
    for (size_t i = 0; i < reached.count && status == MX_OK; i++)
        if (reached.nodes[i]->is_freed && reached.nodes[i]->carries_grad) status = refuse_freed(reached.nodes[i]);
    mx_tape_order_free(&reached);
    return status;
}

static uint64_t oldest_variable(const mx_backward *request) {
    uint64_t oldest = UINT64_MAX;
    for (int i = 0; i < request->num_variables; i++) {
        const mx_tape_node *node = mx_tape_node_of(request->variables[i]);
        if (node && node->serial < oldest) oldest = node->serial;
    }
    return oldest;
}

static mx_status mark_and_count(pass *p) {
    if (p->request->is_local) p->order.oldest = oldest_variable(p->request);
    for (int i = 0; i < p->request->num_heads; i++) {
        const mx_ndarray *head = p->request->heads[i];
        if (!head->history)
            return mx_fail(MX_ERR_STATE, "this array was not recorded: compute it inside autograd.record, from an "
                                         "array on which attach_grad was called");
        if (!mx_tape_holds(head) && !p->request->is_local) return refuse_freed(mx_tape_node_of(head));
    }
    MX_TRY(mx_tape_order_build(&p->order, p->request->heads, p->request->num_heads));
    size_t num_entries = 0;
    bool has_freed = false;
    for (size_t i = 0; i < p->order.count; i++) {
        const mx_tape_node *node = p->order.nodes[i];
        has_freed |= node->is_freed;
        num_entries += (size_t)node->num_out;
    }
    if (has_freed) MX_TRY(check_freed(p));
    p->states = mx_alloc_zeroed(p->order.count, sizeof *p->states);
    p->entries = mx_alloc_zeroed(num_entries, sizeof *p->entries);
    if (!p->states || !p->entries) return MX_ERR_MEMORY;
    for (size_t i = 0; i < p->order.count; p->num_entries += (size_t)p->order.nodes[i++]->num_out)
        p->states[i].outputs = &p->entries[p->num_entries];
    MX_TRY(mark_targets(p));
    for (size_t i = 0; i < p->order.count; i++) {
        const mx_tape_node *node = p->order.nodes[i];
        for (int k = 0; k < node->num_in && node->carries_grad; k++) {
            entry *e = wanted_entry(p, &node->saved[k].array);
            if (e) e->grad.num_terms++;
            p->states[i].runs |= e != NULL;
        }
    }
    return MX_OK;
}

/* A head gradient is copied, since the caller's array may be a buffer that this pass overwrites. */
static mx_status seed(const pass *p, mx_ndarray *head, mx_ndarray *given) {
    if (given && !mx_shape_equal(&given->shape, &head->shape))
        return mx_fail(MX_ERR_SHAPE, "expected a head gradient of shape %s, got %s", MX_SHAPE_TEXT(&head->shape),
                       MX_SHAPE_TEXT(&given->shape));
    if (given && (given->dtype != head->dtype || !mx_context_equal(given->ctx, head->ctx)))
        return mx_fail(MX_ERR_DTYPE, "expected a head gradient of dtype %s on %s, got %s on %s",
                       mx_dtype_name(head->dtype), MX_CONTEXT_TEXT(head->ctx), mx_dtype_name(given->dtype),
                       MX_CONTEXT_TEXT(given->ctx));
    entry *e = wanted_entry(p, head);
    if (!e) return MX_OK;
    mx_ndarray *grad = NULL;
    MX_TRY(given ? call_op(p, &mx_op_copy, given, &grad) : call_op(p, &mx_op_ones_like, head, &grad));
    e->grad.num_terms++;
    return gather(p, e, grad);
}

static mx_status check_saved(const mx_tape_node *node, const mx_recipe *recipe) {
    for (int i = 0; i < node->num_in + node->num_out; i++) {
        const mx_saved *saved = &node->saved[i];
        if (recipe->values[mx_recipe_input_id(recipe, 0) + i].use != MX_DATA_USED || mx_saved_is_dropped(saved))
            continue;
        if (saved->array.storage && mx_array_is_as_stamped(&saved->array, saved->version)) continue;
        const bool is_input = i < node->num_in;
        /* As in MXNet, a custom operator or a loop finds the auxiliary states that it wrote as they are now. */
        if (saved->array.storage && is_input && node->op->dynamic &&
            mx_op_writes_input(node->op, node->attrs, i, node->is_train))
            continue;
        return mx_fail(MX_ERR_STATE, "%s: its gradient needs its %s '%s', which was changed after it was recorded",
                       node->op->name, is_input ? "input" : "output",
                       is_input ? mx_op_input_name(node->op, node->attrs, i).text
                                : mx_op_output_name(node->op, node->attrs, i - node->num_in).text);
    }
    return MX_OK;
}

/* The input whose gradient is value `id` of a step, if nothing else uses that value. */
static const mx_ndarray *sole_recipient(const pass *p, const mx_tape_node *node, int step, int id) {
    const int input = node->num_in > MX_MAX_NAMES ? -1 : mx_recipe_sole_recipient(&p->recipe, step, id);
    return input < 0 ? NULL : &node->saved[input].array;
}

/* Whether the recipient is a marked array with no other term, whose gradient can be computed in its own buffer. */
static bool takes_in_place(const pass *p, const mx_ndarray *recipient) {
    return !p->request->num_variables && !p->request->create_graph && !mx_tape_node_of(recipient)->op &&
           wanted_entry(p, recipient)->grad.num_terms == 1;
}

/* Runs a step of the recipe. A part that it adds straight to its recipient's sum leaves no value behind. */
static mx_status call_step(pass *p, const mx_tape_node *node, int index, const mx_invocation *call) {
    const int first = p->recipe.steps[index].first_output;
    mx_add_part_attrs adding;
    for (int i = 0; i < call->num_out; i++) {
        const mx_ndarray *recipient = sole_recipient(p, node, index, first + i);
        if (!recipient) continue;
        entry *e = wanted_entry(p, recipient);
        if (mx_tape_sum_takes_parts(&e->grad) && mx_scatters_part(call->op, call->attrs, &adding) &&
            !mx_array_is_sparse(call->in[0]))
            return mx_tape_sum_add_part(&e->grad, call, &adding, p->request->create_graph);
        if (!takes_in_place(p, recipient)) continue;
        call->out[i] = mx_ndarray_retain(mx_tape_node_of(recipient)->grad);
        p->reqs[i] = mx_tape_node_of(recipient)->req;
        e->is_delivered = true;
    }
    return mx_tape_invoke(call, p->request->create_graph);
}

static bool is_train(const pass *p, const mx_tape_node *node) {
    return p->request->mode == MX_AS_RECORDED ? node->is_train : p->request->mode == MX_AS_TRAINING;
}

static mx_status run_step(pass *p, const mx_tape_node *node, int index) {
    const mx_recipe *r = &p->recipe;
    const mx_recipe_step *step = &r->steps[index];
    const mx_value *inputs = mx_recipe_inputs(r, step);
    const int first_owned = mx_recipe_dy_id(r, 0);
    if (!mx_reserve(&p->operands, &p->operands_room, (size_t)step->num_in, sizeof(mx_ndarray *)) ||
        !mx_reserve(&p->reqs, &p->reqs_room, (size_t)step->num_out, sizeof *p->reqs))
        return MX_ERR_MEMORY;
    mx_invocation call = {.op = step->op,
                          .attrs = mx_recipe_attrs(r, step),
                          .num_in = step->num_in,
                          .num_out = step->num_out,
                          .in = p->operands,
                          .out = &p->values[step->first_output],
                          .req = p->reqs,
                          .ctx = node->saved[0].array.ctx,
                          .is_train = is_train(p, node)};
    for (int i = 0; i < step->num_in; i++) {
        const int id = inputs[i].id;
        p->operands[i] = p->values[id];
        if (i < MX_MAX_NAMES && id >= first_owned && r->values[id].last_step == index) call.spent |= MX_AT(i);
    }
    for (int i = 0; i < step->num_out; i++)
        p->reqs[i] = r->values[step->first_output + i].use == MX_UNUSED ? MX_REQ_NULL : MX_REQ_WRITE;
    MX_TRY(call_step(p, node, index, &call));
    for (int i = 0; i < step->num_in; i++) {
        const int id = inputs[i].id;
        if (id < first_owned || r->values[id].last_step != index) continue;
        mx_ndarray_release(p->values[id]);
        p->values[id] = NULL;
    }
    return MX_OK;
}

static mx_status pass_to_inputs(const pass *p, const mx_tape_node *node) {
    for (int i = 0; i < node->num_in; i++) {
        const int id = p->recipe.dx[i].id;
        entry *e = id ? wanted_entry(p, &node->saved[i].array) : NULL;
        if (!e || e->is_delivered || !p->values[id]) continue;
        mx_ndarray *grad = id >= mx_recipe_dy_id(&p->recipe, 0) ? mx_ndarray_retain(p->values[id]) : NULL;
        if (!grad) MX_TRY(call_op(p, &mx_op_copy, p->values[id], &grad)); /* Saved arrays end with their node. */
        MX_TRY(gather(p, e, grad));
    }
    return MX_OK;
}

/* The caller owns the gradient, which stays in the entry too only if it is wanted for itself. */
static mx_ndarray *take_grad(entry *e) {
    mx_ndarray *grad = e->grad.total;
    e->grad.total = e->is_target ? mx_ndarray_retain(grad) : NULL;
    return grad;
}

static mx_status clear_values(pass *p, int count) {
    if (!mx_reserve(&p->values, &p->values_room, (size_t)count, sizeof(mx_ndarray *))) return MX_ERR_MEMORY;
    memset(p->values, 0, (size_t)count * sizeof(mx_ndarray *));
    return MX_OK;
}

static mx_status run_function(pass *p, const mx_tape_node *node, entry *outputs) {
    MX_TRY(clear_values(p, node->num_in + node->num_out));
    mx_ndarray **dx = p->values, **dy = dx + node->num_in;
    for (int i = 0; i < node->num_out; i++) dy[i] = take_grad(&outputs[i]);
    mx_status status = p->request->create_graph ? node->function->record_backward(node->function, node, dy, dx)
                                                : node->function->backward(node->function, dy, dx);
    if (status != MX_OK) mx_error_prepend("in the gradient of %s: ", node->op->name);
    for (int i = 0; i < node->num_in && status == MX_OK; i++) {
        entry *e = dx[i] ? wanted_entry(p, &node->saved[i].array) : NULL;
        if (e) status = gather(p, e, mx_ndarray_retain(dx[i]));
    }
    for (int i = 0; i < node->num_in + node->num_out; i++) mx_ndarray_release(p->values[i]);
    return status;
}

static mx_status check_linear(const mx_tape_node *node, const mx_recipe *r) {
    bool gives = false, reads = false;
    for (int i = 0; i < node->num_in; i++) gives |= r->dx[i].id != 0;
    for (int i = 0; i < node->num_out; i++) reads |= r->values[mx_recipe_dy_id(r, i)].use == MX_DATA_USED;
    if (!gives || reads) return MX_OK;
    return mx_fail(MX_ERR_ARGUMENT, "%s: its gradient is that of a loss, and not the derivative of its output",
                   node->op->name);
}

static mx_status run_node(pass *p, mx_tape_node *node, entry *outputs) {
    mx_recipe *r = &p->recipe;
    const int n = node->num_in;
    if (!mx_reserve(&p->flags, &p->flags_room, (size_t)n + (size_t)node->num_out, sizeof *p->flags))
        return MX_ERR_MEMORY;
    bool any_arrived = false;
    for (int i = 0; i < node->num_out; i++) any_arrived |= p->flags[n + i] = outputs[i].grad.total != NULL;
    if (!any_arrived) return MX_OK;
    if (node->function) return run_function(p, node, outputs);
    for (int i = 0; i < n; i++) p->flags[i] = wanted_entry(p, &node->saved[i].array) != NULL;
    MX_TRY(mx_recipe_build(r, node->op, node->attrs, n, node->num_out, p->flags, p->flags + n));
    MX_TRY(check_saved(node, r));
    if (p->request->is_linear) MX_TRY(check_linear(node, r));
    for (int i = 0; i < node->num_out; i++) /* A gradient that did not arrive is zeros like its output. */
        if (!node->saved[n + i].array.ctx.type && r->values[mx_recipe_output_id(r, i)].use != MX_UNUSED)
            MX_TRY(mx_tape_infer_declined(node));

    MX_TRY(clear_values(p, r->num_values));
    for (int i = 0, id = mx_recipe_input_id(r, 0); i < n + node->num_out; i++, id++) {
        p->values[id] = &node->saved[i].array;
        if (r->values[id].use == MX_DATA_USED && mx_saved_is_dropped(&node->saved[i]))
            MX_TRY(mx_recompute(&p->recomputed, &node->saved[i], &p->values[id]));
    }
    for (int i = 0; i < node->num_out; i++) p->values[mx_recipe_dy_id(r, i)] = take_grad(&outputs[i]);
    mx_status status = MX_OK;
    for (int s = 0; s < r->num_steps && status == MX_OK; s++)
        if (r->steps[s].is_needed) status = run_step(p, node, s);
    if (status == MX_OK) status = pass_to_inputs(p, node);
    if (status != MX_OK) mx_error_prepend("in the gradient of %s: ", node->op->name);
    for (int id = mx_recipe_dy_id(r, 0); id < r->num_values; id++) mx_ndarray_release(p->values[id]);
    return status;
}

static mx_status store_grad(mx_tape_node *variable, mx_ndarray *grad, mx_req req) {
    mx_ndarray *source = grad ? grad : variable->grad;
    if (!grad && req == MX_REQ_ADD) return MX_OK;
    return mx_op_invoke(&(mx_invocation){.op = grad ? &mx_op_copy : &mx_op_zeros_like,
                                         .num_in = 1,
                                         .num_out = 1,
                                         .in = &source,
                                         .out = &variable->grad,
                                         .req = &req});
}

/* Also leaves a view of the buffer that has the gradient's history. */
static mx_status store_recorded_grad(const pass *p, mx_tape_node *variable, entry *e) {
    if (variable->req == MX_REQ_ADD) {
        mx_ndarray *before = NULL;
        MX_TRY(call_op(p, &mx_op_copy, variable->recorded_grad ? variable->recorded_grad : variable->grad, &before));
        MX_TRY(gather(p, e, before));
        MX_TRY(mx_tape_sum_finish(&e->grad, variable->grad->dtype, true));
    }
    mx_ndarray *grad = e->grad.total;
    MX_TRY(store_grad(variable, grad, MX_REQ_WRITE));
    mx_ndarray *recorded;
    MX_TRY(mx_array_view(variable->grad, 0, &variable->grad->shape, &recorded));
    mx_array_set_history(recorded, mx_history_retain(grad->history), grad->history_output);
    mx_ndarray_release(variable->recorded_grad);
    variable->recorded_grad = recorded;
    return MX_OK;
}

static mx_status finish_variable(const pass *p, mx_tape_node *variable, entry *e) {
    if (p->request->create_graph && e->grad.total && mx_tape_variable_is_owned(&variable->history)) {
        MX_TRY(store_recorded_grad(p, variable, e));
    } else {
        if (!e->is_delivered) MX_TRY(store_grad(variable, e->grad.total, variable->req));
        mx_ndarray_release(variable->recorded_grad);
        variable->recorded_grad = NULL;
    }
    mx_variable_set_fresh(&variable->history, true);
    mx_tape_sum_free(&e->grad);
    return variable->reducer ? mx_reducer_offer(variable->reducer, variable->reducer_position, variable->grad) : MX_OK;
}

static mx_status hand_over(const pass *p) {
    const mx_backward *request = p->request;
    for (int i = 0; i < request->num_variables; i++) request->grads[i] = NULL;
    for (int i = 0; i < request->num_variables; i++) {
        mx_ndarray *variable = request->variables[i];
        const node_state *at = state_of(p, variable);
        mx_ndarray *grad = at ? at->outputs[variable->history_output].grad.total : NULL;
        mx_status status = MX_OK;
        if (!grad)
            status = call_op(p, &mx_op_zeros_like, variable, &request->grads[i]);
        else if (mx_array_is_private(grad))
            request->grads[i] = mx_ndarray_retain(grad);
        else
            status = call_op(p, &mx_op_copy, grad, &request->grads[i]);
        if (status == MX_OK) continue;
        while (i--) mx_ndarray_release(request->grads[i]);
        return status;
    }
    return MX_OK;
}

static bool is_in_outer_pass(const pass *p, const mx_tape_node *node) {
    while ((p = p->outer))
        if (mx_tape_order_find(&p->order, node) >= 0) return true;
    return false;
}

static mx_status run_pass(pass *p) {
    const mx_backward *request = p->request;
    MX_TRY(mark_and_count(p));
    for (int i = 0; i < request->num_heads; i++) MX_TRY(seed(p, request->heads[i], request->head_grads[i]));
    for (size_t i = p->order.count; i-- > 0;) {
        mx_tape_node *node = p->order.nodes[i];
        const node_state *at = &p->states[i];
        for (int k = 0; k < node->num_out; k++)
            MX_TRY(mx_tape_sum_finish(&at->outputs[k].grad, node->saved[node->num_in + k].array.dtype,
                                      request->create_graph));
        if (node->op == &mx_op_vmap_argument && !request->num_variables && at->outputs[0].grad.total)
            return mx_fail(MX_ERR_STATE, "under vmap, it cannot reach the gradient of a mapped argument; use mx.grad");
        if (at->runs) MX_TRY(run_node(p, node, at->outputs));
        mx_recomputed_forget(&p->recomputed, i);
        if (!node->op && at->outputs[0].is_target && !request->num_variables)
            MX_TRY(finish_variable(p, node, at->outputs));
        if (node->op && !request->retain_graph && (at->runs || !request->num_variables) && !is_in_outer_pass(p, node))
            mx_tape_node_free(node);
    }
    return hand_over(p);
}

mx_status mx_tape_backward(const mx_backward *request) {
    pass p = {.request = request, .outer = innermost_pass, .recomputed.order = &p.order};
    mx_checkpoints_drop_values();
    innermost_pass = &p;
    const mx_status status = run_pass(&p);
    innermost_pass = p.outer;
    if (status != MX_OK) mx_error_prepend("backward: ");
    for (size_t i = 0; i < p.num_entries; i++) mx_tape_sum_free(&p.entries[i].grad);
    mx_free(p.entries);
    mx_free(p.states);
    mx_free(p.values);
    mx_free(p.operands);
    mx_free(p.reqs);
    mx_free(p.flags);
    mx_recipe_free(&p.recipe);
    mx_recomputed_free(&p.recomputed);
    mx_tape_order_free(&p.order);
    return status;
}

bool mx_tape_is_in_backward(void) { return innermost_pass != NULL; }
