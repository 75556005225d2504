/* Descriptors that are made at run time, as private handles, and custom operators. mx/ops is the interface. */
#include "autograd/custom/custom.h"
#include "autograd/formats/json.h"
#include "bindings/c/graphs/custom_hooks.h"
#include "bindings/c/graphs/graphs.h"

#define DESCRIPTOR "mx.Descriptor"

static const char finder_key; /* Of the Lua function that gives a Custom node its descriptor. */

const mx_op **mxlua_new_descriptor(lua_State *L) { return mxlua_new_slot(L, DESCRIPTOR); }

static const mx_op *check_descriptor(lua_State *L, int index) {
    const mx_op *op = *(const mx_op **)luaL_checkudata(L, index, DESCRIPTOR);
    luaL_argcheck(L, op, index, "it has been freed");
    return op;
}

static int l_collect(lua_State *L) {
    mx_op_release(mxlua_take_to_free(L, DESCRIPTOR));
    return 0;
}

/* call(descriptor, name, options, inputs, count, composes): calls it on arrays or symbols, of which any may be nil. */
static int l_call(lua_State *L) {
    enum { OP = 1, NAME, OPTIONS, INPUTS, COUNT, COMPOSES };
    const mx_op *op = check_descriptor(L, OP);
    const int count = (int)mx_max(0, mx_min(luaL_checkinteger(L, COUNT), LUAI_MAXSTACK));
    lua_settop(L, COMPOSES);
    luaL_checkstack(L, count + LUA_MINSTACK, "too many inputs");
    for (int i = 0; i < count; i++) lua_geti(L, INPUTS, i + 1);
    const bool composes = lua_toboolean(L, COMPOSES);
    const mxlua_op_call call = {.op = op,
                                .name = composes ? luaL_checkstring(L, NAME) : op->name,
                                .attrs = &op->dynamic,
                                .first_input = COMPOSES + 1,
                                .num_inputs = count,
                                .options = lua_istable(L, OPTIONS) ? OPTIONS : 0};
    (composes ? mxlua_compose : mxlua_dispatch)(L, &call);
    return 1;
}

const char **mxlua_check_texts(lua_State *L, int list) {
    list = lua_absindex(L, list);
    luaL_checktype(L, list, LUA_TTABLE);
    const size_t count = lua_rawlen(L, list);
    const char **texts = mxlua_new_room(L, count + 1, sizeof *texts);
    for (size_t i = 0; i < count; i++, lua_pop(L, 1)) {
        lua_rawgeti(L, list, (lua_Integer)i + 1);
        texts[i] = mxlua_check_text(L, -1, "Custom", "name");
    }
    return texts;
}

static void push_texts(lua_State *L, const char *const *texts) {
    lua_newtable(L);
    for (int i = 0; texts && texts[i]; i++) {
        lua_pushstring(L, texts[i]);
        lua_rawseti(L, -2, i + 1);
    }
}

/* These read a field of the table at index 1, and leave on the stack what must stay alive. */
static const char **texts_field(lua_State *L, const char *key, int *count) {
    lua_getfield(L, 1, key);
    const char **texts = mxlua_check_texts(L, -1);
    *count = (int)mx_min((int64_t)lua_rawlen(L, -2), INT16_MAX);
    return texts;
}

static uint32_t bits_field(lua_State *L, const char *key) {
    lua_getfield(L, 1, key);
    return (uint32_t)luaL_checkinteger(L, -1);
}

static int *positions_field(lua_State *L, const char *key, int count, int limit) {
    int *positions = mxlua_new_room(L, (size_t)count, sizeof *positions);
    lua_getfield(L, 1, key);
    for (int i = 0; i < count; i++, lua_pop(L, 1)) {
        lua_geti(L, -1, i + 1);
        const lua_Integer position = luaL_checkinteger(L, -1);
        luaL_argcheck(L, position >= 1 && position <= limit, 1, "a position is out of range");
        positions[i] = (int)position - 1;
    }
    return positions;
}

static void release(void *context) {
    mxlua_forget(((mxlua_custom *)context)->host, context);
    mx_free(context);
}

/* create(instance), of a table that mx/ops/instance.lua describes. */
static int l_create(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
    mxlua_custom counts = {.host = mxlua_host_of(L)};
    lua_getfield(L, 1, "name");
    mx_custom_op definition = {.name = mxlua_check_text(L, -1, "Custom", "name"),
                               .infer_shape = mxlua_custom_shape,
                               .infer_dtype = mxlua_custom_dtype,
                               .forward = mxlua_custom_forward,
                               .free_state = mxlua_custom_free_state};
    definition.backward = lua_getfield(L, 1, "backward") == LUA_TNIL ? NULL : mxlua_custom_backward;
    definition.arguments = texts_field(L, "arguments", &counts.num_arguments);
    definition.auxiliary_states = texts_field(L, "auxiliary_states", &counts.num_states);
    definition.outputs = texts_field(L, "outputs", &counts.num_visible);
    definition.hidden_outputs = texts_field(L, "hidden_outputs", &counts.num_outputs);
    counts.num_outputs += counts.num_visible;
    definition.unread_in_data = bits_field(L, "unread_in_data");
    definition.unread_out_data = bits_field(L, "unread_out_data");
    definition.unread_out_grad = bits_field(L, "unread_out_grad");
    definition.in_place = bits_field(L, "in_place");
    mx_custom_request request = {&definition, texts_field(L, "attributes", &(int){0}), (const char *[]){NULL},
                                 .release = release};
    if (lua_getfield(L, 1, "gradient") != LUA_TNIL) {
        const int given = lua_gettop(L);
        mx_graph **copy = mxlua_new_graph(L); /* Which no finalizer can reach. */
        mxlua_check(L, mx_graph_copy(*mxlua_check_graph(L, given), copy));
        mx_graph *graph = request.gradient.graph = *copy;
        const int num_values = counts.num_arguments + counts.num_states + counts.num_outputs + counts.num_visible;
        request.gradient.sources = positions_field(L, "sources", graph->num_variables, num_values);
        request.targets = positions_field(L, "targets", graph->num_heads, counts.num_arguments);
    }

    const mx_op **slot = mxlua_new_descriptor(L);
    if (!(definition.context = mx_alloc(sizeof counts))) mxlua_raise_last_error(L, definition.name);
    *(mxlua_custom *)definition.context = counts;
    if (mx_custom_create(&request, slot) != MX_OK) mxlua_raise_last_error(L, definition.name);
    lua_pushvalue(L, 1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, definition.context);
    return 1;
}

/* create_registered(name, attributes): for an operator of C's. */
static int l_create_registered(lua_State *L) {
    const mx_custom_op *definition = mx_registered_op(luaL_checkstring(L, 1));
    luaL_argcheck(L, definition, 1, "it is not registered");
    const char **attributes = mxlua_check_texts(L, 2);
    if (mx_registered_op_create(definition, attributes, mxlua_new_descriptor(L)) != MX_OK)
        mxlua_raise_last_error(L, definition->name);
    return 1;
}

static void push_registered(lua_State *L, const mx_custom_op *op) {
    const char *const keys[] = {"arguments", "auxiliary_states", "outputs", "hidden_outputs"};
    const char *const *const lists[] = {op->arguments, op->auxiliary_states, op->outputs, op->hidden_outputs};
    lua_newtable(L);
    mxlua_set_text(L, "doc", op->doc);
    lua_pushboolean(L, op->backward != NULL);
    lua_setfield(L, -2, "differentiable");
    for (int i = 0; i < MX_COUNT(keys); i++) {
        push_texts(L, lists[i]);
        lua_setfield(L, -2, keys[i]);
    }
    lua_newtable(L);
    for (int i = 0; op->attributes && op->attributes[i].name; i++) {
        lua_newtable(L);
        mxlua_set_text(L, "name", op->attributes[i].name);
        mxlua_set_text(L, "default", op->attributes[i].preset);
        lua_rawseti(L, -2, i + 1);
    }
    lua_setfield(L, -2, "attributes");
}

/* registered(): what C has registered, by name. */
static int l_registered(lua_State *L) {
    lua_newtable(L);
    const mx_custom_op *op;
    for (int i = 0; (op = mx_registered_op_at(i)); i++) {
        push_registered(L, op);
        lua_setfield(L, -2, op->name);
    }
    return 1;
}

/* set_finder(fn), where fn(type, attributes) gives a descriptor or nil. */
static int l_set_finder(lua_State *L) {
    lua_settop(L, 1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &finder_key);
    return 0;
}

typedef struct search {
    const char *type, *const *attributes;
    const mx_op **out;
} search;

static int ask_finder(lua_State *L) {
    const search *s = lua_touserdata(L, 1);
    if (lua_rawgetp(L, LUA_REGISTRYINDEX, &finder_key) == LUA_TNIL) return 0;
    lua_pushstring(L, s->type);
    push_texts(L, s->attributes);
    lua_call(L, 2, 1);
    if (!lua_isnil(L, -1)) *s->out = mx_op_retain(check_descriptor(L, -1));
    return 0;
}

static mx_status find(void *host, const char *type, const char *const *attributes, const mx_op **out) {
    return mxlua_call_back(host, ask_finder, &(search){type, attributes, out});
}

mx_status mxlua_load_graph(lua_State *L, mx_graph_source from, mx_graph **graph, mx_array_list **weights) {
    from.customs = &(mx_custom_source){find, mxlua_host_of(L)};
    return mx_graph_read(from, graph, weights);
}

void mxlua_open_custom(lua_State *L) {
    static const luaL_Reg functions[] = {{"create", l_create},
                                         {"create_registered", l_create_registered},
                                         {"registered", l_registered},
                                         {"set_finder", l_set_finder},
                                         {NULL, NULL}};
    mxlua_new_handle_type(L, DESCRIPTOR, (const luaL_Reg[]){{"__gc", l_collect}, {"call", l_call}, {NULL, NULL}});
    luaL_newlib(L, functions);
    lua_setfield(L, -2, "custom");
}
