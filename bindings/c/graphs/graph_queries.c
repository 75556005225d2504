/* Flat graphs and memory plans as Lua tables, in which nodes and outputs count from 1. */
#include "autograd/passes/passes.h"
#include "bindings/c/graphs/graphs.h"
#include "ops/core/dynamic.h"

static void set_integer(lua_State *L, const char *key, lua_Integer value) {
    lua_pushinteger(L, value);
    lua_setfield(L, -2, key);
}

static void set_context(lua_State *L, mx_context ctx) {
    if (!ctx.type) return;
    mxlua_push_context(L, ctx);
    lua_setfield(L, -2, "ctx");
}

/* {name, node, output, shape, dtype, stype, ctx}, less what is unknown. */
static void push_value(lua_State *L, const mx_graph *graph, mx_entry entry) {
    const mx_node *node = &graph->nodes[entry.node];
    const mx_value_type *type = mx_graph_type(graph, entry);
    lua_createtable(L, 0, 7);
    mxlua_push_output_name(L, node->def, entry.output);
    lua_setfield(L, -2, "name");
    set_integer(L, "node", entry.node + 1);
    set_integer(L, "output", entry.output + 1);
    set_context(L, node->traits.ctx);
    mxlua_set_text(L, "stype", mx_stype_name(type->layout));
    if (type->dtype != MX_DTYPE_UNKNOWN) mxlua_set_text(L, "dtype", mx_dtype_name(type->dtype));
    if (!mx_shape_has_rank(&type->shape)) return;
    mxlua_push_shape(L, &type->shape);
    lua_setfield(L, -2, "shape");
}

/* Values that also have `is_aux`, `role` and `attrs`. */
static int l_variables(lua_State *L) {
    const mx_graph *graph = *mxlua_check_graph(L, 1);
    mx_variable_use *uses = mxlua_new_room(L, (size_t)graph->num_variables, sizeof *uses);
    mxlua_check(L, mx_find_variable_uses(graph, uses));
    lua_createtable(L, graph->num_variables, 0);
    for (int i = 0; i < graph->num_variables; i++) {
        const int n = graph->variables[i];
        push_value(L, graph, (mx_entry){n, 0});
        lua_pushboolean(L, uses[i].is_auxiliary);
        lua_setfield(L, -2, "is_aux");
        mxlua_set_text(L, "role", (const char *const[]){"input", "label", "optional", "parameter"}[uses[i].role]);
        mxlua_push_attrs(L, graph->nodes[n].def);
        lua_setfield(L, -2, "attrs");
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
}

static int l_heads(lua_State *L) {
    const mx_graph *graph = *mxlua_check_graph(L, 1);
    lua_createtable(L, graph->num_heads, 0);
    for (int i = 0; i < graph->num_heads; i++) {
        push_value(L, graph, graph->heads[i].entry);
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
}

/* The inputs are the very tables that earlier nodes have as outputs. The list of nodes is at index 2. */
static void set_edges(lua_State *L, const mx_graph *graph, int n) {
    const mx_node *node = &graph->nodes[n];
    lua_createtable(L, node->num_in, 0);
    for (int i = 0; i < node->num_in; i++) {
        const mx_entry input = mx_graph_input(graph, n, i);
        lua_rawgeti(L, 2, input.node + 1);
        lua_getfield(L, -1, "outputs");
        lua_rawgeti(L, -1, input.output + 1);
        lua_rawseti(L, -4, i + 1);
        lua_pop(L, 2);
    }
    lua_setfield(L, -2, "inputs");
    lua_createtable(L, node->num_after, 0);
    for (int i = 0; i < node->num_after; i++) {
        lua_pushinteger(L, mx_graph_input(graph, n, node->num_in + i).node + 1);
        lua_rawseti(L, -2, i + 1);
    }
    lua_setfield(L, -2, "control_deps");
}

static void set_dispatch(lua_State *L, const mx_graph *graph, int n) {
    mx_dispatch dispatch = MX_DISPATCH_DENSE;
    if (mx_node_is_sparse(graph, n)) mxlua_check(L, mx_node_dispatch(graph, n, &dispatch));
    mxlua_set_text(L, "dispatch", (const char *const[]){"dense", "sparse", "fallback"}[dispatch]);
}

static int l_nodes(lua_State *L) {
    const mx_graph *graph = *mxlua_check_graph(L, 1);
    lua_settop(L, 1);
    lua_createtable(L, graph->num_nodes, 0);
    for (int n = 0; n < graph->num_nodes; n++) {
        const mx_node *node = &graph->nodes[n];
        lua_createtable(L, 0, 8);
        mxlua_set_text(L, "name", node->def->name);
        mxlua_set_text(L, "op", node->op ? mx_op_kind(node->op)->name : "null");
        mxlua_push_attrs(L, node->def);
        lua_setfield(L, -2, "attrs");
        set_context(L, node->traits.ctx);
        if (node->traits.origin != MX_NO_NODE) set_integer(L, "origin", node->traits.origin + 1);
        if (node->op) set_dispatch(L, graph, n);
        set_edges(L, graph, n);
        lua_createtable(L, node->num_out, 0);
        for (int i = 0; i < node->num_out; i++) {
            push_value(L, graph, (mx_entry){n, i});
            lua_rawseti(L, -2, i + 1);
        }
        lua_setfield(L, -2, "outputs");
        lua_rawseti(L, 2, n + 1);
    }
    return 1;
}

const luaL_Reg mxlua_graph_queries[] = {
    {"variables", l_variables}, {"heads", l_heads}, {"nodes", l_nodes}, {NULL, NULL}};

/* Adds the table on top of the stack to the list below it, with its place. */
static void append_placed(lua_State *L, const mx_home *home, bool is_view) {
    mxlua_set_text(L, "place",
                   is_view                     ? "view"
                   : home->kind == MX_IN_ARENA ? "arena"
                   : home->kind == MX_IN_SPARE ? "sparse"
                                               : "array");
    set_integer(L, "bytes", (lua_Integer)home->bytes);
    if (home->kind == MX_IN_ARENA) set_integer(L, "offset", (lua_Integer)home->offset);
    lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
}

void mxlua_push_plan(lua_State *L, const mx_program *program) {
    const mx_graph *graph = program->graph;
    lua_newtable(L);
    set_integer(L, "planned_bytes", (lua_Integer)program->plan.planned_bytes);
    set_integer(L, "unshared_bytes", (lua_Integer)program->unshared_bytes);
    lua_newtable(L);
    for (int n = 0; n < graph->num_nodes; n++) {
        const mx_node *node = &graph->nodes[n];
        for (int i = 0; node->op && i < node->num_out; i++) {
            const mx_home *home = &program->plan.values[node->first_value + i];
            if (home->kind == MX_NOWHERE) continue;
            push_value(L, graph, (mx_entry){n, i});
            append_placed(L, home, program->needs[n].is_view);
        }
        if (program->plan.workspaces[n].kind == MX_NOWHERE) continue;
        lua_newtable(L);
        lua_pushfstring(L, "%s_workspace", node->def->name);
        lua_setfield(L, -2, "name");
        set_integer(L, "node", n + 1);
        set_context(L, node->traits.ctx);
        append_placed(L, &program->plan.workspaces[n], false);
    }
    lua_setfield(L, -2, "values");
}
