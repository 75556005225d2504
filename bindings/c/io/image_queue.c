/* A handle on the queue that loads images ahead, for the data sets. */
#include "bindings/c/io/io.h"
#include "ndarray/base/cpu.h"
#include "ndarray/image/queue.h"

#define QUEUE "mx.ImageQueue"

enum { MOST_WORKERS = 256 };

/* image_queue(path of the records or nil, flag, orient, edits, workers) */
static int l_image_queue(lua_State *L) {
    const lua_Integer wanted = luaL_checkinteger(L, 5);
    /* A sandbox starts no threads. */
    const bool is_sandbox = lua_getfield(L, LUA_REGISTRYINDEX, MXLUA_PATH_GUARD) != LUA_TNIL;
    const int workers = is_sandbox ? 0 : (int)mx_max(mx_min(wanted, MOST_WORKERS), 0);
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

void mxlua_open_image_queue(lua_State *L) {
    static const luaL_Reg functions[] = {{"image_queue", l_image_queue}, {NULL, NULL}};
    static const luaL_Reg methods[] = {
        {"__gc", close_queue}, {"close", close_queue}, {"push", l_push}, {"pop", l_pop}, {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
    mxlua_new_handle_type(L, QUEUE, methods);
}
