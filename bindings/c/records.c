/* Handles on RecordIO files, for mx/recordio.lua. */
#include "ndarray/io/records.h"

#include "bindings/c/graphs.h"
#include "bindings/c/images.h"

#define READER "mx.RecordReader"
#define WRITER "mx.RecordWriter"

static void *check_open(lua_State *L, const char *type) {
    void **slot = luaL_checkudata(L, 1, type);
    if (!*slot) mxlua_raise(L, "the RecordIO file is closed");
    return *slot;
}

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
    lua_pushinteger(L, mx_records_size(check_open(L, READER)));
    return 1;
}

/* reader:read(offset, is_skipped): the next offset, and the record. */
static int l_read(lua_State *L) {
    int64_t offset = luaL_checkinteger(L, 2);
    mx_buffer *record = lua_toboolean(L, 3) ? NULL : mxlua_new_buffer(L);
    mxlua_check(L, mx_records_read(check_open(L, READER), &offset, record));
    lua_pushinteger(L, offset);
    if (record) mxlua_push_buffer(L, record);
    return record ? 2 : 1;
}

/* write_records(path) */
static int l_write_records(lua_State *L) {
    const char *path = mxlua_check_path(L, 1, "save", MXLUA_WRITE);
    mxlua_check(L, mx_writer_open(path, mxlua_new_slot(L, WRITER)));
    return 1;
}

static mx_status end_writer(lua_State *L, bool is_kept) {
    mx_writer **slot = luaL_checkudata(L, 1, WRITER), *writer = *slot;
    *slot = NULL;
    return writer ? mx_writer_close(writer, is_kept) : MX_OK;
}

static int l_commit(lua_State *L) {
    check_open(L, WRITER);
    mxlua_check(L, end_writer(L, true));
    return 0;
}

static int discard_writer(lua_State *L) {
    end_writer(L, false);
    return 0;
}

/* writer:write(record): the next offset. A failure ends the save. */
static int l_write(lua_State *L) {
    size_t size;
    const char *record = luaL_checklstring(L, 2, &size);
    mx_writer *writer = check_open(L, WRITER);
    mx_records_write(writer, record, size);
    lua_pushinteger(L, mx_writer_tell(writer));
    if (mx_writer_status(writer) != MX_OK) mxlua_check(L, end_writer(L, true));
    return 1;
}

void mxlua_open_records(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"read_records", l_read_records}, {"write_records", l_write_records}, {NULL, NULL}};
    static const luaL_Reg reading[] = {{"__gc", close_reader}, {"__close", close_reader}, {"close", close_reader},
                                       {"size", l_size},       {"read", l_read},          {NULL, NULL}};
    static const luaL_Reg writing[] = {
        {"__gc", discard_writer}, {"close", discard_writer}, {"commit", l_commit}, {"write", l_write}, {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
    mxlua_new_handle_type(L, READER, reading);
    mxlua_new_handle_type(L, WRITER, writing);
}
