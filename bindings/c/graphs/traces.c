/* Tracing a block into a symbol, for export and summaries. */
#include "autograd/passes/passes.h"
#include "autograd/trace/compiler.h"
#include "bindings/c/base/callbacks.h"
#include "bindings/c/graphs/graphs.h"

#define TRACE "mx.Trace"

static int free_trace(lua_State *L) {
    mx_trace_free(mxlua_take_to_free(L, TRACE));
    return 0;
}

static int l_new_trace(lua_State *L) {
    void **slot = mxlua_new_slot(L, TRACE);
    mx_trace *trace;
    mxlua_check(L, mx_trace_create(&trace));
    *slot = trace;
    return 1;
}

/* under(trace or nil, fn, ...): calls fn with that trace current, or with its calls run at once; and outside any vmap.
 * It cannot yield, so no other coroutine is traced. */
static int l_under(lua_State *L) {
    mx_trace *trace = lua_isnil(L, 1) ? NULL : mxlua_check_handle(L, 1, TRACE);
    luaL_checkany(L, 2);
    if (trace) mxlua_settle(L, 0, true, "export");
    mx_compiler *compiler = trace ? NULL : mx_compiler_current();
    const bool was_suspended = compiler && mx_compiler_suspend(compiler, true);
    mx_interceptor *previous = compiler ? mx_current_interceptor() : mx_intercept(trace ? &trace->interceptor : NULL);
    mx_batcher *batcher = mx_swap_batcher(NULL);
    const uint64_t scope = mx_storage_scope;
    mx_storage_scope = 0;
    const int outcome = lua_pcall(L, lua_gettop(L) - 2, LUA_MULTRET, 0);
    mx_storage_scope = scope;
    mx_swap_batcher(batcher);
    mx_intercept(previous);
    if (compiler) mx_compiler_suspend(compiler, was_suspended);
    return outcome == LUA_OK ? lua_gettop(L) - 1 : lua_error(L);
}

static mx_trace *check_tracing(lua_State *L) {
    if (!mx_trace_current()) mxlua_raise(L, "no function is being traced");
    return mx_trace_current();
}

static int l_is_tracing(lua_State *L) {
    lua_pushboolean(L, mx_trace_current() != NULL);
    return 1;
}

/* swap_trace_scope(is_paused, is_predicting): returns the previous two. A nil leaves its flag alone. */
static int l_swap_trace_scope(lua_State *L) {
    mx_trace_scope *scope = &check_tracing(L)->scope;
    const mx_trace_scope before = *scope;
    if (!lua_isnoneornil(L, 1)) scope->is_paused = lua_toboolean(L, 1);
    if (!lua_isnoneornil(L, 2)) scope->is_predicting = lua_toboolean(L, 2);
    lua_pushboolean(L, before.is_paused);
    lua_pushboolean(L, before.is_predicting);
    return 2;
}

/* trace_argument(array): a stand-in for the next argument. */
static int l_trace_argument(lua_State *L) {
    mx_trace *trace = check_tracing(L);
    mx_ndarray **slot = mxlua_new_array(L);
    const mx_port port = {.kind = MX_PORT_ARGUMENT, .index = trace->num_arguments};
    mxlua_check(L, mx_trace_input(trace, mxlua_check_operand(L, 1, "export"), port, slot));
    return 1;
}

/* place_of(array): text that is equal for views of the same elements in the same shape. */
static int l_place_of(lua_State *L) {
    const mx_ndarray *array = mxlua_check_operand(L, 1, "export");
    lua_pushfstring(L, "%p+%I%s", (void *)array->storage, (lua_Integer)array->offset, MX_SHAPE_TEXT(&array->shape));
    return 1;
}

static void push_port(lua_State *L, const mx_trace *trace, int position) {
    const mx_port port = trace->variables.at[position];
    const mx_node *variable = &trace->graph->nodes[trace->graph->variables[position]];
    const mx_value_type type = trace->graph->values[variable->first_value];
    const char *name = variable->def->name; /* A finalizer may add nodes, which moves them. */
    lua_newtable(L);
    mxlua_set_text(L, "name", name);
    if (port.kind == MX_PORT_ARGUMENT)
        lua_pushinteger(L, port.index + 1);
    else if (port.array)
        mxlua_push_array(L, port.array);
    else /* It only lends its shape. */
        mxlua_check(L, mx_array_zeros(&type.shape, type.dtype, MX_HOST, mxlua_new_array(L)));
    lua_setfield(L, -2, port.kind == MX_PORT_ARGUMENT ? "argument" : "array");
}

/* traced_symbol(results, is_for_mxlua): the symbol, and for each variable {name, argument} or {name, array}. */
static int l_traced_symbol(lua_State *L) {
    const bool is_for_mxlua = lua_toboolean(L, 2);
    mx_trace *trace = check_tracing(L);
    const int num_results = mxlua_check_length(L, 1);
    for (int i = 0; i < num_results; i++, lua_pop(L, 1)) {
        lua_rawgeti(L, 1, i + 1);
        mxlua_check(L, mx_trace_output(trace, mxlua_check_operand(L, -1, "export"),
                                       (mx_port){.kind = MX_PORT_RESULT, .index = i}));
    }
    mxlua_check(L, mx_trace_finish(trace));
    mx_symbol **symbol = mxlua_new_symbol(L);
    if (mx_trace_to_symbol(trace, num_results, is_for_mxlua, symbol) != MX_OK) mxlua_raise_last_error(L, "export");
    lua_newtable(L);
    for (int i = 0; i < trace->graph->num_variables; i++) {
        push_port(L, trace, i);
        lua_rawseti(L, -2, i + 1);
    }
    return 2;
}

void mxlua_open_traces(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"new_trace", l_new_trace},
        {"is_tracing", l_is_tracing},
        {"trace_argument", l_trace_argument},
        {"place_of", l_place_of},
        {"traced_symbol", l_traced_symbol},
        {"swap_trace_scope", l_swap_trace_scope},
        {NULL, NULL},
    };
    luaL_setfuncs(L, functions, 0);
    mxlua_set_holding_functions(L, (const luaL_Reg[]){{"under", l_under}, {NULL, NULL}});
    mxlua_new_handle_type(L, TRACE, (const luaL_Reg[]){{"__gc", free_trace}, {"__close", free_trace}, {NULL, NULL}});
}
