/* An array's fields, and the few methods that are not operators. mx/nd/methods.lua builds the rest on these. */
#include "bindings/c/arrays/arrays.h"
#include "autograd/tape/tape.h"
#include "autograd/trace/trace.h"
#include "ndarray/core/sparse.h"

static int l_free(lua_State *L) {
    mx_ndarray **slot = mxlua_array_slot(L, 1);
    if (!slot) mxlua_raise(L, "free: expected an array, got %s", mxlua_type_name(L, 1));
    mx_ndarray_release(*slot);
    *slot = NULL;
    return 0;
}

static int l_same(lua_State *L) {
    mx_ndarray **a = mxlua_array_slot(L, 1), **b = mxlua_array_slot(L, 2);
    lua_pushboolean(L, a && b && *a && *a == *b);
    return 1;
}

static int l_length(lua_State *L) {
    const mx_ndarray *array = mxlua_check_operand(L, 1, "#");
    if (array->shape.rank == 0) mxlua_raise(L, "#: an array of no dimensions has no length");
    lua_pushinteger(L, array->shape.dims[0]);
    return 1;
}

typedef enum field { SHAPE = 1, DTYPE, CTX, STYPE, SIZE, NDIM, GRAD } field;
static const char *const field_names[] = {NULL, "shape", "dtype", "ctx", "stype", "size", "ndim", "grad"};

static void push_field(lua_State *L, field which) {
    const mx_ndarray *array = mxlua_check_operand(L, 1, field_names[which]);
    switch (which) {
    case SHAPE: mxlua_push_shape(L, &array->shape); break;
    case DTYPE: lua_pushstring(L, mx_dtype_name(array->dtype)); break;
    case CTX: mxlua_push_context(L, array->ctx); break;
    case STYPE: lua_pushstring(L, mx_stype_name(mx_array_layout(array))); break;
    case SIZE: lua_pushinteger(L, mx_ndarray_size(array)); break;
    case NDIM: lua_pushinteger(L, array->shape.rank); break;
    case GRAD: mxlua_push_array(L, mx_tape_grad(array)); break;
    }
}

/* An index past the end is an error, except to the iterator of ipairs, which knows no other way to stop. */
static bool ends_ipairs(lua_State *L, int iterator) {
    if (!lua_isinteger(L, 2)) return false;
    const mx_shape *shape = &mxlua_check_operand(L, 1, "index")->shape;
    if (shape->rank == 0 || lua_tointeger(L, 2) <= shape->dims[0]) return false;
    lua_Debug caller;
    return lua_getstack(L, 1, &caller) && lua_getinfo(L, "f", &caller) && lua_rawequal(L, -1, iterator);
}

/* The upvalues are the methods, the numbers of the fields by name, a function for other keys, and that iterator. */
static int l_index(lua_State *L) {
    lua_settop(L, 2);
    lua_pushvalue(L, 2);
    if (lua_rawget(L, lua_upvalueindex(1)) != LUA_TNIL) return 1;
    lua_pushvalue(L, 2);
    if (lua_rawget(L, lua_upvalueindex(2)) != LUA_TNIL) {
        push_field(L, (field)lua_tointeger(L, -1));
        return 1;
    }
    if (ends_ipairs(L, lua_upvalueindex(4))) return 0;
    lua_pushvalue(L, lua_upvalueindex(3));
    lua_insert(L, 1);
    lua_settop(L, 3);
    lua_call(L, 2, 1);
    return 1;
}

/* array_indexer(methods, fallback, ipairs_iterator): an __index function. */
static int l_array_indexer(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    lua_settop(L, 3);
    lua_newtable(L);
    for (int which = SHAPE; which < MX_COUNT(field_names); which++) {
        lua_pushinteger(L, which);
        lua_setfield(L, -2, field_names[which]);
    }
    lua_insert(L, 2);
    lua_pushcclosure(L, l_index, 4);
    return 1;
}

static int l_is_array(lua_State *L) {
    lua_pushboolean(L, mxlua_array_slot(L, 1) != NULL);
    return 1;
}

static int l_has_values(lua_State *L) {
    const mx_interceptor *interceptor = mx_current_interceptor();
    if (interceptor && interceptor->settle) mxlua_settle(L, 0, false, "array");
    lua_pushboolean(L, mx_settle(mxlua_check_operand(L, 1, "array"), false) == MX_OK);
    return 1;
}

static int l_is_stand_in(lua_State *L) {
    lua_pushboolean(L, mx_array_is_stand_in(mxlua_check_operand(L, 1, "array")));
    return 1;
}

static int l_is_freed(lua_State *L) {
    mx_ndarray **slot = mxlua_array_slot(L, 1);
    lua_pushboolean(L, slot && !*slot);
    return 1;
}

static mx_ndarray *push_new(lua_State *L, const mx_shape *shape, mx_dtype dtype, mx_context ctx, mx_layout stype,
                            const char *who) {
    mxlua_pace_collector(L);
    mx_ndarray **slot = mxlua_new_array(L);
    mx_status status = mx_array_new_as(shape, dtype, ctx, stype, slot);
    if (mxlua_collect_for_retry(L, status)) status = mx_array_new_as(shape, dtype, ctx, stype, slot);
    if (status != MX_OK) mxlua_raise_last_error(L, who);
    return *slot;
}

mx_ndarray *mxlua_push_empty(lua_State *L, const mx_shape *shape, mx_dtype dtype, mx_context ctx, const char *who) {
    return push_new(L, shape, dtype, ctx, MX_PLAIN, who);
}

/* empty(who, shape, dtype, ctx, stype): a sparse one is zeros. */
static int l_empty(lua_State *L) {
    const char *who = luaL_checkstring(L, 1);
    const mx_shape shape = mxlua_check_shape(L, 2, who);
    const mx_dtype dtype = mxlua_opt_dtype(L, 3, MX_FLOAT32, who);
    const mx_context ctx = mxlua_opt_context(L, 4, who);
    const mx_layout stype = mxlua_opt_stype(L, 5, who);
    if (!mx_current_interceptor())
        push_new(L, &shape, dtype, ctx, stype, who);
    else if (mx_invoke_empty(&shape, dtype, ctx, stype, mxlua_new_array(L)) != MX_OK)
        mxlua_raise_last_error(L, who);
    return 1;
}

/* view(array, first, shape): the elements from the 0-based `first` on, with no history. */
static int l_view(lua_State *L) {
    const lua_Integer first = luaL_checkinteger(L, 2);
    const mx_shape shape = mxlua_check_shape(L, 3, "view");
    mx_ndarray **slot = mxlua_new_array(L);
    mx_ndarray *array = mxlua_check_operand(L, 1, "view");
    mxlua_check(L, mx_array_view(array, first, &shape, slot));
    if (mx_trace_current()) mxlua_check(L, mx_trace_inherit_detached(mx_trace_current(), array, *slot));
    return 1;
}

static int l_detach(lua_State *L) {
    mx_ndarray **slot = mxlua_new_array(L);
    mx_ndarray *array = mxlua_check_operand(L, 1, "detach");
    mxlua_check(L, mx_array_view(array, 0, &array->shape, slot));
    if (mx_trace_current()) mxlua_check(L, mx_trace_detach(mx_trace_current(), *slot));
    return 1;
}

/* as_selection(copy): marks a new array as one that only looks like a view, so that it cannot be written. */
static int l_as_selection(lua_State *L) {
    const mx_ndarray *copy = mxlua_check_operand(L, 1, "index");
    copy->storage->is_selection = mx_ndarray_size(copy) > 0;
    lua_settop(L, 1);
    return 1;
}

/* to_channels_last(array): a copy that is stored channels-last, for specs of what users must never notice. */
static int l_to_channels_last(lua_State *L) {
    mx_ndarray **slot = mxlua_new_array(L);
    const mx_ndarray *array = mxlua_check_array(L, 1, "to_channels_last");
    mxlua_check(L, mx_array_new(&array->shape, array->dtype, array->ctx, slot));
    if (mx_layout_matters(&array->shape)) (*slot)->storage->layout = MX_CHANNELS_LAST;
    mxlua_check(L, mx_array_assign(*slot, array));
    return 1;
}

void mxlua_open_arrays(lua_State *L) {
    static const luaL_Reg metamethods[] = {
        {"__gc", l_free}, {"__close", l_free}, {"__eq", l_same}, {"__len", l_length}, {NULL, NULL}};
    static const luaL_Reg functions[] = {
        {"array_indexer", l_array_indexer},
        {"is_array", l_is_array},
        {"is_freed", l_is_freed},
        {"has_values", l_has_values},
        {"is_stand_in", l_is_stand_in},
        {"free", l_free},
        {"empty", l_empty},
        {"view", l_view},
        {"detach", l_detach},
        {"as_selection", l_as_selection},
        {"to_channels_last", l_to_channels_last},
        {NULL, NULL},
    };
    luaL_setfuncs(L, functions, 0);
    lua_getfield(L, -1, "array_metatable");
    luaL_setfuncs(L, metamethods, 0);
    lua_pop(L, 1);
}
