/* Shows an observer the values on which a script's own Lua code decides, for mx/internal/decisions.lua.
 *
 * No metamethod sees `length == 1`, so this looks at the instructions themselves, from a hook that runs before each.
 * Lua's API has no call for the current instruction. Its place and its encoding are those of lstate.h and lopcodes.h,
 * which are private, so they are tried on known code before they are trusted. */
#include <string.h>

#include "bindings/c/graphs/graphs.h"

_Static_assert(LUA_VERSION_NUM == 504, "the layout of frames and the opcodes are Lua 5.4's");

/* How a CallInfo starts. */
typedef struct frame {
    void *function, *top, *previous, *next;
    const uint32_t *next_instruction;
} frame;

enum {
    OP_LFALSESKIP = 6,
    OP_LOADTRUE = 7,
    OP_GETTABLE = 12,
    OP_MODK = 25,
    OP_IDIVK = 28,
    OP_BANDK = 29,
    OP_SHLI = 33,
    OP_MOD = 37,
    OP_IDIV = 40,
    OP_BAND = 41,
    OP_SHR = 45,
    OP_JMP = 56,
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
    hook outer;              /* Such as a VM's time limit, which must go on running. */
    lua_CFunction assertion; /* Lua's `assert`. */
    int steps;               /* Since the outer hook last counted. */
    const uint32_t *instruction;
    const void *dividing; /* The frame, if that instruction is a floor division, */
    int quotient;         /* and the register of its result. */
} observation;

static const char observation_key, probe_key;

static hook hook_of(lua_State *L) { return (hook){lua_gethook(L), lua_gethookmask(L), lua_gethookcount(L)}; }
static void set_hook(lua_State *L, hook h) { lua_sethook(L, h.function, h.mask, h.count); }

static const uint32_t *next_instruction(const lua_Debug *event) {
    return ((const frame *)event->i_ci)->next_instruction;
}

static int opcode(uint32_t instruction) { return (int)(instruction & 0x7F); }
static int field_a(uint32_t instruction) { return (int)(instruction >> 7 & 0xFF); }
static int field_b(uint32_t instruction) { return (int)(instruction >> 16 & 0xFF); }
static int field_c(uint32_t instruction) { return (int)(instruction >> 24); }
static int jump_offset(uint32_t instruction) { return (int)(instruction >> 7) - 0xFFFFFF; }

/* Code that never jumps back, and the opcodes above in the order in which it runs them. */
static const char PROBE[] = "local t, a, b, c = {}, 7, 2; c = t[b]; c = a % 2; c = a // 2; c = a & 1; c = 1 << a\n"
                            "c = a % b; c = a // b; c = a & b; c = a >> b; c = a == b; c = a <= b; c = a >= 1\n"
                            "for _ = a, b do end";
static const int PROBE_OPCODES[] = {OP_GETTABLE,   OP_MODK, OP_IDIVK, OP_BANDK,    OP_SHLI,
                                    OP_MOD,        OP_IDIV, OP_BAND,  OP_SHR,      OP_EQ,
                                    OP_LFALSESKIP, OP_LE,   OP_GEI,   OP_LOADTRUE, OP_FORPREP};

enum { MOST_PROBE_STEPS = 64, LONGEST_PROBE_STRIDE = 4 * sizeof(uint32_t) };

typedef struct probe {
    int count;
    const uint32_t *next_instructions[MOST_PROBE_STEPS];
} probe;

static void note_step(lua_State *L, lua_Debug *event) {
    lua_rawgetp(L, LUA_REGISTRYINDEX, &probe_key);
    probe *p = lua_touserdata(L, -1);
    if (p->count < MOST_PROBE_STEPS) p->next_instructions[p->count++] = next_instruction(event);
}

/* Only a program counter moves on by a few instructions at every step. Until that is seen, it is not followed. */
static bool is_program_counter(const probe *p) {
    for (int i = 1; i < p->count; i++) {
        const uintptr_t stride = (uintptr_t)p->next_instructions[i] - (uintptr_t)p->next_instructions[i - 1];
        if (stride == 0 || stride % sizeof(uint32_t) != 0 || stride > LONGEST_PROBE_STRIDE) return false;
    }
    return p->count >= (int)MX_COUNT(PROBE_OPCODES);
}

static bool has_known_encoding(const probe *p) {
    size_t found = 0;
    for (int i = 0; i + 1 < p->count && found < MX_COUNT(PROBE_OPCODES); i++) {
        const uint32_t *next = p->next_instructions[i], code = next[-1];
        if (opcode(code) != PROBE_OPCODES[found]) continue;
        if (opcode(code) == OP_GETTABLE && (field_a(code) != 3 || field_b(code) != 0 || field_c(code) != 2))
            return false;
        if (opcode(code) == OP_EQ && (opcode(*next) != OP_JMP || jump_offset(*next) != 1)) return false;
        found++;
    }
    return found == MX_COUNT(PROBE_OPCODES);
}

/* The probe runs in a thread of its own, which leaves the caller's hook alone. */
static bool can_read_instructions(lua_State *L) {
    probe p = {0};
    lua_State *thread = lua_newthread(L);
    lua_pushlightuserdata(L, &p);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &probe_key);
    int status = luaL_loadstring(thread, PROBE);
    if (status == LUA_OK) {
        lua_pushvalue(thread, -1); /* Keeps the code alive. */
        lua_sethook(thread, note_step, LUA_MASKCOUNT, 1);
        status = lua_pcall(thread, 0, 0, 0);
    }
    if (status != LUA_OK) {
        lua_xmove(thread, L, 1);
        lua_error(L);
    }
    const bool can_read = is_program_counter(&p) && has_known_encoding(&p);
    lua_pop(L, 1);
    return can_read;
}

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

/* A comparison is followed by a jump. If that loads a boolean as the first argument of a call, this gives the register
 * of the function. */
static int register_of_callee(const uint32_t *comparison) {
    const uint32_t target = comparison[2 + jump_offset(comparison[1])];
    return opcode(target) == OP_LFALSESKIP || opcode(target) == OP_LOADTRUE ? field_a(target) - 1 : NO_REGISTER;
}

/* Whether the outcome of a comparison is what `assert` is about to be given. It then chooses between no results. */
static bool is_asserted(lua_State *L, const observation *o, lua_Debug *event) {
    const int callee = register_of_callee(o->instruction);
    const char *name = callee == NO_REGISTER ? NULL : lua_getlocal(L, event, callee + 1);
    if (!name) return false;
    const bool is_temporary = name[0] == '(';
    const bool is_assert = is_temporary && lua_iscfunction(L, -1) && lua_tocfunction(L, -1) == o->assertion;
    lua_pop(L, 1);
    return is_assert;
}

static void report_instruction(lua_State *L, observation *o, lua_Debug *event) {
    if (o->dividing == event->i_ci) report(L, o, event, "quotient", o->quotient, NO_REGISTER);
    o->instruction = next_instruction(event) - 1;
    const uint32_t code = *o->instruction;
    const int op = opcode(code), a = field_a(code), b = field_b(code), c = field_c(code);
    o->quotient = a;
    o->dividing = op == OP_IDIV || op == OP_IDIVK ? event->i_ci : NULL;
    if (o->dividing) report(L, o, event, "divide", b, op == OP_IDIV ? c : NO_REGISTER);
    if (op >= OP_EQ && op <= OP_GEI && !is_asserted(L, o, event))
        report(L, o, event, "compare", a, op <= OP_LE ? b : NO_REGISTER);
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

/* observe_decisions(observer, assert, fn, ...): gives what fn(...) does.
 *
 * Meanwhile it calls observer(site, place, kind, ...), where `site` identifies an instruction, `place` is its file and
 * line, and the rest is one of:
 *   "compare", a, b       a comparison, or the ends of a loop    "wrap", a, b   a remainder or a bitwise operation
 *   "divide", a, b        a floor division, and right after it   "quotient", q
 *   "index", table, key                                          "call", C function, its first arguments...
 * An operand that is a constant of the code is left out, and so is a comparison that is only asserted. */
static int l_observe_decisions(lua_State *L) {
    luaL_checktype(L, 1, LUA_TFUNCTION);
    luaL_checkany(L, 3);
    const lua_CFunction assertion = lua_tocfunction(L, 2);
    lua_remove(L, 2);
    if (!can_read_instructions(L))
        mxlua_raise(L, "export_model: this build of Lua does not show what a block decides on a free length; fix the "
                       "lengths, or export with the mxlua program");
    lua_rawgetp(L, LUA_REGISTRYINDEX, &observation_key);
    observation *o = lua_touserdata(L, -1);
    if (lua_getiuservalue(L, -1, 1) != LUA_TNIL) mxlua_raise(L, "export_model: another export is under way");
    lua_copy(L, 1, -1);
    lua_setiuservalue(L, -2, 1);
    lua_replace(L, 1);
    *o = (observation){.outer = hook_of(L), .assertion = assertion};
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
