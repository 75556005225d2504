list(TRANSFORM MXLUA_RUNTIME_LAYERS PREPEND mx_ OUTPUT_VARIABLE runtime)
mx_add_layer(bindings ROOMS c USES ${runtime} ${CSV_LIBRARY})
# Only Lua's headers: whoever loads the module brings the library.
target_include_directories(mx_bindings SYSTEM PUBLIC ${LUA_INCLUDE_DIRS})

mx_embed_lua(mx_bindings mxlua_sources ${CMAKE_CURRENT_SOURCE_DIR}/lua mx)
