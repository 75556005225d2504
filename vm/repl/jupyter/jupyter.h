/* What the Jupyter kernel's Lua needs of C. Each function adds to vm.repl.host, which is on top of the stack. */
#pragma once

#include <lua.h>

void mxlua_open_relay_process(lua_State *L);
void mxlua_open_zeromq(lua_State *L);
