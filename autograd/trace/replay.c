#include "autograd/trace/replay.h"

#include "autograd/control/derivative.h"
#include "ndarray/core/gpu.h"
#include "ops/core/profile.h"
#include "ops/cuda/settings.h"

/* One of the frame's arrays, as the last ordinary run left it. */
typedef struct slot {
    mx_ndarray *own; /* For an argument or a result. */
    void *data;
    mx_layout layout;
    uint64_t version;
    bool is_written;
} slot;

typedef struct mx_replay {
    const mx_gpu *gpu;
    mx_context ctx;
    mx_gpu_graph *graph;
    mx_block *draws;
    bool is_warm, is_refused;
    const void *arena;
    unsigned switches;
    int num_slots;
    slot slots[];
} mx_replay;

void mx_replay_free(mx_replay *replay) {
    if (!replay) return;
    replay->gpu->free_graph(replay->graph);
    mx_pool_release(replay->draws);
    for (int i = 0; i < replay->num_slots; i++) mx_ndarray_release(replay->slots[i].own);
    mx_free(replay);
}

static mx_context context_of(const mx_program *program) {
    return program->num_steps ? program->graph->nodes[program->steps[0].node].traits.ctx : MX_HOST;
}

static bool writes_argument(const mx_plan *plan, int n) {
    const mx_program *program = plan->program;
    const mx_node *node = &program->graph->nodes[n];
    for (int i = 0; i < node->num_in; i++) {
        const mx_home *home = &program->plan.values[mx_graph_input_value(program->graph, n, i)];
        if (home->kind == MX_IN_ARRAY && mx_node_mutates(node, i) &&
            plan->ports.at[home->index].kind == MX_PORT_ARGUMENT)
            return true;
    }
    return false;
}

static bool can_be_captured(const mx_plan *plan) {
    const mx_program *program = plan->program;
    for (const mx_program_step *s = program->steps; s < program->steps + program->num_steps; s++) {
        const mx_node *node = &program->graph->nodes[s->node];
        if (!mx_context_equal(node->traits.ctx, context_of(program)) || s->step.visits_host || s->step.is_sparse ||
            (node->op->flags & MX_OP_CROSSES_CONTEXTS) || mx_op_runs_graphs(node->op) ||
            writes_argument(plan, s->node) ||
            (program->needs[s->node].runs && s->step.workspace_bytes > program->plan.workspaces[s->node].bytes))
            return false;
    }
    return true;
}

bool mx_replay_suits(const mx_plan *plan, mx_ndarray *const *arguments) {
    const mx_context ctx = context_of(plan->program);
    if (ctx.type != MX_GPU || !mx_gpu_switches[MX_GPU_CAPTURES] || mx_current_profile) return false;
    /* A copy of an argument would miss what the step writes to the same bytes under another name. */
    for (int a = 0; a < plan->num_arguments; a++) {
        if (mx_array_is_stand_in(arguments[a])) return false;
        for (size_t i = 0; i < plan->ports.count; i++)
            if (plan->ports.at[i].array && plan->ports.at[i].array->storage == arguments[a]->storage) return false;
    }
    return plan->replay ? !plan->replay->is_refused : can_be_captured(plan);
}

static mx_status create(mx_plan *plan) {
    const mx_program *program = plan->program;
    const mx_gpu *gpu;
    MX_TRY(mx_gpu_of(context_of(program).id, &gpu));
    mx_replay *r = mx_alloc_zeroed(1, sizeof *r + plan->ports.count * sizeof(slot));
    if (!r) return MX_ERR_MEMORY;
    *r = (mx_replay){.gpu = gpu, .ctx = context_of(program), .num_slots = (int)plan->ports.count};
    mx_status status = MX_OK;
    if (program->num_draws) status = mx_pool_acquire(r->ctx, program->num_draws * sizeof(mx_draw), &r->draws);
    for (int i = 0; status == MX_OK && i < r->num_slots; i++)
        if (plan->ports.at[i].kind == MX_PORT_ARGUMENT || plan->ports.at[i].kind == MX_PORT_RESULT)
            status = mx_program_new_array(plan->program, i, &r->slots[i].own);
    if (status == MX_OK)
        plan->replay = r;
    else
        mx_replay_free(r);
    return status;
}

static unsigned switches_now(void) {
    unsigned bits = 0;
    for (int i = 0; i < MX_GPU_SWITCHES; i++) bits |= (unsigned)mx_gpu_switches[i] << i;
    return bits;
}

static const void *arena_now(const mx_replay *r, const mx_frame *frame) {
    for (size_t i = 0; i < frame->arena->num_blocks; i++)
        if (mx_context_equal(frame->arena->blocks[i].ctx, r->ctx)) return mx_arena_base(frame->arena, r->ctx);
    return NULL;
}

static bool is_as_warmed(const mx_replay *r, const mx_frame *frame) {
    for (int i = 0; i < r->num_slots; i++) {
        const mx_ndarray *array = frame->arrays[i];
        if (array && (mx_array_data(array) != r->slots[i].data || array->storage->layout != r->slots[i].layout))
            return false;
    }
    return r->is_warm && r->arena == arena_now(r, frame) && r->switches == switches_now();
}

/* Cached nodes run too, since a graph cannot tell when they are stale. */
static mx_status run_every_step(mx_frame *frame) {
    frame->cached_phases = 0;
    return mx_frame_run(frame, &(mx_run){.steps = mx_program_phase(frame->program, 0)});
}

static mx_status warm_up(mx_replay *r, const mx_plan *plan) {
    mx_frame *frame = plan->frame;
    r->gpu->free_graph(r->graph);
    r->graph = NULL;
    r->is_warm = false;
    for (int i = 0; i < r->num_slots; i++)
        r->slots[i].version = frame->arrays[i] ? frame->arrays[i]->storage->version : 0;
    MX_TRY(run_every_step(frame));
    for (int i = 0; i < r->num_slots; i++) {
        const mx_ndarray *array = frame->arrays[i];
        slot *s = &r->slots[i];
        if (array)
            *s = (slot){s->own, mx_array_data(array), array->storage->layout, 0, array->storage->version != s->version};
    }
    r->arena = arena_now(r, frame);
    r->switches = switches_now();
    r->is_warm = true;
    r->is_refused = !can_be_captured(plan);
    return MX_OK;
}

static void point_at_draws(mx_program *program, const mx_draw *draws) {
    for (mx_program_step *s = program->steps; s < program->steps + program->num_steps; s++)
        s->step.call.device_draw = draws && s->draw >= 0 ? draws + s->draw : NULL;
}

/* Leaves the random stream where it was. */
static mx_status capture(mx_replay *r, mx_frame *frame) {
    MX_TRY(r->gpu->begin_capture(r->ctx.id));
    const mx_draw stream = mx_random_next_draw();
    point_at_draws(frame->program, r->draws ? r->draws->data : NULL);
    const mx_status status = run_every_step(frame);
    point_at_draws(frame->program, NULL);
    mx_random_swap(stream);
    const mx_status ended = r->gpu->end_capture(r->ctx.id, status == MX_OK ? &r->graph : NULL);
    frame->cached_phases = 0;
    return status == MX_OK ? ended : status;
}

static mx_status replay(const mx_replay *r, mx_frame *frame) {
    const int num_draws = frame->program->num_draws;
    MX_TRY(mx_arena_check_idle(frame->arena));
    for (int i = 0; i < num_draws; i++) frame->draws[i] = mx_random_next_draw();
    if (num_draws) MX_TRY(mx_device_copy(r->draws->data, r->ctx, frame->draws, MX_HOST, num_draws * sizeof(mx_draw)));
    for (int i = 0; i < r->num_slots; i++)
        if (r->slots[i].is_written) mx_array_touch(frame->arrays[i]);
    frame->arena->holder = frame;
    mx_gpu_counters[MX_GPU_REPLAYS]++;
    return r->gpu->replay(r->graph);
}

static mx_status run_somehow(mx_replay *r, const mx_plan *plan) {
    if (!is_as_warmed(r, plan->frame)) return warm_up(r, plan);
    const mx_status status = r->graph ? MX_OK : capture(r, plan->frame);
    if (status == MX_OK) return replay(r, plan->frame);
    if (status != MX_ERR_STATE && status != MX_ERR_DEVICE) return status;
    r->is_refused = true;
    return run_every_step(plan->frame);
}

mx_status mx_replay_run(mx_plan *plan, mx_ndarray *const *arguments, mx_ndarray **results) {
    if (!plan->replay) MX_TRY(create(plan));
    mx_replay *r = plan->replay;
    const mx_port *ports = plan->ports.at;
    for (int i = 0; i < r->num_slots; i++) {
        if (r->slots[i].own) MX_TRY(mx_frame_bind(plan->frame, i, r->slots[i].own));
        if (ports[i].kind == MX_PORT_ARGUMENT) MX_TRY(mx_array_assign(r->slots[i].own, arguments[ports[i].index]));
        if (ports[i].kind == MX_PORT_RESULT) MX_TRY(mx_program_new_array(plan->program, i, &results[ports[i].index]));
    }
    MX_TRY(run_somehow(r, plan));
    for (int i = 0; i < r->num_slots; i++)
        if (ports[i].kind == MX_PORT_RESULT) MX_TRY(mx_array_assign(results[ports[i].index], r->slots[i].own));
    return MX_OK;
}
