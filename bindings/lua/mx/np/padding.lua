-- np.pad. As in NumPy, the axes are padded in turn, so a corner is made from the borders before it.
local axes = require "mx.np.axes"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local operands = require "mx.np.operands"
local quantiles = require "mx.np.quantiles"
local reductions = require "mx.np.reductions"
local tables = require "mx.internal.tables"

local operators = core.operators

local padding = {}

---Reads what is given for all sides at once, for the two sides of every axis, or for each side of each axis.
---@param given any
---@param name string
---@param rank integer
---@return any[][] sides For each axis, before and after.
local function per_side(given, name, rank)
  local rows, sides = tables.as_list(given), {}
  if type(rows[1]) ~= "table" then rows = { rows } end
  for axis = 1, rank do
    local row = rows[#rows == 1 and 1 or axis]
    if #rows ~= 1 and #rows ~= rank or type(row) ~= "table" or #row ~= 1 and #row ~= 2 then
      errors.raise("'%s' expects one value, {before, after}, or such a pair for each of %d axes, got %s", name, rank,
        errors.show(given))
    end
    sides[axis] = { row[1], row[#row] }
  end
  return sides
end

---@class np.Border
---@field axis integer
---@field width integer
---@field is_after boolean
---@field setting any What the mode's own option gives for this side.

---@param x mx.NDArray
---@param border np.Border
---@param count integer
---@return mx.NDArray slices The outermost on this side.
local function outermost(x, border, count)
  return border.is_after and axes.slice(x, border.axis, -count) or axes.slice(x, border.axis, 0, count)
end

local function spread(slice, border) return operators["repeat"](slice, border.width, border.axis) end

---A mode that copies elements.
---@param source fun(position: integer, length: integer): integer Brings a position outside the axis into it.
local function copying(source)
  return function(x, border)
    local length, positions = x.shape[border.axis + 1], {}
    for i = 1, border.width do positions[i] = source(i - 1 + (border.is_after and length or -border.width), length) end
    return operators.take(x, operands.array(positions, "int64", x.ctx), border.axis)
  end
end

---A mode that repeats a statistic of the outermost elements, or of all.
---@param statistic function
---@param averages? boolean Its result may be a fraction, which is rounded for integers.
local function summarising(statistic, averages)
  return function(x, border)
    local count = border.setting and operands.integer(border.setting, "stat_length", 1) or math.maxinteger
    local sample = count < x.shape[border.axis + 1] and outermost(x, border, count) or x
    local rounds = averages and not operands.is_float(x.dtype)
    local value = statistic(operands.array(sample, rounds and "float64" or nil), border.axis)
    value = operands.array(rounds and operators._contrib_round_even(value) or value, x.dtype)
    return spread(operators.expand_dims(value, border.axis), border)
  end
end

---@type table<string, fun(x: mx.NDArray, border: np.Border): mx.NDArray>
local MODES = {
  edge = function(x, border) return spread(outermost(x, border, 1), border) end,
  wrap = copying(function(i, length) return i % length end),
  reflect = copying(function(i, length) return length - 1 - math.abs(i % math.max(2 * length - 2, 1) - length + 1) end),
  symmetric = copying(function(i, length) return math.min(i % (2 * length), (-1 - i) % (2 * length)) end),
  maximum = summarising(reductions.max),
  minimum = summarising(reductions.min),
  mean = summarising(reductions.mean, true),
  median = summarising(quantiles.median, true),
}

function MODES.constant(x, border)
  local value = operands.array(border.setting or 0, x.dtype, x.ctx)
  if x.shape[border.axis + 1] > 0 then return axes.broadcast_like(value, MODES.edge(x, border)) end
  return axes.broadcast(value, axes.with_length(x.shape, border.axis, border.width))
end

function MODES.linear_ramp(x, border)
  local edge, ending = operands.array(outermost(x, border, 1), "float64"), border.setting or 0
  local steps = operators._arange { start = border.width, dtype = "float64", ctx = x.ctx }
  if border.is_after then steps = border.width - 1 - steps end
  local ramp = ending + axes.surround(steps, 0, x.ndim - 1 - border.axis) * ((edge - ending) / border.width)
  return operands.array(operands.is_float(x.dtype) and ramp or operators.floor(ramp), x.dtype)
end

local OPTION_OF = {
  constant = "constant_values",
  linear_ramp = "end_values",
  maximum = "stat_length",
  minimum = "stat_length",
  mean = "stat_length",
  median = "stat_length",
}

---Adds a border. Widths and the mode's option are one value, {before, after}, or such a pair for each axis.
---@param array np.ArrayLike
---@param pad_width integer|table
---@param mode? "constant"|"edge"|"reflect"|"symmetric"|"wrap"|"linear_ramp"|"maximum"|"minimum"|"mean"|"median"
---@param constant_values? number|table For "constant", which is the default mode; 0 by default.
---@param end_values? number|table Where a "linear_ramp" ends; 0 by default.
---@param stat_length? integer|table How many elements a statistic reads; by default all.
---@return mx.NDArray
function padding.pad(array, pad_width, mode, constant_values, end_values, stat_length)
  mode = operands.choice(mode or "constant", "mode", table.unpack(tables.sorted_keys(MODES)))
  local x = operands.array(array)
  local options = { constant_values = constant_values, end_values = end_values, stat_length = stat_length }
  for name in pairs(options) do
    if name ~= OPTION_OF[mode] then errors.raise("mode '%s' takes no '%s'", mode, name) end
  end
  local widths = per_side(core.is_array(pad_width) and pad_width:totable() or pad_width, "pad_width", x.ndim)
  local settings = per_side(options[OPTION_OF[mode]] or false, OPTION_OF[mode], x.ndim)
  for axis = 0, x.ndim - 1 do
    local parts = { x }
    for side, width in ipairs(operands.integers(widths[axis + 1], "pad_width", 0)) do
      if width > 0 and x.shape[axis + 1] == 0 and mode ~= "constant" then
        errors.raise("mode '%s' cannot extend axis %d, which is empty", mode, axis)
      elseif width > 0 then
        local border = { axis = axis, width = width, is_after = side == 2, setting = settings[axis + 1][side] }
        table.insert(parts, border.is_after and #parts + 1 or 1, MODES[mode](x, border))
      end
    end
    if parts[2] then x = operators.Concat(parts, { dim = axis }) end
  end
  return operands.unshared(x, array)
end

return padding
