-- GELU in both its forms, SiLU and hard swish.
local match = require "mx.onnx.load.patterns.match"
local nd = require "mx.nd"

local ONE_SIXTH = ("f"):unpack(("f"):pack(1 / 6))

local function fuse(last, op, x, activation)
  local function kernel(array) return array.ndim > 0 and array.dtype:find "float" and activation(array) or nil end
  match.fuse(last, op, { x }, kernel)
end

---Finds `x * (1 + gate) / 2`, with the factors in any order.
---@return mx.onnx.Node? last
local function end_of_gelu(gate, x)
  local graph, sum = gate.owner, match.after(gate, "Add")
  local first = match.after(sum, "Mul")
  if not (sum and first) or match.beside(sum, 1) ~= gate.outputs[1] then return nil end
  local factor, second = match.other(first, sum.outputs[1]), match.after(first, "Mul") or match.after(first, "Div")
  if match.scaled(graph, factor, 0.5) == x then return first end
  if not second then return nil end
  if factor == x then return match.scaled(graph, second.outputs[1], 0.5) == first.outputs[1] and second or nil end
  if second.op == "Mul" and match.is(graph, factor, 0.5) and match.other(second, first.outputs[1]) == x then
    return second
  end
end

---@return string? x If the value is `sqrt(2 / pi) * (x + 0.044715 * x^3)`.
local function under_tanh(graph, name)
  local sum = graph:producer(match.scaled(graph, name, math.sqrt(2 / math.pi)), "Add")
  for _, x in ipairs(sum and sum.inputs or {}) do
    if match.power(graph, match.scaled(graph, match.other(sum, x), 0.044715), 3) == x then return x end
  end
end

local function fuse_gelu(gate, x, options)
  local last = x and end_of_gelu(gate, x)
  if last then fuse(last, "Gelu", x, function(array) return nd.LeakyReLU(array, options) end) end
end

local function fuse_swish(gate, op, activation)
  local x, product = gate.inputs[1], match.after(gate, "Mul")
  if x and match.other(product, gate.outputs[1]) == x then fuse(product, op, x, activation) end
end

---@param graph mx.onnx.ImportedGraph
return function(graph)
  for _, node in ipairs(graph.nodes) do
    local input = node.inputs[1]
    if node.op == "Erf" then
      fuse_gelu(node, match.scaled(graph, input, math.sqrt(0.5)), { act_type = "gelu" })
    elseif node.op == "Tanh" then
      fuse_gelu(node, under_tanh(graph, input), { act_type = "gelu", approximate = true })
    elseif node.op == "Sigmoid" then
      fuse_swish(node, "Swish", nd.contrib.silu)
    elseif node.op == "HardSigmoid" and node:peek "alpha" == ONE_SIXTH and (node:peek "beta" or 0.5) == 0.5 then
      fuse_swish(node, "HardSwish", nd.contrib.hard_swish)
    end
  end
end
