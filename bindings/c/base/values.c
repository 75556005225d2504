/* Arrays, contexts, dtypes and shapes on their way between C and Lua. */
#include <string.h>

#include "autograd/vmap/vmap.h"
#include "bindings/c/base/glue.h"
#include "ndarray/core/sparse.h"
#include "ops/core/invoke.h"

#define CONTEXT "mx.Context"
#define SHAPE "mx.Shape"

/* Registry keys. An address is found faster than a name. */
static const char array_metatable, interned_contexts;

void *mxlua_new_room(lua_State *L, size_t count, size_t size) {
    if (count > PTRDIFF_MAX / size) mxlua_raise(L, "out of memory");
    return memset(lua_newuserdatauv(L, count * size, 0), 0, count * size);
}

const char *mxlua_check_text(lua_State *L, int index, const char *who, const char *what) {
    if (lua_type(L, index) != LUA_TSTRING)
        mxlua_raise(L, "%s: expected a %s, got %s", who, what, mxlua_type_name(L, index));
    const char *text = lua_tostring(L, index);
    if (strlen(text) != lua_rawlen(L, index))
        mxlua_raise(L, "%s: the %s holds a zero byte after '%s'", who, what, text);
    return text;
}

const char *mxlua_check_path(lua_State *L, int index, const char *who, mxlua_access access) {
    const char *path = mxlua_check_text(L, index, who, "path");
    if (lua_getfield(L, LUA_REGISTRYINDEX, MXLUA_PATH_GUARD) == LUA_TNIL) {
        lua_pop(L, 1);
        return path;
    }
    lua_pushstring(L, path);
    lua_pushboolean(L, access == MXLUA_WRITE);
    lua_call(L, 2, 0);
    return path;
}

void mxlua_register_weak_table(lua_State *L, const void *key) {
    lua_newtable(L);
    lua_newtable(L);
    mxlua_set_text(L, "__mode", "k");
    lua_setmetatable(L, -2);
    lua_rawsetp(L, LUA_REGISTRYINDEX, key);
}

/* An array is known by its seal, which takes a third of the calls that comparing metatables would. */
typedef struct array_value {
    mx_ndarray *array;
    const void *seal;
} array_value;

mx_ndarray **mxlua_new_array(lua_State *L) {
    array_value *value = lua_newuserdatauv(L, sizeof *value, 0);
    *value = (array_value){NULL, &array_metatable};
    lua_rawgetp(L, LUA_REGISTRYINDEX, &array_metatable);
    lua_setmetatable(L, -2);
    return &value->array;
}

static int push_empty_slot(lua_State *L) {
    mxlua_new_array(L);
    return 1;
}

void mxlua_push_array(lua_State *L, mx_ndarray *array) {
    if (!array) {
        lua_pushnil(L);
        return;
    }
    /* Retained first, since making the value may run a finalizer that frees the array's owner. */
    mx_ndarray_retain(array);
    lua_pushcfunction(L, push_empty_slot);
    if (lua_pcall(L, 0, 1, 0) != LUA_OK) {
        mx_ndarray_release(array);
        lua_error(L);
    }
    *(mx_ndarray **)lua_touserdata(L, -1) = array;
}

void mxlua_push_array_slots(lua_State *L, int count) {
    lua_createtable(L, count, 0);
    for (int i = 1; i <= count; i++) {
        mxlua_new_array(L);
        lua_rawseti(L, -2, i);
    }
}

void mxlua_fill_array_slots(lua_State *L, mx_ndarray *const *arrays, int count) {
    for (int i = 0; i < count; i++, lua_pop(L, 1)) {
        lua_rawgeti(L, -1, i + 1);
        *(mx_ndarray **)lua_touserdata(L, -1) = arrays[i];
    }
}

mx_ndarray **mxlua_array_slot(lua_State *L, int index) {
    array_value *value = lua_touserdata(L, index);
    return value && lua_rawlen(L, index) == sizeof *value && value->seal == &array_metatable ? &value->array : NULL;
}

mx_ndarray *mxlua_check_operand(lua_State *L, int index, const char *who) {
    mx_ndarray **slot = mxlua_array_slot(L, index);
    if (!slot) mxlua_raise(L, "%s: expected an array, got %s", who, mxlua_type_name(L, index));
    if (!*slot) mxlua_raise(L, "%s: this array has been freed", who);
    if (mx_array_is_batched(*slot) && mx_vmap_check_open(*slot) != MX_OK) mxlua_raise_last_error(L, who);
    return *slot;
}

void mxlua_settle(lua_State *L, int index, bool will_write, const char *who) {
    if (!mx_current_interceptor()) return;
    mx_ndarray *array = mx_ndarray_retain(index ? mxlua_check_operand(L, index, who) : NULL);
    const mx_status status = mx_settle(array, will_write);
    mx_ndarray_release(array);
    if (status != MX_OK) mxlua_raise_last_error(L, who);
}

mx_ndarray *mxlua_check_any_storage(lua_State *L, int index, const char *who) {
    mxlua_settle(L, index, false, who);
    mx_ndarray *array = mxlua_check_operand(L, index, who);
    if (mx_array_check_real(array) != MX_OK) mxlua_raise_last_error(L, who);
    return array;
}

mx_ndarray *mxlua_check_array(lua_State *L, int index, const char *who) {
    mx_ndarray *array = mxlua_check_any_storage(L, index, who);
    if (mx_array_check_dense(array) != MX_OK) mxlua_raise_last_error(L, who);
    return array;
}

int mxlua_check_length(lua_State *L, int list) {
    luaL_checktype(L, list, LUA_TTABLE);
    luaL_argcheck(L, lua_rawlen(L, list) < LUAI_MAXSTACK, list, "too many arrays");
    return (int)lua_rawlen(L, list);
}

void mxlua_fetch_operands(lua_State *L, int list, int count, bool may_be_absent, mx_ndarray **arrays, const char *who) {
    for (int i = 0; i < count; i++, lua_pop(L, 1)) {
        lua_rawgeti(L, list, i + 1);
        arrays[i] = may_be_absent && !lua_toboolean(L, -1) ? NULL : mxlua_check_operand(L, -1, who);
    }
}

/* Contexts are interned, so that == and table keys work. */
void mxlua_push_context(lua_State *L, mx_context ctx) {
    const lua_Integer key = (lua_Integer)ctx.id * 4 + ctx.type;
    lua_rawgetp(L, LUA_REGISTRYINDEX, &interned_contexts);
    if (lua_rawgeti(L, -1, key) == LUA_TNIL) {
        lua_pop(L, 1);
        *(mx_context *)lua_newuserdatauv(L, sizeof ctx, 0) = ctx;
        luaL_setmetatable(L, CONTEXT);
        lua_pushvalue(L, -1);
        lua_rawseti(L, -3, key);
    }
    lua_remove(L, -2);
}

mx_context mxlua_opt_context(lua_State *L, int index, const char *who) {
    if (lua_isnoneornil(L, index)) return MX_HOST;
    const mx_context *ctx = luaL_testudata(L, index, CONTEXT);
    if (!ctx) mxlua_raise(L, "%s: expected a context such as mx.cpu(), got %s", who, mxlua_type_name(L, index));
    return *ctx;
}

mx_dtype mxlua_opt_dtype(lua_State *L, int index, mx_dtype preset, const char *who) {
    if (lua_isnoneornil(L, index)) return preset;
    if (lua_type(L, index) != LUA_TSTRING)
        mxlua_raise(L, "%s: expected a dtype such as \"float32\", got %s", who, mxlua_type_name(L, index));
    if (mx_dtype_parse(lua_tostring(L, index), &preset) != MX_OK) mxlua_raise_last_error(L, who);
    return preset;
}

mx_layout mxlua_opt_stype(lua_State *L, int index, const char *who) {
    mx_layout stype = MX_PLAIN;
    if (!lua_isnoneornil(L, index) && mx_stype_parse(mxlua_check_text(L, index, who, "storage type"), &stype) != MX_OK)
        mxlua_raise_last_error(L, who);
    return stype;
}

static bool is_shape_or_list(lua_State *L, int index) {
    if (!lua_istable(L, index)) return false;
    if (!lua_getmetatable(L, index)) return true;
    luaL_getmetatable(L, SHAPE);
    return lua_rawequal(L, -1, -2);
}

static int shape_equals(lua_State *L) {
    lua_settop(L, 2);
    bool is_same = is_shape_or_list(L, 1) && is_shape_or_list(L, 2) && lua_rawlen(L, 1) == lua_rawlen(L, 2);
    for (lua_Integer axis = (lua_Integer)lua_rawlen(L, 1); is_same && axis > 0; axis--, lua_pop(L, 2)) {
        lua_rawgeti(L, 1, axis);
        lua_rawgeti(L, 2, axis);
        is_same = lua_rawequal(L, -1, -2);
    }
    lua_pushboolean(L, is_same);
    return 1;
}

void mxlua_push_shape(lua_State *L, const mx_shape *shape) {
    const mx_shape copy = *shape; /* A finalizer may free its owner. */
    lua_createtable(L, copy.rank > 0 ? copy.rank : 0, 0);
    for (int axis = 0; axis < copy.rank; axis++) {
        lua_pushinteger(L, copy.dims[axis]);
        lua_rawseti(L, -2, axis + 1);
    }
    luaL_setmetatable(L, SHAPE);
}

static int64_t pop_dimension(lua_State *L, const char *who) {
    int is_integer;
    const lua_Integer dim = lua_tointegerx(L, -1, &is_integer);
    if (!is_integer || lua_type(L, -1) != LUA_TNUMBER)
        mxlua_raise(L, "%s: expected a shape such as {2, 3}, got %s among its dimensions", who,
                    luaL_tolstring(L, -1, NULL));
    lua_pop(L, 1);
    return dim;
}

static mx_shape read_shape(lua_State *L, int index, const char *who, bool is_partial) {
    const bool is_list = lua_istable(L, index);
    if (!is_list && lua_type(L, index) != LUA_TNUMBER)
        mxlua_raise(L, "%s: expected a shape such as {2, 3}, got %s", who, mxlua_type_name(L, index));
    const int64_t rank = is_list ? (int64_t)lua_rawlen(L, index) : 1;
    int64_t dims[MX_MAX_RANK];
    unsigned unknown = 0;
    for (int axis = 0; axis < rank && axis < MX_MAX_RANK; axis++) {
        if (is_list)
            lua_rawgeti(L, index, axis + 1);
        else
            lua_pushvalue(L, index);
        dims[axis] = pop_dimension(L, who);
        if (!is_partial || dims[axis] != MX_UNKNOWN) continue;
        unknown |= 1U << axis;
        dims[axis] = 1;
    }
    mx_shape shape;
    if (mx_shape_make(dims, rank, &shape) != MX_OK) mxlua_raise_last_error(L, who);
    for (int axis = 0; unknown >> axis; axis++)
        if (unknown >> axis & 1) shape.dims[axis] = MX_UNKNOWN;
    return shape;
}

mx_shape mxlua_check_shape(lua_State *L, int index, const char *who) { return read_shape(L, index, who, false); }
mx_shape mxlua_check_partial_shape(lua_State *L, int index, const char *who) { return read_shape(L, index, who, true); }

static int make_context(lua_State *L, mx_device_type type, const char *who) {
    const lua_Integer id = luaL_optinteger(L, 1, 0);
    if (id < 0 || id > UINT16_MAX)
        mxlua_raise(L, "%s: expected a device number from 0 to %d, got %I", who, UINT16_MAX, id);
    mxlua_push_context(L, (mx_context){type, (int)id});
    return 1;
}

static int l_cpu(lua_State *L) { return make_context(L, MX_CPU, "cpu"); }
static int l_gpu(lua_State *L) { return make_context(L, MX_GPU, "gpu"); }

static int context_tostring(lua_State *L) {
    lua_pushstring(L, MX_CONTEXT_TEXT(*(mx_context *)luaL_checkudata(L, 1, CONTEXT)));
    return 1;
}

static int context_index(lua_State *L) {
    const mx_context *ctx = luaL_checkudata(L, 1, CONTEXT);
    const char *key = luaL_tolstring(L, 2, NULL);
    if (strcmp(key, "device_type") == 0)
        lua_pushstring(L, ctx->type == MX_GPU ? "gpu" : "cpu");
    else if (strcmp(key, "device_id") == 0)
        lua_pushinteger(L, ctx->id);
    else
        lua_pushnil(L);
    return 1;
}

static int shape_tostring(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    luaL_Buffer text;
    luaL_buffinit(L, &text);
    luaL_addchar(&text, '(');
    for (lua_Integer i = 1; i <= (lua_Integer)lua_rawlen(L, 1); i++) {
        if (i > 1) luaL_addstring(&text, ", ");
        lua_rawgeti(L, 1, i);
        luaL_tolstring(L, -1, NULL);
        lua_remove(L, -2);
        luaL_addvalue(&text);
    }
    luaL_addchar(&text, ')');
    luaL_pushresult(&text);
    return 1;
}

void mxlua_open_values(lua_State *L) {
    static const luaL_Reg functions[] = {{"cpu", l_cpu}, {"gpu", l_gpu}, {NULL, NULL}};
    static const luaL_Reg context_methods[] = {
        {"__tostring", context_tostring}, {"__index", context_index}, {NULL, NULL}};
    static const luaL_Reg shape_methods[] = {{"__tostring", shape_tostring}, {"__eq", shape_equals}, {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);

    luaL_newmetatable(L, CONTEXT);
    luaL_setfuncs(L, context_methods, 0);
    luaL_newmetatable(L, SHAPE);
    luaL_setfuncs(L, shape_methods, 0);
    lua_pop(L, 2);
    lua_newtable(L);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &interned_contexts);

    luaL_newmetatable(L, "mx.NDArray");
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &array_metatable);
    lua_setfield(L, -2, "array_metatable");
}
