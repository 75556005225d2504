/* Lua code that the runtime calls: the hooks of a custom operator, and the backward of an autograd.Function.
 *
 * What holds such code is a symbol, a plan or a tape, and none of those can leave the state that made it. So a callback
 * runs on the thread that has the state, and its holder goes no later than the state's finalizers. */
#pragma once

#include "bindings/c/base/glue.h"
#include "ops/core/dynamic.h"

typedef struct mxlua_host mxlua_host;

mxlua_host *mxlua_host_of(lua_State *L);

/* Lets go of the value that the registry has under this address. It never raises, and runs no Lua code. */
void mxlua_forget(const mxlua_host *host, const void *key);

/* Calls `body` with `context` as a light userdata, in a coroutine of its own, which neither records nor trains. An
 * error becomes a status, and its message has the traceback. */
mx_status mxlua_call_back(mxlua_host *host, lua_CFunction body, void *context);

/* A callback may free any array, so whoever lends arrays to a call that could make one holds them meanwhile. */
static inline void mxlua_hold(mx_ndarray *const *arrays, int count) {
    for (int i = 0; i < count; i++) mx_ndarray_retain(arrays[i]);
}

static inline void mxlua_let_go(mx_ndarray *const *arrays, int count) {
    for (int i = 0; i < count; i++) mx_ndarray_release(arrays[i]);
}
