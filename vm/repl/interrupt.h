/* What the program does with signals. */
#pragma once

#include <lua.h>

/* Ctrl-C as a Lua error, in whichever coroutine is running. */

typedef enum mxlua_interruption {
    MXLUA_CATCHABLE, /* As in lua5.4: pcall catches it, and a second Ctrl-C ends the process. */
    MXLUA_INSISTENT, /* It is raised again after each pcall in the user's code, and the process always lives. */
} mxlua_interruption;

/* lua_pcall, with Ctrl-C raising an error. Calls may nest. */
int mxlua_pcall_interruptibly(lua_State *L, int arguments, int results, int handler, mxlua_interruption kind);

/* Lua cannot tell which coroutine is running, so this replaces coroutine.resume and coroutine.wrap by versions that
 * keep track. Call it once, after the standard libraries are open. */
void mxlua_follow_coroutines(lua_State *L);

/* Holding back Ctrl-C and SIGTERM, so that a training run can save first. */

/* Gives mx.core the functions defer_signals and deferred_signal. Signals belong to the program, so under any other
 * host the library lacks them. */
void mxlua_offer_deferral(lua_State *L);
