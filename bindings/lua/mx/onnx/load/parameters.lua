-- Which of a model's initializers are parameters, and what they are called.
--
-- A float initializer learns if a gradient can reach it, unless it is a lone number, such as an epsilon or a scale, or
-- is one of the buffers that exporters store beside the weights. The rest are constants. Where the file says which
-- tensors were parameters, that decides.
local Parameter = require "mx.nn.parameter"
local known = require "mx.onnx.load.known"
local tables = require "mx.internal.tables"
local types = require "mx.onnx.load.types"

local parameters = {}

---The layer of each weight that a call has read. A model and its clones run one program, which finds their layers here.
parameters.layer_of = setmetatable({}, { __mode = "k" }) ---@type table<mx.NDArray, mx.onnx.Dense>

local NORM = { [2] = "weight", [3] = "bias" }
local RECURRENT = { [2] = "weight", [3] = "recurrent_weight", [4] = "bias" }

-- The inputs that are learned whatever their size and name, with what a layer would call them.
local ROLES = {
  BatchNormalization = NORM,
  Conv = NORM,
  ConvTranspose = NORM,
  Dense = NORM,
  Gemm = NORM,
  GroupNormalization = NORM,
  GRU = RECURRENT,
  InstanceNormalization = NORM,
  LayerNormalization = NORM,
  LSTM = RECURRENT,
  PRelu = NORM,
  RMSNormalization = NORM,
  RNN = RECURRENT,
}

local HAS_NO_GRADIENT = tables.set [[
  ArgMax ArgMin Ceil ConstantOfShape Equal EyeLike Floor Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual
  NonMaxSuppression NonZero Round Sign
]]

local WEIGHT_WORDS = tables.set "alpha beta bias gamma kernel temperature token weight"
local BUFFER_WORDS = tables.set [[
  anchor anchors cached cos eps epsilon freq freqs grid mask mean pe sin std strides var variance window
]]

local MASKED = -1e4 -- No weight is this low, and masks that are added to scores are.

---@return table<string, true> is_reached By the names of values.
local function follow_gradients(model)
  local is_reached = {}
  for _, graph in ipairs(model.graphs) do
    for _, name in ipairs(graph.outputs) do is_reached[name] = true end
  end
  for i = #model.graphs, 1, -1 do -- Inner graphs first, as they read the values of outer ones.
    local nodes = model.graphs[i].nodes
    for position = #nodes, 1, -1 do
      local node, is_needed = nodes[position], false
      for _, name in ipairs(node.outputs) do is_needed = is_needed or is_reached[name] end
      local makes_integers = node.op == "Cast" and not types.show(node:peek "to"):find "float"
      local passes = is_needed and not (HAS_NO_GRADIENT[node.op] or node.reads_only_shapes or makes_integers)
      for input, name in ipairs(passes and node.inputs or {}) do
        is_reached[name] = is_reached[name] or not node.is_fixed[input]
      end
    end
  end
  return is_reached
end

---@return string? role, mx.onnx.Node? node
local function role_of(model, name)
  for _, node in ipairs(model.consumers[name]) do
    for input, role in pairs(ROLES[node.op] or {}) do
      if node.inputs[input] == name then return role, node end
    end
  end
end

local function last_word(name) return name:lower():match "(%a+)%A*$" end

---Whether a tensor looks like a weight, whatever reads it.
---@param stored mx.onnx.Stored
---@return boolean
function parameters.may_learn(stored)
  local word, array = last_word(stored.name:sub(-80)), stored.array
  if not (stored.is_initializer and array and array.dtype:find "float" and array.size > 0) then return false end
  if stored.tensor.learns ~= nil then return stored.tensor.learns end
  if array.size == 1 or WEIGHT_WORDS[word] then return WEIGHT_WORDS[word] ~= nil end
  return not BUFFER_WORDS[word] and array:min():item() > MASKED
end

---@param name string
---@return boolean is_generated Whether an exporter made it up, as PyTorch's do for a weight that they have transformed.
function parameters.is_generated(name)
  return (name:find "^onnx::" or name:find "^val_%d+$" or name:find "^%d+$") ~= nil
end

---PyTorch names a node after its module: "/features/features.0/conv/Conv" is in "features.0.conv".
---@param node_name string
---@return string? path
function parameters.module_of(node_name)
  local parts, previous = {}, nil
  for part in (node_name:match "^(/.*/)" or ""):gmatch "[^/]+" do
    local repeats = previous and part:sub(1, #previous + 1) == previous .. "."
    parts[#parts + (repeats and 0 or 1)], previous = part, part
  end
  return parts[1] and table.concat(parts, ".")
end

---@class mx.onnx.FoundParameter
---@field value string The name of its value in the graph.
---@field name string What it should be called.
---@field stored mx.onnx.Stored
---@field dtype mx.Dtype In the file.
---@field parameter nn.Parameter

local function make_parameter(stored, is_shared)
  local array, layer = stored.array, stored.layer
  array = layer and layer._is_turned and array:transpose() or is_shared and array:copy() or array:detach()
  local learns = not stored.is_statistic and stored.tensor.learns ~= false
  local parameter = Parameter { shape = array.shape, dtype = array.dtype, differentiable = learns }
  parameter._grad_is_lazy = true
  parameter:_adopt(array)
  parameter:_mark_pretrained()
  return parameter
end

---@return string? name What it should be called, if the value is to be a parameter.
local function name_as_parameter(model, value, is_reached)
  local stored = model.stored[value]
  local array, layer = stored.array, stored.layer
  if stored.is_pinned or not (stored.is_initializer and array.dtype:find "float" and array.size > 0) then return end
  local role, node = role_of(model, value)
  local is_weight = role and stored.tensor.learns ~= false or parameters.may_learn(stored)
  if not (layer or stored.is_statistic or is_reached and is_weight) then return nil end
  if not (node and parameters.is_generated(stored.name)) then return stored.name end
  local module = layer and layer._name or parameters.module_of(node.name)
  return module and module .. "." .. role or stored.name
end

---Call it once the nodes are imported. The tensors of parameters give up their arrays.
---@param model mx.onnx.ImportedModel
---@return mx.onnx.FoundParameter[] found
---@return table<string, mx.NDArray> constants By the names of their values.
function parameters.divide(model)
  local is_reached, found, constants, is_taken = follow_gradients(model), {}, {}, {}
  for _, value in ipairs(model.stored_names) do
    local stored = model.stored[value]
    local array = model.consumers[value] and stored.array
    local name = array and name_as_parameter(model, value, is_reached[value])
    if array and name then
      local parameter = make_parameter(stored, is_taken[array])
      table.insert(found, { value = value, name = name, stored = stored, dtype = array.dtype, parameter = parameter })
      is_taken[array], stored.tensor.raw_data = true, nil
    elseif array then
      constants[value] = known.mark(array)
    end
    stored.array = nil
  end
  return found, constants
end

return parameters
