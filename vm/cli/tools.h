/* The built-in tools: the Lua files in vm/tools. */
#pragma once

#include <lua.h>

/* Runs the tool that `arg[0]` names, or lists them all if there is no name. Returns as mxlua_run does, unless the tool
 * ends the process with a status of its own. */
int mxlua_run_tool(lua_State *L);
