/* What the bindings of the tokenizer share. */
#pragma once

#include "bindings/c/arrays/arrays.h"
#include "ndarray/text/vocabulary.h"

/* Borrowed from the string at `index`. */
static inline mx_text mxlua_check_bytes(lua_State *L, int index) {
    mx_text text;
    text.data = luaL_checklstring(L, index, &text.size);
    return text;
}

/* For mx.core: see glue.h. */
void mxlua_open_patterns(lua_State *L);
void mxlua_open_unicode(lua_State *L);
void mxlua_open_vocabulary(lua_State *L);
