/* Tape nodes whose gradient is a Lua function. mx/autograd/function.lua is the interface. */
#include <stdio.h>

#include "autograd/tape/node.h"
#include "autograd/vmap/vmap.h"
#include "bindings/c/base/callbacks.h"
#include "bindings/c/graphs/graphs.h"
#include "ops/core/like.h"
#include "ops/elementwise/elementwise.h"

/* The registry has the Lua function under the address of this, until the tape lets go of `function`. The descriptors
 * are only names, which last as long as a node has them. */
typedef struct lua_function {
    mx_dynamic dynamic;
    mx_tape_function function;
    mx_op op, gradient;
    char name[80], gradient_name[96];
    mxlua_host *host;
    const mx_tape_node *node;
} lua_function;

static lua_function *owner_of(mx_tape_function *function) {
    return (lua_function *)((char *)function - offsetof(lua_function, function));
}

typedef struct backward_call {
    const lua_function *f;
    mx_ndarray **dy, **dx;
    bool creates_graph, is_recorded;
} backward_call;

/* Lua may write to a gradient, which other inputs may share, so it gets a copy. */
static void push_gradients(lua_State *L, const backward_call *w) {
    const mx_tape_node *node = w->f->node;
    mxlua_push_array_slots(L, node->num_out);
    for (int i = 0; i < node->num_out; i++, lua_pop(L, 1)) {
        lua_rawgeti(L, -1, i + 1);
        mx_ndarray *source = w->dy[i] ? w->dy[i] : (mx_ndarray *)&node->saved[node->num_in + i].array;
        const mx_invocation call = {.op = w->dy[i] ? &mx_op_copy : &mx_op_zeros_like,
                                    .num_in = 1,
                                    .num_out = 1,
                                    .in = &source,
                                    .out = lua_touserdata(L, -1)};
        mxlua_check(L, mx_tape_invoke(&call, w->creates_graph && w->dy[i]));
    }
}

/* fn(dy, creates_graph) gives dx, with false for zero, and whether it has recorded them. */
static int call_backward(lua_State *L) {
    backward_call *w = lua_touserdata(L, 1);
    const mx_tape_node *node = w->f->node;
    mxlua_pace_collector(L);
    lua_rawgetp(L, LUA_REGISTRYINDEX, w->f);
    push_gradients(L, w);
    lua_pushboolean(L, w->creates_graph);
    lua_call(L, 2, 2);
    w->is_recorded = lua_toboolean(L, 3);
    for (int i = 0; i < node->num_in; i++, lua_settop(L, 3)) {
        lua_geti(L, 2, i + 1);
        if (!lua_toboolean(L, 4)) continue;
        const mx_ndarray *x = &node->saved[i].array;
        mx_ndarray *dx = mxlua_check_operand(L, 4, "backward");
        if (!mx_shape_equal(&dx->shape, &x->shape) || dx->dtype != x->dtype || !mx_context_equal(dx->ctx, x->ctx)) {
            mx_error_set("expected gradient %d to be %s %s on %s, like its input, got %s %s on %s", i + 1,
                         mx_dtype_name(x->dtype), MX_SHAPE_TEXT(&x->shape), MX_CONTEXT_TEXT(x->ctx),
                         mx_dtype_name(dx->dtype), MX_SHAPE_TEXT(&dx->shape), MX_CONTEXT_TEXT(dx->ctx));
            mxlua_raise_last_error(L, "backward");
        }
        /* A copy, since Lua may use the array again before the pass has. */
        const mx_invocation copy = {.op = &mx_op_copy, .num_in = 1, .num_out = 1, .in = &dx, .out = &w->dx[i]};
        mxlua_check(L, mx_tape_invoke(&copy, w->is_recorded));
    }
    return 0;
}

static mx_status backward(mx_tape_function *function, mx_ndarray **dy, mx_ndarray **dx) {
    const lua_function *f = owner_of(function);
    return mxlua_call_back(f->host, call_backward, &(backward_call){f, dy, dx, false, false});
}

/* Gradients that were not recorded come from a node that has no rule, so the next order is an error and not zero. */
static mx_status record_backward(mx_tape_function *function, const mx_tape_node *node, mx_ndarray **dy,
                                 mx_ndarray **dx) {
    const lua_function *f = owner_of(function);
    backward_call w = {f, dy, dx, true, false};
    MX_TRY(mxlua_call_back(f->host, call_backward, &w));
    if (w.is_recorded) return MX_OK;
    const int count = node->num_in + node->num_out;
    mx_ndarray **sources = mx_alloc_zeroed((size_t)count, sizeof(mx_ndarray *));
    mx_tape_node *end = sources ? mx_tape_node_new(&f->gradient, NULL, count, node->num_in) : NULL;
    for (int i = 0; end && i < count; i++) {
        sources[i] = i < node->num_in ? (mx_ndarray *)&node->saved[i].array : dy[i - node->num_in];
        if (sources[i]) mx_tape_link_input(end, i, sources[i], false);
    }
    for (int i = 0; end && i < end->num_out; i++)
        if (dx[i]) mx_tape_link_output(end, i, dx[i], false);
    if (end) end->carries_grad = true;
    const mx_status status = end ? mx_vmap_record_node(end, sources, dx) : MX_ERR_MEMORY;
    if (end) mx_history_release(&end->history);
    mx_free(sources);
    return status;
}

static void release(mx_tape_function *function) { mxlua_forget(owner_of(function)->host, owner_of(function)); }

static void destroy(mx_dynamic *dynamic) {
    release(&((lua_function *)dynamic)->function);
    mx_free(dynamic);
}

static lua_function *push_function(lua_State *L, const char *name) {
    const mx_op **slot = mxlua_new_descriptor(L);
    lua_function *f = mx_alloc(sizeof *f);
    if (!f) mxlua_raise_last_error(L, name);
    *f = (lua_function){
        {.references = 1, .destroy = destroy}, {backward, release, record_backward}, .host = mxlua_host_of(L)};
    f->op = (mx_op){.name = f->name, .flags = MX_OP_INTERNAL, .num_inputs = mx_any_count, .dynamic = &f->dynamic};
    f->gradient = f->op;
    f->gradient.name = f->gradient_name;
    snprintf(f->name, sizeof f->name, "%s", name);
    snprintf(f->gradient_name, sizeof f->gradient_name, "%s:backward", f->name);
    *slot = &f->op;
    return f;
}

/* record_function(name, fn, inputs, outputs): views of the outputs, whose gradient is fn. The outputs themselves get no
 * history, so fn may keep them without making a cycle that the collector cannot see. */
static int l_record_function(lua_State *L) {
    enum { NAME = 1, FUNCTION, INPUTS, OUTPUTS };
    const char *name = luaL_checkstring(L, NAME);
    const int num_in = mxlua_check_length(L, INPUTS), num_out = mxlua_check_length(L, OUTPUTS);
    lua_function *f = push_function(L, name);
    lua_pushvalue(L, FUNCTION);
    lua_rawsetp(L, LUA_REGISTRYINDEX, f);
    mx_ndarray **in = mxlua_new_room(L, (size_t)num_in + (size_t)num_out, sizeof *in), **out = in + num_in;
    mxlua_push_array_slots(L, num_out);
    mxlua_fetch_operands(L, INPUTS, num_in, false, in, name);
    mxlua_fetch_operands(L, OUTPUTS, num_out, false, out, name);
    for (int i = 0; i < num_out; i++, lua_pop(L, 1)) {
        lua_rawgeti(L, -1, i + 1);
        mx_ndarray **slot = lua_touserdata(L, -1);
        mxlua_check(L, mx_array_view(out[i], 0, &out[i]->shape, slot));
        out[i] = *slot;
    }
    mx_tape_node *node = mx_tape_node_new(&f->op, NULL, num_in, num_out);
    if (!node) mxlua_raise_last_error(L, name);
    node->function = &f->function;
    f->node = node;
    for (int i = 0; i < num_in; i++) {
        mx_tape_link_input(node, i, in[i], false);
        node->carries_grad |= mx_tape_needs_grad(in[i]);
    }
    for (int i = 0; i < num_out; i++) mx_tape_link_output(node, i, out[i], false);
    const mx_status status = mx_vmap_record_node(node, in, out);
    mx_history_release(&node->history);
    mxlua_check(L, status);
    return 1;
}

/* stamp(array): a number that stands for its elements as they are now. */
static int l_stamp(lua_State *L) {
    lua_pushinteger(L, (lua_Integer)mx_array_stamp(mxlua_check_operand(L, 1, "save_for_backward")));
    return 1;
}

/* is_as_stamped(array, stamp) */
static int l_is_as_stamped(lua_State *L) {
    const uint64_t stamp = (uint64_t)luaL_checkinteger(L, 2);
    lua_pushboolean(L, mx_array_is_as_stamped(mxlua_check_operand(L, 1, "save_for_backward"), stamp));
    return 1;
}

void mxlua_open_function(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"record_function", l_record_function}, {"stamp", l_stamp}, {"is_as_stamped", l_is_as_stamped}, {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
