/* Files that are being written, as Lua values. */
#pragma once

#include "bindings/c/glue.h"
#include "ndarray/io/writer.h"

/* Pushes a value that discards the writer in its slot, unless that is committed first. */
mx_writer **mxlua_new_writer(lua_State *L);

void mxlua_open_writers(lua_State *L);
