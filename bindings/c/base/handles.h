/* Handles: Lua values that own one of the runtime's objects, other than an array.
 *
 * Lua code can run in the midst of a C function, as a finalizer at any allocation or as a callback, and it may try to
 * free or change what the function is using. Even the handle's own finalizer may run, if another finalizer has brought
 * it back to life. So a function holds the handles among its arguments until it returns or raises. */
#pragma once

#include "bindings/c/base/glue.h"

/* Like luaL_setfuncs, for functions that hold their arguments. Handles inside a list are not held. */
void mxlua_set_holding_functions(lua_State *L, const luaL_Reg *functions);

/* Pushes a function that does the same. */
void mxlua_push_holding(lua_State *L, lua_CFunction function);

/* The object of the handle at `index`, which must not have been freed. */
void *mxlua_check_handle(lua_State *L, int index, const char *type);

/* For __gc and __close: empties the handle at index 1, and gives the object to free. If the handle is held, this gives
 * NULL and leaves it to a later collection. */
void *mxlua_take_to_free(lua_State *L, const char *type);

/* For a function that holds the handle at index 1 and will change its object: raises if another call holds it too. */
void mxlua_check_unshared(lua_State *L);
