#include "bindings/c/numbers.h"

#include <math.h>

mx_cell mxlua_to_cell(lua_State *L, int index) {
    if (lua_isinteger(L, index)) return mx_cell_of_integer(lua_tointeger(L, index));
    if (lua_type(L, index) == LUA_TNUMBER) return (mx_cell){.kind = MX_CELL_REAL, .real = lua_tonumber(L, index)};
    return (mx_cell){.kind = MX_CELL_MISSING, .real = NAN};
}

typedef struct target {
    mx_dtype dtype;
    bool is_requested;
    double safe_integer, safe_real; /* Smaller magnitudes are sure to fit, which spares most numbers a trial. */
} target;

static bool fits(lua_State *L, const target *to) {
    const double magnitude = fabs(lua_tonumber(L, -1));
    if (magnitude < to->safe_real || (magnitude < to->safe_integer && lua_isinteger(L, -1))) return true;
    _Alignas(8) char element[8];
    return mx_cell_store(mxlua_to_cell(L, -1), to->dtype, to->is_requested, element);
}

/* Searches the value on top of the stack, and leaves on top the first number in it that does not fit. */
static bool find_misfit(lua_State *L, const target *to, int type, int depth) { // NOLINT(misc-no-recursion)
    if (type == LUA_TNUMBER) return !fits(L, to);
    const lua_Integer length = type == LUA_TTABLE && depth < MX_MAX_RANK ? (lua_Integer)lua_rawlen(L, -1) : 0;
    for (lua_Integer i = 1; i <= length; i++, lua_pop(L, 1))
        if (find_misfit(L, to, lua_rawgeti(L, -1, i), depth + 1)) return true;
    return false;
}

/* find_misfit(who, a number or nested lists, dtype or nil): the first number that mx_cell_store refuses, and the advice
 * for it; or nothing. */
static int l_find_misfit(lua_State *L) {
    target to = {.dtype = mxlua_opt_dtype(L, 3, MX_FLOAT32, luaL_checkstring(L, 1))};
    to.is_requested = !lua_isnoneornil(L, 3);
    to.safe_integer = mx_dtype_size(to.dtype) >= 4 ? 0x1p24 : 0;
    to.safe_real = mx_dtype_is_float(to.dtype) ? to.safe_integer : 0;
    luaL_checkstack(L, MX_MAX_RANK + LUA_MINSTACK, NULL);
    lua_pushvalue(L, 2);
    if (!find_misfit(L, &to, lua_type(L, 2), 0)) return 0;
    lua_pushstring(L, mx_cell_advice(to.dtype, to.is_requested));
    return 2;
}

void mxlua_open_numbers(lua_State *L) {
    static const luaL_Reg functions[] = {{"find_misfit", l_find_misfit}, {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
