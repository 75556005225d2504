-- Everything that writes a file: stopped in the middle, or given a name that it must refuse.
require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"

local PRELUDE = [[
  local nd, nn, sym = mx.nd, mx.nn, mx.sym
  local x = nd.ones { 1, 100 }
  local net = nn.Dense(100):initialize()
  local symbol = sym.var("x", { attr = { note = ("."):rep(9000) } }) + 1
  local noise = nd.random.randint(0, 256, { 100, 100, 3 }):astype "uint8"
  mx.autograd.record(function() return net(x) end):backward()
  local function write_records(count, key_length, record_length)
    local file <close> = mx.recordio.MXIndexedRecordIO("a.idx", "a.rec", "w", "str")
    for i = 1, count do file:write_idx(i .. ("."):rep(key_length), ("."):rep(record_length)) end
  end
]]

-- Each passes the limit of 512 bytes, and is followed by the files that it would replace.
local SAVES = {
  { "net:save_parameters 'a.params'", "a.params" },
  { "net:export 'a'", "a-symbol.json", "a-0000.params" },
  { "mx.model.save_checkpoint('a', 1, sym.var 'x', { w = noise })", "a-symbol.json", "a-0001.params" },
  { "symbol:save 'a.json'", "a.json" },
  { "local t = mx.Trainer(net:collect_params(), 'adam'); t:step(1); t:save_states 'a.states'", "a.states" },
  { "mx.onnx.export_model(sym.var 'x' + sym.var 'w', { w = nd.ones { 900 } }, { x = { 900 } }, 'a.onnx')", "a.onnx" },
  { "mx.image.imwrite('a.png', noise)", "a.png" },
  { "mx.viz.plot { 1, 2, 3 }:save 'a.svg'", "a.svg" },
  { "mx.profiler.start(); for _ = 1, 20 do net(x) end; mx.profiler.stop(); mx.profiler.dump 'a.json'", "a.json" },
  { "write_records(10, 0, 1000)", "a.rec", "a.idx" },
  { "write_records(10, 100, 1)", "a.rec", "a.idx" }, -- Only the index is too long, and only as it is closed.
}

describe("a save that runs out of room", function()
  for _, save in ipairs(SAVES) do
    it("leaves the old files whole in " .. save[1], function()
      local scratch <close> = shell.scratch()
      local function run(preparation)
        for i = 2, #save do shell.write(scratch(save[i]), "old") end
        local command = ("cd %s; %s; ulimit -c 0; ulimit -f 1; "):format(scratch.path, preparation)
        local result = shell.run(command .. shell.quote { shell.mxlua, "-" }, PRELUDE .. save[1])
        for i = 2, #save do assert.same({ save[i], "old" }, { save[i], shell.read(scratch(save[i])) }) end
        return result
      end
      assert.is_true(run "true".status > 128) -- Killed in the middle of a write.
      assert.matches("cannot save 'a.*File too large", run "trap '' XFSZ".err)
      assert.equal(#save - 1, tonumber(shell.run(("ls -A %s | wc -l"):format(scratch.path)).out))
    end)
  end
end)

describe("check_writable", function()
  it("raises what a save would, and changes nothing", function()
    local scratch <close> = shell.scratch()
    for _, path in ipairs { scratch "missing/a.txt", scratch "missing/", scratch.path, "" } do
      local _, expected = pcall(mx.io.save_text, path, "new")
      assert.fails_with(function() mx.io.check_writable(path) end, expected:match "cannot save.*")
    end
    mx.io.check_writable(shell.write(scratch "old.txt", "old"))
    mx.io.check_writable(scratch "new.txt")
    assert.same({ "old.txt" }, mx.io.list_folder(scratch.path))
    assert.equal("old", shell.read(scratch "old.txt"))
  end)
end)

describe("the name of a save", function()
  local nd, x = mx.nd, mx.nd.ones { 2 }
  local net = mx.nn.Dense(2, { in_units = 2 }):initialize()

  it("may not promise another format", function()
    local scratch <close> = shell.scratch()
    local arrays = "csv CSV txt json pt h5 onnx png gz npy.gz params.zip"
    local batches = { { nd.ones { 1, 2 }, nd.zeros { 1 } } }
    for save, extensions in pairs {
      [function(path) nd.save(path, x) end] = arrays,
      [function(path) net:save_parameters(path) end] = arrays,
      [function(path) mx.checkpoint.save(path, { net = net }) end] = arrays,
      [function(path) mx.Trainer(net:collect_params(), "sgd"):save_states(path) end] = arrays,
      [function(path) mx.io.save_together { { path, x } } end] = arrays,
      [function(path) mx.sym.var "x":save(path) end] = "params onnx png json.gz",
      [function(path) mx.onnx.export_model(mx.sym.var "x" + 1, nil, { x = { 1 } }, path) end] = "params json pt",
      [function(path) mx.recordio.MXRecordIO(path, "w") end] = "idx tfrecord rec.gz",
      [function(path) mx.recordio.MXIndexedRecordIO(path, scratch "b.rec", "w") end] = "rec",
      [function(path) mx.fit(net, batches, { checkpoint = path, resume = false }) end] = "pt npy",
      [function(path) mx.fit(net, batches, { log = path }) end] = "json xlsx",
      [mx.profiler.dump] = "csv html params",
    } do
      for extension in extensions:gmatch "%S+" do
        local path = shell.write(scratch("a." .. extension), "old")
        assert.fails_with(function() save(path) end, path, "means another format")
        assert.equal("old", shell.read(path))
      end
    end
  end)

  it("gives .params if it promises nothing", function()
    local scratch <close> = shell.scratch()
    os.execute("mkdir " .. scratch "runs.csv")
    for _, name in ipairs { "a", "a.nd", "a.bin", "a.states", "a.csv.1", "lr-0.1", "runs.csv/a" } do
      nd.save(scratch(name), x)
      assert.equal(0x112, (("<I8"):unpack(shell.read(scratch(name)))))
    end
  end)

  it("has text gzipped, once, if it ends in .gz", function()
    local scratch <close> = shell.scratch()
    local lines = {}
    for i = 1, 20000 do lines[i] = i * i end
    for _, text in ipairs { "", table.concat(lines, "\n") } do
      mx.io.save_text(scratch "a.gz", text)
      mx.io.save_text(scratch "b.GZ", shell.read(scratch "a.gz"))
      assert.same({ status = 0, out = text, err = "" }, shell.run("gzip -dc <" .. scratch "b.GZ"))
    end
  end)

  it("may be a link to a file that does not exist yet", function()
    local scratch <close> = shell.scratch()
    shell.run(("cd %s; mkdir disk; ln -s b disk/a; ln -s disk/a link; ln -s loop loop"):format(scratch.path))
    mx.io.save_text(scratch "link", "new")
    assert.equal("new", shell.read(scratch "disk/b"))
    assert.fails_with(function() mx.io.save_text(scratch "loop", "") end, "cannot save", "symbolic links")
  end)
end)
