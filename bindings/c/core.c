/* mx.core: the table of native functions that the Lua library is built on. */
#include "bindings/c/arrays/arrays.h"
#include "bindings/c/base/glue.h"
#include "bindings/c/calls/call.h"
#include "bindings/c/graphs/graphs.h"
#include "bindings/c/hub/hub.h"
#include "bindings/c/io/io.h"
#include "bindings/c/module.h"
#include "bindings/c/text/text.h"

int mxlua_open_core(lua_State *L) {
    lua_newtable(L);
    mxlua_open_errors(L);
    mxlua_open_values(L);
    mxlua_open_collector(L);
    mxlua_open_arrays(L);
    mxlua_open_tables(L);
    mxlua_open_sparse(L);
    mxlua_open_operators(L);
    mxlua_open_dispatch(L);
    mxlua_open_arithmetic(L);
    mxlua_open_einsum(L);
    mxlua_open_autograd(L);
    mxlua_open_vmap(L);
    mxlua_open_symbols(L);
    mxlua_open_graphs(L);
    mxlua_open_executors(L);
    mxlua_open_callbacks(L);
    mxlua_open_custom(L);
    mxlua_open_subgraphs(L);
    mxlua_open_function(L);
    mxlua_open_buffers(L);
    mxlua_open_files(L);
    mxlua_open_writers(L);
    mxlua_open_binary(L);
    mxlua_open_csv(L);
    mxlua_open_columns(L);
    mxlua_open_numbers(L);
    mxlua_open_json(L);
    mxlua_open_cache(L);
    mxlua_open_digests(L);
    mxlua_open_http(L);
    mxlua_open_patterns(L);
    mxlua_open_unicode(L);
    mxlua_open_vocabulary(L);
    mxlua_open_images(L);
    mxlua_open_audio(L);
    mxlua_open_onnx(L);
    mxlua_open_decisions(L);
    mxlua_open_cluster(L);
    mxlua_open_records(L);
    mxlua_open_image_queue(L);
    mxlua_open_folders(L);
    mxlua_open_viz(L);
    mxlua_open_profiler(L);
    mxlua_open_compile(L);
    mxlua_open_traces(L);
    mxlua_open_gpu(L);
    mxlua_open_runtime(L);
    return 1;
}
