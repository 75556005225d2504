/* Symbols, and composing them. mx/sym.lua and mx/symbol are the interface. */
#include <stdlib.h>
#include <string.h>

#include "autograd/graph/inputs.h"
#include "bindings/c/calls/call.h"
#include "ops/core/dynamic.h"

#define SYMBOL "mx.Symbol"
#define DEFINITION "mx.Definition"

static const char describer_key; /* Of the Lua function that gives a new node its name and its tags. */

mx_graph **mxlua_new_graph(lua_State *L) { return mxlua_new_slot(L, MXLUA_GRAPH); }

mx_graph **mxlua_check_graph(lua_State *L, int index) {
    mx_graph **slot = luaL_checkudata(L, index, MXLUA_GRAPH);
    if (!*slot) mxlua_raise(L, "this graph has been freed");
    return slot;
}

int mxlua_check_node(lua_State *L, int index, const mx_graph *graph) {
    const lua_Integer number = luaL_checkinteger(L, index);
    luaL_argcheck(L, number >= 1 && number <= graph->num_nodes, index, "no such node");
    return (int)number - 1;
}

mx_symbol **mxlua_new_symbol(lua_State *L) { return mxlua_new_slot(L, SYMBOL); }

mx_symbol *mxlua_check_symbol(lua_State *L, int index, const char *who) {
    mx_symbol **slot = luaL_testudata(L, index, SYMBOL);
    if (!slot || !*slot) mxlua_raise(L, "%s: expected a symbol, got %s", who, mxlua_type_name(L, index));
    return *slot;
}

static mx_symbol_entry check_single(lua_State *L, int index, const char *who) {
    const mx_symbol *symbol = mxlua_check_symbol(L, index, who);
    if (symbol->num_outputs != 1)
        mxlua_raise(L, "%s: expected a symbol with one output, got one with %d; pick one, as in s[1]", who,
                    symbol->num_outputs);
    return symbol->outputs[0];
}

bool mxlua_is_symbol(lua_State *L, int index) {
    return !mxlua_array_slot(L, index) && luaL_testudata(L, index, SYMBOL) != NULL;
}

mx_dtype mxlua_declared_dtype(lua_State *L, int index) {
    const mx_def *def = check_single(L, index, "arithmetic").node->def;
    mx_dtype dtype = MX_DTYPE_UNKNOWN;
    return !def->op && mx_def_dtype_hint(def, &dtype) == MX_OK ? dtype : MX_DTYPE_UNKNOWN;
}

static int compare_tags(const void *a, const void *b) {
    return strcmp(((const mx_tag *)a)->key, ((const mx_tag *)b)->key);
}

/* The table's strings stay alive for as long as it does. The tags are sorted, as Lua's order changes from run to run,
 * and the same graph should give the same file. */
static int read_tags(lua_State *L, int table, mx_tag *tags) {
    int count = 0;
    luaL_checktype(L, table, LUA_TTABLE);
    for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
        luaL_argcheck(L, lua_type(L, -2) == LUA_TSTRING && lua_type(L, -1) == LUA_TSTRING, table, "expected text");
        if (count == MX_MAX_TAGS) mxlua_raise(L, "a node holds at most %d attributes", MX_MAX_TAGS);
        tags[count++] = (mx_tag){mx_tag_key(lua_tostring(L, -2)), lua_tostring(L, -1)};
    }
    qsort(tags, (size_t)count, sizeof *tags, compare_tags);
    return count;
}

/* An operator with any number of inputs also takes them as one symbol, as it takes a list of arrays. The entries are
 * borrowed, so read them after the last Lua allocation. */
static const mx_symbol_entry *read_inputs(lua_State *L, const mxlua_op_call *call, mx_symbol_entry *room, int *count) {
    if (call->num_inputs == 1 && mx_op_num_inputs(call->op, call->attrs) == MX_ANY_COUNT) {
        const mx_symbol *all = mxlua_check_symbol(L, call->first_input, call->name);
        *count = all->num_outputs;
        return all->outputs;
    }
    *count = call->num_inputs;
    for (int i = 0; i < *count; i++)
        if (!lua_isnil(L, call->first_input + i)) room[i] = check_single(L, call->first_input + i, call->name);
    return room;
}

void mxlua_compose(lua_State *L, const mxlua_op_call *call) {
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    int num_inputs;
    mx_symbol_entry *room = mxlua_new_room(L, (size_t)call->num_inputs, sizeof *room);
    read_inputs(L, call, room, &num_inputs); /* A wrong call uses up no name. */
    lua_rawgetp(L, LUA_REGISTRYINDEX, &describer_key);
    lua_pushstring(L, call->name);
    lua_pushboolean(L, call->is_arithmetic);
    if (call->options) lua_pushvalue(L, call->options);
    lua_call(L, call->options ? 3 : 2, 2);
    const int description = lua_gettop(L);
    const char *name = lua_tostring(L, description - 1);
    mx_symbol **slot = mxlua_new_symbol(L);
    mx_tag tags[MX_MAX_TAGS];
    const mx_def draft = {call->op, call->attrs, name, call->given, read_tags(L, description, tags), tags, 0};
    const mx_symbol_entry *inputs = read_inputs(L, call, room, &num_inputs);
    if (mx_symbol_compose(&draft, inputs, num_inputs, slot) != MX_OK) mxlua_raise_last_error(L, call->name);
}

/* set_node_describer(fn), where fn(called_name, is_arithmetic, options) gives a name and a table of tags. */
static int l_set_node_describer(lua_State *L) {
    lua_settop(L, 1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &describer_key);
    return 0;
}

/* variable(name, tags) */
static int l_variable(lua_State *L) {
    mx_tag tags[MX_MAX_TAGS];
    const mx_def draft = {.name = luaL_checkstring(L, 1), .num_tags = read_tags(L, 2, tags), .tags = tags};
    mx_shape shape;
    if (mx_def_shape_hint(&draft, &shape) != MX_OK || mx_symbol_compose(&draft, NULL, 0, mxlua_new_symbol(L)) != MX_OK)
        mxlua_raise_last_error(L, "var");
    return 1;
}

static const mx_symbol *symbol_in_list(lua_State *L, lua_Integer position) {
    lua_rawgeti(L, 1, position);
    const mx_symbol *symbol = mxlua_check_symbol(L, -1, "Group");
    lua_pop(L, 1);
    return symbol;
}

/* group(list), of a list that nothing else refers to. */
static int l_group(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    const lua_Integer length = (lua_Integer)lua_rawlen(L, 1);
    int64_t count = 0;
    for (lua_Integer i = 1; i <= length; i++) count += symbol_in_list(L, i)->num_outputs;
    if (count > MX_MAX_GRAPH_ITEMS) mxlua_raise(L, "Group: a symbol has at most %d outputs", MX_MAX_GRAPH_ITEMS);
    mx_symbol_entry *outputs = mxlua_new_room(L, (size_t)count, sizeof *outputs), *next = outputs;
    mx_symbol **slot = mxlua_new_symbol(L);
    for (lua_Integer i = 1; i <= length; i++) {
        const mx_symbol *part = symbol_in_list(L, i);
        for (int output = 0; output < part->num_outputs; output++) *next++ = part->outputs[output];
    }
    if (mx_symbol_create(outputs, (int)count, slot) != MX_OK) mxlua_raise_last_error(L, "Group");
    return 1;
}

/* output(symbol, position) */
static int l_output(lua_State *L) {
    const mx_symbol *symbol = mxlua_check_symbol(L, 1, "index");
    const lua_Integer position = luaL_checkinteger(L, 2);
    luaL_argcheck(L, position >= 1 && position <= symbol->num_outputs, 2, "out of range");
    mxlua_check(L, mx_symbol_create(&symbol->outputs[position - 1], 1, mxlua_new_symbol(L)));
    return 1;
}

void mxlua_push_output_name(lua_State *L, const mx_def *def, int output) {
    const char *own = mx_own_output_name(def, output);
    if (own)
        lua_pushstring(L, own);
    else
        lua_pushfstring(L, "%s_%s", def->name, mx_op_output_name(def->op, def->attrs, output).text);
}

static int l_list_outputs(lua_State *L) {
    const mx_symbol *symbol = mxlua_check_symbol(L, 1, "list_outputs");
    lua_createtable(L, symbol->num_outputs, 0);
    for (int i = 0; i < symbol->num_outputs; i++) {
        mxlua_push_output_name(L, symbol->outputs[i].node->def, symbol->outputs[i].output);
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
}

void mxlua_push_attrs(lua_State *L, const mx_def *def) {
    lua_newtable(L);
    const mx_dynamic *made = mx_op_description(def->op);
    for (const char *const *pair = made ? made->attributes : NULL; pair && *pair; pair += 2)
        mxlua_set_text(L, pair[0], pair[1]);
    mx_attr_text text;
    for (const mx_attr *attr = def->op ? def->op->schema : NULL; attr && attr->name; attr++)
        if (mx_def_attr_text(def, attr, &text)) mxlua_set_text(L, attr->name, text.text);
    for (int i = 0; i < def->num_tags; i++) mxlua_set_text(L, def->tags[i].key, def->tags[i].value);
}

/* describe(symbol): the name and attributes of the node that all its outputs come from, or nothing. */
static int l_describe(lua_State *L) {
    const mx_symbol_node *node = mx_symbol_only_node(mxlua_check_symbol(L, 1, "attr"));
    if (!node) return 0;
    mx_def **def = mxlua_new_slot(L, DEFINITION); /* A finalizer may amend the node. */
    *def = mx_def_retain(node->def);
    lua_pushstring(L, (*def)->name);
    mxlua_push_attrs(L, *def);
    return 2;
}

/* amend(symbol, tags) */
static int l_amend(lua_State *L) {
    mx_symbol_node *node = mx_symbol_only_node(mxlua_check_symbol(L, 1, "set_attr"));
    if (!node) mxlua_raise(L, "set_attr: expected one node, got a group");
    mx_tag tags[MX_MAX_TAGS];
    const int num_tags = read_tags(L, 2, tags);
    mx_def *old = node->def;
    for (int i = 0; old->op && i < num_tags; i++)
        if (mx_op_find_attr(old->op, tags[i].key, &(const mx_attr *){NULL}) == MX_OK)
            mxlua_raise(L, "set_attr: '%s' belongs to the operator, and cannot change", tags[i].key);
    mxlua_check(L, mx_def_amend(old, NULL, tags, num_tags, &node->def));
    mx_def_release(old);
    return 0;
}

static int l_get_internals(lua_State *L) {
    const mx_symbol *symbol = mxlua_check_symbol(L, 1, "get_internals");
    mxlua_check(L, mx_symbol_internals(symbol, mxlua_new_symbol(L)));
    return 1;
}

/* children(symbol): the inputs of the node of its first output, or nothing. */
static int l_children(lua_State *L) {
    const mx_symbol_node *node = mxlua_check_symbol(L, 1, "get_children")->outputs[0].node;
    if (!node->num_in) return 0;
    mxlua_check(L, mx_symbol_create(node->edges, node->num_in, mxlua_new_symbol(L)));
    return 1;
}

/* substitute(symbol, inputs, num_variables), where `inputs` has a symbol at the position of each one to replace. */
static int l_substitute(lua_State *L) {
    const mx_symbol *symbol = mxlua_check_symbol(L, 1, "compose");
    luaL_checktype(L, 2, LUA_TTABLE);
    const lua_Integer count = luaL_checkinteger(L, 3);
    mx_symbol_entry *inputs = mxlua_new_room(L, (size_t)count, sizeof *inputs);
    mx_symbol **slot = mxlua_new_symbol(L);
    for (lua_Integer i = 0; i < count; i++, lua_pop(L, 1))
        if (lua_rawgeti(L, 2, i + 1) != LUA_TNIL) inputs[i] = check_single(L, -1, "compose");
    mxlua_check(L, mx_symbol_substitute(symbol, inputs, (int)count, slot));
    return 1;
}

/* compose(graph, node, inputs, made): a symbol of a node like that one, over a list of other inputs. It still waits for
 * the writes that it waited for: `made` has a symbol in place of each earlier node. */
static int l_compose(lua_State *L) {
    const mx_graph *graph = *mxlua_check_graph(L, 1);
    const int number = mxlua_check_node(L, 2, graph);
    const mx_node *node = &graph->nodes[number];
    luaL_checktype(L, 3, LUA_TTABLE);
    luaL_checktype(L, 4, LUA_TTABLE);
    mx_symbol_entry *edges = mxlua_new_room(L, (size_t)node->num_in + (size_t)node->num_after, sizeof *edges);
    mx_symbol **slot = mxlua_new_symbol(L);
    for (int i = 0; i < node->num_in; i++, lua_pop(L, 1)) {
        lua_rawgeti(L, 3, i + 1);
        edges[i] = check_single(L, -1, "rewrite");
    }
    int num_after = 0;
    for (int i = 0; i < node->num_after; i++, lua_pop(L, 1)) {
        const int earlier = mx_graph_input(graph, number, node->num_in + i).node;
        lua_rawgeti(L, 4, earlier + 1);
        if (mx_node_always_mutates(&graph->nodes[earlier]))
            edges[node->num_in + num_after++] = mxlua_check_symbol(L, -1, "rewrite")->outputs[0];
    }
    mxlua_check(L, mx_symbol_compose_after(node->def, edges, node->num_in, num_after, slot));
    return 1;
}

static int l_flatten(lua_State *L) {
    const mx_symbol *symbol = mxlua_check_symbol(L, 1, "graph");
    mxlua_check(L, mx_symbol_flatten(symbol, mxlua_new_graph(L)));
    return 1;
}

static int l_is_symbol(lua_State *L) {
    lua_pushboolean(L, mxlua_is_symbol(L, 1));
    return 1;
}

static int l_length(lua_State *L) {
    lua_pushinteger(L, mxlua_check_symbol(L, 1, "#")->num_outputs);
    return 1;
}

/* The same outputs of the same nodes. */
static int l_same(lua_State *L) {
    const bool are_symbols = mxlua_is_symbol(L, 1) && mxlua_is_symbol(L, 2);
    const mx_symbol *a = are_symbols ? mxlua_check_symbol(L, 1, "==") : NULL;
    const mx_symbol *b = are_symbols ? mxlua_check_symbol(L, 2, "==") : NULL;
    bool is_same = are_symbols && a->num_outputs == b->num_outputs;
    for (int i = 0; is_same && i < a->num_outputs; i++)
        is_same = a->outputs[i].node == b->outputs[i].node && a->outputs[i].output == b->outputs[i].output;
    lua_pushboolean(L, is_same);
    return 1;
}

static int l_collect(lua_State *L) {
    mx_symbol_free(mxlua_take_to_free(L, SYMBOL));
    return 0;
}

static int collect_definition(lua_State *L) {
    mx_def_release(mxlua_take_to_free(L, DEFINITION));
    return 0;
}

void mxlua_open_symbols(lua_State *L) {
    static const luaL_Reg metamethods[] = {{"__gc", l_collect}, {"__len", l_length}, {"__eq", l_same}, {NULL, NULL}};
    static const luaL_Reg functions[] = {
        {"set_node_describer", l_set_node_describer},
        {"variable", l_variable},
        {"group", l_group},
        {"output", l_output},
        {"list_outputs", l_list_outputs},
        {"describe", l_describe},
        {"amend", l_amend},
        {"get_internals", l_get_internals},
        {"children", l_children},
        {"substitute", l_substitute},
        {"compose", l_compose},
        {"flatten", l_flatten},
        {NULL, NULL},
    };
    mxlua_new_handle_type(L, DEFINITION, (const luaL_Reg[]){{"__gc", collect_definition}, {NULL, NULL}});
    lua_newtable(L);
    mxlua_set_holding_functions(L, functions);
    lua_pushcfunction(L, l_is_symbol);
    lua_setfield(L, -2, "is_symbol");
    luaL_newmetatable(L, SYMBOL);
    luaL_setfuncs(L, metamethods, 0);
    lua_setfield(L, -2, "metatable");
    lua_setfield(L, -2, "symbols");
}
