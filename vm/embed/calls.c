/* The way into a VM and out again, which turns Lua's errors into statuses. */
#include <pthread.h>
#include <string.h>

#include "vm/embed/vm.h"

enum { MOST_DEPTH = 16, OWN_SLOTS = 4 };

static void begin_outermost(mxlua_vm *vm) {
    atomic_store_explicit(&vm->watch.is_interrupted, false, memory_order_relaxed);
    mx_watch_set_deadline(&vm->watch, vm->config.time_limit_ms);
    vm->stop = MX_OK;
    vm->has_raised = vm->met_limit = vm->ran_short = false;
    mxlua_ration_memory(vm);
}

mx_status mxlua_enter(mxlua_vm *vm, mxlua_visit *visit) {
    const uintptr_t self = (uintptr_t)pthread_self();
    uintptr_t inside = 0;
    if (!atomic_compare_exchange_strong(&vm->thread, &inside, self) && inside != self)
        return mx_fail(MX_ERR_STATE, "another thread is using this VM");
    if (vm->depth == MOST_DEPTH) return mx_fail(MX_ERR_STATE, "calls into a VM nest at most %d deep", MOST_DEPTH);
    if (vm->depth++ == 0) begin_outermost(vm);
    *visit = (mxlua_visit){.account = mx_account_swap(vm->account),
                           .watch = mx_watch_swap(&vm->watch),
                           .stream = mx_stream_swap(&vm->stream),
                           .interceptor = mx_intercept(NULL),
                           .profile = mx_current_profile,
                           .log = mxlua_host_log,
                           .locale = uselocale(vm->locale),
                           .is_single_threaded = mx_set_single_threaded(true),
                           .top = lua_gettop(vm->L)};
    if (visit->account != vm->account) mx_current_profile = vm->profile;
    mxlua_host_log = vm->err;
    mx_set_single_threaded(visit->is_single_threaded || vm->config.single_threaded);
    return MX_OK;
}

mx_status mxlua_leave(mxlua_vm *vm, const mxlua_visit *visit, mx_status status) {
    if (vm->L) lua_settop(vm->L, visit->top);
    mx_account_swap(visit->account);
    mx_watch_swap(visit->watch);
    mx_stream_swap(visit->stream);
    mx_intercept(visit->interceptor);
    vm->profile = mx_current_profile;
    if (visit->account != vm->account) mx_current_profile = visit->profile;
    mxlua_host_log = visit->log;
    uselocale(visit->locale);
    mx_set_single_threaded(visit->is_single_threaded);
    if (--vm->depth == 0) atomic_store_explicit(&vm->thread, 0, memory_order_release);
    return status;
}

/* A stop counts even if the script caught it and then returned. */
static mx_status judge(mxlua_vm *vm, int outcome) {
    const char *message = outcome != LUA_OK && lua_type(vm->L, -1) == LUA_TSTRING ? lua_tostring(vm->L, -1) : "";
    if (vm->stop == MX_OK) vm->stop = mx_watch_poll(&vm->watch);
    if (vm->stop != MX_OK) {
        const char *traceback = strstr(message, "\nstack traceback:");
        mxlua_describe_stop(vm);
        if (traceback) mx_error_append("%s", traceback);
        return vm->stop;
    }
    if (outcome == LUA_OK) return MX_OK;
    const bool met_limit = vm->met_limit || vm->account->has_refused;
    if (outcome == LUA_ERRMEM && met_limit)
        return mx_fail(MX_ERR_MEMORY, "out of memory: the VM has a limit of %zu bytes", vm->config.memory_limit);
    /* The runtime's refusals reach here as text, as do Lua's when a script passes them on or a stack cannot grow. */
    const bool is_memory =
        outcome == LUA_ERRMEM || strstr(message, "out of memory") ||
        (vm->ran_short && (strstr(message, "not enough memory") || strstr(message, "stack overflow")));
    return mx_fail(is_memory ? MX_ERR_MEMORY : MX_ERR_SCRIPT, "%s", message);
}

static mx_status make_room(mxlua_vm *vm, int slots) {
    return lua_checkstack(vm->L, OWN_SLOTS + slots) ? MX_OK : mx_fail(MX_ERR_MEMORY, "out of memory for Lua's stack");
}

typedef struct protected_call {
    lua_State *L;
    int num_arguments, num_results, outcome;
} protected_call;

static void call_with_traceback(void *call) {
    protected_call *c = call;
    const int handler = lua_gettop(c->L) - c->num_arguments;
    lua_pushcfunction(c->L, mxlua_add_traceback);
    lua_insert(c->L, handler);
    c->outcome = lua_pcall(c->L, c->num_arguments, c->num_results, handler);
    lua_remove(c->L, handler);
}

static mx_status call_on_stack(mxlua_vm *vm, int num_arguments, int num_results) {
    protected_call call = {vm->L, num_arguments, num_results, LUA_OK};
    if (mxlua_call_with_room(vm, call_with_traceback, &call)) return judge(vm, call.outcome);
    return mx_fail(MX_ERR_MEMORY, "out of memory for the VM's C stack");
}

static mx_status check_count(const char *what, int count, int least, int most) {
    if (count >= least && count <= most) return MX_OK;
    return mx_fail(MX_ERR_ARGUMENT, "expected at most %d %s, got %d", most, what, count);
}

mx_status mxlua_protect(mxlua_vm *vm, lua_CFunction body, const void *context, int num_results) {
    MX_TRY(check_count("results", num_results, 0, INT16_MAX));
    MX_TRY(make_room(vm, num_results));
    lua_pushcfunction(vm->L, body);
    lua_pushlightuserdata(vm->L, (void *)context);
    return call_on_stack(vm, 1, num_results);
}

mx_status mxlua_visit_with(mxlua_vm *vm, lua_CFunction body, const void *context) {
    mxlua_visit visit;
    MX_TRY(mxlua_enter(vm, &visit));
    return mxlua_leave(vm, &visit, mxlua_protect(vm, body, context, 0));
}

mx_status mxlua_pcall(mxlua_vm *vm, int num_arguments, int num_results) {
    mxlua_visit visit;
    MX_TRY(mxlua_enter(vm, &visit));
    mx_status status = check_count("arguments", num_arguments, 0, visit.top - 1);
    if (status != MX_OK) return mxlua_leave(vm, &visit, status);
    status = check_count("results", num_results, LUA_MULTRET, INT16_MAX);
    if (status == MX_OK) status = make_room(vm, num_results);
    if (status == MX_OK) status = call_on_stack(vm, num_arguments, num_results);
    visit.top = status == MX_OK ? lua_gettop(vm->L) : visit.top - num_arguments - 1;
    return mxlua_leave(vm, &visit, status);
}

typedef struct chunk {
    const char *code, *path; /* One of these. */
    int outcome;             /* Of loading it. */
} chunk;

static int run_chunk(lua_State *L) {
    chunk *c = lua_touserdata(L, 1);
    const char *mode = mxlua_vm_of(L)->config.sandbox ? "t" : "bt";
    c->outcome =
        c->path ? luaL_loadfilex(L, c->path, mode) : luaL_loadbufferx(L, c->code, strlen(c->code), c->code, "t");
    if (c->outcome != LUA_OK) return lua_error(L);
    lua_call(L, 0, 0);
    return 0;
}

static mx_status run(mxlua_vm *vm, chunk c) {
    if (!c.code && !c.path) return mx_fail(MX_ERR_ARGUMENT, "expected something to run, got NULL");
    const mx_status status = mxlua_visit_with(vm, run_chunk, &c);
    return status == MX_ERR_SCRIPT && c.outcome == LUA_ERRFILE ? MX_ERR_IO : status;
}

mx_status mxlua_run_string(mxlua_vm *vm, const char *code) { return run(vm, (chunk){.code = code}); }
mx_status mxlua_run_file(mxlua_vm *vm, const char *path) { return run(vm, (chunk){.path = path}); }
