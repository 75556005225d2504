mx_add_layer(vm ROOMS cli repl repl/jupyter USES mx_bindings PkgConfig::READLINE)
set_source_files_properties(repl/jupyter/zeromq.c PROPERTIES COMPILE_DEFINITIONS MX_LIBZMQ="${LIBZMQ_SONAME}"
                                                             INCLUDE_DIRECTORIES "${LIBZMQ_INCLUDE_DIRS}")
mx_embed_lua(mx_vm mxlua_repl_sources ${PROJECT_SOURCE_DIR} vm/repl)
mx_embed_lua(mx_vm mxlua_tool_sources ${PROJECT_SOURCE_DIR} vm/tools)
include(GNUInstallDirs)
install(FILES cli/mxlua.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
