/* Locks, links and moves, for a cache that other processes and other programs share. */
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "bindings/c/hub/hub.h"

#define LOCK "mx.Lock"

static _Noreturn void refuse(lua_State *L, const char *verb, const char *path) {
    mx_system_failure();
    mxlua_raise(L, "cannot %s '%s': %s", verb, path, mx_last_error());
}

static int release_lock(lua_State *L) {
    int *descriptor = luaL_checkudata(L, 1, LOCK);
    if (*descriptor >= 0) close(*descriptor);
    *descriptor = -1;
    return 0;
}

/* try_lock(path): a value that holds the file's flock until it is closed, or nothing if another holds that. */
static int l_try_lock(lua_State *L) {
    const char *path = mxlua_check_path(L, 1, "lock", MXLUA_WRITE);
    int *descriptor = mxlua_new_room(L, 1, sizeof *descriptor);
    *descriptor = -1;
    luaL_setmetatable(L, LOCK);
    *descriptor =
        open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR | S_IRGRP | S_IWGRP | S_IROTH);
    if (*descriptor < 0) refuse(L, "lock", path);
    const bool is_locked = flock(*descriptor, LOCK_EX | LOCK_NB) == 0;
    if (!is_locked && errno != EWOULDBLOCK) refuse(L, "lock", path);
    struct stat facts;
    /* The last holder may have removed the file, and a lock on that would keep nobody out. */
    if (is_locked && fstat(*descriptor, &facts) == 0 && facts.st_nlink > 0) return 1;
    close(*descriptor);
    *descriptor = -1;
    return 0;
}

/* move_file(from, to): its contents reach the disk before its new name does. */
static int l_move_file(lua_State *L) {
    const char *from = mxlua_check_path(L, 1, "save", MXLUA_WRITE), *to = mxlua_check_path(L, 2, "save", MXLUA_WRITE);
    const int descriptor = open(from, O_RDONLY | O_CLOEXEC);
    const int error = descriptor < 0 || fsync(descriptor) != 0 || rename(from, to) != 0 ? errno : 0;
    if (descriptor >= 0) close(descriptor);
    if ((errno = error)) refuse(L, "save", to);
    return 0;
}

/* make_link(target, path): a symbolic one, in place of any that is there. False if the file system has none. The target
 * is not opened here, and a sandbox judges it whenever the link is followed. */
static int l_make_link(lua_State *L) {
    const char *target = mxlua_check_text(L, 1, "save", "link's target");
    const char *path = mxlua_check_path(L, 2, "save", MXLUA_WRITE);
    const bool is_made = symlink(target, path) == 0 || (errno == EEXIST && !unlink(path) && !symlink(target, path));
    if (!is_made && errno != EPERM && errno != EOPNOTSUPP) refuse(L, "save", path);
    lua_pushboolean(L, is_made);
    return 1;
}

/* pause(): for a twentieth of a second. */
static int l_pause(lua_State *L) {
    nanosleep(&(struct timespec){.tv_nsec = 50 * 1000 * 1000}, NULL);
    return 0;
}

void mxlua_open_cache(lua_State *L) {
    static const luaL_Reg functions[] = {{"try_lock", l_try_lock},
                                         {"move_file", l_move_file},
                                         {"make_link", l_make_link},
                                         {"pause", l_pause},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
    mxlua_new_handle_type(L, LOCK, (const luaL_Reg[]){{"__gc", release_lock}, {"__close", release_lock}, {NULL, NULL}});
}
