/* Flat graphs and their passes, as a private handle whose methods change it in place. mx/graph is the interface. */
#include <string.h>

#include "autograd/formats/json.h"
#include "autograd/formats/lower.h"
#include "autograd/graph/eager.h"
#include "autograd/graph/inputs.h"
#include "autograd/passes/gradient.h"
#include "autograd/passes/passes.h"
#include "bindings/c/base/callbacks.h"
#include "bindings/c/graphs/graphs.h"

#define OWNER "mx.Owner"

static mx_graph **check_graph_to_change(lua_State *L) {
    mxlua_check_unshared(L);
    return mxlua_check_graph(L, 1);
}

static int l_free(lua_State *L) {
    mx_graph_free(mxlua_take_to_free(L, MXLUA_GRAPH));
    return 0;
}

/* Holds what is being turned into Lua values, in case that raises. */
typedef struct owner {
    char *text;
    mx_program *program;
} owner;

static owner *new_owner(lua_State *L) {
    owner *o = mxlua_new_room(L, 1, sizeof *o);
    luaL_setmetatable(L, OWNER);
    return o;
}

static void clear(owner *o) {
    mx_free(o->text);
    mx_program_free(o->program);
    *o = (owner){0};
}

static int l_clear(lua_State *L) {
    clear(luaL_checkudata(L, 1, OWNER));
    return 0;
}

static int l_empty(lua_State *L) {
    mxlua_check(L, mx_graph_create(mxlua_new_graph(L)));
    return 1;
}

static int l_from_json(lua_State *L) {
    if (lua_type(L, 1) != LUA_TSTRING) mxlua_raise(L, "load_json: expected text, got %s", mxlua_type_name(L, 1));
    const mx_graph_source from = {.bytes = lua_tostring(L, 1), .size = lua_rawlen(L, 1)};
    mxlua_check(L, mxlua_load_graph(L, from, mxlua_new_graph(L), NULL));
    return 1;
}

/* from_tape(array...) */
static int l_from_tape(lua_State *L) {
    const int count = lua_gettop(L);
    mx_ndarray **heads = mxlua_new_room(L, (size_t)count, sizeof *heads);
    mx_graph **slot = mxlua_new_graph(L);
    mxlua_settle(L, 0, false, "get_symbol");
    for (int i = 0; i < count; i++) heads[i] = mxlua_check_any_storage(L, i + 1, "get_symbol");
    if (mx_graph_from_tape(heads, count, slot) != MX_OK) mxlua_raise_last_error(L, "get_symbol");
    return 1;
}

static int l_save(lua_State *L) {
    const char *path = mxlua_check_path(L, 2, "save", MXLUA_WRITE);
    mxlua_check(L, mx_graph_save(*mxlua_check_graph(L, 1), path));
    return 0;
}

/* to_json(graph, is_for_mxlua) */
static int l_to_json(lua_State *L) {
    const bool is_for_mxlua = lua_toboolean(L, 2);
    owner *o = new_owner(L);
    mxlua_check(L, (is_for_mxlua ? mx_graph_to_mxlua_json : mx_graph_to_json)(*mxlua_check_graph(L, 1), &o->text));
    lua_pushstring(L, o->text);
    clear(o);
    return 1;
}

static int l_copy(lua_State *L) {
    const mx_graph *graph = *mxlua_check_graph(L, 1);
    mxlua_check(L, mx_graph_copy(graph, mxlua_new_graph(L)));
    return 1;
}

/* The collector cannot see a symbol's nodes, so it is told of them. */
static int l_symbol(lua_State *L) {
    enum { NODES_PER_KILOBYTE = 4 };
    const mx_graph *graph = *mxlua_check_graph(L, 1);
    if (lua_gc(L, LUA_GCISRUNNING) == 1) lua_gc(L, LUA_GCSTEP, 1 + graph->num_nodes / NODES_PER_KILOBYTE);
    mxlua_check(L, mx_symbol_of_graph(graph, mxlua_new_symbol(L)));
    return 1;
}

/* declare(graph, node, who, shape, dtype, stype), where any may be nil and the shape may hold -1. */
static int l_declare(lua_State *L) {
    const mx_graph *graph = *check_graph_to_change(L);
    mx_value_type *type = mx_graph_type(graph, (mx_entry){mxlua_check_node(L, 2, graph), 0});
    const char *who = luaL_checkstring(L, 3);
    type->dtype = mxlua_opt_dtype(L, 5, type->dtype, who);
    if (!lua_isnoneornil(L, 6)) type->layout = mxlua_opt_stype(L, 6, who);
    if (!lua_isnoneornil(L, 4)) type->shape = mxlua_check_partial_shape(L, 4, who);
    return 0;
}

/* tag(graph, node, key, value) */
static int l_tag(lua_State *L) {
    mx_graph *graph = *check_graph_to_change(L);
    const mx_tag tag = {luaL_checkstring(L, 3), luaL_checkstring(L, 4)};
    mxlua_check(L, mx_graph_amend(graph, mxlua_check_node(L, 2, graph), NULL, &tag, 1));
    return 0;
}

/* The passes take the caller's name next, for their errors. */
static int finish_pass(lua_State *L, mx_status status) {
    if (status != MX_OK) mxlua_raise_last_error(L, lua_tostring(L, 2));
    return 0;
}

static int l_check_names(lua_State *L) { return finish_pass(L, mx_graph_check_names(*mxlua_check_graph(L, 1))); }
static int l_order_mutation(lua_State *L) { return finish_pass(L, mx_order_mutation(check_graph_to_change(L))); }

static bool is_same_op(const mx_op *op, const void *wanted) { return op == wanted; }

/* decompose(graph, who, operator) */
static int l_decompose(lua_State *L) {
    const mx_op *op = mx_op_lookup(luaL_checkstring(L, 3));
    return finish_pass(L, mx_decompose(check_graph_to_change(L), is_same_op, op));
}

static int l_lower_for_mxnet(lua_State *L) { return finish_pass(L, mx_lower_for_mxnet(check_graph_to_change(L))); }

static int l_check_inputs(lua_State *L) {
    finish_pass(L, mx_check_input_shapes(*mxlua_check_graph(L, 1)));
    return finish_pass(L, mx_check_input_dtypes(*mxlua_check_graph(L, 1)));
}

/* infer_shapes(graph, who, is_partial) */
static int l_infer_shapes(lua_State *L) {
    mx_graph *graph = *check_graph_to_change(L);
    finish_pass(L, mx_infer_shapes(graph));
    return finish_pass(L, lua_toboolean(L, 3) ? MX_OK : mx_require_shapes(graph));
}

/* infer_types(graph, who, is_partial, defaults_all) */
static int l_infer_types(lua_State *L) {
    mx_graph *graph = *check_graph_to_change(L);
    finish_pass(L, mx_infer_types(graph, lua_toboolean(L, 4)));
    return finish_pass(L, lua_toboolean(L, 3) ? MX_OK : mx_require_types(graph));
}

static int l_infer_storage(lua_State *L) { return finish_pass(L, mx_infer_storage_types(*check_graph_to_change(L))); }

/* optimize(graph, name) */
static int l_optimize(lua_State *L) {
    const mx_pass *pass = mx_optimizing_passes;
    while (pass->name && strcmp(pass->name, luaL_checkstring(L, 2)) != 0) pass++;
    if (!pass->run) mxlua_raise(L, "there is no such pass");
    return finish_pass(L, pass->run(check_graph_to_change(L)));
}

/* Reads nil or a table of contexts by name into room that it pushes, and gives their number. */
static int check_groups(lua_State *L, int index, const char *who, const mx_group **groups) {
    index = lua_absindex(L, index);
    int count = 0;
    if (lua_isnil(L, index)) return 0;
    if (!lua_istable(L, index))
        mxlua_raise(L, "%s: expected group2ctx to be a table, got %s", who, mxlua_type_name(L, index));
    for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) count++;
    mx_group *all = mxlua_new_room(L, (size_t)count, sizeof *all);
    int found = 0;
    lua_createtable(L, count, 0); /* Keeps the names, whatever happens to the caller's table. */
    for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
        if (lua_type(L, -2) != LUA_TSTRING) mxlua_raise(L, "%s: expected group2ctx to hold contexts by name", who);
        if (found < count) all[found++] = (mx_group){lua_tostring(L, -2), mxlua_opt_context(L, -1, who)};
        lua_pushvalue(L, -2);
        lua_rawseti(L, -4, found);
    }
    *groups = all;
    return found;
}

static const mx_req *check_reqs(lua_State *L, int index, const char *who, int count) {
    luaL_checktype(L, index, LUA_TTABLE);
    mx_req *reqs = mxlua_new_room(L, (size_t)count, sizeof *reqs);
    for (int i = 0; i < count; i++, lua_pop(L, 1)) {
        lua_rawgeti(L, index, i + 1);
        reqs[i] = mxlua_opt_req(L, -1, who);
    }
    return reqs;
}

mx_completion mxlua_check_completion(lua_State *L) {
    enum { WHO = 2, CTX, GROUPS, REQS };
    const char *who = luaL_checkstring(L, WHO);
    mx_completion completion = {.ctx = mxlua_opt_context(L, CTX, who)};
    completion.num_groups = check_groups(L, GROUPS, who, &completion.groups);
    if (!lua_isnil(L, REQS)) completion.reqs = check_reqs(L, REQS, who, (*mxlua_check_graph(L, 1))->num_variables);
    return completion;
}

/* place(graph, who, ctx, group2ctx) */
static int l_place(lua_State *L) {
    lua_settop(L, 5);
    const mx_completion c = mxlua_check_completion(L);
    mx_graph **graph = check_graph_to_change(L);
    finish_pass(L, mx_assign_contexts(*graph, c.ctx, c.groups, c.num_groups));
    return finish_pass(L, mx_copy_across_contexts(graph));
}

/* complete(graph, who, ctx, group2ctx, reqs) */
static int l_complete(lua_State *L) {
    lua_settop(L, 5);
    const mx_completion completion = mxlua_check_completion(L);
    return finish_pass(L, mx_complete(check_graph_to_change(L), &completion));
}

enum { AGGREGATE = 5 };

/* The Lua function makes a graph whose heads are `count` variables and then their sum, which is spliced in. */
static mx_status aggregate_in_lua(void *context, mx_graph *graph, const mx_entry *parts, int count, mx_entry *sum) {
    lua_State *L = context;
    lua_pushvalue(L, AGGREGATE);
    lua_pushinteger(L, count);
    if (lua_pcall(L, 1, 1, 0) != LUA_OK)
        return mx_fail(MX_ERR_ARGUMENT, "%s",
                       lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "aggregate failed");
    mx_graph **part = luaL_testudata(L, -1, MXLUA_GRAPH);
    mx_status status = mx_fail(MX_ERR_ARGUMENT, "aggregate must give one output, and add no variable");
    if (part && *part && (*part)->num_variables == count && (*part)->num_heads == count + 1) {
        (*part)->heads[0] = (*part)->heads[count];
        (*part)->num_heads = 1;
        status = mx_graph_inline(graph, *part, parts, sum);
    }
    lua_pop(L, 1);
    return status;
}

/* gradient(graph, who, reqs, mirrors, aggregate), with a request for each variable. */
static int l_gradient(lua_State *L) {
    lua_settop(L, AGGREGATE);
    mx_graph **graph = check_graph_to_change(L);
    const mx_req *reqs = check_reqs(L, 3, luaL_checkstring(L, 2), (*graph)->num_variables);
    const mx_gradient_options options = {lua_toboolean(L, 4), lua_isnil(L, AGGREGATE) ? NULL : aggregate_in_lua, L};
    mx_graph *taken = *graph; /* Out of its slot, where the Lua function could find it half made. */
    *graph = NULL;
    const mx_status status = mx_add_backward(&taken, reqs, &options);
    *graph = taken;
    return finish_pass(L, status);
}

/* plan(graph, who, shares_nothing): the plan of the graph as it is. */
static int l_plan(lua_State *L) {
    const mx_program_options options = {.skipped_passes = MX_EVERY, .shares_nothing = lua_toboolean(L, 3)};
    owner *o = new_owner(L);
    finish_pass(L, mx_program_create(*mxlua_check_graph(L, 1), &options, &o->program));
    mxlua_push_plan(L, o->program);
    clear(o);
    return 1;
}

void mxlua_open_graphs(lua_State *L) {
    static const luaL_Reg methods[] = {
        {"__gc", l_free},
        {"__close", l_free},
        {"save", l_save},
        {"to_json", l_to_json},
        {"copy", l_copy},
        {"symbol", l_symbol},
        {"declare", l_declare},
        {"tag", l_tag},
        {"check_names", l_check_names},
        {"check_inputs", l_check_inputs},
        {"order_mutation", l_order_mutation},
        {"decompose", l_decompose},
        {"lower_for_mxnet", l_lower_for_mxnet},
        {"infer_shapes", l_infer_shapes},
        {"infer_types", l_infer_types},
        {"infer_storage", l_infer_storage},
        {"optimize", l_optimize},
        {"place", l_place},
        {"complete", l_complete},
        {"gradient", l_gradient},
        {"plan", l_plan},
        {NULL, NULL},
    };
    static const luaL_Reg functions[] = {
        {"empty", l_empty}, {"from_json", l_from_json}, {"from_tape", l_from_tape}, {NULL, NULL}};
    mxlua_new_handle_type(L, MXLUA_GRAPH, methods);
    mxlua_new_handle_type(L, MXLUA_GRAPH, mxlua_graph_queries);
    mxlua_new_handle_type(L, MXLUA_GRAPH, mxlua_graph_calls);
    mxlua_new_handle_type(L, OWNER, (const luaL_Reg[]){{"__gc", l_clear}, {NULL, NULL}});
    luaL_newlib(L, functions);
    lua_newtable(L);
    for (const mx_pass *pass = mx_optimizing_passes; pass->name; pass++) {
        if (!pass->run) continue;
        lua_pushstring(L, pass->name);
        lua_rawseti(L, -2, luaL_len(L, -2) + 1);
    }
    lua_setfield(L, -2, "optimizing_passes");
    lua_setfield(L, -2, "graphs");
}
