-- Arrays as text: aligned, with the middle of long axes left out, and a last line of shape, dtype and context.
local core = require "mx.core"

local ELIDE_ABOVE, EDGE, LINE_WIDTH = 1000, 3, 100
local GAP = 0 -- Stands for "..." in a list of positions.

---@param length integer
---@param elide boolean
---@return integer[]
local function shown_positions(length, elide)
  local positions = {}
  if elide and length > 2 * EDGE then
    for i = 1, EDGE do positions[i], positions[EDGE + 1 + i] = i, length - EDGE + i end
    positions[EDGE + 1] = GAP
  else
    for i = 1, length do positions[i] = i end
  end
  return positions
end

---@param array mx.NDArray
---@param positions integer[][] For each axis.
---@return number[] values Those that are shown, in order.
local function gather(array, positions)
  local values, at = {}, {}
  local function visit(axis)
    if axis > #positions then
      values[#values + 1] = core.item(array, table.unpack(at))
      return
    end
    for _, position in ipairs(positions[axis]) do
      at[axis] = position
      if position ~= GAP then
        visit(axis + 1)
      end
    end
  end
  visit(1)
  return values
end

---One notation for the whole array, with no more decimals than its values need.
---@param values number[]
---@return string
local function choose_notation(values)
  local largest, smallest, decimals = 0, math.huge, 0
  for _, value in ipairs(values) do
    local size = math.abs(value)
    if size > 0 and size < math.huge then
      largest, smallest = math.max(largest, size), math.min(smallest, size)
      decimals = math.max(decimals, #("%.4f"):format(size):match "%d+%D(%d-)0*$")
    end
  end
  local is_wide = largest >= 1e8 or largest > 0 and (largest < 1e-2 or smallest < 5e-5)
  return is_wide and "%.4e" or ("%%.%df"):format(decimals)
end

---@param values number[]
---@param dtype mx.Dtype
---@return string[] cells All of one width.
local function to_cells(values, dtype)
  local notation, cells, width = dtype:find "float" and choose_notation(values) or "%d", {}, 0
  for i, value in ipairs(values) do
    cells[i] = dtype == "bool" and tostring(value ~= 0) or value ~= value and "nan" or notation:format(value)
    cells[i] = cells[i]:gsub("[^%w+-]+", ".") -- Whatever the locale's decimal mark.
    width = math.max(width, #cells[i])
  end
  for i, cell in ipairs(cells) do
    cells[i] = (" "):rep(width - #cell) .. cell
  end
  return cells
end

---@param cells string[]
---@param positions integer[][]
---@return string
local function lay_out(cells, positions)
  local used, rank = 0, #positions
  local per_line = math.max(1, (LINE_WIDTH - rank) // (#cells[1] + 1))
  local function block(axis)
    if axis > rank then
      used = used + 1
      return cells[used]
    end
    local parts = {}
    local line_break = ("\n"):rep(math.max(1, rank - axis)) .. (" "):rep(axis)
    for i, position in ipairs(positions[axis]) do
      local separator = i == 1 and "" or (axis < rank or (i - 1) % per_line == 0) and line_break or " "
      parts[i] = separator .. (position == GAP and "..." or block(axis + 1))
    end
    return "[" .. table.concat(parts) .. "]"
  end
  return block(1)
end

---@param array mx.NDArray
---@param is_traced boolean
---@return string
local function storage_note(array, is_traced)
  if array.stype == "default" or is_traced then
    return array.stype == "default" and "" or ", " .. array.stype
  end
  local count, item = core.num_stored(array), array.stype == "csr" and "element" or "row"
  return (", %s with %d %s%s stored"):format(array.stype, count, item, count == 1 and "" or "s")
end

---@param array mx.NDArray
---@return string
return function(array)
  if core.is_freed(array) then
    return "<NDArray, freed>"
  end
  local is_traced = not core.has_values(array)
  local footer = ("<NDArray %s %s %s%s>"):format(array.shape, array.dtype, array.ctx, storage_note(array, is_traced))
  if is_traced then
    return "[traced]\n" .. footer
  elseif array.size == 0 then
    return "[]\n" .. footer
  end
  local positions = {}
  for axis, length in ipairs(array.shape) do
    positions[axis] = shown_positions(length, array.size > ELIDE_ABOVE)
  end
  return lay_out(to_cells(gather(array, positions), array.dtype), positions) .. "\n" .. footer
end
