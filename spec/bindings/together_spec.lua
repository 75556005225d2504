-- Files that belong together. strace makes each system call of a save fail in turn, or kills the process there.
require "spec.support.assertions"
local mx = require "mx"
local pictures = require "spec.support.pictures"
local shell = require "spec.support.shell"

local function contents(folder)
  local files = {}
  for _, name in ipairs(mx.io.list_folder(folder.path)) do files[name] = shell.read(folder(name)) end
  return files
end

local function restore(folder, files)
  for _, name in ipairs(mx.io.list_folder(folder.path)) do assert(os.remove(folder(name))) end
  for name, bytes in pairs(files) do shell.write(folder(name), bytes) end
end

-- Runs mxlua in a folder, with a fault as strace's -e inject takes it. Also says whether the fault was reached.
local function run(folder, words, fault)
  local scratch <close> = shell.scratch()
  local tracer = fault and ("strace -o %s -e trace=%s -e inject=%s"):format(scratch "log", fault:match "[^:]*", fault)
  local command = "cd %s; ASAN_OPTIONS=detect_leaks=0 %s %s %s" -- LeakSanitizer does not work under a tracer.
  local result = shell.run(command:format(folder.path, tracer or "", shell.mxlua, shell.quote(words)))
  return result, fault and (result.status > 128 or shell.read(scratch "log"):find "INJECTED" ~= nil)
end

local RENAME = "?renameat,renameat2"
local AT_RENAMES = { RENAME .. ":error=EIO", RENAME .. ":signal=KILL" }
local EVERYWHERE = { "write:error=ENOSPC", "fsync:error=EIO", "unlinkat:signal=KILL", table.unpack(AT_RENAMES) }
local it_traced = shell.run "strace -o /dev/null true".status == 0 and it or pending

local function export(activation, value)
  return { "-e", ([[
    local net = mx.nn.Dense(1, { activation = %q, weight_initializer = mx.init.Constant(%d) }):initialize()
    net(mx.nd.ones { 1, 1 })
    net:export "a"]]):format(activation, value) }
end

local function records(text)
  return { "-e", ("local file <close> = mx.recordio.MXIndexedRecordIO('a.idx', 'a.rec', 'w') "
    .. "file:write_idx(0, %q) file:write_idx(1, 'x')"):format(text) }
end

-- After a failure the files are all old. After a kill they are never mixed, `first` is there only if all are, and if it
-- is missing every old file can be recovered.
local function check_faults(faults, old_words, new_words, first)
  local folder <close> = shell.scratch()
  assert.equal(0, run(folder, old_words).status)
  local old = contents(folder)
  assert.equal(0, run(folder, new_words).status)
  local new = contents(folder)

  local function after_failure(result, found) assert.same(result.status == 0 and new or old, found) end
  local function after_death(_, found)
    local is_old, is_new, is_whole, kept = true, true, true, {}
    for name in pairs(new) do
      assert.are_not.equal(old[name], new[name])
      is_old, is_new = is_old and found[name] ~= new[name], is_new and found[name] ~= old[name]
      is_whole = is_whole and (found[name] == old[name] or found[name] == new[name])
    end
    assert.is_true(is_old or is_new)
    assert.equal(is_whole, found[first] ~= nil)
    if is_whole then return end
    for name, bytes in pairs(found) do kept[name:gsub("%.%x+%.old$", "") .. bytes] = true end
    for name, bytes in pairs(old) do assert.is_true(kept[name .. bytes]) end
    run(folder, new_words)
    assert.same(new, contents(folder))
  end

  for _, fault in ipairs(faults) do
    local check = fault:find "KILL" and after_death or after_failure
    for call = 1, math.huge do
      restore(folder, old)
      local result, is_reached = run(folder, new_words, fault .. ":when=" .. call)
      assert.is_true(is_reached or call > 1)
      if not is_reached then break end
      check(result, contents(folder))
    end
  end
end

describe("files that belong together", function()
  it_traced("stay so in an export", function()
    check_faults(EVERYWHERE, export("relu", 2), export("tanh", 5), "a-symbol.json")
  end)

  it_traced("stay so in RecordIO", function() check_faults(AT_RENAMES, records "old", records "longer", "a.rec") end)

  it_traced("stay so in im2rec", function()
    local old <close> = shell.scratch()
    local new <close> = shell.scratch()
    pictures.fill(old, 2)
    pictures.fill(new, 3)
    assert(os.rename(new "a", new "z"))
    check_faults(AT_RENAMES, { "-m", "im2rec", old.path, "a" }, { "-m", "im2rec", new.path, "a" }, "a.rec")
  end)

  it_traced("take one rename when only the weights change, so that every epoch stays loadable", function()
    local folder <close> = shell.scratch()
    run(folder, export("relu", 2))
    assert.equal(0, run(folder, export("relu", 5), RENAME .. ":signal=KILL:when=2").status)
    assert.close({ { 5 } }, select(2, mx.model.load_checkpoint(folder "a", 0)).weight)
  end)

  it_traced("are not mixed when putting the old ones back fails too", function()
    local folder <close> = shell.scratch()
    run(folder, export("relu", 2))
    assert.matches("end in %.old", run(folder, export("tanh", 5), RENAME .. ":error=EIO:when=4+").err)
    assert.fails_with(function() mx.model.load_checkpoint(folder "a", 0) end, "a-symbol.json")
  end)

  it("all stay as they were when one is refused", function()
    local folder <close> = shell.scratch()
    local weights = shell.write(folder "a-0000.params", "old")
    local function save(symbol) mx.model.save_checkpoint(folder "a", 0, symbol, { w = mx.nd.ones { 1 } }) end
    assert.fails_with(function() save(mx.sym.var "\xff") end, "UTF-8")
    assert.fails_with(function() mx.io.save_together { { weights, "new" }, { folder "no/b", "" } } end, "no/b")
    assert.fails_with(function() mx.io.save_together { { weights, "1" }, { folder "./a-0000.params", "2" } } end, "two")
    assert.fails_with(function() mx.io.save_together { { weights, "new" }, nil, { folder "b", "" } } end, "got nil")
    assert.same({ ["a-0000.params"] = "old" }, contents(folder))
    os.execute("mkdir " .. folder "a-symbol.json")
    assert.fails_with(function() save(mx.sym.var "w") end, "it is a folder")
    assert.equal("old", shell.read(weights))
  end)
end)
