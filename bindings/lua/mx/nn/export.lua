-- Block:export: traces a block's inference, and saves it as MXNet's checkpoint of a symbol and its parameters.
local autograd = require "mx.autograd"
local casts = require "mx.amp.casts"
local core = require "mx.core"
local errors = require "mx.errors"
local model = require "mx.model"
local sym = require "mx.sym"
local tables = require "mx.tables"
local trace = require "mx.trace"
local tree = require "mx.compile.tree"

---@param dtypes string[] Gains that of each array.
local function argument_like(input, dtypes)
  dtypes[#dtypes + 1] = input.dtype
  if input.shape then return core.trace_argument(core.empty("export", input.shape, input.dtype, input.ctx)) end
  if not input.items then return input.value end
  local items = {}
  for _, key in ipairs(tree.ordered_keys(input.items)) do items[key] = argument_like(input.items[key], dtypes) end
  return items
end

---@param block nn.Block
---@param inputs table Packed: `{shape, dtype, ctx}` for an array, `{items}` for several, or else `{value}`.
---@param dtypes string[] Gains those of the arguments.
---@return mx.Symbol symbol, table[] ports For each variable, its name, and its array or its number among the arguments.
local function trace_inference(block, inputs, dtypes)
  local recorder <close> = core.new_trace()
  local _ <close> = autograd.pause()
  local _ <close> = casts.suspend_narrowing()
  return core.under(recorder, function()
    local arguments, outputs = {}, {}
    for i = 1, inputs.n do arguments[i] = argument_like(inputs[i], dtypes) end
    tree.map({ trace.as_export(block, table.unpack(arguments, 1, inputs.n)) }, function(value)
      outputs[#outputs + 1] = core.is_array(value) and value or nil
    end)
    if #outputs == 0 then errors.raise("export: %s returned no array", block.__name) end
    return core.traced_symbol(outputs)
  end)
end

local export = {}

---@param block nn.Block
---@param inputs table As for `trace_inference`.
---@return mx.Symbol symbol, table<string, mx.NDArray> arrays Its parameters and constants.
---@return table<string, mx.Dtype> input_types
function export.trace(block, inputs)
  local dtypes, input_types = {}, {}
  local traced, ports = trace_inference(block, inputs, dtypes)

  local names = {}
  for name, parameter in pairs(block:collect_params()) do
    local place = parameter._data and core.place_of(parameter._data)
    if place and not names[place] then names[place] = name end
  end

  local used, variables, arrays, num_inputs, num_constants = tables.set(traced:list_inputs()), {}, {}, 0, 0
  for _, port in ipairs(ports) do num_inputs = num_inputs + (used[port.name] and port.argument and 1 or 0) end
  for _, port in ipairs(ports) do
    if used[port.name] and port.argument then
      local name = num_inputs == 1 and "data" or "data" .. port.argument - 1
      variables[port.name], input_types[name] = sym.var(name), dtypes[port.argument]
    elseif used[port.name] then
      local name = names[core.place_of(port.array)]
      if not name then name, num_constants = "constant" .. num_constants, num_constants + 1 end
      variables[port.name] = sym.var(name, { shape = port.array.shape, dtype = port.array.dtype })
      arrays[name] = port.array
    end
  end
  return traced(variables), arrays, input_types
end

---How sums are written for MXNet depends on the inputs' dtypes, which the saved graph leaves open.
---@param symbol mx.Symbol
---@param input_types table<string, mx.Dtype>
---@return mx.Symbol
local function lower_for_mxnet(symbol, input_types)
  local flat <close> = core.symbols.flatten(symbol)
  for _, variable in ipairs(flat:variables()) do
    flat:declare(variable.node, "export", nil, input_types[variable.name])
  end
  flat:lower_for_mxnet "export"
  return flat:symbol()
end

---@param block nn.Block
---@param prefix string
---@param epoch integer
function export.save(block, prefix, epoch)
  local inputs = rawget(block, "_last_inputs")
      or errors.raise("export: call the block once first, so that the shapes of its inputs are known")
  local states, symbol, arrays, input_types = {}, export.trace(block, inputs)
  for _, name in ipairs(symbol:list_auxiliary_states()) do states[name], arrays[name] = arrays[name], nil end
  model.save_checkpoint(prefix, epoch, lower_for_mxnet(symbol, input_types), arrays, states)
end

return export
