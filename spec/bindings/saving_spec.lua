-- Everything that writes a file, stopped in the middle by a limit on the size of files.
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
  local core = require "mx.core"

  it("raises what a save would, and changes nothing", function()
    local scratch <close> = shell.scratch()
    for _, path in ipairs { scratch "missing/a.txt", scratch "missing/", scratch.path, "" } do
      local _, expected = pcall(core.save_text, path, "new")
      assert.matches("cannot save", expected)
      assert.same({ false, expected }, { pcall(core.check_writable, path) })
    end
    core.check_writable(shell.write(scratch "old.txt", "old"))
    core.check_writable(scratch "new.txt")
    assert.same({ "old.txt" }, (core.list_folder(scratch.path)))
    assert.equal("old", shell.read(scratch "old.txt"))
  end)
end)
