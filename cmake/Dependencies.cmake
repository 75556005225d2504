find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS C)
find_package(ZLIB REQUIRED)
find_path(RANDOM123_INCLUDE_DIR Random123/philox.h REQUIRED)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)
find_library(CSV_LIBRARY csv REQUIRED)
# SLEEF under the names of GCC's vector ABI, so that plain loops over exp() and its kin vectorise.
find_library(SLEEF_LIBRARY sleefgnuabi REQUIRED)
# Debian keeps each build of OpenBLAS in a folder, and its default is the one with a thread pool of its own. We look for
# the OpenMP build first (PKG_CONFIG_PATH still wins), and the products' run paths then hold on to it.
set(ENV{PKG_CONFIG_PATH} "$ENV{PKG_CONFIG_PATH}:/usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/openblas-openmp/pkgconfig")
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
# Otherwise CMake pads the run path with an empty entry, which has the loader search the working folder.
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
pkg_check_modules(OPENBLAS REQUIRED IMPORTED_TARGET openblas)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
# libzip is loaded on first use, by the name that a link to it would have recorded.
pkg_check_modules(LIBZIP REQUIRED libzip>=1.7)
list(GET LIBZIP_LINK_LIBRARIES 0 libzip)
file(REAL_PATH ${libzip} libzip)
string(REGEX MATCH "libzip\\.so\\.[0-9]+" LIBZIP_SONAME ${libzip})
pkg_check_modules(JPEG REQUIRED IMPORTED_TARGET libjpeg)
pkg_check_modules(PNG REQUIRED IMPORTED_TARGET libpng>=1.6.32)
pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET libprotobuf-c)
find_program(PROTOC_C protoc-c REQUIRED)
find_file(ONNX_SCHEMA onnx/onnx.proto REQUIRED)
pkg_check_modules(READLINE REQUIRED IMPORTED_TARGET readline)
pkg_search_module(LUA REQUIRED IMPORTED_TARGET lua5.4>=5.4.4 lua-5.4>=5.4.4 lua>=5.4.4)

if(MXLUA_ONEDNN)
  find_path(ONEDNN_INCLUDE_DIR dnnl.h REQUIRED)
  find_library(ONEDNN_LIBRARY dnnl REQUIRED)
endif()
