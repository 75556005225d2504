/* The functions of Lua's table library that could run for any length of time, in versions that poll the VM. A range, or
 * the length of a table with gaps, can be far greater than anything in memory. */
#include "vm/embed/vm.h"

enum { LIST = 1 };
enum { READ = 1, WRITTEN = 2, MEASURED = 4 };

/* Any value will do that has the metamethods for its uses. */
static void check_list(lua_State *L, int index, int uses) {
    static const char *const metamethods[] = {"__index", "__newindex", "__len"};
    if (lua_istable(L, index)) return;
    for (int i = 0; i < MX_COUNT(metamethods); i++) {
        if (!(uses >> i & 1)) continue;
        if (luaL_getmetafield(L, index, metamethods[i]) == LUA_TNIL) luaL_checktype(L, index, LUA_TTABLE);
        lua_pop(L, 1);
    }
}

static lua_Integer check_length(lua_State *L) {
    check_list(L, LIST, READ | WRITTEN | MEASURED);
    return luaL_len(L, LIST);
}

/* Copies `count` items from the list to the one at `target`. Both places move by `step` after each. */
static void copy(lua_State *L, lua_Integer from, int target, lua_Integer to, lua_Unsigned count, int step) {
    enum { WORK_PER_ITEM = 16 };
    for (size_t work = 0; count > 0; count--, from += step, to += step) {
        lua_geti(L, LIST, from);
        lua_seti(L, target, to);
        mxlua_spend(L, &work, WORK_PER_ITEM);
    }
}

static int l_insert(lua_State *L) {
    const lua_Integer end = check_length(L) + 1;
    const int count = lua_gettop(L);
    if (count != 2 && count != 3) return luaL_error(L, "wrong number of arguments to 'insert'");
    const lua_Integer place = count == 3 ? luaL_checkinteger(L, 2) : end;
    luaL_argcheck(L, count == 2 || (lua_Unsigned)place - 1 < (lua_Unsigned)end, 2, "position out of bounds");
    if (place < end) copy(L, end - 1, LIST, end, (lua_Unsigned)(end - place), -1);
    lua_seti(L, LIST, place);
    return 0;
}

static int l_remove(lua_State *L) {
    const lua_Integer last = check_length(L), place = luaL_optinteger(L, 2, last);
    luaL_argcheck(L, place == last || (lua_Unsigned)place - 1 <= (lua_Unsigned)last, 2, "position out of bounds");
    lua_geti(L, LIST, place);
    if (place < last) copy(L, place + 1, LIST, place, (lua_Unsigned)(last - place), 1);
    lua_pushnil(L);
    lua_seti(L, LIST, place < last ? last : place);
    return 1;
}

static int l_move(lua_State *L) {
    enum { FIRST = 2, LAST, TO, OTHER };
    const lua_Integer first = luaL_checkinteger(L, FIRST), last = luaL_checkinteger(L, LAST);
    const lua_Integer to = luaL_checkinteger(L, TO);
    const int target = lua_isnoneornil(L, OTHER) ? LIST : OTHER;
    check_list(L, LIST, READ);
    check_list(L, target, WRITTEN);
    if (first <= last) {
        const lua_Unsigned distance = (lua_Unsigned)last - (lua_Unsigned)first;
        luaL_argcheck(L, distance < LUA_MAXINTEGER, LAST, "too many elements to move");
        luaL_argcheck(L, to <= LUA_MAXINTEGER - (lua_Integer)distance, TO, "destination wrap around");
        if (to > first && to <= last && (target == LIST || lua_compare(L, LIST, target, LUA_OPEQ)))
            copy(L, last, target, to + (lua_Integer)distance, distance + 1, -1);
        else
            copy(L, first, target, to, distance + 1, 1);
    }
    lua_pushvalue(L, target);
    return 1;
}

static size_t bytes_at(lua_State *L, int index) { return lua_type(L, index) == LUA_TSTRING ? lua_rawlen(L, index) : 0; }

/* Orders two items by the upvalue, or if that is nil by `<`. The hook lets some thousands of calls from C to C go by
 * before it raises a stop, which is too many if each reads a long string. */
static int precedes(lua_State *L) {
    mxlua_spend(L, &(size_t){0}, bytes_at(L, 1) + bytes_at(L, 2));
    if (lua_isnil(L, lua_upvalueindex(1))) {
        lua_pushboolean(L, lua_compare(L, 1, 2, LUA_OPLT));
    } else {
        lua_pushvalue(L, lua_upvalueindex(1));
        lua_insert(L, 1);
        lua_call(L, 2, 1);
    }
    return 1;
}

/* Lua's own sort, the upvalue, is always given a function, because the hook polls at each call. */
static int l_sort(lua_State *L) {
    enum { ORDER = 2 };
    if (lua_gettop(L) >= LIST && (lua_isnoneornil(L, ORDER) || lua_iscfunction(L, ORDER))) {
        lua_settop(L, ORDER);
        lua_pushcclosure(L, precedes, 1);
    }
    return lua_tocfunction(L, lua_upvalueindex(1))(L);
}

void mxlua_guard_tables(lua_State *L) {
    static const luaL_Reg functions[] = {{"insert", l_insert}, {"remove", l_remove}, {"move", l_move}, {NULL, NULL}};
    lua_getglobal(L, "table");
    luaL_setfuncs(L, functions, 0);
    lua_getfield(L, -1, "sort");
    lua_pushcclosure(L, l_sort, 1);
    lua_setfield(L, -2, "sort");
    lua_pop(L, 1);
}
