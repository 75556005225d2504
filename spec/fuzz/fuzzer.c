/* libFuzzer's entry points, over the target in spec/fuzz/targets.lua that MXLUA_FUZZ_TARGET names. Run from the root.
 */
#include <lauxlib.h>
#include <lualib.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "bindings/c/module.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

enum { TARGET = 1, MUTATE }; /* Places on the stack. */

static const char setup[] = "package.path = './?.lua;' .. package.path\n"
                            "local name, folder = os.getenv 'MXLUA_FUZZ_TARGET', os.getenv 'MXLUA_FUZZ_SCRATCH'\n"
                            "local target = require 'spec.fuzz.targets'[name]\n"
                            "assert(target and folder, 'expected MXLUA_FUZZ_TARGET and MXLUA_FUZZ_SCRATCH')\n"
                            "mx.memory.set_limit(256 << 20)\n"
                            "return function(bytes) target(bytes, folder) end, (require 'spec.fuzz.mutate')";

static lua_State *state;

/* libFuzzer takes these for coverage too, so that it is guided through the parsers that are written in Lua. */
__attribute__((section("__libfuzzer_extra_counters"))) static uint8_t lines_run[1 << 14];

static void count_line(lua_State *L, lua_Debug *frame) {
    lua_getinfo(L, "S", frame);
    const size_t function = frame->srclen * 8191 + (size_t)frame->lastlinedefined * 127;
    lines_run[(function + (size_t)frame->currentline) % sizeof lines_run]++;
}

static void check(int status) {
    if (status == LUA_OK) return;
    fprintf(stderr, "fault: %s\n", luaL_tolstring(state, -1, NULL));
    abort();
}

/* Before the search for leaks, which would miss a live pointer to a block of no bytes. */
static void close_state(void) { lua_close(state); }

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    state = luaL_newstate();
    luaL_openlibs(state);
    luaL_requiref(state, "mx", luaopen_mx, 1);
    lua_settop(state, 0);
    check(luaL_dostring(state, setup));
    return atexit(close_state);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    lua_pushvalue(state, TARGET);
    lua_pushlstring(state, (const char *)data, size);
    lua_sethook(state, count_line, LUA_MASKLINE, 0);
    check(lua_pcall(state, 1, 0, 0));
    lua_sethook(state, NULL, 0, 0);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    if (seed % 2) return LLVMFuzzerMutate(data, size, capacity);
    lua_pushvalue(state, MUTATE);
    lua_pushlstring(state, (const char *)data, size);
    lua_pushinteger(state, seed);
    check(lua_pcall(state, 2, 1, 0));
    const char *changed = lua_tolstring(state, -1, &size);
    size = size < capacity ? size : capacity;
    memcpy(data, changed, size);
    lua_pop(state, 1);
    return size;
}
