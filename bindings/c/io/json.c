/* JSON text to Lua values, and the scalars of the way back. */
#include "ndarray/io/json.h"
#include "bindings/c/io/io.h"

#include <errno.h>
#include <math.h>
#include <string.h>

#include "autograd/formats/json.h"
#include "ndarray/base/number.h"

#define VALUE "mx.JsonValue"

enum { TEXT = 1, NULL_VALUE, LIST_METATABLE, MAX_DEPTH }; /* The arguments of decode_json. */

/* jansson refuses some numbers that Python writes: NaN, Infinity and integers beyond 64 bits. So before it parses, each
 * is replaced by a reference: this integer plus the number's offset in the text. Every integer of as many digits is
 * replaced too, so none can be mistaken for a reference. */
static const lua_Integer first_reference = 1000000000000000000;
enum { REFERENCE_DIGITS = 19 };

/* Of the number or literal that starts here, if any does. */
static size_t word_length(const char *word) {
    const char *end = word;
    while ((*end >= '0' && *end <= '9') || (*end >= 'a' && *end <= 'z') || (*end >= 'A' && *end <= 'Z') ||
           *end == '-' || *end == '+' || *end == '.')
        end++;
    return (size_t)(end - word);
}

static bool needs_reference(const char *word, size_t length) {
    if (length == strlen("NaN")) return memcmp(word, "NaN", length) == 0;
    const size_t sign = *word == '-', rest = length - sign;
    if (rest == strlen("Infinity")) return memcmp(word + sign, "Infinity", rest) == 0;
    return rest >= REFERENCE_DIGITS && word[sign] != '0' && strspn(word + sign, "0123456789") == rest;
}

/* Pushes the text with its references. */
static void push_with_references(lua_State *L, const char *text, size_t size) {
    luaL_Buffer buffer;
    luaL_buffinit(L, &buffer);
    size_t copied = 0;
    bool is_quoted = false;
    for (size_t at = 0; at < size;) {
        const size_t length = is_quoted ? 0 : word_length(text + at);
        if (length == 0) {
            is_quoted ^= text[at] == '"';
            at += text[at] == '\\' ? 2 : 1;
            continue;
        }
        if (needs_reference(text + at, length)) {
            luaL_addlstring(&buffer, text + copied, at - copied);
            lua_pushinteger(L, first_reference + (lua_Integer)at);
            luaL_addvalue(&buffer);
            copied = at + length;
        }
        at += length;
    }
    if (copied) luaL_addlstring(&buffer, text + copied, size - copied);
    luaL_pushresult(&buffer);
    if (!copied) lua_copy(L, TEXT, -1);
}

/* An integer beyond 64 bits becomes the nearest float, as in Lua's source. */
static void push_referenced(lua_State *L, lua_Integer reference) {
    const char *word = lua_tostring(L, TEXT) + (reference - first_reference), *magnitude = word + (*word == '-');
    if (*magnitude == 'N' || *magnitude == 'I') {
        lua_pushnumber(L, *word == 'N' ? NAN : *word == '-' ? -HUGE_VAL : HUGE_VAL);
        return;
    }
    lua_stringtonumber(L, lua_pushlstring(L, word, word_length(word)));
    lua_remove(L, -2);
    if (isinf(lua_tonumber(L, -1)))
        mxlua_raise(L, "json.decode: an integer of %I digits is too large for a float",
                    (lua_Integer)word_length(magnitude));
}

static int collect_value(lua_State *L) {
    json_t **slot = luaL_checkudata(L, 1, VALUE);
    json_decref(*slot);
    *slot = NULL;
    return 0;
}

/* NOLINTBEGIN(misc-no-recursion): the depth is bounded. */
static void push_value(lua_State *L, json_t *value, lua_Integer depth);

static void push_container(lua_State *L, json_t *container, lua_Integer depth) {
    if (depth > lua_tointeger(L, MAX_DEPTH))
        mxlua_raise(L, "json.decode: values are nested more than %I deep", lua_tointeger(L, MAX_DEPTH));
    luaL_checkstack(L, 4, NULL);
    lua_createtable(L, (int)json_array_size(container), (int)json_object_size(container));
    size_t index;
    const char *key;
    json_t *item;
    json_array_foreach(container, index, item) {
        push_value(L, item, depth);
        lua_rawseti(L, -2, (lua_Integer)index + 1);
    }
    json_object_foreach(container, key, item) {
        push_value(L, item, depth);
        lua_setfield(L, -2, key);
    }
    if (!json_is_array(container) || json_array_size(container) > 0) return;
    lua_pushvalue(L, LIST_METATABLE);
    lua_setmetatable(L, -2);
}

static void push_value(lua_State *L, json_t *value, lua_Integer depth) {
    switch (json_typeof(value)) {
    case JSON_STRING: lua_pushlstring(L, json_string_value(value), json_string_length(value)); break;
    case JSON_INTEGER:
        (json_integer_value(value) < first_reference ? lua_pushinteger : push_referenced)(L, json_integer_value(value));
        break;
    case JSON_REAL: lua_pushnumber(L, json_real_value(value)); break;
    case JSON_TRUE:
    case JSON_FALSE: lua_pushboolean(L, json_is_true(value)); break;
    case JSON_NULL: lua_pushvalue(L, NULL_VALUE); break;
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
    push_with_references(L, text, size);
    text = lua_tolstring(L, -1, &size);
    json_t **slot = mxlua_new_slot(L, VALUE);
    if (mx_json_parse(text, size, JSON_ALLOW_NUL, slot) != MX_OK) mxlua_raise_last_error(L, "json.decode");
    push_value(L, *slot, 0);
    json_decref(*slot);
    *slot = NULL;
    return 1;
}

/* encode_json_text(text): nil unless it is UTF-8. */
static int l_encode_json_text(lua_State *L) {
    size_t size;
    const char *text = luaL_checklstring(L, 1, &size);
    const size_t room = size * strlen("\\u0000") + strlen("\"\"");
    luaL_Buffer buffer;
    char *quoted = luaL_buffinitsize(L, &buffer, room);
    errno = 0;
    json_t *value = json_stringn(text, size);
    size = value ? json_dumpb(value, quoted, room, JSON_ENCODE_ANY) : 0;
    json_decref(value);
    if (!size && errno == ENOMEM) mxlua_raise(L, "json.encode: out of memory");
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
    mxlua_new_handle_type(L, VALUE, (const luaL_Reg[]){{"__gc", collect_value}, {NULL, NULL}});
}
