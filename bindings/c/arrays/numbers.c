#include "bindings/c/arrays/arrays.h"

#include <math.h>

mx_cell mxlua_to_cell(lua_State *L, int index) {
    if (lua_isinteger(L, index)) return mx_cell_of_integer(lua_tointeger(L, index));
    if (lua_type(L, index) == LUA_TNUMBER) return (mx_cell){.kind = MX_CELL_REAL, .real = lua_tonumber(L, index)};
    return (mx_cell){.kind = MX_CELL_MISSING, .real = NAN};
}

mxlua_number_rule mxlua_check_number_rule(lua_State *L, int first) {
    static const char *const roundings[] = {"fractions", "floats", "numbers", "cast", NULL};
    mxlua_number_rule rule = {.rounding = (mxlua_rounding)luaL_checkoption(L, first + 1, NULL, roundings),
                              .who = luaL_checkstring(L, first + 2)};
    rule.dtype = mxlua_opt_dtype(L, first, MX_FLOAT32, rule.who);
    rule.advice = luaL_optstring(L, first + 3, mx_cell_advice(rule.dtype, !lua_isnoneornil(L, first)));
    return rule;
}

/* Most numbers are small, and go into one of a few dtypes, where every rule gives the same element. */
static bool store_usual(double number, mx_dtype dtype, void *element) {
    if (!(fabs(number) <= 0x1p24)) return false;
    switch (dtype) {
    case MX_FLOAT32: *(float *)element = (float)number; return true;
    case MX_FLOAT64: *(double *)element = number; return true;
    case MX_INT32: return (*(int32_t *)element = (int32_t)number) == number;
    case MX_INT64: return (double)(*(int64_t *)element = (int64_t)number) == number;
    default: return false;
    }
}

void mxlua_store_number(lua_State *L, int index, const mxlua_number_rule *rule, void *element) {
    if (store_usual(lua_tonumber(L, index), rule->dtype, element)) return;
    mx_cell cell = mxlua_to_cell(L, index);
    const bool is_float = cell.kind == MX_CELL_REAL;
    if (rule->rounding == MXLUA_CAST) {
        mx_convert(element, rule->dtype, is_float ? (void *)&cell.real : &cell.integer,
                   is_float ? MX_FLOAT64 : MX_INT64, 1);
        return;
    }
    int is_whole; /* Unlike the digits of a file, a Lua float is exact beyond 2^53. */
    const lua_Integer whole = lua_tointegerx(L, index, &is_whole);
    if (is_whole && !mx_dtype_is_float(rule->dtype)) cell = mx_cell_of_integer(whole);
    const bool may_round = rule->rounding == MXLUA_ROUND_NUMBERS || (rule->rounding == MXLUA_ROUND_FLOATS && is_float);
    if (mx_cell_store(cell, rule->dtype, may_round, element)) return;
    mxlua_raise(L, "%s: %s cannot hold %s%s", rule->who, mx_dtype_name(rule->dtype), luaL_tolstring(L, index, NULL),
                rule->advice);
}

/* check_number(value, dtype, rounding, who, advice): raises if the value is a number that the rule refuses. */
static int l_check_number(lua_State *L) {
    const mxlua_number_rule rule = mxlua_check_number_rule(L, 2);
    _Alignas(8) char element[8];
    if (lua_type(L, 1) == LUA_TNUMBER) mxlua_store_number(L, 1, &rule, element);
    return 0;
}

void mxlua_open_numbers(lua_State *L) {
    static const luaL_Reg functions[] = {{"check_number", l_check_number}, {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
