/* Cutting text into the words within which GPT-2's tokenizer merges bytes. */
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "bindings/c/io/io.h"
#include "ndarray/base/alloc.h"

#define SPLITTER "mx.WordSplitter"

/* Unicode's white space. PCRE2's \s has one more character. */
#define BLANK "\\t-\\r\\x85\\p{Z}"

static const char pattern[] = "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^" BLANK "\\p{L}\\p{N}]+"
                              "|[" BLANK "]+(?![^" BLANK "])|[" BLANK "]+";

typedef struct splitter {
    pcre2_code *code;
    pcre2_match_data *match;
} splitter;

static int collect_splitter(lua_State *L) {
    splitter *s = luaL_checkudata(L, 1, SPLITTER);
    pcre2_match_data_free(s->match);
    pcre2_code_free(s->code);
    *s = (splitter){0};
    return 0;
}

static void *allocate(size_t bytes, void *context) { return mx_alloc(bytes); }
static void release(void *memory, void *context) { mx_free(memory); }

/* The code and the match keep our allocator, and matching takes it from them. */
static bool equip(splitter *s) {
    pcre2_general_context *memory = pcre2_general_context_create(allocate, release, NULL);
    pcre2_compile_context *context = memory ? pcre2_compile_context_create(memory) : NULL;
    if (context && !s->code)
        s->code =
            pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, PCRE2_UTF, &(int){0}, &(size_t){0}, context);
    if (s->code) s->match = pcre2_match_data_create_from_pattern(s->code, NULL);
    pcre2_compile_context_free(context);
    pcre2_general_context_free(memory);
    return s->match;
}

/* split_words(text): the words, which together are the whole of the text. It must be UTF-8. */
static int l_split_words(lua_State *L) {
    size_t size;
    const char *text = luaL_checklstring(L, 1, &size);
    splitter *s = luaL_checkudata(L, lua_upvalueindex(1), SPLITTER);
    if (!s->match && !equip(s)) mxlua_raise(L, "out of memory");

    lua_newtable(L);
    lua_Integer count = 0;
    for (size_t begin = 0, end; begin < size; begin = end) {
        const uint32_t options = PCRE2_ANCHORED | (begin ? PCRE2_NO_UTF_CHECK : 0); /* The first call checks it all. */
        const int error = pcre2_match(s->code, (PCRE2_SPTR)text, size, begin, options, s->match, NULL);
        if (error == PCRE2_ERROR_NOMEMORY) mxlua_raise(L, "out of memory");
        if (error < 0) mxlua_raise(L, "cannot split the text into words: PCRE2's error %d", error);
        end = pcre2_get_ovector_pointer(s->match)[1];
        lua_pushlstring(L, text + begin, end - begin);
        lua_rawseti(L, -2, ++count);
    }
    return 1;
}

void mxlua_open_words(lua_State *L) {
    mxlua_new_handle_type(L, SPLITTER, (const luaL_Reg[]){{"__gc", collect_splitter}, {NULL, NULL}});
    mxlua_new_room(L, 1, sizeof(splitter));
    luaL_setmetatable(L, SPLITTER);
    lua_pushcclosure(L, l_split_words, 1);
    lua_setfield(L, -2, "split_words");
}
