/* Runs a Lua function under vmap. mx/transforms/vmap.lua is the interface. */
#include "autograd/vmap/vmap.h"
#include "bindings/c/calls/call.h"
#include "ops/core/axes.h"

/* Pushes a list of the members of the arrays in a list. */
static void push_members(lua_State *L, const mx_vmap *vmap, int list) {
    const int count = mxlua_check_length(L, list);
    mxlua_push_array_slots(L, count);
    for (int i = 1; i <= count; i++, lua_pop(L, 2)) {
        lua_rawgeti(L, -1, i);
        lua_rawgeti(L, list, i);
        mx_ndarray *batch = mxlua_check_operand(L, -1, "vmap");
        luaL_argcheck(L, batch->shape.rank && batch->shape.dims[0] == vmap->size, list, "the batches differ in size");
        const mx_shape shape = mx_shape_without(&batch->shape, 0);
        if (mx_vmap_enter(vmap, batch, &shape, lua_touserdata(L, -2)) != MX_OK) mxlua_raise_last_error(L, "vmap");
    }
}

/* Pushes a list of the batches of the arrays in a list, whose vmap has closed. */
static void push_batches(lua_State *L, const mx_vmap *vmap, int list) {
    const int count = mxlua_check_length(L, list);
    mxlua_push_array_slots(L, count);
    for (int i = 1; i <= count; i++, lua_pop(L, 2)) {
        lua_rawgeti(L, -1, i);
        lua_rawgeti(L, list, i);
        mx_ndarray **slot = mxlua_array_slot(L, -1);
        mx_ndarray *array = slot && mx_vmap_has_member(vmap, *slot) ? *slot : mxlua_check_operand(L, -1, "vmap");
        mx_shape shape = array->shape;
        if (mx_shape_insert(&shape, 0, vmap->size) != MX_OK || mx_shape_check_size(&shape) != MX_OK ||
            mx_vmap_leave(vmap, array, &shape, lua_touserdata(L, -2)) != MX_OK)
            mxlua_raise_last_error(L, "vmap");
    }
}

/* vmap(size, batches, fn): calls fn with a list of the members along axis 0 of the batches, and gives the batches of
 * the list that it returns. It cannot yield. */
static int l_vmap(lua_State *L) {
    enum { SIZE = 1, BATCHES, FUNCTION, RESULTS = FUNCTION };
    mx_vmap vmap = mx_vmap_make(luaL_checkinteger(L, SIZE), mxlua_mode_of(L).is_recording);
    luaL_argcheck(L, vmap.size >= 0 && vmap.size < MX_MAX_ELEMENTS, SIZE, "out of range");
    lua_settop(L, FUNCTION);
    push_members(L, &vmap, BATCHES);
    mx_vmap_open(&vmap);
    const int outcome = lua_pcall(L, 1, 1, 0);
    mx_vmap_close(&vmap);
    if (outcome != LUA_OK) return lua_error(L);
    push_batches(L, &vmap, RESULTS);
    return 1;
}

/* is_in_vmap(): whether a vmap is open. */
static int l_is_in_vmap(lua_State *L) {
    lua_pushboolean(L, mx_current_batcher() != NULL);
    return 1;
}

/* is_member(array): whether it differs between the members of the innermost vmap. */
static int l_is_member(lua_State *L) {
    const mx_vmap *vmap = (const mx_vmap *)mx_current_batcher();
    lua_pushboolean(L, vmap && mx_vmap_has_member(vmap, mxlua_check_operand(L, 1, "vmap")));
    return 1;
}

/* take_looped(): the latest operator that vmap has called member by member since this was last asked, or nil. */
static int l_take_looped(lua_State *L) {
    lua_pushstring(L, mx_vmap_take_looped());
    return 1;
}

void mxlua_open_vmap(lua_State *L) {
    static const luaL_Reg functions[] = {{"vmap", l_vmap},
                                         {"is_in_vmap", l_is_in_vmap},
                                         {"is_member", l_is_member},
                                         {"take_looped", l_take_looped},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
