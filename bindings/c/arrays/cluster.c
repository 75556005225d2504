/* The ranks of an MPI job. mx/kv.lua is the interface. */
#include "ops/cluster/cluster.h"
#include "autograd/tape/tape.h"
#include "bindings/c/arrays/arrays.h"

/* Not an array to Lua, whose code must never reach its bytes. */
#define REDUCER "mx.Reducer"

static void check(lua_State *L, mx_status status) {
    if (status != MX_OK) mxlua_raise_last_error(L, "kvstore");
}

static mx_mpi *join(lua_State *L) {
    mx_mpi *mpi;
    check(L, mx_cluster_join(&mpi));
    return mpi;
}

/* cluster_join(): the rank and the number of ranks, in the job and then on this host. */
static int l_join(lua_State *L) {
    const mx_mpi *mpi = join(L);
    const int facts[] = {mpi->rank, mpi->size, mpi->local_rank, mpi->local_size};
    for (int i = 0; i < MX_COUNT(facts); i++) lua_pushinteger(L, facts[i]);
    return MX_COUNT(facts);
}

static int l_barrier(lua_State *L) {
    mxlua_settle(L, 0, true, "barrier");
    check(L, mx_cluster_rendezvous(join(L), 0, &(bool){false}));
    return 0;
}

/* The arguments are a list of arrays and a label. */
static int run(lua_State *L, const mx_op *op, mx_ndarray *reducer) {
    const int count = mxlua_check_length(L, 1), first = reducer != NULL;
    const mx_cluster_attrs attrs = {luaL_optinteger(L, 2, 0)};
    mx_ndarray **in = mxlua_new_room(L, (size_t)count + 1, sizeof(mx_ndarray *)), *zero = NULL;
    mxlua_collect_ahead(L); /* The other ranks would not try again. */
    in[0] = reducer;
    mxlua_fetch_operands(L, 1, count, false, in + first, "kvstore");
    const mx_status status = mx_op_invoke_simple(op, &attrs, in, first + count, &zero);
    mx_ndarray_release(zero);
    check(L, status);
    return 0;
}

/* cluster_sum(arrays, label, reducer?) */
static int l_sum(lua_State *L) {
    mx_ndarray **reducer = luaL_testudata(L, 3, REDUCER);
    return reducer && *reducer ? run(L, &mx_op_reducer_finish, *reducer) : run(L, &mx_op_cluster_sum, NULL);
}

/* cluster_broadcast(arrays, label) */
static int l_broadcast(lua_State *L) { return run(L, &mx_op_cluster_broadcast, NULL); }

static int l_new_reducer(lua_State *L) {
    check(L, mx_reducer_create(mxlua_new_slot(L, REDUCER)));
    return 1;
}

static int collect_reducer(lua_State *L) {
    mx_ndarray **reducer = luaL_checkudata(L, 1, REDUCER);
    mx_ndarray_release(*reducer);
    *reducer = NULL;
    return 0;
}

/* offer_grad_to(array, reducer, position from 0) */
static int l_offer_grad_to(lua_State *L) {
    mx_ndarray **reducer = luaL_checkudata(L, 2, REDUCER);
    const lua_Integer position = luaL_checkinteger(L, 3);
    mx_tape_offer_grad_to(mxlua_check_operand(L, 1, "kvstore"), *reducer, position);
    return 0;
}

void mxlua_open_cluster(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"cluster_join", l_join},
        {"cluster_barrier", l_barrier},
        {"cluster_sum", l_sum},
        {"cluster_broadcast", l_broadcast},
        {"new_reducer", l_new_reducer},
        {"offer_grad_to", l_offer_grad_to},
        {NULL, NULL},
    };
    luaL_setfuncs(L, functions, 0);
    mxlua_new_handle_type(L, REDUCER, (const luaL_Reg[]){{"__gc", collect_reducer}, {NULL, NULL}});
}
