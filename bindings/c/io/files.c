/* Arrays and graphs to and from files. */
#include "bindings/c/graphs/graphs.h"
#include "bindings/c/io/io.h"
#include "ndarray/io/formats.h"
#include "ndarray/io/reader.h"

#define LIST "mx.ArrayList"

static void free_list(mx_array_list **slot) {
    mx_array_list_free(*slot);
    *slot = NULL;
}

static int collect_list(lua_State *L) {
    free_list(luaL_checkudata(L, 1, LIST));
    return 0;
}

/* Pushes a value that frees the list in its slot, should an error come first. */
static mx_array_list **new_list_slot(lua_State *L) { return mxlua_new_slot(L, LIST); }

static void set_entry(lua_State *L, const mx_array_list *list, size_t index) {
    if (list->entries[index].name)
        lua_setfield(L, -2, list->entries[index].name);
    else
        lua_rawseti(L, -2, (lua_Integer)index + 1);
}

static void push_entries(lua_State *L, const mx_array_list *list) {
    lua_newtable(L);
    for (size_t i = 0; i < list->count; i++) {
        const mx_array_entry entry = list->entries[i];
        if (entry.array || entry.name || entry.problem)
            mxlua_push_array(L, entry.array);
        else
            lua_pushboolean(L, false); /* A nil would end the list. */
        set_entry(L, list, i);
    }
}

static void push_problems(lua_State *L, const mx_array_list *list) {
    lua_newtable(L);
    for (size_t i = 0; i < list->count; i++) {
        lua_pushstring(L, list->entries[i].problem);
        set_entry(L, list, i);
    }
}

/* Pushes the values that are text by key, and then the others as they are encoded. */
static void push_metadata(lua_State *L, const mx_array_list *list) {
    lua_newtable(L);
    lua_newtable(L);
    for (size_t i = 0; i < list->metadata_count; i++) {
        const mx_metadata m = list->metadata[i];
        lua_pushlstring(L, m.value, m.encoded_bytes ? m.encoded_bytes : strlen(m.value));
        lua_setfield(L, m.encoded_bytes ? -2 : -3, m.key);
    }
}

static void push_formats(lua_State *L, const mx_array_list *list) {
    lua_newtable(L);
    for (size_t i = 0; i < list->count; i++)
        if (list->entries[i].format) mxlua_set_text(L, list->entries[i].name, list->entries[i].format->name);
}

static int push_loaded(lua_State *L, mx_status (*load)(const char *path, mx_array_list **out)) {
    const char *path = mxlua_check_path(L, 1, "load", MXLUA_READ);
    mx_array_list **slot = new_list_slot(L);
    mxlua_pace_collector(L);
    mx_status status = load(path, slot);
    if (mxlua_collect_for_retry(L, status)) status = load(path, slot);
    mxlua_check(L, status);

    const mx_array_list *list = *slot;
    if (list->is_one_array)
        mxlua_push_array(L, list->entries[0].array);
    else
        push_entries(L, list);
    push_problems(L, list);
    push_metadata(L, list);
    push_formats(L, list);
    free_list(slot);
    return 5;
}

/* load(path): a table by name, a list or one array; by the same keys, why members were not read; the metadata that is
 * text; and the rest of it, for mx/io/gguf.lua. */
static int l_load(lua_State *L) { return push_loaded(L, mx_arrays_load); }

/* load_gguf(path): the same with blocks left packed, and then their formats by name. */
static int l_load_gguf(lua_State *L) { return push_loaded(L, mx_gguf_load_blocks); }

/* Appends the value on top of the stack, and pops it. Its key lies under it. */
static void append_entry(lua_State *L, mx_array_list *list, const char *name) {
    const int value = lua_gettop(L);
    const bool absent = lua_isboolean(L, value) && !lua_toboolean(L, value);
    const char *who = lua_pushfstring(L, "save: entry %s", luaL_tolstring(L, value - 1, NULL));
    mxlua_check(L, mx_array_list_append(list, name, absent ? NULL : mxlua_check_any_storage(L, value, who)));
    lua_settop(L, value - 1);
}

/* See mx/io/unread.lua. */
static void check_none_unread(lua_State *L, int table) {
    if (luaL_getmetafield(L, table, "unread") != LUA_TTABLE) return;
    lua_pushnil(L);
    if (lua_next(L, -2))
        mxlua_raise(L, "save: %s; set that member to nil to save the others", luaL_tolstring(L, -1, NULL));
    lua_pop(L, 1);
}

static void append_table(lua_State *L, int table, mx_array_list *list) {
    check_none_unread(L, table);
    lua_Integer keys = 0, names = 0, positions = 0;
    for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1), keys++) names += lua_type(L, -2) == LUA_TSTRING;
    while (lua_rawgeti(L, table, positions + 1) != LUA_TNIL) {
        lua_pop(L, 1);
        positions++;
    }
    if (keys != names && keys != positions)
        mxlua_raise(L, "save: expected a list or a table by name, got a table with gaps or with mixed keys");

    for (lua_Integer i = 1; i <= positions; i++, lua_pop(L, 1)) {
        lua_pushinteger(L, i);
        lua_rawgeti(L, table, i);
        append_entry(L, list, NULL);
    }
    if (names == 0) return;
    for (lua_pushnil(L); lua_next(L, table);) append_entry(L, list, mxlua_check_text(L, -2, "save", "name"));
}

static void append_metadata(lua_State *L, int table, mx_array_list *list) {
    if (!lua_istable(L, table)) mxlua_raise(L, "save: expected a table as metadata, got %s", mxlua_type_name(L, table));
    for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 2)) {
        const char *key = mxlua_check_text(L, -2, "save: metadata", "string as key");
        const char *who = lua_pushfstring(L, "save: metadata '%s'", key);
        mxlua_check(L, mx_array_list_add_metadata(list, key, mxlua_check_text(L, -2, who, "string")));
    }
}

static void append_encoded(lua_State *L, int table, mx_array_list *list) {
    luaL_checktype(L, table, LUA_TTABLE);
    for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
        size_t bytes;
        const char *key = mxlua_check_text(L, -2, "save: metadata", "string as key");
        const char *value = luaL_checklstring(L, -1, &bytes);
        luaL_argcheck(L, bytes > 0, table, "expected encoded values");
        mxlua_check(L, mx_array_list_add_encoded(list, key, value, bytes));
    }
}

static void set_formats(lua_State *L, int table, mx_array_list *list) {
    for (size_t i = 0; i < list->count && list->entries[i].name; i++, lua_pop(L, 1)) {
        if (lua_getfield(L, table, list->entries[i].name) != LUA_TSTRING) continue;
        list->entries[i].format = mx_quant_by_name(lua_tostring(L, -1));
        if (!list->entries[i].format) mxlua_raise(L, "save: there is no block format '%s'", lua_tostring(L, -1));
    }
}

/* stage_arrays(path, array | list | table by name, metadata, encoded metadata, formats, is_for_numpy_mode): a writer
 * that holds them. The last four may be nil. Encoded metadata and formats are for GGUF. */
static int l_stage_arrays(lua_State *L) {
    const char *path = mxlua_check_path(L, 1, "save", MXLUA_WRITE);
    lua_settop(L, 6);
    if (!lua_isnil(L, 5) && !mx_has_extension(path, ".gguf"))
        mxlua_raise(L, "save: expected a .gguf file, got '%s'", path);
    mx_array_list **slot = new_list_slot(L);
    mxlua_check(L, mx_array_list_create(slot));
    if (lua_istable(L, 2))
        append_table(L, 2, *slot);
    else
        mxlua_check(L, mx_array_list_append(*slot, NULL, mxlua_check_any_storage(L, 2, "save")));
    if (!lua_isnil(L, 3)) append_metadata(L, 3, *slot);
    if (!lua_isnil(L, 4)) append_encoded(L, 4, *slot);
    if (!lua_isnil(L, 5)) set_formats(L, 5, *slot);
    (*slot)->is_for_numpy_mode = lua_toboolean(L, 6);
    mx_array_list_sort(*slot);

    mx_writer **writer = mxlua_new_writer(L);
    mx_status status = mx_arrays_stage(path, *slot, writer);
    if (mxlua_collect_for_retry(L, status)) status = mx_arrays_stage(path, *slot, writer);
    free_list(slot);
    mxlua_check(L, status);
    return 1;
}

/* load_graph(path, needs_weights): a flat graph, and from an .mxlua file its weights by name. */
static int l_load_graph(lua_State *L) {
    const mx_graph_source from = {.path = mxlua_check_path(L, 1, "load", MXLUA_READ),
                                  .needs_weights = lua_toboolean(L, 2)};
    mx_array_list **weights = new_list_slot(L);
    mx_graph **graph = mxlua_new_graph(L);
    mxlua_pace_collector(L);
    mx_status status = mxlua_load_graph(L, from, graph, weights);
    if (mxlua_collect_for_retry(L, status)) status = mxlua_load_graph(L, from, graph, weights);
    mxlua_check(L, status);
    if (!*weights) return 1;
    push_entries(L, *weights);
    free_list(weights);
    return 2;
}

/* save_graph(path, flat graph, weights by name): writes an .mxlua file. */
static int l_save_graph(lua_State *L) {
    const char *path = mxlua_check_path(L, 1, "save", MXLUA_WRITE);
    luaL_checktype(L, 3, LUA_TTABLE);
    mx_array_list **weights = new_list_slot(L);
    mxlua_check(L, mx_array_list_create(weights));
    append_table(L, 3, *weights);
    mx_array_list_sort(*weights);
    const mx_status status = mx_graph_save_with_weights(*mxlua_check_graph(L, 2), *weights, path);
    free_list(weights);
    mxlua_check(L, status);
    return 0;
}

typedef struct contents {
    mx_buffer *bytes;
    const char *encoding;
} contents;

static mx_status read_bytes(mx_reader *reader, void *result) {
    return mx_read_rest(reader, ((contents *)result)->bytes);
}

static mx_status read_utf8(mx_reader *reader, void *result) {
    const contents *file = result;
    return mx_read_text(reader, file->encoding, file->bytes);
}

/* Pushes them as a buffer. */
static mx_buffer *hold_contents(lua_State *L, mx_parser *read) {
    const char *path = mxlua_check_path(L, 1, "load", MXLUA_READ), *encoding = luaL_optstring(L, 2, NULL);
    contents file = {mxlua_new_buffer(L), encoding};
    const mx_status status = mx_parse_file(path, MX_MAY_BE_GZIPPED, read, &file);
    if (status != MX_OK) mx_buffer_free(file.bytes); /* The collector does not know how large it is. */
    mxlua_check(L, status);
    return file.bytes;
}

static int push_contents(lua_State *L, mx_parser *read) {
    mxlua_push_buffer(L, hold_contents(L, read));
    return 1;
}

/* read_text(path): the bytes of a file, plain or gzipped. */
static int l_read_text(lua_State *L) { return push_contents(L, read_bytes); }

/* read_utf8(path, encoding or nil): the same, decoded as mx_read_text does. */
static int l_read_utf8(lua_State *L) { return push_contents(L, read_utf8); }

/* hold_utf8(path, encoding or nil): the same as a buffer, which saves a copy, and which the caller closes. */
static int l_hold_utf8(lua_State *L) {
    hold_contents(L, read_utf8);
    return 1;
}

/* read_idx(path) */
static int l_read_idx(lua_State *L) {
    const char *path = mxlua_check_path(L, 1, "read_idx", MXLUA_READ);
    mxlua_pace_collector(L);
    mx_ndarray **slot = mxlua_new_array(L);
    mx_status status = mx_idx_load(path, slot);
    if (mxlua_collect_for_retry(L, status)) status = mx_idx_load(path, slot);
    mxlua_check(L, status);
    return 1;
}

void mxlua_open_files(lua_State *L) {
    static const luaL_Reg functions[] = {{"load", l_load},
                                         {"load_gguf", l_load_gguf},
                                         {"stage_arrays", l_stage_arrays},
                                         {"load_graph", l_load_graph},
                                         {"save_graph", l_save_graph},
                                         {"read_text", l_read_text},
                                         {"read_utf8", l_read_utf8},
                                         {"hold_utf8", l_hold_utf8},
                                         {"read_idx", l_read_idx},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
    mxlua_new_handle_type(L, LIST, (const luaL_Reg[]){{"__gc", collect_list}, {NULL, NULL}});
}
