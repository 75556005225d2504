/* A tokenizer's vocabulary, as a handle. */
#include "bindings/c/base/handles.h"
#include "bindings/c/text/text.h"

#define VOCABULARY "mx.Vocabulary"

static int collect_vocabulary(lua_State *L) {
    mx_vocabulary *v = mxlua_take_to_free(L, VOCABULARY);
    if (v) mx_vocabulary_free(v);
    mx_free(v);
    return 0;
}

static mx_vocabulary *check_vocabulary(lua_State *L) { return mxlua_check_handle(L, 1, VOCABULARY); }

static void push_text(lua_State *L, mx_text text) { lua_pushlstring(L, text.data, text.size); }

/* Borrowed from the list. */
static mx_text text_in(lua_State *L, int list, lua_Integer position) {
    if (lua_rawgeti(L, list, position) != LUA_TSTRING) mxlua_raise(L, "expected a list of strings");
    const mx_text text = mxlua_check_bytes(L, -1);
    lua_pop(L, 1);
    return text;
}

static lua_Integer length_of(lua_State *L, int list) {
    luaL_checktype(L, list, LUA_TTABLE);
    return (lua_Integer)lua_rawlen(L, list);
}

/* split_tokenizer_json(text): the text with null for the model's vocab and merges, and then the text of each that it
 * has. */
static int l_split_tokenizer_json(lua_State *L) {
    const mx_text json = mxlua_check_bytes(L, 1);
    mx_text members[2];
    mx_tokenizer_json_locate(json, &members[0], &members[1]);
    luaL_Buffer rest;
    luaL_buffinit(L, &rest);
    const char *copied = json.data;
    for (int i = 0; i < 2; i++) {
        const mx_text member = members[i ^ (members[1].data < members[0].data)];
        if (!member.size) continue;
        luaL_addlstring(&rest, copied, (size_t)(member.data - copied));
        luaL_addstring(&rest, "null");
        copied = member.data + member.size;
    }
    luaL_addlstring(&rest, copied, (size_t)(json.data + json.size - copied));
    luaL_pushresult(&rest);
    for (int i = 0; i < 2; i++) members[i].size ? push_text(L, members[i]) : lua_pushnil(L);
    return 3;
}

static void add_listed_tokens(lua_State *L, int list, mx_vocabulary *v) {
    for (lua_Integer id = 0, count = length_of(L, list); id < count; id++) {
        const bool is_unused = lua_rawgeti(L, list, id + 1) == LUA_TBOOLEAN;
        lua_pop(L, 1);
        if (is_unused) continue;
        const mx_text text = text_in(L, list, id + 1);
        mxlua_check(L, mx_buffer_append(&v->texts, text.data, text.size));
        mxlua_check(L, mx_vocabulary_add(v, v->texts.size - text.size, (int32_t)id));
    }
}

/* vocabulary(JSON text | list of spellings, with false for an unused id): the handle, and a table of facts. */
static int l_vocabulary(lua_State *L) {
    lua_settop(L, 1);
    mx_vocabulary **slot = mxlua_new_slot(L, VOCABULARY), *v = *slot = mx_alloc_zeroed(1, sizeof *v);
    if (!v) mxlua_raise_last_error(L, NULL);
    if (lua_istable(L, 1))
        add_listed_tokens(L, 1, v);
    else
        mxlua_check(L, mx_vocabulary_read(v, mxlua_check_bytes(L, 1)));
    mxlua_check(L, mx_vocabulary_index(v));

    static const char *const names[] = {"size", "count", "longest", "scores"};
    const size_t facts[] = {v->size, v->num_tokens, v->longest, v->num_scores};
    lua_newtable(L);
    for (int i = 0; i < MX_COUNT(names); i++) {
        lua_pushinteger(L, (lua_Integer)facts[i]);
        lua_setfield(L, -2, names[i]);
    }
    return 2;
}

/* vocabulary:set_merges(JSON text | list of "a b", size of the prefix) */
static int l_set_merges(lua_State *L) {
    mx_vocabulary *v = check_vocabulary(L);
    const size_t prefix_size = (size_t)luaL_checkinteger(L, 3);
    if (lua_istable(L, 2))
        for (lua_Integer i = 1, count = length_of(L, 2); i <= count; i++)
            mxlua_check(L, mx_vocabulary_add_merge_line(v, text_in(L, 2, i), prefix_size));
    else
        mxlua_check(L, mx_vocabulary_read_merges(v, mxlua_check_bytes(L, 2), prefix_size));
    mxlua_check(L, mx_vocabulary_index_merges(v));
    return 0;
}

/* vocabulary:set_ranks(the rank of each token): SentencePiece's merges, in the order of the ids that they give. */
static int l_set_ranks(lua_State *L) {
    mx_vocabulary *v = check_vocabulary(L);
    for (lua_Integer id = 0, count = length_of(L, 2); id < count; id++, lua_pop(L, 1)) {
        lua_rawgeti(L, 2, id + 1);
        mxlua_check(L, mx_vocabulary_add_splits(v, (int32_t)id, (int32_t)(lua_tointeger(L, -1) & INT32_MAX)));
    }
    mxlua_check(L, mx_vocabulary_index_merges(v));
    return 0;
}

/* vocabulary:id(spelling), or nil. */
static int l_id(lua_State *L) {
    const int32_t id = mx_vocabulary_find(check_vocabulary(L), mxlua_check_bytes(L, 2), (mx_text){"", 0});
    id == MX_NO_TOKEN ? lua_pushnil(L) : lua_pushinteger(L, id);
    return 1;
}

/* vocabulary:token(id), or nil. */
static int l_token(lua_State *L) {
    const mx_vocabulary *v = check_vocabulary(L);
    const mx_token *token = mx_vocabulary_token(v, luaL_checkinteger(L, 2));
    token ? push_text(L, mx_token_spelling(v, token)) : lua_pushnil(L);
    return 1;
}

/* vocabulary:entry(position): the spelling, id and written score of a token, in the order they came. */
static int l_entry(lua_State *L) {
    const mx_vocabulary *v = check_vocabulary(L);
    const size_t at = (size_t)luaL_checkinteger(L, 2) - 1;
    if (at >= v->num_tokens) return 0;
    const mx_token *token = &v->tokens[at];
    push_text(L, mx_token_spelling(v, token));
    lua_pushinteger(L, token->id);
    push_text(L, mx_token_spelling(v, &(mx_token){.start = token->start + token->size, .size = token->score_size}));
    return 3;
}

/* vocabulary:merge(position): the left, right and resulting ids of a merge, and its rank; nothing past the last. */
static int l_merge(lua_State *L) {
    const mx_vocabulary *v = check_vocabulary(L);
    const size_t at = (size_t)luaL_checkinteger(L, 2) - 1;
    if (at >= v->num_merges) return 0;
    lua_pushinteger(L, v->merges[at].left);
    lua_pushinteger(L, v->merges[at].right);
    lua_pushinteger(L, v->merges[at].result);
    lua_pushinteger(L, v->merges[at].rank);
    return 4;
}

/* These two leave the field on the stack. */
static int setting(lua_State *L, int model, const char *name) {
    lua_getfield(L, model, name);
    return lua_gettop(L);
}

static bool flag(lua_State *L, int model, const char *name) { return lua_toboolean(L, setting(L, model, name)); }

/* The model is a table, as mx/text/model.lua makes it. */
static mx_segmenter check_model(lua_State *L, int model) {
    static const char *const names[] = {"BPE", "WordPiece", "Unigram", "WordLevel", NULL};
    mx_segmenter s = {.vocabulary = check_vocabulary(L)};
    s.model = (mx_token_model)luaL_checkoption(L, setting(L, model, "type"), NULL, names);
    s.prefix = mxlua_check_bytes(L, setting(L, model, "prefix"));
    s.suffix = mxlua_check_bytes(L, setting(L, model, "suffix"));
    s.unk_id = (int32_t)luaL_optinteger(L, setting(L, model, "unk_id"), MX_NO_TOKEN);
    s.max_input_chars_per_word = (size_t)luaL_optinteger(L, setting(L, model, "max_input_chars_per_word"), 0);
    s.needs_unk = flag(L, model, "needs_unk");
    s.fuse_unk = flag(L, model, "fuse_unk");
    s.byte_fallback = flag(L, model, "byte_fallback");
    s.ignore_merges = flag(L, model, "ignore_merges");
    return s;
}

/* vocabulary:segment(model, words, ids): appends the ids of the words. */
static int l_segment(lua_State *L) {
    enum { MODEL = 2, WORDS, IDS };
    lua_Integer count = length_of(L, IDS);
    mx_segmenter s = check_model(L, MODEL);
    s.ids = mxlua_new_buffer(L);
    s.scratch = mxlua_new_buffer(L);
    for (lua_Integer word = 1, words = length_of(L, WORDS); word <= words; word++) {
        s.ids->size = 0;
        if (mx_segment(&s, text_in(L, WORDS, word)) != MX_OK) mxlua_raise_last_error(L, "encode");
        for (size_t i = 0; i < s.ids->size / sizeof(int32_t); i++) {
            lua_pushinteger(L, ((const int32_t *)s.ids->data)[i]);
            lua_rawseti(L, IDS, ++count);
        }
    }
    mx_buffer_free(s.ids);
    mx_buffer_free(s.scratch);
    return 0;
}

void mxlua_open_vocabulary(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"split_tokenizer_json", l_split_tokenizer_json}, {"vocabulary", l_vocabulary}, {NULL, NULL}};
    static const luaL_Reg methods[] = {{"__gc", collect_vocabulary},
                                       {"set_merges", l_set_merges},
                                       {"set_ranks", l_set_ranks},
                                       {"id", l_id},
                                       {"token", l_token},
                                       {"entry", l_entry},
                                       {"merge", l_merge},
                                       {"segment", l_segment},
                                       {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
    mxlua_new_handle_type(L, VOCABULARY, methods);
}
