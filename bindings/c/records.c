/* Handles on RecordIO files, for mx/recordio.lua. */
#include "ndarray/io/records.h"

#include "bindings/c/buffers.h"

#define READER "mx.RecordReader"
#define WRITER "mx.RecordWriter"

/* Either kind of handle starts with a pointer that is NULL once it is closed. */
static void *check_open(lua_State *L, const char *type) {
    void **slot = luaL_checkudata(L, 1, type);
    if (!*slot) mxlua_raise(L, "the RecordIO file is closed");
    return slot;
}

static const mx_records *check_reader(lua_State *L) { return *(mx_records **)check_open(L, READER); }

/* read_records(path) */
static int l_read_records(lua_State *L) {
    const char *path = mxlua_check_path(L, 1, "load", MXLUA_READ);
    mxlua_check(L, mx_records_open(path, mxlua_new_slot(L, READER)));
    return 1;
}

static int close_reader(lua_State *L) {
    mx_records **slot = luaL_checkudata(L, 1, READER);
    mx_records_close(*slot);
    *slot = NULL;
    return 0;
}

static int l_size(lua_State *L) {
    lua_pushinteger(L, mx_records_size(check_reader(L)));
    return 1;
}

/* reader:read(offset, is_skipped): the next offset, and the record. */
static int l_read(lua_State *L) {
    int64_t offset = luaL_checkinteger(L, 2);
    mx_buffer *record = lua_toboolean(L, 3) ? NULL : mxlua_new_buffer(L);
    mxlua_check(L, mx_records_read(check_reader(L), &offset, record));
    lua_pushinteger(L, offset);
    if (record) mxlua_push_buffer(L, record);
    return record ? 2 : 1;
}

/* The index is NULL if there is none, and both are once the file is closed. */
typedef struct writers {
    mx_writer *records, *index;
} writers;

static mx_status close_both(writers *pair, bool is_kept) {
    const writers old = *pair;
    *pair = (writers){0};
    if (!old.records) return MX_OK;
    if (is_kept && old.index) mx_writer_flush(old.index); /* New records must not be left with the old index. */
    const bool is_index_whole = !old.index || mx_writer_status(old.index) == MX_OK;
    const mx_status status = mx_writer_close(old.records, is_kept && is_index_whole);
    const mx_status index_status = old.index ? mx_writer_close(old.index, is_kept && status == MX_OK) : MX_OK;
    return status != MX_OK ? status : index_status;
}

/* write_records(path, path of the index or nil) */
static int l_write_records(lua_State *L) {
    const char *path = mxlua_check_path(L, 1, "save", MXLUA_WRITE);
    const char *index = lua_isnoneornil(L, 2) ? NULL : mxlua_check_path(L, 2, "save", MXLUA_WRITE);
    writers *pair = mxlua_new_room(L, 1, sizeof *pair);
    luaL_setmetatable(L, WRITER);
    mx_status status = mx_writer_open(path, &pair->records);
    if (status == MX_OK && index) status = mx_writer_open(index, &pair->index);
    if (status != MX_OK) close_both(pair, false);
    mxlua_check(L, status);
    return 1;
}

static int l_commit(lua_State *L) {
    mxlua_check(L, close_both(check_open(L, WRITER), true));
    return 0;
}

static int l_discard(lua_State *L) {
    close_both(luaL_checkudata(L, 1, WRITER), false);
    return 0;
}

/* As in MXNet, a file that was never closed is complete once it is collected, or the program ends. */
static int collect_writer(lua_State *L) {
    if (close_both(luaL_checkudata(L, 1, WRITER), true) != MX_OK) lua_warning(L, mx_last_error(), false);
    return 0;
}

/* writer:write(record, line of the index or nil): the next offset. A failure ends the save. */
static int l_write(lua_State *L) {
    size_t size, line_size;
    const char *record = luaL_checklstring(L, 2, &size), *line = luaL_optlstring(L, 3, "", &line_size);
    writers *pair = check_open(L, WRITER);
    mx_records_write(pair->records, record, size);
    lua_pushinteger(L, mx_writer_tell(pair->records));
    if (pair->index && mx_writer_status(pair->records) == MX_OK) mx_writer_bytes(pair->index, line, line_size);
    if (mx_writer_status(pair->records) != MX_OK || (pair->index && mx_writer_status(pair->index) != MX_OK))
        mxlua_check(L, close_both(pair, true));
    return 1;
}

void mxlua_open_records(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"read_records", l_read_records}, {"write_records", l_write_records}, {NULL, NULL}};
    static const luaL_Reg reading[] = {{"__gc", close_reader}, {"__close", close_reader}, {"close", close_reader},
                                       {"size", l_size},       {"read", l_read},          {NULL, NULL}};
    static const luaL_Reg writing[] = {
        {"__gc", collect_writer}, {"close", l_discard}, {"commit", l_commit}, {"write", l_write}, {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
    mxlua_new_handle_type(L, READER, reading);
    mxlua_new_handle_type(L, WRITER, writing);
}
