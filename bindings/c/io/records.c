/* Handles that read RecordIO files, for mx/recordio.lua. */
#include "ndarray/io/records.h"
#include "bindings/c/io/io.h"

#define READER "mx.RecordReader"

static const mx_records *check_reader(lua_State *L) {
    mx_records **slot = luaL_checkudata(L, 1, READER);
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

void mxlua_open_records(lua_State *L) {
    static const luaL_Reg methods[] = {{"__gc", close_reader}, {"__close", close_reader}, {"close", close_reader},
                                       {"size", l_size},       {"read", l_read},          {NULL, NULL}};
    luaL_setfuncs(L, (const luaL_Reg[]){{"read_records", l_read_records}, {NULL, NULL}}, 0);
    mxlua_new_handle_type(L, READER, methods);
}
