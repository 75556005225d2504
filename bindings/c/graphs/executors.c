/* Executors, as a private handle. mx/graph/executor.lua is the interface. */
#include "bindings/c/base/callbacks.h"
#include "bindings/c/calls/call.h"
#include "bindings/c/graphs/graphs.h"
#include "ndarray/core/sparse.h"

#define EXECUTOR "mx.BoundGraph"

static mx_exec *check_executor(lua_State *L, int index) {
    mx_exec **slot = luaL_checkudata(L, index, EXECUTOR);
    if (!*slot) mxlua_raise(L, "this executor has been freed");
    return *slot;
}

static int l_collect(lua_State *L) {
    mx_exec_free(mxlua_take_to_free(L, EXECUTOR));
    return 0;
}

static int l_free(lua_State *L) {
    mx_exec **slot = luaL_checkudata(L, 1, EXECUTOR);
    if (*slot && mx_arena_check_idle((*slot)->frame->arena) != MX_OK) mxlua_raise_last_error(L, "free");
    mxlua_check_unshared(L);
    mx_exec_free(*slot);
    *slot = NULL;
    return 0;
}

/* The list may have nil or false where there is no array. */
static void fetch_arrays(lua_State *L, int list, int count, const char *who, mx_ndarray **arrays) {
    mxlua_settle(L, 0, true, who);
    for (int i = 0; i < count; i++, lua_pop(L, 1)) {
        lua_rawgeti(L, list, i + 1);
        arrays[i] = lua_toboolean(L, -1) ? mxlua_check_any_storage(L, -1, who) : NULL;
    }
}

enum { GRAPH = 1, WHO, CTX, GROUPS, REQS, ARRAYS, GRADS, REQUIRED, SHARED, MIRRORS, SHARES_NOTHING, SKIPPED_PASSES };

static mx_status create(lua_State *L, mx_binding *binding, mx_ndarray **arrays, mx_exec **slot) {
    const mx_graph *graph = *mxlua_check_graph(L, GRAPH);
    const char *who = lua_tostring(L, WHO);
    fetch_arrays(L, ARRAYS, graph->num_variables, who, arrays);
    fetch_arrays(L, GRADS, graph->num_variables, who, arrays + graph->num_variables);
    binding->shared = lua_isnil(L, SHARED) ? NULL : check_executor(L, SHARED);
    const int count = 2 * graph->num_variables;
    mxlua_hold(arrays, count);
    const mx_status status = mx_exec_create(graph, binding, slot);
    mxlua_let_go(arrays, count);
    return status;
}

static void fill_gap(lua_State *L, int list, int position, mx_ndarray *array) {
    lua_rawgeti(L, list, position + 1);
    if (!lua_toboolean(L, -1)) {
        mxlua_push_array(L, array);
        lua_rawseti(L, list, position + 1);
    }
    lua_pop(L, 1);
}

/* bind(graph, who, ctx, group2ctx, reqs, arrays, grads, required, shared, mirrors, shares_nothing, skipped_passes),
 * with lists by variable, to which it adds the arrays that it makes. Gives the executor and its outputs. */
static int l_bind(lua_State *L) {
    static const char *const required_names[] = {"all", "parameters", "none", NULL};
    lua_settop(L, SKIPPED_PASSES);
    for (int list = REQS; list <= GRADS; list++) luaL_checktype(L, list, LUA_TTABLE);
    mxlua_pace_collector(L);
    const int count = (*mxlua_check_graph(L, GRAPH))->num_variables;
    mx_ndarray **arrays = mxlua_new_room(L, 2 * (size_t)count, sizeof *arrays);
    mx_binding binding = {.completion = mxlua_check_completion(L),
                          .program.shares_nothing = lua_toboolean(L, SHARES_NOTHING),
                          .program.skipped_passes = (mx_mask)luaL_optinteger(L, SKIPPED_PASSES, 0),
                          .arrays = arrays,
                          .grads = arrays + count,
                          .required = (mx_required)luaL_checkoption(L, REQUIRED, NULL, required_names)};
    binding.completion.mirrors = lua_toboolean(L, MIRRORS);
    const mx_mixed_precision precision = mxlua_mixed_precision(L);
    binding.completion.mixes_precision = precision.dtype != MX_DTYPE_UNKNOWN && precision.narrows;
    binding.completion.narrow = precision.dtype;
    mx_exec **slot = mxlua_new_slot(L, EXECUTOR);
    mx_status status = create(L, &binding, arrays, slot);
    if (mxlua_collect_for_retry(L, status)) status = create(L, &binding, arrays, slot);
    if (status != MX_OK) mxlua_raise_last_error(L, lua_tostring(L, WHO));

    const mx_exec *exec = *slot;
    for (int i = 0, head = exec->num_outputs; i < count; i++) {
        fill_gap(L, ARRAYS, i, exec->frame->arrays[i]);
        if (binding.completion.reqs[i] != MX_REQ_NULL) fill_gap(L, GRADS, i, mx_exec_result(exec, head++));
    }
    lua_createtable(L, exec->num_outputs, 0);
    for (int i = 0; i < exec->num_outputs; i++) fill_gap(L, lua_gettop(L), i, mx_exec_result(exec, i));
    return 2;
}

static int l_await_blanks(lua_State *L) {
    mx_exec_await_blanks(check_executor(L, 1));
    return 0;
}

/* The graph as it runs. */
static int l_graph(lua_State *L) {
    mx_graph **slot = mxlua_new_graph(L);
    mxlua_check(L, mx_graph_copy(check_executor(L, 1)->program->graph, slot));
    return 1;
}

static int l_plan(lua_State *L) {
    mxlua_push_plan(L, check_executor(L, 1)->program);
    return 1;
}

/* replan(executor, is_observed, keeps_inputs) */
static int l_replan(lua_State *L) {
    mx_exec *executor = check_executor(L, 1);
    if (mx_arena_check_idle(executor->frame->arena) != MX_OK) mxlua_raise_last_error(L, "set_monitor_callback");
    mxlua_check_unshared(L);
    mx_program_options options = executor->options;
    if (lua_toboolean(L, 2))
        options = (mx_program_options){.skipped_passes = MX_EVERY,
                                       .shares_nothing = options.shares_nothing || lua_toboolean(L, 3),
                                       .computes_all = true};
    if (mx_exec_replan(executor, &options) != MX_OK) mxlua_raise_last_error(L, "set_monitor_callback");
    return 0;
}

/* Both runs take (executor, argument, monitor, monitors_inputs). */
enum { MONITOR = 3, MONITORS_INPUTS };

typedef struct observation {
    lua_State *L;
    bool has_raised; /* The error is then on top of the stack. */
    const mx_frame *frame;
    int node;
} observation;

/* Calls the monitor, which is at index 2, with the name on top of the stack and a copy of the value. */
static void show_value(lua_State *L, const mx_frame *frame, mx_entry entry) {
    const mx_graph *graph = frame->program->graph;
    const mx_tensor tensor = mx_frame_tensor(frame, mx_graph_value(graph, entry));
    const mx_context ctx = graph->nodes[entry.node].traits.ctx;
    if (!tensor.data) {
        lua_pop(L, 1);
        return;
    }
    mxlua_pace_collector(L);
    lua_pushvalue(L, 2);
    lua_insert(L, -2);
    mx_ndarray **copy = mxlua_new_array(L);
    mxlua_check(L, mx_array_new_as(&tensor.shape, tensor.dtype, ctx, tensor.layout, copy));
    const mx_tensor target = mx_array_tensor(*copy);
    mxlua_check(L, mx_is_sparse(tensor.layout)
                       ? mx_sparse_assign(&target, &tensor)
                       : mx_device_copy(target.data, ctx, tensor.data, ctx, mx_tensor_bytes(&tensor)));
    lua_call(L, 2, 0);
}

/* show_node(observation, monitor, monitors_inputs) */
static int show_node(lua_State *L) {
    const observation *o = lua_touserdata(L, 1);
    const mx_graph *graph = o->frame->program->graph;
    const mx_node *node = &graph->nodes[o->node];
    for (int i = 0; lua_toboolean(L, 3) && i < node->num_in; i++) {
        lua_pushfstring(L, "%s_%s", node->def->name, mx_op_input_name(node->op, node->attrs, i).text);
        show_value(L, o->frame, mx_graph_input(graph, o->node, i));
    }
    for (int i = 0; i < mx_op_num_visible(node->op, node->attrs); i++) {
        mxlua_push_output_name(L, node->def, i);
        show_value(L, o->frame, (mx_entry){o->node, i});
    }
    return 0;
}

static mx_status observe(void *context, const mx_frame *frame, int node) {
    observation *o = context;
    o->frame = frame;
    o->node = node;
    lua_pushcfunction(o->L, show_node);
    lua_pushlightuserdata(o->L, o);
    lua_pushvalue(o->L, MONITOR);
    lua_pushvalue(o->L, MONITORS_INPUTS);
    o->has_raised = lua_pcall(o->L, 3, 0, 0) != LUA_OK;
    return o->has_raised ? MX_ERR_STATE : MX_OK;
}

static mx_observer observer_of(observation *o) { return (mx_observer){lua_isnil(o->L, MONITOR) ? NULL : observe, o}; }

static int finish_run(lua_State *L, const observation *o, mx_status status, const char *who) {
    if (o->has_raised) return lua_error(L);
    if (status != MX_OK) mxlua_raise_last_error(L, who);
    return 0;
}

static int l_forward(lua_State *L) {
    lua_settop(L, MONITORS_INPUTS);
    mxlua_settle(L, 0, true, "forward");
    observation o = {.L = L};
    return finish_run(L, &o, mx_exec_forward_observed(check_executor(L, 1), lua_toboolean(L, 2), observer_of(&o)),
                      "forward");
}

static int l_backward(lua_State *L) {
    lua_settop(L, MONITORS_INPUTS);
    luaL_checktype(L, 2, LUA_TTABLE);
    const int count = (int)mx_min(mx_max((int64_t)lua_rawlen(L, 2), check_executor(L, 1)->num_outputs), INT32_MAX);
    mx_ndarray **head_grads = mxlua_new_room(L, (size_t)count, sizeof *head_grads);
    fetch_arrays(L, 2, count, "backward", head_grads);
    observation o = {.L = L};
    return finish_run(L, &o, mx_exec_backward_observed(check_executor(L, 1), head_grads, count, observer_of(&o)),
                      "backward");
}

void mxlua_open_executors(lua_State *L) {
    static const luaL_Reg methods[] = {
        {"__gc", l_collect},    {"free", l_free},         {"await_blanks", l_await_blanks},
        {"graph", l_graph},     {"plan", l_plan},         {"replan", l_replan},
        {"forward", l_forward}, {"backward", l_backward}, {NULL, NULL},
    };
    mxlua_new_handle_type(L, EXECUTOR, methods);
    mxlua_push_holding(L, l_bind);
    lua_setfield(L, -2, "bind");
}
