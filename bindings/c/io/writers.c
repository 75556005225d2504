#include "bindings/c/io/io.h"

#include <string.h>

#include "ndarray/io/identify.h"
#include "ndarray/io/records.h"

#define WRITER "mx.Writer"

mx_writer **mxlua_new_writer(lua_State *L) { return mxlua_new_slot(L, WRITER); }

static mx_status discard(mx_writer **slot) {
    mx_writer *writer = *slot;
    *slot = NULL;
    return mx_writer_discard(writer);
}

static int l_discard(lua_State *L) {
    discard(luaL_checkudata(L, 1, WRITER));
    return 0;
}

/* The finalizer. A program that forgot to close its file must not take it for saved. */
static int l_abandon(lua_State *L) {
    mx_writer **slot = luaL_checkudata(L, 1, WRITER);
    if (*slot) fprintf(mxlua_notices(), "mx: '%s' was not saved, as close() was never called\n", mx_writer_path(*slot));
    discard(slot);
    return 0;
}

static mx_writer **check_open(lua_State *L, int index) {
    mx_writer **slot = luaL_checkudata(L, index, WRITER);
    if (!*slot) mxlua_raise(L, "cannot save: a write to the file has failed, or it is closed");
    return slot;
}

/* A failure ends the save. */
static void check_written(lua_State *L, mx_writer **slot) {
    if (mx_writer_status(*slot) != MX_OK) mxlua_check(L, discard(slot));
}

/* Pushes a writer for the path that is the first argument. */
static mx_writer **open_writer(lua_State *L, const char *extensions) {
    const char *path = mxlua_check_path(L, 1, "save", MXLUA_WRITE);
    if (extensions) mxlua_check(L, mx_check_extension(path, extensions));
    mx_writer **slot = mxlua_new_writer(L);
    mxlua_check(L, mx_writer_open(path, slot));
    return slot;
}

/* writer(path, extensions | nil): an empty one. The extensions are those that mx_check_extension is to accept. */
static int l_writer(lua_State *L) {
    open_writer(L, luaL_optstring(L, 2, NULL));
    return 1;
}

/* check_writable(path, extensions | nil): raises the error that would keep a save there from starting. */
static int l_check_writable(lua_State *L) {
    discard(open_writer(L, luaL_optstring(L, 2, NULL)));
    return 0;
}

/* stage_text(path, text, extensions | nil): a writer that holds the text. A .gz file gets it gzipped, once. */
static int l_stage_text(lua_State *L) {
    size_t size;
    const char *text = luaL_checklstring(L, 2, &size);
    mx_writer **slot = open_writer(L, luaL_optstring(L, 3, NULL));
    const bool needs_gzip = mx_has_extension(lua_tostring(L, 1), ".gz") && strncmp(text, "\x1f\x8b", 2) != 0;
    (needs_gzip ? mx_writer_gzip : mx_writer_bytes)(*slot, text, size);
    check_written(L, slot);
    return 1;
}

/* save_text(path, text, extensions | nil) */
static int l_save_text(lua_State *L) {
    l_stage_text(L);
    mx_writer **slot = lua_touserdata(L, -1), *writer = *slot;
    *slot = NULL;
    mxlua_check(L, mx_writer_commit(&writer, 1));
    return 0;
}

/* commit(writer...): replaces their files together, as mx_writer_commit does. */
static int l_commit(lua_State *L) {
    const int count = lua_gettop(L);
    mx_writer **writers = mxlua_new_room(L, (size_t)count, sizeof *writers);
    for (int i = 0; i < count; i++) {
        writers[i] = *check_open(L, i + 1);
        for (int k = 0; k < i; k++) luaL_argcheck(L, writers[k] != writers[i], i + 1, "the file is listed twice");
    }
    for (int i = 0; i < count; i++) *(mx_writer **)lua_touserdata(L, i + 1) = NULL;
    mxlua_check(L, mx_writer_commit(writers, (size_t)count));
    return 0;
}

/* Writes the second argument, and pushes the file's length so far. */
static int append(lua_State *L, void (*write)(mx_writer *writer, const void *bytes, size_t size)) {
    size_t size;
    const char *bytes = luaL_checklstring(L, 2, &size);
    mx_writer **slot = check_open(L, 1);
    write(*slot, bytes, size);
    lua_pushinteger(L, mx_writer_tell(*slot));
    check_written(L, slot);
    return 1;
}

static int l_write(lua_State *L) { return append(L, mx_writer_bytes); }

static int l_write_record(lua_State *L) { return append(L, mx_records_write); }

/* writer:write_array(array, alignment): pads the file to a multiple of that, and gives the offset of the elements. */
static int l_write_array(lua_State *L) {
    const lua_Integer alignment = luaL_checkinteger(L, 3);
    luaL_argcheck(L, alignment > 0, 3, "expected a positive alignment");
    const mx_ndarray *array = mxlua_check_array(L, 2, "save");
    mx_writer **slot = check_open(L, 1);
    mx_writer_pad(*slot, alignment);
    lua_pushinteger(L, mx_writer_tell(*slot));
    mx_writer_elements(*slot, array);
    check_written(L, slot);
    return 1;
}

static int l_remove(lua_State *L) {
    mx_writer_remove(*check_open(L, 1));
    return 0;
}

/* scope_has_ended(), from a __close metamethod: whether the variable's block ran to its end or was left by return,
 * break or goto. The error argument cannot tell, as it is also nil after error(nil), coroutine.close and os.exit. But
 * in those cases Lua has unwound the block's function, so the metamethod's caller is a C function or nothing. */
static int l_scope_has_ended(lua_State *L) {
    lua_Debug caller;
    lua_pushboolean(L, lua_getstack(L, 2, &caller) && lua_getinfo(L, "S", &caller) && strcmp(caller.what, "C") != 0);
    return 1;
}

void mxlua_open_writers(lua_State *L) {
    static const luaL_Reg functions[] = {{"writer", l_writer},
                                         {"check_writable", l_check_writable},
                                         {"stage_text", l_stage_text},
                                         {"save_text", l_save_text},
                                         {"commit", l_commit},
                                         {"scope_has_ended", l_scope_has_ended},
                                         {NULL, NULL}};
    static const luaL_Reg methods[] = {
        {"__gc", l_abandon}, {"abandon", l_abandon},           {"__close", l_discard}, {"close", l_discard},
        {"write", l_write},  {"write_record", l_write_record}, {"remove", l_remove},   {"write_array", l_write_array},
        {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
    mxlua_new_handle_type(L, WRITER, methods);
}
