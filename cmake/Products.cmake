# What the layers are linked into, and where it is installed. An object library brings only its own objects, so each
# product names all of its layers.
include(GNUInstallDirs)

list(TRANSFORM MXLUA_RUNTIME_LAYERS PREPEND mx_ OUTPUT_VARIABLE runtime)

# libmx: the runtime, without Lua.
add_library(mx SHARED)
target_link_libraries(mx PRIVATE ${runtime})
target_link_options(mx PRIVATE LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/runtime.map)

# mx.so: the module for stock Lua, which supplies Lua's own symbols.
add_library(mx_module MODULE)
target_link_libraries(mx_module PRIVATE ${runtime} mx_bindings)
target_link_options(mx_module PRIVATE LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/module.map)
set_target_properties(mx_module PROPERTIES OUTPUT_NAME mx PREFIX "")

# mxlua: the program.
add_executable(mxlua)
target_link_libraries(mxlua PRIVATE ${runtime} mx_bindings mx_vm PkgConfig::LUA)

# The paths in mx.pc start from its own folder, so that they hold under any prefix.
foreach(kind LIBDIR INCLUDEDIR)
  file(RELATIVE_PATH PC_${kind} ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_${kind}})
endforeach()
configure_file(${CMAKE_CURRENT_LIST_DIR}/mx.pc.in mx.pc @ONLY)
list(TRANSFORM MXLUA_RUNTIME_LAYERS APPEND /include/ OUTPUT_VARIABLE public_headers)

# The GPU module is installed beside libmx, and these two load it from there.
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(mxlua PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
set_target_properties(mx_module PROPERTIES INSTALL_RPATH $ORIGIN/../..)

install(TARGETS mxlua)
install(TARGETS mx_module DESTINATION ${CMAKE_INSTALL_LIBDIR}/lua/5.4)
install(DIRECTORY ${public_headers} TYPE INCLUDE OPTIONAL)
install(FILES ${PROJECT_BINARY_DIR}/mx.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
