list(TRANSFORM MXLUA_RUNTIME_LAYERS PREPEND mx_ OUTPUT_VARIABLE runtime)
mx_add_layer(bindings ROOMS c c/* USES ${runtime} PkgConfig::PCRE2)
# Only Lua's headers: whoever loads the module brings the library.
target_include_directories(mx_bindings SYSTEM PUBLIC ${LUA_INCLUDE_DIRS})
set_source_files_properties(c/hub/http.c PROPERTIES COMPILE_DEFINITIONS MX_LIBCURL="${LIBCURL_SONAME}"
                                                    INCLUDE_DIRECTORIES "${LIBCURL_INCLUDE_DIRS}")
set_source_files_properties(c/hub/digests.c PROPERTIES COMPILE_DEFINITIONS MX_LIBCRYPTO="${LIBCRYPTO_SONAME}"
                                                       INCLUDE_DIRECTORIES "${LIBCRYPTO_INCLUDE_DIRS}")

mx_embed_lua(mx_bindings mxlua_sources ${CMAKE_CURRENT_SOURCE_DIR}/lua mx)

# ONNX's messages, for c/io/onnx.c.
cmake_path(GET ONNX_SCHEMA PARENT_PATH schema_folder)
add_custom_command(
  OUTPUT onnx.pb-c.c onnx.pb-c.h
  COMMAND ${PROTOC_C} --proto_path=${schema_folder} --c_out=. onnx.proto
  DEPENDS ${ONNX_SCHEMA}
  VERBATIM)
target_sources(mx_bindings PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/onnx.pb-c.c)
target_link_libraries(mx_bindings PUBLIC PkgConfig::PROTOBUF_C)
