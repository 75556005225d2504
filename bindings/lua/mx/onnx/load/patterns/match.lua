-- What the patterns share: reading the arithmetic around a node, and putting one kernel in its place.
local Node = require "mx.onnx.load.node"
local parameters = require "mx.onnx.load.parameters"
local program = require "mx.onnx.load.program"
local tables = require "mx.internal.tables"

local match = {}

---@param graph mx.onnx.ImportedGraph
---@param name string?
---@return number? value If it is one float that never changes, with at most one axis.
function match.number(graph, name)
  local root = graph:producer(name, "Sqrt")
  local stored = graph.model.stored[root and root.inputs[1] or name]
  local array = stored and not parameters.may_learn(stored) and stored.array
  if not (array and array.size == 1 and array.ndim <= 1 and array.dtype:find "float") then return nil end
  return root and math.sqrt(array:item()) or array:item()
end

---Whether a value is a number as exporters round it: to five digits, or to float16.
---@param graph mx.onnx.ImportedGraph
---@param name string?
---@param expected number
---@return boolean
function match.is(graph, name, expected)
  local value, array = match.number(graph, name), graph:tensor(name)
  local tolerance = array and array.dtype == "float16" and 5e-4 or expected % 0.5 == 0 and 0 or 5e-6
  return value ~= nil and math.abs(value - expected) <= tolerance * expected
end

---@param node mx.onnx.Node?
---@param name string?
---@return string? other The other input of a node that has two, one of which is `name`.
function match.other(node, name)
  local inputs = node and #node.inputs == 2 and node.inputs or {}
  return name and (inputs[1] == name and inputs[2] or inputs[2] == name and inputs[1]) or nil
end

---@param node mx.onnx.Node? An Add or a Mul.
---@param number number
---@return string? other Its other input, if one is that number.
function match.beside(node, number)
  if not node then return nil end
  for _, name in ipairs(node.inputs) do
    if match.is(node.owner, name, number) then return match.other(node, name) end
  end
end

---@param graph mx.onnx.ImportedGraph
---@param name string?
---@param factor number
---@return string? x If the value is `x * factor`, or `x / (1 / factor)`.
function match.scaled(graph, name, factor)
  local quotient = graph:producer(name, "Div")
  if quotient then return match.is(graph, quotient.inputs[2], 1 / factor) and quotient.inputs[1] or nil end
  return match.beside(graph:producer(name, "Mul"), factor)
end

---@param graph mx.onnx.ImportedGraph
---@param name string?
---@param exponent 2|3
---@return string? x If the value is that power of `x`, by Pow or by products.
function match.power(graph, name, exponent)
  local power, product = graph:producer(name, "Pow"), graph:producer(name, "Mul")
  if power then
    local given = graph:tensor(power.inputs[2])
    local is_integer = given and given.ndim == 0 and given.dtype:find "^int" and given:item() == exponent
    return (is_integer or match.is(graph, power.inputs[2], exponent)) and power.inputs[1] or nil
  end
  for _, x in ipairs(product and product.inputs or {}) do
    local rest = match.other(product, x)
    if (exponent == 2 and rest or exponent == 3 and match.power(graph, rest, 2)) == x then return x end
  end
end

---@param graph mx.onnx.ImportedGraph
---@param name string?
---@param op string A reduction.
---@return string? x, integer? axis If the value is that of `x` along one axis, which it keeps.
function match.reduced(graph, name, op)
  local node = graph:producer(name, op)
  if not node or (node:peek "keepdims" or 1) ~= 1 then return nil end
  local given = graph:tensor(node.inputs[2])
  local axes = given and given.size == 1 and { given:item() } or not node:has(2) and node:peek "axes"
  if type(axes) == "table" and #axes == 1 then return node.inputs[1], axes[1] end
end

---@param graph mx.onnx.ImportedGraph
---@param name string?
---@param op string A reduction.
---@return string? x, integer? axis If the value is `x - op(x)`.
function match.centred(graph, name, op)
  local difference = graph:producer(name, "Sub")
  local x, axis = match.reduced(graph, difference and difference.inputs[2], op)
  if difference and x and x == difference.inputs[1] then return x, axis end
end

---@param node mx.onnx.Node?
---@param op string
---@return mx.onnx.Node? next The only reader of its result, if that is an `op`.
function match.after(node, op) return node and node.owner:sole_consumer(node.outputs[1], op) end

---Copies of the nodes between `inputs` and `last`, as a graph. It gains as inputs all else that they read.
local function cut_out(last, inputs)
  local graph, nodes, is_reached = last.owner, {}, tables.set(inputs)
  local function visit(node)
    for _, name in ipairs(node.inputs) do
      local source = graph:producer(name)
      if not (is_reached[name] or name == "") then
        is_reached[name] = true
        if source then visit(source) else table.insert(inputs, name) end
      end
    end
    local copy = { inputs = tables.join(node.inputs) }
    for key in ("op name domain opset outputs attributes owner importer"):gmatch "%S+" do copy[key] = node[key] end
    table.insert(nodes, Node.new(copy))
  end
  visit(last)
  return { model = graph.model, nodes = nodes, inputs = inputs, outputs = last.outputs }
end

---Replaces `last`, and the nodes between `inputs` and it, by a kernel. Shapes and dtypes are not known until the model
---runs, so the kernel may decline a call by giving nil, and those nodes then run as they were written.
---@param last mx.onnx.Node
---@param op string
---@param inputs string[]
---@param kernel fun(...: mx.NDArray): mx.NDArray? May get more inputs than those.
function match.fuse(last, op, inputs, kernel)
  local spelt_out = cut_out(last, inputs)
  local function importer()
    local run_nodes = program.new(spelt_out)
    return function(first, ...)
      local frame = { values = {}, ctx = first.ctx }
      return kernel(first, ...) or run_nodes(frame, { first, ... })[1]
    end
  end
  last.owner:replace(last, { op = op, inputs = inputs, importer = importer })
end

return match
