/* What the files that bind graphs, executors, compiled functions and custom operators share. */
#pragma once

#include "autograd/executor/executor.h"
#include "autograd/formats/json.h"
#include "bindings/c/calls/call.h"

/* mx_graph_read, where Custom nodes may be this state's operators. */
mx_status mxlua_load_graph(lua_State *L, mx_graph_source from, mx_graph **graph, mx_array_list **weights);

/* Reads the arguments (graph, who, ctx, group2ctx, reqs), of which the last three may be nil, into room that it pushes.
 */
mx_completion mxlua_check_completion(lua_State *L);

/* Pushes a table of the sizes and of every value's place. */
void mxlua_push_plan(lua_State *L, const mx_program *program);

/* The methods of a graph that only read it, which end with {NULL}. */
extern const luaL_Reg mxlua_graph_queries[], mxlua_graph_calls[];

/* custom.c */

/* Pushes a handle, which owns the descriptor that is put in its slot. */
const mx_op **mxlua_new_descriptor(lua_State *L);

/* Pushes room for a list of strings, and NULL after them. They last as long as the list does. */
const char **mxlua_check_texts(lua_State *L, int list);

/* For mx.core: see glue.h. */
void mxlua_open_compile(lua_State *L);
void mxlua_open_custom(lua_State *L);
void mxlua_open_decisions(lua_State *L);
void mxlua_open_executors(lua_State *L);
void mxlua_open_function(lua_State *L);
void mxlua_open_graphs(lua_State *L);
void mxlua_open_subgraphs(lua_State *L);
void mxlua_open_traces(lua_State *L);
