/* From a trace to a plan. */
#include "autograd/trace/plan.h"

#include "autograd/passes/passes.h"
#include "autograd/tape/node.h"
#include "autograd/trace/replay.h"
#include "autograd/trace/tape_model.h"
#include "autograd/trace/values.h"

/* The traced backward of a differentiable plan. */
typedef struct way_back {
    mx_ndarray **heads, **head_grads, **sources, **grads;
    mx_ndarray *leaves; /* The marked arrays, as far as the tape needs them: a type and a history. */
    int *source_numbers;
    int num_heads, num_sources;
    mx_tape_order reached; /* By gradients. */
} way_back;

static int argument_marked_by(const mx_plan *plan, const mx_plan_request *request, const mx_tape_node *node) {
    for (int i = 0; i < plan->num_arguments; i++)
        if (request->arguments[i]->history == &node->history) return i;
    return -1;
}

/* An argument that no gradient can reach is left out, so that it may be a result whose graph is freed. */
static void find_sources(mx_plan *plan, const mx_plan_request *request, const mx_tape_order *order, way_back *w) {
    for (size_t i = 0; i < order->count; i++) {
        mx_tape_node *node = order->nodes[i];
        if (node->op || !node->carries_grad) continue;
        int source = argument_marked_by(plan, request, node);
        if (source >= 0 && mx_tape_order_find(&w->reached, node) < 0) continue;
        if (source < 0 && mx_array_is_stand_in(node->grad)) continue; /* Marked by the traced code, for itself. */
        if (source < 0) {
            source = plan->num_arguments + plan->num_parameters;
            plan->parameters[plan->num_parameters++] = mx_history_retain(&node->history);
        }
        w->leaves[w->num_sources] = mx_tape_leaf(node);
        w->sources[w->num_sources] = &w->leaves[w->num_sources];
        w->source_numbers[w->num_sources++] = source;
    }
}

/* A function with no gradient may still be run while recording. As in eager mode, only backward complains. */
static mx_status differentiate(mx_trace *trace, mx_plan *plan, const way_back *w) {
    const mx_backward request = {.num_heads = w->num_heads,
                                 .num_variables = w->num_sources,
                                 .heads = w->heads,
                                 .head_grads = w->head_grads,
                                 .variables = w->sources,
                                 .grads = w->grads,
                                 .retain_graph = true};
    mx_status status = mx_tape_backward(&request);
    if (status == MX_ERR_UNSUPPORTED || status == MX_ERR_STATE) {
        plan->refusal = mx_strdup(mx_last_error());
        return plan->refusal ? MX_OK : MX_ERR_MEMORY;
    }
    MX_TRY(status);
    for (int i = 0; i < w->num_sources; i++) {
        if (status == MX_OK)
            status = mx_trace_output(trace, w->grads[i], (mx_port){MX_PORT_SOURCE_GRAD, w->source_numbers[i], NULL});
        mx_ndarray_release(w->grads[i]);
    }
    return status;
}

static mx_status trace_way_back(mx_trace *trace, mx_plan *plan, const mx_plan_request *request,
                                const mx_tape_order *order, mx_scratch *scratch) {
    const int most = request->num_results;
    way_back w = {.heads = MX_SCRATCH(scratch, mx_ndarray *, most),
                  .head_grads = MX_SCRATCH(scratch, mx_ndarray *, most),
                  .sources = MX_SCRATCH(scratch, mx_ndarray *, order->count),
                  .grads = MX_SCRATCH(scratch, mx_ndarray *, order->count),
                  .leaves = MX_SCRATCH(scratch, mx_ndarray, order->count),
                  .source_numbers = MX_SCRATCH(scratch, int, order->count),
                  .reached.follows_gradients = true};
    plan->parameters = mx_alloc_zeroed(order->count, sizeof(mx_history *));
    if (scratch->has_failed || !plan->parameters) return MX_ERR_MEMORY;
    mx_status status = mx_tape_order_build(&w.reached, request->results, most);
    if (status == MX_OK) find_sources(plan, request, order, &w);
    mx_tape_order_free(&w.reached);

    for (int i = 0; i < most && status == MX_OK && w.num_sources; i++) {
        if (!plan->results[i].is_held || !plan->results[i].needs_grad) continue;
        w.heads[w.num_heads] = request->results[i];
        status = mx_trace_input(trace, request->results[i], (mx_port){MX_PORT_RESULT_GRAD, i, NULL},
                                &w.head_grads[w.num_heads]);
        w.num_heads += status == MX_OK;
    }
    if (status == MX_OK && w.num_heads) status = differentiate(trace, plan, &w);
    if (status == MX_OK && w.num_heads && !plan->refusal)
        status = mx_tape_model_create(
            trace, &(mx_traced_tape){order, request->results, most, w.sources, w.source_numbers, w.num_sources},
            &plan->model);
    for (size_t i = 0; i < order->count; i++)
        if (order->nodes[i]->op && order->nodes[i]->is_traced) mx_tape_node_free(order->nodes[i]);
    for (int i = 0; i < w.num_heads; i++) mx_ndarray_release(w.head_grads[i]);
    return status;
}

static mx_status add_backward_phase(mx_trace *trace, mx_plan *plan, const mx_plan_request *request) {
    /* Code that has run a backward of its own is a whole step: nothing is left to differentiate. */
    for (int i = 0; i < request->num_results && !trace->num_reached; i++)
        plan->is_differentiable |= mx_tape_holds(request->results[i]);
    if (!plan->is_differentiable) return MX_OK;
    if (!(plan->results = mx_alloc_zeroed((size_t)request->num_results, sizeof *plan->results))) return MX_ERR_MEMORY;
    for (int i = 0; i < request->num_results; i++)
        plan->results[i] =
            (struct mx_plan_result){mx_tape_holds(request->results[i]), mx_tape_needs_grad(request->results[i])};
    mx_tape_order order = {0};
    mx_scratch scratch = {0};
    mx_status status = mx_tape_order_build(&order, request->results, request->num_results);
    if (status == MX_OK) status = trace_way_back(trace, plan, request, &order, &scratch);
    mx_scratch_free(&scratch);
    mx_tape_order_free(&order);
    return status;
}

static mx_status keep_flags(const mx_trace *trace, mx_plan *plan) {
    plan->flags = mx_alloc_zeroed(trace->num_reached, sizeof *plan->flags);
    if (!plan->flags) return MX_ERR_MEMORY;
    for (size_t i = 0; i < trace->num_reached; i++) {
        const mx_tape_node *variable = (const mx_tape_node *)trace->reached[i];
        if (!mx_array_is_stand_in(variable->grad))
            plan->flags[plan->num_flags++] =
                (struct mx_plan_flag){mx_history_retain(trace->reached[i]), variable->is_fresh};
    }
    return MX_OK;
}

static mx_status make_program(mx_trace *trace, mx_plan *plan, mx_program_options options) {
    /* Passes take different variables for different bytes. */
    if (trace->has_aliases) options.skipped_passes = MX_EVERY;
    MX_TRY(mx_program_create(trace->graph, &options, &plan->program));
    for (size_t i = 0; i < trace->variables.count; i++) MX_TRY(mx_trace_add_port(&plan->ports, trace->variables.at[i]));
    for (size_t i = 0; i < trace->heads.count; i++) MX_TRY(mx_trace_add_port(&plan->ports, trace->heads.at[i]));
    return MX_OK;
}

mx_status mx_plan_new_frame(const mx_plan *plan, mx_arena *shared, mx_frame **out) {
    mx_frame *frame;
    MX_TRY(mx_frame_create(plan->program, shared, &frame));
    mx_status status = MX_OK;
    for (size_t i = 0; i < plan->ports.count && status == MX_OK; i++)
        if (plan->ports.at[i].array) status = mx_frame_bind(frame, (int)i, plan->ports.at[i].array);
    if (status == MX_OK)
        *out = frame;
    else
        mx_frame_free(frame);
    return status;
}

static mx_status build(mx_trace *trace, mx_plan *plan, const mx_plan_request *request) {
    for (int i = 0; i < request->num_results; i++)
        MX_TRY(mx_trace_output(trace, request->results[i], (mx_port){MX_PORT_RESULT, i, NULL}));
    MX_TRY(mx_trace_end_phase(trace));
    MX_TRY(add_backward_phase(trace, plan, request));
    for (int i = 0; i < request->num_results; i++) /* What a retained graph has saved is not the function's state. */
        if (mx_array_is_stand_in(request->results[i])) mx_array_set_history(request->results[i], NULL, 0);
    MX_TRY(mx_trace_check_state(trace, request->results, request->num_results));
    MX_TRY(keep_flags(trace, plan));
    MX_TRY(make_program(trace, plan, request->options));
    const mx_frame *sibling = request->sibling ? request->sibling->frame : NULL;
    return plan->is_differentiable ? MX_OK : mx_plan_new_frame(plan, sibling ? sibling->arena : NULL, &plan->frame);
}

mx_status mx_plan_create(mx_trace *trace, const mx_plan_request *request, mx_plan **out) {
    mx_plan *plan = mx_alloc(sizeof *plan);
    if (!plan) return MX_ERR_MEMORY;
    *plan = (mx_plan){.references = 1, .num_arguments = trace->num_arguments, .num_results = request->num_results};
    const mx_status status = build(trace, plan, request);
    if (status == MX_OK)
        *out = plan;
    else
        mx_plan_release(plan);
    return status;
}

void mx_plan_release(mx_plan *plan) {
    if (!plan || --plan->references) return;
    mx_replay_free(plan->replay);
    mx_tape_model_free(plan->model);
    mx_frame_free(plan->frame);
    mx_program_free(plan->program);
    mx_ports_free(&plan->ports);
    for (int i = 0; i < plan->num_flags; i++) mx_history_release(plan->flags[i].variable);
    for (int i = 0; i < plan->num_parameters; i++) mx_history_release(plan->parameters[i]);
    mx_free(plan->flags);
    mx_free(plan->parameters);
    mx_free(plan->results);
    mx_free(plan->refusal);
    mx_free(plan);
}

bool mx_plan_is_current(const mx_plan *plan) {
    for (int i = 0; i < plan->num_flags; i++)
        if (!mx_tape_variable_is_owned(plan->flags[i].variable)) return false;
    for (int i = 0; i < plan->num_parameters; i++)
        if (!mx_tape_variable_is_owned(plan->parameters[i])) return false;
    return true;
}
