-- MXNet's two classes for a custom operator, and the subclasses that a descriptor table stands for.
local Object = require "mx.internal.class"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local options = require "mx.internal.options"
local tables = require "mx.internal.tables"

---The code of an operator. There is an instance for each eager call, and for each node of each executor or plan.
---@class mx.CustomOp: mx.Object
---@field workspace mx.NDArray? Scratch space of the shape that the operator asked for.
local CustomOp = Object:extend "CustomOp"

function CustomOp:forward() errors.raise("%s has no forward method", self.__name) end

function CustomOp:backward() errors.raise("%s has no backward method, and so no gradient", self.__name) end

---Stores a result as its request says.
---@param target mx.NDArray
---@param req mx.Req|"inplace"
---@param source mx.NDArray|number|table
function CustomOp.assign(_, target, req, source)
  if req ~= "write" and req ~= "inplace" and req ~= "add" and req ~= "null" then
    errors.raise("assign: expected a request such as req[1], got %s", errors.show(req))
  end
  if req == "null" then return end
  if type(source) == "table" then source = require("mx.nd").array(source, { dtype = target.dtype }) end
  if req == "add" then source = target + source end
  if core.is_array(source) and source.size == target.size and source.ndim ~= target.ndim then
    source = source:reshape_like(target)
  end
  target[{}] = source
end

---What is known of an operator before it runs. There is an instance for each set of attributes, which `init` is given.
---@class mx.CustomOpProp: mx.Object
---@field need_top_grad boolean False for a loss, whose backward reads no gradient from above.
---@field gradient? function Of (self, out_grad, in_data, out_data, aux), on symbols.
---@field workspace? fun(self: mx.CustomOpProp, in_shapes: integer[][]): integer|integer[]
local CustomOpProp = Object:extend "CustomOpProp"
CustomOpProp.need_top_grad = true

---@param settings? boolean|{ need_top_grad: boolean? }
function CustomOpProp:init(settings)
  if type(settings) == "table" then settings = settings.need_top_grad end
  self.need_top_grad = settings ~= false
end

function CustomOpProp.list_arguments() return { "data" } end

function CustomOpProp.list_outputs() return { "output" } end

function CustomOpProp.list_auxiliary_states() return {} end

function CustomOpProp.list_hidden_outputs() return {} end

---@return string[] names The arguments whose memory the first output may take.
function CustomOpProp.list_in_place() return {} end

---Every output, and each argument that nothing else decides, has the first argument's shape.
---@param in_shapes integer[][]
---@return integer[][] in_shapes, integer[][] out_shapes, integer[][]? aux_shapes
function CustomOpProp:infer_shape(in_shapes)
  local arguments, outputs = {}, {}
  for i, shape in ipairs(in_shapes) do arguments[i] = getmetatable(shape) and shape or in_shapes[1] end
  for i = 1, #self:list_outputs() + #self:list_hidden_outputs() do outputs[i] = in_shapes[1] end
  return arguments, outputs
end

---What this leaves open has the first argument's dtype.
---@param in_types (mx.Dtype|false)[]
---@return (mx.Dtype|false)[] in_types, mx.Dtype[] out_types, mx.Dtype[]? aux_types
function CustomOpProp.infer_type(_, in_types) return in_types, {} end

---@param out_grad any[]
---@param in_data any[]
---@param out_data any[]
---@return any[] items Those of the three lists that backward reads.
function CustomOpProp:declare_backward_dependency(out_grad, in_data, out_data)
  return { in_data, out_data, self.need_top_grad and out_grad or nil }
end

---@type fun(self: mx.CustomOpProp, ctx: mx.Context, shapes: integer[][], dtypes: mx.Dtype[]): any
CustomOpProp.create_operator = function(self) errors.raise("%s has no create_operator method", self.__name) end

-- A descriptor's fields, and the methods that they become.
local LISTS = {
  arguments = "list_arguments",
  inputs = "list_arguments",
  outputs = "list_outputs",
  auxiliary_states = "list_auxiliary_states",
  aux = "list_auxiliary_states",
  hidden_outputs = "list_hidden_outputs",
  in_place = "list_in_place",
  backward_dependencies = "declare_backward_dependency",
}
for _, field in ipairs(tables.sorted_keys(LISTS)) do LISTS[LISTS[field]] = LISTS[field] end
local HOOKS = { "infer_shape", "infer_type", "create_operator", "workspace", "gradient", "init", "forward", "backward" }
local FIELDS = { "name", "doc", "attributes", "need_top_grad", table.unpack(HOOKS) }
for _, field in ipairs(tables.sorted_keys(LISTS)) do FIELDS[#FIELDS + 1] = field end

---@param object table
---@param values table<string, any>
local function give_attributes(object, values)
  for name, value in pairs(values) do object[name] = value end
  object.attrs = values
end

---@param name string
---@param descriptor mx.OperatorDescriptor
---@return mx.CustomOpProp class
local function class_of(name, descriptor)
  local who = ("register '%s'"):format(name)
  options.check(who, descriptor, FIELDS)
  for _, hook in ipairs(HOOKS) do
    local is_wanted = descriptor[hook] ~= nil or hook == "forward" and not descriptor.create_operator
    if is_wanted and type(descriptor[hook]) ~= "function" and not (hook == "workspace" and descriptor[hook]) then
      errors.raise("%s: expected '%s' to be a function, got %s", who, hook, errors.show(descriptor[hook]))
    end
  end
  local function as_method(value) return type(value) == "function" and value or function() return value end end
  local Operator = CustomOp:extend(name, { forward = descriptor.forward, backward = descriptor.backward })
  local Prop = CustomOpProp:extend(name, {
    need_top_grad = descriptor.need_top_grad,
    infer_shape = descriptor.infer_shape,
    infer_type = descriptor.infer_type,
    gradient = descriptor.gradient,
    workspace = descriptor.workspace and as_method(descriptor.workspace),
    init = give_attributes,
  })
  for field, method in pairs(LISTS) do
    if descriptor[field] ~= nil then Prop[method] = as_method(descriptor[field]) end
  end
  local init = descriptor.init
  Prop.create_operator = descriptor.create_operator or function(self, ...)
    local operator = Operator()
    give_attributes(operator, self.attrs)
    if init then init(operator, ...) end
    return operator
  end
  return Prop
end

return { CustomOp = CustomOp, CustomOpProp = CustomOpProp, class_of = class_of }
