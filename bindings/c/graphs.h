/* What the files that bind symbols, graphs and executors share. */
#pragma once

#include "autograd/executor/executor.h"
#include "autograd/formats/json.h"
#include "autograd/graph/symbol.h"
#include "bindings/c/call.h"
#include "bindings/c/handles.h"

/* As with arrays, the Lua value that these push owns whatever is put in its slot. */
mx_symbol **mxlua_new_symbol(lua_State *L);
mx_graph **mxlua_new_graph(lua_State *L);

mx_symbol *mxlua_check_symbol(lua_State *L, int index, const char *who);
mx_graph **mxlua_check_graph(lua_State *L, int index);
int mxlua_check_node(lua_State *L, int index, const mx_graph *graph); /* Lua counts them from 1. */

/* mx_graph_read, where Custom nodes may be this state's operators. */
mx_status mxlua_load_graph(lua_State *L, mx_graph_source from, mx_graph **graph, mx_array_list **weights);

/* Pushes "fc_output", or a variable's name. */
void mxlua_push_output_name(lua_State *L, const mx_def *def, int output);

/* Pushes the attributes and tags, as text by name. */
void mxlua_push_attrs(lua_State *L, const mx_def *def);

/* Reads the arguments (graph, who, ctx, group2ctx, reqs), of which the last three may be nil, into room that it pushes.
 */
mx_completion mxlua_check_completion(lua_State *L);

/* Pushes a table of the sizes and of every value's place. */
void mxlua_push_plan(lua_State *L, const mx_program *program);

/* The methods of a graph that only read it, which end with {NULL}. */
extern const luaL_Reg mxlua_graph_queries[], mxlua_graph_calls[];
