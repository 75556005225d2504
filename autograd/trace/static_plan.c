#include "autograd/trace/static_plan.h"

#include "autograd/graph/scratch.h"

struct mx_static_plan {
    mx_plan *plan;
    mx_journal_buffer *buffers; /* Those of arguments have a storage only during a run, and deferred ones never. */
    struct argument {
        mx_ndarray like; /* With no storage. */
        int buffer;      /* MX_NO_BUFFER if it is not used. */
        int64_t base;    /* From the argument's first byte. */
        bool is_reshaped;
    } * arguments;
    int *results; /* Their buffers. */
    int num_arguments, num_results;
    mx_draw *draws;       /* Room for a run's. */
    size_t *draw_sources; /* For each, the earlier one that it repeats for a checkpoint, or else itself. */
    size_t num_draws;
    mx_freshness_log freshness;
    bool writes;
    mx_scratch memory;
};

static void release_owner(void *owner) { mx_storage_release(owner); }

mx_status mx_static_argument(mx_ndarray *array, mx_ndarray **alias) {
    MX_TRY(mx_array_check_real(array));
    MX_TRY(mx_array_make_plain(array));
    mx_storage *storage, *owner = array->storage;
    MX_TRY(mx_storage_borrow(mx_array_data(array), mx_array_bytes(array), release_owner, owner, &storage));
    mx_storage_retain(owner);
    storage->is_frozen = owner->is_frozen;
    storage->is_selection = owner->is_selection;
    const mx_status status = mx_array_over(storage, 0, &array->shape, array->dtype, array->ctx, alias);
    mx_storage_release(storage);
    return status;
}

void mx_static_argument_end(const mx_ndarray *alias) {
    mx_storage *storage = alias->storage;
    if (storage->release != release_owner) return;
    ((mx_storage *)storage->owner)->version += storage->version;
    storage->is_exposed = true;
}

/* A constant that is written would start the next run from the wrong values. */
static bool can_replay(const mx_journal *j, const mx_static_call *call) {
    for (size_t b = 0; b < j->num_buffers; b++)
        if (j->buffers[b].is_constant && j->buffers[b].is_written) return false;
    for (int i = 0; i < call->num_results; i++) {
        const int b = mx_journal_find(j, call->results[i]->storage);
        if (b == MX_NO_BUFFER || !j->buffers[b].is_deferred) return false;
    }
    return !mx_buffers_overlap(j->buffers, j->num_buffers);
}

static bool is_seen_in_another_shape(const mx_listing *listing, int buffer, const mx_shape *shape) {
    for (size_t i = 0; i < listing->num_operands; i++)
        if (listing->operands[i].buffer == buffer && !mx_shape_equal(&listing->operands[i].shape, shape)) return true;
    return false;
}

static mx_status take_buffers(mx_static_plan *plan, const mx_journal *j, const mx_static_call *call) {
    plan->buffers = MX_SCRATCH(&plan->memory, mx_journal_buffer, j->num_buffers);
    plan->arguments = MX_SCRATCH(&plan->memory, struct argument, call->num_arguments);
    plan->results = MX_SCRATCH(&plan->memory, int, call->num_results);
    if (plan->memory.has_failed) return MX_ERR_MEMORY;
    for (size_t b = 0; b < j->num_buffers; b++) {
        plan->buffers[b] = j->buffers[b];
        if (j->buffers[b].is_deferred) plan->buffers[b].storage = NULL;
        plan->writes |= j->buffers[b].is_written && !j->buffers[b].is_deferred;
    }
    for (int i = 0; i < call->num_arguments; i++) {
        const mx_ndarray *alias = call->arguments[i];
        const int b = mx_journal_find(j, alias->storage);
        plan->arguments[i] =
            (struct argument){.like = {.shape = alias->shape, .dtype = alias->dtype, .ctx = alias->ctx}, .buffer = b};
        if (b == MX_NO_BUFFER) continue;
        plan->arguments[i].base = j->buffers[b].base;
        plan->arguments[i].is_reshaped = is_seen_in_another_shape(&j->listing, b, &alias->shape);
        plan->buffers[b].storage = NULL;
    }
    for (int i = 0; i < call->num_results; i++) plan->results[i] = mx_journal_find(j, call->results[i]->storage);
    for (size_t b = 0; b < j->num_buffers; b++) mx_storage_retain(plan->buffers[b].storage);
    return MX_OK;
}

/* New draws count upwards, so only one that does not can be a repeat. */
static mx_status find_repeated_draws(mx_static_plan *plan, const mx_journal *j) {
    plan->num_draws = j->num_draws;
    plan->draws = MX_SCRATCH(&plan->memory, mx_draw, j->num_draws);
    plan->draw_sources = MX_SCRATCH(&plan->memory, size_t, j->num_draws);
    if (plan->memory.has_failed) return MX_ERR_MEMORY;
    for (size_t k = 0, latest = 0; k < j->num_draws; k++) {
        size_t source = j->draws[k].number > j->draws[latest].number ? k : 0;
        while (j->draws[source].number != j->draws[k].number) source++;
        plan->draw_sources[k] = source;
        if (source == k) latest = k;
    }
    return MX_OK;
}

mx_status mx_static_plan_create(mx_compiler *compiler, const mx_static_call *call, mx_static_plan **out) {
    mx_journal *j = mx_compiler_whole_journal(compiler);
    *out = NULL;
    mx_freshness_log *freshness = mx_compiler_freshness(compiler);
    if (!j || freshness->is_incomplete || !can_replay(j, call)) return MX_OK;
    mx_static_plan *plan = mx_alloc(sizeof *plan);
    if (!plan) return MX_ERR_MEMORY;
    *plan = (mx_static_plan){
        .num_arguments = call->num_arguments, .num_results = call->num_results, .freshness = *freshness};
    *freshness = (mx_freshness_log){0};
    mx_interceptor *self = mx_intercept(NULL);
    mx_journal_begin_run(j);
    mx_status status = mx_compiler_make_plan(compiler, NULL, &plan->plan);
    if (status == MX_OK) status = take_buffers(plan, j, call);
    if (status == MX_OK) status = find_repeated_draws(plan, j);
    if (status == MX_OK) status = mx_plan_run(plan->plan, j->buffers, j->draws);
    status = mx_journal_end_run(j, status);
    mx_intercept(self);
    if (status == MX_OK)
        *out = plan;
    else
        mx_static_plan_free(plan);
    return status;
}

void mx_static_plan_free(mx_static_plan *plan) {
    if (!plan) return;
    for (size_t b = 0; plan->buffers && b < plan->plan->num_buffers; b++) mx_storage_release(plan->buffers[b].storage);
    mx_plan_free(plan->plan);
    mx_freshness_log_clear(&plan->freshness);
    mx_scratch_free(&plan->memory);
    mx_free(plan);
}

int mx_static_plan_num_arguments(const mx_static_plan *plan) { return plan->num_arguments; }
int mx_static_plan_num_results(const mx_static_plan *plan) { return plan->num_results; }
bool mx_static_plan_writes(const mx_static_plan *plan) { return plan->writes; }

static bool is_written(const mx_static_plan *plan, int argument) {
    return plan->arguments[argument].buffer != MX_NO_BUFFER &&
           plan->buffers[plan->arguments[argument].buffer].is_written;
}

bool mx_static_plan_accepts(const mx_static_plan *plan, mx_ndarray *const *arguments) {
    for (int i = 0; plan->writes && i < plan->num_arguments; i++) {
        for (int k = 0; k < i; k++)
            if (arguments[k]->storage == arguments[i]->storage && (is_written(plan, i) || is_written(plan, k)))
                return false;
        for (size_t b = 0; b < plan->plan->num_buffers; b++)
            if (plan->buffers[b].storage == arguments[i]->storage &&
                (is_written(plan, i) || plan->buffers[b].is_written))
                return false;
    }
    return true;
}

static mx_status check_argument(const struct argument *expected, mx_ndarray *array) {
    const mx_ndarray *like = &expected->like;
    if (array->dtype != like->dtype || !mx_shape_equal(&array->shape, &like->shape) ||
        !mx_context_equal(array->ctx, like->ctx) || mx_array_is_sparse(array))
        return mx_fail(MX_ERR_ARGUMENT, "expected a dense %s %s on %s", mx_dtype_name(like->dtype),
                       MX_SHAPE_TEXT(&like->shape), MX_CONTEXT_TEXT(like->ctx));
    MX_TRY(mx_array_check_real(array));
    return expected->is_reshaped ? mx_array_make_plain(array) : MX_OK;
}

static void lend_arguments(mx_static_plan *plan, mx_ndarray *const *arguments) {
    for (int i = 0; i < plan->num_arguments; i++) {
        if (plan->arguments[i].buffer == MX_NO_BUFFER) continue;
        mx_journal_buffer *buffer = &plan->buffers[plan->arguments[i].buffer];
        buffer->storage = arguments ? arguments[i]->storage : NULL;
        buffer->base = arguments ? (int64_t)arguments[i]->offset + plan->arguments[i].base : 0;
    }
}

mx_status mx_static_plan_run(mx_static_plan *plan, mx_ndarray *const *arguments, mx_ndarray **results) {
    for (int i = 0; i < plan->num_arguments; i++) MX_TRY(check_argument(&plan->arguments[i], arguments[i]));
    lend_arguments(plan, arguments);
    for (size_t k = 0; k < plan->num_draws; k++)
        plan->draws[k] = plan->draw_sources[k] == k ? mx_random_next_draw() : plan->draws[plan->draw_sources[k]];
    const mx_status status = mx_plan_run(plan->plan, plan->buffers, plan->draws);
    lend_arguments(plan, NULL);
    if (status == MX_OK) mx_freshness_log_repeat(&plan->freshness);
    for (int i = 0; i < plan->num_results; i++)
        results[i] = status == MX_OK ? mx_ndarray_retain(plan->buffers[plan->results[i]].value) : NULL;
    for (const mx_port *port = plan->plan->ports.at; port < plan->plan->ports.at + plan->plan->ports.count; port++) {
        if (port->kind != MX_PORT_RESULT) continue;
        mx_ndarray_release(plan->buffers[port->index].value);
        plan->buffers[port->index].value = NULL;
    }
    return status;
}
