#include "vm/cli/tools.h"

#include <lauxlib.h>

#include "bindings/c/module.h"
#include "vm/repl/repl.h"

extern const mxlua_source mxlua_tool_sources[];

int mxlua_run_tool(lua_State *L) {
    static const char launcher[] = "vm.tools.support.launch";
    luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
    lua_pushcfunction(L, mxlua_call_kernel);
    lua_setfield(L, -2, "vm.tools.support.kernel");
    lua_pop(L, 1);
    lua_newtable(L);
    for (const mxlua_source *source = mxlua_tool_sources; source->module; source++) {
        lua_pushlstring(L, source->text, source->length);
        lua_setfield(L, -2, source->module);
    }
    lua_getfield(L, -1, launcher);
    const int status = luaL_loadbufferx(L, lua_tostring(L, -1), lua_rawlen(L, -1), "@vm/tools/support/launch.lua", "t");
    if (status != LUA_OK) return status;
    lua_remove(L, -2);
    lua_insert(L, -2);
    return mxlua_run(L, 1, 0);
}
