-- The shapes and dtypes of a graph whose inputs have free lengths. Inference knows only numbers, so it runs on several
-- samples of those lengths: a length that varies gets a name, and two that vary alike get the same one.
local converters = require "mx.onnx.export.converters"
local core = require "mx.core"
local decisions = require "mx.internal.decisions"
local errors = require "mx.internal.errors"
local facts = require "mx.symbol.facts"
local options = require "mx.internal.options"
local tables = require "mx.internal.tables"

local typing = {}

local WHO = "export_model"

-- Odd and even, and far apart: an image may need to be large, and a sequence to be short.
-- The last is past any end at which a slice would stop.
local SAMPLES = { 2, 7, 48, 224, 1009, 1000003 }

---@class mx.onnx.Inputs
---@field shapes table<string, mx.onnx.Shape> In which every free length has a name.
---@field dtypes table<string, mx.Dtype>
---@field free string[] Those names.

local function name_lengths(name, shape, free)
  local named, count = {}, 0
  local function refuse()
    errors.raise("%s: expected '%s' to have a list of lengths, with -1 or a name for a free one, got %s", WHO, name,
      errors.show(shape))
  end
  if type(name) ~= "string" or type(shape) ~= "table" then refuse() end
  for axis, length in ipairs(shape) do
    if length == -1 then count = count + 1 end
    named[axis] = length == -1 and (count == 1 and "batch" or ("%s_%d"):format(name, axis - 1))
        or type(length) == "string" and length:match "^[%a_][%w_]*$" or math.type(length) and math.tointeger(length)
    if type(named[axis]) == "string" then
      free[named[axis]] = true
    elseif not named[axis] or named[axis] < 0 then
      refuse()
    end
  end
  return named
end

---@param shapes any
---@param dtypes any
---@return mx.onnx.Inputs
function typing.read_inputs(shapes, dtypes)
  if type(shapes) ~= "table" or shapes[1] then
    errors.raise("%s: expected shapes by name, as in {data = {1, 3, 224, 224}}, got %s", WHO, errors.show(shapes))
  end
  local inputs, free = { shapes = {}, dtypes = {} }, {}
  for name, shape in pairs(shapes) do inputs.shapes[name] = name_lengths(name, shape, free) end
  for name, dtype in pairs(options.check(WHO .. ": input_types", dtypes, tables.sorted_keys(shapes))) do
    inputs.dtypes[name] = dtype
  end
  inputs.free = tables.sorted_keys(free)
  return inputs
end

---Gives the graph for these shapes. That of a block may depend on them, since its `forward` may read them.
---@alias mx.onnx.Source fun(shapes: table<string, integer[]>): mx.Symbol, table<string, mx.NDArray>

---@class mx.onnx.Sample
---@field flat userdata|table
---@field nodes mx.Node[]|{ free: table<string, true>? }[]
---@field arrays table<string, mx.NDArray>

---@return mx.onnx.Sample
local function infer(symbol, arrays, shapes, dtypes)
  local flat = core.symbols.flatten(symbol)
  for _, variable in ipairs(flat:variables()) do
    local name = variable.name
    local given = shapes[name] and { shape = shapes[name], dtype = dtypes[name] } or arrays[name] or {}
    flat:declare(variable.node, ("%s: '%s'"):format(WHO, name), given.shape, given.dtype)
  end
  local function infer_all()
    flat:infer_shapes(WHO, true)
    flat:infer_types(WHO, false, true)
  end
  infer_all() -- First on the nodes that the user wrote, for errors to name those.
  for _, is_composite in ipairs { true, false } do -- A composite's parts may have decompositions of their own.
    facts.decompose(WHO, flat, function(op) return op.composite == is_composite and not converters[op.name] end)
    infer_all()
  end
  return { flat = flat, nodes = flat:nodes(), arrays = arrays }
end

local function are_alike(a, b)
  return a == b or a and b and a.shape == b.shape and a:ne(b):astype "int64":sum():item() == 0
end

---Notes in each node's `free` which of its attributes vary, or for a traced constant that its `values` do.
local function mark_variations(first, other)
  for number, node in ipairs(first.nodes) do
    local twin = #other.nodes == #first.nodes and other.nodes[number] or {}
    local is_same = twin.op == node.op and #twin.inputs == #node.inputs
    for i, input in ipairs(is_same and node.inputs or {}) do
      is_same = is_same and input.node == twin.inputs[i].node and input.output == twin.inputs[i].output
    end
    if not is_same then errors.raise("%s: which operators the block calls depends on a free length; fix it", WHO) end
    local function mark(key)
      node.free = node.free or {}
      node.free[key] = true
    end
    for _, attrs in ipairs { node.attrs, twin.attrs } do
      for key in pairs(attrs) do
        if node.attrs[key] ~= twin.attrs[key] then mark(key) end
      end
    end
    local is_constant = node.op == "null" and node.name:find "^constant%d+$"
    if is_constant and not are_alike(first.arrays[node.name], other.arrays[node.name]) then mark "values" end
  end
end

local function sample_shapes(inputs, first)
  local lengths, shapes = {}, {}
  for i, name in ipairs(inputs.free) do lengths[name] = first + (i - 1) * math.min(first + 1, 32) end
  for name, shape in pairs(inputs.shapes) do
    shapes[name] = {}
    for axis, length in ipairs(shape) do shapes[name][axis] = lengths[length] or length end
  end
  return shapes
end

local function refuse_decisions(traces, inputs, are_all)
  local places = decisions.dependent(traces, are_all)
  if not places[1] then return end
  errors.raise("%s: what the block computes depends on a free length (%s), which it tests or rounds at %s; fix that "
    .. "length, leave the decision out, or write a limit as assert(length <= limit)", WHO,
    table.concat(inputs.free, " or "), table.concat(places, " and "))
end

---@return mx.onnx.Sample[] samples Those that the graph takes, which must be two at least if a length is free.
local function take_samples(source, inputs)
  if not inputs.free[1] then
    local symbol, arrays = source(inputs.shapes)
    return { infer(symbol, arrays, inputs.shapes, inputs.dtypes) }
  end
  local samples, traces, problem = {}, {}, nil
  local function take(shapes)
    if not samples[1] then source(shapes) end -- What a block does only once, such as making weights, is not compared.
    local trace, symbol, arrays = decisions.record(source, shapes)
    samples[#samples + 1] = infer(symbol, arrays, shapes, inputs.dtypes)
    traces[#samples] = trace
  end
  for _, first in ipairs(SAMPLES) do
    local succeeded, failure = errors.try(take, sample_shapes(inputs, first))
    problem = problem or not succeeded and failure
    if succeeded and samples[2] then
      refuse_decisions(traces, inputs, false)
      mark_variations(samples[1], samples[#samples])
    end
  end
  if not samples[2] then
    error(("%s\n\twhile trying lengths for %s"):format(problem, table.concat(inputs.free, " and ")), 0)
  end
  refuse_decisions(traces, inputs, true)
  return samples
end

---@return string[]? signatures For each axis, its length in every sample. Nil if one is unknown, or the rank varies.
local function signatures_of(samples, value)
  local signatures = {}
  for _, sample in ipairs(samples) do
    local shape = sample.nodes[value.node].outputs[value.output].shape
    if not shape or not value.shape or #shape ~= #value.shape then return nil end
    for axis, length in ipairs(shape) do
      if length < 0 then return nil end
      signatures[axis] = (signatures[axis] or "") .. length .. " "
    end
  end
  return signatures
end

---@param source mx.onnx.Source
---@param inputs mx.onnx.Inputs
---@return mx.onnx.Sample typed Its values' shapes hold names for free lengths, and are nil unless wholly known.
function typing.infer(source, inputs)
  local samples = take_samples(source, inputs)
  local nodes, names, count = samples[1].nodes, {}, 0
  for _, node in ipairs(nodes) do
    local is_input = node.op == "null" and inputs.shapes[node.name]
    for axis, signature in ipairs(is_input and signatures_of(samples, node.outputs[1]) or {}) do
      names[signature] = inputs.shapes[node.name][axis]
    end
  end
  for _, node in ipairs(nodes) do
    for _, value in ipairs(node.outputs) do
      local shape = signatures_of(samples, value) --[[@as any]]
      for axis, signature in ipairs(shape or {}) do
        local is_fixed = signature == (value.shape[axis] .. " "):rep(#samples)
        if not is_fixed and not names[signature] then names[signature], count = "length" .. count, count + 1 end
        shape[axis] = is_fixed and value.shape[axis] or names[signature]
      end
      value.shape = shape
    end
  end
  return samples[1]
end

return typing
