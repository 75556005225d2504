/* The ways into the module. */
#pragma once

#include <lua.h>
#include <stddef.h>

#include "mx/status.h"

/* What `require "mx"` calls. */
MX_API int luaopen_mx(lua_State *L);

/* Pushes the table of native functions that the Lua library is built on: the private module "mx.core". */
int mxlua_open_core(lua_State *L);

/* The Lua library, compiled in as text by cmake/EmbedLua.cmake. */

typedef struct mxlua_source {
    const char *module;     /* "mx.nn.block" */
    const char *chunk_name; /* "@mx/nn/block.lua" */
    const char *text;
    size_t length;
} mxlua_source;

extern const mxlua_source mxlua_sources[]; /* Ends with a NULL module. */
