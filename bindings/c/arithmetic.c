/* Lua's arithmetic and the comparison methods. Unlike the named operators, they broadcast and promote dtypes. */
#include "bindings/c/call.h"
#include "ops/elementwise/elementwise.h"

/* A CANCELLING result may be far smaller than its operands, so rounding those first could leave nothing of it. */
typedef enum kind { PLAIN, CANCELLING, DIVISION, POWER, COMPARISON } kind;

typedef struct operation {
    const char *key;
    kind kind;
    const mx_op *pair, *number_right, *number_left;
} operation;

static const operation operations[] = {
    {"add", CANCELLING, &mx_op_broadcast_add, &mx_op_add_scalar, &mx_op_add_scalar},
    {"sub", CANCELLING, &mx_op_broadcast_sub, &mx_op_sub_scalar, &mx_op_scalar_sub},
    {"mul", PLAIN, &mx_op_broadcast_mul, &mx_op_mul_scalar, &mx_op_mul_scalar},
    {"div", DIVISION, &mx_op_broadcast_div, &mx_op_div_scalar, &mx_op_scalar_div},
    {"mod", CANCELLING, &mx_op_broadcast_mod, &mx_op_mod_scalar, &mx_op_scalar_mod},
    {"pow", POWER, &mx_op_broadcast_power, &mx_op_power_scalar, &mx_op_scalar_power},
    {"maximum", PLAIN, &mx_op_broadcast_maximum, &mx_op_maximum_scalar, &mx_op_maximum_scalar},
    {"minimum", PLAIN, &mx_op_broadcast_minimum, &mx_op_minimum_scalar, &mx_op_minimum_scalar},
    {"eq", COMPARISON, &mx_op_broadcast_equal, &mx_op_equal_scalar, &mx_op_equal_scalar},
    {"ne", COMPARISON, &mx_op_broadcast_not_equal, &mx_op_not_equal_scalar, &mx_op_not_equal_scalar},
    {"gt", COMPARISON, &mx_op_broadcast_greater, &mx_op_greater_scalar, &mx_op_lesser_scalar},
    {"ge", COMPARISON, &mx_op_broadcast_greater_equal, &mx_op_greater_equal_scalar, &mx_op_lesser_equal_scalar},
    {"lt", COMPARISON, &mx_op_broadcast_lesser, &mx_op_lesser_scalar, &mx_op_greater_scalar},
    {"le", COMPARISON, &mx_op_broadcast_lesser_equal, &mx_op_lesser_equal_scalar, &mx_op_greater_equal_scalar},
};

/* MX_DTYPE_UNKNOWN for most symbols, which are then not promoted. */
static mx_dtype dtype_at(lua_State *L, int index) {
    mx_ndarray **slot = mxlua_array_slot(L, index);
    if (slot) return *slot ? (*slot)->dtype : MX_DTYPE_UNKNOWN;
    return mxlua_is_symbol(L, index) ? mxlua_declared_dtype(L, index) : MX_DTYPE_UNKNOWN;
}

/* Integer arrays stay integers for as long as the result is one. */
static mx_dtype dtype_with_number(lua_State *L, kind how, mx_dtype dtype, int number) {
    if (dtype == MX_DTYPE_UNKNOWN || mx_dtype_is_float(dtype)) return dtype;
    int is_whole;
    const int64_t integer = lua_tointegerx(L, number, &is_whole);
    if (how == COMPARISON)
        return !is_whole                           ? (mx_dtype_size(dtype) < 4 ? MX_FLOAT32 : MX_FLOAT64)
               : mxlua_dtype_holds(dtype, integer) ? dtype
                                                   : MX_INT64;
    if (how == DIVISION || !lua_isinteger(L, number) || (how == POWER && (integer < 0 || number == 1)))
        return MX_FLOAT32;
    return !mxlua_dtype_holds(MX_INT32, integer)                   ? MX_INT64
           : mxlua_dtype_holds(dtype, integer) && dtype != MX_BOOL ? dtype
                                                                   : mx_dtype_promote(dtype, MX_INT32);
}

static mx_dtype dtype_of_pair(kind how, mx_dtype a, mx_dtype b) {
    if (a == MX_DTYPE_UNKNOWN || b == MX_DTYPE_UNKNOWN) return MX_DTYPE_UNKNOWN;
    const mx_dtype dtype = mx_dtype_promote(a, b);
    if (how == COMPARISON || mx_dtype_is_float(dtype)) return dtype;
    return how == DIVISION ? MX_FLOAT32 : dtype == MX_BOOL ? MX_INT32 : dtype;
}

/* Whether converting would round some of an integer dtype's values. */
static bool rounds_integers(mx_dtype from, mx_dtype to) {
    return mx_dtype_is_float(to) && !mx_dtype_is_float(from) &&
           mx_dtypes[from].largest_exact > mx_dtypes[to].largest_exact;
}

/* These two give the dtype to compute in: float64 where the result's own would round an integer that matters. */
static mx_dtype working_dtype_with_number(lua_State *L, kind how, mx_dtype dtype, mx_dtype result, int number) {
    if (how == CANCELLING && rounds_integers(dtype, result)) return MX_FLOAT64;
    const bool compares_integer = how == COMPARISON && mx_dtype_is_float(result) && lua_isinteger(L, number);
    return compares_integer && !mxlua_dtype_holds(result, lua_tointeger(L, number)) ? MX_FLOAT64 : result;
}

static mx_dtype working_dtype_of_pair(kind how, mx_dtype a, mx_dtype b, mx_dtype result) {
    return how == COMPARISON && (rounds_integers(a, result) || rounds_integers(b, result)) ? MX_FLOAT64 : result;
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
        const mx_dtype a = dtype_at(L, 1), b = dtype_at(L, 2), result = dtype_of_pair(o->kind, a, b);
        const mx_dtype working = working_dtype_of_pair(o->kind, a, b, result);
        cast_in_place(L, 1, a, working);
        cast_in_place(L, 2, b, working);
        apply(L, o->pair, NULL, 1, 2);
        cast_in_place(L, lua_gettop(L), working, result);
        return 1;
    }
    const int number = left == LUA_TNUMBER ? 1 : 2, operand = 3 - number;
    if (lua_type(L, number) != LUA_TNUMBER || lua_type(L, operand) != LUA_TUSERDATA)
        mxlua_raise(L, "%s: expected two arrays, or an array and a number, got %s and %s", o->key,
                    mxlua_type_name(L, 1), mxlua_type_name(L, 2));
    const mx_dtype dtype = dtype_at(L, operand), result = dtype_with_number(L, o->kind, dtype, number);
    const mx_dtype working = working_dtype_with_number(L, o->kind, dtype, result, number);
    cast_in_place(L, operand, dtype, working);
    /* Should a symbol turn out to hold integers, a result that need not be whole must not be truncated. */
    const bool keeps_dtype = dtype != MX_DTYPE_UNKNOWN || dtype_with_number(L, o->kind, MX_INT64, number) == MX_INT64;
    const mx_scalar_attrs attrs = {lua_isinteger(L, number) ? mx_number_of_integer(lua_tointeger(L, number))
                                                            : mx_number_of_real(lua_tonumber(L, number)),
                                   keeps_dtype};
    const mx_op *op = number == 2 ? o->number_right : o->number_left;
    apply(L, op, &attrs, operand, 1);
    cast_in_place(L, lua_gettop(L), working, result);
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
