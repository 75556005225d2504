-- Importers of operators on sequences, which are Lua lists that never change, and on optionals, which are nil if empty.
local axes = require "mx.np.axes"
local common = require "mx.onnx.importers.common"
local errors = require "mx.internal.errors"
local known = require "mx.onnx.load.known"
local nd = require "mx.nd"
local tables = require "mx.internal.tables"

local importers = {} ---@type table<string, mx.onnx.Importer>

local plain = common.plain

---The place in a Lua list that a position names. It may count from the end, and is at most `last`.
local function place_of(sequence, position, last)
  local count = #sequence
  if position < -count or position > last then
    errors.raise("expected a position from %d to %d, got %d", -count, last, position)
  end
  return position < 0 and count + position + 1 or position + 1
end

function importers.SequenceEmpty(node)
  node:dtype("dtype", false)
  return function() return {} end
end

importers.SequenceConstruct = plain(function(...) return { ... } end)
importers.SequenceLength = plain(function(sequence) return known.array(#sequence, "int64") end)

importers.SequenceAt = plain(function(sequence, position)
  return sequence[place_of(sequence, known.number(position), #sequence - 1)]
end)

importers.SequenceInsert = plain(function(sequence, x, position)
  local copy = tables.join(sequence)
  table.insert(copy, place_of(sequence, known.number(position) or #sequence, #sequence), x)
  return copy
end)

importers.SequenceErase = plain(function(sequence, position)
  local copy = tables.join(sequence)
  table.remove(copy, place_of(sequence, known.number(position) or -1, #sequence - 1))
  return copy
end)

function importers.SplitToSequence(node)
  local given, keeps_axis = node:int("axis", 0), node:flag("keepdims", true) or node:has(2)
  return function(x, split)
    local axis = axes.resolve(given, x.ndim)
    if split and split.ndim > 0 then return common.split(x, axis, known.list(split)) end
    local length, size, parts = x.shape[axis + 1], known.number(split) or 1, {}
    if size < 1 then errors.raise("expected a 'split' above 0, got %d", size) end
    for first = 0, length - 1, size do
      local part = common.slice(x, axis, first, first + math.min(size, length - first))
      parts[#parts + 1] = keeps_axis and part or axes.drop(part, { axis })
    end
    return parts
  end
end

function importers.ConcatFromSequence(node)
  local axis, is_new = node:int "axis", node:flag "new_axis"
  return function(sequence)
    if #sequence == 0 then errors.raise "expected a sequence that is not empty" end
    return is_new and nd.stack(sequence, { axis = axis }) or nd.concat(sequence, { dim = axis })
  end
end

function importers.Optional(node)
  node:ignore "type"
  return function(value) return value end
end

importers.OptionalHasElement = plain(function(value) return known.array(value ~= nil and 1 or 0, "bool") end)
importers.OptionalGetElement = plain(function(value)
  return value or errors.raise "expected an optional that is not empty"
end)

return importers
