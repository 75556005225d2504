# Three hosts, built against an installed mxlua:
#   cmake -S scripts/embed -B build/hosts -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build/hosts
cmake_minimum_required(VERSION 3.22)
project(mxlua_hosts C)

find_package(mxlua 0.1 REQUIRED)
find_package(Threads REQUIRED)

add_executable(simulation simulation.c)
target_link_libraries(simulation mxlua::mxlua m)

add_executable(search search.c)
target_link_libraries(search mxlua::mxlua)

add_executable(predictor predictor.c)
target_link_libraries(predictor mxlua::mxlua Threads::Threads)
