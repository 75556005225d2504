/* Values between host and VM: globals, calls of Lua functions, and the host's functions.
 *
 * Each side gets a view of its own. A script that marks an array thus changes nothing that another thread can see, and
 * no tape outlives its VM. */
#include <string.h>

#include "autograd/trace/trace.h"
#include "vm/embed/vm.h"

static mx_status share(mx_ndarray *array, mx_ndarray **out) { return mx_array_view(array, 0, &array->shape, out); }

void mxlua_pusharray(lua_State *L, mx_ndarray *array) {
    if (array)
        mxlua_check(L, share(array, mxlua_new_array(L)));
    else
        lua_pushnil(L);
}

static mx_status make_scalar(const void *value, mx_dtype dtype, mx_ndarray **out) {
    MX_TRY(mx_array_new(&(mx_shape){0}, dtype, MX_HOST, out));
    mx_convert(mx_array_data(*out), dtype, value, dtype, 1);
    return MX_OK;
}

mx_status mxlua_toarray(lua_State *L, int index, mx_ndarray **out) {
    MX_TRY(mx_settle(NULL, true));
    if (mx_trace_current()) return mx_fail(MX_ERR_STATE, "the host cannot be given values while a block is traced");
    if (lua_isinteger(L, index)) return make_scalar(&(int64_t){lua_tointeger(L, index)}, MX_INT64, out);
    if (lua_type(L, index) == LUA_TNUMBER) return make_scalar(&(double){lua_tonumber(L, index)}, MX_FLOAT64, out);
    if (lua_isboolean(L, index)) return make_scalar(&(bool){lua_toboolean(L, index)}, MX_BOOL, out);
    mx_ndarray **slot = mxlua_array_slot(L, index);
    if (!slot) return mx_fail(MX_ERR_ARGUMENT, "expected an array or a number, got %s", luaL_typename(L, index));
    if (!*slot) return mx_fail(MX_ERR_STATE, "this array has been freed");
    MX_TRY(mx_array_check_real(*slot));
    /* The host may share the array between threads, and a later change of layout would move it under their reads. */
    if (!mx_array_is_sparse(*slot)) MX_TRY(mx_array_make_plain(*slot));
    return share(*slot, out);
}

typedef struct request {
    const char *name;
    bool has_values; /* The inputs and outputs are of mxlua_value, and otherwise of mx_ndarray *. */
    const void *inputs;
    void *outputs;
    int num_inputs, num_outputs;
} request;

static void push_value(lua_State *L, const mxlua_value *value) {
    const char *text = value->text ? value->text : "";
    switch (value->kind) {
    case MXLUA_NIL: lua_pushnil(L); break;
    case MXLUA_BOOLEAN: lua_pushboolean(L, value->integer != 0); break;
    case MXLUA_INTEGER: lua_pushinteger(L, value->integer); break;
    case MXLUA_NUMBER: lua_pushnumber(L, value->number); break;
    case MXLUA_STRING: lua_pushlstring(L, text, value->size && value->text ? value->size : strlen(text)); break;
    case MXLUA_ARRAY: mxlua_pusharray(L, value->array); break;
    default: luaL_error(L, "expected an mxlua_kind, got %d", (int)value->kind);
    }
}

static mx_status to_value(lua_State *L, int index, mxlua_value *value) {
    *value = (mxlua_value){0};
    if (lua_isnil(L, index)) return MX_OK;
    if (lua_isboolean(L, index)) {
        *value = (mxlua_value){.kind = MXLUA_BOOLEAN, .integer = lua_toboolean(L, index)};
    } else if (lua_type(L, index) == LUA_TNUMBER) {
        *value = (mxlua_value){.kind = lua_isinteger(L, index) ? MXLUA_INTEGER : MXLUA_NUMBER,
                               .integer = lua_tointeger(L, index),
                               .number = lua_tonumber(L, index)};
    } else if (lua_type(L, index) == LUA_TSTRING) {
        size_t size;
        const char *text = lua_tolstring(L, index, &size);
        char *copy = mx_alloc(size + 1);
        if (!copy) return MX_ERR_MEMORY;
        *value = (mxlua_value){.kind = MXLUA_STRING, .text = memcpy(copy, text, size + 1), .size = size};
    } else if (mxlua_array_slot(L, index)) {
        MX_TRY(mxlua_toarray(L, index, &value->array));
        value->kind = MXLUA_ARRAY;
    } else {
        return mx_fail(MX_ERR_ARGUMENT, "expected an array, a string, a number, a boolean or nil, got %s",
                       luaL_typename(L, index));
    }
    return MX_OK;
}

void mxlua_value_release(mxlua_value *result) {
    if (result->kind == MXLUA_STRING) mx_free((void *)result->text);
    if (result->kind == MXLUA_ARRAY) mx_ndarray_release(result->array);
    *result = (mxlua_value){0};
}

static void push_input(lua_State *L, const request *r, int position) {
    if (r->has_values)
        push_value(L, (const mxlua_value *)r->inputs + position);
    else
        mxlua_pusharray(L, ((mx_ndarray *const *)r->inputs)[position]);
}

static mx_status take_output(lua_State *L, int index, const request *r, int position) {
    if (r->has_values) return to_value(L, index, (mxlua_value *)r->outputs + position);
    return mxlua_toarray(L, index, (mx_ndarray **)r->outputs + position);
}

static void release_output(const request *r, int position) {
    if (r->has_values)
        mxlua_value_release((mxlua_value *)r->outputs + position);
    else
        mx_ndarray_release(((mx_ndarray **)r->outputs)[position]);
}

static int set_global(lua_State *L) {
    const request *r = lua_touserdata(L, 1);
    push_input(L, r, 0);
    lua_setglobal(L, r->name);
    return 0;
}

static int get_global(lua_State *L) {
    lua_getglobal(L, ((const request *)lua_touserdata(L, 1))->name);
    return 1;
}

static int call_global(lua_State *L) {
    const request *r = lua_touserdata(L, 1);
    if (lua_getglobal(L, r->name) == LUA_TNIL) return luaL_error(L, "there is no global function '%s'", r->name);
    luaL_checkstack(L, r->num_inputs + r->num_outputs + LUA_MINSTACK, "too many inputs");
    for (int i = 0; i < r->num_inputs; i++) push_input(L, r, i);
    lua_call(L, r->num_inputs, r->num_outputs);
    return r->num_outputs;
}

/* Hands the results of `body` to the host. */
static mx_status fetch(mxlua_vm *vm, lua_CFunction body, const request *r) {
    if (r->num_inputs < 0 || r->num_inputs > INT16_MAX)
        return mx_fail(MX_ERR_ARGUMENT, "expected at most %d inputs, got %d", INT16_MAX, r->num_inputs);
    mxlua_visit visit;
    MX_TRY(mxlua_enter(vm, &visit));
    mx_status status = mxlua_protect(vm, body, r, r->num_outputs);
    for (int i = 0; status == MX_OK && i < r->num_outputs; i++) {
        status = take_output(vm->L, visit.top + 1 + i, r, i);
        if (status == MX_OK) continue;
        if (body == call_global) mx_error_prepend("result %d: ", i + 1);
        mx_error_prepend("%.200s: ", r->name);
        for (int taken = 0; taken < i; taken++) release_output(r, taken);
    }
    return mxlua_leave(vm, &visit, status);
}

mx_status mxlua_set_array(mxlua_vm *vm, const char *name, mx_ndarray *array) {
    return mxlua_visit_with(vm, set_global, &(request){.name = name, .inputs = &array});
}

mx_status mxlua_get_array(mxlua_vm *vm, const char *name, mx_ndarray **out) {
    return fetch(vm, get_global, &(request){.name = name, .outputs = out, .num_outputs = 1});
}

mx_status mxlua_call(mxlua_vm *vm, const char *function, mx_ndarray *const *inputs, int num_inputs,
                     mx_ndarray **outputs, int num_outputs) {
    const mx_status status =
        fetch(vm, call_global, &(request){function, false, inputs, outputs, num_inputs, num_outputs});
    for (int i = 0; status != MX_OK && i < num_outputs; i++) outputs[i] = NULL;
    return status;
}

mx_status mxlua_call_values(mxlua_vm *vm, const char *function, const mxlua_value *arguments, int num_arguments,
                            mxlua_value *results, int num_results) {
    const mx_status status =
        fetch(vm, call_global, &(request){function, true, arguments, results, num_arguments, num_results});
    for (int i = 0; status != MX_OK && i < num_results; i++) results[i] = (mxlua_value){0};
    return status;
}

typedef struct host_function {
    const char *name; /* Valid only while it is being registered. */
    mxlua_function *function;
    void *context;
    mxlua_caller *caller; /* Or NULL. */
} host_function;

enum { HOST_FUNCTION = 1, NAME }; /* Upvalues. */

/* Raises nothing, as it owns arrays. */
static mx_status run_host_function(lua_State *L, mx_ndarray **inputs, int count, mx_ndarray **slot) {
    const host_function *host = lua_touserdata(L, lua_upvalueindex(HOST_FUNCTION));
    mx_ndarray *output = NULL;
    mx_status status = mx_settle(NULL, true);
    for (int i = 0; status == MX_OK && i < count; i++) {
        status = mxlua_toarray(L, i + 1, &inputs[i]);
        if (status != MX_OK) mx_error_prepend("argument %d: ", i + 1);
    }
    mx_interceptor *interceptor = mx_intercept(NULL);
    if (status == MX_OK)
        status = host->caller ? host->caller(host->function, host->context, inputs, count, &output)
                              : host->function(host->context, inputs, count, &output);
    mx_intercept(interceptor);
    if (status == MX_OK && output) status = share(output, slot);
    mx_ndarray_release(output);
    for (int i = 0; i < count; i++) mx_ndarray_release(inputs[i]);
    return status;
}

static int call_host_function(lua_State *L) {
    const int count = lua_gettop(L);
    mxlua_pace_collector(L);
    mx_ndarray **inputs = mxlua_new_room(L, (size_t)count, sizeof *inputs), **slot = mxlua_new_array(L);
    if (run_host_function(L, inputs, count, slot) != MX_OK)
        mxlua_raise_last_error(L, lua_tostring(L, lua_upvalueindex(NAME)));
    return *slot != NULL;
}

static int register_function(lua_State *L) {
    const host_function *host = lua_touserdata(L, 1);
    *(host_function *)lua_newuserdatauv(L, sizeof *host, 0) = *host;
    lua_pushstring(L, host->name);
    lua_pushcclosure(L, call_host_function, NAME);
    lua_setglobal(L, host->name);
    return 0;
}

mx_status mxlua_register_with_caller(mxlua_vm *vm, const char *name, mxlua_function *function, void *context,
                                     mxlua_caller *caller) {
    if (!name || !function) return mx_fail(MX_ERR_ARGUMENT, "mxlua_register: expected a name and a function, got NULL");
    return mxlua_visit_with(vm, register_function, &(host_function){name, function, context, caller});
}

mx_status mxlua_register(mxlua_vm *vm, const char *name, mxlua_function *function, void *context) {
    return mxlua_register_with_caller(vm, name, function, context, NULL);
}
