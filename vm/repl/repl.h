/* Running a person's code at a terminal. */
#pragma once

#include <lua.h>
#include <stdbool.h>

/* The interactive prompt. */

/* Reads, runs and prints until the input ends. Call it in protected mode. */
void mxlua_repl(lua_State *L);

/* mx.repl(): the same, on the variables of the Lua function that calls it. */
int mxlua_repl_here(lua_State *L);

/* (name, argument): calls that function of jupyter/kernel.lua. */
int mxlua_call_kernel(lua_State *L);

/* Running chunks for a person at a terminal. */

/* Like lua_pcall, but an error gains a traceback, and Ctrl-C raises one. A second Ctrl-C ends the process, for code
 * that never comes back to Lua. */
int mxlua_run(lua_State *L, int arguments, int results);

/* True for LUA_OK. Otherwise pops the message and writes it to stderr, after the program's name if there is one. */
bool mxlua_report(lua_State *L, int status, const char *program);
