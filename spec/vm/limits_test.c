/* Time limits, interrupts and memory limits. A script that outlasted one would hang its test. */
#include <lualib.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>

#include "host.h"
#include "vm/embed/vm.h"

enum { MB = 1 << 20 };

static const char helpers[] =
    "function spin() while true do end end\n"
    "function closer(f) return setmetatable({}, {__close = f}) end\n"
    "function trap() local _ <close> = closer(spin); stop() spin() end\n"
    "function fan(depth) if depth > 0 then coroutine.wrap(fan)(depth - 1) coroutine.wrap(fan)(depth - 1) end end";

/* Each calls stop() at the point where it wants the call to be stopped. */
static const char *const endless[] = {
    "stop() spin()",
    "return pcall(trap)",
    "while true do pcall(trap) outlasted = true end",
    "xpcall(trap, spin) outlasted = true",
    "xpcall(error, function() stop() spin() end) outlasted = true",
    "coroutine.resume(coroutine.create(trap)) spin()",
    "coroutine.wrap(trap)()",
    "coroutine.wrap(function() table.sort({1, 2}, trap) end)()",
    "coroutine.wrap(function() while true do xpcall(trap, spin) end end)()",
    "stop() fan(60)",
    "local _ <close> = closer(trap)",
    ("local c = coroutine.create(function() local _ <close> = closer(trap); coroutine.yield() end)\n"
     "coroutine.resume(c) coroutine.close(c) spin()"),
    "error(setmetatable({}, {__tostring = trap}))",
    "load(trap) outlasted = true",
    "load('stop() while true do pcall(load(\"while true do end\", \"@mx/b\")) end', '@mx/a')()",
    "local _ <close> = mx.autograd.record(); trap()",
    "mx.autograd.record(trap)",
    "mx.compile(trap)(mx.nd.ones{1})",
};

static mx_status interrupt(void *vm, mx_ndarray *const *inputs, int count, mx_ndarray **output) {
    mxlua_interrupt(vm);
    return MX_OK;
}

static mxlua_vm *open_stoppable(mxlua_config config) {
    mxlua_vm *vm = open_vm(config);
    CHECK_OK(mxlua_register(vm, "stop", interrupt, vm));
    RUNS(vm, helpers);
    return vm;
}

TEST(stops_scripts_that_try_to_go_on) {
    for (int sandbox = 0; sandbox < 2; sandbox++) {
        mxlua_vm *vm = open_stoppable((mxlua_config){.sandbox = sandbox});
        for (int i = 0; i < MX_COUNT(endless); i++) {
            REFUSES(vm, endless[i], MX_ERR_INTERRUPTED, "interrupted");
            RUNS(vm, "assert(not outlasted and not mx.autograd.is_recording() and mx.nd.ones{1}:item() == 1)");
        }
        REFUSES(vm, "dead = coroutine.create(trap) coroutine.resume(dead)", MX_ERR_INTERRUPTED, "interrupted");
        RUNS(vm, "assert(not coroutine.close(dead))");
        REFUSES(vm, "coroutine.wrap(function() dead = coroutine.running() trap() end)()", MX_ERR_INTERRUPTED, "");
        RUNS(vm, "coroutine.close(dead)");
        mxlua_close(vm);
    }
}

TEST(stops_finalizers_and_otherwise_runs_them_as_lua_does) {
    mxlua_vm *vm = open_stoppable((mxlua_config){0});
    RUNS(vm, "local runs, class = 0, {}\n"
             "function class.__gc(self) runs = runs + self.step; if runs < 2 then setmetatable(self, class) end end\n"
             "local object = setmetatable(setmetatable({step = 1}, class), class)\n"
             "collectgarbage() assert(runs == 0 and getmetatable(object) == class and class.__gc)\n"
             "object = nil for _ = 1, 4 do collectgarbage() end assert(runs == 2)");
    REFUSES(vm, "setmetatable({}, {__gc = trap}) collectgarbage() spin()", MX_ERR_INTERRUPTED, "interrupted");
    RUNS(vm, "kept = setmetatable({}, {__gc = spin})");
    vm->config.time_limit_ms = 10;
    mxlua_close(vm);
}

TEST(leaves_coroutines_and_handlers_their_meaning) {
    mxlua_vm *vm = open_stoppable((mxlua_config){0});
    RUNS(vm,
         "local f = coroutine.wrap(function(a) return coroutine.yield(a + 1) * 2, 'end' end)\n"
         "assert(f(1) == 2 and table.concat({f(5)}, ' ') == '10 end' and not pcall(f))\n"
         "local object, closed = {}, false\n"
         "f = coroutine.wrap(function() local _ <close> = closer(function() closed = true end); error(object) end)\n"
         "assert(select(2, pcall(f)) == object and closed)\n"
         "assert(select(2, xpcall(error, function(e) return e + 1 end, 1)) == 2)\n"
         "assert(coroutine.wrap(function() return xpcall(coroutine.yield, error, 3) end)() == 3)\n"
         "assert(coroutine.close(coroutine.create(spin)) and not pcall(coroutine.close, coroutine.running()))");
    RUNS(vm, "local last\n"
             "for _ = 1, 2000 do\n"
             "  local previous = last\n"
             "  last = coroutine.create(function()\n"
             "    local _ <close> = closer(function() assert(coroutine.close(previous)) end); coroutine.yield()\n"
             "  end)\n"
             "  coroutine.resume(last)\n"
             "end\n"
             "assert(select(2, coroutine.close(last)):find 'nests at most')");
    mxlua_close(vm);
}

TEST(stops_at_the_time_limit_also_between_kernels) {
    mxlua_vm *vm = open_stoppable((mxlua_config){.sandbox = true, .single_threaded = true});
    RUNS(vm, "local s; s, w = mx.sym.var 'w', mx.nd.zeros{1024, 1024}; local y = s\n"
             "for _ = 1, 10000 do y = mx.sym.dot(y, s) end\n"
             "exe = y:bind(mx.cpu(), {w = w})\n"
             "x = mx.nd.zeros{1}; x:attach_grad()\n"
             "z = mx.autograd.record(function() local z = x; for _ = 1, 50000 do z = -z end return z end)");
    vm->config.time_limit_ms = 2;
    REFUSES(vm, "pcall(spin) spin()", MX_ERR_TIMEOUT, "time limit of 2 ms");
    REFUSES(vm, "exe:forward()", MX_ERR_TIMEOUT, "time limit");
    REFUSES(vm, "while true do z:backward{retain_graph = true} end", MX_ERR_TIMEOUT, "time limit");
    vm->config.time_limit_ms = 0;
    RUNS(vm, "z:backward() assert(x.grad:item() == 1)");
    mxlua_close(vm);
}

/* Each is one call into C, which would take from minutes to ages. */
static const char *const stalls[] = {
    "a:find(('a*'):rep(30) .. 'b')",
    "string.match(a, ('.-'):rep(30) .. 'b')",
    "for _ in a:gmatch(('a?'):rep(60) .. 'b') do end",
    "a:gsub('(a*)%1b', '')",
    "a:gsub('', ('%0'):rep(#a))",
    "a:find '%bab'",
    "a:match(a:sub(#a // 2) .. 'b')",
    "a:find('[^' .. ('b'):rep(#a) .. ']*b')",
    "a:find('%f[' .. a .. ']b')",
    "while true do pcall(string.find, a, '.-.-b') outlasted = true end",
    "coroutine.wrap(string.find)(a, '.-.-b')",
    "table.move({}, 1, 1 << 62, 2)",
    "table.insert(vast, 1, 0)",
    "table.remove(vast, 1)",
    "table.sort(copies)",
};

TEST(stops_inside_the_string_and_table_libraries) {
    for (int sandbox = 0; sandbox < 2; sandbox++) {
        mxlua_vm *vm = open_vm((mxlua_config){.sandbox = sandbox});
        RUNS(vm, "a, vast, copies = ('a'):rep(1 << 20), setmetatable({}, {__len = function() return 1 << 62 end}), {}\n"
                 "for i = 1, 1 << 18 do copies[i] = a end\n"
                 "assert((''):rep(1 << 62) == '' and not a:rep(3):find(a .. 'b', 1, true))");
        for (int i = 0; i < MX_COUNT(stalls); i++) {
            CHECK_OK(mxlua_set_limits(vm, 10, 0));
            REFUSES(vm, stalls[i], MX_ERR_TIMEOUT, "time limit of 10 ms");
            CHECK_OK(mxlua_set_limits(vm, 0, 0));
            RUNS(vm, "assert(not outlasted and a:find '^a+()' == 1)");
        }
        mxlua_close(vm);
    }
}

/* Loading the string library replaces the metatable of strings, which is then put back. */
static int push_stock_libraries(lua_State *L) {
    lua_pushliteral(L, "");
    lua_getmetatable(L, 1);
    lua_newtable(L);
    luaopen_string(L);
    lua_setfield(L, -2, "string");
    luaopen_table(L);
    lua_setfield(L, -2, "table");
    lua_insert(L, 2);
    lua_setmetatable(L, 1);
    return 1;
}

TEST(gives_the_results_and_errors_of_the_stock_string_and_table_libraries) {
    mxlua_vm *vm = open_vm((mxlua_config){0});
    lua_register(vm->L, "stock_libraries", push_stock_libraries);
    RUNS(vm, "local rounds = os.getenv 'MXLUA_FAULTS' == 'all' and 100000 or 4000\n"
             "assert(loadfile [[" SOURCE_ROOT "/spec/support/stock_library.lua]])(stock_libraries(), rounds)");
    mxlua_close(vm);
}

static mxlua_vm *signalled;
static void on_alarm(int number) { mxlua_interrupt(signalled); } // NOLINT(bugprone-signal-handler,cert-sig30-c)

static void *interrupt_from_thread(void *vm) {
    mxlua_interrupt(vm);
    return NULL;
}

static mx_status start_thread(void *thread, mx_ndarray *const *inputs, int count, mx_ndarray **output) {
    pthread_create(thread, NULL, interrupt_from_thread, signalled);
    return MX_OK;
}

TEST(takes_interrupts_from_threads_and_signal_handlers) {
    mxlua_vm *vm = signalled = open_stoppable((mxlua_config){0});
    mxlua_interrupt(vm);
    RUNS(vm, "for _ = 1, 1000 do end");

    pthread_t thread;
    CHECK_OK(mxlua_register(vm, "start", start_thread, &thread));
    REFUSES(vm, "start() spin()", MX_ERR_INTERRUPTED, "stack traceback");
    pthread_join(thread, NULL);

    signal(SIGALRM, on_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    REFUSES(vm, "spin()", MX_ERR_INTERRUPTED, "interrupted");
    REFUSES(vm, "string.find(('a'):rep(99), ('a*'):rep(99) .. 'b')", MX_ERR_INTERRUPTED, "interrupted");
    signal(SIGALRM, SIG_IGN);
    mxlua_close(vm);
}

TEST(limits_the_heap_and_arrays_together_for_each_vm) {
    mxlua_vm *a = open_vm((mxlua_config){.memory_limit = 8 * (size_t)MB}), *b = open_vm(a->config);
    const char *array = "x = mx.nd.zeros(5 << 18)", *list = "t = {} for i = 1, 1 << 18 do t[i] = i end";
    RUNS(a, array);
    RUNS(b, list);
    CHECK(mxlua_memory_used(a) > 5 * (size_t)MB && mxlua_memory_used(b) > 4 * (size_t)MB);
    REFUSES(a, list, MX_ERR_MEMORY, "out of memory");
    REFUSES(b, array, MX_ERR_MEMORY, "out of memory");
    RUNS(b, "t = nil");
    RUNS(b, array);
    mxlua_close(a);
    mxlua_close(b);
}

TEST(recovers_from_every_way_of_filling_the_vm) {
    static const char *const hoards[] = {
        "while true do held = {held} end",
        "while true do held = {held, mx.nd.zeros{3}} end",
        "held = 'x' while true do held = held .. held end",
        "local function f() return 1 + f() end f()",
        "held = mx.sym.var 'x' while true do held = -held end",
        "held = mx.nd.ones{1} held:attach_grad() mx.autograd.record(function() while true do held = -held end end)",
    };
    const size_t limit = 2 * (size_t)MB;
    mxlua_vm *vm = open_vm((mxlua_config){.sandbox = true, .memory_limit = limit});
    for (int i = 0; i < MX_COUNT(hoards); i++) {
        REFUSES(vm, hoards[i], MX_ERR_MEMORY, "memory");
        CHECK(mxlua_memory_used(vm) <= limit);
        RUNS(vm, "held = nil");
        RUNS(vm, "assert(mx.nd.ones(1 << 17):sum():item() == 1 << 17 and not mx.autograd.is_recording())");
    }
    RUNS(vm, "for _ = 1, 200 do mx.nd.zeros(1 << 15); local _ = ('x'):rep(1 << 17) end"); /* Garbage is no hoard. */
    mxlua_close(vm);
    CHECK_EQUAL(mx_memory_live(), 0);
}

/* Nothing is left of the list once it is parsed, so only the parser's own memory can meet the limit. */
TEST(counts_what_parsing_json_takes) {
    mxlua_vm *vm = open_vm((mxlua_config){.sandbox = true, .memory_limit = 8 * (size_t)MB});
    RUNS(vm, "function text(count) return '{\"a\": [' .. ('0,'):rep(count) .. '0], \"a\": 1}' end");
    REFUSES(vm, "mx.json.decode(text(1 << 19))", MX_ERR_MEMORY, "out of memory");
    REFUSES(vm, "mx.sym.load_json(text(1 << 19))", MX_ERR_MEMORY, "out of memory");
    RUNS(vm, "assert(mx.json.decode(text(1 << 15)).a == 1)");
    mxlua_close(vm);
}

TEST(works_or_runs_out_cleanly_under_any_limit) {
    const char *script =
        "local x = mx.nd.ones{500} x:attach_grad()\n"
        "mx.autograd.record(function() return x * x end):backward() assert(x.grad:sum():item() == 1000)";
    mx_status status = MX_ERR_MEMORY;
    for (size_t limit = 1; status != MX_OK; limit += 2999) {
        mxlua_vm *vm;
        status = mxlua_open(&(mxlua_config){.sandbox = true, .memory_limit = limit}, &vm);
        if (status == MX_OK) status = mxlua_run_string(vm, script);
        CHECK_THAT(status == MX_OK || status == MX_ERR_MEMORY, "a limit of %zu gave: %s", limit, mx_last_error());
        mxlua_close(vm);
        CHECK_EQUAL(mx_memory_live(), 0);
    }
}
