-- Runs a graph on samples, to choose the integers that stand for its weights and for the data of its layers.
local arguments = require "mx.internal.arguments"
local bind = require "mx.graph.bind"
local checked_cast = require "mx.internal.checked_cast"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local layers = require "mx.int8.layers"
local nd = require "mx.nd"
local sym = require "mx.sym"
local tables = require "mx.internal.tables"

local calibrate = {}

local SHARES = { 1, 0.8, 0.64, 0.5, 0.35, 0.25 } -- Of the greatest magnitude, at which to try clipping.
local MARGINS = { 1.25, 1.5, 2, 3 } -- By which a range may be widened.
local LEAST_SCALE, MOST_BIAS_STEPS = 1e-30, 1 << 30

---@alias mx.int8.Sample table<string, mx.NDArray> The inputs by name.

---@class mx.int8.Samples
---@field count integer
---@field get fun(i: integer): mx.int8.Sample

---Calls `visit(outputs, i)` for each of the chosen samples. The outputs last only until it returns.
---@param symbol mx.Symbol
---@param arrays table<string, mx.NDArray>
---@param samples mx.int8.Samples
---@param visit fun(outputs: mx.NDArray[], i: integer)
function calibrate.run(symbol, arrays, samples, visit)
  local executor, bound_for
  local names = tables.set(symbol:list_inputs())
  for i = 1, samples.count do
    local shapes, key, sample = {}, {}, samples.get(i)
    for _, name in ipairs(tables.sorted_keys(sample)) do
      shapes[name], key[#key + 1] = names[name] and sample[name].shape or nil, tostring(sample[name].shape)
    end
    if bound_for ~= table.concat(key) then
      if executor then executor:free() end
      executor, bound_for = bind.bind_model(symbol, core.cpu(), shapes, arrays), table.concat(key)
    end
    for name in pairs(shapes) do
      local input = executor.arg_dict[name]
      checked_cast(sample[name], input.dtype, ("the input '%s'"):format(name)):copyto(input)
    end
    visit(executor:forward(), i)
  end
  executor:free()
end

---@class mx.int8.QParams How the data of a layer is quantized, to uint8.
---@field scale mx.NDArray
---@field zero_point mx.NDArray

local function qparams_for(low, high)
  local scale = math.max((high - low) / 255, LEAST_SCALE)
  local zero_point = math.floor(-low / scale + 0.5)
  return { scale = nd.array(scale, { dtype = "float32" }), zero_point = nd.array(zero_point, { dtype = "uint8" }) }
end

---The mean of each feature or channel that a layer reads.
local function means_of(layer, x)
  if layer.node.op == "FullyConnected" then return x:reshape { -1, layer.weight.shape[2] }:mean { axis = 0 } end
  return x:mean { axis = layers.is_channels_last(layer.node) and x.ndim - 1 or 1, exclude = true }
end

---Picks the range that should have the least squared error on new data. Among as many new values as were seen, about
---one lies beyond the range of the old, and is clipped. `excess` is its expected squared error if the tail is
---exponential. When the values are few, that outweighs the error of rounding, and a wider range wins.
local function best_qparams(seen)
  local count = seen.count + 2
  local excess = 2 * (math.max(-seen.low, seen.high) / math.log(count)) ^ 2
  local best, least = seen.qparams[1], math.huge
  for k, squares in ipairs(seen.errors) do
    if squares + excess < least then best, least = seen.qparams[k], squares + excess end
  end
  for _, margin in ipairs(MARGINS) do
    local squares = seen.errors[1] * margin ^ 2 + excess * count ^ (1 - margin)
    if squares < least then best, least = qparams_for(seen.low * margin, seen.high * margin), squares end
  end
  return best
end

---@class mx.int8.Calibration
---@field qparams table<mx.Value, mx.int8.QParams> For the data of each layer.
---@field means table<mx.int8.Layer, mx.NDArray>
---@field work table<mx.int8.Layer, number> About how much time each layer takes.

---A range is clipped where that gives the least squared error, since a few large values would coarsen all the others.
---@param survey mx.int8.Survey
---@param samples mx.int8.Samples
---@return mx.int8.Calibration
function calibrate.data(survey, samples)
  local found, seen, position, symbols = { qparams = {}, means = {}, work = {} }, {}, {}, {}
  for _, layer in ipairs(survey.layers) do
    local value = not layer.is_table and layer.node.inputs[1]
    found.work[layer] = layer.weight.size
    if value and not position[value] then
      table.insert(symbols, survey.symbols[value.node]:get(value.output))
      table.insert(seen, { value = value, low = 0, high = 0, count = 0, errors = {}, qparams = {} })
      position[value] = #seen
    end
  end
  if not seen[1] then return found end
  local watched = sym.Group(symbols)

  calibrate.run(watched, survey.arrays, samples, function(outputs)
    for i, x in ipairs(outputs) do
      local low, high = x:min():item(), x:max():item()
      if not arguments.finite.accepts(high - low) then
        errors.raise("quantize: a sample makes '%s' infinite or NaN", seen[i].value.name)
      end
      seen[i].low, seen[i].high = math.min(seen[i].low, low), math.max(seen[i].high, high)
      seen[i].count = seen[i].count + x.size
    end
    for _, layer in ipairs(survey.layers) do
      local x = not layer.is_table and outputs[position[layer.node.inputs[1]]]
      if x then
        local means = means_of(layer, x)
        found.means[layer] = means / samples.count + (found.means[layer] or 0)
        found.work[layer] = found.work[layer] + x.size / means.size * layer.weight.size / samples.count
      end
    end
  end)

  for _, each in ipairs(seen) do
    for k, share in ipairs(SHARES) do
      local limit = share * math.max(-each.low, each.high)
      each.qparams[k], each.errors[k] = qparams_for(math.max(each.low, -limit), math.min(each.high, limit)), 0
    end
  end
  calibrate.run(watched, survey.arrays, samples, function(outputs)
    for i, x in ipairs(outputs) do
      for k, q in ipairs(seen[i].qparams) do
        local integers <close> = nd.contrib.quantize_linear(x, q.scale, q.zero_point)
        local reals <close> = nd.contrib.dequantize_linear(integers, q.scale, q.zero_point)
        seen[i].errors[k] = seen[i].errors[k] + (reals - x):norm():item() ^ 2
      end
    end
  end)
  for _, each in ipairs(seen) do found.qparams[each.value] = best_qparams(each) end
  return found
end

---@class mx.int8.Weight
---@field integers mx.NDArray In int8, with no zero point.
---@field scales mx.NDArray One for each output channel or row, shaped to broadcast.
---@field bias mx.NDArray?

---The greatest sum of two weights that a kernel multiplies together. While that is within 127 steps, AVX2's product of
---bytes cannot saturate: ours then needs no outliers, and other runtimes are exact too. Depthwise kernels widen first.
local function greatest_pairs(layer)
  local weight = layer.weight
  local groups = math.tointeger(layer.node.attrs.num_group or 1)
  local is_depthwise = groups > 1 and groups == #weight and weight.shape[2] == 1
  if layer.is_table or is_depthwise then return 0 end
  if weight.ndim > 2 and not layers.is_channels_last(layer.node) then
    weight = weight:reshape { 0, 0, -1 }:transpose { 0, 2, 1 }
  end
  local paired = weight.size // #weight // 2 * 2
  if paired == 0 then return 0 end
  return weight:flatten()[{ {}, { 1, paired } }]:reshape { #weight, -1, 2 }:sum { axis = 2 }:abs():max { axis = 1 }
end

---Bias correction: what rounding the weight adds to each output channel on average, for the bias to take away.
local function mean_shift(layer, change, means)
  local groups = math.tointeger(layer.node.attrs.num_group or 1)
  local by_channel = layers.is_channels_last(layer.node) and
      change:reshape { #change, -1, #means // groups }:sum { axis = 1 }
      or change:reshape { 0, 0, -1 }:sum { axis = 2 }
  return (by_channel:reshape { groups, -1, #means // groups } * means:reshape { groups, 1, -1 }):sum { axis = 2 }
      :reshape { -1 }
end

---@param layer mx.int8.Layer
---@param found mx.int8.Calibration
---@return mx.int8.Weight
function calibrate.weight(layer, found)
  local means = found.means[layer]
  local weight, shape, zero = layer.weight, { #layer.weight }, nd.array(0, { dtype = "int8" })
  for axis = 2, weight.ndim do shape[axis] = 1 end
  local greatest = weight:flatten():abs():max { axis = 1 }:maximum(greatest_pairs(layer))
  local scales = (greatest / 127):maximum(LEAST_SCALE)
  -- Other runtimes hold the bias in int32, in steps of both scales, which a nearly dead channel's would overflow.
  local step = layer.bias and found.qparams[layer.node.inputs[1]].scale:item()
  if step then scales = scales:maximum(layer.bias:abs() / (step * MOST_BIAS_STEPS)) end
  scales = scales:reshape(shape)
  local rounded = { integers = nd.contrib.quantize_linear(weight, scales, zero), scales = scales }
  if means then
    local change = nd.contrib.dequantize_linear(rounded.integers, scales, zero) - weight
    rounded.bias = (layer.bias or 0) - mean_shift(layer, change, means)
  end
  return rounded
end

return calibrate
