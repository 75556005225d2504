#pragma once

#include <lua.h>

/* Like those of glue.h, these add functions to mx.core. */
void mxlua_open_datasets(lua_State *L);
void mxlua_open_records(lua_State *L);
