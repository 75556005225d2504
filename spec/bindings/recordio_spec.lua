require "spec.support.assertions"
local corpus = require "spec.support.corpus"
local mx = require "mx"
local pictures = require "spec.support.pictures"
local shell = require "spec.support.shell"
local recordio = mx.recordio

local MAGIC = ("<I4"):pack(0xCED7230A)

-- What make_record_fixtures.py gave to MXNet.
local RECORDS = {
  { id = 7, label = 2, bytes = pictures.bytes "color.png" },
  { id = 3, label = { 1.5, -2 }, bytes = pictures.bytes "color.jpg" },
  { id = 5, label = 0, bytes = MAGIC .. "four" .. MAGIC .. MAGIC .. "x" .. MAGIC .. "odd" .. MAGIC },
}

local function read_all(path)
  local file <close>, records = recordio.MXRecordIO(path, "r"), {}
  for record in file.read, file do records[#records + 1] = record end
  return records
end

describe("mx.recordio", function()
  it("reads MXNet's files, in order and by key", function()
    local in_order = read_all(pictures.path "mxnet.rec")
    local file <close> = recordio.MXIndexedRecordIO(pictures.path "mxnet.idx", pictures.path "mxnet.rec", "r")
    assert.same({ 7, 3, 5 }, file.keys)
    for i = #RECORDS, 1, -1 do
      local header, bytes = recordio.unpack(file:read_idx(RECORDS[i].id))
      assert.same(RECORDS[i], { id = header.id, label = header.label, bytes = bytes })
      assert.equal(in_order[i], file:read_idx(RECORDS[i].id))
    end
    assert.equal(0, pictures.distance(pictures.expected["color.png.rgb"], select(2, recordio.unpack_img(in_order[1]))))
    assert.fails_with(function() file:read_idx(4) end, "no key 4", "mxnet.idx")
    assert.fails_with(function() file:write "" end, "opened with 'r'")
  end)

  it("writes the same bytes as MXNet", function()
    local folder <close> = shell.scratch()
    local file = recordio.MXIndexedRecordIO(folder "a.idx", folder "a.rec", "w")
    for _, record in ipairs(RECORDS) do
      file:write_idx(record.id, recordio.pack(recordio.IRHeader(0, record.label, record.id, 0), record.bytes))
    end
    assert.fails_with(function() file:write_idx(7, "") end, "already has the key 7")
    file:close()
    assert.equal(pictures.bytes "mxnet.rec", shell.read(folder "a.rec"))
    assert.equal(pictures.bytes "mxnet.idx", shell.read(folder "a.idx"))
  end)

  it("gives back any records, and packs images", function()
    local folder <close> = shell.scratch()
    local color = pictures.expected["color.png.rgb"]
    local records = { recordio.pack_img({ label = 4 }, color, { img_fmt = ".png" }) }
    local pieces = { MAGIC, MAGIC, "\0", "abcd" }
    math.randomseed(1)
    local file = recordio.MXRecordIO(folder "a.rec", "w")
    for i = 2, 200 do
      records[i] = ("."):rep(math.random(0, 5)):gsub(".", function() return pieces[math.random(#pieces)] end)
    end
    for _, record in ipairs(records) do file:write(record) end
    file:close()
    assert.same(records, read_all(folder "a.rec"))
    local header, image = recordio.unpack_img(records[1])
    assert.same({ 4, 0 }, { header.label, pictures.distance(color, image) })
  end)

  local OPEN = "local file %s = mx.recordio.MXIndexedRecordIO('a.idx', 'a.rec', 'w') file:write_idx(1, 'new') "
  local PLAIN, SCOPED = OPEN:format "", OPEN:format "<close>"
  for script, says in pairs {
    [PLAIN .. "error 'stop'"] = "stop",
    [PLAIN] = "'a.rec' was not saved, as close%(%) was never called",
    [PLAIN .. "file = nil collectgarbage()"] = "never called",
    [PLAIN .. "file:reset() file:discard()"] = "^$",
    [SCOPED .. "error 'stop'"] = "stop",
    [SCOPED .. "os.exit(1, true)"] = "never called",
    ["pcall(function() " .. SCOPED .. "error() end)"] = "never called",
    ["local job = coroutine.create(function() " .. SCOPED .. "coroutine.yield() end) "
    .. "coroutine.resume(job) coroutine.close(job)"] = "never called",
  } do
    it("keeps the old files after " .. script:gsub("local file.-'new'%) ", "... "), function()
      local folder <close> = shell.scratch()
      shell.write(folder "a.rec", "old")
      shell.write(folder "a.idx", "old")
      assert.matches(says, shell.run(("cd %s; %s -"):format(folder.path, shell.mxlua), script).err)
      assert.same({ "a.idx", "a.rec" }, mx.io.list_folder(folder.path))
      assert.same({ "old", "old" }, { shell.read(folder "a.idx"), shell.read(folder "a.rec") })
    end)
  end

  it("commits when its scope is left in any ordinary way, and starts again at reset", function()
    local folder <close> = shell.scratch()
    local path = folder "a.rec"
    for name, write in pairs {
      ["return"] = function(text)
        local file <close> = recordio.MXRecordIO(path, "w")
        return file:write(text)
      end,
      ["break"] = function(text)
        while true do
          local file <close> = recordio.MXRecordIO(path, "w")
          file:write(text)
          if text then break end
        end
      end,
      reset = coroutine.wrap(function(text)
        local file <close> = recordio.MXRecordIO(path, "w")
        file:write "dropped"
        file:reset()
        file:write(text)
      end),
    } do
      write(name)
      assert.same({ name }, read_all(path))
    end
  end)

  it("does not commit after a write has failed", function()
    local folder <close> = shell.scratch()
    shell.write(folder "a.rec", "old")
    local script = PLAIN .. "pcall(file.write_idx, file, 2, ('.'):rep(9000)) file:close()"
    local result = shell.run(("cd %s; trap '' XFSZ; ulimit -f 1; %s -"):format(folder.path, shell.mxlua), script)
    assert.matches("a write to the file has failed", result.err)
    assert.same({ "old", { "a.rec" } }, { shell.read(folder "a.rec"), mx.io.list_folder(folder.path) })
  end)

  it("removes the index of records that it replaces, unless that still fits", function()
    local folder <close> = shell.scratch()
    local function write(count)
      local file <close> = recordio.MXRecordIO(folder "a.rec", "w")
      for _ = 1, count do file:write "four" end
    end
    write(2)
    shell.write(folder "a.idx", "5\t0\n6\t12\n")
    write(2)
    assert.equal("5\t0\n6\t12\n", shell.read(folder "a.idx"))
    write(3)
    assert.same({ 3, { "a.rec" } }, { #mx.data.RecordFileDataset(folder "a.rec"), mx.io.list_folder(folder.path) })
  end)

  it("refuses a whole label that float32 would round", function()
    assert.equal(2 ^ 24, recordio.unpack(recordio.pack({ label = 2 ^ 24 }, "")).label)
    assert.fails_with(function() recordio.pack({ label = 16777217 }, "") end, "float32", "16777217")
    assert.fails_with(function() recordio.pack({ label = { 0.1, 16777217 } }, "") end, "float32", "16777217")
  end)

  it("names a file that is cut short, damaged or of another kind", function()
    local folder <close> = shell.scratch()
    local last = pictures.bytes "mxnet.rec":sub(pictures.bytes "mxnet.idx":match "(%d+)\n$" + 1)
    local function read(bytes) return function() read_all(shell.write(folder "a.rec", bytes)) end end
    for length = 1, #last - 1 do assert.fails_with(read(last:sub(1, length)), folder "a.rec", "cut short") end
    assert.fails_with(read(last .. "not a record"), "byte " .. #last, "no record starts there")
    assert.fails_with(read(pictures.bytes "color.png"), "expected a RecordIO file, got a PNG image")
    assert.fails_with(function() recordio.unpack(("\255"):rep(30)) end, "the record has 30")
  end)

  it("reads an index as editors save it, and names a wrong line", function()
    local folder <close> = shell.scratch()
    local function keys(text)
      return recordio.MXIndexedRecordIO(shell.write(folder "a.idx", text), pictures.path "mxnet.rec", "r").keys
    end
    assert.same({ 7, 3 }, keys "\xef\xbb\xbf7\t0 \r\n\r\n3   8")
    assert.fails_with(function() keys "7\t0\n3\t1e3\n" end, "a.idx", "line 2", "1e3")
    local file = recordio.MXIndexedRecordIO(shell.write(folder "a.idx", "7\t0\n7\t8\n"), pictures.path "mxnet.rec", "r")
    assert.fails_with(function() file:read_idx(7) end, "the key 7 to several records")
  end)

  corpus.it("reads SageMaker's records", function()
    local records = read_all(corpus.path "recordio-protobuf/train.pb")
    local size = 0
    for _, record in ipairs(records) do size = size + 8 + (#record + 3) // 4 * 4 end
    assert.equal(#shell.read(corpus.path "recordio-protobuf/train.pb"), size)
  end)
end)
