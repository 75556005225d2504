#include "autograd/trace/capture.h"

#include "autograd/control/control.h"
#include "ndarray/gpu/gpu.h"
#include "ops/core/profile.h"
#include "ops/gpu/settings.h"

/* One of the frame's arrays, as the last ordinary run left it. */
typedef struct slot {
    mx_ndarray *own;   /* For a result, or an argument that moves. */
    mx_ndarray *given; /* During a run, the array that `own` stands for. */
    void *data;
    mx_layout layout;
    uint64_t version;
    bool is_written;
} slot;

typedef struct mx_capture {
    const mx_gpu *gpu;
    mx_context ctx;
    mx_gpu_graph *graph;
    mx_block *draws;
    bool is_warm, is_refused;
    const void *arena;
    unsigned switches;
    int num_slots;
    slot slots[];
} mx_capture;

void mx_capture_free(mx_capture *capture) {
    if (!capture) return;
    capture->gpu->free_graph(capture->graph);
    mx_pool_release(capture->draws);
    for (int i = 0; i < capture->num_slots; i++) mx_ndarray_release(capture->slots[i].own);
    mx_free(capture);
}

static mx_context context_of(const mx_program *program) {
    return program->num_steps ? program->graph->nodes[program->steps[0].node].traits.ctx : MX_HOST;
}

static bool can_be_captured(const mx_plan *plan) {
    const mx_program *program = plan->program;
    for (const mx_program_step *s = program->steps; s < program->steps + program->num_steps; s++) {
        const mx_node *node = &program->graph->nodes[s->node];
        if (!mx_context_equal(node->traits.ctx, context_of(program)) || s->step.visits_host || s->step.is_sparse ||
            (node->op->flags & MX_OP_CROSSES_CONTEXTS) || mx_op_runs_graphs(node->op) ||
            (program->needs[s->node].runs && s->step.workspace_bytes > program->plan.workspaces[s->node].bytes))
            return false;
    }
    return true;
}

bool mx_capture_suits(const mx_plan *plan) {
    if (!plan->may_capture || context_of(plan->program).type != MX_GPU || !mx_gpu_switches[MX_GPU_CAPTURES] ||
        mx_current_profile)
        return false;
    return plan->capture ? !plan->capture->is_refused : can_be_captured(plan);
}

static mx_status create(mx_plan *plan) {
    const mx_program *program = plan->program;
    const mx_gpu *gpu;
    MX_TRY(mx_gpu_of(context_of(program).id, &gpu));
    mx_capture *capture = mx_alloc_zeroed(1, sizeof *capture + plan->ports.count * sizeof(slot));
    if (!capture) return MX_ERR_MEMORY;
    *capture = (mx_capture){.gpu = gpu, .ctx = context_of(program), .num_slots = (int)plan->ports.count};
    mx_status status = MX_OK;
    if (program->num_draws)
        status = mx_pool_acquire(capture->ctx, program->num_draws * sizeof(mx_draw), &capture->draws);
    for (int i = 0; status == MX_OK && i < capture->num_slots; i++)
        if (plan->ports.at[i].kind == MX_PORT_RESULT)
            status = mx_program_new_array(plan->program, i, &capture->slots[i].own);
    if (status == MX_OK)
        plan->capture = capture;
    else
        mx_capture_free(capture);
    return status;
}

static unsigned switches_now(void) {
    unsigned bits = 0;
    for (int i = 0; i < MX_GPU_SWITCHES; i++) bits |= (unsigned)mx_gpu_switches[i] << i;
    return bits;
}

static const void *arena_now(const mx_capture *capture, const mx_frame *frame) {
    for (size_t i = 0; i < frame->arena->num_blocks; i++)
        if (mx_context_equal(frame->arena->blocks[i].ctx, capture->ctx))
            return mx_arena_base(frame->arena, capture->ctx);
    return NULL;
}

static bool is_as_warmed(const mx_capture *capture, const mx_frame *frame) {
    for (int i = 0; i < capture->num_slots; i++) {
        const mx_ndarray *array = frame->arrays[i];
        if (array &&
            (mx_array_data(array) != capture->slots[i].data || array->storage->layout != capture->slots[i].layout))
            return false;
    }
    return capture->is_warm && capture->arena == arena_now(capture, frame) && capture->switches == switches_now();
}

/* Cached nodes run too, since a graph cannot tell when they are stale. */
static mx_status run_every_step(mx_frame *frame, const mx_run *run) {
    frame->cached_phases = 0;
    return mx_frame_run(frame, run);
}

static mx_status warm_up(mx_capture *capture, const mx_plan *plan, const mx_run *run) {
    mx_frame *frame = plan->frame;
    capture->gpu->free_graph(capture->graph);
    capture->graph = NULL;
    capture->is_warm = false;
    for (int i = 0; i < capture->num_slots; i++)
        capture->slots[i].version = frame->arrays[i] ? frame->arrays[i]->storage->version : 0;
    MX_TRY(run_every_step(frame, run));
    for (int i = 0; i < capture->num_slots; i++) {
        const mx_ndarray *array = frame->arrays[i];
        slot *s = &capture->slots[i];
        if (!array) continue;
        s->data = mx_array_data(array);
        s->layout = array->storage->layout;
        s->is_written = array->storage->version != s->version;
    }
    capture->arena = arena_now(capture, frame);
    capture->switches = switches_now();
    capture->is_warm = true;
    capture->is_refused = !can_be_captured(plan);
    return MX_OK;
}

static void point_at_draws(mx_program *program, const mx_draw *draws) {
    for (mx_program_step *s = program->steps; s < program->steps + program->num_steps; s++)
        s->step.call.device_draw = draws && s->draw >= 0 ? draws + s->draw : NULL;
}

/* Leaves the random stream where it was. */
static mx_status capture_run(mx_capture *capture, mx_frame *frame, const mx_run *run) {
    MX_TRY(capture->gpu->begin_capture(capture->ctx.id));
    const mx_draw stream = mx_random_next_draw();
    point_at_draws(frame->program, capture->draws ? capture->draws->data : NULL);
    const mx_status status = run_every_step(frame, run);
    point_at_draws(frame->program, NULL);
    mx_random_swap(stream);
    const mx_status ended = capture->gpu->end_capture(capture->ctx.id, status == MX_OK ? &capture->graph : NULL);
    frame->cached_phases = 0;
    return status == MX_OK ? ended : status;
}

static mx_status replay(const mx_capture *capture, mx_frame *frame, const mx_run *run) {
    const int num_draws = frame->program->num_draws;
    MX_TRY(mx_arena_check_idle(frame->arena));
    for (int i = 0; i < num_draws; i++) frame->draws[i] = run->draws ? run->draws[i] : mx_random_next_draw();
    if (num_draws)
        MX_TRY(mx_device_copy(capture->draws->data, capture->ctx, frame->draws, MX_HOST, num_draws * sizeof(mx_draw)));
    for (int i = 0; i < capture->num_slots; i++)
        if (capture->slots[i].is_written) mx_array_touch(frame->arrays[i]);
    frame->arena->holder = frame;
    mx_gpu_counters[MX_GPU_REPLAYS]++;
    return capture->gpu->replay(capture->graph);
}

static mx_status run_somehow(mx_capture *capture, const mx_plan *plan, const mx_run *run) {
    if (capture->is_refused) return run_every_step(plan->frame, run);
    if (!is_as_warmed(capture, plan->frame)) return warm_up(capture, plan, run);
    const mx_status status = capture->graph ? MX_OK : capture_run(capture, plan->frame, run);
    if (status == MX_OK) return replay(capture, plan->frame, run);
    if (status != MX_ERR_STATE && status != MX_ERR_DEVICE) return status;
    capture->is_refused = true;
    return run_every_step(plan->frame, run);
}

/* A copy would miss what the plan writes to the same buffer. */
static bool writes_buffer(const mx_capture *capture, const mx_port *ports, int buffer) {
    for (int i = 0; i < capture->num_slots; i++)
        if (ports[i].kind == MX_PORT_ARGUMENT && ports[i].index == buffer && capture->slots[i].is_written) return true;
    return false;
}

/* An array that is written and moves, as after a cast, is not copied: that run is an ordinary one. */
static mx_status own_moved_arguments(mx_capture *capture, const mx_plan *plan) {
    const mx_port *ports = plan->ports.at;
    for (int i = 0; capture->is_warm && i < capture->num_slots; i++)
        if (ports[i].kind == MX_PORT_ARGUMENT && !capture->slots[i].own &&
            mx_array_data(ports[i].array) != capture->slots[i].data && !writes_buffer(capture, ports, ports[i].index))
            MX_TRY(mx_program_new_array(plan->program, i, &capture->slots[i].own));
    return MX_OK;
}

mx_status mx_capture_run(mx_plan *plan, const mx_run *run) {
    if (!plan->capture) MX_TRY(create(plan));
    mx_capture *capture = plan->capture;
    mx_ndarray **arrays = plan->frame->arrays;
    const mx_port *ports = plan->ports.at;
    MX_TRY(own_moved_arguments(capture, plan));
    for (int i = 0; i < capture->num_slots; i++)
        if (capture->slots[i].own && ports[i].kind == MX_PORT_ARGUMENT)
            MX_TRY(mx_array_assign(capture->slots[i].own, arrays[i]));
    for (int i = 0; i < capture->num_slots; i++) {
        capture->slots[i].given = arrays[i];
        if (capture->slots[i].own) arrays[i] = capture->slots[i].own;
    }
    mx_status status = run_somehow(capture, plan, run);
    for (int i = 0; i < capture->num_slots; i++) {
        arrays[i] = capture->slots[i].given;
        if (status == MX_OK && ports[i].kind == MX_PORT_RESULT)
            status = mx_array_assign(arrays[i], capture->slots[i].own);
    }
    return status;
}
