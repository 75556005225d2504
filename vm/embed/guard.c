/* Making a call end when its time is up or the host says so.
 *
 * A hook, which coroutines inherit, polls the VM's watch. From then on it raises an error at every instruction, so that
 * catching one gains nothing. But Lua runs three kinds of code with hooks off: finalizers, the handler of an error that
 * a hook raised, and the __close methods of a coroutine that died of one. The rest of this file covers those. */
#include <string.h>

#include "vm/embed/vm.h"

enum {
    EVENTS = LUA_MASKCALL | LUA_MASKCOUNT, /* Each coroutine counts afresh, so counting alone would miss short ones. */
    USUAL_PERIOD = 100,
    STOPPING_PERIOD = 1,
    GRACE_STEPS = 20000,
    MOST_CLOSING = 8,
};

void mxlua_describe_stop(const mxlua_vm *vm) {
    if (vm->stop == MX_ERR_TIMEOUT)
        mx_error_set("the call passed its time limit of %u ms", vm->config.time_limit_ms);
    else
        mx_error_set("the call was interrupted");
}

/* Whether a script's own code is running, or is calling the C function that is, unless that closes a scope. */
static bool runs_script(lua_State *L) {
    lua_Debug frame;
    for (int level = 0; level < 2 && lua_getstack(L, level, &frame) && lua_getinfo(L, "Sn", &frame); level++) {
        if (strcmp(frame.what, "C") != 0) return strncmp(frame.source, "@mx/", strlen("@mx/")) != 0;
        if (strcmp(frame.namewhat, "metamethod") == 0 && strcmp(frame.name, "close") == 0) break;
    }
    return false;
}

static void hook(lua_State *L, lua_Debug *event);

/* Polls the watch, and has the hook run as often as the answer needs. */
static bool is_stopping(lua_State *L, mxlua_vm *vm) {
    if (vm->depth && vm->stop == MX_OK) {
        vm->stop = mx_watch_poll(&vm->watch);
        vm->grace = GRACE_STEPS;
    }
    const int period = vm->depth && vm->stop != MX_OK ? STOPPING_PERIOD : USUAL_PERIOD;
    if (lua_gethookcount(L) != period) lua_sethook(L, hook, EVENTS, period);
    return period == STOPPING_PERIOD;
}

static void raise_stop(lua_State *L, mxlua_vm *vm) {
    if (!vm->has_raised) vm->grace = GRACE_STEPS;
    vm->has_raised = true;
    mxlua_describe_stop(vm);
    lua_pushstring(L, mx_last_error());
    lua_error(L);
}

/* The library gets a few steps before the first error and a few after it, to put back what its scopes have changed.
 * Operators already refuse to run. */
static void hook(lua_State *L, lua_Debug *event) {
    mxlua_vm *vm = mxlua_vm_of(L);
    if (!is_stopping(L, vm)) {
        if (vm->config.memory_limit) mxlua_tend_memory(L, vm);
    } else if (vm->grace > 0 && !runs_script(L)) {
        vm->grace--;
    } else {
        raise_stop(L, vm);
    }
}

void mxlua_poll(lua_State *L) {
    mxlua_vm *vm = mxlua_vm_of(L);
    const bool is_due =
        vm->stop != MX_OK || mx_watch_poll(&vm->watch) != MX_OK; /* If not, a debugger keeps its hook. */
    if (is_due && is_stopping(L, vm)) raise_stop(L, vm);
}

/* The replacements below have Lua's own function as their upvalue, and it has none. */
static int call_stock(lua_State *L) { return lua_tocfunction(L, lua_upvalueindex(1))(L); }

/* Puts the upvalue, a function, under the arguments, and gives their number. */
static int insert_function(lua_State *L) {
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_insert(L, 1);
    return lua_gettop(L) - 1;
}

/* Turns the function at `index` into the upvalue of `wrapper`. */
static void enclose(lua_State *L, int index, lua_CFunction wrapper) {
    luaL_checktype(L, index, LUA_TFUNCTION);
    lua_pushvalue(L, index);
    lua_pushcclosure(L, wrapper, 1);
    lua_replace(L, index);
}

static int handle_unless_stopping(lua_State *L) {
    const mxlua_vm *vm = mxlua_vm_of(L);
    if (!vm->depth || vm->stop == MX_OK) lua_call(L, insert_function(L), 1);
    return 1;
}

static int l_xpcall(lua_State *L) {
    enclose(L, 2, handle_unless_stopping);
    return call_stock(L);
}

static int finish_body(lua_State *L, int outcome, lua_KContext unused) {
    return outcome == LUA_OK || outcome == LUA_YIELD ? lua_gettop(L) : lua_error(L);
}

/* A coroutine's body. A protected call turns hooks on again before it closes the variables. */
static int run_body(lua_State *L) {
    return finish_body(L, lua_pcallk(L, insert_function(L), LUA_MULTRET, 0, 0, finish_body), 0);
}

static int l_wrap(lua_State *L) {
    enclose(L, 1, run_body);
    return call_stock(L);
}

/* Lua 5.4.4 also loses count of the C stack across this call, so its nesting is bounded here. */
static int l_close(lua_State *L) {
    mxlua_vm *vm = mxlua_vm_of(L);
    luaL_checktype(L, 1, LUA_TTHREAD);
    lua_State *coroutine = lua_tothread(L, 1);
    if (lua_status(coroutine) > LUA_YIELD && lua_gethookcount(coroutine) == STOPPING_PERIOD) {
        lua_pushboolean(L, false);
        lua_pushliteral(L, "the coroutine was stopped with its call");
        return 2;
    }
    if (vm->closing == MOST_CLOSING) return luaL_error(L, "coroutine.close nests at most %d deep", MOST_CLOSING);
    vm->closing++;
    const int outcome = lua_pcall(L, insert_function(L), LUA_MULTRET, 0);
    vm->closing--;
    return finish_body(L, outcome, 0);
}

/* A table with a finalizer is not marked as one. A deputy is, which lives as long as the table does, and runs the
 * finalizer in a coroutine, where hooks work. */
#define DEPUTY "mxlua.Deputy"
static const char deputies_key; /* Of a weak table from tables to their deputies. */

/* Makes the value on top of the stack, which it pops, the deputy of the table at `index`. */
static void set_deputy(lua_State *L, int index) {
    lua_rawgetp(L, LUA_REGISTRYINDEX, &deputies_key);
    lua_pushvalue(L, index);
    lua_rotate(L, -3, -1);
    lua_rawset(L, -3);
    lua_pop(L, 1);
}

static int finalize(lua_State *L) {
    enum { TABLE = 2, FINALIZER };
    lua_getiuservalue(L, 1, 1);
    lua_pushnil(L);
    set_deputy(L, TABLE);
    if (luaL_getmetafield(L, TABLE, "__gc") == LUA_TNIL) return 0;
    lua_State *coroutine = lua_newthread(L);
    lua_pushvalue(L, FINALIZER);
    lua_pushcclosure(L, run_body, 1);
    lua_pushvalue(L, TABLE);
    lua_xmove(L, coroutine, 2);
    if (lua_resume(coroutine, L, 1, &(int){0}) <= LUA_YIELD) return 0;
    lua_xmove(coroutine, L, 1);
    return lua_error(L);
}

static void appoint_deputy(lua_State *L, int table) {
    lua_rawgetp(L, LUA_REGISTRYINDEX, &deputies_key);
    lua_pushvalue(L, table);
    const bool has_one = lua_rawget(L, -2) != LUA_TNIL;
    lua_pop(L, 2);
    if (has_one) return;
    lua_newuserdatauv(L, 0, 1);
    lua_pushvalue(L, table);
    lua_setiuservalue(L, -2, 1);
    lua_pushvalue(L, -1);
    set_deputy(L, table);
    luaL_setmetatable(L, DEPUTY);
    lua_pop(L, 1);
}

/* Finalizers run at any allocation, also in the midst of C code, so a sandbox has none. */
static int l_setmetatable(lua_State *L) {
    enum { TABLE = 1, METATABLE, KEY, FINALIZER };
    if (!lua_istable(L, TABLE) || !lua_istable(L, METATABLE)) return call_stock(L);
    lua_settop(L, METATABLE);
    lua_pushliteral(L, "__gc");
    lua_pushvalue(L, KEY);
    if (lua_rawget(L, METATABLE) == LUA_TNIL || luaL_getmetafield(L, TABLE, "__metatable") != LUA_TNIL)
        return call_stock(L);
    if (mxlua_vm_of(L)->config.sandbox) return luaL_error(L, "a sandbox runs no __gc finalizers; use __close");
    appoint_deputy(L, TABLE);

    lua_pushvalue(L, KEY);
    lua_pushnil(L);
    lua_rawset(L, METATABLE);
    lua_pushvalue(L, METATABLE);
    lua_setmetatable(L, TABLE);
    lua_rawset(L, METATABLE);
    lua_settop(L, TABLE);
    return 1;
}

static void replace(lua_State *L, const char *library, const char *name, lua_CFunction replacement) {
    lua_getglobal(L, library);
    lua_getfield(L, -1, name);
    lua_pushcclosure(L, replacement, 1);
    lua_setfield(L, -2, name);
    lua_pop(L, 1);
}

void mxlua_open_guard(lua_State *L) {
    replace(L, LUA_GNAME, "xpcall", l_xpcall);
    replace(L, LUA_GNAME, "setmetatable", l_setmetatable);
    replace(L, "coroutine", "wrap", l_wrap);
    replace(L, "coroutine", "close", l_close);

    luaL_newmetatable(L, DEPUTY);
    lua_pushcfunction(L, finalize);
    lua_setfield(L, -2, "__gc");
    lua_pop(L, 1);
    mxlua_register_weak_table(L, &deputies_key);
    lua_sethook(L, hook, EVENTS, USUAL_PERIOD);
}
