/* Running a plan, and going back through a run that the tape recorded. */
#include "autograd/tape/node.h"
#include "autograd/trace/replay.h"
#include "autograd/trace/tape_model.h"
#include "ndarray/core/changes.h"

/* A forward run whose values wait in their frame for backward. */
typedef struct recorded_run {
    mx_tape_function function;
    mx_plan *plan;
    mx_frame *frame;
    bool has_gone_back; /* Backward reuses the bytes of the values that it has read. */
    uint64_t stamps[];  /* Of the frame's arrays, as forward left them. */
} recorded_run;

/* Frames hold views, so that they keep no history alive. */
static mx_status bind_view(mx_frame *frame, int index, mx_ndarray *array) {
    mx_ndarray *view;
    MX_TRY(mx_array_check_real(array));
    MX_TRY(mx_array_view(array, 0, &array->shape, &view));
    const mx_status status = mx_frame_bind(frame, index, view);
    mx_ndarray_release(view);
    return status;
}

/* A gradient may arrive in any storage type. */
static mx_status convert_for_port(const mx_plan *plan, int port, mx_ndarray **array) {
    const mx_value_type *type = mx_graph_type(plan->program->graph, mx_program_array_entry(plan->program, port));
    if (mx_array_stype(*array) == mx_stype_of(type->layout)) return MX_OK;
    mx_ndarray *given = *array;
    MX_TRY(mx_program_new_array(plan->program, port, array));
    const mx_status status = mx_array_assign(*array, given);
    mx_ndarray_release(given);
    return status;
}

/* Binds the ports of one kind to the arrays that their indices pick. Those that are NULL are made first: zeros for a
 * gradient that did not arrive. */
static mx_status bind_ports(const mx_plan *plan, mx_frame *frame, mx_port_kind kind, mx_ndarray **arrays) {
    for (int i = 0; i < (int)plan->ports.count; i++) {
        if (plan->ports.at[i].kind != kind) continue;
        mx_ndarray **array = &arrays[plan->ports.at[i].index];
        if (!*array) {
            MX_TRY(mx_program_new_array(plan->program, i, array));
            if (kind == MX_PORT_RESULT_GRAD) MX_TRY(mx_array_fill(*array, 0));
        }
        if (kind == MX_PORT_RESULT_GRAD) MX_TRY(convert_for_port(plan, i, array));
        MX_TRY(bind_view(frame, i, *array));
    }
    return MX_OK;
}

static void unbind_ports(const mx_plan *plan, mx_frame *frame, mx_port_kind kind) {
    for (int i = 0; i < (int)plan->ports.count; i++)
        if (plan->ports.at[i].kind == kind) (void)mx_frame_bind(frame, i, NULL);
}

static void release_all(mx_ndarray **arrays, int count) {
    for (int i = 0; i < count; i++) {
        mx_ndarray_release(arrays[i]);
        arrays[i] = NULL;
    }
}

static mx_status check_idle(const mx_plan *plan) {
    return plan->is_running ? mx_fail(MX_ERR_STATE, "this compiled function is in the middle of a run") : MX_OK;
}

static mx_status run_phase(mx_plan *plan, mx_frame *frame, int phase, bool is_repeat) {
    plan->is_running = true;
    const mx_status status =
        mx_frame_run(frame, &(mx_run){.steps = mx_program_phase(plan->program, phase), .is_repeat = is_repeat});
    plan->is_running = false;
    return status;
}

static mx_status run_forward(mx_plan *plan, mx_frame *frame, mx_ndarray *const *arguments, mx_ndarray **results) {
    if (frame == plan->frame && mx_replay_suits(plan, arguments)) {
        MX_TRY(mx_replay_run(plan, arguments, results));
    } else {
        MX_TRY(bind_ports(plan, frame, MX_PORT_ARGUMENT, (mx_ndarray **)arguments));
        MX_TRY(bind_ports(plan, frame, MX_PORT_RESULT, results));
        MX_TRY(run_phase(plan, frame, 0, false));
    }
    for (int i = 0; i < plan->num_flags; i++)
        ((mx_tape_node *)plan->flags[i].variable)->is_fresh = plan->flags[i].is_fresh;
    return MX_OK;
}

static mx_status check_unchanged(const recorded_run *run, int phase) {
    const mx_program *program = run->plan->program;
    const mx_graph *graph = program->graph;
    const mx_step_range steps = mx_program_phase(program, phase);
    for (int s = steps.begin; s < steps.end; s++) {
        const int n = program->steps[s].node;
        const mx_node *node = &graph->nodes[n];
        for (int i = 0; i < node->num_in; i++) {
            const mx_home *home = &program->plan.values[mx_graph_input_value(graph, n, i)];
            if (home->kind != MX_IN_ARRAY || !mx_node_reads(node, i) || mx_node_mutates(node, i)) continue;
            const mx_ndarray *array = run->frame->arrays[home->index];
            if (array && !mx_array_is_as_stamped(array, run->stamps[home->index]))
                return mx_fail(MX_ERR_STATE, "%s needs an array of shape %s, which was changed after it was recorded",
                               node->op->name, MX_SHAPE_TEXT(&array->shape));
        }
    }
    return MX_OK;
}

static void take_stamps(recorded_run *run) {
    for (size_t i = 0; i < run->plan->ports.count; i++)
        run->stamps[i] = run->frame->arrays[i] ? mx_array_stamp(run->frame->arrays[i]) : 0;
}

/* Into new arrays: the results belong to the caller by now. */
static mx_status repeat_forward(recorded_run *run) {
    MX_TRY(check_unchanged(run, 0));
    mx_ndarray **results = mx_alloc_zeroed((size_t)run->plan->num_results, sizeof(mx_ndarray *));
    if (!results) return MX_ERR_MEMORY;
    mx_status status = bind_ports(run->plan, run->frame, MX_PORT_RESULT, results);
    if (status == MX_OK) status = run_phase(run->plan, run->frame, 0, true);
    release_all(results, run->plan->num_results);
    mx_free(results);
    take_stamps(run);
    return status;
}

static mx_status check_differentiable(const mx_plan *plan) {
    return plan->refusal ? mx_fail(MX_ERR_UNSUPPORTED, "%s", plan->refusal) : check_idle(plan);
}

static mx_status record_way_back(mx_tape_function *function, const mx_tape_node *node, mx_ndarray **dy,
                                 mx_ndarray **dx) {
    const recorded_run *run = (recorded_run *)function;
    mx_plan *plan = run->plan;
    MX_TRY(check_differentiable(plan));
    MX_TRY(check_unchanged(run, 0));
    plan->is_running = true;
    const mx_status status = plan->model ? mx_tape_model_backward(plan->model, run->frame, node, dy, dx) : MX_OK;
    plan->is_running = false;
    return status;
}

static mx_status go_back(mx_tape_function *function, mx_ndarray **dy, mx_ndarray **dx) {
    recorded_run *run = (recorded_run *)function;
    mx_plan *plan = run->plan;
    MX_TRY(check_differentiable(plan));
    if (run->has_gone_back) MX_TRY(repeat_forward(run));
    MX_TRY(check_unchanged(run, 1));
    run->has_gone_back = true;
    mx_status status = bind_ports(plan, run->frame, MX_PORT_RESULT_GRAD, dy);
    if (status == MX_OK) status = bind_ports(plan, run->frame, MX_PORT_SOURCE_GRAD, dx);
    if (status == MX_OK) status = run_phase(plan, run->frame, 1, false);
    unbind_ports(plan, run->frame, MX_PORT_RESULT_GRAD);
    unbind_ports(plan, run->frame, MX_PORT_SOURCE_GRAD);
    return status;
}

static void release_run(mx_tape_function *function) {
    recorded_run *run = (recorded_run *)function;
    mx_frame_free(run->frame);
    mx_plan_release(run->plan);
    mx_free(run);
}

static const mx_op compiled = {.name = "a compiled function", .flags = MX_OP_INTERNAL, .num_inputs = mx_any_count};

/* Gives a result the standing that it would have in eager mode. One that was detached has no history; one that carries
 * no gradient, or whose graph was freed, gets a node of its own that says so. */
static mx_status link_result(mx_tape_node *node, int position, mx_ndarray *result, struct mx_plan_result traced) {
    mx_tape_link_output(node, position, result, false);
    if (!traced.is_held && !traced.needs_grad) mx_array_set_history(result, NULL, 0);
    if (traced.is_held == traced.needs_grad) return MX_OK;
    mx_tape_node *own = mx_tape_node_new(&compiled, NULL, 1, 1);
    if (!own) return MX_ERR_MEMORY;
    own->carries_grad = traced.needs_grad;
    mx_tape_link_input(own, 0, result, false);
    mx_tape_link_output(own, 0, result, false);
    if (!traced.is_held) mx_tape_node_free(own);
    mx_history_release(&own->history);
    return MX_OK;
}

static bool gives_gradient(const mx_plan *plan, int source) {
    for (size_t i = 0; i < plan->ports.count; i++)
        if (plan->ports.at[i].kind == MX_PORT_SOURCE_GRAD && plan->ports.at[i].index == source) return true;
    return plan->refusal != NULL;
}

static mx_status record_run(recorded_run *run, mx_ndarray *const *arguments, mx_ndarray **results) {
    const mx_plan *plan = run->plan;
    mx_tape_node *node =
        mx_tape_node_new(&compiled, NULL, plan->num_arguments + plan->num_parameters, plan->num_results);
    if (!node) {
        release_run(&run->function);
        return MX_ERR_MEMORY;
    }
    node->function = &run->function;
    for (int i = 0; i < node->num_in; i++) {
        const bool is_argument = i < plan->num_arguments;
        mx_ndarray source =
            is_argument ? *arguments[i] : mx_tape_leaf((mx_tape_node *)plan->parameters[i - plan->num_arguments]);
        if (source.history && !mx_tape_holds(&source) && !gives_gradient(plan, i)) source.history = NULL;
        mx_tape_link_input(node, i, &source, false);
        node->carries_grad |= mx_tape_needs_grad(&source);
    }
    mx_status status = MX_OK;
    for (int i = 0; i < node->num_out && status == MX_OK; i++)
        status = link_result(node, i, results[i], plan->results[i]);
    mx_history_release(&node->history);
    return status;
}

static mx_status run_recorded(mx_plan *plan, mx_ndarray *const *arguments, mx_ndarray **results) {
    recorded_run *run = mx_alloc(sizeof *run + plan->ports.count * sizeof *run->stamps);
    if (!run) return MX_ERR_MEMORY;
    *run = (recorded_run){.function = {go_back, release_run, record_way_back}, .plan = plan};
    plan->references++;
    mx_status status = mx_plan_new_frame(plan, NULL, &run->frame);
    if (status == MX_OK) status = run_forward(plan, run->frame, arguments, results);
    if (status != MX_OK) {
        release_run(&run->function);
        return status;
    }
    take_stamps(run);
    return record_run(run, arguments, results);
}

mx_status mx_plan_run(mx_plan *plan, mx_ndarray *const *arguments, mx_ndarray **results) {
    for (int i = 0; i < plan->num_results; i++) results[i] = NULL;
    MX_TRY(check_idle(plan));
    plan->references++; /* A custom operator could free it. */
    mx_status status;
    if (plan->is_differentiable) {
        status = run_recorded(plan, arguments, results);
    } else {
        status = run_forward(plan, plan->frame, arguments, results);
        unbind_ports(plan, plan->frame, MX_PORT_ARGUMENT);
        unbind_ports(plan, plan->frame, MX_PORT_RESULT);
    }
    if (status != MX_OK) release_all(results, plan->num_results);
    mx_plan_release(plan);
    return status;
}
