/* What a host pays to open a VM and to call a tiny model, each beside the same job without the VM. */
#include <lauxlib.h>
#include <lualib.h>
#include <math.h>
#include <mxlua.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { TURNS = 200, OPENINGS = 2, CALLS = 500 };

static const mxlua_config guarded = {.sandbox = true, .memory_limit = 64 << 20, .time_limit_ms = 60000};
static const char model[] =
    "w1, b1, w2, b2 = mx.nd.ones{16, 4}, mx.nd.ones{16}, mx.nd.ones{2, 16}, mx.nd.ones{2}\n"
    "x = mx.nd.ones{1, 4}\n"
    "function predict(x) return x:FullyConnected(w1, b1, 16):relu():FullyConnected(w2, b2, 2) end";

static mxlua_vm *vm;
static mx_ndarray *x, *w1, *b1, *w2, *b2;

static void check(mx_status status) {
    if (status == MX_OK) return;
    fprintf(stderr, "%s\n", mx_last_error());
    exit(EXIT_FAILURE);
}

static void open_vm(void) {
    mxlua_vm *another;
    check(mxlua_open(&guarded, &another));
    mxlua_close(another);
}

static void open_lua(void) {
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    lua_close(L);
}

static void take_answer(mx_ndarray *y) {
    float answer[2];
    check(mx_ndarray_read(y, answer, MX_FLOAT32, 2));
    if (answer[0] != 16 * (4 + 1) + 1) check(mx_set_last_error(MX_ERR_STATE, "the model gave the wrong answer"));
    mx_ndarray_release(y);
}

static void call_vm(void) {
    mx_ndarray *y;
    check(mxlua_call(vm, "predict", &x, 1, &y, 1));
    take_answer(y);
}

static void call_runtime(void) {
    mx_ndarray *hidden = NULL, *y = NULL;
    check(mx_invoke("FullyConnected", (mx_ndarray *[]){x, w1, b1}, 3, (const char *[]){"num_hidden", "16", NULL},
                    &hidden, 1));
    check(mx_invoke("relu", &hidden, 1, NULL, &hidden, 1));
    check(mx_invoke("FullyConnected", (mx_ndarray *[]){hidden, w2, b2}, 3, (const char *[]){"num_hidden", "2", NULL},
                    &y, 1));
    mx_ndarray_release(hidden);
    take_answer(y);
}

static double microseconds_each(void (*job)(void), int count) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int i = 0; i < count; i++) job();
    clock_gettime(CLOCK_MONOTONIC, &end);
    return ((double)(end.tv_sec - start.tv_sec) * 1e6 + (double)(end.tv_nsec - start.tv_nsec) * 1e-3) / count;
}

static void compare(const char *title, void (*ours)(void), const char *peer_name, void (*peer)(void), int count) {
    double best = INFINITY, peer_best = INFINITY;
    for (int turn = 0; turn < TURNS; turn++) {
        best = fmin(best, microseconds_each(ours, count));
        peer_best = fmin(peer_best, microseconds_each(peer, count));
    }
    printf("\n%s; best of %d turns\n  %-36s%7.1f us\n  %-36s%7.1f us\n", title, TURNS,
           "mxlua, sandboxed, with both limits", best, peer_name, peer_best);
}

int main(void) {
    compare("Open and close a VM", open_vm, "Lua alone", open_lua, OPENINGS);
    check(mxlua_open(&guarded, &vm));
    check(mxlua_run_string(vm, model));
    const char *const names[] = {"x", "w1", "b1", "w2", "b2"};
    mx_ndarray **const arrays[] = {&x, &w1, &b1, &w2, &b2};
    for (int i = 0; i < 5; i++) check(mxlua_get_array(vm, names[i], arrays[i]));
    compare("Call a 4-16-2 MLP from C, batch 1", call_vm, "mx_invoke, without Lua", call_runtime, CALLS);
    for (int i = 0; i < 5; i++) mx_ndarray_release(*arrays[i]);
    mxlua_close(vm);
    return EXIT_SUCCESS;
}
