-- A node as its importer sees it, while the model loads.
local errors = require "mx.internal.errors"
local known = require "mx.onnx.load.known"
local tensors = require "mx.onnx.load.tensors"
local types = require "mx.onnx.load.types"

---@class mx.onnx.Node
---@field op string With its domain before it, unless that is ONNX's own.
---@field name string
---@field opset integer The version of its domain.
---@field inputs string[] "" where one is left out.
---@field outputs string[]
---@field attributes table<string, table> As they were decoded.
---@field graphs table<string, mx.onnx.ImportedGraph> Those among the attributes.
---@field owner mx.onnx.ImportedGraph
---@field importer? mx.onnx.Importer In place of the one for `op`.
---@field reads_only_shapes? boolean Its results are known, whatever its inputs are.
---@field is_random? boolean
---@field is_never_folded? boolean It runs even if its inputs are all known.
---@field is_read table<string, true> Of its attributes.
---@field is_fixed table<integer, true> Of its inputs, whether nothing is learned through one.
---@field takes_widened table<integer, true>
local Node = {}
Node.__index = Node

---@param fields table
---@return mx.onnx.Node
function Node.new(fields)
  fields.attributes, fields.graphs = fields.attributes or {}, fields.graphs or {}
  fields.is_read, fields.is_fixed, fields.takes_widened = {}, {}, {}
  return setmetatable(fields, Node)
end

---Ends the import of this node. The model's refusals are raised together.
---@param format string
---@param ... any
---@return any never
function Node:refuse(format, ...) error({ reason = format:format(...), node = self }, 0) end

---@param i integer
---@return boolean is_given
function Node:has(i) return (self.inputs[i] or "") ~= "" end

---@param i integer
---@return boolean is_named Of an output.
function Node:wants(i) return (self.outputs[i] or "") ~= "" end

-- By the numbers of AttributeProto.AttributeType: the method, the field, and its value where a writer has left it out.
local KINDS = {
  [1] = { "float", "f", 0.0 },
  [2] = { "int", "i", 0 },
  [3] = { "string", "s", "" },
  [4] = { "tensor", "t" },
  [6] = { "floats", "floats" },
  [7] = { "ints", "ints" },
  [8] = { "strings", "strings" },
}

---@param name string
---@return any value Of any kind, or nil. The attribute does not count as read.
function Node:peek(name)
  local attribute = self.attributes[name]
  local kind = attribute and KINDS[attribute.type]
  return kind and (attribute[kind[2]] or kind[3])
end

---Says that attributes do not matter. Any other that goes unread refuses the node.
---@param ... string
function Node:ignore(...)
  for _, name in ipairs { ... } do self.is_read[name] = true end
end

local function read(self, name, default, kind)
  local attribute = self.attributes[name]
  self.is_read[name] = true
  if not attribute and default == nil then self:refuse("the attribute '%s' is missing", name) end
  if not attribute then return default end
  return (KINDS[attribute.type] or {})[1] == kind and self:peek(name)
      or self:refuse("expected the attribute '%s' to be of the type %s", name, kind)
end

-- Each reads an attribute of its type. Without a default it must be there, and a default of false makes it optional.

function Node:int(name, default) return read(self, name, default, "int") end

function Node:float(name, default) return read(self, name, default, "float") end

function Node:string(name, default) return read(self, name, default, "string") end

function Node:ints(name, default) return read(self, name, default, "ints") end

function Node:floats(name, default) return read(self, name, default, "floats") end

function Node:strings(name, default) return read(self, name, default, "strings") end

function Node:flag(name, default) return self:int(name, (default == true or default == 1) and 1 or 0) ~= 0 end

function Node:tensor(name, default)
  local tensor = read(self, name, default, "tensor")
  if tensor == default then return default end
  return types.dtype_of[tensor.data_type] and tensor.raw_data and known.mark(tensors.array_of(tensor) --[[@as any]])
      or self:refuse("'%s' is %s, which is not supported", name, types.show(tensor.data_type))
end

---@param name string
---@param default integer|string|false|nil The number of a type, or one of our dtypes.
---@return mx.Dtype dtype Or a default of false.
function Node:dtype(name, default)
  local number = self:int(name, default)
  if type(number) ~= "number" then return number end
  return types.dtype_of[number] or self:refuse("'%s' is %s, which is not supported", name, types.show(number))
end

---@param name string Of a string or an int.
---@param default string|integer|nil
---@param meanings table
---@return any meaning
function Node:choice(name, default, meanings)
  local value = read(self, name, default, type(next(meanings)) == "string" and "string" or "int")
  if meanings[value] == nil then self:refuse("%s = %s is not supported", name, errors.show(value)) end
  return meanings[value]
end

---Says that nothing is learned through an input, so that an initializer there stays a constant.
---@param i integer
---@return mx.NDArray? array If it is an initializer or a Constant.
function Node:constant(i)
  local stored = self.owner.model.stored[self.inputs[i]]
  self.is_fixed[i] = true
  if not (stored and stored.array) then return nil end
  stored.is_pinned = true
  return known.mark(stored.array)
end

---Says that inputs are running statistics, which are kept with the parameters and have no gradient.
---@param ... integer
function Node:statistic(...)
  for _, i in ipairs { ... } do
    local stored = self.owner.model.stored[self.inputs[i]]
    self.is_fixed[i] = true
    if stored then stored.is_statistic = true end
  end
end

---Says that an input may be a stored tensor that has been widened, as we lack its type.
---@param i integer
---@return string? name Of that type, if it is one.
function Node:stored_type(i)
  local stored = self.owner.model.stored[self.inputs[i]]
  self.takes_widened[i] = true
  return stored and types.widened[stored.tensor.data_type] and types.name_of[stored.tensor.data_type]
end

return Node
