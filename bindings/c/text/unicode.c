/* Unicode's normal forms and cases, and SentencePiece's rules. */
#include "ndarray/text/unicode.h"
#include "bindings/c/text/text.h"

static int push_result(lua_State *L, mx_status status, mx_buffer *result) {
    if (status != MX_OK) mx_buffer_free(result); /* The collector does not know how large it is. */
    mxlua_check(L, status);
    mxlua_push_buffer(L, result);
    return 1;
}

/* normalize_unicode(text, is_compatible, is_composed) */
static int l_normalize_unicode(lua_State *L) {
    const mx_text text = mxlua_check_bytes(L, 1);
    const bool is_compatible = lua_toboolean(L, 2), is_composed = lua_toboolean(L, 3);
    mx_buffer *result = mxlua_new_buffer(L);
    return push_result(L, mx_unicode_normalize(text, is_compatible, is_composed, result), result);
}

/* lowercase(text) */
static int l_lowercase(lua_State *L) {
    const mx_text text = mxlua_check_bytes(L, 1);
    mx_buffer *result = mxlua_new_buffer(L);
    return push_result(L, mx_unicode_lowercase(text, result), result);
}

/* display_width(text) */
static int l_display_width(lua_State *L) {
    size_t width;
    mxlua_check(L, mx_unicode_width(mxlua_check_bytes(L, 1), &width));
    lua_pushinteger(L, (lua_Integer)width);
    return 1;
}

/* apply_charsmap(text, charsmap) */
static int l_apply_charsmap(lua_State *L) {
    const mx_text text = mxlua_check_bytes(L, 1), rules = mxlua_check_bytes(L, 2);
    mx_buffer *result = mxlua_new_buffer(L);
    return push_result(L, mx_unicode_apply_rules(text, rules, result), result);
}

/* decode_base64(text): nothing unless it is Base64. */
static int l_decode_base64(lua_State *L) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    mx_text text = mxlua_check_bytes(L, 1);
    while (text.size && text.data[text.size - 1] == '=') text.size--;
    luaL_Buffer bytes;
    luaL_buffinit(L, &bytes);
    uint32_t bits = 0;
    for (size_t i = 0; i < text.size; i++) {
        const char *digit = memchr(digits, text.data[i], sizeof digits - 1);
        if (!digit) return 0;
        bits = bits << 6 | (uint32_t)(digit - digits);
        if (i % 4) luaL_addchar(&bytes, (char)(bits >> (6 - 2 * (i % 4))));
    }
    luaL_pushresult(&bytes);
    return 1;
}

void mxlua_open_unicode(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"normalize_unicode", l_normalize_unicode}, {"lowercase", l_lowercase},
        {"display_width", l_display_width},         {"apply_charsmap", l_apply_charsmap},
        {"decode_base64", l_decode_base64},         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
