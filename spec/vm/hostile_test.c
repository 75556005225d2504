/* Runs the visits of spec/support/faults/hostile.lua, each of which calls one function in many wrong ways. A batch of
 * them has a process of its own, so it starts from an undamaged VM, and a crash hides nothing in the other batches. */
#include <sys/mman.h>
#include <sys/wait.h>

#include "faults.h"

enum { VISITS_IN_BATCH = 24, SAMPLED_BATCHES = 6, MEMORY_LIMIT = 96 << 20, VISIT_MS = 3000, HANG_SECONDS = 300 };

/* What outlasts a process that crashes. */
static struct {
    char last_call[1024];
    int64_t calls, results;
} * record;

/* announce(text) comes before a call, and announce() after one that returned. */
static int l_announce(lua_State *L) {
    if (lua_isnone(L, 1)) {
        record->results++;
        return 0;
    }
    snprintf(record->last_call, sizeof record->last_call, "%s", luaL_checkstring(L, 1));
    if (getenv("MXLUA_HOSTILE_TRACE")) fprintf(stderr, "%s\n", record->last_call);
    record->calls++;
    return 0;
}

static _Noreturn void run_batch(mxlua_vm *vm, int64_t batch) {
    vm->config.time_limit_ms = VISIT_MS;
    for (int64_t visit = batch * VISITS_IN_BATCH; visit < (batch + 1) * VISITS_IN_BATCH; visit++) {
        alarm(HANG_SECONDS);
        lua_getglobal(vm->L, "visit");
        lua_pushinteger(vm->L, visit);
        const mx_status status = mxlua_pcall(vm, 1, 0);
        CHECK_THAT(status != MX_ERR_SCRIPT, "the test itself failed: %s", mx_last_error());
    }
    snprintf(record->last_call, sizeof record->last_call, "mxlua_close");
    if (!closes_whole(vm)) {
        fprintf(stderr, "memory has leaked\n");
        exit(EXIT_FAILURE); /* Which has the sanitizer say where. */
    }
    exit(EXIT_SUCCESS);
}

static bool survives(mxlua_vm *vm, int64_t batch) {
    fflush(NULL);
    enter_scratch();
    const pid_t child = fork();
    if (child == 0) run_batch(vm, batch);
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    leave_scratch();
    if (status != 0)
        fprintf(stderr, "MXLUA_FAULTS_BATCH=%" PRId64 " %s at %s\n", batch,
                WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM ? "hung" : "failed", record->last_call);
    return status == 0;
}

TEST(every_call_gives_a_result_or_an_error) {
    record = mmap(NULL, sizeof *record, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(record != MAP_FAILED);
    mxlua_vm *vm = open_spec_vm(MEMORY_LIMIT);
    lua_register(vm->L, "announce", l_announce);
    enter_scratch();
    RUNS(vm, "visit, num_functions, num_visits = require 'spec.support.faults.hostile' (announce)");
    leave_scratch();

    const int64_t round = global_integer(vm, "num_visits") / VISITS_IN_BATCH + 1;
    const int64_t first = setting("MXLUA_FAULTS_BATCH", setting("MXLUA_FAULTS_SEED", 0) * round);
    const int64_t count = getenv("MXLUA_FAULTS_BATCH") ? 1 : is_exhaustive() ? round : SAMPLED_BATCHES;
    int faults = 0;
    for (int64_t batch = first; batch < first + count; batch++) faults += !survives(vm, batch);
    printf("  %" PRId64 " calls, of which %" PRId64 " returned, among %" PRId64 " functions\n", record->calls,
           record->results, (int64_t)global_integer(vm, "num_functions"));
    mxlua_close(vm);
    CHECK_EQUAL(faults, 0);
}
