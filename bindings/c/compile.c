/* Traces and plans. mx/compile.lua decides when to make which. */
#include <string.h>

#include "autograd/passes/passes.h"
#include "autograd/tape/tape.h"
#include "autograd/trace/plan.h"
#include "bindings/c/callbacks.h"
#include "bindings/c/graphs.h"
#include "ops/elementwise/elementwise.h"

#define TRACE "mx.Trace"
#define PLAN "mx.Plan"

static void *check_handle(lua_State *L, int index, const char *type) {
    void *handle = *(void **)luaL_checkudata(L, index, type);
    luaL_argcheck(L, handle, index, "it has been freed");
    return handle;
}

static int free_trace(lua_State *L) {
    mx_trace_free(mxlua_take_to_free(L, TRACE));
    return 0;
}

static int free_plan(lua_State *L) {
    mx_plan_release(mxlua_take_to_free(L, PLAN));
    return 0;
}

static int l_new_trace(lua_State *L) {
    void **slot = mxlua_new_slot(L, TRACE);
    mx_trace *trace;
    mxlua_check(L, mx_trace_create(&trace));
    *slot = trace;
    return 1;
}

/* under(trace or nil, fn, ...): calls fn with that trace current. It cannot yield, so no other coroutine is traced. */
static int l_under(lua_State *L) {
    mx_trace *trace = lua_isnil(L, 1) ? NULL : check_handle(L, 1, TRACE);
    luaL_checkany(L, 2);
    mx_interceptor *previous = mx_intercept(trace ? &trace->interceptor : NULL);
    const int outcome = lua_pcall(L, lua_gettop(L) - 2, LUA_MULTRET, 0);
    mx_intercept(previous);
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

/* While recording, a stand-in is marked instead, and the plan hands its gradient on. */
static bool is_cut_off(lua_State *L, const mx_ndarray *argument) {
    return mx_tape_needs_graph(argument) && !mxlua_mode_of(L).is_recording;
}

/* trace_argument(array): a stand-in for the next argument. */
static int l_trace_argument(lua_State *L) {
    mx_trace *trace = check_tracing(L);
    mx_ndarray **slot = mxlua_new_array(L);
    const mx_port port = {.kind = MX_PORT_ARGUMENT, .index = trace->num_arguments};
    const mx_ndarray *argument = mxlua_check_operand(L, 1, "compile");
    mxlua_check(L, mx_trace_input(trace, argument, port, slot));
    if (is_cut_off(L, argument)) mxlua_check(L, mx_tape_cut_off(*slot, argument));
    return 1;
}

/* trace_has_reached(array): whether a traced backward has given it a gradient. */
static int l_trace_has_reached(lua_State *L) {
    const mx_trace *trace = check_tracing(L);
    const mx_history *variable = mxlua_check_operand(L, 1, "compile")->history;
    size_t i = 0;
    while (i < trace->num_reached && trace->reached[i] != variable) i++;
    lua_pushboolean(L, i < trace->num_reached);
    return 1;
}

static int l_trace_has_drawn(lua_State *L) {
    const mx_graph *graph = check_tracing(L)->graph;
    bool has_drawn = false;
    for (int n = 0; n < graph->num_nodes; n++)
        has_drawn |= graph->nodes[n].op && graph->nodes[n].op->flags & MX_OP_RANDOM;
    lua_pushboolean(L, has_drawn);
    return 1;
}

/* signature(array): text that is equal for arrays that one plan can serve; and the request that a stand-in for it
 * would be marked with, or nil if it is not on the tape. */
static int l_signature(lua_State *L) {
    const mx_ndarray *array = mxlua_check_operand(L, 1, "compile");
    int64_t words[MX_MAX_RANK + 1] = {(int64_t)array->ctx.id << 32 | mx_array_stype(array) << 24 |
                                      array->ctx.type << 16 | array->dtype << 8 | array->shape.rank};
    words[0] |= is_cut_off(L, array) << 30;
    memcpy(words + 1, array->shape.dims, (size_t)array->shape.rank * sizeof *words);
    const char *req = mx_tape_needs_grad(array) ? "write" : mx_tape_holds(array) ? "null" : NULL;
    lua_pushlstring(L, (const char *)words, (size_t)(array->shape.rank + 1) * sizeof *words);
    lua_pushstring(L, req);
    return 2;
}

static mx_ndarray **push_room(lua_State *L, size_t count) {
    return lua_newuserdatauv(L, count * sizeof(mx_ndarray *), 0);
}

/* make_plan(stand-ins for the arguments, results, mask of skipped passes, sibling plan) */
static int l_make_plan(lua_State *L) {
    mx_trace *trace = check_tracing(L);
    luaL_checktype(L, 1, LUA_TTABLE);
    lua_settop(L, 4);
    const int num_results = mxlua_check_length(L, 2);
    mx_ndarray **arguments = push_room(L, (size_t)trace->num_arguments + (size_t)num_results);
    void **slot = mxlua_new_slot(L, PLAN);
    const mx_plan_request request = {arguments,
                                     arguments + trace->num_arguments,
                                     num_results,
                                     {.skipped_passes = (mx_mask)luaL_checkinteger(L, 3)},
                                     lua_isnil(L, 4) ? NULL : check_handle(L, 4, PLAN)};
    mxlua_fetch_operands(L, 1, trace->num_arguments, false, arguments, "compile");
    mxlua_fetch_operands(L, 2, num_results, false, arguments + trace->num_arguments, "compile");
    mx_plan *plan;
    const int count = trace->num_arguments + num_results;
    mxlua_hold(arguments, count);
    const mx_status status = mx_plan_create(trace, &request, &plan);
    mxlua_let_go(arguments, count);
    if (status != MX_OK) mxlua_raise_last_error(L, "compile");
    *slot = plan;
    return 1;
}

static int l_plan_is_current(lua_State *L) {
    lua_pushboolean(L, mx_plan_is_current(check_handle(L, 1, PLAN)));
    return 1;
}

/* run_plan(plan, arguments): a list of results. */
static int l_run_plan(lua_State *L) {
    mx_plan *plan = check_handle(L, 1, PLAN);
    const int num_arguments = plan->num_arguments, num_results = plan->num_results;
    luaL_checktype(L, 2, LUA_TTABLE);
    mxlua_collect_ahead(L);
    mx_ndarray **arguments = push_room(L, (size_t)num_arguments + (size_t)num_results),
               **results = arguments + num_arguments;
    mxlua_push_array_slots(L, num_results);
    mxlua_fetch_operands(L, 2, num_arguments, false, arguments, "compile");
    mxlua_hold(arguments, num_arguments);
    const mx_status status = mx_plan_run(plan, arguments, results);
    mxlua_let_go(arguments, num_arguments);
    mxlua_check(L, status);
    mxlua_fill_array_slots(L, results, num_results);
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

/* traced_symbol(results): the symbol, and for each variable {name, argument} or {name, array}. */
static int l_traced_symbol(lua_State *L) {
    mx_trace *trace = check_tracing(L);
    const int num_results = mxlua_check_length(L, 1);
    for (int i = 0; i < num_results; i++, lua_pop(L, 1)) {
        lua_rawgeti(L, 1, i + 1);
        mxlua_check(L,
                    mx_trace_output(trace, mxlua_check_operand(L, -1, "export"), (mx_port){MX_PORT_RESULT, i, NULL}));
    }
    mxlua_check(L, mx_trace_end_phase(trace));
    bool writes = trace->graph->num_heads > num_results;
    for (int n = 0; n < trace->graph->num_nodes; n++) writes |= trace->graph->nodes[n].op == &mx_op_store;
    if (writes)
        mxlua_raise(L, "export: the block writes into an array that outlives the call, which a graph file cannot say");

    mx_symbol **symbol = mxlua_new_symbol(L);
    mxlua_check(L, mx_symbol_of_graph(trace->graph, symbol));
    lua_newtable(L);
    for (int i = 0; i < trace->graph->num_variables; i++) {
        push_port(L, trace, i);
        lua_rawseti(L, -2, i + 1);
    }
    return 2;
}

void mxlua_open_compile(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"new_trace", l_new_trace},
        {"is_tracing", l_is_tracing},
        {"trace_argument", l_trace_argument},
        {"signature", l_signature},
        {"plan_is_current", l_plan_is_current},
        {"free_plan", free_plan},
        {"place_of", l_place_of},
        {"traced_symbol", l_traced_symbol},
        {"trace_has_reached", l_trace_has_reached},
        {"trace_has_drawn", l_trace_has_drawn},
        {NULL, NULL},
    };
    static const luaL_Reg holding[] = {
        {"under", l_under}, {"make_plan", l_make_plan}, {"run_plan", l_run_plan}, {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
    mxlua_set_holding_functions(L, holding);
    mxlua_new_handle_type(L, TRACE, (const luaL_Reg[]){{"__gc", free_trace}, {"__close", free_trace}, {NULL, NULL}});
    mxlua_new_handle_type(L, PLAN, (const luaL_Reg[]){{"__gc", free_plan}, {NULL, NULL}});
    lua_newtable(L);
    for (int i = 0; mx_optimizing_passes[i].name; i++) {
        lua_pushstring(L, mx_optimizing_passes[i].name);
        lua_rawseti(L, -2, i + 1);
    }
    lua_setfield(L, -2, "optimizing_passes");
}
