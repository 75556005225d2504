/* Between arrays and Lua's nested tables and numbers. Nesting is at most MX_MAX_RANK deep. */
#include <string.h>

#include "autograd/trace/compiler.h"
#include "bindings/c/arrays/arrays.h"
#include "ndarray/core/sparse.h"

static mx_shape measure(lua_State *L, int index) {
    int64_t dims[MX_MAX_RANK];
    int rank = 0;
    const int top = lua_gettop(L);
    lua_pushvalue(L, index);
    for (; lua_istable(L, -1); lua_rawgeti(L, -1, 1)) {
        if (rank == MX_MAX_RANK) mxlua_raise(L, "array: expected at most %d levels of tables", MX_MAX_RANK);
        dims[rank++] = (int64_t)lua_rawlen(L, -1);
    }
    lua_settop(L, top);
    mx_shape shape;
    if (mx_shape_make(dims, rank, &shape) != MX_OK) mxlua_raise_last_error(L, "array");
    return shape;
}

typedef struct filler {
    mx_shape shape;
    mxlua_number_rule rule;
    lua_Integer path[MX_MAX_RANK];
} filler;

static _Noreturn void refuse(lua_State *L, const filler *f, int depth, const char *expected, const char *got) {
    lua_pushliteral(L, "values");
    for (int i = 0; i < depth; i++) {
        lua_pushfstring(L, "[%I]", f->path[i]);
        lua_concat(L, 2);
    }
    mxlua_raise(L, "array: expected %s at %s, got %s", expected, lua_tostring(L, -1), got);
}

static void store_element(lua_State *L, const filler *f, char *element) {
    const int type = lua_type(L, -1);
    if (type == LUA_TNUMBER)
        mxlua_store_number(L, -1, &f->rule, element);
    else if (type == LUA_TBOOLEAN)
        mx_convert(element, f->rule.dtype, &(int64_t){lua_toboolean(L, -1)}, MX_INT64, 1);
    else
        refuse(L, f, f->shape.rank, "a number", mxlua_type_name(L, -1));
}

/* Refuses the field on top of the stack, above its key and its list, if data or an option would be lost with it. An
 * object may have fields of its own, and `n` is table.pack's. */
static void check_other_field(lua_State *L, const filler *f, int depth) {
    if (lua_type(L, -2) == LUA_TSTRING) {
        const char *name = lua_tostring(L, -2);
        const bool is_option = depth == 0 && (strcmp(name, "dtype") == 0 || strcmp(name, "ctx") == 0);
        if (is_option || strcmp(name, "n") == 0) return;
        if (f->shape.dims[depth] > 0 && lua_getmetatable(L, -3)) {
            lua_pop(L, 1);
            return;
        }
    }
    const bool may_be_option = depth == 0 && lua_type(L, -2) == LUA_TSTRING;
    refuse(L, f, depth, "a list that counts from 1 and has no holes",
           lua_pushfstring(L, "a table with the key %s%s", luaL_tolstring(L, -2, NULL),
                           may_be_option ? "; the options are dtype and ctx" : ""));
}

/* Stores the list on top of the stack in `bytes` bytes. One walk visits its items and finds any other keys. */
static void store_list(lua_State *L, filler *f, int depth, char *to, size_t bytes) { // NOLINT(misc-no-recursion)
    const lua_Integer length = f->shape.dims[depth];
    if (!lua_istable(L, -1) || (lua_Integer)lua_rawlen(L, -1) != length) {
        const char *got = lua_istable(L, -1) ? lua_pushfstring(L, "one of %I", (lua_Integer)lua_rawlen(L, -1))
                                             : mxlua_type_name(L, -1);
        refuse(L, f, depth, lua_pushfstring(L, "a table of %I", length), got);
    }
    if (length == 0 && luaL_getmetafield(L, -1, "__len") != LUA_TNIL) refuse(L, f, depth, "a plain list", "an object");
    const size_t stride = length ? bytes / (size_t)length : 0;
    const bool is_last = depth + 1 == f->shape.rank;
    lua_Integer count = 0;
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
        const lua_Integer i = f->path[depth] = lua_isinteger(L, -2) ? lua_tointeger(L, -2) : 0;
        if (i < 1 || i > length) {
            check_other_field(L, f, depth);
            continue;
        }
        char *item = to + (size_t)(i - 1) * stride;
        is_last ? store_element(L, f, item) : store_list(L, f, depth + 1, item, stride);
        count++;
    }
    if (count == length) return;
    for (f->path[depth] = 1; lua_rawgeti(L, -1, f->path[depth]) != LUA_TNIL; f->path[depth]++) lua_pop(L, 1);
    refuse(L, f, depth + 1, is_last ? "a number" : "a table", "nil");
}

/* from_table(values, dtype, rounding, who, advice): a host array. A bare number gives one of no dimensions. */
static int l_from_table(lua_State *L) {
    filler f = {.rule = mxlua_check_number_rule(L, 2)};
    luaL_checkstack(L, 2 * (MX_MAX_RANK + LUA_MINSTACK), NULL);
    f.shape = measure(L, 1);
    mx_ndarray *array = mxlua_push_empty(L, &f.shape, f.rule.dtype, MX_HOST, "array");
    lua_pushvalue(L, 1);
    if (f.shape.rank == 0)
        store_element(L, &f, array->storage->data);
    else
        store_list(L, &f, 0, array->storage->data, (size_t)mx_shape_size(&f.shape) * mx_dtype_size(f.rule.dtype));
    lua_pop(L, 1);
    if (mx_trace_current()) mxlua_check(L, mx_trace_constant(mx_trace_current(), array));
    if (mx_compiler_current()) mxlua_check(L, mx_compiler_note_constant(mx_compiler_current(), array));
    return 1;
}

/* overwrite(array, numbers): from a flat list of as many, with no new array. */
static int l_overwrite(lua_State *L) {
    enum { USUAL = 512 };
    luaL_checktype(L, 2, LUA_TTABLE);
    const size_t count = lua_rawlen(L, 2);
    double usual[USUAL], *numbers = count <= USUAL ? usual : mxlua_new_room(L, count, sizeof *numbers);
    for (size_t i = 0; i < count; i++, lua_pop(L, 1)) {
        if (lua_rawgeti(L, 2, (lua_Integer)i + 1) != LUA_TNUMBER)
            mxlua_raise(L, "expected a number, got %s", mxlua_type_name(L, -1));
        numbers[i] = lua_tonumber(L, -1);
    }
    mxlua_settle(L, 1, true, "overwrite");
    mxlua_check(L, mx_ndarray_write(mxlua_check_array(L, 1, "overwrite"), numbers, MX_FLOAT64, (int64_t)count));
    return 0;
}

/* Floats become Lua floats, and all other dtypes, bool too, Lua integers. */
static void push_element(lua_State *L, const void *element, mx_dtype dtype) {
    double real;
    int64_t integer;
    if (mx_dtype_is_float(dtype)) {
        mx_convert(&real, MX_FLOAT64, element, dtype, 1);
        lua_pushnumber(L, real);
    } else {
        mx_convert(&integer, MX_INT64, element, dtype, 1);
        lua_pushinteger(L, integer);
    }
}

static const char *push_level(lua_State *L, const mx_ndarray *array, const char *next,
                              int depth) { // NOLINT(misc-no-recursion)
    if (depth == array->shape.rank) {
        push_element(L, next, array->dtype);
        return next + mx_dtype_size(array->dtype);
    }
    lua_createtable(L, (int)array->shape.dims[depth], 0);
    for (lua_Integer i = 1; i <= array->shape.dims[depth]; i++) {
        next = push_level(L, array, next, depth + 1);
        lua_rawseti(L, -2, i);
    }
    return next;
}

static mx_status copy_to_host(lua_State *L, mx_ndarray **copy) {
    const mx_ndarray *array = mxlua_check_any_storage(L, 1, "totable");
    for (int axis = 1; axis <= array->shape.rank; axis++)
        if (mx_shape_span(&array->shape, 0, axis) > INT32_MAX)
            mxlua_raise(L, "totable: shape %s is too large for Lua's tables", MX_SHAPE_TEXT(&array->shape));
    if (!*copy) MX_TRY(mx_array_new(&array->shape, array->dtype, MX_HOST, copy));
    return mx_array_assign(*copy, array);
}

/* Works on a host copy, which no finalizer can reach. */
static int l_totable(lua_State *L) {
    lua_settop(L, 1);
    mx_ndarray **copy = mxlua_new_array(L);
    mx_status status = copy_to_host(L, copy);
    if (mxlua_collect_for_retry(L, status)) status = copy_to_host(L, copy);
    if (status != MX_OK) mxlua_raise_last_error(L, "totable");
    push_level(L, *copy, mx_array_data(*copy), 0);
    mx_ndarray_release(*copy);
    *copy = NULL;
    return 1;
}

static int64_t check_position(lua_State *L, const mx_shape *shape, int axis) {
    int is_integer;
    const lua_Integer index = lua_tointegerx(L, 2 + axis, &is_integer), length = shape->dims[axis];
    if (!is_integer)
        mxlua_raise(L, "item: expected a whole number for an index, got %s", luaL_tolstring(L, 2 + axis, NULL));
    if (index == 0 || index > length || index < -length)
        mxlua_raise(L, "item: index %I is out of range for dimension %d of shape %s; indices count from 1", index,
                    axis + 1, MX_SHAPE_TEXT(shape));
    return index > 0 ? index - 1 : length + index;
}

/* The place of an element among the stored ones, from its place in row-major order. */
static int64_t stored_position(const mx_ndarray *array, int64_t position) {
    if (array->storage->layout == MX_PLAIN) return position;
    const int64_t channels = array->shape.dims[1], area = mx_shape_span(&array->shape, 2, 4);
    return (position / (channels * area) * area + position % area) * channels + position / area % channels;
}

/* NULL for an element that a sparse array leaves out. */
static const char *find_element(const mx_ndarray *array, int64_t position) {
    const mx_tensor tensor = mx_array_tensor(array);
    const size_t size = mx_dtype_size(array->dtype);
    if (!mx_array_is_sparse(array)) return (const char *)tensor.data + stored_position(array, position) * size;
    const mx_lines lines = mx_lines_of(&tensor);
    const int64_t item = position / lines.width;
    const int64_t at = mx_lines_find(&lines, item / lines.length, item % lines.length, 0);
    return at < 0 ? NULL : lines.values + at * lines.item_bytes + position % lines.width * size;
}

/* item(array, i, j, ...) */
static int l_item(lua_State *L) {
    mx_ndarray *array = mxlua_check_any_storage(L, 1, "item");
    const mx_shape *shape = &array->shape;
    const int given = lua_gettop(L) - 1;
    if (given == 0 && mx_shape_size(shape) != 1)
        mxlua_raise(L, "item: expected an array of one element, or indices, got shape %s", MX_SHAPE_TEXT(shape));
    if (given != 0 && given != shape->rank)
        mxlua_raise(L, "item: expected %d indices for shape %s, got %d", shape->rank, MX_SHAPE_TEXT(shape), given);
    int64_t position = 0;
    for (int axis = 0; axis < given; axis++) position = position * shape->dims[axis] + check_position(L, shape, axis);
    _Alignas(8) char element[8] = {0};
    const char *stored = find_element(array, position);
    if (stored) mxlua_check(L, mx_device_copy(element, MX_HOST, stored, array->ctx, mx_dtype_size(array->dtype)));
    push_element(L, element, array->dtype);
    return 1;
}

void mxlua_open_tables(lua_State *L) {
    static const luaL_Reg functions[] = {{"from_table", l_from_table},
                                         {"overwrite", l_overwrite},
                                         {"totable", l_totable},
                                         {"item", l_item},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
