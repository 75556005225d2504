/* An open audio file. mx/audio.lua explains wrong arguments; the checks here are only those that safety needs. */
#include "bindings/c/io/io.h"

#include "ndarray/io/audio.h"

#define AUDIO "mx.AudioFile"

static int l_close(lua_State *L) {
    mx_audio **slot = luaL_checkudata(L, 1, AUDIO);
    mx_audio_close(*slot);
    *slot = NULL;
    return 0;
}

/* Closes the file, which is the first argument, if it has failed. */
static void check_or_close(lua_State *L, mx_status status) {
    if (status != MX_OK) l_close(L);
    mxlua_check(L, status);
}

/* open_audio(path, rate | 0): the file, and the rate of its samples. */
static int l_open_audio(lua_State *L) {
    const char *path = mxlua_check_path(L, 1, "audio", MXLUA_READ);
    const lua_Integer rate = luaL_checkinteger(L, 2);
    luaL_argcheck(L, rate >= 0 && rate <= INT32_MAX, 2, "a sample rate expected");
    mx_audio **slot = mxlua_new_slot(L, AUDIO);
    const mx_status status = mx_audio_open(path, (int)rate, slot);
    lua_replace(L, 1);
    check_or_close(L, status);
    lua_settop(L, 1);
    lua_pushinteger(L, mx_audio_rate(*slot));
    return 2;
}

/* file:read(count): an array of that length, and how many of its elements the file has filled. The rest are zeros. */
static int l_read(lua_State *L) {
    mx_audio **slot = luaL_checkudata(L, 1, AUDIO);
    const lua_Integer count = luaL_checkinteger(L, 2);
    luaL_argcheck(L, count > 0, 2, "a count expected");
    float *samples = mx_array_data(mxlua_push_empty(L, &MX_SHAPE(count), MX_FLOAT32, MX_HOST, "audio"));
    if (!*slot) mxlua_raise(L, "audio: the file is closed");
    int64_t got;
    check_or_close(L, mx_audio_read(*slot, samples, count, &got));
    memset(samples + got, 0, (size_t)(count - got) * sizeof *samples);
    lua_pushinteger(L, got);
    return 2;
}

void mxlua_open_audio(lua_State *L) {
    static const luaL_Reg functions[] = {{"open_audio", l_open_audio}, {NULL, NULL}};
    static const luaL_Reg methods[] = {{"__gc", l_close}, {"__close", l_close}, {"read", l_read}, {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
    mxlua_new_handle_type(L, AUDIO, methods);
}
