-- mxlua spec/fuzz/seeds.lua TARGET FOLDER, from the root: fills the folder with good inputs for a target to start from.
local mx = require "mx"

local nd, sym = mx.nd, mx.sym
local target, folder = ...
local scratch, count = folder .. "/scratch", 0

local function add(bytes)
  count = count + 1
  assert(io.open(("%s/seed-%d"):format(folder, count), "wb")):write(bytes):close()
end

local function read(path)
  local file <close> = assert(io.open(path, "rb"))
  return file:read "a"
end

local function take(path) return read(path), os.remove(path) end

local function fixtures(pattern) return assert(io.popen("ls spec/fixtures/" .. pattern)):lines() end

local function add_fixtures(pattern)
  for path in fixtures(pattern) do add(read(path)) end
end

local function add_with_gzipped(bytes)
  add(bytes)
  assert(io.popen(("gzip >'%s'"):format(scratch), "w")):write(bytes):close()
  add(take(scratch))
end

local function add_saved(extension, arrays, options)
  nd.save(scratch .. extension, arrays, options)
  add(take(scratch .. extension))
end

local matrix = nd.array { { 0, 1.5, 0 }, { 0, 0, 0 }, { 2, 0, 3 } }

local seeds = {}

function seeds.params()
  add_fixtures "files/*.params"
  add_fixtures "sparse/list.params"
  add_saved(".params", { a = matrix:tostype "csr", b = matrix:tostype "row_sparse", c = false })
  add_saved(".params", { nd.zeros { 2, 3 }:tostype "csr", nd.zeros { 0, 2 }, nd.ones {} })
  add(("<I8I8I8 I4I4 i4i4i4 f I8 s8"):pack(0x112, 0, 1, 1, 1, 1, 0, 0, 1.5, 1, "version 0"))
  add(("<I8I8I8 I4i4i8 i4i4i4 f I8"):pack(0x112, 0, 1, 0xF993FAC8, 1, 1, 1, 0, 0, 1.5, 0))
end

function seeds.safetensors()
  add_fixtures "files/*.safetensors"
  add_saved(".safetensors", { matrix, nd.zeros { 0 } }, { metadata = { epoch = "3" } })
end

function seeds.audio() add_fixtures "audio/*" end

function seeds.npy()
  add_fixtures "files/*.np[yz]"
  add_saved(".npz", { a = matrix })
  add_saved(".npy", matrix)
  add("\x93NUMPY\2\0" .. ("<s4"):pack "{'descr': '>u2', 'fortran_order': True, 'shape': (2L, 3), }" .. ("ab"):rep(6))
end

function seeds.gguf()
  local gguf = require "mx.io.gguf"
  local arrays, metadata, formats = gguf.load "spec/fixtures/files/model.gguf"
  arrays.q8_0, metadata["list.string"] = arrays.q8_0[1], { "a", "" }
  gguf.save(scratch .. ".gguf", arrays, metadata, formats)
  add(take(scratch .. ".gguf"))
  add_saved(".gguf", { a = matrix, b = nd.zeros { 0 } })
end

-- The old format has no checksums to hide a change.
function seeds.torch() add_fixtures "files/*.pt" end

function seeds.onnx()
  local model, nn = require "spec.support.onnx_model", mx.nn
  local fields, x = model.fields, { "x", "float32", { "n", 2 } }
  local call = { "local.f", { "s", "w" }, { "t" }, a = 0.5 }
  local body = { inputs = { "s", "i" }, outputs = { "t", "i" }, nodes = { call } }
  local nodes = { { "Add", { "p", "q" }, { "u" } }, { "LeakyRelu", { "u" }, { "r" }, alpha = { ref = "a" } } }
  add(model.encode {
    inputs = { x },
    outputs = { "y", "z", "c", "e" },
    initializers = {
      v = fields(1, 2, 2, 10, 5, { 1, 2 }),
      e = fields(1, 2, 2, 2, 13, fields(1, "location", 2, "model.onnx"), 14, 1),
    },
    sparse = fields(1, model.tensor(nd.ones { 1 }, "w"), 2, model.tensor(nd.ones({ 1 }, { dtype = "int64" })), 3, 2),
    nodes = {
      { "Scan", { "w", "x" }, { "y", "z" }, body = body, num_scan_inputs = 1 }, { "Cast", { "v" }, { "c" }, to = 1 },
    },
    functions = { { name = "f", inputs = { "p", "q" }, outputs = { "r" }, nodes = nodes } },
  })
  local layers = nn.Sequential { nn.Conv1D(2, 1), nn.LayerNorm(), nn.GELU(), nn.Dense(2) }
  for _, net in ipairs { nn.MultiHeadAttention(4, 2), layers } do
    net:initialize()(nd.ones { 1, 3, 4 })
    add(take(mx.onnx.export_model(net, nil, { data = { -1, 3, 4 } }, scratch .. ".onnx")))
  end
end

function seeds.shards() add '{"metadata": {"total_size": 12}, "weight_map": {"x": "a", "y": "a", "z": "b"}}' end

function seeds.model()
  for _, kind in ipairs { "llama", "qwen3", "gpt2" } do
    local config = { model_type = kind, vocab_size = 3, hidden_size = 4, num_attention_heads = 2 }
    if kind ~= "gpt2" then config.intermediate_size, config.head_dim, config.num_key_value_heads = 2, 2, 1 end
    if kind == "llama" then config.rope_scaling = { rope_type = "linear", factor = 2 } end
    config.num_hidden_layers, config.max_position_embeddings = 1, 4
    local model = mx.models.from_config(config)
    model:save(scratch .. ".gguf")
    add(take(scratch .. ".gguf"))
    model:save(scratch .. ".model")
    add(take(scratch .. ".model/config.json") .. "\0" .. take(scratch .. ".model/model.safetensors"))
    take(scratch .. ".model/generation_config.json")
    os.remove(scratch .. ".model")
  end
end

function seeds.encoder()
  for _, pattern in ipairs { "*/config.json", "*/[gp]*_config.json", "sentences*/[ms]*.json", "sentences*/*/*.json" } do
    for path in fixtures("models/encoders/" .. pattern) do add(path:match "encoders/(.*)" .. "\0" .. read(path)) end
  end
end

function seeds.image() add_fixtures "images/*.[jp][pn]g" end

function seeds.json()
  add '{"a": [NaN, -Infinity, 1000000000000000019884624838656, 9223372036854775807, 1e-5, null], "\\"": "\\u00e9"}'
end

function seeds.tokenizer()
  local tokenizers = require "spec.support.tokenizers"
  local recorded = tokenizers.recorded()
  for name in pairs(recorded.variants) do
    local file = tokenizers.file(recorded, name)
    local model, kept = file.model, {} -- Most of the vocabulary goes, so that changes fall on the rest.
    for key, value in pairs(model.vocab) do
      if type(key) == "string" and key:find "^[#@]*[acht▁Ġ]+$" or key == "<unk>" or tonumber(key) and #kept < 20 then
        kept[key] = value
      end
    end
    model.vocab, model.merges = kept, model.merges and mx.json.list { kept.at and kept.t and "a t" or nil }
    add(mx.json.encode(file))
  end
end

function seeds.chat_template()
  for _, case in ipairs(mx.json.decode(read "spec/fixtures/text/chat.json").cases) do add(case[1]) end
end

function seeds.idx()
  for code, size in pairs { [0x08] = 1, [0x09] = 1, [0x0B] = 2, [0x0C] = 4, [0x0D] = 4, [0x0E] = 8 } do
    add_with_gzipped((">I2BB I4I4"):pack(0, code, 2, 2, 3) .. ("x"):rep(6 * size))
  end
end

function seeds.libsvm()
  add_with_gzipped "1 0:1.5 3:-2\n-1 2:1e-3\n0\n"
  add "\u{feff}# A comment\r\n+1:0.5 qid:3 1:1 7:0 # More\r\n\r\n2 qid:4\t4:inf 19:7"
end

function seeds.csv()
  add_with_gzipped "a,b c,d\n1.5,-2,1234.25\n4,5%,TRUE\n"
  add "Survey\n\nlength;b;species\n5,1;1.234,5;setosa\n6,3;;\"vir\"\"gin\nica\"\n"
  add "\u{feff}sep=|\r\n|b|c\r\n1|NA|1'000\r\n2|#N/A|1 000\r\n"
  add "# a b\n  1   2e3\n -3   inf\n"
  add "a\tb\nkg\tm\n\"1,234.5\"\t9223372036854775807\n"
  add "x\n1,5\n2,5\n"
  add '"a" "b"\n"1" 5 NA\n \n"2" "x" y 7\n'
  add ',0,1\n,,\n0,"a" b,170 180\n'
  add "\xff\xfea\0\t\0b\0\n\0001\0\t\0002\0"
end

function seeds.table()
  seeds.csv()
  add 'id,when,cost,"zip",ok\n007,31/1/24 2:05 PM,"($1,200.50)","123",TRUE\n8,"Jan 5th, 2024",$ -,"NA",\n'
  add "a;b;c\n1.234,5 \u{20ac};2024-01-31T14:05:59.5+01:00;'=x\n-;2024\u{5e74}1\u{6708}5\u{65e5};N/A\n"
  add '{"a": 9007199254740993, "b": "x\\u00e9\\n", "c": [1, {"d": null}]}\n{"b": "", "e": 1.5e3, "a": null}\n'
  add '[{"when": "05-Jan-24", "share": "5%"}, {"when": "20240131", "share": true}]'
end

function seeds.table_encoder()
  local t = require "spec.fuzz.table"
  for _, label in ipairs { "size", "colour" } do
    mx.data.TableEncoder(t, { label = label }):save(scratch)
    add(take(scratch))
  end
end

function seeds.recordio()
  local images = "spec/fixtures/images/"
  add(read(images .. "mxnet.idx") .. "\0" .. read(images .. "mxnet.rec"))
  for image in fixtures "images/*[r8ey].[jp][pn]g" do
    local file = mx.recordio.MXIndexedRecordIO(scratch .. ".idx", scratch, "w")
    file:write_idx(1, mx.recordio.pack({ label = { 1, 2 } }, read(image)))
    file:write_idx(7, ("\x0a\x23\xd7\xce text"):rep(5)) -- The magic number cuts a record into parts.
    file:close()
    local index, records = take(scratch .. ".idx"), take(scratch)
    add(index .. "\0" .. records)
    add("\0" .. records)
  end
end

function seeds.checkpoint()
  for steps = 1, 5, 2 do
    require "spec.fuzz.training" (scratch, steps)
    local arrays = nd.load(scratch)
    local manifest = string.char(table.unpack(arrays.manifest:totable()))
    arrays.manifest = nil
    nd.save(scratch, arrays)
    add(manifest .. "\0" .. take(scratch))
    os.remove(scratch .. ".csv")
  end
end

local DTYPE_CODES = { float64 = 1, float16 = 2, uint8 = 3, int32 = 4, int8 = 5, int64 = 6, bool = 7, bfloat16 = 12 }

function seeds.attributes()
  for path in fixtures "operators/*.json" do
    for _, case in ipairs(mx.json.decode(read(path)).cases) do
      local lines = { case.op }
      for _, input in ipairs(case.inputs or {}) do
        lines[#lines + 1] = ("%d (%s)"):format(DTYPE_CODES[input.dtype] or 0, table.concat(input.shape, ", "))
      end
      for key, value in pairs(case.attributes or {}) do lines[#lines + 1] = ("%s=%s"):format(key, value) end
      add(table.concat(lines, "\n"))
    end
  end
end

function seeds.symbol()
  local function add_graph(symbol) add((symbol:tojson():gsub("\n *", ""))) end
  local function var(name, ...) return sym.var(name, { shape = { ... } }) end
  local image, rows = var("data", 2, 2, 5, 5), var("data", 3, 2)
  add_graph(image:Convolution { kernel = { 3, 3 }, num_filter = 2, pad = { 1, 1 } }:BatchNorm():relu()
    :Pooling { kernel = { 2, 2 }, stride = { 2, 2 } }:FullyConnected { num_hidden = 3 }:SoftmaxOutput())
  add_graph(sym.Group { (rows * 2 + rows:exp()):Dropout():sum { axis = 1 }:MakeLoss(), rows:transpose():transpose() })
  local halves = rows:split { num_outputs = 2, axis = 1 }
  add_graph(sym.concat(halves[2], halves[1] * halves[2]):Reshape { shape = { -1, 0 } }:softmax())
  add_graph(rows:Embedding { input_dim = 4, output_dim = 2 }:RNN { state_size = 2, num_layers = 1, mode = "lstm" })
  add_graph(sym.Group { sym.sgd_update(rows, rows:square(), { lr = 0.1 }), sym.dot(rows, sym.ones { 2, 2 }) })
  local column = var("column", 3, 1)
  add_graph(sym.Group { ((rows:exp() + column):sqrt() * rows:abs() - column:square()):tanh(), (rows + rows):relu() })
  add_graph((image:Convolution { kernel = { 1, 1 }, num_filter = 2 }:BatchNorm():relu() + image):sigmoid():Flatten())
  local function step(row, state) return row:BatchNorm():Dropout() * state, state + row end
  add_graph(sym.Group { sym.contrib.foreach(step, var("steps", 2, 3, 2), rows) })
  local function choose(x)
    return sym.contrib.cond(x:sum():gt(0), function() return -x end, function() return rows * x end)
  end
  add_graph(choose(rows:exp()))
  add_graph((sym.contrib.while_loop(function(x) return x:max():lt(9) end, function(x) return x, { choose(x) * 2 } end,
    { rows:relu() }, { max_iterations = 3 })))
  add [=[{"nodes": [{"op": "null", "name": "x", "inputs": [], "attr": {"__shape__": "(2L, 3)", "lr_mult": "2"}},
    {"op": "BatchNorm", "name": "bn", "inputs": [[0, 0]], "param": {"eps": "1e-3"}, "attr": {"gamma_wd_mult": "0"}},
    {"op": "argmax", "name": "top", "inputs": [[1, 0]], "param": {"axis": "-1"}, "control_deps": [1]}],
    "arg_nodes": [0], "heads": [[2, 0], [1, 0]]}]=]
end

function seeds.mxlua()
  local function add_exported(net, ...)
    net(...)
    net:export(scratch .. ".mxlua")
    add(take(scratch .. ".mxlua"))
  end
  local cache, past, edges = nd.zeros { 1, 4, 2 }, nd.zeros { 1 }, matrix:tostype "csr"
  add_exported(mx.nn.MultiHeadAttention(4, 2):initialize(), nd.ones { 2, 3, 4 })
  add_exported(mx.nn.Dense(32):initialize(), nd.ones { 1, 32 }) -- Its weight is mapped.
  add_exported(mx.nn.Lambda(function(x, y) return nd.dot(edges, x) + y end), matrix, matrix)
  add_exported(mx.nn.Lambda(function(x)
    nd.contrib.cache_append(x, past, cache):copyto(past)
    return cache:sum()
  end), nd.ones { 1, 1, 2 })
end

package.path = "./?.lua;" .. package.path
assert(seeds[target], "there is no such target")()
