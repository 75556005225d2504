/* Making folders, what they hold, and where a path leads. */
#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "bindings/c/io/io.h"
#include "ndarray/base/error.h"

#define FOLDER "mx.Folder"

static int close_folder(lua_State *L) {
    DIR **folder = luaL_checkudata(L, 1, FOLDER);
    if (*folder) closedir(*folder);
    *folder = NULL;
    return 0;
}

static bool is_folder(DIR *folder, const struct dirent *entry) {
    struct stat facts;
    if (entry->d_type != DT_UNKNOWN && entry->d_type != DT_LNK) return entry->d_type == DT_DIR;
    return fstatat(dirfd(folder), entry->d_name, &facts, 0) == 0 && S_ISDIR(facts.st_mode);
}

/* By bytes, where Lua's own comparison would follow the locale. */
static int compare_names(const void *a, const void *b) { return strcmp(*(const char **)a, *(const char **)b); }

/* Pushes the keys of the table on top of the stack, of which there are `count`, as a sorted list. */
static void push_sorted_keys(lua_State *L, size_t count) {
    const char **names = mxlua_new_room(L, count, sizeof *names);
    lua_pushnil(L);
    for (size_t i = 0; lua_next(L, -3); lua_pop(L, 1)) names[i++] = lua_tostring(L, -2);
    qsort((void *)names, count, sizeof *names, compare_names);
    lua_newtable(L);
    for (size_t i = 0; i < count; i++) {
        lua_pushstring(L, names[i]);
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
    lua_remove(L, -2);
}

static _Noreturn void refuse(lua_State *L, const char *path) {
    mx_system_failure();
    mxlua_raise(L, "cannot list '%s': %s", path, mx_last_error());
}

/* list_folder(path): the names in it but "." and "..", in order; whether each is a folder, by name; and a string that
 * only this folder gives, whichever link led to it. */
static int l_list_folder(lua_State *L) {
    const char *path = mxlua_check_path(L, 1, "list", MXLUA_READ);
    DIR **folder = mxlua_new_slot(L, FOLDER);
    struct stat facts;
    *folder = opendir(path);
    if (!*folder || fstat(dirfd(*folder), &facts) != 0) refuse(L, path);
    lua_newtable(L);
    size_t count = 0;
    for (const struct dirent *entry; errno = 0, entry = readdir(*folder);) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0) continue;
        count += lua_getfield(L, -1, entry->d_name) == LUA_TNIL;
        lua_pushboolean(L, is_folder(*folder, entry));
        lua_setfield(L, -3, entry->d_name);
        lua_pop(L, 1);
    }
    if (errno) refuse(L, path);
    closedir(*folder);
    *folder = NULL;
    push_sorted_keys(L, count);
    lua_insert(L, -2);
    lua_pushfstring(L, "%I %I", (lua_Integer)facts.st_dev, (lua_Integer)facts.st_ino);
    return 3;
}

/* same_file(a, b) */
static int l_same_file(lua_State *L) {
    const char *a = mxlua_check_path(L, 1, "same_file", MXLUA_READ),
               *b = mxlua_check_path(L, 2, "same_file", MXLUA_READ);
    struct stat first, second;
    lua_pushboolean(L, stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
                           first.st_ino == second.st_ino);
    return 1;
}

/* file_kind(path): "folder", or "file" and its size; nothing if the path leads nowhere. */
static int l_file_kind(lua_State *L) {
    const char *path = mxlua_check_path(L, 1, "load", MXLUA_READ);
    struct stat facts;
    if (stat(path, &facts) != 0) {
        if (errno == ENOENT || errno == ENOTDIR) return 0;
        mx_system_failure();
        mxlua_raise(L, "cannot load '%s': %s", path, mx_last_error());
    }
    lua_pushstring(L, S_ISDIR(facts.st_mode) ? "folder" : "file");
    lua_pushinteger(L, facts.st_size);
    return 2;
}

/* real_path(path): from the root, with no link in it; nothing if the path leads nowhere. */
static int l_real_path(lua_State *L) {
    char resolved[PATH_MAX];
    if (!realpath(mxlua_check_path(L, 1, "load", MXLUA_READ), resolved)) return 0;
    lua_pushstring(L, resolved);
    return 1;
}

static bool make_one_folder(const char *path) {
    struct stat facts;
    if (mkdir(path, S_IRWXU | S_IRWXG | S_IRWXO) == 0) return true;
    return errno == EEXIST && stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

/* make_folder(path): and those above it, unless they exist. */
static int l_make_folder(lua_State *L) {
    const char *path = mxlua_check_path(L, 1, "save", MXLUA_WRITE);
    for (const char *slash = path; *slash && (slash = strchr(slash + 1, '/')); lua_pop(L, 1))
        make_one_folder(lua_pushlstring(L, path, (size_t)(slash - path)));
    if (make_one_folder(path)) return 0;
    mx_system_failure();
    mxlua_raise(L, "cannot make the folder '%s': %s", path, mx_last_error());
}

void mxlua_open_folders(lua_State *L) {
    static const luaL_Reg functions[] = {{"list_folder", l_list_folder}, {"same_file", l_same_file},
                                         {"file_kind", l_file_kind},     {"real_path", l_real_path},
                                         {"make_folder", l_make_folder}, {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
    mxlua_new_handle_type(L, FOLDER, (const luaL_Reg[]){{"__gc", close_folder}, {NULL, NULL}});
}
