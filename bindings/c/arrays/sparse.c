/* Making sparse arrays of their parts, and taking them apart. mx/nd/sparse.lua is the interface. */
#include <stdio.h>

#include "bindings/c/arrays/arrays.h"
#include "ndarray/io/libsvm.h"
#include "ops/sparse/storage.h"

enum { WHO = 1, FORM, SHAPE, CTX, DATA, FIRST, SECOND };
typedef enum form { ROWS, COMPRESSED, COORDINATES } form;

static mx_status assemble(lua_State *L, form given, const mx_shape *shape, mx_context ctx, mx_ndarray **slot) {
    const char *who = lua_tostring(L, WHO);
    mxlua_settle(L, 0, false, who);
    const mx_sparse parts = {mxlua_check_array(L, DATA, who), mxlua_check_array(L, FIRST, who),
                             given == ROWS ? NULL : mxlua_check_array(L, SECOND, who)};
    if (given == COORDINATES)
        return mx_csr_from_coordinates(shape, parts.values, parts.indices, parts.starts, ctx, slot);
    return mx_sparse_from_parts(given == ROWS ? MX_ROW_SPARSE : MX_CSR, shape, &parts, ctx, slot);
}

/* assemble_sparse(who, form, shape, ctx, data, ...), where the form says what follows: "rows" (indices), "compressed"
 * (indices, indptr) or "coordinates" (rows, columns). */
static int l_assemble(lua_State *L) {
    lua_settop(L, SECOND);
    const char *who = luaL_checkstring(L, WHO);
    const form given =
        luaL_checkoption(L, FORM, NULL, (const char *const[]){"rows", "compressed", "coordinates", NULL});
    const mx_shape shape = mxlua_check_shape(L, SHAPE, who);
    const mx_context ctx = mxlua_opt_context(L, CTX, who);
    mxlua_pace_collector(L);
    mx_ndarray **slot = mxlua_new_array(L);
    mx_status status = assemble(L, given, &shape, ctx, slot);
    if (mxlua_collect_for_retry(L, status)) status = assemble(L, given, &shape, ctx, slot);
    if (status != MX_OK) mxlua_raise_last_error(L, who);
    return 1;
}

static mx_sparse *check_parts(lua_State *L, const char *who) {
    const mx_ndarray *array = mxlua_check_any_storage(L, 1, who);
    luaL_argcheck(L, mx_array_is_sparse(array), 1, "expected a sparse array");
    return mx_array_data(array);
}

static mx_status copy_part(lua_State *L, int which, mx_ndarray **slot) {
    const mx_sparse *parts = check_parts(L, lua_tostring(L, 2));
    const mx_ndarray *part = (const mx_ndarray *[]){parts->values, parts->indices, parts->starts}[which];
    MX_TRY(mx_array_new(&part->shape, part->dtype, (*mxlua_array_slot(L, 1))->ctx, slot));
    return mx_array_assign(*slot, part);
}

/* sparse_part(array, name): a copy, as in MXNet, so that nothing can put the indices out of order. */
static int l_part(lua_State *L) {
    const int which = luaL_checkoption(L, 2, NULL, (const char *const[]){"data", "indices", "indptr", NULL});
    mxlua_pace_collector(L);
    mx_ndarray **slot = mxlua_new_array(L);
    mx_status status = copy_part(L, which, slot);
    if (mxlua_collect_for_retry(L, status)) status = copy_part(L, which, slot);
    if (status != MX_OK) mxlua_raise_last_error(L, lua_tostring(L, 2));
    return 1;
}

static int l_num_stored(lua_State *L) {
    lua_pushinteger(L, check_parts(L, "array")->indices->shape.dims[0]);
    return 1;
}

static void notice(const char *message) { fprintf(mxlua_notices(), "mx: %s\n", message); }

/* report_fallbacks(is_on): gives the old setting. */
static int l_report_fallbacks(lua_State *L) {
    lua_pushboolean(L, mx_fallback_listen(lua_toboolean(L, 1) ? notice : NULL) != NULL);
    return 1;
}

static int l_fallbacks(lua_State *L) {
    mx_fallback_tally tally;
    lua_newtable(L);
    for (int i = 0; mx_fallback_tally_at(i, &tally); i++) {
        lua_pushinteger(L, tally.calls);
        lua_setfield(L, -2, tally.op);
    }
    return 1;
}

/* read_libsvm(path, width, dtype, weighted, encoding), of which only the path is required: a list of data, labels,
 * weights and queries. One that is absent is freed. */
static int l_read_libsvm(lua_State *L) {
    const char *path = mxlua_check_path(L, 1, "read_libsvm", MXLUA_READ);
    const mx_libsvm_options options = {
        .width = luaL_optinteger(L, 2, MX_UNKNOWN),
        .dtype = mxlua_opt_dtype(L, 3, MX_FLOAT32, "read_libsvm"),
        .is_dtype_requested = !lua_isnoneornil(L, 3),
        .is_weighted = lua_toboolean(L, 4),
        .encoding = luaL_optstring(L, 5, NULL),
    };
    mxlua_pace_collector(L);
    mxlua_push_array_slots(L, 4);
    mx_libsvm file;
    mx_status status = mx_libsvm_load(path, &options, &file);
    if (mxlua_collect_for_retry(L, status)) status = mx_libsvm_load(path, &options, &file);
    mxlua_check(L, status);
    mxlua_fill_array_slots(L, (mx_ndarray *[]){file.data, file.labels, file.weights, file.queries}, 4);
    return 1;
}

void mxlua_open_sparse(lua_State *L) {
    static atomic_flag has_listened = ATOMIC_FLAG_INIT;
    static const luaL_Reg functions[] = {
        {"assemble_sparse", l_assemble},
        {"sparse_part", l_part},
        {"num_stored", l_num_stored},
        {"report_fallbacks", l_report_fallbacks},
        {"fallbacks", l_fallbacks},
        {"read_libsvm", l_read_libsvm},
        {NULL, NULL},
    };
    if (!atomic_flag_test_and_set(&has_listened)) mx_fallback_listen(notice);
    luaL_setfuncs(L, functions, 0);
}
