-- .mxlua files: a graph, its weights, and a list of its inputs, which autograd/graph/inputs.h describes.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local tables = require "mx.internal.tables"
local variables = require "mx.symbol.variables"
require "mx.sym"

local model_file = {}

---Whether a name stands for such a file, and is not the prefix of MXNet's pair.
---@param who string
---@param path any
---@param epoch? integer
---@return boolean
function model_file.is_named(who, path, epoch)
  if type(path) ~= "string" or not path:lower():find "%.mxlua$" then return false end
  if (epoch or 0) == 0 then return true end
  return errors.raise("%s: an .mxlua file has no epochs, got %s; put the number in its name", who, errors.show(epoch))
end

---@param path string
---@param needs_weights? boolean Otherwise it may be MXNet's JSON.
---@return mx.Symbol symbol
---@return table<string, mx.NDArray>? arrays None from MXNet's JSON.
function model_file.load(path, needs_weights)
  local flat <close>, arrays = core.load_graph(path, needs_weights)
  return flat:symbol(), arrays
end

---@class mx.ListedInput
---@field name string
---@field shape? integer[] Of an example.
---@field signature? integer[] The shapes that it takes, with a negative number for a free length.

local function lengths_of(text)
  local lengths = {}
  for length in (text or ""):gmatch "%-?%d+" do table.insert(lengths, math.tointeger(tonumber(length)) or -1) end
  return text and lengths
end

---@param symbol mx.Symbol
---@return mx.ListedInput[] inputs Those that it lists, in order.
function model_file.inputs_of(symbol)
  local flat <close> = core.symbols.flatten(symbol)
  local inputs, position = {}, {}
  for _, variable in ipairs(flat:variables()) do
    local name, tags = variable.name, variable.attrs
    position[name] = tonumber(tags.__input__) or position[name]
    if tonumber(tags.__input__) then
      table.insert(inputs,
        { name = name, shape = lengths_of(tags.__shape__), signature = lengths_of(tags.__signature__) })
    end
  end
  table.sort(inputs, function(a, b) return position[a.name] < position[b.name] end)
  return inputs
end

---@param inputs mx.ListedInput[]
---@param most_axes? integer Only so many of each input's first axes may be free.
---@return table<string, mx.onnx.Shape>? shapes With a name for each free length. Nil unless every input has a shape.
function model_file.shapes_of(inputs, most_axes)
  local shapes, names = {}, {}
  for _, input in ipairs(inputs) do
    if not input.shape then return nil end
    shapes[input.name] = {}
    for axis, length in ipairs(input.shape) do
      local free = axis <= (most_axes or axis) and (input.signature or {})[axis] or 0
      if free < 0 then names[free] = names[free] or axis == 1 and "batch" or "length" .. -free end
      shapes[input.name][axis] = names[free] or length
    end
  end
  return inputs[1] and shapes
end

local function tuple(lengths) return ("(%s)"):format(table.concat(lengths, ", ") .. (#lengths == 1 and "," or "")) end

local function tag_inputs(flat, inputs)
  local node_of = {}
  for _, variable in ipairs(flat:variables()) do node_of[variable.name] = variable.node end
  for position, input in ipairs(inputs) do
    local node = node_of[input.name]
    flat:tag(node, "__input__", position - 1)
    if input.shape then flat:tag(node, "__shape__", tuple(input.shape)) end
    if input.signature then flat:tag(node, "__signature__", tuple(input.signature)) end
  end
end

---@param symbol mx.Symbol
---@param inputs mx.ListedInput[]
---@return mx.Symbol symbol The same, listing these.
function model_file.with_inputs(symbol, inputs)
  local flat <close> = core.symbols.flatten(symbol)
  tag_inputs(flat, inputs)
  return flat:symbol()
end

---@param symbol mx.Symbol
---@param names string[] For its outputs in order. One that a variable or an earlier output has is passed over.
---@return mx.Symbol symbol The same, with these names.
function model_file.with_output_names(symbol, names)
  local flat <close>, is_taken = core.symbols.flatten(symbol), tables.set(symbol:list_inputs())
  for i, head in ipairs(flat:heads()) do
    if names[i] and head.output == 1 and not is_taken[names[i]] then
      flat:tag(head.node, "__output__", names[i])
      is_taken[names[i]] = true
    end
  end
  return flat:symbol()
end

---@param path string
---@param symbol mx.Symbol
---@param arrays table<string, mx.NDArray> By plain name.
---@param inputs? mx.ListedInput[] By default those that the symbol lists, and then other variables with no array.
function model_file.save(path, symbol, arrays, inputs)
  local flat <close> = core.symbols.flatten(symbol)
  local found = model_file.inputs_of(symbol)
  local is_listed = tables.set(variables.pluck(found, "name"))
  for _, variable in ipairs(flat:variables()) do
    -- In a graph that lists its inputs, a weight with no array is missing, and is no further input.
    local is_input = not (variable.is_aux or variables.is_label(variable))
        and not (next(is_listed) and variable.role == "parameter")
    if is_input and not (arrays[variable.name] or is_listed[variable.name]) then
      table.insert(found, { name = variable.name })
    end
  end
  tag_inputs(flat, inputs or found)
  core.save_graph(path, flat, arrays)
end

return model_file
