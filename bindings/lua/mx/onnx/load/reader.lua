-- Reads an ONNX file into a table with the fields of ModelProto, which the writer would take again. Every tensor
-- becomes dense, and gets an array as its `raw_data`.
local core = require "mx.core"
local decode = require "mx.onnx.load.protobuf"
local errors = require "mx.internal.errors"
local open_external = require "mx.onnx.load.external"
local read_signature = require "mx.onnx.load.signature"
local schema = require "mx.onnx.load.schema"
local tensors = require "mx.onnx.load.tensors"

local reader = {}

local TENSOR = 4 -- In AttributeProto.AttributeType.

-- How files start that are mistaken for models.
local IMPOSTORS = {
  ["^version https://git%-lfs"] = "a Git LFS pointer; fetch its contents with 'git lfs pull'",
  ["^%s*<[!?h]"] = "a web page",
  ["^PK\3\4"] = "a zip archive",
  ["^\x1f\x8b"] = "a gzipped file",
  ["^....ORTM"] = "ONNX Runtime's own .ort format",
  ["^$"] = "an empty file",
}

local function read_tensor(read, source, stored, name)
  local is_read, tensor = errors.try(read, source, stored)
  return is_read and tensor or errors.raise("the tensor %s: %s", errors.show(name or ""), errors.reason(tensor))
end

local read_graph

local function read_attributes(source, attributes, owner)
  for _, attribute in ipairs(attributes) do
    if attribute.t then attribute.t = read_tensor(tensors.read, source, attribute.t, owner) end
    if attribute.sparse_tensor then
      attribute.t = read_tensor(tensors.read_sparse, source, attribute.sparse_tensor, owner)
      attribute.type, attribute.sparse_tensor = TENSOR, nil
      if attribute.name == "sparse_value" then attribute.name = "value" end
    end
    if attribute.g then read_graph(source, attribute.g) end
  end
end

---PyTorch's newer exporter notes a node's module beside it, where the older one puts that in its name.
local function name_after_module(node)
  for _, entry in ipairs(node.metadata_props) do
    local scopes = entry.key == "pkg.torch.onnx.name_scopes" and entry.value or ""
    local module = scopes:sub(-1000):match "'([^']+)', '[^']*'%]$"
    if module then node.module, node.name = module, ("/%s/%s"):format(module, node.name or "") end
  end
  node.metadata_props = nil
end

local function read_nodes(source, nodes)
  for _, node in ipairs(nodes) do
    name_after_module(node)
    read_attributes(source, node.attribute, node.output[1])
  end
end

function read_graph(source, graph)
  local dense = graph.initializer
  for i, stored in ipairs(dense) do dense[i] = read_tensor(tensors.read, source, stored, stored.name) end
  for _, sparse in ipairs(graph.sparse_initializer) do
    table.insert(dense, read_tensor(tensors.read_sparse, source, sparse, (sparse.values or {}).name))
  end
  read_nodes(source, graph.node)
  read_signature(graph)
  graph.sparse_initializer, graph.value_info, graph.metadata_props = nil, nil, nil
end

local function with_message(path, root, finish)
  local file <close>, size = core.open_binary(path)
  local external <close> = open_external(path)
  local head = file:read(0, math.min(size, 32))
  for pattern, what in pairs(IMPOSTORS) do
    if head:find(pattern) then errors.raise("expected an ONNX model, got %s", what) end
  end
  return finish({ file = file, external = external, densified = 0 }, decode(file, size, schema, root))
end

---Its errors do not name the file.
---@param path string
---@return table model
function reader.model(path)
  return with_message(path, "Model", function(source, model)
    if not (model.graph and model.ir_version) then errors.raise "expected an ONNX model, but it has no graph" end
    read_graph(source, model.graph)
    for _, definition in ipairs(model.functions) do
      read_nodes(source, definition.node)
      read_attributes(source, definition.attribute_proto, definition.name)
    end
    return model
  end)
end

---A file of one TensorProto, as ONNX's test data has.
---@param path string
---@return mx.NDArray? array Nil if we lack its type.
function reader.tensor(path)
  local function finish(source, stored) return tensors.array_of(tensors.read(source, stored)) end
  return with_message(path, "Tensor", finish)
end

return reader
