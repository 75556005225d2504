/* The binder. It takes types from the arrays that are given, runs the pipeline, and makes the arrays that are not. */
#include "autograd/executor/executor.h"
#include "autograd/graph/rewrite.h"
#include "ndarray/core/changes.h"
#include "ops/elementwise/elementwise.h"

static bool has_gradient(const mx_binding *b, int position) {
    return b->completion.reqs && b->completion.reqs[position] != MX_REQ_NULL;
}

static mx_context context_of(const mx_graph *graph, mx_entry entry) { return graph->nodes[entry.node].traits.ctx; }

static mx_status refuse_context(const char *what, const char *name, mx_context expected, mx_context got) {
    return mx_fail(MX_ERR_ARGUMENT, "expected %s'%.200s' on %s, got it on %s", what, name, MX_CONTEXT_TEXT(expected),
                   MX_CONTEXT_TEXT(got));
}

static bool is_lacking(const mx_exec *exec, int position, const void *binding) {
    const mx_binding *b = binding;
    if (b->arrays[position]) return false;
    return b->required == MX_REQUIRE_ALL ||
           (b->required == MX_REQUIRE_PARAMETERS && exec->uses[position].role == MX_ROLE_PARAMETER);
}

/* With groups, a variable that is in none is wherever its array is. */
static void describe_variables(mx_graph *graph, const mx_binding *b) {
    for (int i = 0; i < graph->num_variables; i++) {
        mx_node *variable = &graph->nodes[graph->variables[i]];
        const mx_ndarray *array = b->arrays[i];
        if (!array) continue;
        const bool is_copied = b->copies_arrays && !mx_context_equal(array->ctx, b->completion.ctx);
        graph->values[variable->first_value] =
            (mx_value_type){array->shape, array->dtype, is_copied ? MX_PLAIN : mx_array_layout(array)};
        variable->traits.is_volatile = !is_copied && array->storage && mx_array_is_volatile(array);
        if (b->completion.num_groups && !mx_def_tag(variable->def, MX_GROUP_TAG)) variable->traits.ctx = array->ctx;
    }
}

/* A gradient's array is beside its variable, or else where the gradient is computed. */
static mx_status check_gradient(const mx_exec *exec, int position, int head, const mx_ndarray *grad) {
    const mx_graph *graph = exec->graph;
    const mx_entry variable = {graph->variables[position], 0};
    const mx_value_type *type = mx_graph_type(graph, variable);
    const mx_context computed = context_of(graph, graph->heads[head].entry);
    const char *name = mx_exec_variable_name(exec, position);
    if (grad->dtype != type->dtype || !mx_shape_equal(&grad->shape, &type->shape))
        return mx_fail(MX_ERR_SHAPE, "expected the gradient of '%.200s' to be %s %s, got %s %s", name,
                       mx_dtype_name(type->dtype), MX_SHAPE_TEXT(&type->shape), mx_dtype_name(grad->dtype),
                       MX_SHAPE_TEXT(&grad->shape));
    if (mx_context_equal(grad->ctx, context_of(graph, variable)) || mx_context_equal(grad->ctx, computed)) return MX_OK;
    return refuse_context("the gradient of ", name, computed, grad->ctx);
}

/* Adds the copies that bring each gradient to the context of its array, and then to that array's storage type. */
static mx_status deliver_gradients(const mx_exec *exec, const mx_binding *b) {
    mx_graph *graph = exec->graph;
    const int num_nodes = graph->num_nodes;
    for (int i = 0, head = exec->num_outputs; i < exec->num_given; head += has_gradient(b, i++)) {
        if (!has_gradient(b, i)) continue;
        if (b->grads[i]) MX_TRY(check_gradient(exec, i, head, b->grads[i]));
        const mx_context ctx = b->grads[i] ? b->grads[i]->ctx : graph->nodes[graph->variables[i]].traits.ctx;
        if (!mx_context_equal(ctx, context_of(graph, graph->heads[head].entry)))
            MX_TRY(mx_graph_copy_head(graph, head, &mx_op_cross_device_copy, ctx));
    }
    if (graph->num_nodes > num_nodes) MX_TRY(mx_infer_storage_types(graph));
    for (int i = 0, head = exec->num_outputs; i < exec->num_given; head += has_gradient(b, i++)) {
        if (!has_gradient(b, i) || !b->grads[i]) continue;
        const mx_layout stype = mx_array_stype(b->grads[i]);
        if (stype == mx_stype_of(mx_graph_type(graph, graph->heads[head].entry)->layout)) continue;
        MX_TRY(mx_graph_copy_head(graph, head, &mx_op_copy, b->grads[i]->ctx));
        mx_graph_type(graph, graph->heads[head].entry)->layout = stype;
    }
    return MX_OK;
}

static mx_status bind_zeros(mx_frame *frame, int index) {
    const mx_graph *graph = frame->program->graph;
    const mx_entry entry = mx_program_array_entry(frame->program, index);
    const mx_value_type *type = mx_graph_type(graph, entry);
    MX_TRY(mx_array_new_as(&type->shape, type->dtype, context_of(graph, entry), mx_stype_of(type->layout),
                           &frame->arrays[index]));
    return mx_array_fill(frame->arrays[index], 0);
}

/* An input whose shape the caller has declared is not forgotten, so its zeros count as values. */
static mx_status bind_variable(mx_exec *exec, const mx_binding *b, int position, bool is_declared) {
    const mx_context ctx = exec->graph->nodes[exec->graph->variables[position]].traits.ctx;
    mx_ndarray *given = b->arrays[position];
    if (given && mx_context_equal(given->ctx, ctx)) return mx_frame_bind(exec->frame, position, given);
    if (given && !b->copies_arrays) return refuse_context("", mx_exec_variable_name(exec, position), ctx, given->ctx);
    MX_TRY(bind_zeros(exec->frame, position));
    if (given) return mx_copies_add(&exec->copies, exec->frame->arrays[position], given);
    if (!is_declared || exec->uses[position].role == MX_ROLE_PARAMETER)
        mx_array_mark_blank(exec->frame->arrays[position]);
    return MX_OK;
}

static mx_status bind_arrays(mx_exec *exec, const mx_graph *written, const mx_binding *b) {
    const int first_grad = exec->graph->num_variables + exec->num_outputs;
    for (int i = 0, grad = first_grad; i < exec->num_given; grad += has_gradient(b, i++)) {
        const mx_shape *declared = &mx_graph_type(written, (mx_entry){written->variables[i], 0})->shape;
        MX_TRY(bind_variable(exec, b, i, mx_shape_has_rank(declared)));
        if (has_gradient(b, i))
            MX_TRY(b->grads[i] ? mx_frame_bind(exec->frame, grad, b->grads[i]) : bind_zeros(exec->frame, grad));
    }
    for (int i = exec->num_given; i < first_grad; i++)
        if (exec->program->arrays[i].is_used) MX_TRY(bind_zeros(exec->frame, i));
    if (b->required == MX_REQUIRE_PARAMETERS) mx_exec_await_blanks(exec);
    return MX_OK;
}

static mx_status build(mx_exec *exec, const mx_graph *written, const mx_binding *b, mx_arena *shared) {
    *exec = (mx_exec){.options = b->program, .num_given = written->num_variables, .num_outputs = written->num_heads};
    exec->uses = mx_alloc_zeroed((size_t)exec->num_given, sizeof *exec->uses);
    if (!exec->uses) return MX_ERR_MEMORY;
    MX_TRY(mx_find_variable_uses(written, exec->uses));
    MX_TRY(mx_graph_copy(written, &exec->graph));
    MX_TRY(mx_exec_refuse_variables(exec, is_lacking, b, MX_ERR_ARGUMENT, "the given arrays lack"));
    describe_variables(exec->graph, b);
    MX_TRY(mx_complete(&exec->graph, &b->completion));
    MX_TRY(deliver_gradients(exec, b));
    exec->options.never_trains = exec->graph->num_heads == exec->num_outputs;
    MX_TRY(mx_program_create(exec->graph, &exec->options, &exec->program));
    MX_TRY(mx_frame_create(exec->program, shared, &exec->frame));
    if (!exec->options.never_trains) {
        exec->stamps = mx_alloc_zeroed((size_t)exec->program->num_arrays, sizeof *exec->stamps);
        if (!exec->stamps) return MX_ERR_MEMORY;
    }
    return bind_arrays(exec, written, b);
}

mx_status mx_exec_create(const mx_graph *graph, const mx_binding *binding, mx_exec **out) {
    mx_exec *exec = mx_alloc(sizeof *exec);
    /* A custom operator's inference could free the other executor. */
    mx_arena *shared = binding->shared ? mx_arena_retain(binding->shared->frame->arena) : NULL;
    const mx_status status = exec ? build(exec, graph, binding, shared) : MX_ERR_MEMORY;
    mx_arena_release(shared);
    if (status == MX_OK)
        *out = exec;
    else
        mx_exec_free(exec);
    return status;
}

void mx_exec_free(mx_exec *exec) {
    if (!exec) return;
    mx_array_list_free(exec->variables);
    mx_array_list_free(exec->labels);
    mx_array_list_free(exec->params);
    mx_free((void *)exec->trained_grads);
    mx_symbol_free(exec->symbol);
    mx_array_list_free(exec->outputs);
    mx_array_list_free(exec->grads);
    mx_copies_free(&exec->copies);
    mx_frame_free(exec->frame);
    mx_program_free(exec->program);
    mx_graph_free(exec->graph);
    mx_free(exec->uses);
    mx_free(exec->stamps);
    mx_free(exec);
}
