#include <stdarg.h>
#include <string.h>

#include "bindings/c/base/glue.h"

bool mxlua_find_caller(lua_State *L, lua_Debug *frame) {
    for (int level = 1; lua_getstack(L, level, frame) && lua_getinfo(L, "Sl", frame); level++)
        if (frame->currentline > 0 && strncmp(frame->source, "@mx/", strlen("@mx/")) != 0) return true;
    return false;
}

/* Raises the string on top of the stack. */
static _Noreturn void raise_at_caller(lua_State *L) {
    lua_Debug frame;
    if (mxlua_find_caller(L, &frame))
        lua_pushfstring(L, "%s:%d: ", frame.short_src, frame.currentline);
    else
        lua_pushliteral(L, "");
    lua_insert(L, -2);
    lua_concat(L, 2);
    lua_error(L);
    __builtin_unreachable();
}

void mxlua_raise(lua_State *L, const char *format, ...) {
    luaL_checkstack(L, 4, NULL);
    va_list arguments;
    va_start(arguments, format);
    lua_pushvfstring(L, format, arguments);
    va_end(arguments);
    raise_at_caller(L);
}

void mxlua_raise_last_error(lua_State *L, const char *prefix) {
    if (prefix) mx_error_prepend("%s: ", prefix);
    mxlua_raise(L, "%s", mx_last_error());
}

const char *mxlua_type_name(lua_State *L, int index) {
    return luaL_getmetafield(L, index, "__name") == LUA_TSTRING ? lua_tostring(L, -1) : luaL_typename(L, index);
}

/* An error object that can describe itself is trusted to say all that matters. */
int mxlua_add_traceback(lua_State *L) {
    if (lua_isstring(L, 1))
        luaL_traceback(L, L, lua_tostring(L, 1), 1);
    else if (!luaL_callmeta(L, 1, "__tostring") || lua_type(L, -1) != LUA_TSTRING)
        luaL_traceback(L, L, lua_pushfstring(L, "(error object is a %s value)", luaL_typename(L, 1)), 1);
    return 1;
}

/* raise(message) */
static int l_raise(lua_State *L) { mxlua_raise(L, "%s", luaL_checkstring(L, 1)); }

/* suggest(name, names): the nearest of the names, or nil. */
static int l_suggest(lua_State *L) {
    mx_suggestion suggestion = {.wrong = luaL_checkstring(L, 1)};
    luaL_checktype(L, 2, LUA_TTABLE);
    for (lua_Integer i = 1; lua_rawgeti(L, 2, i) == LUA_TSTRING; i++, lua_pop(L, 1))
        mx_suggestion_offer(&suggestion, lua_tostring(L, -1));
    lua_pushstring(L, suggestion.nearest);
    return 1;
}

void mxlua_open_errors(lua_State *L) {
    static const luaL_Reg functions[] = {{"raise", l_raise}, {"suggest", l_suggest}, {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
