/* Lua gets copies of a kernel's tensors, since it may keep whatever it is given. */
#include "bindings/c/graphs/custom_hooks.h"
#include "bindings/c/graphs/graphs.h"

#include <string.h>

#include "ops/core/invoke.h"

#define WHO "custom operator"

static const mx_custom_call *push_function(lua_State *L, const char *name) {
    const mx_custom_call *call = lua_touserdata(L, 1);
    lua_rawgetp(L, LUA_REGISTRYINDEX, call->context);
    lua_getfield(L, -1, name);
    lua_remove(L, -2);
    return call;
}

static mx_shape shape_of(const mx_custom_tensor *tensor) {
    mx_shape shape = {.rank = tensor->rank};
    memcpy(shape.dims, tensor->dims, sizeof shape.dims);
    return shape;
}

/* In both kinds of inference, the inputs and the outputs are one run of tensors, and false is unknown. */
static int infer_shape(lua_State *L) {
    const mx_custom_call *call = push_function(L, "infer_shape");
    const mxlua_custom *c = call->context;
    lua_newtable(L);
    for (int i = 0; i < c->num_arguments; i++) {
        const mx_shape shape = shape_of(&call->in_data[i]);
        if (mx_shape_has_rank(&shape))
            mxlua_push_shape(L, &shape);
        else
            lua_pushboolean(L, false);
        lua_rawseti(L, -2, i + 1);
    }
    lua_call(L, 1, 1);
    for (int i = 0; i < c->num_arguments + c->num_states + c->num_outputs; i++, lua_settop(L, 2)) {
        lua_geti(L, 2, i + 1);
        if (!lua_toboolean(L, 3)) continue;
        const mx_shape shape = mxlua_check_partial_shape(L, 3, "infer_shape");
        call->in_data[i].rank = shape.rank;
        memcpy(call->in_data[i].dims, shape.dims, sizeof shape.dims);
    }
    return 0;
}

static int infer_dtype(lua_State *L) {
    const mx_custom_call *call = push_function(L, "infer_type");
    const mxlua_custom *c = call->context;
    lua_newtable(L);
    for (int i = 0; i < c->num_arguments; i++) {
        if (call->in_data[i].dtype != MX_DTYPE_UNKNOWN)
            lua_pushstring(L, mx_dtype_name(call->in_data[i].dtype));
        else
            lua_pushboolean(L, false);
        lua_rawseti(L, -2, i + 1);
    }
    lua_call(L, 1, 1);
    for (int i = 0; i < c->num_arguments + c->num_states + c->num_outputs; i++, lua_settop(L, 2)) {
        lua_geti(L, 2, i + 1);
        if (lua_toboolean(L, 3)) call->in_data[i].dtype = mxlua_opt_dtype(L, 3, MX_DTYPE_UNKNOWN, "infer_type");
    }
    return 0;
}

static bool has_data(const mx_custom_tensor *tensor) {
    const mx_shape shape = shape_of(tensor);
    return tensor->data || mx_shape_size(&shape) == 0;
}

/* A list of copies, or of zeros. It has false for a tensor without data. */
static void push_arrays(lua_State *L, const mx_custom_tensor *tensors, int count, bool copies) {
    lua_createtable(L, count, 0);
    for (int i = 0; i < count; lua_rawseti(L, -2, ++i)) {
        const mx_shape shape = shape_of(&tensors[i]);
        if (!has_data(&tensors[i])) {
            lua_pushboolean(L, false);
            continue;
        }
        mx_ndarray *array = mxlua_push_empty(L, &shape, tensors[i].dtype, MX_HOST, WHO);
        mxlua_check(L, copies ? mx_ndarray_write(array, tensors[i].data, array->dtype, mx_ndarray_size(array))
                              : mx_array_fill(array, 0));
    }
}

static void read_arrays(lua_State *L, int list, const mx_custom_tensor *tensors, int count) {
    for (int i = 0; i < count; i++, lua_pop(L, 1)) {
        const mx_shape shape = shape_of(&tensors[i]);
        lua_rawgeti(L, list, i + 1);
        if (tensors[i].data)
            mxlua_check(L, mx_ndarray_read(mxlua_check_array(L, -1, WHO), tensors[i].data, tensors[i].dtype,
                                           mx_shape_size(&shape)));
    }
}

/* Both functions take (operator, is_train, results, aux, in_data, ...), and leave their results in that list. */
enum { RESULTS = 2, AUX };

static const mx_custom_call *begin(lua_State *L, bool is_forward) {
    const mx_custom_call *call = lua_touserdata(L, 1);
    const mxlua_custom *c = call->context;
    push_arrays(L, is_forward ? call->out_data : call->in_grad, is_forward ? c->num_outputs : c->num_arguments, false);
    push_arrays(L, call->aux, c->num_states, true);
    push_function(L, is_forward ? "forward" : "backward");
    lua_rawgetp(L, LUA_REGISTRYINDEX, *call->state);
    lua_pushboolean(L, call->is_train);
    lua_pushvalue(L, RESULTS);
    lua_pushvalue(L, AUX);
    push_arrays(L, call->in_data, c->num_arguments, true);
    return call;
}

/* The operator is nil at first, and forward returns it. */
static int forward(lua_State *L) {
    const mx_custom_call *call = begin(L, true);
    const mxlua_custom *c = call->context;
    lua_call(L, 5, 1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, *call->state);
    read_arrays(L, RESULTS, call->out_data, c->num_outputs);
    read_arrays(L, AUX, call->aux, c->num_states);
    return 0;
}

static int backward(lua_State *L) {
    const mx_custom_call *call = begin(L, false);
    const mxlua_custom *c = call->context;
    push_arrays(L, call->out_data, c->num_outputs, true);
    push_arrays(L, call->out_grad, c->num_visible, true);
    lua_call(L, 7, 0);
    read_arrays(L, RESULTS, call->in_grad, c->num_arguments);
    read_arrays(L, AUX, call->aux, c->num_states);
    return 0;
}

/* A hook is never traced, even if the call of its operator is. */
static mx_status call_back(const mx_custom_call *call, lua_CFunction body) {
    if (call->state && !*call->state && !(*call->state = mx_alloc(1))) return MX_ERR_MEMORY; /* An address. */
    mx_interceptor *interceptor = mx_intercept(NULL);
    const mx_status status = mxlua_call_back(((mxlua_custom *)call->context)->host, body, (void *)call);
    mx_intercept(interceptor);
    return status;
}

mx_status mxlua_custom_shape(const mx_custom_call *call) { return call_back(call, infer_shape); }
mx_status mxlua_custom_dtype(const mx_custom_call *call) { return call_back(call, infer_dtype); }
mx_status mxlua_custom_forward(const mx_custom_call *call) { return call_back(call, forward); }
mx_status mxlua_custom_backward(const mx_custom_call *call) { return call_back(call, backward); }

void mxlua_custom_free_state(void *context, void *state) {
    mxlua_forget(((mxlua_custom *)context)->host, state);
    mx_free(state);
}
