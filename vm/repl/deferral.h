/* Holding back Ctrl-C and SIGTERM, so that a training run can save first. */
#pragma once

#include <lua.h>

/* Gives mx.core the functions defer_signals and deferred_signal. Signals belong to the program, so under any other
 * host the library lacks them. */
void mxlua_offer_deferral(lua_State *L);
