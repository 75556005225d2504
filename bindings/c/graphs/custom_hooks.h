/* The hooks of a custom operator that is written in Lua. mx/ops/instance.lua has their other halves. */
#pragma once

#include "bindings/c/base/callbacks.h"
#include "mx/custom.h"

/* The descriptor's context. The registry has the table of Lua functions under its address. */
typedef struct mxlua_custom {
    mxlua_host *host;
    int num_arguments, num_states, num_visible, num_outputs;
} mxlua_custom;

mx_custom_hook mxlua_custom_shape, mxlua_custom_dtype, mxlua_custom_forward, mxlua_custom_backward;
void mxlua_custom_free_state(void *context, void *state);
