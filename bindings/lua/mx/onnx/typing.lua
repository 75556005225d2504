-- The shapes and dtypes of a graph whose inputs have free lengths. Inference knows only numbers, so it runs on several
-- samples of those lengths: a length that varies gets a name, and two that vary alike get the same one.
local core = require "mx.core"
local errors = require "mx.errors"
local options = require "mx.options"

local typing = {}

local WHO = "export_model"

-- Odd and even, and far apart: an image may need to be large, and a sequence to be short.
local SAMPLES = { 2, 7, 48, 224, 1009 }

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
  for name, dtype in pairs(options.check(WHO .. ": input_types", dtypes, options.sorted_keys(shapes))) do
    inputs.dtypes[name] = dtype
  end
  inputs.free = options.sorted_keys(free)
  return inputs
end

---Calls `try` with one sample after another, until it has succeeded `most` times. Fewer than two is an error.
---@param inputs mx.onnx.Inputs
---@param most integer
---@param try fun(shapes: table<string, integer[]>)
function typing.try_samples(inputs, most, try)
  if not inputs.free[1] then return try(inputs.shapes) end
  local successes, problem = 0, nil
  for _, sample in ipairs(SAMPLES) do
    local lengths, shapes = {}, {}
    for i, name in ipairs(inputs.free) do lengths[name] = sample + (i - 1) * (sample < 32 and sample + 1 or 32) end
    for name, shape in pairs(inputs.shapes) do
      shapes[name] = {}
      for axis, length in ipairs(shape) do shapes[name][axis] = lengths[length] or length end
    end
    local succeeded, failure = pcall(try, shapes)
    successes, problem = successes + (succeeded and 1 or 0), problem or failure
    if successes == most then return end
  end
  if successes < 2 then
    error(("%s\n\twhile trying lengths for %s"):format(problem, table.concat(inputs.free, " and ")), 0)
  end
end

local function infer(symbol, arrays, shapes, dtypes)
  local flat = core.symbols.flatten(symbol)
  for _, variable in ipairs(flat:variables()) do
    local name = variable.name
    local given = shapes[name] and { shape = shapes[name], dtype = dtypes[name] } or arrays[name] or {}
    flat:declare(variable.node, ("%s: '%s'"):format(WHO, name), given.shape, given.dtype)
  end
  flat:infer_shapes(WHO, true)
  flat:infer_types(WHO, false, true)
  return flat
end

---@return string[]? signatures For each axis, its length in every sample. Nil if one is unknown, or the rank varies.
local function signatures_of(samples, value)
  local signatures = {}
  for _, nodes in ipairs(samples) do
    local shape = nodes[value.node].outputs[value.output].shape
    if not shape or not value.shape or #shape ~= #value.shape then return nil end
    for axis, length in ipairs(shape) do
      if length < 0 then return nil end
      signatures[axis] = (signatures[axis] or "") .. length .. " "
    end
  end
  return signatures
end

---@param symbol mx.Symbol
---@param arrays table<string, mx.NDArray>
---@param inputs mx.onnx.Inputs
---@return mx.Node[] nodes Their values' shapes hold names for free lengths, and are nil unless wholly known.
---@return userdata|table flat
function typing.infer(symbol, arrays, inputs)
  local samples, flat = {}, nil
  typing.try_samples(inputs, #SAMPLES, function(shapes)
    flat = infer(symbol, arrays, shapes, inputs.dtypes)
    samples[#samples + 1] = flat:nodes()
  end)
  local nodes, names, count = samples[1], {}, 0
  for _, node in ipairs(nodes) do
    local shape = node.op == "null" and inputs.shapes[node.name]
    for axis, signature in ipairs(shape and signatures_of(samples, node.outputs[1]) or {}) do
      names[signature] = shape[axis]
    end
  end
  for _, node in ipairs(nodes) do
    for _, value in ipairs(node.outputs) do
      local shape = signatures_of(samples, value)
      for axis, signature in ipairs(shape or {}) do
        local is_fixed = signature == (value.shape[axis] .. " "):rep(#samples)
        if not is_fixed and not names[signature] then names[signature], count = "length" .. count, count + 1 end
        shape[axis] = is_fixed and value.shape[axis] or names[signature]
      end
      value.shape = shape
    end
  end
  return nodes, flat
end

return typing
