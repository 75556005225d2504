/* From Lua arguments to an operator's inputs and attributes. */
#include <string.h>

#include "autograd/graph/def.h"
#include "bindings/c/calls/call.h"
#include "ops/core/registry.h"

typedef struct parser {
    lua_State *L;
    mxlua_op_call call;
    void *attrs;
    mx_mask given;
} parser;

/* Arrays and symbols. A context is the only other userdata that an operator takes. */
static bool is_operand(lua_State *L, int index) {
    return lua_type(L, index) == LUA_TUSERDATA &&
           (mxlua_array_slot(L, index) || !luaL_testudata(L, index, "mx.Context"));
}

static bool is_list_of_operands(lua_State *L, int index) {
    if (!lua_istable(L, index)) return false;
    lua_rawgeti(L, index, 1);
    const bool is_list = is_operand(L, -1);
    lua_pop(L, 1);
    return is_list;
}

/* Appends the value on top of the stack, and pops it. */
static bool pop_item(lua_State *L, mx_attr_value *value) {
    const int type = lua_type(L, -1);
    const bool is_none = type == LUA_TSTRING && strcmp(lua_tostring(L, -1), "None") == 0;
    if (!is_none && type != LUA_TNUMBER && type != LUA_TBOOLEAN) return false;
    value->items[value->count].is_none = is_none;
    value->items[value->count++].number = type == LUA_TBOOLEAN   ? mx_number_of_integer(lua_toboolean(L, -1))
                                          : lua_isinteger(L, -1) ? mx_number_of_integer(lua_tointeger(L, -1))
                                                                 : mx_number_of_real(lua_tonumber(L, -1));
    lua_pop(L, 1);
    return true;
}

static void read_value(const parser *p, const mx_attr *attr, int index, mx_attr_value *value) {
    lua_State *L = p->L;
    value->is_list = lua_istable(L, index);
    value->count = 0;
    const size_t length = value->is_list ? lua_rawlen(L, index) : 1;
    if (length > MX_MAX_TUPLE)
        mxlua_raise(L, "%s: attribute '%s' takes at most %d items, got %I", p->call.name, attr->name, MX_MAX_TUPLE,
                    (lua_Integer)length);
    for (int i = 1; i <= (int)length; i++) {
        if (value->is_list)
            lua_rawgeti(L, index, i);
        else
            lua_pushvalue(L, index);
        if (!pop_item(L, value))
            mxlua_raise(L, "%s: attribute '%s' expects %s, got %s%s", p->call.name, attr->name,
                        mx_attr_kind_name(attr->kind), value->is_list ? "a list holding a " : "",
                        mxlua_type_name(L, -1));
    }
}

static void set_attr(parser *p, const mx_attr *attr, int index) {
    const mx_mask bit = MX_AT(attr - p->call.op->schema);
    if (p->given & bit) mxlua_raise(p->L, "%s: attribute '%s' is given twice", p->call.name, attr->name);
    p->given |= bit;
    if (attr->kind == MX_ATTR_IGNORED) return;
    mx_attr_value value;
    const bool is_text = lua_type(p->L, index) == LUA_TSTRING;
    if (!is_text) read_value(p, attr, index, &value);
    if ((is_text ? mx_attr_set_text(attr, p->attrs, lua_tostring(p->L, index)) : mx_attr_set(attr, p->attrs, &value)) !=
        MX_OK)
        mxlua_raise_last_error(p->L, p->call.name);
}

static void set_positional(parser *p, int first, int last) {
    const mx_attr *attr = p->call.op->schema;
    for (int index = first; index <= last; index++) {
        if (lua_isnil(p->L, index) && (!attr || !attr->name)) continue;
        if (!attr || !attr->name || is_operand(p->L, index))
            mxlua_raise(p->L,
                        "%s: unexpected argument %d (%s); the order is inputs, attributes, and a table of named ones",
                        p->call.name, index, mxlua_type_name(p->L, index));
        if (!lua_isnil(p->L, index)) set_attr(p, attr, index);
        attr++;
    }
}

/* The value and its key are on top of the stack, above the inputs, whose room is reserved. */
static void set_named_input(parser *p, const char *key) {
    for (int i = 0; i < MX_MAX_NAMES && p->call.op->inputs[i]; i++) {
        if (strcmp(key, p->call.op->inputs[i]) != 0) continue;
        if (!lua_isnil(p->L, p->call.first_input + i))
            mxlua_raise(p->L, "%s: input '%s' is given twice", p->call.name, key);
        lua_copy(p->L, -1, p->call.first_input + i);
        if (i >= p->call.num_inputs) p->call.num_inputs = i + 1;
        return;
    }
    mxlua_raise(p->L, "%s: there is no input called '%s'", p->call.name, key);
}

static bool is_call_option(const char *key) {
    return strcmp(key, "out") == 0 || strcmp(key, "req") == 0 || strcmp(key, "ctx") == 0 || strcmp(key, "name") == 0;
}

static void set_named(parser *p) {
    lua_State *L = p->L;
    luaL_checkstack(L, MX_MAX_NAMES + LUA_MINSTACK, NULL);
    lua_settop(L, lua_gettop(L) + MX_MAX_NAMES);
    for (lua_pushnil(L); lua_next(L, p->call.options); lua_pop(L, 1)) {
        const char *key = lua_type(L, -2) == LUA_TSTRING ? lua_tostring(L, -2) : NULL;
        if (!key || is_call_option(key)) continue;
        const mx_attr *attr;
        if (is_operand(L, -1))
            set_named_input(p, key);
        else if (mx_op_find_attr(p->call.op, key, &attr) == MX_OK)
            set_attr(p, attr, lua_gettop(L));
        else if (strcmp(key, "attr") == 0 || mx_is_hidden_key(mx_tag_key(key)))
            p->call.tag_option = key;
        else
            mxlua_raise_last_error(L, p->call.name);
    }
}

/* Copies the inputs to the top of the stack, and gives the index of the first argument after them. */
static int push_inputs(parser *p, int top) {
    lua_State *L = p->L;
    int next = 1;
    if (is_list_of_operands(L, 1)) {
        const size_t count = lua_rawlen(L, next++);
        luaL_checkstack(L, (int)mx_min((int64_t)count, LUAI_MAXSTACK) + LUA_MINSTACK, "too many inputs");
        for (lua_Integer i = 1; i <= (lua_Integer)count; i++) lua_rawgeti(L, 1, i);
    } else {
        luaL_checkstack(L, top + LUA_MINSTACK, "too many inputs");
        while (next <= top &&
               (is_operand(L, next) || (lua_isnil(L, next) && next <= MX_MAX_NAMES && p->call.op->inputs[next - 1])))
            lua_pushvalue(L, next++);
    }
    p->call.first_input = top + 1;
    p->call.num_inputs = lua_gettop(L) - top;
    return next;
}

mxlua_op_call mxlua_parse_call(lua_State *L, const mx_op *op, const char *name, void *attrs) {
    parser p = {.L = L, .call = {.op = op, .name = name, .attrs = attrs}, .attrs = attrs};
    const int top = lua_gettop(L), first_positional = push_inputs(&p, top);
    /* The last table holds the named arguments. Its list part, if any, is inputs or one more positional attribute. */
    if (top && lua_istable(L, top)) p.call.options = top;
    const bool only_named = p.call.options && lua_rawlen(L, top) == 0;
    if (p.call.num_inputs == 0 && (op->inputs[0] || op->num_inputs) && first_positional <= top - only_named)
        mxlua_raise(L, "%s: expected an array as the first input, got %s", name, mxlua_type_name(L, 1));
    set_positional(&p, first_positional, top - only_named);
    if (p.call.options) set_named(&p);
    while (p.call.num_inputs && lua_isnil(L, p.call.first_input + p.call.num_inputs - 1)) p.call.num_inputs--;
    if (mx_op_check_required(op, p.given) != MX_OK) mxlua_raise_last_error(L, name);
    p.call.given = p.given;
    return p.call;
}
