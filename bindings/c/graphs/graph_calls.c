/* The methods of a flat graph that call its operators, as the user's own code would. */
#include "autograd/graph/eager.h"
#include "autograd/trace/trace.h"
#include "bindings/c/graphs/graphs.h"

/* call(graph, node, options, inputs): calls a node's operator on a list of arrays or symbols. */
static int l_call(lua_State *L) {
    const mx_graph *graph = *mxlua_check_graph(L, 1);
    const int n = mxlua_check_node(L, 2, graph);
    const mx_node *node = &graph->nodes[n];
    if (!node->op) mxlua_raise(L, "a variable cannot be called");
    lua_settop(L, 4);
    luaL_checktype(L, 4, LUA_TTABLE);
    luaL_checkstack(L, node->num_in + LUA_MINSTACK, "too many inputs");
    for (int i = 0; i < node->num_in; i++) lua_rawgeti(L, 4, i + 1);
    mx_attrs attrs;
    mxlua_dispatch(L, &(mxlua_op_call){.op = node->op,
                                       .name = node->op->name,
                                       .attrs = mx_node_attrs_with_shape(graph, n, &attrs),
                                       .first_input = 5,
                                       .num_inputs = node->num_in,
                                       .options = lua_istable(L, 3) ? 3 : 0,
                                       .given = node->def->given});
    return 1;
}

enum { FROZEN_NODES = 4 };

typedef struct caller {
    lua_State *L;
    const mx_graph *graph;
    mxlua_mode mode;
    mx_mixed_precision precision;
} caller;

static mx_status invoke(const caller *c, const mx_invocation *call, bool predicts) {
    mx_trace *trace = predicts ? mx_trace_current() : NULL; /* An export passes the tag on. */
    const bool was_predicting = trace && trace->scope.is_predicting;
    if (trace) trace->scope.is_predicting = true;
    mxlua_calling_state = c->L;
    const mx_status status = mx_tape_invoke_mixed(call, c->mode.is_recording, c->precision);
    mxlua_calling_state = NULL;
    if (trace) trace->scope.is_predicting = was_predicting;
    return status;
}

static int l_collect(lua_State *L) {
    lua_pushboolean(L, mxlua_collect_for_retry(L, MX_ERR_MEMORY));
    return 1;
}

/* It must not raise, since the run owns arrays. */
static mx_status invoke_node(void *context, int node, mx_invocation *call) {
    const caller *c = context;
    lua_State *L = c->L;
    const bool predicts = mx_def_tag_is_true(c->graph->nodes[node].def, MX_PREDICT_TAG);
    lua_rawgeti(L, FROZEN_NODES, node + 1);
    call->is_train = c->mode.is_training && !predicts && !lua_toboolean(L, -1);
    lua_pop(L, 1);
    const mx_status status = invoke(c, call, predicts);
    if (status != MX_ERR_MEMORY || mx_current_interceptor()) return status;
    lua_pushcfunction(L, l_collect);
    const bool has_freed = lua_pcall(L, 0, 1, 0) == LUA_OK && lua_toboolean(L, -1);
    lua_pop(L, 1);
    return has_freed ? invoke(c, call, predicts) : status;
}

/* run(graph, arrays, ctx, frozen): gives a list of the heads, made by ordinary calls from a list of the variables. The
 * nodes in the set `frozen` run as in inference. */
static int l_run(lua_State *L) {
    const mx_graph *graph = *mxlua_check_graph(L, 1);
    luaL_checktype(L, 2, LUA_TTABLE);
    luaL_checktype(L, FROZEN_NODES, LUA_TTABLE);
    const mx_context ctx = mxlua_opt_context(L, 3, "run");
    caller c = {L, graph, mxlua_mode_of(L), mxlua_mixed_precision(L)};
    mxlua_pace_collector(L);
    mx_ndarray **variables = mxlua_new_room(L, (size_t)graph->num_variables + graph->num_heads, sizeof *variables);
    mx_ndarray **heads = variables + graph->num_variables;
    mxlua_push_array_slots(L, graph->num_heads);
    mxlua_fetch_operands(L, 2, graph->num_variables, false, variables, "run");
    mxlua_check(L, mx_graph_run_eagerly(graph, &(mx_eager_run){variables, heads, ctx, invoke_node, &c}));
    mxlua_fill_array_slots(L, heads, graph->num_heads);
    return 1;
}

const luaL_Reg mxlua_graph_calls[] = {{"call", l_call}, {"run", l_run}, {NULL, NULL}};
