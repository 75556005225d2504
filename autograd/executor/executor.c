#include "autograd/executor/executor.h"

#include "autograd/graph/rewrite.h"
#include "autograd/passes/gradient.h"
#include "autograd/passes/infer_storage.h"
#include "ndarray/core/changes.h"
#include "ops/elementwise/elementwise.h"

static const char *variable_name(const mx_graph *graph, int position) {
    return graph->nodes[graph->variables[position]].def->name;
}

static mx_status refuse_context(const char *what, const char *name, mx_context expected, mx_context got) {
    return mx_fail(MX_ERR_ARGUMENT, "expected %s'%.200s' on %s, got it on %s", what, name, MX_CONTEXT_TEXT(expected),
                   MX_CONTEXT_TEXT(got));
}

static mx_req req_of(const mx_binding *b, int position) {
    return b->grads && b->grads[position] ? b->reqs ? b->reqs[position] : MX_REQ_WRITE : MX_REQ_NULL;
}

/* With groups, a variable that is in none is wherever its array is. */
static mx_status describe_variables(mx_graph *graph, const mx_binding *b) {
    for (int i = 0; i < graph->num_variables; i++) {
        mx_node *variable = &graph->nodes[graph->variables[i]];
        const mx_ndarray *array = b->arrays[i], *grad = req_of(b, i) == MX_REQ_NULL ? NULL : b->grads[i];
        const mx_tensor tensor = mx_array_tensor(array);
        graph->values[variable->first_value] = (mx_value_type){tensor.shape, tensor.dtype, tensor.layout};
        variable->traits.is_volatile = array->storage && mx_array_is_volatile(array);
        if (b->num_groups && !mx_def_tag(variable->def, MX_GROUP_TAG)) variable->traits.ctx = array->ctx;
        if (grad && (grad->dtype != array->dtype || !mx_shape_equal(&grad->shape, &array->shape)))
            return mx_fail(MX_ERR_SHAPE, "expected the gradient of '%.200s' to be %s %s, got %s %s",
                           variable->def->name, mx_dtype_name(array->dtype), MX_SHAPE_TEXT(&array->shape),
                           mx_dtype_name(grad->dtype), MX_SHAPE_TEXT(&grad->shape));
    }
    return MX_OK;
}

static mx_status infer(mx_graph *graph) {
    MX_TRY(mx_infer_shapes(graph));
    MX_TRY(mx_require_shapes(graph));
    return mx_infer_types(graph, true);
}

/* A gradient's array is where it is computed, or beside its variable, to which it is then copied. */
static mx_status place(mx_executor *e, const mx_binding *b, mx_scratch *scratch) {
    mx_graph *graph = e->graph;
    mx_context *head_ctxs = MX_SCRATCH(scratch, mx_context, graph->num_heads);
    if (!head_ctxs) return MX_ERR_MEMORY;
    MX_TRY(mx_assign_contexts(graph, b->ctx, b->groups, b->num_groups));
    for (int i = 0; i < graph->num_heads; i++) head_ctxs[i] = graph->nodes[graph->heads[i].entry.node].traits.ctx;
    for (int i = 0, head = e->num_outputs; i < e->num_given; i++) {
        const mx_context ctx = graph->nodes[graph->variables[i]].traits.ctx;
        if (!mx_context_equal(b->arrays[i]->ctx, ctx))
            return refuse_context("", variable_name(graph, i), ctx, b->arrays[i]->ctx);
        if (req_of(b, i) == MX_REQ_NULL) continue;
        const mx_context given = b->grads[i]->ctx;
        if (!mx_context_equal(given, ctx) && !mx_context_equal(given, head_ctxs[head]))
            return refuse_context("the gradient of ", variable_name(graph, i), head_ctxs[head], given);
        head_ctxs[head++] = given;
    }
    return mx_copy_across_contexts(&e->graph, head_ctxs);
}

/* A gradient whose array has another storage type than its value is copied there. */
static mx_status choose_storage(mx_executor *e, const mx_binding *b) {
    mx_graph *graph = e->graph;
    MX_TRY(mx_infer_storage_types(graph));
    for (int i = 0, head = e->num_outputs; i < e->num_given; head += req_of(b, i++) != MX_REQ_NULL) {
        if (req_of(b, i) == MX_REQ_NULL) continue;
        const mx_layout given = mx_array_stype(b->grads[i]);
        if (given == mx_stype_of(mx_graph_type(graph, graph->heads[head].entry)->layout)) continue;
        MX_TRY(mx_graph_copy_head(graph, head, &mx_op_copy, b->grads[i]->ctx));
        mx_graph_type(graph, graph->heads[head].entry)->layout = given;
    }
    return MX_OK;
}

static mx_status apply_passes(mx_executor *e, const mx_binding *b, mx_scratch *scratch) {
    mx_req *reqs = MX_SCRATCH(scratch, mx_req, e->num_given);
    if (!reqs) return MX_ERR_MEMORY;
    for (int i = 0; i < e->num_given; i++) e->has_backward |= (reqs[i] = req_of(b, i)) != MX_REQ_NULL;
    MX_TRY(describe_variables(e->graph, b));
    MX_TRY(mx_order_mutation(&e->graph));
    MX_TRY(infer(e->graph));
    if (e->has_backward) {
        MX_TRY(mx_add_backward(&e->graph, reqs, &(mx_gradient_options){.mirrors = b->mirrors}));
        MX_TRY(infer(e->graph));
    } else {
        MX_TRY(mx_isolate_reads(&e->graph));
    }
    MX_TRY(place(e, b, scratch));
    return choose_storage(e, b);
}

static mx_status bind_zeros(mx_frame *frame, int index) {
    const mx_graph *graph = frame->program->graph;
    const mx_entry entry = mx_program_array_entry(frame->program, index);
    const mx_value_type *type = mx_graph_type(graph, entry);
    MX_TRY(mx_array_new_as(&type->shape, type->dtype, graph->nodes[entry.node].traits.ctx, mx_stype_of(type->layout),
                           &frame->arrays[index]));
    return mx_array_fill(frame->arrays[index], 0);
}

static mx_status bind_arrays(const mx_executor *e, const mx_binding *b) {
    const int first_grad = e->graph->num_variables + e->num_outputs;
    for (int i = 0, grad = first_grad; i < e->num_given; i++) {
        MX_TRY(mx_frame_bind(e->frame, i, b->arrays[i]));
        if (req_of(b, i) != MX_REQ_NULL) MX_TRY(mx_frame_bind(e->frame, grad++, b->grads[i]));
    }
    for (int i = e->num_given; i < first_grad; i++)
        if (e->program->arrays[i].is_used) MX_TRY(bind_zeros(e->frame, i));
    return MX_OK;
}

static mx_status build(mx_executor *e, const mx_graph *graph, const mx_binding *b, mx_arena *shared) {
    *e = (mx_executor){.options = b->program, .num_given = graph->num_variables, .num_outputs = graph->num_heads};
    MX_TRY(mx_graph_copy(graph, &e->graph));
    mx_scratch scratch = {0};
    const mx_status status = apply_passes(e, b, &scratch);
    mx_scratch_free(&scratch);
    MX_TRY(status);
    e->options.never_trains = !e->has_backward;
    MX_TRY(mx_program_create(e->graph, &e->options, &e->program));
    MX_TRY(mx_frame_create(e->program, shared, &e->frame));
    return bind_arrays(e, b);
}

mx_status mx_executor_create(const mx_graph *graph, const mx_binding *binding, mx_executor **out) {
    mx_executor *executor = mx_alloc(sizeof *executor);
    /* A custom operator's inference could free the other executor. */
    mx_arena *shared = binding->shared ? mx_arena_retain(binding->shared->frame->arena) : NULL;
    const mx_status status = executor ? build(executor, graph, binding, shared) : MX_ERR_MEMORY;
    mx_arena_release(shared);
    if (status == MX_OK)
        *out = executor;
    else
        mx_executor_free(executor);
    return status;
}

void mx_executor_free(mx_executor *executor) {
    if (!executor) return;
    mx_frame_free(executor->frame);
    mx_program_free(executor->program);
    mx_graph_free(executor->graph);
    mx_free(executor);
}

mx_status mx_executor_replan(mx_executor *executor, const mx_program_options *options) {
    MX_TRY(mx_arena_check_idle(executor->frame->arena));
    mx_program *program;
    MX_TRY(mx_program_create(executor->graph, options, &program));
    mx_frame *frame = NULL;
    mx_status status = mx_frame_create(program, executor->frame->arena, &frame);
    for (int i = 0; status == MX_OK && i < program->num_arrays; i++)
        status = mx_frame_bind(frame, i, executor->frame->arrays[i]);
    mx_frame_free(status == MX_OK ? executor->frame : frame);
    mx_program_free(status == MX_OK ? executor->program : program);
    if (status != MX_OK) return status;
    executor->program = program;
    executor->frame = frame;
    executor->state = MX_NOTHING_RAN;
    return MX_OK;
}

static mx_status run_phase(mx_executor *e, int phase, bool is_repeat, mx_observer observer) {
    return mx_frame_run(e->frame, &(mx_run){mx_program_phase(e->program, phase), e->was_training, is_repeat, observer});
}

mx_status mx_executor_forward(mx_executor *executor, bool is_train, mx_observer observer) {
    MX_TRY(mx_arena_check_idle(executor->frame->arena));
    if (is_train &&
        executor->program->options.never_trains) { /* It was bound without gradients, as if for inference. */
        mx_program_options options = executor->program->options;
        options.never_trains = false;
        MX_TRY(mx_executor_replan(executor, &options));
    }
    executor->was_training = is_train;
    const mx_status status = run_phase(executor, 0, false, observer);
    executor->state = status == MX_OK ? MX_FORWARD_RAN : MX_NOTHING_RAN;
    return status;
}

static mx_status take_head_gradient(const mx_executor *e, int head, const mx_ndarray *given) {
    mx_ndarray *own = e->frame->arrays[e->num_given + head];
    const mx_shape *shape = &mx_executor_output(e, head)->shape;
    const char *name = e->graph->nodes[e->graph->heads[head].entry.node].def->name;
    if (given && !mx_shape_equal(&given->shape, shape))
        return mx_fail(MX_ERR_SHAPE, "expected a head gradient of shape %s for '%.200s', got %s", MX_SHAPE_TEXT(shape),
                       name, MX_SHAPE_TEXT(&given->shape));
    if (own && !given)
        return mx_fail(MX_ERR_ARGUMENT, "output '%.200s' is not a loss, so it needs a head gradient of shape %s", name,
                       MX_SHAPE_TEXT(shape));
    return own ? mx_array_assign(own, given) : MX_OK;
}

mx_status mx_executor_backward(mx_executor *executor, mx_ndarray *const *head_grads, int num_head_grads,
                               mx_observer observer) {
    MX_TRY(mx_arena_check_idle(executor->frame->arena));
    if (executor->state == MX_NOTHING_RAN) return mx_fail(MX_ERR_STATE, "forward has to run first");
    if (num_head_grads > executor->num_outputs)
        return mx_fail(MX_ERR_ARGUMENT, "expected at most %d head gradients, got %d", executor->num_outputs,
                       num_head_grads);
    if (!executor->has_backward) return MX_OK;
    for (int i = 0; i < executor->num_outputs; i++)
        MX_TRY(take_head_gradient(executor, i, i < num_head_grads ? head_grads[i] : NULL));
    if (executor->state == MX_BACKWARD_RAN || executor->frame->arena->holder != executor->frame)
        MX_TRY(run_phase(executor, 0, true, MX_NO_OBSERVER));
    executor->state = MX_BACKWARD_RAN;
    return run_phase(executor, 1, false, observer);
}
