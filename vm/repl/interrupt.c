#include "vm/repl/interrupt.h"

#include <lauxlib.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#include "ndarray/base/watch.h"

static struct { lua_CFunction pcall, xpcall, resume, close; } stock;

static lua_State *_Atomic running;
static mx_watch watch; /* Interrupted from Ctrl-C until Lua notices. Programs and backward passes look at it too. */
static atomic_bool is_insistent;
static unsigned times_raised; /* In the innermost interruptible call. */

static int raise_interruption(lua_State *L);

/* The library's own pcalls tidy up and then pass the error on, so they are left to do that. */
static void raise_after_pcall(lua_State *L, lua_Debug *event) {
    if (!times_raised || !is_insistent) {
        lua_sethook(L, NULL, 0, 0);
        return;
    }
    lua_getinfo(L, "f", event);
    const lua_CFunction returning = lua_tocfunction(L, -1);
    lua_Debug caller;
    if (returning != stock.pcall && returning != stock.xpcall) return;
    if (lua_getstack(L, 1, &caller) && lua_getinfo(L, "S", &caller) && strncmp(caller.source, "@mx/", 4) == 0) return;
    raise_interruption(L);
}

/* Nothing else is interrupted while the stack unwinds, so variables are closed in full. */
static int raise_interruption(lua_State *L) {
    watch.is_interrupted = false;
    times_raised++;
    lua_sethook(L, raise_after_pcall, LUA_MASKRET, 0);
    lua_pushliteral(L, "interrupted!");
    return lua_error(L);
}

static void raise_if_pending(lua_State *L, lua_Debug *event) {
    lua_sethook(L, NULL, 0, 0);
    if (watch.is_interrupted) raise_interruption(L);
}

/* Setting a hook is the one thing that Lua allows a signal handler to do. */
static void set_trap(lua_State *L) {
    lua_sethook(L, raise_if_pending, LUA_MASKCALL | LUA_MASKRET | LUA_MASKLINE | LUA_MASKCOUNT, 1);
}

static void on_interrupt(int signal_number) {
    static const char note[] = "\nwaiting for one long operation to end; Ctrl-\\ quits\n";
    if (atomic_exchange(&watch.is_interrupted, true) && write(STDERR_FILENO, note, sizeof note - 1) < 0) return;
    set_trap(running);
}

int mxlua_pcall_interruptibly(lua_State *L, int arguments, int results, int handler, mxlua_interruption kind) {
    lua_State *const outer = atomic_exchange(&running, L);
    const bool outer_is_insistent = atomic_exchange(&is_insistent, kind == MXLUA_INSISTENT);
    const unsigned outer_times_raised = times_raised;
    times_raised = 0;
    mx_watch *const outer_watch = mx_watch_swap(&watch);

    const struct sigaction action = {.sa_handler = on_interrupt, .sa_flags = is_insistent ? 0 : (int)SA_RESETHAND};
    struct sigaction before;
    sigaction(SIGINT, &action, &before);
    const int status = lua_pcall(L, arguments, results, handler);
    sigaction(SIGINT, &before, NULL);

    watch.is_interrupted = false; /* It came too late to stop anything. The hooks that are left remove themselves. */
    times_raised = outer_times_raised;
    is_insistent = outer_is_insistent;
    running = outer;
    mx_watch_swap(outer_watch);
    return status;
}

static void switch_to(lua_State *L) {
    running = L;
    if (watch.is_interrupted) set_trap(L);
}

/* coroutine.resume, which raises no error of the coroutine's. Says whether Ctrl-C ended it. */
static int resume(lua_State *L, bool *was_interrupted) {
    const unsigned before = times_raised;
    switch_to(lua_tothread(L, 1));
    const int results = stock.resume(L);
    switch_to(L);
    *was_interrupted = times_raised != before && !lua_toboolean(L, -results);
    return results;
}

static int l_resume(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTHREAD);
    bool was_interrupted;
    const int results = resume(L, &was_interrupted);
    return was_interrupted ? raise_interruption(L) : results;
}

static int l_call_wrapped(lua_State *L) {
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_insert(L, 1);
    bool was_interrupted;
    const int results = resume(L, &was_interrupted);
    if (lua_toboolean(L, -results)) return results - 1;

    if (lua_status(lua_tothread(L, 1)) > LUA_YIELD) stock.close(L); /* Pushes the error, which closing may change. */
    if (was_interrupted) return raise_interruption(L);
    if (lua_type(L, -1) == LUA_TSTRING) {
        luaL_where(L, 1);
        lua_insert(L, -2);
        lua_concat(L, 2);
    }
    return lua_error(L);
}

static int l_wrap(lua_State *L) {
    luaL_checktype(L, 1, LUA_TFUNCTION);
    lua_State *coroutine = lua_newthread(L);
    lua_pushvalue(L, 1);
    lua_xmove(L, coroutine, 1);
    lua_pushcclosure(L, l_call_wrapped, 1);
    return 1;
}

static lua_CFunction function_named(lua_State *L, const char *name) {
    lua_getfield(L, -1, name);
    const lua_CFunction function = lua_tocfunction(L, -1);
    lua_pop(L, 1);
    return function;
}

void mxlua_follow_coroutines(lua_State *L) {
    lua_pushglobaltable(L);
    stock.pcall = function_named(L, "pcall");
    stock.xpcall = function_named(L, "xpcall");
    lua_getfield(L, -1, "coroutine");
    stock.resume = function_named(L, "resume");
    stock.close = function_named(L, "close");
    luaL_setfuncs(L, (const luaL_Reg[]){{"resume", l_resume}, {"wrap", l_wrap}, {NULL, NULL}}, 0);
    lua_pop(L, 2);
}
