cmake_minimum_required(VERSION 3.22)
project(mxlua VERSION 0.1.0 DESCRIPTION "A deep-learning runtime embedded in Lua" LANGUAGES C)

option(MXLUA_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(MXLUA_FUZZ "Build the fuzzer, which needs Clang and MXLUA_SANITIZE" OFF)
option(MXLUA_MODEL "For tests: run AVX-512, VNNI and AMX kernels through a C model of their instructions" OFF)
option(MXLUA_C_TESTS "Build the C tests" ON)
option(MXLUA_WERROR "Treat warnings as errors" OFF)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Compiler)
include(Dependencies)
include(EmbedLua)
include(EmbedText)
include(Layers)

# The layers that make up libmx, each using only those before it.
set(MXLUA_RUNTIME_LAYERS ndarray ops autograd)

foreach(layer ${MXLUA_RUNTIME_LAYERS} bindings vm)
  add_subdirectory(${layer})
endforeach()

include(Products)
include(Embedding)
include(LuaJIT)
include(Packages)

if(MXLUA_C_TESTS)
  add_subdirectory(spec)
endif()
