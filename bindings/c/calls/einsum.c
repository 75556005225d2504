/* The order of an einsum's products, so that Lua can call them one by one and the tape keeps what lies between. */
#include "bindings/c/calls/call.h"
#include "ops/product/contraction.h"

/* einsum_order(subscripts, shapes): a list of {left, right, subscripts}. The numbers count from 1, through the operands
 * and then the products. */
static int l_einsum_order(lua_State *L) {
    const char *subscripts = mxlua_check_text(L, 1, "einsum", "subscripts");
    const int count = mxlua_check_length(L, 2);
    mx_shape *shapes = mxlua_new_room(L, (size_t)count, sizeof *shapes);
    luaL_argcheck(L, count > 0, 2, "expected a shape");
    for (int i = 0; i < count; i++) {
        lua_geti(L, 2, i + 1);
        shapes[i] = mxlua_check_shape(L, lua_gettop(L), "einsum");
        lua_pop(L, 1);
    }
    mx_contraction c;
    mx_pairing pairings[MX_MAX_FACTORS];
    mxlua_check(L, mx_contraction_parse(&c, subscripts, shapes, count));
    mxlua_check(L, mx_contraction_measure(&c, shapes));
    mxlua_check(L, mx_contraction_order(&c, pairings));
    lua_createtable(L, count - 1, 0);
    for (int i = 0; i < count - 1; i++) {
        const int arrays[] = {pairings[i].left, pairings[i].right};
        mx_term terms[2];
        lua_createtable(L, 3, 0);
        for (int side = 0; side < 2; side++) {
            terms[side] = arrays[side] < count ? c.factors[arrays[side]] : pairings[arrays[side] - count].result;
            lua_pushinteger(L, arrays[side] + 1);
            lua_rawseti(L, -2, side + 1);
        }
        char text[3 * (MX_MAX_RANK + 2)];
        mx_format_subscripts(terms, 2, &pairings[i].result, text);
        lua_pushstring(L, text);
        lua_rawseti(L, -2, 3);
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
}

void mxlua_open_einsum(lua_State *L) {
    lua_pushcfunction(L, l_einsum_order);
    lua_setfield(L, -2, "einsum_order");
}
