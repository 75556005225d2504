-- The registry of operators.
local core = require "mx.core"
local custom = require "mx.ops.custom"
local errors = require "mx.internal.errors"
local tables = require "mx.internal.tables"

---@class mx.AttributeInfo
---@field name string
---@field type "boolean"|"integer"|"number"|"choice"|"dtype"|"integers"|"numbers"|"string"|"ignored"
---@field default string? As MXNet spells it.
---@field required boolean
---@field choices string[]?
---@field doc string

---@class mx.OperatorInfo
---@field name string
---@field aliases string[]
---@field family string
---@field doc string
---@field inputs string[]
---@field variadic boolean It takes any number of inputs.
---@field outputs string[] Hidden ones too.
---@field attributes mx.AttributeInfo[] In positional order.
---@field mutates integer[] The positions of the inputs that it changes.
---@field differentiable boolean
---@field random boolean
---@field composite boolean? It has no kernel: a call runs as the operators that it is made of.
---@field decomposable boolean? It can be written in simpler operators. Custom operators lack these last fields.
---@field shape_inputs integer[]? The positions of the inputs that only lend their shapes.
---@field batch_norm boolean? It is a kind of BatchNorm, whose parameters stay in float32.
---@field loss_head boolean? It gives predictions, and only its gradient reads the label.
---@field softmax_loss boolean? It is a loss of scores, whose predictions are their softmax.
---@field marks_head boolean? It only says where backward starts or stops.

---A list of names may also be a function of the operator, whose fields are its attributes.
---@class mx.OperatorDescriptor
---@field name string?
---@field doc string?
---@field attributes table? Each is `{name, type, default, choices, doc}`, or by name just a default or a type.
---@field arguments (string[]|function)? `{"data"}` by default.
---@field auxiliary_states (string[]|function)? Inputs that it may change.
---@field outputs (string[]|function)? `{"output"}` by default.
---@field hidden_outputs (string[]|function)? Made by forward, for backward alone.
---@field infer_shape? fun(self: table, in_shapes: integer[][]): table, table?, table?
---@field infer_type? fun(self: table, in_types: (mx.Dtype|false)[]): table, table?, table?
---@field init? fun(self: mx.CustomOp, ctx: mx.Context, shapes: integer[][], dtypes: mx.Dtype[])
---@field create_operator? fun(self: table, ctx: mx.Context, shapes: integer[][], dtypes: mx.Dtype[]): mx.CustomOp
---@field workspace (integer|integer[]|function)? The shape of `self.workspace`.
---@field in_place (string[]|function)? The arguments whose memory the first output may take.
---@field backward_dependencies (string[]|function)? What backward reads. By default, everything.
---@field need_top_grad boolean?
---@field forward? function Of (self, is_train, req, in_data, out_data, aux).
---@field backward? function Of (self, req, out_grad, in_data, out_data, in_grad, aux).
---@field gradient? function Of (self, out_grad, in_data, out_data, aux), on symbols. It serves every order.

local ops = {}

---@return string[] names Every name and alias, in order.
function ops.list()
  local names = tables.sorted_keys(core.operators)
  for _, name in ipairs(custom.list()) do
    names[#names + 1] = not core.operators[name] and name or nil
  end
  table.sort(names)
  return names
end

---@param name string
---@return mx.OperatorInfo
function ops.info(name)
  return not core.operators[name] and custom.info(name) or core.op_info(name)
end

---Adds an operator to mx.nd and mx.sym, as a method, and as an op_type of Custom. It replaces any that Lua has
---registered under that name, except in the symbols and plans that have it already.
---@param name string|mx.OperatorDescriptor
---@param descriptor? mx.OperatorDescriptor|mx.CustomOpProp
---@return function operator
function ops.register(name, descriptor)
  if type(name) == "table" and descriptor == nil then
    return ops.register(name.name --[[@as string]], name)
  end
  if core.operators[name] or name ~= nil and rawget(require "mx.nd", name) or core.custom.registered()[name] then
    errors.raise("register: there is an operator '%s' already; mx.operator.register makes it an op_type only", name)
  end
  custom.register("register", name, descriptor)
  return custom.operator(name) --[[@as function]]
end

---@type fun(name: string)
ops.unregister = custom.unregister

return ops
