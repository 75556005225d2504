/* Operators that a host registers, and those of Lua under a VM's limits. */
#include <stdlib.h>

#include "autograd/executor/executor.h"
#include "autograd/graph/symbol.h"
#include "host.h"
#include "mx.h"
#include "vm/embed/vm.h"

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

static int live_states;

static size_t doubles_workspace(const mx_custom_call *call) {
    return (size_t)call->in_data[0].dims[0] * sizeof(double);
}

static mx_status vectors_only(const mx_custom_call *call) {
    if (call->in_data[0].rank != 1) return mx_set_last_error(MX_ERR_SHAPE, "expected a vector");
    call->out_data[0] = call->in_data[0];
    return MX_OK;
}

/* gain * x * x. The state has the gain. */
static mx_status square_forward(const mx_custom_call *call) {
    live_states += !*call->state;
    if (!*call->state) *call->state = malloc(sizeof(float));
    CHECK(*call->state);
    const float *x = call->in_data[0].data, gain = *(float *)*call->state = strtof(call->attributes[0], NULL);
    double *squares = call->workspace;
    for (int64_t i = 0; i < call->in_data[0].dims[0]; i++) {
        squares[i] = (double)x[i] * x[i];
        ((float *)call->out_data[0].data)[i] = gain * (float)squares[i];
    }
    return MX_OK;
}

static mx_status square_backward(const mx_custom_call *call) {
    const float *x = call->in_data[0].data, *dy = call->out_grad[0].data, gain = *(float *)*call->state;
    CHECK(!call->out_data[0].data);
    for (int64_t i = 0; i < call->in_data[0].dims[0]; i++)
        ((float *)call->in_grad[0].data)[i] = 2 * gain * x[i] * dy[i];
    return MX_OK;
}

static void free_gain(void *context, void *state) {
    --*(int *)context;
    free(state);
}

static const mx_custom_op square = {
    .size = sizeof square,
    .name = "gained_square",
    .attributes = (const mx_custom_attribute[]){{"gain", "1"}, {0}},
    .unread_out_data = 1,
    .infer_shape = vectors_only,
    .workspace = doubles_workspace,
    .forward = square_forward,
    .backward = square_backward,
    .free_state = free_gain,
    .context = &live_states,
};

static void register_square(void) {
    static bool is_registered;
    if (!is_registered) CHECK_OK(mx_register_op(&square));
    is_registered = true;
}

static mx_status differentiate(void *unused) {
    mx_ndarray *x = NULL, *grad = NULL, *y = NULL, *z = NULL;
    float value = 3;
    mx_status status = mx_ndarray_wrap(&value, (int64_t[]){1}, 1, MX_FLOAT32, HOST, NULL, NULL, &x);
    if (status == MX_OK) status = mx_autograd_attach_grad(x, &grad);
    mx_autograd_set_recording(true);
    if (status == MX_OK) status = mx_invoke("gained_square", &x, 1, NULL, &y, 1);
    if (status == MX_OK) status = mx_invoke("Custom", &y, 1, LIST("op_type", "gained_square", "gain", "2"), &z, 1);
    mx_autograd_set_recording(false);
    if (status == MX_OK) status = mx_autograd_backward(z, NULL, false);
    if (status == MX_OK) CHECK_NEAR(take_number(mx_ndarray_retain(grad)), 8 * 27, 0);
    mx_ndarray *const all[] = {x, grad, y, z};
    for (int i = 0; i < MX_COUNT(all); i++) mx_ndarray_release(all[i]);
    CHECK_EQUAL(live_states, 0);
    return status;
}

TEST(a_hosts_operator_runs_and_differentiates) {
    register_square();
    CHECK_OK(differentiate(NULL));
    check_allocation_failures(differentiate, NULL);
    mx_ndarray *out = NULL;
    CHECK_FAILS(mx_invoke("gained_square", NULL, 0, LIST("gian", "2"), &out, 1), MX_ERR_ARGUMENT,
                "did you mean 'gain'");
    CHECK_FAILS(mx_invoke("Custom", NULL, 0, LIST("op_type", "nothing"), &out, 1), MX_ERR_ARGUMENT, "'nothing'");
}

TEST(a_descriptor_is_checked) {
    register_square();
    mx_custom_op other = square;
    CHECK_FAILS(mx_register_op(&other), MX_ERR_ARGUMENT, "'gained_square' already");
    other.name = "other";
    other.outputs = LIST("a", "a");
    CHECK_FAILS(mx_register_op(&other), MX_ERR_ARGUMENT, "two arrays");
    other.size += 8;
    CHECK_FAILS(mx_register_op(&other), MX_ERR_UNSUPPORTED, "size");
}

static const char in_a_loop[] =
    "{\"nodes\": [{\"op\": \"null\", \"name\": \"x\", \"inputs\": []},"
    " {\"op\": \"_foreach\", \"name\": \"loop\", \"inputs\": [[0, 0]], \"attrs\": {\"num_outputs\": \"1\","
    "  \"num_out_data\": \"1\", \"in_data_locs\": \"[0]\", \"in_state_locs\": \"[]\", \"remain_locs\": \"[]\"},"
    "  \"subgraphs\": [{\"heads\": [[1, 0]], \"nodes\": [{\"op\": \"null\", \"name\": \"row\", \"inputs\": []},"
    "   {\"op\": \"Custom\", \"name\": \"c\", \"inputs\": [[0, 0]], \"attrs\": {\"op_type\": \"gained_square\"}}]}]}],"
    " \"heads\": [[1, 0]]}";

static mx_status train_loop(void *unused) {
    mx_symbol *symbol = NULL;
    mx_graph *graph = NULL;
    mx_exec *executor = NULL;
    mx_ndarray *x = NULL, *grad = NULL;
    float values[] = {3, 4}, slopes[2];
    mx_status status = mx_symbol_load_memory(in_a_loop, strlen(in_a_loop), &symbol);
    if (status == MX_OK) status = mx_symbol_flatten(symbol, &graph);
    if (status == MX_OK) status = mx_ndarray_wrap(values, (int64_t[]){2, 1}, 2, MX_FLOAT32, HOST, NULL, NULL, &x);
    if (status == MX_OK) status = mx_ndarray_wrap(slopes, (int64_t[]){2, 1}, 2, MX_FLOAT32, HOST, NULL, NULL, &grad);
    if (status == MX_OK)
        status = mx_exec_create(
            graph,
            &(mx_binding){.completion = {.ctx = HOST, .reqs = &(mx_req){MX_REQ_WRITE}}, .arrays = &x, .grads = &grad},
            &executor);
    if (status == MX_OK) status = mx_exec_forward(executor, true);
    if (status == MX_OK) status = mx_exec_backward(executor, &x, 1);
    if (status == MX_OK) CHECK(slopes[0] == 18 && slopes[1] == 32);
    mx_exec_free(executor);
    mx_graph_free(graph);
    mx_symbol_free(symbol);
    mx_ndarray_release(x);
    mx_ndarray_release(grad);
    CHECK_EQUAL(live_states, 0);
    return status;
}

TEST(a_file_may_name_it_inside_a_loop) {
    register_square();
    CHECK_OK(train_loop(NULL));
    check_allocation_failures(train_loop, NULL);
}

TEST(lua_sees_a_hosts_operator) {
    register_square();
    mxlua_vm *vm = open_vm((mxlua_config){.sandbox = true});
    RUNS(vm, "local s = mx.sym.load_json(mx.sym.gained_square(mx.sym.var 'x', 2):tojson())\n"
             "y = s:eval{x = mx.nd.array{3}:gained_square()}[1]\n"
             "assert(mx.ops.info 'gained_square'.attributes[1].default == '1')");
    CHECK_NEAR(global_number(vm, "y"), 162, 0);
    REFUSES(vm, "mx.nd.ones{1, 1}:gained_square()", MX_ERR_SCRIPT, "expected a vector");
    mxlua_close(vm);
    CHECK_EQUAL(live_states, 0);
}

static const char hooked[] = "function hook() end\n"
                             "mx.ops.register{name = 'hooked', forward = function(_, _, _, x) hook() return x[1] end, "
                             "backward = function() end}\n"
                             "x = mx.nd.ones{1} x:attach_grad()\n"
                             "Kept = mx.autograd.Function:extend('Kept', {forward = function(_, x) return x end})\n"
                             "y = mx.autograd.record(function() return Kept()(x:hooked()) end)\n"
                             "exe = mx.sym.var 'x':hooked():bind(mx.cpu(), {x}) exe:forward()";

TEST(an_operator_belongs_to_its_vm_and_closes_with_it) {
    mxlua_vm *vm = open_vm((mxlua_config){0}), *other = open_vm((mxlua_config){0});
    mx_ndarray *y;
    RUNS(vm, hooked);
    REFUSES(other, "mx.nd.ones{1}:Custom 'hooked'", MX_ERR_SCRIPT, "no operator 'hooked'");
    CHECK_OK(mxlua_get_array(vm, "y", &y));
    mxlua_close(vm);
    CHECK_FAILS(mx_autograd_backward(y, NULL, false), MX_ERR_STATE, "not recorded");
    CHECK_NEAR(take_number(y), 1, 0);
    mxlua_close(other);
}

TEST(limits_hold_inside_an_operator_and_a_loop) {
    mxlua_vm *vm = open_vm((mxlua_config){.sandbox = true, .memory_limit = 32 << 20});
    RUNS(vm, hooked);
    REFUSES(vm, "function hook() mx.nd.zeros{1e8} end x:hooked()", MX_ERR_MEMORY, "hooked");
    vm->config.time_limit_ms = 300; /* Only for the calls that never end. */
    REFUSES(vm, "function hook() while true do end end while true do pcall(exe.forward, exe) end", MX_ERR_TIMEOUT,
            "time");
    REFUSES(vm,
            "local function id(s) return s end\n"
            "local _, s = mx.sym.contrib.while_loop(id, function(s) return {}, s end, mx.sym.var 's', 2 ^ 31 - 1)\n"
            "s:eval{s = x}",
            MX_ERR_TIMEOUT, "time");
    vm->config.time_limit_ms = 0;
    RUNS(vm, "function hook() end assert(exe:forward()[1]:item() == 1 and not mx.autograd.is_recording())");
    mxlua_close(vm);
}
