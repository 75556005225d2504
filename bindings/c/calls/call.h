/* Calls of operators from Lua. Each is parsed once, and then run on arrays or composed into a symbol. */
#pragma once

#include "autograd/graph/symbol.h"
#include "autograd/tape/tape.h"
#include "bindings/c/arrays/arrays.h"
#include "bindings/c/base/handles.h"
#include "ops/core/step.h"

typedef struct mxlua_op_call {
    const mx_op *op;
    const char *name; /* As it was called, which may be an alias. */
    const void *attrs;
    int first_input, num_inputs; /* On the Lua stack. One that was skipped is nil. */
    int options;                 /* The stack index of the table of named arguments, or 0. */
    /* The rest matters only to symbols. */
    mx_mask given;          /* The attributes that were spelt out. */
    const char *tag_option; /* One of the options, if any, that only a symbol takes: "attr", "lr_mult"... */
    bool is_arithmetic;
} mxlua_op_call;

/* Parses the whole stack: inputs or one list of them, positional attributes, and a table of named attributes, inputs
 * and options. `attrs` holds the defaults, and must outlive the call. */
mxlua_op_call mxlua_parse_call(lua_State *L, const mx_op *op, const char *name, void *attrs);

/* Pushes the result: one array, a list of them, or if the inputs are symbols what mxlua_compose pushes. */
void mxlua_dispatch(lua_State *L, const mxlua_op_call *call);

mx_mixed_precision mxlua_mixed_precision(lua_State *L); /* As mx.amp has set it, for the whole state. */

mx_req mxlua_opt_req(lua_State *L, int index, const char *who); /* nil is "write". */

/* autograd.c */

typedef struct mxlua_mode {
    bool is_recording, is_training;
} mxlua_mode;

mxlua_mode mxlua_mode_of(lua_State *L); /* Each coroutine has its own. */

/* symbols.c */

#define MXLUA_GRAPH "mx.FlatGraph" /* The type of a flat graph's handle. */

void mxlua_compose(lua_State *L, const mxlua_op_call *call);
bool mxlua_is_symbol(lua_State *L, int index);
mx_dtype mxlua_declared_dtype(lua_State *L, int index); /* Of a symbol: unknown, unless it is a variable with a hint. */

/* As with arrays, the Lua value that these push owns whatever is put in its slot. */
mx_symbol **mxlua_new_symbol(lua_State *L);
mx_graph **mxlua_new_graph(lua_State *L);

mx_symbol *mxlua_check_symbol(lua_State *L, int index, const char *who);
mx_graph **mxlua_check_graph(lua_State *L, int index);
int mxlua_check_node(lua_State *L, int index, const mx_graph *graph); /* Lua counts them from 1. */

/* Pushes "fc_output", or a variable's name. */
void mxlua_push_output_name(lua_State *L, const mx_def *def, int output);

/* Pushes the attributes and tags, as text by name. */
void mxlua_push_attrs(lua_State *L, const mx_def *def);

/* For mx.core: see glue.h. */
void mxlua_open_arithmetic(lua_State *L);
void mxlua_open_autograd(lua_State *L);
void mxlua_open_dispatch(lua_State *L);
void mxlua_open_einsum(lua_State *L);
void mxlua_open_operators(lua_State *L);
void mxlua_open_symbols(lua_State *L);
void mxlua_open_vmap(lua_State *L);
