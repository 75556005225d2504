/* The VM as a host uses it: calls, arrays, output, threads, and its life from open to close. */
#include <lauxlib.h>
#include <lualib.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host.h"

TEST(reports_errors_and_goes_on) {
    mxlua_vm *vm;
    CHECK_OK(mxlua_open(NULL, &vm));
    REFUSES(vm, "x = = 1", MX_ERR_SCRIPT, "unexpected symbol");
    REFUSES(vm, "error 'oh'", MX_ERR_SCRIPT, "oh\nstack traceback:");
    REFUSES(vm, "error {}", MX_ERR_SCRIPT, "error object is a table");
    REFUSES(vm, "local function f() string.gsub('a', 'a', f) end f()", MX_ERR_SCRIPT, "stack overflow");
    CHECK_FAILS(mxlua_run_file(vm, "absent.lua"), MX_ERR_IO, "absent.lua");
    RUNS(vm, "assert(io.open('six.lua', 'w')):write('x = mx.nd.ones{6}:sum()'):close()");
    CHECK_OK(mxlua_run_file(vm, "six.lua"));
    CHECK_EQUAL(global_number(vm, "x"), 6);
    CHECK_EQUAL(lua_gettop(mxlua_state(vm)), 0);
    mxlua_close(vm);
    mxlua_close(NULL);
}

TEST(refuses_a_config_that_it_cannot_honour) {
    mxlua_vm *vm;
    CHECK_FAILS(mxlua_open(&(mxlua_config){.reserved[15] = 1}, &vm), MX_ERR_UNSUPPORTED, "later version");
    CHECK(!vm);
    const char *const absent[] = {"absent", NULL};
    CHECK_FAILS(mxlua_open(&(mxlua_config){.sandbox = true, .readable_folders = absent}, &vm), MX_ERR_IO, "absent");
    CHECK_FAILS(mxlua_open(&(mxlua_config){.writable_folders = absent}, &vm), MX_ERR_ARGUMENT, "only a sandbox");
    CHECK_EQUAL(sizeof(mxlua_config), 184); /* Hosts were compiled with this. */
}

static mx_status echo(void *vm) {
    mx_ndarray *x;
    MX_TRY(mx_ndarray_create(NULL, 0, MX_FLOAT32, HOST, &x));
    const mxlua_value in[] = {{.kind = MXLUA_STRING, .text = "a\0b", .size = 3},
                              {.kind = MXLUA_STRING, .text = "whole"},
                              {.kind = MXLUA_INTEGER, .integer = INT64_MAX},
                              {.kind = MXLUA_NUMBER, .number = 0.5},
                              {.kind = MXLUA_BOOLEAN, .integer = 7},
                              {.kind = MXLUA_ARRAY, .array = x}};
    mxlua_value out[7];
    const mx_status status = mxlua_call_values(vm, "echo", in, 6, out, 7);
    if (status == MX_OK) {
        CHECK(out[0].size == 3 && memcmp(out[0].text, "a\0b", 4) == 0 && strcmp(out[1].text, "whole") == 0);
        CHECK(out[2].kind == MXLUA_INTEGER && out[2].integer == INT64_MAX && out[3].number == 0.5);
        CHECK(out[4].kind == MXLUA_BOOLEAN && out[4].integer == 1 && mx_ndarray_rank(out[5].array) == 0);
    }
    for (int i = 0; i < 7; i++) CHECK((out[i].kind == MXLUA_NIL) == (i == 6 || status != MX_OK));
    for (int i = 0; i < 7; i++) mxlua_value_release(&out[i]);
    mx_ndarray_release(x);
    if (status == MX_OK || status == MX_ERR_MEMORY) RUNS(vm, "collectgarbage()");
    return status;
}

TEST(passes_numbers_and_strings) {
    mxlua_vm *vm = open_vm((mxlua_config){0});
    RUNS(vm, "function echo(...) return ... end function wrong() return 'kept', {} end");
    CHECK_OK(echo(vm));
    check_allocation_failures(echo, vm);
    mxlua_value out[2];
    CHECK_FAILS(mxlua_call_values(vm, "wrong", NULL, 0, out, 2), MX_ERR_ARGUMENT,
                "result 2: expected an array, a string");
    CHECK_EQUAL(out[0].kind, MXLUA_NIL);
    CHECK_FAILS(mxlua_call_values(vm, "echo", &(mxlua_value){.kind = 99}, 1, NULL, 0), MX_ERR_SCRIPT, "mxlua_kind");
    mxlua_close(vm);
}

static mx_status lift_limits(void *vm, mx_ndarray *const *inputs, int count, mx_ndarray **output) {
    return mxlua_set_limits(vm, 0, 0);
}

TEST(changes_its_limits_between_calls) {
    mxlua_vm *vm = open_vm((mxlua_config){0});
    CHECK_OK(mxlua_register(vm, "lift", lift_limits, vm));
    REFUSES(vm, "lift()", MX_ERR_SCRIPT, "only between calls");
    CHECK_OK(mxlua_set_limits(vm, 5, 0));
    REFUSES(vm, "while true do end", MX_ERR_TIMEOUT, "5 ms");
    CHECK_OK(mxlua_set_limits(vm, 0, 4 << 20));
    REFUSES(vm, "x = mx.nd.ones{1 << 21}", MX_ERR_MEMORY, "limit");
    CHECK_OK(mxlua_set_limits(vm, 0, 0));
    RUNS(vm, "x = mx.nd.ones{1 << 21}");
    CHECK_OK(mxlua_set_limits(vm, 0, 4 << 20));
    REFUSES(vm, "y = x + 1", MX_ERR_MEMORY, "limit");
    CHECK_OK(mxlua_set_limits(vm, 0, 0));
    RUNS(vm, "y = x + 1");
    mxlua_close(vm);
}

static void count_release(void *count) { ++*(int *)count; }

TEST(calls_a_function_on_the_hosts_memory) {
    float values[] = {1, 2, 3};
    int releases = 0;
    mx_ndarray *x, *out[2];
    CHECK_OK(mx_ndarray_wrap(values, (int64_t[]){3}, 1, MX_FLOAT32, HOST, count_release, &releases, &x));
    mxlua_vm *vm = open_vm((mxlua_config){0});
    RUNS(vm, "function f(x, none) assert(none == nil) kept = x; x[1] = 10; return x:sum(), #x end\n"
             "function wrong(x) return x, 'text' end");
    CHECK_FAILS(mxlua_call(vm, "g", &x, 1, out, 1), MX_ERR_SCRIPT, "no global function 'g'");
    CHECK_FAILS(mxlua_call(vm, "wrong", &x, 1, out, 2), MX_ERR_ARGUMENT, "wrong: result 2: expected an array");
    CHECK(!out[0] && !out[1]);
    CHECK_OK(mxlua_call(vm, "f", (mx_ndarray *[]){x, NULL}, 2, out, 2));
    CHECK_EQUAL(values[0], 10);
    mx_ndarray_release(x);
    CHECK_EQUAL(releases, 0);
    mxlua_close(vm);
    CHECK_EQUAL(releases, 1);
    CHECK_EQUAL(take_number(out[0]), 15);
    CHECK_EQUAL(take_number(out[1]), 3);
}

static mx_status scale(void *context, mx_ndarray *const *inputs, int count, mx_ndarray **output) {
    if (count != 1) return mx_set_last_error(MX_ERR_ARGUMENT, "expected one value");
    return mx_invoke("_mul_scalar", inputs, 1, (const char *[]){"scalar", context, NULL}, output, 1);
}

static mx_status call_back(void *vm, mx_ndarray *const *inputs, int count, mx_ndarray **output) {
    return mxlua_call(vm, "inner", inputs, count, output, 1);
}

TEST(lets_scripts_call_the_host_and_the_host_call_back) {
    mxlua_vm *vm = open_vm((mxlua_config){.sandbox = true});
    CHECK_OK(mxlua_register(vm, "triple", scale, "3"));
    CHECK_OK(mxlua_register(vm, "call_back", call_back, vm));
    RUNS(vm, "assert(triple(mx.nd.ones{2}):sum():item() == 6 and triple(2.5):item() == 7.5)");
    REFUSES(vm, "triple()", MX_ERR_SCRIPT, ":1: triple: expected one value");
    REFUSES(vm, "triple(1, {})", MX_ERR_SCRIPT, "argument 2: expected an array or a number, got table");
    RUNS(vm, "inner = triple; assert(coroutine.wrap(function() return call_back(2) end)():item() == 6)");
    REFUSES(vm, "inner = call_back; call_back(1)", MX_ERR_SCRIPT, "nest at most");
    mxlua_close(vm);
}

TEST(serves_the_lua_api) {
    mxlua_vm *vm = open_vm((mxlua_config){.time_limit_ms = 20});
    lua_State *L = mxlua_state(vm);
    luaL_loadstring(L, "while ... do end");
    lua_pushboolean(L, true);
    CHECK_FAILS(mxlua_pcall(vm, 1, 1), MX_ERR_TIMEOUT, "20 ms");
    CHECK_EQUAL(lua_gettop(L), 0);
    CHECK(luaL_dostring(L, "for i = 1, 1000 do end") == LUA_OK);
    mxlua_close(vm);

    vm = open_vm((mxlua_config){0});
    L = mxlua_state(vm);
    luaL_loadstring(L, "return #..., 'b'");
    lua_pushstring(L, "four");
    CHECK_OK(mxlua_pcall(vm, 1, LUA_MULTRET));
    CHECK(lua_gettop(L) == 2 && lua_tointeger(L, 1) == 4);
    mxlua_close(vm);
}

TEST(serves_a_state_of_the_hosts_own) {
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    luaL_requiref(L, "mx", luaopen_mx, true);
    mx_ndarray *x, *y;
    CHECK_OK(mx_ndarray_wrap((double[]){4}, NULL, 0, MX_FLOAT64, HOST, NULL, NULL, &x));
    luaL_loadstring(L, "return mx.nd.sqrt(...)");
    mxlua_pusharray(L, x);
    lua_call(L, 1, 1);
    CHECK_OK(mxlua_toarray(L, -1, &y));
    lua_close(L);
    CHECK_EQUAL(take_number(x) + take_number(y), 6);
}

typedef struct transcript {
    char out[256], log[256];
} transcript;

static void note_out(void *t, const char *text, size_t size) { strncat(((transcript *)t)->out, text, size); }
static void note_log(void *t, const char *text, size_t size) { strncat(((transcript *)t)->log, text, size); }

TEST(redirects_printing_and_logs) {
    transcript t = {0};
    mxlua_vm *vm = open_vm((mxlua_config){.print = note_out, .log = note_log, .context = &t});
    RUNS(vm,
         "print(1, nil) io.write('a', 2) io.stdout:write 'b' io.stderr:write 'c' warn('d', 'e') warn '@off' warn 'f'");
    mxlua_close(vm);
    CHECK(strcmp(t.out, "1\tnil\na2b") == 0 && strcmp(t.log, "cwarning: de\n") == 0);

    t = (transcript){0};
    vm = open_vm((mxlua_config){.sandbox = true, .print = note_out, .context = &t});
    RUNS(vm, "mx.progress.Bar(1, 'epoch'):finish()");
    mxlua_close(vm);
    CHECK(strncmp(t.out, "epoch", 5) == 0);

    vm = open_vm((mxlua_config){.log = note_log, .context = &t});
    RUNS(vm, "mx.nd.eye(2):tostype('csr'):cosh()");
    mxlua_close(vm);
    CHECK(strstr(t.log, "cosh has no sparse kernel"));
}

TEST(keeps_frozen_arrays_from_every_kind_of_write) {
    static const float ones[] = {1, 1}; /* In read-only pages. */
    static const char *const writes[] = {
        "w[1] = 0",
        "local f = mx.compile(function(x) x[1] = 0 end) f(w:copy()) f(w)",
        "mx.nd.zeros{2}:copyto(w)",
        "mx.nd.negative(w, {out = w:reshape{2}})",
        "mx.nd.sgd_mom_update(w:copy(), w, w, {lr = 1})",
        ("local x = w:copy() mx.autograd.mark_variables({x}, {w}) mx.autograd.record(function() return x * x "
         "end):backward()"),
        "mx.autograd.train_mode(function() mx.nd.BatchNorm(mx.nd.ones{3, 2}, w, w, w, w) end)",
        "local e = (-mx.sym.var 'x'):bind(mx.cpu(), {x = w}, {args_grad = {x = w}}) e:forward() e:backward{w}",
    };
    mx_ndarray *w;
    CHECK_OK(mx_ndarray_wrap((void *)ones, (int64_t[]){2}, 1, MX_FLOAT32, HOST, NULL, NULL, &w));
    CHECK_OK(mx_ndarray_freeze(w));
    CHECK_FAILS(mx_ndarray_write(w, ones, MX_FLOAT32, 2), MX_ERR_STATE, "read-only");
    mxlua_vm *vm = open_vm((mxlua_config){0});
    CHECK_OK(mxlua_set_array(vm, "w", w));
    for (int i = 0; i < MX_COUNT(writes); i++) REFUSES(vm, writes[i], MX_ERR_SCRIPT, "read-only");
    RUNS(vm, "assert(mx.nd.BatchNorm(mx.nd.ones{3, 2}, w, w, w, w):sum():item() == 6)");
    RUNS(vm, "w:attach_grad() mx.autograd.record(function() return w * w end):backward() assert(w.grad:sum():item() == "
             "4) w:free()");
    CHECK_OK(mxlua_set_array(vm, "w", w));
    RUNS(vm, "assert(w.grad == nil)");
    mxlua_close(vm);
    mx_ndarray_release(w);
}

static void *draw(void *vm) {
    RUNS(vm, "x = mx.random.uniform{shape = {1}, dtype = 'float64'}");
    return NULL;
}

TEST(gives_each_vm_a_random_stream_that_follows_it_between_threads) {
    mxlua_vm *a = open_vm((mxlua_config){0}), *b = open_vm((mxlua_config){0});
    RUNS(a, "mx.random.seed(7)");
    RUNS(b, "mx.random.seed(7)");
    double previous = -1;
    for (int i = 0; i < 3; i++) {
        pthread_t thread;
        mx_random_seed(1);
        draw(a);
        pthread_create(&thread, NULL, draw, b);
        pthread_join(thread, NULL);
        CHECK(global_number(a, "x") == global_number(b, "x") && global_number(a, "x") != previous);
        previous = global_number(a, "x");
    }
    mxlua_close(a);
    mxlua_close(b);
}

TEST(keeps_a_profile_to_its_vm) {
    mxlua_vm *a = open_vm((mxlua_config){0}), *b = open_vm((mxlua_config){0});
    RUNS(a, "x = mx.nd.ones{1} mx.profiler.start()");
    RUNS(b, "mx.nd.ones{1}");
    RUNS(a, "x:relu() assert(#mx.profiler.stats() == 1)");
    mxlua_close(a);
    RUNS(b, "mx.nd.ones{1}");
    mxlua_close(b);
}

static void *intrude(void *vm) {
    REFUSES(vm, "", MX_ERR_STATE, "another thread");
    return NULL;
}

static mx_status invite_intruder(void *vm, mx_ndarray *const *inputs, int count, mx_ndarray **output) {
    pthread_t thread;
    pthread_create(&thread, NULL, intrude, vm);
    pthread_join(thread, NULL);
    return MX_OK;
}

TEST(refuses_a_second_thread_and_leaves_the_first_as_it_was) {
    const int threads = mx_num_threads();
    mxlua_vm *vm = open_vm((mxlua_config){.single_threaded = true});
    CHECK_OK(mxlua_register(vm, "invite", invite_intruder, vm));
    RUNS(vm, "invite() assert(mx.num_threads() == 1)");
    CHECK_EQUAL(mx_num_threads(), threads);
    struct sigaction action;
    CHECK(sigaction(SIGINT, NULL, &action) == 0 && (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN));
    mxlua_close(vm);
}

/* Most cycles train by hand, because compiling the layers would take most of the time. */
/* Our own kernels serve float32, and OpenBLAS float64. */
TEST(multiplies_in_a_child_forked_after_threaded_products) {
    enum { PATIENCE_SECONDS = 60 };
    mxlua_vm *vm = open_vm((mxlua_config){0});
    RUNS(vm, "mx.set_num_threads(4)\n"
             "local compiled = mx.compile(mx.nd.dot)\n"
             "function multiply() for _, dtype in ipairs{'float32', 'float64'} do\n"
             "  local a = mx.nd.ones({300, 300}, {dtype = dtype})\n"
             "  assert((a:dot(a) + compiled(a, a)):item(300, 300) == 600)\n"
             "end end multiply()");
    const pid_t child = fork();
    if (child == 0) {
        alarm(PATIENCE_SECONDS);
        RUNS(vm, "multiply()");
        mxlua_close(vm);
        _exit(0);
    }
    int status = -1;
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    CHECK_EQUAL(status, 0);
    RUNS(vm, "multiply()");
    mxlua_close(vm);
}

static void open_train_and_close(int cycles) {
    static const char by_hand[] = "local w, x = mx.nd.zeros{100}, mx.nd.ones{100}; w:attach_grad()\n"
                                  "for _ = 1, 2 do\n"
                                  "  mx.autograd.record(function() return ((w - x) ^ 2):sum() end):backward()\n"
                                  "  mx.nd.sgd_update(w, w.grad, {lr = 0.25, out = w})\n"
                                  "end assert(w:item(1) == 0.75)";
    static const char with_layers[] = "net = mx.nn.Dense(3); net:initialize()\n"
                                      "trainer = mx.Trainer(net:collect_params(), 'adam')\n"
                                      "mx.autograd.record(function() return net(mx.nd.ones{2, 100}) end):backward()\n"
                                      "trainer:step(2)\n"
                                      "exe = (-mx.sym.var 'x'):simple_bind(mx.cpu(), {x = {100}})";
    for (int cycle = 0; cycle < cycles; cycle++) {
        mxlua_vm *vm = open_vm((mxlua_config){.sandbox = cycle % 2, .memory_limit = 64 << 20});
        RUNS(vm, cycle % 100 < 2 ? with_layers : by_hand);
        mxlua_close(vm);
    }
    mx_memory_trim();
}

/* The C library's caches of freed blocks count as in use, and vary a little. LeakSanitizer is exact. */
TEST(leaks_nothing_in_a_thousand_cycles) {
    open_train_and_close(20);
    const size_t before = mallinfo2().uordblks;
    open_train_and_close(1000);
    CHECK_EQUAL(mx_memory_live(), 0);
    CHECK_THAT(mallinfo2().uordblks < before + 24000, "the heap grew by %zu bytes", mallinfo2().uordblks - before);
}
