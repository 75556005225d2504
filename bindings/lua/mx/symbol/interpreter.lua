-- Runs a graph as ordinary operator calls, which the tape records and a trace sees like any others.
local autograd = require "mx.autograd"
local core = require "mx.core"
local errors = require "mx.errors"
local tables = require "mx.tables"

---@class mx.Interpreter
---@field flat userdata|table With its mutations in order.
---@field nodes mx.Node[]
---@field heads mx.Value[]
---@field last_use table<mx.Value, integer> The node after which each intermediate value may be freed.
---@field has_sources boolean Some node has no inputs, and so may owe its shape to inference.
local Interpreter = { __name = "mx.Interpreter" }
Interpreter.__index = Interpreter

---@param symbol mx.Symbol
---@return mx.Interpreter
function Interpreter.new(symbol)
  local flat = core.symbols.flatten(symbol)
  flat:order_mutation "SymbolBlock"
  local self = setmetatable({ flat = flat, nodes = flat:nodes(), heads = {}, last_use = {} }, Interpreter)
  for number, node in ipairs(self.nodes) do
    self.has_sources = self.has_sources or node.op ~= "null" and #node.inputs == 0
    for _, input in ipairs(node.inputs) do
      self.last_use[input] = self.nodes[input.node].op ~= "null" and number or nil
    end
  end
  for i, head in ipairs(flat:heads()) do
    self.heads[i] = self.nodes[head.node].outputs[head.output]
    self.last_use[self.heads[i]] = nil
  end
  return self
end

---@param shapes table<integer, integer[]> By the node of each variable whose shape is known.
---@param labels mx.Variable[]
---@param label_shape integer[] For a label that nothing else decides, such as a language model's.
---@return userdata|table flat A copy of the graph with every shape.
function Interpreter:infer(shapes, labels, label_shape)
  local who, flat = "SymbolBlock", self.flat:copy()
  for node, shape in pairs(shapes) do
    flat:declare(node, who, shape)
  end
  flat:infer_shapes(who, true)
  local nodes = flat:nodes()
  for _, label in ipairs(labels) do
    flat:declare(label.node, who, nodes[label.node].outputs[1].shape or label_shape)
  end
  flat:infer_shapes(who)
  return flat
end

---@param flat userdata|table This graph, or one from `infer`.
---@param arrays table<integer, mx.NDArray> By the node of each variable.
---@param ctx mx.Context For the nodes that have no inputs.
---@param predicting table<integer, boolean> The nodes that run as in inference, whatever the mode.
---@return mx.NDArray[] outputs
function Interpreter:run(flat, arrays, ctx, predicting)
  local values, outputs = {}, {}
  for number, node in ipairs(self.nodes) do
    local inputs, made = {}, arrays[number]
    for i, input in ipairs(node.inputs) do
      inputs[i] = values[input] or errors.raise("node '%s' reads the hidden output '%s'", node.name, input.name)
    end
    if not made then
      local _ <close> = predicting[number] and autograd.predict_mode()
      local ok, result = pcall(flat.call, flat, number, not inputs[1] and { ctx = ctx }, inputs)
      if not ok then
        error(("%s\n\tin node '%s'"):format(result, node.name), 0)
      end
      made = result
    end
    for i, array in ipairs(tables.as_list(made)) do
      values[node.outputs[i]] = array
    end
    for i, input in ipairs(node.inputs) do
      if self.last_use[input] == number then
        inputs[i]:free()
      end
    end
  end
  for i, head in ipairs(self.heads) do
    outputs[i] = values[head]
  end
  return outputs
end

return Interpreter
