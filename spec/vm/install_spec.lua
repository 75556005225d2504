-- The installed package, as hosts' build systems and editors meet it.
local mx = require "mx"
local path = require "pl.path"
local shell = require "spec.support.shell"

describe("the installed package", function()
  local scratch, prefix, flags

  local function output_of(command, ...)
    local environment = "P=%s; export PKG_CONFIG_PATH=$P/lib/pkgconfig CFLAGS='%s'; "
    local result = shell.run(environment:format(shell.quote(prefix), flags) .. command, ...)
    assert(result.status == 0, ("%s: status %d\n%s%s"):format(command, result.status, result.out, result.err))
    return result.out
  end

  setup(function()
    scratch = shell.scratch()
    prefix, flags = scratch "moved", "-Wall -Wextra -Werror"
    if output_of("ldd " .. shell.quote(shell.mxlua)):find "libasan" then flags = flags .. " -fsanitize=address" end
    output_of(("cmake --install %s --prefix $P.first && mv $P.first $P"):format(shell.quote(shell.build)))
  end)

  teardown(function() local _ <close> = scratch end)

  it("builds the hosts with CMake, and they work", function()
    output_of "cmake -S scripts/embed -B $P/hosts -DCMAKE_PREFIX_PATH=$P && cmake --build $P/hosts"
    assert.matches(" 0 numbers differ", output_of "$P/hosts/predictor scripts/embed/predictor.lua")
    -- Left alone, the pendulums fall to about 3 radians.
    local last = output_of "$P/hosts/simulation scripts/embed/controller.lua":match "(%S+) radians from upright\n$"
    assert.is_true(tonumber(last) < 0.15, last)
  end)

  it("has a host that searches, and learns from a pick", function()
    local command = "$P/hosts/search scripts/embed/search.lua spec/fixtures/models/encoders/sentences"
    local third, first = output_of(command, "a drink\n3\na drink\n"):match "3%. (.-)\nlearnt.*1%. (.-)\n"
    assert.is_not_nil(first)
    assert.equal(third, first)
  end)

  it("has a module for LuaJIT, whose training steps are mx.Trainer's", function()
    if flags:find "sanitize" then return pending "luajit cannot load a library that is built with ASan" end
    local nd, nn = mx.nd, mx.nn
    local net = nn.Sequential { nn.Dense(4, { activation = "tanh" }), nn.Dense(2) }:initialize "xavier"
    local x, names = nd.array { { 1, 2, 3 }, { 4, 5, 6 } },
        "sgd nag adam adamw rmsprop adagrad adadelta adamax ftrl ftml signum"
    net(x)
    net:export(scratch "net.mxlua")
    net:export(scratch "net")
    local scores = net(x)
    net:cast "bfloat16"
    net(x:astype "bfloat16")
    net:export(scratch "narrow.mxlua")
    local printed = output_of(("LUA_PATH=$P/share/lua/5.1/?.lua luajit spec/support/luajit_jobs.lua %s %s")
      :format(shell.quote(scratch.path), names)):gmatch "%S+"
    assert.close(scores, nn.SymbolBlock.imports(scratch "pair.mxlua")(x))
    for name in names:gmatch "%S+" do
      local copy, loss = nn.SymbolBlock.imports(scratch "net.mxlua"), mx.loss.SoftmaxCrossEntropyLoss()
      local trainer = mx.Trainer(copy:collect_params(), name, { wd = 0.01 })
      for _, batch in ipairs { { x, { 1, 0 } }, { nd.array { { 0, 1, -1 } }, { 0 } }, { x, { 1, 0 } } } do
        mx.autograd.record(function() return loss(copy(batch[1]), nd.array(batch[2])) end):backward()
        trainer:step(#batch[1])
      end
      assert.near(copy(x)[2][1]:item(), tonumber(printed()), 1e-5, name)
      assert.close(copy(x), nn.SymbolBlock.imports(scratch(name .. ".mxlua"))(x))
    end
  end)

  local function run_host(compiler, packages, source)
    local build = "%s $CFLAGS -pedantic - -o $P/host $(pkg-config --cflags --libs %s) -lm -Wl,-rpath,$P/lib && $P/host"
    return output_of(build:format(compiler, packages), source)
  end

  it("builds the C examples in the manual with pkg-config", function()
    local outputs = {}
    for source in shell.read "docs/embedding.md":gmatch "```c\n(#include.-)```" do
      table.insert(outputs, run_host("cc -std=c99 -x c", source:match "<(%w+)%.h>", source))
    end
    assert.are.same({ "14\n", "6 -8\n", "2.00 1.00\n" }, outputs)
  end)

  it("starts in a host whose own loops call vector functions, with libmvec loaded first", function()
    assert.are.equal("64\n", run_host("cc -Ofast -Wl,--no-as-needed -lmvec -x c", "mxlua", [[
      #include <math.h>
      #include <mxlua.h>
      #include <stdio.h>
      float values[64], sum;
      int main(void) {
          for (int i = 0; i < 64; i++) sum += expf(values[i]);
          printf("%g\n", sum + mx_memory_live());
      }
    ]]))
  end)

  it("links from C++, with the libraries asked for in any order", function()
    assert.are.equal("1\n", run_host("c++ -std=c++11 -x c++", "mx mxnet_predict mxlua", [[
      #include <mxlua.h>
      #include <lua.hpp>
      #include <mxnet/c_predict_api.h>
      int main() {
          mxlua_vm *vm;
          if (mxlua_open(nullptr, &vm) != MX_OK || mxlua_run_string(vm, "print(1)") != MX_OK) return 1;
          if (luaL_dostring(mxlua_state(vm), "assert(require 'lfs'.currentdir())")) return 2;
          const int top = lua_gettop(mxlua_state(vm));
          mxlua_close(vm);
          return top + MXPredFree(nullptr);
      }
    ]]))
  end)

  it("turns a C++ exception in a host function into the script's error", function()
    assert.are.equal("fail: no luck\n1\n", run_host("c++ -std=c++11 -x c++", "mxlua", [[
      #include <mxlua.h>
      #include <stdexcept>
      mx_status fail(void *, mx_ndarray *const *, int count, mx_ndarray **) {
          if (count) throw count;
          throw std::runtime_error("no luck");
      }
      int main() {
          mxlua_vm *vm;
          if (mxlua_open(nullptr, &vm) || mxlua_register(vm, "fail", fail, nullptr)) return 1;
          if (mxlua_run_string(vm, "print(select(2, pcall(fail)):match '%a+: no.*')")) return 2;
          if (mxlua_run_string(vm, "fail(1)") != MX_ERR_SCRIPT || mxlua_run_string(vm, "print(1)")) return 3;
          mxlua_close(vm);
      }
    ]]))
  end)

  local GUEST = [[print(_VERSION, mx.nd.ones{3}:sum():item() // 1 | 0, coroutine.wrap(string.upper) 'a',
    select(2, pcall(require, 'lfs')):match 'the other Lua')]]

  it("opens a VM in a host that has linked LuaJIT first, and leaves the host its LuaJIT", function()
    local compiler = "cc -Wl,--no-as-needed -l:libluajit-5.1.so.2 -x c"
    assert.are.equal("Lua 5.4\t3\tA\tthe other Lua\nLua 5.1\n", run_host(compiler, "mxlua", ([[
      #include <mxlua.h>
      struct lua_State *luaL_newstate(void);
      void luaL_openlibs(struct lua_State *), lua_close(struct lua_State *);
      int luaL_loadstring(struct lua_State *, const char *), lua_pcall(struct lua_State *, int, int, int);
      int main(void) {
          struct lua_State *L = luaL_newstate();
          mxlua_vm *vm;
          if (mxlua_open(0, &vm) || mxlua_run_string(vm, "%s")) return 1;
          mxlua_close(vm);
          luaL_openlibs(L);
          if (luaL_loadstring(L, "print(_VERSION)") || lua_pcall(L, 0, 0, 0)) return 2;
          lua_close(L);
      }
    ]]):format(GUEST:gsub("\n", ""))))
  end)

  it("opens a VM under luajit, through the FFI", function()
    if flags:find "sanitize" then return pending "luajit cannot load a library that is built with ASan" end
    assert.are.equal("Lua 5.4\t3\tA\tthe other Lua\nLua 5.1\n", output_of("luajit - $P/lib/libmxlua.so.0", ([[
      local ffi = require "ffi"
      ffi.cdef "int mxlua_open(void *, void **); int mxlua_run_string(void *, const char *); void mxlua_close(void *);"
      local C, vm = ffi.load(arg[1]), ffi.new "void *[1]"
      assert(C.mxlua_open(nil, vm) == 0 and C.mxlua_run_string(vm[0], %q) == 0)
      C.mxlua_close(vm[0])
      print(_VERSION)
    ]]):format(GUEST)))
  end)

  it("exports only our own names from every library", function()
    local exported = output_of "nm --dynamic --defined-only --format=just-symbols $(find $P/lib -type f -name '*.so*')"
    assert.matches("MXPredCreate", exported)
    for name in exported:gsub("__odr_asan%.", ""):gmatch "%S+" do -- ASan adds such a twin to each variable.
      assert(name:find "^mx_" or name:find "^mxlua_" or name:find "^MX%u" or name == "luaopen_mx", name)
    end
  end)

  it("has headers that each compile alone, as C and as C++", function()
    local check = "%s $CFLAGS -pedantic -fsyntax-only -I$P/include $(find $P/include -name '*.h')"
    output_of(check:format "cc -std=c99 -x c")
    output_of(check:format "c++ -std=c++11 -x c++")
  end)

  it("exports from libmxlua what its headers declare, and nothing else", function()
    local declared = "cat $P/include/*.h $P/include/mx/*.h | sed -n 's/^MX_API [^(]*[ *]\\(\\w*\\)(.*/\\1/p' | sort"
    local exported = "nm --dynamic --defined-only --format=just-symbols $P/lib/libmxlua.so.0 | sort"
    assert.are.equal(output_of(declared), output_of(exported))
    assert.is_nil(output_of "ldd $P/lib/libmxlua.so.0":find "readline")
  end)

  it("has a program and scripts that need no checkout, a module, a manual page and definitions", function()
    assert.matches("^2", output_of "cd / && $P/bin/mxlua -e 'print(#mx.nn.Dense(2):initialize()(mx.nd.ones{2, 1}))'")
    for _, file in ipairs { "lib/lua/5.4/mx.so", "share/man/man1/mxlua.1", "share/mxlua/luals/mx/nn/block.lua" } do
      assert.is_true(path.isfile(prefix .. "/" .. file), file)
    end
    assert.matches("usage", output_of "cd / && $P/bin/mxlua $P/share/mxlua/scripts/generate.lua --help":lower())
    local definitions = shell.read(prefix .. "/share/mxlua/luals/mx.lua")
    assert(load(definitions))
    assert.matches('---@field ["num_hidden"]? integer', definitions, 1, true)
  end)

  it("has the component that the rockspec installs", function()
    output_of(("cmake --install %s --component rock --prefix $P/rock"):format(shell.quote(shell.build)))
    assert.is_true(path.isfile(prefix .. "/rock/mx.so"))
  end)
end)

describe("the bindings", function()
  it("take every path through the check that a sandbox relies on", function()
    assert.are.equal("bindings/c/base/values.c\n", shell.run [[grep -rl '"path")' bindings/c]].out)
  end)
end)
