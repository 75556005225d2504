#include "bindings/c/base/handles.h"

#include <string.h>

enum { MOST_HELD = 12 }; /* No function takes a handle further along. */

static const char seal;

typedef struct handle {
    void *object; /* First, since the rest of the binding sees only this slot. */
    const void *seal;
    int holders;
} handle;

void *mxlua_new_slot(lua_State *L, const char *metatable) {
    handle *h = lua_newuserdatauv(L, sizeof *h, 0);
    *h = (handle){.seal = &seal};
    luaL_setmetatable(L, metatable);
    return h;
}

static handle *handle_at(lua_State *L, int index) {
    handle *h = lua_touserdata(L, index);
    return h && lua_rawlen(L, index) == sizeof *h && h->seal == &seal ? h : NULL;
}

/* Copies of the handles lie under the call, which may drop its own. */
static int call_holding(lua_State *L) {
    const int num_arguments = lua_gettop(L);
    handle *held[MOST_HELD];
    int count = 0;
    for (int i = 1; i <= num_arguments && i <= MOST_HELD; i++) {
        if (!(held[count] = handle_at(L, i))) continue;
        held[count++]->holders++;
        lua_pushvalue(L, i);
    }
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_rotate(L, 1, count + 1);
    const int outcome = lua_pcall(L, num_arguments, LUA_MULTRET, 0);
    for (int i = 0; i < count; i++) held[i]->holders--;
    return outcome == LUA_OK ? lua_gettop(L) - count : lua_error(L);
}

void mxlua_push_holding(lua_State *L, lua_CFunction function) {
    lua_pushcfunction(L, function);
    lua_pushcclosure(L, call_holding, 1);
}

void mxlua_set_holding_functions(lua_State *L, const luaL_Reg *functions) {
    for (; functions->name; functions++) {
        mxlua_push_holding(L, functions->func);
        lua_setfield(L, -2, functions->name);
    }
}

void mxlua_new_handle_type(lua_State *L, const char *name, const luaL_Reg *methods) {
    luaL_newmetatable(L, name);
    luaL_getsubtable(L, -1, "__index");
    for (; methods->name; methods++) {
        const bool is_metamethod = strncmp(methods->name, "__", 2) == 0;
        if (is_metamethod)
            lua_pushcfunction(L, methods->func);
        else
            mxlua_push_holding(L, methods->func);
        lua_setfield(L, is_metamethod ? -3 : -2, methods->name);
    }
    lua_pop(L, 2);
}

void *mxlua_take_to_free(lua_State *L, const char *type) {
    handle *h = luaL_checkudata(L, 1, type);
    if (h->holders) {
        lua_getmetatable(L, 1);
        lua_setmetatable(L, 1); /* Which marks it to be finalized again. */
        return NULL;
    }
    void *object = h->object;
    h->object = NULL;
    return object;
}

void mxlua_check_unshared(lua_State *L) {
    const handle *h = handle_at(L, 1);
    if (h && h->holders > 1)
        mxlua_raise(L, "%s: it cannot change while another call is using it", mxlua_type_name(L, 1));
}

void *mxlua_check_handle(lua_State *L, int index, const char *type) {
    void *object = *(void **)luaL_checkudata(L, index, type);
    luaL_argcheck(L, object, index, "it has been freed");
    return object;
}
