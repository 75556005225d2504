/* The mxlua program: section 7 of the Lua manual, with `mx` already loaded. */
#include <lauxlib.h>
#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bindings/c/module.h"
#include "mx/runtime.h"
#include "vm/cli/options.h"
#include "vm/cli/tools.h"
#include "vm/repl/interrupt.h"
#include "vm/repl/repl.h"

/* What must be known of the command line before any of it is carried out. */
typedef struct command {
    const char *program;
    mxlua_options rest; /* Spent, so that it points at the script. */
    bool has_script, has_code, interactive, wants_version, ignores_environment;
} command;

static command survey(int count, char **words) {
    command c = {.program = count > 0 ? words[0] : "mxlua", .rest = mxlua_options_begin(count, words)};
    for (mxlua_option option; mxlua_options_next(&c.rest, &option);) {
        c.has_code |= option.letter == 'e';
        c.interactive |= option.letter == 'i';
        c.wants_version |= option.letter == 'v';
        c.ignores_environment |= option.letter == 'E';
    }
    c.has_script = c.rest.next < count || c.rest.after_m;
    return c;
}

static void print_version(void) {
    printf("mxlua %s (%s)\n", mx_version(), LUA_RELEASE);
    fflush(stdout);
}

/* The script, or without one the program, is at index 0. */
static void set_arg(lua_State *L, const command *c) {
    const int zero = c->has_script ? c->rest.next : 0;
    lua_newtable(L);
    for (int i = 0; i < c->rest.count; i++) {
        lua_pushstring(L, c->rest.words[i]);
        lua_rawseti(L, -2, i - zero);
    }
    lua_setglobal(L, "arg");
}

/* The functions named run_ return Lua's status, and leave the message on the stack if it is not LUA_OK. */
static int run_loaded(lua_State *L, int status) { return status == LUA_OK ? mxlua_run(L, 0, 0) : status; }

static int run_code(lua_State *L, const char *code, const char *chunk_name) {
    return run_loaded(L, luaL_loadbuffer(L, code, strlen(code), chunk_name));
}

static int run_init(lua_State *L) {
    static const char *const chunk_names[] = {"=LUA_INIT" LUA_VERSUFFIX, "=LUA_INIT"};
    for (int i = 0; i < 2; i++) {
        const char *init = getenv(chunk_names[i] + 1);
        if (init) return init[0] == '@' ? run_loaded(L, luaL_loadfile(L, init + 1)) : run_code(L, init, chunk_names[i]);
    }
    return LUA_OK;
}

/* The request is "module" or "global=module". */
static int run_require(lua_State *L, const char *request) {
    const char *equals = strchr(request, '=');
    const char *global = lua_pushlstring(L, request, strcspn(request, "="));
    lua_getglobal(L, "require");
    lua_pushstring(L, equals ? equals + 1 : request);
    const int status = mxlua_run(L, 1, 1);
    if (status != LUA_OK) return status;
    lua_setglobal(L, global);
    lua_pop(L, 1);
    return LUA_OK;
}

static int run_options(lua_State *L, const command *c) {
    mxlua_options options = mxlua_options_begin(c->rest.count, c->rest.words);
    int status = LUA_OK;
    for (mxlua_option option; status == LUA_OK && mxlua_options_next(&options, &option);) {
        if (option.letter == 'e') status = run_code(L, option.value, "=(command line)");
        if (option.letter == 'l') status = run_require(L, option.value);
        if (option.letter == 'W') lua_warning(L, "@on", 0);
    }
    return status;
}

/* The script's arguments come from `arg`, which earlier code may have changed. */
static int run_script(lua_State *L, const command *c) {
    const char *path = c->rest.words[c->rest.next];
    const int status = luaL_loadfile(L, strcmp(path, "-") == 0 && !c->rest.after_dashes ? NULL : path);
    if (status != LUA_OK) return status;
    if (lua_getglobal(L, "arg") != LUA_TTABLE) return luaL_error(L, "'arg' is not a table");
    const int arg = lua_gettop(L), count = (int)luaL_len(L, arg);
    luaL_checkstack(L, count + LUA_MINSTACK, "too many arguments to the script");
    for (int i = 1; i <= count; i++) lua_rawgeti(L, arg, i);
    lua_remove(L, arg);
    return mxlua_run(L, count, 0);
}

/* Opens mx over a copy of the globals, so that a script's `table = ...` or `type = 3` cannot break it. `print` and
 * whatever is defined later are still the script's. */
static void push_mx(lua_State *L) {
    lua_pushglobaltable(L);
    const int globals = lua_gettop(L);
    lua_newtable(L);
    for (lua_pushnil(L); lua_next(L, globals);) lua_setfield(L, globals + 1, lua_tostring(L, -2));
    lua_pushnil(L);
    lua_setfield(L, -2, "print");
    lua_newtable(L);
    lua_pushvalue(L, globals);
    lua_setfield(L, -2, "__index");
    lua_setmetatable(L, -2);

    lua_rawseti(L, LUA_REGISTRYINDEX, LUA_RIDX_GLOBALS);
    luaL_requiref(L, "mx", luaopen_mx, false);
    lua_insert(L, globals);
    lua_rawseti(L, LUA_REGISTRYINDEX, LUA_RIDX_GLOBALS);
}

static void open_libraries(lua_State *L, const command *c) {
    if (c->ignores_environment) {
        lua_pushboolean(L, true);
        lua_setfield(L, LUA_REGISTRYINDEX, "LUA_NOENV");
    }
    luaL_openlibs(L);
    mxlua_follow_coroutines(L);
    push_mx(L);
    lua_pushcfunction(L, mxlua_repl_here);
    lua_setfield(L, -2, "repl");
    lua_setglobal(L, "mx");
    mxlua_offer_deferral(L);
    /* Minor collections are cheap enough to run whenever large arrays may have become garbage. */
    lua_gc(L, LUA_GCGEN, 0, 0);
}

/* Raises whatever stops the program. */
static int carry_out(lua_State *L) {
    const command *c = lua_touserdata(L, 1);
    const bool idle = !c->has_script && !c->has_code && !c->wants_version && !c->interactive;
    const bool prompt = c->interactive || (idle && isatty(STDIN_FILENO));
    if (c->wants_version || prompt) print_version();
    open_libraries(L, c);
    set_arg(L, c);

    int status = c->ignores_environment ? LUA_OK : run_init(L);
    if (status == LUA_OK) status = run_options(L, c);
    if (status == LUA_OK && c->has_script) status = c->rest.after_m ? mxlua_run_tool(L) : run_script(L, c);
    if (status == LUA_OK && idle && !prompt) status = run_loaded(L, luaL_loadfile(L, NULL));
    if (status != LUA_OK) return lua_error(L);
    if (prompt) mxlua_repl(L);
    return 0;
}

int main(int count, char **words) {
    command c = survey(count, words);
    if (c.rest.failed) return EXIT_FAILURE;
    lua_State *L = luaL_newstate();
    if (!L) {
        fprintf(stderr, "%s: not enough memory\n", c.program);
        return EXIT_FAILURE;
    }
    lua_pushcfunction(L, carry_out);
    lua_pushlightuserdata(L, &c);
    const bool succeeded = mxlua_report(L, lua_pcall(L, 1, 0, 0), c.program);
    lua_close(L);
    return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}
