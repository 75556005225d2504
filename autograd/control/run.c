/* The kernels of control flow: the node itself, and its first derivative.
 *
 * A loop runs its body's program once a step, and keeps nothing for backward. Its first derivative is backpropagation
 * through time. It runs the loop again to note the states before each step, and then runs the body's gradient from the
 * last step to the first. That costs memory for the states alone, and one program whatever the number of steps. A cond
 * is handled as a loop of one step, with no states. Higher orders, and bodies that have no programs, unroll the loop
 * instead: see unroll.c. */
#include <string.h>

#include "autograd/control/body.h"
#include "autograd/control/control.h"
#include "autograd/passes/gradient.h"
#include "ndarray/core/array.h"
#include "ops/index/gradient_sum.h"

typedef struct run {
    const mx_call *call;
    const mx_control *c;
    const mx_tensor *in; /* The node's inputs. */
    mx_memo memo;
    mx_tensor *operands; /* Of the body at hand. The first are the inputs, with the step's rows and states. */
    mx_body *predicate, *body;
    /* For each state, a ring of `num_slots` rows. The state before step t is in row t modulo that. */
    mx_tensor *rings;
    int64_t num_slots;
    mx_ndarray **arrays; /* All that the run has allocated. */
    size_t num_arrays, arrays_room;
    mx_scratch scratch;
} run;

/* Gives `tensor` room for `count` of its like, until the run ends. */
static mx_status allocate(run *r, mx_tensor *tensor, int64_t count) {
    if (!mx_reserve(&r->arrays, &r->arrays_room, r->num_arrays + 1, sizeof(mx_ndarray *))) return MX_ERR_MEMORY;
    const mx_shape shape = MX_SHAPE(count, mx_tensor_size(tensor));
    MX_TRY(mx_shape_check_size(&shape));
    MX_TRY(mx_array_new(&shape, tensor->dtype, r->call->ctx, &r->arrays[r->num_arrays]));
    tensor->data = mx_array_data(r->arrays[r->num_arrays++]);
    return MX_OK;
}

/* The tensor that lies `count` of its like further on. */
static mx_tensor advanced(mx_tensor tensor, int64_t count) {
    if (tensor.data) tensor.data = (char *)tensor.data + (size_t)count * mx_tensor_bytes(&tensor);
    return tensor;
}

static mx_tensor row_of(mx_tensor rows, int64_t position) {
    rows.shape = mx_row_shape(&rows.shape);
    return advanced(rows, position);
}

static mx_status copy(const run *r, const mx_tensor *to, const mx_tensor *from) {
    return mx_tensor_size(to) ? mx_device_assign(r->call->ctx, to, from) : MX_OK;
}

static mx_status clear(const run *r, const mx_tensor *tensor) {
    return mx_tensor_size(tensor) ? mx_device_fill(tensor, r->call->ctx, 0) : MX_OK;
}

static mx_tensor state_before(const run *r, int state, int64_t step) {
    return advanced(r->rings[state], step % r->num_slots);
}

static void aim_at_step(const run *r, int64_t step) {
    for (int i = 0; i < r->c->num_data; i++) r->operands[i] = row_of(r->in[i], step);
    for (int i = 0; i < r->c->num_states; i++) r->operands[r->c->states[i]] = state_before(r, i, step);
}

/* A run that repeats another writes to copies of the auxiliary states. */
static mx_status begin(run *r, int64_t num_slots, bool is_repeat) {
    const mx_control *c = r->c;
    r->operands = MX_SCRATCH(&r->scratch, mx_tensor, 3 * c->num_in + c->num_out + 1);
    r->rings = MX_SCRATCH(&r->scratch, mx_tensor, c->num_states);
    r->num_slots = num_slots;
    if (r->scratch.has_failed) return MX_ERR_MEMORY;
    for (int i = 0; i < c->num_in; i++) {
        r->operands[i] = r->in[i];
        if (!is_repeat || !c->is_mutated[i]) continue;
        MX_TRY(allocate(r, &r->operands[i], 1));
        MX_TRY(copy(r, &r->operands[i], &r->in[i]));
    }
    for (int i = 0; i < c->num_states; i++) {
        r->rings[i] = r->in[c->states[i]];
        MX_TRY(allocate(r, &r->rings[i], num_slots));
        MX_TRY(copy(r, &r->rings[i], &r->in[c->states[i]]));
    }
    aim_at_step(r, 0);
    return MX_OK;
}

static mx_status finish(run *r, mx_status status) {
    mx_body_close(r->predicate);
    mx_body_close(r->body);
    for (size_t i = 0; i < r->num_arrays; i++) mx_ndarray_release(r->arrays[i]);
    mx_free(r->arrays);
    mx_scratch_free(&r->scratch);
    return status;
}

static mx_status open_part(run *r, int part, const bool *flags, mx_body **body) {
    mx_body_close(*body);
    *body = NULL;
    return mx_body_open(r->c, part, r->call->ctx, r->operands, flags, body);
}

static mx_status run_part(const run *r, mx_body *body, int64_t step) {
    return mx_body_run(body, r->operands, r->call->is_train, r->memo.seed, step);
}

/* Gives a tensor for the predicate's answer. */
static mx_status open_predicate(run *r, mx_tensor *answer) {
    MX_TRY(open_part(r, 0, NULL, &r->predicate));
    *answer = mx_body_type(r->predicate, r->c->num_in);
    return allocate(r, answer, 1);
}

static mx_status ask_predicate(const run *r, const mx_tensor *answer, int64_t step, bool *holds) {
    r->operands[r->c->num_in] = *answer;
    MX_TRY(run_part(r, r->predicate, step));
    mx_number element; /* Room for any dtype. */
    double value;
    MX_TRY(mx_device_copy(&element, MX_HOST, answer->data, r->call->ctx, mx_dtype_size(answer->dtype)));
    mx_convert(&value, MX_FLOAT64, &element, answer->dtype, 1);
    *holds = value != 0;
    return MX_OK;
}

/* Takes a step of a loop, whose stacked outputs have been given their places among the operands. */
static mx_status take_step(const run *r, int64_t step) {
    mx_tensor *new_states = r->operands + r->c->num_in + r->c->num_stacked;
    for (int i = 0; i < r->c->num_states; i++) new_states[i] = state_before(r, i, step + 1);
    return run_part(r, r->body, step);
}

static mx_status run_cond(run *r) {
    mx_tensor answer;
    bool holds;
    MX_TRY(open_predicate(r, &answer));
    MX_TRY(ask_predicate(r, &answer, 0, &holds));
    r->memo.path = holds ? 1 : 2;
    MX_TRY(open_part(r, (int)r->memo.path, NULL, &r->body));
    for (int i = 0; i < r->c->num_out; i++) r->operands[r->c->num_in + i] = r->call->out[i];
    return run_part(r, r->body, 0);
}

static mx_status run_loop(run *r) {
    const mx_control *c = r->c;
    const mx_tensor *out = r->call->out;
    const bool is_while = c->dynamic.kind == &mx_op_while_loop;
    mx_tensor answer = {0};
    if (is_while) MX_TRY(open_predicate(r, &answer));
    for (int i = 0; i < c->num_stacked && is_while; i++) MX_TRY(clear(r, &out[i]));
    MX_TRY(open_part(r, c->num_parts - 1, NULL, &r->body));
    int64_t step = 0;
    for (bool goes_on = true; step < mx_control_most_steps(c, &r->in[0].shape); step++) {
        aim_at_step(r, step);
        if (is_while) MX_TRY(ask_predicate(r, &answer, step, &goes_on));
        if (!goes_on) break;
        for (int i = 0; i < c->num_stacked; i++) r->operands[c->num_in + i] = row_of(out[i], step);
        MX_TRY(take_step(r, step));
    }
    r->memo.path = step;
    for (int i = 0; i < c->num_states; i++) {
        const mx_tensor last = state_before(r, i, step);
        MX_TRY(copy(r, &out[c->num_stacked + i], &last));
    }
    return MX_OK;
}

mx_status mx_control_kernel(const mx_call *call) {
    run r = {call, (const mx_control *)mx_dynamic_of(call->attrs), call->in,
             .memo.seed = (int64_t)mx_inner_stream(call->draw).next.seed};
    mx_status status = begin(&r, 2, call->is_repeat);
    if (status == MX_OK) status = r.c->dynamic.kind == &mx_op_cond ? run_cond(&r) : run_loop(&r);
    if (status == MX_OK)
        status = mx_device_copy(call->out[r.c->num_out].data, call->ctx, &r.memo, MX_HOST, sizeof r.memo);
    return finish(&r, status);
}

/* Fills the rings with the states before every step. The stacked outputs are thrown away. */
static mx_status recall_states(run *r, int64_t steps) {
    const mx_control *c = r->c;
    if (!c->num_states || steps < 2) return MX_OK;
    MX_TRY(open_part(r, c->num_parts - 1, NULL, &r->body));
    for (int i = c->num_in; i < c->num_in + c->num_stacked; i++) {
        r->operands[i] = mx_body_type(r->body, i);
        MX_TRY(allocate(r, &r->operands[i], 1));
    }
    for (int64_t step = 0; step < steps - 1; step++) {
        aim_at_step(r, step);
        MX_TRY(take_step(r, step));
    }
    return MX_OK;
}

/* A state also wants a gradient if some step makes it depend on an input that does. */
static mx_status spread_to_states(run *r, bool *is_wanted) {
    const mx_control *c = r->c;
    const mx_subgraph *part = mx_control_body(c);
    const mx_graph *graph = part->graph;
    bool *is_active = MX_SCRATCH(&r->scratch, bool, graph->num_values);
    if (!is_active) return MX_ERR_MEMORY;
    for (bool has_spread = c->num_states > 0; has_spread;) {
        for (int i = 0; i < graph->num_variables; i++)
            is_active[graph->nodes[graph->variables[i]].first_value] = is_wanted[part->sources[i]];
        MX_TRY(mx_find_active(graph, is_active));
        has_spread = false;
        for (int i = 0; i < c->num_states; i++) {
            if (is_wanted[c->states[i]] || !is_active[mx_graph_value(graph, graph->heads[c->num_stacked + i].entry)])
                continue;
            has_spread = is_wanted[c->states[i]] = true;
        }
    }
    return MX_OK;
}

/* The backward sweep over the steps. */
typedef struct sweep {
    bool *is_wanted, *has_dy;  /* Together, the flags of the body. */
    mx_tensor *dy, *sums, *dx; /* Among the operands. */
    const mx_tensor *given;    /* The gradients of the node's outputs. */
    mx_tensor *carried;        /* For each state, two rows that take turns to hold its gradient. */
} sweep;

static mx_status prepare_sweep(run *r, sweep *s) {
    const mx_control *c = r->c;
    const mx_tensor *out = r->call->out;
    for (int i = 0; i < c->num_out; i++) {
        s->has_dy[i] = !mx_derivative_is_absent(r->call->attrs, c->num_in + i);
        s->dy[i] = s->given[i];
    }
    for (int i = 0; i < c->num_in; i++) {
        s->is_wanted[i] = out[i].data && !c->is_mutated[i];
        s->sums[i] = s->dx[i] = out[i];
        if (out[i].data) MX_TRY(clear(r, &out[i]));
        if (!s->is_wanted[i] || !mx_control_sums(c, i) || mx_widened(out[i].dtype) == out[i].dtype) continue;
        s->sums[i].dtype = mx_widened(out[i].dtype);
        MX_TRY(allocate(r, &s->sums[i], 1));
        MX_TRY(clear(r, &s->sums[i]));
        s->dx[i] = s->sums[i];
    }
    for (int i = 0; i < c->num_states; i++) {
        s->carried[i] = r->rings[i];
        MX_TRY(allocate(r, &s->carried[i], 2));
    }
    return spread_to_states(r, s->is_wanted);
}

/* A state's gradient that nothing has reached is absent, and not zero, since zero times infinity would be NaN. So the
 * last few steps may each need a program of their own. */
static mx_status sweep_steps(run *r, const sweep *s, int part, int64_t steps) {
    const mx_control *c = r->c;
    bool has_changed = true;
    for (int64_t step = steps - 1; step >= 0; step--) {
        aim_at_step(r, step);
        for (int i = 0; i < c->num_data; i++) s->dx[i] = row_of(r->call->out[i], step);
        for (int i = 0; i < c->num_stacked; i++) s->dy[i] = s->has_dy[i] ? row_of(s->given[i], step) : s->given[i];
        for (int i = 0; i < c->num_states; i++) s->dx[c->states[i]] = advanced(s->carried[i], step % 2);
        if (has_changed) MX_TRY(open_part(r, part, s->is_wanted, &r->body));
        MX_TRY(run_part(r, r->body, step));
        has_changed = false;
        for (int i = 0; i < c->num_states; i++) {
            const bool is_reached = mx_body_reaches(r->body, c->states[i]);
            has_changed |= s->has_dy[c->num_stacked + i] != is_reached;
            s->has_dy[c->num_stacked + i] = is_reached;
            s->dy[c->num_stacked + i] = s->dx[c->states[i]];
        }
    }
    return MX_OK;
}

static mx_status backpropagate(run *r) {
    const mx_control *c = r->c;
    const mx_tensor *out = r->call->out;
    const bool is_cond = c->dynamic.kind == &mx_op_cond;
    const int64_t steps = is_cond ? 1 : r->memo.path;
    MX_TRY(begin(r, mx_max(steps, 1), true));
    MX_TRY(recall_states(r, steps));

    bool *flags = MX_SCRATCH(&r->scratch, bool, c->num_in + c->num_out);
    mx_tensor *carried = MX_SCRATCH(&r->scratch, mx_tensor, c->num_states), *dy = r->operands + c->num_in;
    if (r->scratch.has_failed) return MX_ERR_MEMORY;
    sweep s = {flags, flags + c->num_in, dy, dy + c->num_out, dy + c->num_out + c->num_in, r->in + c->num_in, carried};
    MX_TRY(prepare_sweep(r, &s));
    MX_TRY(sweep_steps(r, &s, is_cond ? (int)r->memo.path : c->num_parts - 1, steps));

    for (int i = 0; i < c->num_in; i++)
        if (s.sums[i].data != out[i].data) MX_TRY(copy(r, &out[i], &s.sums[i]));
    for (int i = 0; i < c->num_states; i++)
        if (out[c->states[i]].data && s.has_dy[c->num_stacked + i])
            MX_TRY(copy(r, &out[c->states[i]], &s.dy[c->num_stacked + i]));
    return MX_OK;
}

mx_status mx_control_read_memo(const mx_call *derivative, mx_memo *memo) {
    const mx_control *c = (const mx_control *)mx_dynamic_of(derivative->attrs);
    const mx_tensor *noted = &derivative->in[0];
    memo->path = -1;
    if (noted->dtype == MX_INT64 && mx_tensor_size(noted) == MX_MEMO_SIZE)
        MX_TRY(mx_device_copy(memo, MX_HOST, noted->data, derivative->ctx, sizeof *memo));
    const bool is_cond = c->dynamic.kind == &mx_op_cond;
    const int64_t least = is_cond, most = is_cond ? 2 : mx_control_most_steps(c, &derivative->in[1].shape);
    if (memo->path >= least && memo->path <= most) return MX_OK;
    return mx_fail(MX_ERR_STATE, "its memo is not that of the forward call");
}

mx_status mx_control_derivative_kernel(const mx_call *call) {
    run r = {call, (const mx_control *)mx_dynamic_of(call->attrs), .in = call->in + 1};
    MX_TRY(mx_control_read_memo(call, &r.memo));
    if (((const mx_derivative_attrs *)call->attrs)->order == 1 && !r.c->has_open_shapes)
        return finish(&r, backpropagate(&r));
    mx_stream stream = {{(uint64_t)r.memo.seed, 0}, true}, *outer = mx_stream_swap(&stream);
    const mx_status status = mx_op_derivative.cpu(call);
    mx_stream_swap(outer);
    return status;
}
