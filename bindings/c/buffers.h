/* Bytes that the runtime makes, and that a Lua value owns until they have become a string. */
#pragma once

#include "bindings/c/glue.h"
#include "ndarray/io/buffer.h"

/* Pushes a run of bytes that is still empty. The Lua value frees whatever is put there. */
mx_buffer *mxlua_new_buffer(lua_State *L);

/* Pushes such bytes as a string, and frees them. */
void mxlua_push_buffer(lua_State *L, mx_buffer *bytes);
