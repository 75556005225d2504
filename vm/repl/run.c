#include "vm/repl/repl.h"

#include <lauxlib.h>
#include <stdio.h>

#include "bindings/c/base/glue.h"
#include "vm/repl/interrupt.h"

int mxlua_run(lua_State *L, int arguments, int results) {
    const int handler = lua_gettop(L) - arguments;
    lua_pushcfunction(L, mxlua_add_traceback);
    lua_insert(L, handler);
    const int status = mxlua_pcall_interruptibly(L, arguments, results, handler, MXLUA_CATCHABLE);
    lua_remove(L, handler);
    return status;
}

bool mxlua_report(lua_State *L, int status, const char *program) {
    if (status == LUA_OK) return true;
    const char *message = lua_tostring(L, -1);
    fflush(stdout);
    if (program) fprintf(stderr, "%s: ", program);
    fprintf(stderr, "%s\n", message ? message : "(error object is not a string)");
    lua_pop(L, 1);
    return false;
}
