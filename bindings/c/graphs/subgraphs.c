/* Cutting subgraphs out of symbols, and making control-flow nodes of them. mx/graph/control.lua is the interface. */
#include "autograd/control/control.h"
#include "bindings/c/base/callbacks.h"
#include "bindings/c/graphs/graphs.h"

/* mark(): tells the nodes to come from those so far. */
static int l_mark(lua_State *L) {
    lua_pushinteger(L, mx_symbol_next_serial());
    return 1;
}

/* cut(symbol, mark, kept): a flat graph, and a symbol with an output for each of its variables, or nil. */
static int l_cut(lua_State *L) {
    lua_settop(L, 3);
    const mx_symbol *symbol = mxlua_check_symbol(L, 1, "cut");
    const mx_symbol *kept = lua_isnil(L, 3) ? NULL : mxlua_check_symbol(L, 3, "cut");
    const lua_Integer mark = luaL_checkinteger(L, 2);
    mx_graph **graph = mxlua_new_graph(L);
    mx_symbol **inputs = mxlua_new_symbol(L);
    mxlua_check(L, mx_subgraph_cut(symbol, mark, kept, graph, inputs));
    if (!*inputs) lua_pop(L, 1);
    return *inputs ? 2 : 1;
}

/* identity(symbol): text that is equal for the same output of the same node. */
static int l_identity(lua_State *L) {
    const mx_symbol_entry entry = mxlua_check_symbol(L, 1, "identity")->outputs[0];
    lua_pushfstring(L, "%I:%d", (lua_Integer)entry.node->serial, entry.output);
    return 1;
}

/* create(operator, attributes, num_inputs, graphs...): a descriptor. */
static int l_create(lua_State *L) {
    enum { KIND = 1, ATTRIBUTES, NUM_INPUTS, GRAPHS };
    const mx_op *kind = mx_op_lookup(luaL_checkstring(L, KIND));
    const int count = mx_count_subgraphs(kind);
    luaL_argcheck(L, count && lua_gettop(L) == NUM_INPUTS + count, KIND, "expected control flow and its subgraphs");
    const int num_in = (int)luaL_checkinteger(L, NUM_INPUTS);
    const char **attributes = mxlua_check_texts(L, ATTRIBUTES);
    const mx_op **slot = mxlua_new_descriptor(L);
    const mx_graph *graphs[MX_MAX_SUBGRAPHS];
    for (int i = 0; i < count; i++) graphs[i] = *mxlua_check_graph(L, GRAPHS + i);
    if (mx_control_create(kind, attributes, graphs, count, num_in, slot) != MX_OK)
        mxlua_raise_last_error(L, kind->name + 1);
    return 1;
}

void mxlua_open_subgraphs(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"mark", l_mark}, {"cut", l_cut}, {"identity", l_identity}, {"create", l_create}, {NULL, NULL}};
    lua_newtable(L);
    mxlua_set_holding_functions(L, functions);
    lua_setfield(L, -2, "subgraphs");
}
