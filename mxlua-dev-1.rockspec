-- For `luarocks --lua-version 5.4 make` in a checkout. docs/building.md lists the libraries that must be there.
rockspec_format = "3.0"
package = "mxlua"
version = "dev-1"
source = { url = "git+file://." }

description = {
  summary = "A deep-learning runtime embedded in Lua",
  detailed = 'Arrays, autograd, symbolic graphs and compiled training steps, as `require "mx"`.',
  license = "Apache-2.0",
}

supported_platforms = { "linux" }
dependencies = { "lua >= 5.4, < 5.5" }

build = {
  type = "command",
  build_command = "cmake -B build && cmake --build build --target rock --parallel ${CMAKE_BUILD_PARALLEL_LEVEL:-`nproc`}",
  install_command = "cmake --install build --component rock --prefix '$(LIBDIR)'",
  copy_directories = {},
}
