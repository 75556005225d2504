/* Lua's arithmetic and the comparison methods. Unlike the named operators, they broadcast and promote dtypes. */
#include <string.h>

#include "bindings/c/calls/call.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/promotion.h"

typedef struct operation {
    const char *key;
    const mx_op *pair, *number_right, *number_left;
} operation;

static const operation operations[] = {
    {"add", &mx_op_broadcast_add, &mx_op_add_scalar, &mx_op_add_scalar},
    {"sub", &mx_op_broadcast_sub, &mx_op_sub_scalar, &mx_op_scalar_sub},
    {"mul", &mx_op_broadcast_mul, &mx_op_mul_scalar, &mx_op_mul_scalar},
    {"div", &mx_op_broadcast_div, &mx_op_div_scalar, &mx_op_scalar_div},
    {"mod", &mx_op_broadcast_mod, &mx_op_mod_scalar, &mx_op_scalar_mod},
    {"pow", &mx_op_broadcast_power, &mx_op_power_scalar, &mx_op_scalar_power},
    {"maximum", &mx_op_broadcast_maximum, &mx_op_maximum_scalar, &mx_op_maximum_scalar},
    {"minimum", &mx_op_broadcast_minimum, &mx_op_minimum_scalar, &mx_op_minimum_scalar},
    {"eq", &mx_op_broadcast_equal, &mx_op_equal_scalar, &mx_op_equal_scalar},
    {"ne", &mx_op_broadcast_not_equal, &mx_op_not_equal_scalar, &mx_op_not_equal_scalar},
    {"gt", &mx_op_broadcast_greater, &mx_op_greater_scalar, &mx_op_lesser_scalar},
    {"ge", &mx_op_broadcast_greater_equal, &mx_op_greater_equal_scalar, &mx_op_lesser_equal_scalar},
    {"lt", &mx_op_broadcast_lesser, &mx_op_lesser_scalar, &mx_op_greater_scalar},
    {"le", &mx_op_broadcast_lesser_equal, &mx_op_lesser_equal_scalar, &mx_op_greater_equal_scalar},
};

/* MX_DTYPE_UNKNOWN for most symbols, which are then not promoted. */
static mx_dtype dtype_at(lua_State *L, int index) {
    mx_ndarray **slot = mxlua_array_slot(L, index);
    if (slot) return *slot ? (*slot)->dtype : MX_DTYPE_UNKNOWN;
    return mxlua_is_symbol(L, index) ? mxlua_declared_dtype(L, index) : MX_DTYPE_UNKNOWN;
}

static void apply(lua_State *L, const mx_op *op, const void *attrs, int first_input, int num_inputs) {
    mxlua_dispatch(
        L, &(mxlua_op_call){op, op->name, attrs, first_input, num_inputs, .given = MX_AT(0), .is_arithmetic = true});
}

static void cast_in_place(lua_State *L, int index, mx_dtype from, mx_dtype to) {
    if (from == to || to == MX_DTYPE_UNKNOWN) return;
    apply(L, &mx_op_cast, &(mx_cast_attrs){to}, index, 1);
    lua_replace(L, index);
}

static int l_operate(lua_State *L) {
    const operation *o = lua_touserdata(L, lua_upvalueindex(1));
    lua_settop(L, 2);
    const int left = lua_type(L, 1), right = lua_type(L, 2);
    if (left == LUA_TUSERDATA && right == LUA_TUSERDATA) {
        const mx_dtype a = dtype_at(L, 1), b = dtype_at(L, 2);
        const mx_promoted dtypes = mx_promote_pair(o->pair, a, b);
        cast_in_place(L, 1, a, dtypes.working);
        cast_in_place(L, 2, b, dtypes.working);
        apply(L, o->pair, NULL, 1, 2);
        cast_in_place(L, lua_gettop(L), dtypes.working, dtypes.result);
        return 1;
    }
    const int number = left == LUA_TNUMBER ? 1 : 2, operand = 3 - number;
    if (lua_type(L, number) != LUA_TNUMBER || lua_type(L, operand) != LUA_TUSERDATA)
        mxlua_raise(L, "%s: expected two arrays, or an array and a number, got %s and %s", o->key,
                    mxlua_type_name(L, 1), mxlua_type_name(L, 2));
    const bool is_integer = lua_isinteger(L, number);
    const mx_literal literal = {is_integer ? mx_number_of_integer(lua_tointeger(L, number))
                                           : mx_number_of_real(lua_tonumber(L, number)),
                                is_integer, .is_left = number == 1};
    const mx_dtype dtype = dtype_at(L, operand);
    const mx_promoted dtypes = mx_promote_with_number(o->pair, dtype, &literal);
    cast_in_place(L, operand, dtype, dtypes.working);
    /* Should a symbol turn out to hold integers, a result that need not be whole must not be truncated. */
    const bool keeps_dtype =
        dtype != MX_DTYPE_UNKNOWN || mx_promote_with_number(o->pair, MX_INT64, &literal).result == MX_INT64;
    mx_scalar_attrs attrs;
    memset(&attrs, 0, sizeof attrs); /* Attributes are compared as bytes. */
    attrs.scalar = literal.value;
    attrs.is_int = keeps_dtype;
    apply(L, literal.is_left ? o->number_left : o->number_right, &attrs, operand, 1);
    cast_in_place(L, lua_gettop(L), dtypes.working, dtypes.result);
    return 1;
}

void mxlua_open_arithmetic(lua_State *L) {
    lua_createtable(L, 0, MX_COUNT(operations));
    for (int i = 0; i < MX_COUNT(operations); i++) {
        lua_pushlightuserdata(L, (void *)&operations[i]);
        lua_pushcclosure(L, l_operate, 1);
        lua_setfield(L, -2, operations[i].key);
    }
    lua_setfield(L, -2, "arithmetic");
}
