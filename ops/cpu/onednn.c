#ifdef MX_HAVE_ONEDNN

#include "ops/cpu/onednn.h"

#include <dnnl_debug.h>
#include <pthread.h>
#include <string.h>

enum { CACHE_ENTRIES = 256 };

/* After the caller's operands come the weights in the primitive's own form, and its scratchpad. */
enum { OWN_W = MX_DNNL_OPERANDS, SCRATCH, PARTS };

typedef struct entry {
    mx_dnnl_work work; /* Its pointers to a key and to data are stale. */
    char key[MX_DNNL_KEY_BYTES];
    int users;
    uint64_t last_use; /* 0 for a free entry. */
    mx_dnnl_plan plan;
    dnnl_primitive_t primitive; /* NULL if oneDNN has no fast kernel for this. */
    dnnl_primitive_t reorder;   /* NULL if it takes the weights as they are. */
} entry;

/* Primitives are built under the lock, and run outside it: they keep no state, as their scratchpad is the caller's. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static entry cache[CACHE_ENTRIES];
static uint64_t uses;
static dnnl_engine_t engine;

static void lock_cache(void) { pthread_mutex_lock(&lock); }
static void unlock_cache(void) { pthread_mutex_unlock(&lock); }
__attribute__((constructor)) static void guard_fork(void) { pthread_atfork(lock_cache, unlock_cache, unlock_cache); }

static bool makes_w(const entry *e) { return e->work.roles[MX_DNNL_W] == DNNL_ARG_DIFF_WEIGHTS; }

static mx_dnnl_view view_of(const entry *e, int part) {
    if (part < OWN_W) return MX_DNNL_VIEW(e->plan.given[part]);
    const dnnl_query_t weights = makes_w(e) ? dnnl_query_diff_weights_md : dnnl_query_weights_md;
    return dnnl_primitive_desc_query_md(e->plan.primitive, part == OWN_W ? weights : dnnl_query_scratchpad_md, 0);
}

static dnnl_status_t make_reorder(entry *e, const_dnnl_primitive_attr_t attr) {
    const mx_dnnl_view given = view_of(e, MX_DNNL_W), own = view_of(e, OWN_W);
    if (dnnl_memory_desc_equal(given, own)) return dnnl_success;
    dnnl_primitive_desc_t plan;
    MX_DNNL_TRY(dnnl_reorder_primitive_desc_create(&plan, makes_w(e) ? own : given, engine, makes_w(e) ? given : own,
                                                   engine, attr));
    const bool needs_scratch =
        dnnl_memory_desc_get_size(dnnl_primitive_desc_query_md(plan, dnnl_query_scratchpad_md, 0));
    const dnnl_status_t status = needs_scratch ? dnnl_unimplemented : dnnl_primitive_create(&e->reorder, plan);
    dnnl_primitive_desc_destroy(plan);
    return status;
}

static bool is_reference(const_dnnl_primitive_desc_t plan) {
    const char *name = "";
    dnnl_primitive_desc_query(plan, dnnl_query_impl_info_str, 0, &name);
    return strncmp(name, "ref", 3) == 0;
}

static dnnl_status_t make_primitives(entry *e, const void *key, dnnl_primitive_attr_t attr) {
    MX_DNNL_TRY(dnnl_primitive_attr_set_scratchpad_mode(attr, dnnl_scratchpad_mode_user));
    MX_DNNL_TRY(e->work.planner(&e->plan, key, engine, attr));
    if (is_reference(e->plan.primitive)) return dnnl_unimplemented;
    MX_DNNL_TRY(make_reorder(e, attr));
    return dnnl_primitive_create(&e->primitive, e->plan.primitive);
}

static dnnl_status_t build(entry *e, const void *key) {
    if (!engine) MX_DNNL_TRY(dnnl_engine_create(&engine, dnnl_cpu, 0));
    dnnl_primitive_attr_t attr;
    MX_DNNL_TRY(dnnl_primitive_attr_create(&attr));
    const int saved = mx_threads_lend(e->work.threads);
    const dnnl_status_t status = make_primitives(e, key, attr);
    mx_threads_lend(saved);
    dnnl_primitive_attr_destroy(attr);
    return status;
}

static void clear(entry *e) {
    dnnl_primitive_destroy(e->primitive);
    dnnl_primitive_destroy(e->reorder);
    dnnl_primitive_desc_destroy(e->plan.primitive);
    for (int i = 0; i < MX_DNNL_OPERANDS; i++) mx_dnnl_forget(e->plan.given[i]);
    mx_dnnl_forget(e->plan.any_w);
    memset(e, 0, sizeof *e);
}

static bool serves(const entry *e, const mx_dnnl_work *work) {
    return e->work.planner == work->planner && e->work.threads == work->threads &&
           !memcmp(e->key, work->key, work->key_bytes);
}

/* NULL when memory ran out. A refusal is remembered too. */
static entry *find_or_build(const mx_dnnl_work *work) {
    entry *oldest = NULL;
    for (entry *e = cache; e < cache + CACHE_ENTRIES; e++) {
        if (serves(e, work)) return e;
        if (!e->users && (!oldest || e->last_use < oldest->last_use)) oldest = e;
    }
    if (!oldest) return NULL;
    clear(oldest);
    oldest->work = *work;
    memcpy(oldest->key, work->key, work->key_bytes);
    if (build(oldest, work->key) != dnnl_out_of_memory) return oldest;
    clear(oldest);
    return NULL;
}

/* The entry stays as it is until it is released. */
static entry *acquire(const mx_dnnl_work *work) {
    lock_cache();
    entry *e = find_or_build(work);
    if (e) {
        e->users++;
        e->last_use = ++uses;
    }
    unlock_cache();
    return e;
}

static void release(entry *e) {
    lock_cache();
    e->users--;
    unlock_cache();
}

bool mx_dnnl_takes(const mx_dnnl_work *work) {
    entry *e = acquire(work);
    if (!e) return true;
    const bool has_kernel = e->primitive;
    release(e);
    return has_kernel;
}

static bool has_part(const entry *e, int part) {
    return part == OWN_W ? e->reorder != NULL : part == SCRATCH || e->work.roles[part];
}

static size_t bytes_of(const entry *e, int part) {
    return has_part(e, part) ? dnnl_memory_desc_get_size(view_of(e, part)) : 0;
}

/* From the bias on, each part has room in the workspace. */
static void carve(const entry *e, mx_carver *carver, void **data) {
    for (int part = MX_DNNL_BIAS; part < PARTS; part++) data[part] = mx_carve(carver, 1, bytes_of(e, part));
}

size_t mx_dnnl_workspace(const mx_dnnl_work *work) {
    entry *e = acquire(work);
    if (!e) return SIZE_MAX;
    mx_carver carver = {0};
    if (e->primitive) carve(e, &carver, (void *[PARTS]){0});
    release(e);
    return carver.used;
}

static dnnl_status_t execute(const entry *e, dnnl_stream_t stream, const dnnl_memory_t *memory) {
    const int *roles = e->work.roles;
    const dnnl_exec_arg_t reorder[] = {{makes_w(e) ? DNNL_ARG_TO : DNNL_ARG_FROM, memory[MX_DNNL_W]},
                                       {makes_w(e) ? DNNL_ARG_FROM : DNNL_ARG_TO, memory[OWN_W]}};
    const dnnl_exec_arg_t compute[] = {{roles[MX_DNNL_X], memory[MX_DNNL_X]},
                                       {roles[MX_DNNL_W], memory[e->reorder ? OWN_W : MX_DNNL_W]},
                                       {roles[MX_DNNL_Y], memory[MX_DNNL_Y]},
                                       {DNNL_ARG_SCRATCHPAD, memory[SCRATCH]},
                                       {roles[MX_DNNL_BIAS], memory[MX_DNNL_BIAS]}};
    if (e->reorder && !makes_w(e)) MX_DNNL_TRY(dnnl_primitive_execute(e->reorder, stream, MX_COUNT(reorder), reorder));
    MX_DNNL_TRY(dnnl_primitive_execute(e->primitive, stream, MX_COUNT(compute) - !roles[MX_DNNL_BIAS], compute));
    if (e->reorder && makes_w(e)) MX_DNNL_TRY(dnnl_primitive_execute(e->reorder, stream, MX_COUNT(reorder), reorder));
    return dnnl_stream_wait(stream);
}

static dnnl_status_t run_entry(const entry *e, void *const *given, char *workspace) {
    void *data[PARTS] = {given[MX_DNNL_X], given[MX_DNNL_W], given[MX_DNNL_Y]};
    carve(e, &(mx_carver){.base = workspace}, data);
    if (given[MX_DNNL_BIAS])
        data[MX_DNNL_BIAS] = given[MX_DNNL_BIAS];
    else if (has_part(e, MX_DNNL_BIAS))
        memset(data[MX_DNNL_BIAS], 0, bytes_of(e, MX_DNNL_BIAS));
    dnnl_memory_t memory[PARTS] = {0};
    dnnl_stream_t stream = NULL;
    dnnl_status_t status = dnnl_stream_create(&stream, engine, dnnl_stream_default_flags);
    for (int i = 0; i < PARTS && status == dnnl_success; i++)
        if (has_part(e, i)) status = dnnl_memory_create(&memory[i], view_of(e, i), engine, data[i]);
    const int saved = mx_threads_lend(e->work.threads);
    if (status == dnnl_success) status = execute(e, stream, memory);
    mx_threads_lend(saved);
    for (int i = 0; i < PARTS; i++) dnnl_memory_destroy(memory[i]);
    dnnl_stream_destroy(stream);
    return status;
}

mx_status mx_dnnl_run(const mx_dnnl_work *work, char *workspace) {
    entry *e = acquire(work);
    if (!e) return mx_fail(MX_ERR_MEMORY, "oneDNN ran out of memory");
    const dnnl_status_t status = e->primitive ? run_entry(e, work->data, workspace) : dnnl_unimplemented;
    release(e);
    if (status == dnnl_success) return MX_OK;
    return mx_fail(status == dnnl_out_of_memory ? MX_ERR_MEMORY : MX_ERR_DEVICE, "oneDNN failed: %s",
                   dnnl_status2str(status));
}

#endif
