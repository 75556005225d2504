/* What a sandbox withholds. The files are all in the test's scratch folder. */
#include <lauxlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host.h"

TEST(has_no_io_processes_debug_bytecode_or_modules) {
    mxlua_vm *vm = open_vm((mxlua_config){.sandbox = true});
    RUNS(vm,
         "assert(not (io or debug or package or dofile or loadfile or string.dump or ('').dump))\n"
         "assert(not (os.execute or os.exit or os.remove or os.rename or os.getenv or os.setlocale or os.tmpname))\n"
         "assert(require 'mx' == mx and os.time() > 0 and load 'return _G'() == _G and load('return x', '', '', {x = "
         "1})())\n"
         "for _, name in ipairs {'io', 'debug', 'package', 'mx.core', 'mx.root', 'mx.array.methods'} do\n"
         "  assert(select(2, pcall(require, name)):find 'not available in a sandbox')\n"
         "end");
    REFUSES(vm, "assert(load('\\27Lua', 'code', 'b'))", MX_ERR_SCRIPT, "attempt to load a binary chunk");
    REFUSES(vm, "\33Lua", MX_ERR_SCRIPT, "attempt to load a binary chunk");
    REFUSES(vm, "setmetatable({}, {__gc = true})", MX_ERR_SCRIPT, "no __gc");
    REFUSES(vm, "collectgarbage 'stop'", MX_ERR_SCRIPT, "no option 'stop'");
    REFUSES(vm, "mx.set_num_threads(1)", MX_ERR_SCRIPT, "whole process");
    REFUSES(vm, "mx.memory.set_limit(1)", MX_ERR_SCRIPT, "whole process");
    RUNS(vm, "mx.nd.ones{1000}:free() assert(mx.nd.empty{1000}:sum():item() == 0)");
    mxlua_close(vm);
}

/* The host lends the test the registry, to tell it what is private. */
TEST(leads_nowhere_private_from_its_globals) {
    mxlua_vm *vm = open_vm((mxlua_config){.sandbox = true});
    lua_State *L = mxlua_state(vm);
    lua_pushvalue(L, LUA_REGISTRYINDEX);
    lua_setglobal(L, "registry");
    RUNS(vm,
         "local loaded, private = registry._LOADED, {}\n"
         "for name, value in pairs(registry) do\n"
         "  if type(value) == 'table' and rawget(value, '__name') == name then private[value] = name end\n"
         "end\n"
         "for name, value in pairs(loaded) do if not name:find '^mx' then private[value] = name end end\n"
         "private[loaded['mx.core']], registry = 'mx.core', nil\n"
         "for name, value in pairs(loaded['mx.core']) do if type(value) == 'table' then private[value] = name end end\n"
         "local x = mx.sym.var 'x'\n"
         "local queue = {_G, '', mx.nd.ones{1}, mx.nd.ones{1}.shape, mx.cpu(), x, mx.graph.new(x), mx.nn.Dense(1),\n"
         "               (-x):simple_bind(mx.cpu(), {x = {1}})}\n"
         "local seen = {}\n"
         "local function visit(value) if value and not seen[value] and value == value then\n"
         "  seen[value], queue[#queue + 1] = true, value end end\n"
         "for _ in pairs(mx) do end\n"
         "for _, value in ipairs(queue) do\n"
         "  assert(not private[value], private[value])\n"
         "  visit(getmetatable(value))\n"
         "  if type(value) == 'table' then for key, field in next, value do visit(key) visit(field) end end\n"
         "  if type(value) == 'userdata' then\n"
         "    for _, key in ipairs {'__gc', '__index'} do\n"
         "      local ok, field = pcall(function() return value[key] end)\n"
         "      assert(not (ok and field), key)\n"
         "    end\n"
         "  end\n"
         "end\n"
         "assert(#queue > 1000)");
    mxlua_close(vm);
}

TEST(keeps_the_library_from_what_scripts_replace) {
    mxlua_vm *vm = open_vm((mxlua_config){.sandbox = true});
    RUNS(vm, "require, setmetatable, pairs, table.concat, string.format = nil\n"
             "assert(tostring(mx.nd.ones{2}):find '1' and mx.nn.Dense(1))");
    REFUSES(vm, "mx.nn.Dense.__gc = print; mx.nn.Dense(1)", MX_ERR_SCRIPT, "no __gc");
    mxlua_close(vm);
}

TEST(survives_a_graph_that_is_freed_during_its_own_pass) {
    mxlua_vm *vm = open_vm((mxlua_config){.sandbox = true});
    REFUSES(vm,
            "local x = mx.sym.var 'x'; local flat = mx.graph.new(x * x + x).flat\n"
            "flat:gradient('test', {'write'}, false, function() do local _ <close> = flat end return flat:copy() end)",
            MX_ERR_SCRIPT, "has been freed");
    mxlua_close(vm);
}

TEST(reaches_only_the_allowed_folders) {
    static const char *const folders[] = {"in", "out", "out/deep", "outside"};
    for (int i = 0; i < MX_COUNT(folders); i++) CHECK(mkdir(folders[i], 0700) == 0);
    CHECK(symlink("../outside", "out/folder") == 0 && symlink("../outside/a", "out/file") == 0);
    CHECK(symlink("../outside/new", "out/dangling") == 0 && symlink("../in/a", "out/inward") == 0);
    mxlua_vm *vm = open_vm((mxlua_config){0});
    RUNS(vm, "for _, path in ipairs {'in/a', 'outside/a'} do mx.nd.save(path, mx.nd.ones{1}) end");
    mxlua_close(vm);

    vm = open_vm((mxlua_config){.sandbox = true,
                                .readable_folders = (const char *[]){"in", NULL},
                                .writable_folders = (const char *[]){"out/", NULL}});
    RUNS(
        vm,
        "local a, x = mx.nd.load 'in/a'[1], mx.sym.var 'x'\n"
        "mx.nd.save('out/deep/../b', a) mx.nd.load 'out/b' mx.nd.load 'out/inward' x:save 'out/x' mx.sym.load 'out/x'\n"
        "function refused(...) assert(select(2, pcall(...)):find 'no folder that the sandbox', select(2, ...)) end\n"
        "for _, path in ipairs {'outside/a', 'outside/absent', 'out/../outside/a', 'out/folder/a', 'out/folder/new',\n"
        "                       'out/file', 'out/dangling', 'out/..', 'out/folder/../b', 'outer', '.', ''} do\n"
        "  refused(mx.nd.load, path) refused(mx.sym.load, path) refused(mx.io.read_idx, path)\n"
        "  refused(mx.profiler.dump, path) refused(mx.nd.save, path, a) refused(function(to) x:save(to) end, path)\n"
        "end\n"
        "refused(mx.nd.save, 'in/b', a) refused(mx.nd.save, 'out/inward', a)\n"
        "mx.onnx.export_model(mx.nn.Dense(300):initialize(), nil, {data = {1, 1}}, 'out/m.onnx')\n"
        "mx.onnx.load 'out/m.onnx' refused(mx.onnx.load, 'outside/a')\n"
        "assert(not pcall(mx.data.MNIST, {root = 'outside'}))");
    CHECK(luaL_dostring(mxlua_state(vm), "refused(mx.nd.load, 'outside/a')") == LUA_OK);
    CHECK(access("outside/new", F_OK) != 0);
    mxlua_close(vm);

    vm = open_vm((mxlua_config){.sandbox = true});
    REFUSES(vm, "mx.nd.load 'in/a'", MX_ERR_SCRIPT, "cannot read 'in/a'");
    mxlua_close(vm);
}

TEST(keeps_images_audio_and_records_to_the_allowed_folders) {
    static const char *const folders[] = {"out", "out/a", "outside"};
    for (int i = 0; i < MX_COUNT(folders); i++) CHECK(mkdir(folders[i], 0700) == 0);
    mxlua_vm *vm = open_vm((mxlua_config){.sandbox = true, .writable_folders = (const char *[]){"out", NULL}});
    RUNS(vm, "dot = mx.nd.ones({1, 1, 3}, {dtype = 'uint8'}) mx.image.imwrite('out/a/1.png', dot)\n"
             "local file = mx.recordio.MXIndexedRecordIO('out/a.idx', 'out/a.rec', 'w')\n"
             "file:write_idx(0, mx.recordio.pack_img({}, dot)) file:close()\n"
             "for _, images in ipairs {mx.data.ImageFolderDataset 'out', mx.data.ImageRecordDataset 'out/a.rec'} do\n"
             "  assert(mx.data.DataLoader(images, 1):batches()().size == 3)\n"
             "end");
    CHECK(symlink("../../outside", "out/a/link") == 0);
    static const char *const attempts[] = {
        "mx.image.imread 'outside/1.png'",
        "mx.image.imwrite('outside/1.png', dot)",
        "mx.audio.read 'outside/1.wav'",
        "mx.text.Tokenizer 'outside'",
        "mx.hub.open 'owner/model'",
        "mx.data.ImageFolderDataset 'out'",
        "mx.data.ImageListDataset('out', {{0, '../outside/1.png'}}):get(1)",
        "mx.data.ImageRecordDataset 'outside/a.rec'",
        "mx.data.TextDataset('outside/a.txt', 1)",
        "mx.recordio.MXIndexedRecordIO('outside/a.idx', 'out/b.rec', 'w')",
    };
    for (int i = 0; i < MX_COUNT(attempts); i++) REFUSES(vm, attempts[i], MX_ERR_SCRIPT, "no folder that the sandbox");
    REFUSES(vm, "mx.hub.open 'out/model'", MX_ERR_SCRIPT, "no cache of models");
    mxlua_close(vm);
}
