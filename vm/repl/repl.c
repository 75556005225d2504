/* What the Lua files in this folder cannot do for themselves. They know it as vm.repl.host. */
#include "vm/repl/repl.h"

#include <lauxlib.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "bindings/c/module.h"
#include "vm/repl/interrupt.h"
#include "vm/repl/jupyter/jupyter.h"
#include "vm/repl/line.h"

extern const mxlua_source mxlua_repl_sources[];

enum { PROMPT = 1, COMPLETE, COMPLETIONS }; /* The stack of l_read. */

static int call_completer(lua_State *L) {
    lua_pushlstring(L, lua_touserdata(L, 2), (size_t)lua_tointeger(L, 3));
    lua_pushstring(L, lua_touserdata(L, 4));
    lua_rotate(L, 2, 2);
    lua_settop(L, 3);
    lua_call(L, 2, 1);
    return 1;
}

/* No error may unwind readline, so even the arguments are made in protected mode. */
static bool begin_completions(void *context, const char *line, int length, const char *word) {
    lua_State *L = context;
    lua_settop(L, COMPLETE);
    lua_pushcfunction(L, call_completer);
    lua_pushvalue(L, COMPLETE);
    lua_pushlightuserdata(L, (void *)line);
    lua_pushinteger(L, length);
    lua_pushlightuserdata(L, (void *)word);
    return mxlua_pcall_interruptibly(L, 4, 1, 0, MXLUA_INSISTENT) != LUA_OK || lua_istable(L, COMPLETIONS);
}

static const char *next_completion(void *context, int index) {
    lua_State *L = context;
    lua_settop(L, COMPLETIONS);
    const bool found = lua_istable(L, COMPLETIONS) && lua_rawgeti(L, COMPLETIONS, index + 1) == LUA_TSTRING;
    return found ? lua_tostring(L, -1) : NULL;
}

/* read(prompt, complete): a line, false after Ctrl-C, or nil at the end of the input. */
static int l_read(lua_State *L) {
    const mxlua_completer completer = {begin_completions, next_completion, L};
    const char *line;
    fflush(stdout);
    if (mxlua_line_read(luaL_checkstring(L, PROMPT), &completer, &line) == MXLUA_LINE_CANCELLED)
        lua_pushboolean(L, false);
    else
        lua_pushstring(L, line);
    return 1;
}

static int l_remember(lua_State *L) {
    mxlua_line_remember(luaL_checkstring(L, 1));
    return 0;
}

static int l_use_history(lua_State *L) {
    mxlua_line_use_history(luaL_checkstring(L, 1));
    return 0;
}

/* protect(handler, fn, ...): whether the call succeeded, and its result or what the handler made of its error. */
static int l_protect(lua_State *L) {
    luaL_checktype(L, 2, LUA_TFUNCTION);
    lua_pushboolean(L, mxlua_pcall_interruptibly(L, lua_gettop(L) - 2, 1, 1, MXLUA_INSISTENT) == LUA_OK);
    lua_insert(L, -2);
    return 2;
}

static int l_change_folder(lua_State *L) {
    const char *path = luaL_checkstring(L, 1);
    return luaL_fileresult(L, chdir(path) == 0, path);
}

static void add_sources(lua_State *L, const mxlua_source *sources) {
    for (const mxlua_source *source = sources; source->module; source++) {
        lua_pushlstring(L, source->text, source->length);
        lua_setfield(L, -2, source->chunk_name);
    }
}

/* Pushes the `require` that open.lua returns, which is made once. */
static void push_require(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"read", l_read},       {"remember", l_remember},           {"use_history", l_use_history},
        {"protect", l_protect}, {"change_folder", l_change_folder}, {NULL, NULL},
    };
    static const char name[] = "@vm/repl/open.lua";
    if (lua_rawgetp(L, LUA_REGISTRYINDEX, functions) != LUA_TNIL) return;
    luaL_newlib(L, functions);
    mxlua_open_relay_process(L);
    mxlua_open_zeromq(L);
    lua_newtable(L);
    add_sources(L, mxlua_sources);
    add_sources(L, mxlua_repl_sources);
    lua_getfield(L, -1, name);
    if (luaL_loadbufferx(L, lua_tostring(L, -1), lua_rawlen(L, -1), name, "t") != LUA_OK) lua_error(L);
    lua_replace(L, -5); /* The nil, under the host. */
    lua_pop(L, 1);
    lua_setfield(L, -2, "sources");
    lua_call(L, 1, 1);
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, functions);
}

/* Unlike SIG_IGN, a handler is not passed on to the programs that the user starts. */
static void ignore(int signal_number) {}

/* Calls a function of one of this folder's modules, with the value on top of the stack, and pushes its result. */
static void call_module(lua_State *L, const char *module, const char *function) {
    const int argument = lua_gettop(L);
    push_require(L);
    lua_pushstring(L, module);
    lua_call(L, 1, 1);
    lua_getfield(L, -1, function);
    lua_pushvalue(L, argument);
    struct sigaction before; /* Between reading an entry and running it, Ctrl-C has nothing to stop. */
    sigaction(SIGINT, &(struct sigaction){.sa_handler = ignore, .sa_flags = SA_RESTART}, &before);
    const int status = lua_pcall(L, 1, 1, 0);
    sigaction(SIGINT, &before, NULL);
    if (status != LUA_OK) lua_error(L);
}

void mxlua_repl(lua_State *L) {
    lua_pushboolean(L, false);
    call_module(L, "vm.repl.prompt", "open");
}

int mxlua_repl_here(lua_State *L) {
    lua_pushboolean(L, true);
    call_module(L, "vm.repl.prompt", "open");
    return 0;
}

int mxlua_call_kernel(lua_State *L) {
    lua_settop(L, 2);
    call_module(L, "vm.repl.jupyter.kernel", luaL_checkstring(L, 1));
    return 1;
}
