/* What mx.hub needs from the system and its libraries. */
#pragma once

#include "bindings/c/arrays/arrays.h"
#include "bindings/c/base/handles.h"

/* For mx.core: see glue.h. */
void mxlua_open_cache(lua_State *L);
void mxlua_open_digests(lua_State *L);
void mxlua_open_http(lua_State *L);
