#include "vm/repl/interrupt.h"

#include <lauxlib.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>

#include "bindings/c/base/glue.h"

#define DEFERRAL "mx.Deferral"

static const int signals[] = {SIGINT, SIGTERM};
static struct sigaction before[MX_COUNT(signals)];
static atomic_int deferred;
static int holders;

/* Whoever presses Ctrl-C again does not want to wait. Programs often send one signal twice, which changes nothing. */
static void on_signal(int number, siginfo_t *info, void *context) {
    if (deferred != SIGTERM) deferred = number;
    if (number == SIGINT && info->si_code != SI_USER) sigaction(SIGINT, &before[0], NULL);
}

static int l_release(lua_State *L) {
    void **slot = luaL_checkudata(L, 1, DEFERRAL);
    if (!*slot) return 0;
    *slot = NULL;
    if (--holders > 0) return 0;
    for (int i = 0; i < MX_COUNT(signals); i++) sigaction(signals[i], &before[i], NULL);
    const int number = atomic_exchange(&deferred, 0);
    if (number == SIGTERM || (number && !lua_toboolean(L, 2))) { /* An error on its way stops the script as well. */
        fflush(NULL);
        raise(number);
    }
    return 0;
}

/* defer_signals(): a value to close, which then delivers the signal that came. */
static int l_defer_signals(lua_State *L) {
    *(void **)mxlua_new_slot(L, DEFERRAL) = &holders;
    if (holders++ > 0) return 1;
    const struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_RESTART};
    for (int i = 0; i < MX_COUNT(signals); i++) {
        sigaction(signals[i], NULL, &before[i]);
        if (before[i].sa_handler != SIG_IGN) sigaction(signals[i], &action, NULL);
    }
    return 1;
}

/* deferred_signal(number?): the signal that has come, or 0. Given one, it is as if that had come. */
static int l_deferred_signal(lua_State *L) {
    const lua_Integer number = luaL_optinteger(L, 1, 0);
    luaL_argcheck(L, !number || number == SIGINT || number == SIGTERM, 1, "expected SIGINT or SIGTERM");
    if (number && holders > 0 && deferred != SIGTERM) deferred = (int)number;
    lua_pushinteger(L, deferred);
    return 1;
}

void mxlua_offer_deferral(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"defer_signals", l_defer_signals}, {"deferred_signal", l_deferred_signal}, {NULL, NULL}};
    mxlua_new_handle_type(L, DEFERRAL, (const luaL_Reg[]){{"__close", l_release}, {"__gc", l_release}, {NULL, NULL}});
    luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
    lua_getfield(L, -1, "mx.core");
    luaL_setfuncs(L, functions, 0);
    lua_pop(L, 2);
}
