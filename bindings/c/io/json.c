/* JSON text to Lua values, and the scalars of the way back. */
#include "ndarray/io/json.h"
#include "bindings/c/io/io.h"

#include <string.h>

#include "autograd/formats/json.h"
#include "ndarray/base/number.h"

#define DOCUMENT "mx.JsonDocument"

enum { TEXT = 1, NULL_VALUE, LIST_METATABLE, MAX_DEPTH }; /* The arguments of decode_json. */

static int collect_document(lua_State *L) {
    mx_json_free(luaL_checkudata(L, 1, DOCUMENT));
    return 0;
}

/* NOLINTBEGIN(misc-no-recursion): the depth is bounded. */
static void push_value(lua_State *L, const mx_json *value, lua_Integer depth);

static void push_container(lua_State *L, const mx_json *container, lua_Integer depth) {
    if (depth > lua_tointeger(L, MAX_DEPTH))
        mxlua_raise(L, "json.decode: values are nested more than %I deep", lua_tointeger(L, MAX_DEPTH));
    luaL_checkstack(L, 4, NULL);
    lua_createtable(L, (int)mx_json_length(container), (int)mx_json_count_members(container));
    for (uint32_t i = 0; i < container->size; i++) {
        const mx_json *item = &container->items[i];
        push_value(L, item, depth);
        item->key ? lua_setfield(L, -2, item->key) : lua_rawseti(L, -2, i + 1);
    }
    if (container->kind != MX_JSON_LIST || container->size > 0) return;
    lua_pushvalue(L, LIST_METATABLE);
    lua_setmetatable(L, -2);
}

static void push_value(lua_State *L, const mx_json *value, lua_Integer depth) {
    switch (value->kind) {
    case MX_JSON_STRING: lua_pushlstring(L, value->text, value->size); break;
    case MX_JSON_INTEGER: lua_pushinteger(L, value->integer); break;
    case MX_JSON_FLOAT: lua_pushnumber(L, value->number); break;
    case MX_JSON_BOOLEAN: lua_pushboolean(L, value->integer != 0); break;
    case MX_JSON_NULL: lua_pushvalue(L, NULL_VALUE); break;
    default: push_container(L, value, depth + 1);
    }
}
/* NOLINTEND(misc-no-recursion) */

/* decode_json(text, null, metatable of empty lists, greatest depth) */
static int l_decode_json(lua_State *L) {
    size_t size;
    const char *text = luaL_checklstring(L, TEXT, &size);
    luaL_checktype(L, LIST_METATABLE, LUA_TTABLE);
    if (size > MX_MAX_JSON_BYTES)
        mxlua_raise(L, "json.decode: expected at most %d bytes, got %I", MX_MAX_JSON_BYTES, (lua_Integer)size);
    mx_json_document *document = memset(lua_newuserdatauv(L, sizeof *document, 0), 0, sizeof *document);
    luaL_setmetatable(L, DOCUMENT);
    const mx_status status = mx_json_parse(text, size, MX_JSON_ZERO_BYTES | MX_JSON_PYTHON_NUMBERS, document);
    if (status == MX_OK) push_value(L, mx_json_root(document), 0);
    mx_json_free(document);
    if (status != MX_OK) mxlua_raise_last_error(L, "json.decode");
    return 1;
}

/* encode_json_text(text): nil unless it is UTF-8. */
static int l_encode_json_text(lua_State *L) {
    size_t size;
    const char *text = luaL_checklstring(L, 1, &size);
    luaL_Buffer buffer;
    size = mx_json_quote(text, size, luaL_buffinitsize(L, &buffer, mx_json_quoted_room(size)));
    luaL_pushresultsize(&buffer, size);
    return size > 0;
}

/* encode_json_float(number) */
static int l_encode_json_float(lua_State *L) {
    const mx_number_name name = mx_number_format(luaL_checknumber(L, 1));
    lua_pushfstring(L, "%s%s", name.text, strpbrk(name.text, ".e") ? "" : ".0");
    return 1;
}

void mxlua_open_json(lua_State *L) {
    static const luaL_Reg functions[] = {{"decode_json", l_decode_json},
                                         {"encode_json_text", l_encode_json_text},
                                         {"encode_json_float", l_encode_json_float},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
    mxlua_new_handle_type(L, DOCUMENT, (const luaL_Reg[]){{"__gc", collect_document}, {NULL, NULL}});
}
