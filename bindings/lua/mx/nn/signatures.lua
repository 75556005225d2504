-- Finds which lengths of a block's inputs its traced graph is right for.
--
-- `forward` may read a length, and the trace would not show it. So the block is traced again with one length changed.
-- That length is free if the graph and its constants come out the same, and the block's Lua decided nothing on it. An
-- axis that cannot change alone, such as the batch of two inputs, is then tried together with others of its length.
local core = require "mx.core"
local decisions = require "mx.internal.decisions"
local errors = require "mx.internal.errors"
local weights = require "mx.io.weights"

---Traces the block with these shapes, one for each of its input arrays.
---@alias mx.Tracer fun(shapes: integer[][]): mx.Symbol, table<string, mx.NDArray>

---@class mx.TracedSample
---@field text string
---@field arrays table<string, mx.NDArray>
---@field sites table

---@return mx.TracedSample
local function sample_of(sites, symbol, arrays)
  local flat <close> = core.symbols.flatten(symbol)
  return { text = flat:to_json(true), arrays = arrays, sites = sites }
end

local function are_alike(a, b)
  if a.text ~= b.text then return false end
  for name, array in pairs(a.arrays) do
    local other = b.arrays[name]
    if core.place_of(array) ~= core.place_of(other) and not weights.are_equal(array, other) then return false end
  end
  return true
end

local function copy_shapes(shapes)
  local copies = {}
  for i, shape in ipairs(shapes) do copies[i] = { table.unpack(shape) } end
  return copies
end

---A block may take only multiples of a length, or none that is longer. A length of 1 proves little, as it broadcasts.
local function lengths_to_try(length)
  return length < 2 and { 2, 3 } or { 2 * length, length + 1, length > 2 and length - 1 or nil }
end

---@param axes {input: integer, axis: integer, length: integer}[] Of one length.
local function can_change(tracer, shapes, example, axes)
  local traces, changed = { example.sites }, copy_shapes(shapes)
  for _, length in ipairs(lengths_to_try(axes[1].length)) do
    for _, place in ipairs(axes) do changed[place.input][place.axis] = length end
    local is_taken, sites, symbol, arrays = errors.try(decisions.record, tracer, changed)
    if is_taken and not are_alike(example, sample_of(sites, symbol, arrays)) then return false end
    traces[#traces + 1] = is_taken and sites or nil
  end
  return #traces > 1 and not decisions.dependent(traces, true)[1]
end

-- Axes are tried alone, then with those at the same place in other inputs, and then with all of their length.
local GROUPINGS = {
  function(input, axis) return input .. " " .. axis end,
  function(_, axis, length) return axis .. " " .. length end,
  function(_, _, length) return length end,
}

local function group_fixed_axes(signatures, key_of)
  local groups, by_key = {}, {}
  for input, signature in ipairs(signatures) do
    for axis, length in ipairs(signature) do
      local key = key_of(input, axis, length)
      if length >= 0 and not by_key[key] then
        by_key[key] = {}
        table.insert(groups, by_key[key])
      end
      if length >= 0 then table.insert(by_key[key], { input = input, axis = axis, length = length }) end
    end
  end
  return groups
end

local MOST_FREE_LENGTHS = 64

local function check_repeatable(tracer, shapes, symbol, arrays)
  local succeeded, second_symbol, second_arrays = errors.try(tracer, shapes)
  if not succeeded then
    errors.raise("export: the block cannot be traced twice, so it seems to keep an array from one call for the next; "
      .. "pass that as an input, or write it in place. The second trace failed with: %s", second_symbol)
  elseif not are_alike(sample_of(nil, symbol, arrays), sample_of(nil, second_symbol, second_arrays)) then
    errors.raise("export: what the block computes changes from call to call, as with math.random or a counter, "
      .. "and a file would fix it; pass what changes as an input array")
  end
end

---@param tracer mx.Tracer
---@param shapes integer[][]
---@param symbol mx.Symbol What the tracer gave for these shapes,
---@param arrays table<string, mx.NDArray> with these.
---@return integer[][] signatures The shapes, with a negative number for each free length. Equal ones must agree.
return function(tracer, shapes, symbol, arrays)
  check_repeatable(tracer, shapes, symbol, arrays)
  local signatures, count, can_observe, sites = copy_shapes(shapes), 0, errors.try(decisions.record, tracer, shapes)
  if not can_observe then return signatures end -- This Lua's bytecode is unknown, so every length stays fixed.
  local example = sample_of(sites, symbol, arrays)
  for round, key_of in ipairs(GROUPINGS) do
    for _, axes in ipairs(group_fixed_axes(signatures, key_of)) do
      if (round == 1 or axes[2]) and count < MOST_FREE_LENGTHS and can_change(tracer, shapes, example, axes) then
        count = count + 1
        for _, place in ipairs(axes) do signatures[place.input][place.axis] = -count end
      end
    end
  end
  return signatures
end
