/* Lua's collector cannot see array bytes, so we pace it by them.
 *
 * Collections run between operators, never inside one, so no finalizer meets the runtime half-way through a change. A
 * basic step, which in generational mode is a cheap minor collection, frees most temporaries while they are still in
 * the cache. A full collection costs time in proportion to Lua's heap, so it waits until the bytes that outlived the
 * steps are a multiple of that heap. A small array is mostly headers, ten times what Lua sees of it, so those are added
 * to the collector's own debt: otherwise the garbage of small operations would outgrow the cache in all but the
 * smallest heaps. The collector's mode is the host's, and a stopped collector stays stopped. */
#include "bindings/c/base/glue.h"
#include "ndarray/base/account.h"
#include "ndarray/base/cpu.h"
#include "ops/core/invoke.h"

enum {
    STEP_BYTES = 1 << 20,
    LEAST_FULL_BYTES = 8 << 20,
    HEAP_MULTIPLE = 16,
    HEAP_MULTIPLE_WHEN_STEPS_WORK = 4,
    MOST_PATIENCE = 4,
    HEADER_BYTES = 1024, /* Roughly what a small array holds outside Lua. */
    CALLS_PER_CHARGE = 32,
};

typedef struct pacer {
    int64_t step_floor, full_floor; /* The lowest balance since the last collection of each kind. */
    int64_t freed_by_steps;         /* Since the last full collection. */
    int64_t heap_floor;             /* Lua's heap after the last full collection, in KiB. */
    int64_t patience;               /* Grows while full collections find that the growth was live. */
    int calls;                      /* Since headers were last charged. Each stands for one new array. */
} pacer;

static const char pacer_key;

static pacer *pacer_of(lua_State *L) {
    lua_rawgetp(L, LUA_REGISTRYINDEX, &pacer_key);
    pacer *p = lua_touserdata(L, -1);
    lua_pop(L, 1);
    return p;
}

/* False inside a finalizer too. */
static bool collector_runs(lua_State *L) { return lua_gc(L, LUA_GCISRUNNING) == 1; }

static int64_t collect_fully(lua_State *L, pacer *p) {
    const int64_t before = mx_memory_thread_balance();
    lua_gc(L, LUA_GCCOLLECT);
    p->step_floor = p->full_floor = mx_memory_thread_balance();
    p->freed_by_steps = 0;
    p->heap_floor = lua_gc(L, LUA_GCCOUNT);
    return before - p->full_floor;
}

/* Not during a trace, where a temporary that survived two steps would look like a result. */
static void charge_headers(lua_State *L, pacer *p) {
    if (++p->calls < CALLS_PER_CHARGE) return;
    p->calls = 0;
    if (!mx_current_interceptor() && collector_runs(L)) lua_gc(L, LUA_GCSTEP, CALLS_PER_CHARGE * HEADER_BYTES / 1024);
}

void mxlua_pace_collector(lua_State *L) {
    pacer *p = pacer_of(L);
    charge_headers(L, p);
    const int64_t balance = mx_memory_thread_balance();
    p->step_floor = mx_min(p->step_floor, balance);
    p->full_floor = mx_min(p->full_floor, balance);
    if (balance - p->step_floor < STEP_BYTES || !collector_runs(L)) return;

    lua_gc(L, LUA_GCSTEP, 0);
    p->step_floor = mx_memory_thread_balance();
    p->freed_by_steps += balance - p->step_floor;

    const int64_t growth = p->step_floor - p->full_floor, heap = (int64_t)lua_gc(L, LUA_GCCOUNT) * 1024;
    const int64_t multiple = p->freed_by_steps > growth ? HEAP_MULTIPLE_WHEN_STEPS_WORK : HEAP_MULTIPLE;
    if (growth < mx_max(p->patience * LEAST_FULL_BYTES, multiple * heap)) return;
    p->patience = collect_fully(L, p) < growth / 4 ? mx_min(2 * p->patience, MOST_PATIENCE) : 1;
}

static bool nears_limit(size_t more) {
    const mx_account *account = mx_current_account();
    return (mx_memory_limit() && mx_memory_live() + more > mx_memory_limit() / 8) ||
           (account && mx_account_used(account) + more > account->limit / 2);
}

void mxlua_collect_ahead(lua_State *L) {
    if (nears_limit(0) && collector_runs(L))
        collect_fully(L, pacer_of(L));
    else
        mxlua_pace_collector(L);
}

/* A plan makes every array that Lua still holds. In generational mode a basic step finds a call's temporaries, at a
 * cost that does not depend on the heap. Such steps put off Lua's own major collections, so a heap that has doubled
 * gets one here. */
void mxlua_collect_for_plan(void *state, size_t bytes) {
    lua_State *L = state;
    if (!collector_runs(L) || !lua_checkstack(L, LUA_MINSTACK)) return;
    pacer *p = pacer_of(L);
    if (!bytes) {
        lua_gc(L, LUA_GCSTEP, 0);
        p->step_floor = mx_min(p->step_floor, mx_memory_thread_balance());
        mxlua_collect_ahead(L);
    }
    const int64_t heap = lua_gc(L, LUA_GCCOUNT);
    p->heap_floor = p->heap_floor ? mx_min(p->heap_floor, heap) : heap;
    if (heap > 2 * p->heap_floor || bytes / 1024 > (size_t)(HEAP_MULTIPLE * heap) || (bytes && nears_limit(bytes)))
        collect_fully(L, p);
}

bool mxlua_collect_for_retry(lua_State *L, mx_status status) {
    if (status != MX_ERR_MEMORY || !collector_runs(L)) return false;
    lua_pushstring(L, mx_last_error()); /* A finalizer may overwrite it. */
    const mx_account *account = mx_current_account();
    const size_t used = account ? mx_account_used(account) : 0;
    const bool freed = collect_fully(L, pacer_of(L)) > 0 || (account && mx_account_used(account) < used);
    mx_error_set("%s", lua_tostring(L, -1));
    lua_pop(L, 1);
    return freed;
}

void mxlua_open_collector(lua_State *L) {
    const int64_t balance = mx_memory_thread_balance();
    *(pacer *)lua_newuserdatauv(L, sizeof(pacer), 0) = (pacer){balance, balance, .patience = 1};
    lua_rawsetp(L, LUA_REGISTRYINDEX, &pacer_key);
}
