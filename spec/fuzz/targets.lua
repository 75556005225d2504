-- What is fuzzed. A target takes bytes and a folder for its files, and raises an error only when it has found a fault.
local mx = require "mx"
local mxlua_file = require "spec.support.mxlua_file"
local training = require "spec.fuzz.training"

local nd, sym = mx.nd, mx.sym

local targets = {}

local MOST_ELEMENTS_RUN = 1 << 12

local function write(path, bytes)
  assert(io.open(path, "wb")):write(bytes):close()
  return path
end

-- A refusal points at the library's caller. An error that points into the library is an accident.
local function unless_refused(succeeded, ...)
  if succeeded then return ... end
  if (...):find "^mx/" then error(..., 0) end
  return nil, ...
end

local function attempt(fn, ...) return unless_refused(pcall(fn, ...)) end

-- No input is long enough to need all the memory, so a reader that runs out has believed a size without checking it.
local function read(reader, ...)
  local result, problem = attempt(reader, ...)
  assert(result or not (problem and problem:find "out of memory: [%a ]*%d+ [%a ]*bytes"), problem)
  return result
end

-- Touches every element, and for a sparse array every place that its indices name.
local function use(array)
  if not array or array.size > MOST_ELEMENTS_RUN then return end
  local dense <close> = array:tostype "default"
  local _ <close> = dense:astype "float64"
end

local function load_arrays(bytes, folder)
  local loaded = read(nd.load, write(folder .. "/arrays", bytes))
  for _, array in pairs(type(loaded) == "table" and loaded or { loaded }) do use(array) end
end

targets.params, targets.npy, targets.torch = load_arrays, load_arrays, load_arrays

-- What can be read and written again must come back the same.
function targets.gguf(bytes, folder)
  local gguf, copy = require "mx.io.gguf", folder .. "/copy.gguf"
  load_arrays(bytes, folder)
  local arrays, metadata, formats = read(gguf.load, folder .. "/arrays")
  if not arrays or select(2, attempt(gguf.save, copy, arrays, metadata, formats)) then return end
  for name, array in pairs(gguf.load(copy)) do assert(array.size == arrays[name].size) end
end

-- Only the file's own bytes are in the folder, so they also serve as its external data. A Loop may run for ever.
function targets.onnx(bytes, folder)
  local net, problem = read(mx.onnx.load, write(folder .. "/model.onnx", bytes))
  assert(not (problem or ""):find "mx/onnx/load[%w/]*%.lua:%d+:", problem)
  if not net or bytes:find "Loop" then return end
  attempt(mx.onnx.export_model, net, nil, nil, folder .. "/copy.onnx")
  local inputs = {}
  for _, port in ipairs(net.inputs) do
    local shape = {}
    for axis = 1, math.min(#(port.shape or {}), 4) do
      shape[axis] = math.max(math.tointeger(port.shape[axis]) or 2, 0) %
          8
    end
    inputs[port.name] = nd.ones(shape, { dtype = port.dtype })
  end
  for _ = 1, 2 do pcall(net, inputs) end
end

function targets.shards(bytes, folder)
  nd.save(folder .. "/a", { x = nd.ones { 1 }, y = nd.ones { 2 } })
  nd.save(folder .. "/b", { nd.ones { 1 } })
  read(nd.load, write(folder .. "/model.index.json", bytes))
end

function targets.safetensors(bytes, folder)
  load_arrays(bytes, folder)
  local header = bytes:match("^%b{} *", 9) -- A change to its length would hide all other changes.
  if header then load_arrays(("<I8"):pack(#header) .. bytes:sub(9), folder) end
end

function targets.image(bytes)
  for _, how in ipairs { { flag = 1 }, { flag = -1 }, { indices = true } } do
    use(attempt(mx.image.imdecode, bytes, how))
  end
end

function targets.audio(bytes, folder)
  local path = write(folder .. "/audio", bytes)
  attempt(function()
    local pieces = 0 -- A few bytes of FLAC can hold hours of silence.
    for samples in mx.audio.pieces(path, MOST_ELEMENTS_RUN, #bytes % 2 == 0 and 16000 or nil) do
      use(samples)
      pieces = pieces + 1
      if pieces == 8 then break end
    end
  end)
end

function targets.json(bytes)
  local value = read(mx.json.decode, bytes)
  if value ~= nil then mx.json.decode(mx.json.encode(value, { allow_nan = true })) end
end

function targets.tokenizer(bytes, folder)
  local tokenizer = read(mx.text.Tokenizer, write(folder .. "/tokens.json", bytes))
  if not tokenizer then return end
  for _, text in ipairs { "A cat <mask> that<s> e\u{301}ﬁ 12 你.", "at \xff<|endoftext|>" } do
    local ids = attempt(tokenizer.encode, tokenizer, text, { pair = "hat", truncation = true }) or {}
    attempt(tokenizer.decode, tokenizer, ids)
    local stream = attempt(tokenizer.stream, tokenizer, ids)
    if stream then assert(utf8.len(attempt(stream.push, stream, 5) or "")) end
  end
  attempt(tokenizer._files, tokenizer)
  if tokenizer.size < 1000 then attempt(tokenizer.to_gguf, tokenizer) end
end

function targets.chat_template(bytes)
  local render = attempt(require "mx.text.jinja", bytes)
  local messages = { { role = "user", content = "é" }, { role = "tool", content = 1 } }
  if render then attempt(render, { messages = messages }) end
end

function targets.idx(bytes, folder) use(read(mx.io.read_idx, write(folder .. "/idx", bytes))) end

function targets.libsvm(bytes, folder)
  local path = write(folder .. "/libsvm", bytes)
  use(read(mx.io.read_libsvm, path))
  use(read(mx.io.read_libsvm, path, { data_shape = 20, dtype = "int32", label_libsvm = path, weighted = true }))
end

local CSV_OPTIONS = {
  {}, { categories = { 1 } }, { columns = { "b", 1 }, header = true }, { dtype = "int8", missing = 0, skip_rows = 1 },
  { decimal = ",", dtype = "float64" }, { separator = " ", header = false, dtype = "int64" },
  { levels = { { "1", "a" } }, skip_empty = false, quote = false },
  { encoding = "cp1252", header_rows = 2, thousands = " " },
  { categories = { 2 }, ignore_case = true, skip_footer = 1 },
}

function targets.csv(bytes, folder)
  use(read(mx.io.read_csv, write(folder .. "/csv", bytes), CSV_OPTIONS[#bytes % #CSV_OPTIONS + 1]))
end

local TABLE_OPTIONS = {
  {}, { header = true, date_order = "dmy", first_year = 1950 }, { types = { "date" }, missing = { "1", "" } },
  { types = { "integer", "boolean" }, decimal = "," }, { columns = { 2, 1 }, header = false, skip_empty = false },
}

local function cells_of(t)
  local rows = {}
  for i, row in t:rows() do rows[i] = row end
  return mx.json.encode({ t.names, rows }, { allow_nan = true })
end

-- What can be read can be shown, and comes back the same from a file of our own. That ends a line in one way only.
function targets.table(bytes, folder)
  local t = read(mx.io.read_table, write(folder .. "/table", bytes), TABLE_OPTIONS[#bytes % #TABLE_OPTIONS + 1])
  if not t or #t * #t.names > MOST_ELEMENTS_RUN then return end
  assert(not tostring(t):find "[\0-\9\11-\31]" and tostring(t:describe()) and getmetatable(t).__display(t))
  local encoder = attempt(mx.data.TableEncoder, t, { label = 1 })
  if encoder then attempt(encoder.dataset, encoder, t) end
  t:save(folder .. "/copy.csv")
  local copy = attempt(mx.io.read_table, folder .. "/copy.csv", { header = true }) -- It may ask, but never misreads.
      or mx.io.read_table(folder .. "/copy.csv", { header = true, separator = ",", skip_rows = 0, skip_footer = 0 })
  local may_change = cells_of(t):find "\\r" or t.names[1] and t.names[1]:find "^\u{FEFF}" -- That reads as a mark.
  assert(cells_of(copy) == cells_of(t) or may_change, cells_of(t) .. " came back as " .. cells_of(copy))
end

function targets.table_encoder(bytes, folder)
  local encoder = read(mx.data.TableEncoder.load, write(folder .. "/encoder", bytes))
  local dataset = encoder and tostring(encoder) and attempt(encoder.dataset, encoder, (require "spec.fuzz.table"))
  if dataset and dataset.arrays[2] then attempt(encoder.decode, encoder, dataset.arrays[2]) end
end

-- The index, a zero byte, and the records.
function targets.recordio(bytes, folder)
  local index, records = bytes:match "^([^\0]*)\0?(.*)"
  local index_path, path = write(folder .. "/records.idx", index), write(folder .. "/records.rec", records)
  local in_order <close> = read(mx.recordio.MXRecordIO, path, "r")
  if not in_order then return end
  for record in function() return read(in_order.read, in_order) end do read(mx.recordio.unpack, record) end
  local by_key <close> = read(mx.recordio.MXIndexedRecordIO, index_path, path, "r", #index % 2 == 0 and "int" or "str")
  for _, key in ipairs(by_key and by_key.keys or {}) do read(by_key.read_idx, by_key, key) end
  if index == "" then os.remove(index_path) end
  local images = read(mx.data.ImageRecordDataset, path)
  for i = 1, math.min(images and #images or 0, 4) do attempt(images.get, images, i) end
end

local function is_small(symbol)
  local arguments, outputs, states = attempt(symbol.infer_shape, symbol:get_internals(), {})
  for _, shapes in ipairs(arguments and { arguments, outputs, states } or {}) do
    for _, shape in ipairs(shapes) do
      local size = 1.0
      for _, length in ipairs(shape) do size = size * math.max(length, 1) end
      if size > MOST_ELEMENTS_RUN then return false end
    end
  end
  return arguments ~= nil
end

local function bind_and_run(symbol, grad_req)
  local executor <close> = attempt(symbol.simple_bind, symbol, mx.cpu(), {}, { grad_req = grad_req })
  if not executor then return end
  for _, array in ipairs(executor.arg_arrays) do attempt(nd.ones_like, array, { out = array }) end
  local outputs = attempt(executor.forward, executor, { is_train = grad_req == "write" })
  if not outputs or grad_req == "null" then return end
  attempt(executor.backward, executor, outputs)
end

function targets.symbol(bytes)
  local symbol = read(sym.load_json, bytes)
  if not symbol then return end
  attempt(symbol.tojson, symbol)
  attempt(symbol.attr_dict, symbol)
  if not is_small(symbol) or bytes:find 'max_iterations": *"[^"][^"]' then return end
  bind_and_run(symbol, "null")
  bind_and_run(symbol, "write")
end

-- A whole file. Its length and checksum would hide all other changes, so it is also tried with those put right.
function targets.mxlua(bytes, folder)
  read(sym.load, write(folder .. "/net.mxlua", bytes))
  local path = write(folder .. "/net.mxlua", mxlua_file.seal(bytes:sub(mxlua_file.HEADER_BYTES + 1)))
  for _, array in pairs(read(nd.load, path) or {}) do use(array) end
  local symbol = read(sym.load, path)
  if not (symbol and is_small(symbol)) or bytes:find 'max_iterations": *"[^"][^"]' then return end
  attempt(mx.nn.SymbolBlock.imports, path)
  bind_and_run(symbol, "null")
end

-- An operator's name, and then a line for each input, "DTYPE SHAPE", and for each attribute, "KEY=VALUE".
function targets.attributes(bytes)
  local nodes, node = {}, { op = bytes:match "^[%w_]*", name = "node", attrs = {}, inputs = mx.json.list() }
  for dtype, shape in bytes:gmatch "\n(%d+) ([ -~]*)" do
    local attrs = { __dtype__ = dtype, __shape__ = shape }
    table.insert(node.inputs, { #nodes, 0, 0 })
    table.insert(nodes, { op = "null", name = "x" .. #nodes, attrs = attrs, inputs = mx.json.list() })
  end
  for key, value in bytes:gmatch "\n([%w_]+)=([\1-\9\11-\127]*)" do node.attrs[key] = value end
  table.insert(nodes, node)
  targets.symbol(mx.json.encode { nodes = nodes, heads = { { #nodes - 1, 0, 0 } }, arg_nodes = mx.json.list(),
    attrs = { mxnet_version = { "int", 10901 } } })
end

-- The manifest, a zero byte, and a file of the other arrays.
function targets.checkpoint(bytes, folder)
  local manifest, rest = bytes:match "^([^\0]*)\0?(.*)"
  local path = write(folder .. "/checkpoint", rest)
  local arrays = attempt(nd.load, path)
  if type(arrays) ~= "table" or arrays[1] ~= nil then return end
  arrays.manifest = nd.array({ manifest:byte(1, -1) }, { dtype = "uint8" })
  nd.save(path, arrays)
  attempt(training, path, 2)
end

-- A GGUF file; or a config.json, a zero byte and a model.safetensors.
function targets.model(bytes, folder)
  local path = folder .. "/model"
  if bytes:find "^GGUF" then
    path = write(path .. ".gguf", bytes)
  else
    local config, weights = bytes:match "^([^\0]*)\0?(.*)"
    mx.io.make_folder(path)
    write(path .. "/config.json", config)
    write(path .. "/model.safetensors", weights)
  end
  local model = read(mx.models.load, path)
  if model then attempt(model.generate, model, { 0, 1 }, { max_tokens = 2 }) end
end

-- The path of a file of one of the tiny encoders, a zero byte, and what takes that file's place.
function targets.encoder(bytes, folder)
  local name, file, text = bytes:match "^([%w_]+)/([%w_/]+%.json)\0(.*)"
  local source, path = name and "spec/fixtures/models/encoders/" .. name, folder .. "/encoder"
  local original <close> = name and io.open(source .. "/" .. file)
  if not original then return end
  assert(os.execute(("rm -rf '%s' && cp -R %s '%s'"):format(path, source, path)))
  write(path .. "/" .. file, text)
  local model = read(mx.models.load, path)
  if not model then return end
  attempt(model.embed, model, model.transform and nd.zeros({ 9, 9 }, { dtype = "uint8" }) or "a cat")
  attempt(model.transcribe, model, nd.ones { 400 })
end

return targets
