/* Shows an observer the values on which a script's own Lua code decides, for mx/onnx/decisions.lua.
 *
 * No metamethod sees `length == 1`, so this looks at the instructions themselves, from a hook that runs before each.
 * Lua's API has no call for the current instruction. Its place and its encoding are those of lstate.h and lopcodes.h,
 * which are the same in every release of 5.4. */
#include <string.h>

#include "bindings/c/glue.h"

_Static_assert(LUA_VERSION_NUM == 504, "the layout of frames and the opcodes are Lua 5.4's");

/* How a CallInfo starts. */
typedef struct frame {
    void *function, *top, *previous, *next;
    const uint32_t *next_instruction;
} frame;

enum {
    OP_GETTABLE = 12,
    OP_MODK = 25,
    OP_IDIVK = 28,
    OP_BANDK = 29,
    OP_SHLI = 33,
    OP_MOD = 37,
    OP_IDIV = 40,
    OP_BAND = 41,
    OP_SHR = 45,
    OP_EQ = 57,
    OP_LE = 59,
    OP_GEI = 65,
    OP_FORPREP = 74,
};

enum { EVENTS = LUA_MASKCALL | LUA_MASKCOUNT, NO_REGISTER = -1, MOST_ARGUMENTS = 8 };

typedef struct hook {
    lua_Hook function;
    int mask, count;
} hook;

/* In the registry, with the observer as its user value for as long as there is one. */
typedef struct observation {
    hook outer; /* Such as a VM's time limit, which must go on running. */
    int steps;  /* Since the outer hook last counted. */
    const uint32_t *instruction;
    const void *dividing; /* The frame, if that instruction is a floor division. */
} observation;

static const char observation_key;

static hook hook_of(lua_State *L) { return (hook){lua_gethook(L), lua_gethookmask(L), lua_gethookcount(L)}; }
static void set_hook(lua_State *L, hook h) { lua_sethook(L, h.function, h.mask, h.count); }

static int field_a(uint32_t instruction) { return (int)(instruction >> 7 & 0xFF); }

/* Pushes the observer and its first three arguments, unless the code in that frame is the library's. */
static bool begin_report(lua_State *L, const observation *o, lua_Debug *code, const char *kind) {
    if (!lua_getinfo(L, "Sl", code) || strncmp(code->source, "@mx/", strlen("@mx/")) == 0) return false;
    lua_pushvalue(L, -1);
    lua_pushlightuserdata(L, (void *)o->instruction);
    lua_pushfstring(L, "%s:%d", code->short_src, code->currentline);
    lua_pushstring(L, kind);
    return true;
}

static void report(lua_State *L, const observation *o, lua_Debug *event, const char *kind, int first, int second) {
    if (!begin_report(L, o, event, kind)) return;
    if (!lua_getlocal(L, event, first + 1)) lua_pushnil(L);
    if (second == NO_REGISTER || !lua_getlocal(L, event, second + 1)) lua_pushnil(L);
    lua_call(L, 5, 0);
}

static void report_instruction(lua_State *L, observation *o, lua_Debug *event) {
    if (o->dividing == event->i_ci) report(L, o, event, "quotient", field_a(*o->instruction), NO_REGISTER);
    o->instruction = ((const frame *)event->i_ci)->next_instruction - 1;
    const uint32_t code = *o->instruction;
    const int op = (int)(code & 0x7F), a = field_a(code), b = (int)(code >> 16 & 0xFF), c = (int)(code >> 24);
    o->dividing = op == OP_IDIV || op == OP_IDIVK ? event->i_ci : NULL;
    if (o->dividing) report(L, o, event, "divide", b, op == OP_IDIV ? c : NO_REGISTER);
    if (op >= OP_EQ && op <= OP_GEI) report(L, o, event, "compare", a, op <= OP_LE ? b : NO_REGISTER);
    if (op == OP_FORPREP) report(L, o, event, "compare", a, a + 1);
    if (op == OP_GETTABLE) report(L, o, event, "index", b, c);
    if (op == OP_MODK || (op >= OP_BANDK && op <= OP_SHLI)) report(L, o, event, "wrap", b, NO_REGISTER);
    if (op == OP_MOD || (op >= OP_BAND && op <= OP_SHR)) report(L, o, event, "wrap", b, c);
}

static void report_call(lua_State *L, const observation *o, lua_Debug *event) {
    lua_Debug caller;
    if (!lua_getinfo(L, "Sr", event) || strcmp(event->what, "C") != 0 || !lua_getstack(L, 1, &caller)) return;
    if (!begin_report(L, o, &caller, "call")) return;
    lua_getinfo(L, "f", event);
    int count = 0;
    while (count < event->ntransfer && count < MOST_ARGUMENTS && lua_getlocal(L, event, count + 1)) count++;
    lua_call(L, 4 + count, 0);
}

static void observe(lua_State *L, lua_Debug *event) {
    lua_rawgetp(L, LUA_REGISTRYINDEX, &observation_key);
    observation *o = lua_touserdata(L, -1);
    if (lua_getiuservalue(L, -1, 1) == LUA_TNIL) { /* A coroutine that inherited the hook has outlived the call. */
        set_hook(L, o->outer);
        return;
    }
    const bool is_count = event->event == LUA_HOOKCOUNT;
    if (is_count)
        report_instruction(L, o, event);
    else
        report_call(L, o, event);
    if (!(o->outer.mask & (is_count ? LUA_MASKCOUNT : LUA_MASKCALL)) || (is_count && ++o->steps < o->outer.count))
        return;
    if (is_count) o->steps = 0;
    set_hook(L, o->outer);
    o->outer.function(L, event);
    o->outer = hook_of(L);
    lua_sethook(L, observe, EVENTS, 1);
}

/* observe_decisions(observer, fn, ...): gives what fn(...) does. Meanwhile it calls observer(site, place, kind, ...),
 * where `site` identifies an instruction, `place` is its file and line, and the rest is one of:
 *   "compare", a, b       a comparison, or the ends of a loop    "wrap", a, b   a remainder or a bitwise operation
 *   "divide", a, b        a floor division, and right after it   "quotient", q
 *   "index", table, key                                          "call", C function, its first arguments...
 * An operand that is a constant of the code is left out. */
static int l_observe_decisions(lua_State *L) {
    luaL_checktype(L, 1, LUA_TFUNCTION);
    luaL_checkany(L, 2);
    lua_rawgetp(L, LUA_REGISTRYINDEX, &observation_key);
    observation *o = lua_touserdata(L, -1);
    if (lua_getiuservalue(L, -1, 1) != LUA_TNIL) mxlua_raise(L, "export_model: another export is under way");
    lua_copy(L, 1, -1);
    lua_setiuservalue(L, -2, 1);
    lua_replace(L, 1);
    *o = (observation){.outer = hook_of(L)};
    lua_sethook(L, observe, EVENTS, 1);
    const int status = lua_pcall(L, lua_gettop(L) - 2, LUA_MULTRET, 0);
    const bool was_whole = lua_gethook(L) == observe;
    if (was_whole) set_hook(L, o->outer);
    luaL_checkstack(L, 1, NULL);
    lua_pushnil(L);
    lua_setiuservalue(L, 1, 1);
    if (status != LUA_OK) lua_error(L);
    if (!was_whole) mxlua_raise(L, "export_model: Lua's hook was replaced while the block was traced");
    return lua_gettop(L) - 1;
}

void mxlua_open_decisions(lua_State *L) {
    *(observation *)lua_newuserdatauv(L, sizeof(observation), 1) = (observation){0};
    lua_rawsetp(L, LUA_REGISTRYINDEX, &observation_key);
    lua_pushcfunction(L, l_observe_decisions);
    lua_setfield(L, -2, "observe_decisions");
}
