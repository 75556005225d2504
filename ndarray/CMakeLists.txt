mx_add_layer(ndarray ROOMS base core gpu cluster io image text
             USES Threads::Threads ZLIB::ZLIB ${CMAKE_DL_LIBS} m)
target_link_libraries(mx_ndarray PUBLIC PkgConfig::JPEG PkgConfig::PNG)
target_include_directories(mx_ndarray SYSTEM PUBLIC ${RANDOM123_INCLUDE_DIR} ${DLPACK_INCLUDE_DIR} ${LIBZIP_INCLUDE_DIRS})
set_source_files_properties(image/orientation.c PROPERTIES COMPILE_DEFINITIONS MX_LIBEXIF="${LIBEXIF_SONAME}"
                                                           INCLUDE_DIRECTORIES "${LIBEXIF_INCLUDE_DIRS}")
set_source_files_properties(image/font.c PROPERTIES
  COMPILE_DEFINITIONS "MX_FONTCONFIG=\"${FONTCONFIG_SONAME}\";MX_FREETYPE=\"${FREETYPE_SONAME}\";MX_RAQM=\"${RAQM_SONAME}\""
  INCLUDE_DIRECTORIES "${FONTCONFIG_INCLUDE_DIRS};${FREETYPE_INCLUDE_DIRS};${RAQM_INCLUDE_DIRS}")
# A header and not a definition, so that changing the option rebuilds only the kernels that it affects.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/layers/ndarray/mx_model.h CONTENT "#cmakedefine01 MXLUA_MODEL\n")
set_source_files_properties(base/version.c PROPERTIES COMPILE_DEFINITIONS MX_VERSION="${PROJECT_VERSION}")
set_source_files_properties(io/libzip.c PROPERTIES COMPILE_DEFINITIONS MX_LIBZIP="${LIBZIP_SONAME}")
set_source_files_properties(io/audio.c PROPERTIES
  COMPILE_DEFINITIONS "MX_LIBSNDFILE=\"${LIBSNDFILE_SONAME}\";MX_LIBSOXR=\"${LIBSOXR_SONAME}\""
  INCLUDE_DIRECTORIES "${LIBSNDFILE_INCLUDE_DIRS};${LIBSOXR_INCLUDE_DIRS}")
set_source_files_properties(text/unicode.c PROPERTIES COMPILE_DEFINITIONS MX_UTF8PROC="${UTF8PROC_SONAME}"
                                                      INCLUDE_DIRECTORIES "${UTF8PROC_INCLUDE_DIRS}")
add_subdirectory(gpu/cuda)
add_subdirectory(cluster/mpi)
