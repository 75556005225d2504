-- nn.quantize_int8: a block is traced, and its graph is quantized.
local SymbolBlock = require "mx.nn.symbol_block"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local export = require "mx.nn.export"
local int8 = require "mx.int8"
local model_file = require "mx.graph.model_file"
local options = require "mx.internal.options"
local variables = require "mx.symbol.variables"

local WHO = "quantize_int8"

local function arrays_of(sample, number, count)
  local arrays = core.is_array(sample) and { sample } or sample
  for i = 1, count or type(arrays) == "table" and math.max(#arrays, 1) or 1 do
    if type(arrays) ~= "table" or not core.is_array(arrays[i]) or count and #arrays ~= count then
      local expected = count and count > 1 and ("a list of %d arrays"):format(count) or "an array, or a list of them"
      errors.raise("%s: expected sample %d to be %s, got %s", WHO, number, expected, errors.show(sample))
    end
  end
  return arrays
end

return function(block, samples, settings)
  local max_error = options.check(WHO, settings, { "max_error" }).max_error or int8.MAX_ERROR
  if type(max_error) ~= "number" or max_error ~= max_error or max_error <= 0 then
    errors.raise("%s: expected a positive 'max_error', got %s", WHO, errors.show(max_error))
  elseif type(block) ~= "table" or not block.collect_params then
    errors.raise("%s: expected a block, got %s", WHO, errors.show(block))
  elseif type(samples) ~= "table" or #samples == 0 then
    errors.raise("%s: expected a list of samples, got %s", WHO, errors.show(samples))
  end
  local first, examples = arrays_of(samples[1], 1), {}
  for i, array in ipairs(first) do examples[i] = { shape = array.shape, dtype = array.dtype, ctx = array.ctx } end
  examples.n = #first
  block(table.unpack(first)) -- Its parameters may still be waiting for their shapes.
  local symbol, arrays, listed = export.trace_with_signatures(block, examples)
  for name, array in pairs(arrays) do arrays[name] = array:as_in_context(core.cpu()) end

  local function get(number)
    local given, by_name = arrays_of(samples[number], number, #first), {}
    for _, input in ipairs(listed) do by_name[input.name] = given[input.argument] end
    return by_name
  end
  symbol = model_file.with_inputs(symbol, listed)
  local quantized, used, report = int8.quantize(symbol, arrays, { count = #samples, get = get }, max_error)
  if #listed < #first then errors.raise("%s: the block uses only %d of its %d inputs", WHO, #listed, #first) end
  table.sort(listed, function(a, b) return a.argument < b.argument end)
  return SymbolBlock(quantized, variables.pluck(listed, "name"), used), report
end
