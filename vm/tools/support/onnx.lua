-- An ONNX file as a tool's model. It runs as the block that it is, and is traced only for a tool that needs a graph.
local Model = require "vm.tools.support.model"
local errors = require "mx.internal.errors"
local export = require "mx.nn.export"
local model_file = require "mx.graph.model_file"
local mx = require "mx"
local ports = require "mx.onnx.load.ports"
local tables = require "mx.internal.tables"
local words = require "vm.tools.support.words"

---@class tools.OnnxModel: tools.Model
---@field net mx.onnx.Model
local Onnx = setmetatable({}, Model)
Onnx.__index = Onnx

local USUAL_SIDE = 224

---@param path string
---@param flags table
---@param net? mx.onnx.Model If it has been loaded.
---@return tools.OnnxModel
function Onnx.open(path, flags, net)
  if (flags.layer or "") ~= "" then words.refuse "--layer needs a graph; convert the model to .mxlua first" end
  net = net or mx.onnx.load(path)
  local self = { graph_file = path, weights_file = path, net = net, missing = {}, listed = {}, arrays = {} }
  self.inputs, self.outputs = ports.names_of(net.inputs), ports.names_of(net.outputs)
  for name, parameter in pairs(net:collect_params()) do self.arrays[name] = parameter:data() end
  return setmetatable(self, Onnx)
end

function Onnx:try(shapes)
  for _, port in ipairs(self.net.inputs) do
    local shape = shapes[port.name]
    if shape and not ports.fits(shape, port.shape) then
      return nil, ("expected %s as %s, got %s"):format(ports.show(port), errors.show(port.name), errors.shape(shape))
    end
  end
  local outputs = {}
  for i, port in ipairs(self.net.outputs) do outputs[i] = port.shape or {} end
  return outputs
end

---@param lengths table<string, integer> Of those that have names.
---@return integer[]? shape With 1 for a free batch. Nil if another length is still free.
local function complete(port, lengths)
  local shape = {}
  for axis, length in ipairs(port.shape or { -1, -1 }) do
    shape[axis] = ports.fixed(length) or lengths[length] or axis == 1 and 1 or nil
    if not shape[axis] then return nil end
  end
  return shape
end

function Onnx:guess_image(name)
  for _, port in ipairs(self.net.inputs) do
    if port.name == name and #(port.shape or {}) == 4 then
      local shape = { 1, 3, USUAL_SIDE, USUAL_SIDE }
      for axis, length in ipairs(port.shape) do shape[axis] = ports.fixed(length) or shape[axis] end
      return (shape[2] == 1 or shape[2] == 3) and shape or nil
    end
  end
end

---An input that --shape leaves out takes the lengths that it shares with the others by name.
function Onnx:input_shapes(text, may_be_free)
  local shapes, lengths, is_guess = self:_read_shapes(text, self.inputs, may_be_free), {}, false
  for _, port in ipairs(self.net.inputs) do
    for axis, length in ipairs(shapes[port.name] and port.shape or {}) do
      if type(length) == "string" then lengths[length] = shapes[port.name][axis] end
    end
  end
  for _, port in ipairs(self.net.inputs) do
    local shape = shapes[port.name] or complete(port, lengths)
    is_guess = not shape
    shapes[port.name] = shape or #self.inputs == 1 and self:guess_image(port.name)
    if not shapes[port.name] then return nil, true end
  end
  return shapes, is_guess
end

function Onnx:check(shapes)
  local outputs, problem = self:try(shapes)
  if not outputs then errors.raise("%s", problem) end
end

local function refuse_sequences(self)
  for _, port in ipairs(tables.join(self.net.inputs, self.net.outputs)) do
    if port.is_sequence then errors.raise("%s is a sequence, which only Lua can pass", errors.show(port.name)) end
  end
end

---@return table executor With what the tools use of one.
function Onnx:bind(shapes, ctx)
  refuse_sequences(self)
  self:check(shapes)
  local net, inputs = self.net:reset_ctx(ctx), {} --[[@as table]]
  for _, port in ipairs(self.net.inputs) do
    inputs[port.name] = mx.nd.zeros(shapes[port.name], { dtype = port.dtype, ctx = ctx })
  end
  return { arg_dict = inputs, forward = function() return { net(inputs) } end, free = function() end }
end

---@param shapes table<string, integer[]>
---@param finds_free_lengths? boolean By tracing it several more times.
---@return tools.Model
function Onnx:traced(shapes, finds_free_lengths)
  refuse_sequences(self)
  self:check(shapes)
  local examples = { n = #self.inputs }
  for i, port in ipairs(self.net.inputs) do
    examples[i] = { shape = shapes[port.name], dtype = port.dtype or "float32" }
  end
  local trace = finds_free_lengths and export.trace_with_signatures or export.trace
  local is_traced, symbol, arrays, listed = errors.try(trace, self.net, examples, { is_for_mxlua = true })
  if not is_traced then errors.raise("'%s' cannot become a graph: %s", self.graph_file, errors.reason(symbol)) end
  for _, input in ipairs(listed) do input.shape = shapes[input.name] end
  return Model.new(self.graph_file, self.graph_file, model_file.with_inputs(symbol, listed), arrays)
end

function Onnx:as_graph(text) return self:traced(self:require_shapes(text), true) end

return Onnx
