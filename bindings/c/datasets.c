/* What data sets need of C: the contents of folders, and the queue that loads images ahead. */
#include "bindings/c/datasets.h"

#include <dirent.h>
#include <sys/stat.h>

#include "bindings/c/graphs.h"
#include "bindings/c/images.h"
#include "ndarray/core/cpu.h"
#include "ndarray/image/queue.h"
#include "ndarray/io/system.h"

#define FOLDER "mx.Folder"
#define QUEUE "mx.ImageQueue"

enum { MOST_WORKERS = 256 };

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

/* survey_folder(path): whether each name is a folder, the names in order, and a string that only this folder gives,
 * whichever link led to it. Hidden names are left out. */
static int l_survey_folder(lua_State *L) {
    const char *path = mxlua_check_path(L, 1, "list", MXLUA_READ);
    DIR **folder = mxlua_new_slot(L, FOLDER);
    struct stat facts;
    *folder = opendir(path);
    if (!*folder || fstat(dirfd(*folder), &facts) != 0)
        mxlua_raise(L, "cannot read the folder '%s': %s", path, strerror(errno));
    lua_newtable(L);
    size_t count = 0;
    for (const struct dirent *entry; errno = 0, entry = readdir(*folder);) {
        if (entry->d_name[0] == '.') continue;
        count += lua_getfield(L, -1, entry->d_name) == LUA_TNIL;
        lua_pushboolean(L, is_folder(*folder, entry));
        lua_setfield(L, -3, entry->d_name);
        lua_pop(L, 1);
    }
    if (errno) mxlua_raise(L, "cannot read the folder '%s': %s", path, strerror(errno));
    closedir(*folder);
    *folder = NULL;
    push_sorted_keys(L, count);
    lua_pushfstring(L, "%I %I", (lua_Integer)facts.st_dev, (lua_Integer)facts.st_ino);
    return 3;
}

/* image_queue(path of the records or nil, flag, orient, edits, workers) */
static int l_image_queue(lua_State *L) {
    const int workers = (int)mx_max(mx_min(luaL_checkinteger(L, 5), MOST_WORKERS), 0);
    mx_image_recipe recipe = {.records = lua_isnil(L, 1) ? NULL : mxlua_check_path(L, 1, "load", MXLUA_READ),
                              .decoding = mxlua_check_decoding(L, 2)};
    recipe.edits = mxlua_check_edits(L, 4, &recipe.num_edits);
    mxlua_check(L, mx_image_queue_create(&recipe, workers, mxlua_new_slot(L, QUEUE)));
    return 1;
}

static int close_queue(lua_State *L) {
    mx_image_queue **slot = luaL_checkudata(L, 1, QUEUE);
    mx_image_queue_free(*slot);
    *slot = NULL;
    return 0;
}

static mx_image_queue *check_queue(lua_State *L) {
    mx_image_queue **slot = luaL_checkudata(L, 1, QUEUE);
    if (!*slot) mxlua_raise(L, "DataLoader: this epoch has been closed");
    return *slot;
}

/* queue:push(path or offset, seed) */
static int l_push(lua_State *L) {
    const char *path = lua_isinteger(L, 2) ? NULL : mxlua_check_path(L, 2, "load", MXLUA_READ);
    const lua_Integer offset = path ? 0 : lua_tointeger(L, 2), seed = luaL_checkinteger(L, 3);
    mxlua_check(L, mx_image_queue_push(check_queue(L), path, offset, (uint64_t)seed));
    return 0;
}

/* queue:pop(): an image and its record's header, or for a bad image nil and a message. */
static int l_pop(lua_State *L) {
    mx_image *image = mxlua_new_image(L);
    mx_buffer *header = mxlua_new_buffer(L);
    const mx_status status = mx_image_queue_pop(check_queue(L), image, header);
    if (status == MX_ERR_FORMAT || status == MX_ERR_IO) {
        lua_pushnil(L);
        lua_pushstring(L, mx_last_error());
        return 2;
    }
    mxlua_check(L, status);
    mxlua_push_image(L, image, "load");
    mxlua_push_buffer(L, header);
    return 2;
}

void mxlua_open_datasets(lua_State *L) {
    static const luaL_Reg functions[] = {{"survey_folder", l_survey_folder}, {"image_queue", l_image_queue}, {NULL, NULL}};
    static const luaL_Reg methods[] = {
        {"__gc", close_queue}, {"close", close_queue}, {"push", l_push}, {"pop", l_pop}, {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
    mxlua_new_handle_type(L, QUEUE, methods);
    mxlua_new_handle_type(L, FOLDER, (const luaL_Reg[]){{"__gc", close_folder}, {NULL, NULL}});
}
