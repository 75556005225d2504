# The libraries for hosts, and the files by which their build systems and editors find them.
include(CMakePackageConfigHelpers)

set(vm ${PROJECT_SOURCE_DIR}/vm)

# libmxlua: the VM. It has the runtime inside, whose private functions libmx does not export.
file(GLOB sources CONFIGURE_DEPENDS ${vm}/embed/*.c)
add_library(mx_embed OBJECT ${sources})
mx_embed_text(mx_embed mxlua_sandbox_source ${vm}/embed/sandbox.lua)
target_include_directories(mx_embed PUBLIC ${PROJECT_BINARY_DIR}/layers/vm ${vm}/include)
target_link_libraries(mx_embed PUBLIC mx_bindings)

add_library(mx_vm_library SHARED)
target_link_libraries(mx_vm_library PRIVATE ${runtime} mx_bindings mx_embed PUBLIC ${LUA_LINK_LIBRARIES})
target_include_directories(mx_vm_library INTERFACE ${LUA_INCLUDE_DIRS})
target_link_options(mx_vm_library PRIVATE LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/vm.map)
set_target_properties(mx_vm_library PROPERTIES OUTPUT_NAME mxlua EXPORT_NAME mxlua)

# libmxnet_predict: MXNet's prediction interface, over libmx.
file(GLOB sources CONFIGURE_DEPENDS ${vm}/predict/*.c)
add_library(mxnet_predict SHARED ${sources})
target_link_libraries(mxnet_predict PRIVATE mx)

list(TRANSFORM public_headers PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE header_folders)
foreach(library mx mx_vm_library mxnet_predict)
  set_target_properties(${library} PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                                              INSTALL_RPATH $ORIGIN)
  target_include_directories(${library} PUBLIC "$<BUILD_INTERFACE:${header_folders};${vm}/include>"
                                               $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()
install(TARGETS mx mx_vm_library mxnet_predict EXPORT mxlua)
install(DIRECTORY ${vm}/include/ TYPE INCLUDE)

foreach(name mxlua mxnet_predict)
  configure_file(${CMAKE_CURRENT_LIST_DIR}/${name}.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/mxlua)
write_basic_package_version_file(mxluaConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT mxlua NAMESPACE mxlua:: FILE mxluaConfig.cmake DESTINATION ${package})
install(FILES ${PROJECT_BINARY_DIR}/mxluaConfigVersion.cmake DESTINATION ${package})

# For LuaLS: the library's annotated source, and a file that declares the global and every operator.
set(definitions ${CMAKE_INSTALL_DATADIR}/mxlua/luals)
add_custom_command(
  OUTPUT luals/mx.lua
  COMMAND ${CMAKE_COMMAND} -E make_directory luals
  COMMAND mxlua -E ${CMAKE_CURRENT_LIST_DIR}/definitions.lua luals/mx.lua
  DEPENDS mxlua ${CMAKE_CURRENT_LIST_DIR}/definitions.lua
  VERBATIM)
add_custom_target(definitions ALL DEPENDS luals/mx.lua)
install(FILES ${PROJECT_BINARY_DIR}/luals/mx.lua DESTINATION ${definitions})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/bindings/lua/mx DESTINATION ${definitions})

# The hosts in scripts/, for `./dev race`, `./dev bench` and the linter. Users build them against the installed package.
foreach(host embed/predictor embed/search embed/simulation bench/overheads/embedding bench/sharing/sleeping)
  cmake_path(GET host FILENAME name)
  add_executable(host_${name} EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/scripts/${host}.c)
  target_link_libraries(host_${name} PRIVATE mx_vm_library Threads::Threads m)
  set_target_properties(host_${name} PROPERTIES INSTALL_RPATH $ORIGIN)
endforeach()
