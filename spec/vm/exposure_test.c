/* A host that writes an array's elements through a pointer, unseen by the runtime. */
#include <dlpack/dlpack.h>

#include "host.h"
#include "ops/core/profile.h"

#define ATTRS(...) ((const char *const[]){__VA_ARGS__, NULL})

enum { WIDTH = 48, SIZE = WIDTH * WIDTH };

typedef enum route { WRAPPED, IMPORTED, POINTER, EXPORTED, ROUTES } route;

/* A matrix of ones. Only the first two routes have a pointer to it from the start. */
typedef struct matrix {
    route route;
    mx_ndarray *array;
    float *elements;
    DLManagedTensor tensor, *exported;
    int64_t dims[2];
    float own[SIZE];
} matrix;

static void fill(float *elements, float value) {
    for (int i = 0; i < SIZE; i++) elements[i] = value;
}

static void make_matrix(matrix *m, route by) {
    *m = (matrix){.route = by, .dims = {WIDTH, WIDTH}, .elements = by <= IMPORTED ? m->own : NULL};
    m->tensor.dl_tensor = (DLTensor){m->own, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, m->dims, NULL, 0};
    fill(m->own, 1);
    if (by == WRAPPED) {
        CHECK_OK(mx_ndarray_wrap(m->own, m->dims, 2, MX_FLOAT32, HOST, NULL, NULL, &m->array));
    } else if (by == IMPORTED) {
        CHECK_OK(mx_ndarray_from_dlpack(&m->tensor, &m->array));
    } else {
        CHECK_OK(mx_ndarray_create(m->dims, 2, MX_FLOAT32, HOST, &m->array));
        CHECK_OK(mx_ndarray_write(m->array, m->own, MX_FLOAT32, SIZE));
    }
}

static float *reach(matrix *m) {
    void *data = m->elements;
    if (!data && m->route == POINTER) CHECK_OK(mx_ndarray_data(m->array, &data));
    if (!data) CHECK_OK(mx_ndarray_to_dlpack(m->array, &m->exported));
    return m->elements = data ? data : m->exported->dl_tensor.data;
}

static void free_matrix(matrix *m) {
    if (m->exported) m->exported->deleter(m->exported);
    mx_ndarray_release(m->array);
}

/* Every output is WIDTH times an element of `x` times one of `w`. */
static mx_exec *bind_layer(mx_context ctx, mx_ndarray *x, mx_ndarray *w) {
    mx_symbol *net;
    mx_array_list *given;
    mx_exec *exec;
    CHECK_OK(mx_symbol_apply("FullyConnected", "fc", NULL, 0, ATTRS("num_hidden", "48", "no_bias", "True"), &net));
    CHECK_OK(mx_array_list_create(&given));
    CHECK_OK(mx_array_list_append(given, "fc_data", x));
    CHECK_OK(mx_array_list_append(given, "fc_weight", w));
    CHECK_OK(mx_exec_bind(net, ctx, NULL, given, 0, &exec));
    mx_array_list_free(given);
    mx_symbol_free(net);
    return exec;
}

static float run(mx_exec *exec) {
    static float output[SIZE];
    CHECK_OK(mx_exec_forward(exec, false));
    CHECK_OK(mx_ndarray_read(mx_array_list_array(mx_exec_outputs(exec), 0), output, MX_FLOAT32, SIZE));
    return output[SIZE - 1] / WIDTH;
}

static int64_t kernels_in_a_run(mx_exec *exec) {
    mx_profile profile = {0};
    mx_current_profile = &profile;
    run(exec);
    mx_current_profile = NULL;
    const int64_t count = (int64_t)profile.num_events;
    mx_profile_clear(&profile);
    return count;
}

/* In cpu(1), the executor works on copies. */
TEST(an_executor_sees_new_weights_and_inputs) {
    static matrix x, w;
    for (int i = 0; i < 4 * ROUTES; i++) {
        make_matrix(&x, i / 4);
        make_matrix(&w, i / 4);
        if (i & 1) reach(&w);
        mx_exec *exec = bind_layer((mx_context){MX_CPU, i >> 1 & 1}, x.array, w.array);
        CHECK_NEAR(run(exec), 1, 0);
        fill(reach(&w), 2);
        CHECK_NEAR(run(exec), 2, 0);
        fill(reach(&x), 10);
        fill(reach(&w), 3);
        CHECK_NEAR(run(exec), 30, 0);
        fill(reach(&w), 4);
        CHECK_OK(mx_ndarray_freeze(w.array));
        CHECK_NEAR(run(exec), 40, 0);
        mx_exec_free(exec);
        free_matrix(&x);
        free_matrix(&w);
    }
    CHECK_EQUAL(mx_memory_live(), 0);
}

TEST(an_executor_sees_weights_that_were_reached_written_and_frozen_between_two_runs) {
    static matrix x, w;
    for (int id = 0; id < 2; id++) {
        make_matrix(&x, POINTER);
        make_matrix(&w, POINTER);
        mx_exec *exec = bind_layer((mx_context){MX_CPU, id}, x.array, w.array);
        CHECK_NEAR(run(exec), 1, 0);
        fill(reach(&w), 2);
        CHECK_OK(mx_ndarray_freeze(w.array));
        CHECK_NEAR(run(exec), 2, 0);
        mx_exec_free(exec);
        free_matrix(&x);
        free_matrix(&w);
    }
}

TEST(private_and_frozen_weights_are_packed_once_and_wrapped_ones_never) {
    static matrix x, w;
    enum { PRIVATE, FROZEN, VOLATILE };
    for (int kind = PRIVATE; kind <= VOLATILE; kind++) {
        make_matrix(&x, WRAPPED);
        make_matrix(&w, kind == PRIVATE ? POINTER : WRAPPED);
        if (kind == FROZEN) CHECK_OK(mx_ndarray_freeze(w.array));
        mx_exec *exec = bind_layer(HOST, x.array, w.array);
        CHECK_EQUAL(kernels_in_a_run(exec), kind == VOLATILE ? 1 : 2);
        CHECK_EQUAL(kernels_in_a_run(exec), 1);
        mx_exec_free(exec);
        free_matrix(&x);
        free_matrix(&w);
    }
}

TEST(a_copy_in_another_context_keeps_its_own_writes_and_frees_an_abandoned_source) {
    static matrix x, w;
    make_matrix(&x, WRAPPED);
    make_matrix(&w, POINTER);
    mx_exec *exec = bind_layer((mx_context){MX_CPU, 1}, x.array, w.array);
    fill(w.own, 5);
    CHECK_OK(mx_ndarray_write(mx_array_list_find(mx_exec_variables(exec), "fc_data"), w.own, MX_FLOAT32, SIZE));
    CHECK_NEAR(run(exec), 5, 0);
    const size_t live = mx_memory_live();
    free_matrix(&w);
    CHECK_NEAR(run(exec), 5, 0);
    CHECK(mx_memory_live() <= live - sizeof w.own);
    mx_exec_free(exec);
    free_matrix(&x);
}

/* Each gives WIDTH times an element of `w`, through one of the things that a plan caches. */
static const char *const plans[] = {
    "x = nd.ones { 48, 48 }\n"
    "function body() return nd.FullyConnected(x, w, { num_hidden = 48, no_bias = true }) end",

    "x = nd.ones { 1, 48, 4, 4 }; local kernel = w:reshape { 48, 48, 1, 1 }\n"
    "function body() return nd.Convolution(x, kernel, { num_filter = 48, kernel = { 1, 1 }, no_bias = true }) end",

    "x = nd.ones { 48, 48 }; local ones, zeros, gamma = nd.ones { 48 }, nd.zeros { 48 }, w[1]\n"
    "function body()\n"
    "  local y = nd.FullyConnected(x, x, { num_hidden = 48, no_bias = true })\n"
    "  return nd.BatchNorm(y, gamma, zeros, zeros, ones, { fix_gamma = false, eps = 0 })\n"
    "end",

    "x = nd.ones({ 48, 48 }, { dtype = 'bfloat16' })\n"
    "function body() return nd.FullyConnected(x, w:astype 'bfloat16', { num_hidden = 48, no_bias = true }) end"};

static double call(mxlua_vm *vm, const char *function) {
    mx_ndarray *result;
    CHECK_OK(mxlua_call(vm, function, NULL, 0, &result, 1));
    return take_number(result);
}

TEST(a_compiled_function_sees_new_weights) {
    static matrix w;
    mxlua_vm *vm = open_vm((mxlua_config){0});
    RUNS(vm, "nd = mx.nd; function step() return compiled():max():item() / 48 end");
    for (int i = 0; i < ROUTES * MX_COUNT(plans); i++) {
        make_matrix(&w, i % ROUTES);
        CHECK_OK(mxlua_set_array(vm, "w", w.array));
        RUNS(vm, plans[i / ROUTES]);
        RUNS(vm, "compiled = mx.compile(body)");
        for (int value = 1; value <= 3; value++) {
            if (value > 1) fill(reach(&w), (float)value);
            CHECK_NEAR(call(vm, "step"), value, 1e-5);
            CHECK_NEAR(call(vm, "step"), value, 1e-5);
        }
        free_matrix(&w);
    }
    mxlua_close(vm);
}

static const char *const recordings[] = {"function square(a) return a * a end",

                                         "square = mx.compile(function(a) return a * a end)",

                                         "local Square = mx.autograd.Function:extend 'Square'\n"
                                         "function Square:forward(a) self:save_for_backward(a) return a * a end\n"
                                         "function Square:backward(dy) return 2 * self.saved_tensors[1] * dy end\n"
                                         "function square(a) return Square()(a) end"};

TEST(backward_refuses_a_saved_array_that_the_host_has_changed_and_no_other) {
    static matrix w;
    mxlua_vm *vm = open_vm((mxlua_config){0});
    for (int i = 0; i < ROUTES * MX_COUNT(recordings); i++) {
        make_matrix(&w, i % ROUTES);
        CHECK_OK(mxlua_set_array(vm, "w", w.array));
        RUNS(vm, recordings[i / ROUTES]);
        RUNS(vm, "w:attach_grad(); function record() return mx.autograd.record(function() return square(w) end) end\n"
                 "first, second = record(), record()");
        fill(reach(&w), 1);
        RUNS(vm, "first:backward(); assert(w.grad:min():item() == 2)");
        reach(&w)[SIZE - 1] = -1;
        REFUSES(vm, "second:backward()", MX_ERR_SCRIPT, "changed after it was recorded");
        RUNS(vm, "third = record()");
        CHECK_OK(mx_ndarray_freeze(w.array));
        RUNS(vm, "third:backward(); assert(w.grad:min():item() == -2)");
        free_matrix(&w);
    }
    mxlua_close(vm);
}

TEST(a_pointer_stays_row_major_through_operators_that_prefer_channels_last) {
    mxlua_vm *vm = open_vm((mxlua_config){0});
    RUNS(vm, "image = require('mx.core').to_channels_last(mx.nd.arange(8):reshape { 1, 2, 2, 2 })");
    mx_ndarray *image;
    void *data;
    CHECK_OK(mxlua_get_array(vm, "image", &image));
    CHECK_OK(mx_ndarray_data(image, &data));
    RUNS(vm, "local swap = mx.nd.array { 0, 1, 1, 0 }:reshape { 2, 2, 1, 1 }\n"
             "mx.nd.Convolution(image, swap, { num_filter = 2, kernel = { 1, 1 }, no_bias = true, out = image })");
    for (int i = 0; i < 8; i++) CHECK_NEAR(((float *)data)[i], (i + 4) % 8, 0);
    mx_ndarray_release(image);
    mxlua_close(vm);
}
