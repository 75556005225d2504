/* Runs a parsed call on arrays. */
#include <string.h>

#include "autograd/trace/compiler.h"
#include "bindings/c/base/callbacks.h"
#include "bindings/c/calls/call.h"
#include "ops/core/registry.h"

enum { USUAL_OPERANDS = 12, MOST_OUTPUTS = 1 << 16 };

typedef struct eager_call {
    const mxlua_op_call *parsed;
    int first_output, num_visible; /* The visible outputs are on the Lua stack. */
    bool has_out;
    mx_req req;
    mx_ndarray **arrays; /* Room for the inputs and then the outputs. */
    mx_req *reqs;
    mx_invocation invocation;
} eager_call;

mx_req mxlua_opt_req(lua_State *L, int index, const char *who) {
    static const char *const names[] = {[MX_REQ_NULL] = "null", [MX_REQ_WRITE] = "write", [MX_REQ_ADD] = "add"};
    if (lua_isnoneornil(L, index)) return MX_REQ_WRITE;
    for (int req = 0; req < MX_COUNT(names) && lua_type(L, index) == LUA_TSTRING; req++)
        if (strcmp(lua_tostring(L, index), names[req]) == 0) return (mx_req)req;
    mxlua_raise(L, "%s: expected a request of \"write\", \"add\" or \"null\", got %s", who,
                luaL_tolstring(L, index, NULL));
}

static int push_option(lua_State *L, const mxlua_op_call *call, const char *key) {
    lua_pushstring(L, key);
    return lua_rawget(L, call->options);
}

/* Leaves the value of `out` on top of the stack. */
static void read_options(lua_State *L, eager_call *e) {
    const char *name = e->parsed->name;
    push_option(L, e->parsed, "ctx");
    e->invocation.ctx = mxlua_opt_context(L, -1, name);
    push_option(L, e->parsed, "req");
    e->req = mxlua_opt_req(L, -1, name);
    e->has_out = push_option(L, e->parsed, "out") != LUA_TNIL;
    if (e->req != MX_REQ_WRITE && !e->has_out) mxlua_raise(L, "%s: 'req' needs an array in 'out'", name);
}

static void push_outputs(lua_State *L, eager_call *e) {
    const int out = lua_gettop(L);
    const bool is_list = e->has_out && lua_istable(L, out);
    const lua_Integer given = is_list ? (lua_Integer)lua_rawlen(L, out) : 1;
    if (e->has_out && given != e->num_visible)
        mxlua_raise(L, "%s: expected %d arrays in 'out', got %I", e->parsed->name, e->num_visible, given);
    e->first_output = e->has_out && !is_list ? out : out + 1;
    for (int i = 0; i < e->num_visible; i++) {
        if (is_list) lua_rawgeti(L, out, i + 1);
        if (!e->has_out) mxlua_new_array(L);
    }
}

/* A reshape is a view, except of a sparse array. */
static bool is_copy_in_place_of_view(const mx_invocation *call) {
    return (call->op->flags & MX_OP_VIEW) && mx_array_is_sparse(call->in[0]) &&
           call->out[0]->storage != call->in[0]->storage;
}

static const char mixed_precision_key; /* In the registry. */

static mx_mixed_precision *setting_of(lua_State *L) {
    lua_rawgetp(L, LUA_REGISTRYINDEX, &mixed_precision_key);
    mx_mixed_precision *setting = lua_touserdata(L, -1);
    lua_pop(L, 1);
    return setting;
}

mx_mixed_precision mxlua_mixed_precision(lua_State *L) { return *setting_of(L); }

/* Runs no Lua code between fetching the arrays and handing the results to their slots. */
static mx_status invoke(lua_State *L, const eager_call *e, bool record) {
    const mx_invocation *call = &e->invocation;
    for (int i = 0; i < call->num_in; i++)
        e->arrays[i] = mxlua_check_operand(L, e->parsed->first_input + i, e->parsed->name);
    for (int i = 0; i < call->num_out; i++) {
        const bool is_visible = i < e->num_visible;
        call->out[i] = is_visible && e->has_out ? mxlua_check_operand(L, e->first_output + i, e->parsed->name) : NULL;
        e->reqs[i] = is_visible ? e->req : MX_REQ_NULL;
    }
    const mx_mixed_precision precision = mxlua_mixed_precision(L);
    const int num_held = !mx_op_needs_values(call->op) ? 0 : call->num_in + (e->has_out ? e->num_visible : 0);
    mxlua_hold(e->arrays, num_held);
    mxlua_calling_state = L;
    const mx_status status = mx_tape_invoke_mixed(call, record, precision);
    mxlua_calling_state = NULL;
    mxlua_let_go(e->arrays, num_held);
    MX_TRY(status);
    if (!e->has_out && is_copy_in_place_of_view(call)) call->out[0]->storage->is_selection = true;
    for (int i = 0; i < e->num_visible && !e->has_out; i++)
        *(mx_ndarray **)lua_touserdata(L, e->first_output + i) = call->out[i];
    return MX_OK;
}

/* The runtime knows an operator by its own name. Users should also see the one they wrote. */
static _Noreturn void raise_failure(lua_State *L, const mxlua_op_call *call) {
    const bool is_alias = call->name != call->op->name && strcmp(call->name, call->op->name) != 0;
    mxlua_raise_last_error(L, is_alias ? call->name : NULL);
}

static void run_on_arrays(lua_State *L, const mxlua_op_call *call) {
    const int num_out = mx_op_num_outputs(call->op, call->attrs);
    if (num_out > MOST_OUTPUTS)
        mxlua_raise(L, "%s: expected at most %d outputs, got %d", call->name, MOST_OUTPUTS, num_out);
    if (num_out > 1) luaL_checkstack(L, num_out + LUA_MINSTACK, "too many outputs");
    mxlua_pace_collector(L);
    mx_compiler *compiler = mx_compiler_current();
    if (compiler && mx_compiler_is_full(compiler)) mxlua_settle(L, 0, true, "compile");

    const mxlua_mode mode = mxlua_mode_of(L);
    mx_ndarray *usual_arrays[USUAL_OPERANDS];
    mx_req usual_reqs[USUAL_OPERANDS];
    eager_call e = {.parsed = call,
                    .num_visible = mx_op_num_visible(call->op, call->attrs),
                    .req = MX_REQ_WRITE,
                    .arrays = usual_arrays,
                    .reqs = usual_reqs};
    const size_t count = (size_t)call->num_inputs + (size_t)num_out;
    if (count > USUAL_OPERANDS) {
        e.arrays = lua_newuserdatauv(L, count * sizeof(mx_ndarray *), 0);
        e.reqs = lua_newuserdatauv(L, count * sizeof *e.reqs, 0);
    }
    e.invocation = (mx_invocation){.op = call->op,
                                   .attrs = call->attrs,
                                   .num_in = call->num_inputs,
                                   .num_out = num_out,
                                   .in = e.arrays,
                                   .out = e.arrays + call->num_inputs,
                                   .req = e.reqs,
                                   .ctx = MX_HOST,
                                   .is_train = mode.is_training};
    if (call->options) read_options(L, &e);
    push_outputs(L, &e);

    mx_status status = invoke(L, &e, mode.is_recording);
    /* A trace may have kept part of a call that failed, such as its write. */
    if (status != MX_OK && !mx_current_interceptor() && mxlua_collect_for_retry(L, status))
        status = invoke(L, &e, mode.is_recording);
    if (status != MX_OK) raise_failure(L, call);
    if (e.num_visible == 1) return;
    lua_createtable(L, e.num_visible, 0);
    lua_insert(L, e.first_output);
    for (int i = e.num_visible; i >= 1; i--) lua_rawseti(L, e.first_output, i);
}

void mxlua_dispatch(lua_State *L, const mxlua_op_call *call) {
    const int last = call->first_input + call->num_inputs - 1;
    if (call->num_inputs && !mxlua_array_slot(L, last) && mxlua_is_symbol(L, last)) {
        mxlua_compose(L, call);
        return;
    }
    if (call->tag_option && mx_op_find_attr(call->op, call->tag_option, &(const mx_attr *){NULL}) != MX_OK)
        mxlua_raise_last_error(L, call->name);
    run_on_arrays(L, call);
}

/* set_mixed_precision(dtype or nil, narrows) */
static int l_set_mixed_precision(lua_State *L) {
    const mx_dtype dtype = mxlua_opt_dtype(L, 1, MX_DTYPE_UNKNOWN, "amp.init");
    *setting_of(L) = (mx_mixed_precision){dtype, lua_toboolean(L, 2)};
    return 0;
}

void mxlua_open_dispatch(lua_State *L) {
    mx_mixed_precision *setting = lua_newuserdatauv(L, sizeof *setting, 0);
    *setting = (mx_mixed_precision){MX_DTYPE_UNKNOWN, false};
    lua_rawsetp(L, LUA_REGISTRYINDEX, &mixed_precision_key);
    lua_pushcfunction(L, l_set_mixed_precision);
    lua_setfield(L, -2, "set_mixed_precision");
}
