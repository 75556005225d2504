# What `cpack` and the rockspec put together.

# The manual and the scripts that users copy. The benchmarks need a checkout.
install(FILES README.md CHANGELOG.md LICENSE TYPE DOC)
install(DIRECTORY docs TYPE DOC FILES_MATCHING PATTERN *.md)
install(DIRECTORY scripts DESTINATION ${CMAKE_INSTALL_DATADIR}/mxlua PATTERN bench EXCLUDE PATTERN gpu EXCLUDE)

# The rock is the module for stock Lua and, in the same folder, those that it loads on first use.
add_custom_target(rock)
foreach(module mx_module mx_cuda mx_mpi)
  if(TARGET ${module})
    add_dependencies(rock ${module})
    install(TARGETS ${module} DESTINATION . COMPONENT rock EXCLUDE_FROM_ALL)
  endif()
endforeach()

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_PACKAGE_FILE_NAME mxlua-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The mxlua authors" CACHE STRING "The maintainer that the Debian package names")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_LIST_DIR}/DebianPackage.cmake)
set(CPACK_MXLUA_BUILD ${PROJECT_BINARY_DIR})
set(CPACK_MXLUA_LOADED_LIBRARIES ${MXLUA_LOADED_LIBRARIES})
include(CPack)
