/* The registry, as Lua functions and tables. */
#include <string.h>

#include "bindings/c/calls/call.h"
#include "ops/core/composite.h"
#include "ops/core/registry.h"

enum {
    OP = 1,
    NAME,
    DEFAULTS
}; /* The upvalues of an operator's function. The defaults are parsed at the first call. */

static inline int call_operator(lua_State *L, void (*finish)(lua_State *, const mxlua_op_call *)) {
    const mx_op *op = lua_touserdata(L, lua_upvalueindex(OP));
    mx_attrs attrs;
    if (op->attrs_size) {
        if (lua_isnil(L, lua_upvalueindex(DEFAULTS))) {
            mx_op_default_attrs(op, lua_newuserdatauv(L, op->attrs_size, 0));
            lua_replace(L, lua_upvalueindex(DEFAULTS));
        }
        memcpy(&attrs, lua_touserdata(L, lua_upvalueindex(DEFAULTS)), op->attrs_size);
    }
    const mxlua_op_call call = mxlua_parse_call(L, op, lua_touserdata(L, lua_upvalueindex(NAME)), &attrs);
    finish(L, &call);
    return 1;
}

static int l_call_operator(lua_State *L) { return call_operator(L, mxlua_dispatch); }
static int l_compose_operator(lua_State *L) { return call_operator(L, mxlua_compose); }

static void add_function(lua_State *L, lua_CFunction function, const mx_op *op, const char *name) {
    lua_pushlightuserdata(L, (void *)op);
    lua_pushlightuserdata(L, (void *)name);
    lua_pushnil(L);
    lua_pushcclosure(L, function, DEFAULTS);
    lua_setfield(L, -2, name);
}

static void set_flag(lua_State *L, const char *key, bool flag) {
    lua_pushboolean(L, flag);
    lua_setfield(L, -2, key);
}

static void set_names(lua_State *L, const char *key, const char *const *names, int most) {
    lua_newtable(L);
    for (int i = 0; i < most && names[i]; i++) {
        lua_pushstring(L, names[i]);
        lua_rawseti(L, -2, i + 1);
    }
    lua_setfield(L, -2, key);
}

static void push_attribute(lua_State *L, const mx_attr *attr) {
    static const char *const types[] = {
        [MX_ATTR_IGNORED] = "ignored", [MX_ATTR_BOOL] = "boolean",  [MX_ATTR_INT] = "integer",
        [MX_ATTR_REAL] = "number",     [MX_ATTR_NUMBER] = "number", [MX_ATTR_CHOICE] = "choice",
        [MX_ATTR_DTYPE] = "dtype",     [MX_ATTR_INTS] = "integers", [MX_ATTR_REALS] = "numbers",
        [MX_ATTR_TEXT] = "string",
    };
    lua_newtable(L);
    mxlua_set_text(L, "name", attr->name);
    mxlua_set_text(L, "type", types[attr->kind]);
    mxlua_set_text(L, "default", attr->preset);
    mxlua_set_text(L, "doc", attr->doc);
    set_flag(L, "required", !attr->preset);
    if (attr->choices) set_names(L, "choices", attr->choices, INT_MAX);
}

static void set_positions(lua_State *L, const char *key, const mx_op *op, mx_mask inputs) {
    lua_newtable(L);
    for (int i = 0; i < MX_MAX_NAMES && op->inputs[i]; i++) {
        if (!mx_mask_has(inputs, i)) continue;
        lua_pushinteger(L, i + 1);
        lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
    }
    lua_setfield(L, -2, key);
}

/* op_info(name) */
static int l_op_info(lua_State *L) {
    const mx_op *op;
    mxlua_check(L, mx_op_find(luaL_checkstring(L, 1), &op));
    mx_attrs defaults;
    mx_op_default_attrs(op, &defaults);
    lua_newtable(L);
    mxlua_set_text(L, "name", op->name);
    mxlua_set_text(L, "family", op->family);
    mxlua_set_text(L, "doc", op->doc);
    set_names(L, "aliases", op->aliases, MX_MAX_NAMES);
    set_names(L, "inputs", op->inputs, MX_MAX_NAMES);
    set_names(L, "outputs", op->outputs[0] ? op->outputs : (const char *const[]){"output", NULL}, MX_MAX_NAMES);
    set_flag(L, "variadic", mx_op_num_inputs(op, &defaults) == MX_ANY_COUNT);
    set_flag(L, "differentiable", op->grad || mx_op_is_composite(op));
    set_flag(L, "random", op->flags & MX_OP_RANDOM);
    set_flag(L, "composite", mx_op_is_composite(op));
    set_flag(L, "decomposable", op->decompose != NULL);
    set_flag(L, "batch_norm", op->flags & MX_OP_BATCH_NORM);
    set_flag(L, "loss_head", op->flags & MX_OP_LOSS_HEAD);
    set_flag(L, "softmax_loss", op->flags & MX_OP_SOFTMAX_LOSS);
    set_flag(L, "marks_head", op->flags & MX_OP_MARKS_HEAD);
    mx_mask mutated = 0;
    for (int i = 0; i < MX_MAX_NAMES; i++) mutated |= op->inputs[i] && mx_op_mutates(op, &defaults, i) ? MX_AT(i) : 0;
    set_positions(L, "mutates", op, mutated);
    set_positions(L, "shape_inputs", op, op->shape_inputs);
    lua_newtable(L);
    for (int i = 0; op->schema && op->schema[i].name; i++) {
        push_attribute(L, &op->schema[i]);
        lua_rawseti(L, -2, i + 1);
    }
    lua_setfield(L, -2, "attributes");
    return 1;
}

static void push_operators(lua_State *L, lua_CFunction function) {
    lua_createtable(L, 0, 2 * mx_op_count());
    for (int i = 0; i < mx_op_count(); i++) {
        const mx_op *op = mx_op_at(i);
        if (op->flags & MX_OP_INTERNAL) continue;
        add_function(L, function, op, op->name);
        for (int alias = 0; alias < MX_MAX_NAMES && op->aliases[alias]; alias++)
            add_function(L, function, op, op->aliases[alias]);
    }
}

/* symbol_operators(): functions that compose even with no inputs. */
static int l_symbol_operators(lua_State *L) {
    push_operators(L, l_compose_operator);
    return 1;
}

void mxlua_open_operators(lua_State *L) {
    lua_pushcfunction(L, l_op_info);
    lua_setfield(L, -2, "op_info");
    lua_pushcfunction(L, l_symbol_operators);
    lua_setfield(L, -2, "symbol_operators");
    push_operators(L, l_call_operator);
    lua_setfield(L, -2, "operators");
}
