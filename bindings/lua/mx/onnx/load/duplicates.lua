-- PyTorch stores equal initializers once, as a new network's biases and norms are, and a tied weight twice. The first
-- have to learn apart and the second together, so both are put back, in the file's own graph.
local parameters = require "mx.onnx.load.parameters"
local tensors = require "mx.onnx.load.tensors"

local MOST_ELEMENTS = 1 << 14 -- A larger one is shared on purpose.

local STATISTICS = { [4] = ".running_mean", [5] = ".running_var" }

local function add_copy(graph, source, name, learns)
  local copy = tensors.of_array(source.raw_data:copy(), name)
  copy.learns = learns
  table.insert(graph.initializer, copy)
end

local function is_uniform(array) return array:min():item() == array:max():item() end

local function is_operator(node, op) return node.op_type == op and (node.domain or "") == "" end

---The older exporter gives each an Identity.
local function replace_identities(graph, sources)
  local kept = {}
  for _, node in ipairs(graph.node) do
    local source = is_operator(node, "Identity") and node.output[1] and sources[node.input[1]]
    if source then add_copy(graph, source, node.output[1]) else kept[#kept + 1] = node end
  end
  graph.node = kept
end

---The newer one has several modules read one vector. If its elements are all equal, that is by chance. A norm's
---statistics, and the ones and zeros of a norm that has no parameters, are never the parameter that they equal.
local function separate_modules(graph, sources)
  local is_taken, first_module, copies = {}, {}, {}
  for _, tensor in ipairs(graph.initializer) do is_taken[tensor.name or ""] = true end
  for _, node in ipairs(graph.node) do
    local module = (node.name or ""):find "/node_[^/]*$" and parameters.module_of(node.name)
    local is_bare_norm = node.owns_parameters == false and (node.op_type or ""):find "Normalization$"
    for i, name in ipairs(module and node.input or {}) do
      local source, statistic = sources[name], is_operator(node, "BatchNormalization") and STATISTICS[i]
      local role, is_fixed = statistic or name:sub(-80):match "%.[%a_]+$", statistic or is_bare_norm and i > 1
      if not is_fixed then first_module[name] = first_module[name] or module end
      if source and role and (is_fixed or first_module[name] ~= module) and is_uniform(source.raw_data) then
        local own = module .. role
        if not is_taken[own] then
          add_copy(graph, source, own, not is_fixed and source.learns)
          is_taken[own], copies[own] = true, name
        end
        node.input[i] = copies[own] == name and own or name
      end
    end
  end
end

local function kind_of(matrix, rows, columns)
  return ("%d %d %d"):format(matrix.data_type, matrix.dims[rows], matrix.dims[columns])
end

---One row is compared first, which is all that a head of its own costs.
local function is_transposition(head, embedding)
  local function is_same(a, b) return a:ne(b):max():item() == 0 end
  return is_same(head[1], embedding[{ {}, 1 }]) and is_same(head.T, embedding) and not is_uniform(embedding)
end

---@return table<string, table> embeddings The first of each dtype and shape.
local function find_embeddings(graph, matrices)
  local embeddings = {}
  for _, node in ipairs(graph.node) do
    local tensor = is_operator(node, "Gather") and matrices[node.input[1]]
    local kind = tensor and not parameters.is_generated(tensor.name) and kind_of(tensor, 1, 2)
    if kind then embeddings[kind] = embeddings[kind] or tensor end
  end
  return embeddings
end

---A language model's head that is its embedding is stored again, transposed. It becomes a Transpose node.
local function tie_heads(graph)
  local matrices, kept, is_input = {}, {}, {}
  for _, port in ipairs(graph.input) do is_input[port.name or ""] = true end
  for _, tensor in ipairs(graph.initializer) do
    local array = tensor.name and tensor.raw_data
    if array and array.ndim == 2 and array.size > 0 and array.dtype:find "float" then matrices[tensor.name] = tensor end
  end
  local embeddings, nodes = find_embeddings(graph, matrices), {}
  for _, tensor in ipairs(graph.initializer) do
    local may_be_head = matrices[tensor.name] == tensor and parameters.is_generated(tensor.name)
    local embedding = may_be_head and not is_input[tensor.name] and embeddings[kind_of(tensor, 2, 1)]
    if embedding and is_transposition(tensor.raw_data, embedding.raw_data) then
      local node = { op_type = "Transpose", input = { embedding.name }, output = { tensor.name }, attribute = {} }
      table.insert(nodes, node)
    else
      table.insert(kept, tensor)
    end
  end
  graph.initializer, graph.node = kept, table.move(graph.node, 1, #graph.node, #nodes + 1, nodes)
end

---@param graph table A GraphProto.
return function(graph)
  local sources = {}
  for _, tensor in ipairs(graph.initializer) do
    local array = tensor.raw_data
    local is_small = array and array.dtype:find "float" and array.size > 0 and array.size <= MOST_ELEMENTS
    sources[tensor.name or ""] = is_small and tensor or nil
  end
  replace_identities(graph, sources)
  separate_modules(graph, sources)
  tie_heads(graph)
end
