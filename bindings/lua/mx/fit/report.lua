-- What mx.fit writes about a run. Files are made anew from the history, so a resumed run repeats no line.
local core = require "mx.core"
local json = require "mx.json"

local report = {}

-- A spreadsheet would run a name that starts like a formula.
local function quoted(name)
  if name:find "^[%a_][%w_]*$" then return name end
  return ('"%s"'):format((name:gsub('"', '""'):gsub("^[=+@\t\r-]", "'%0")))
end

local function cell(value)
  if value == nil or value ~= value then return "" end
  return value - value == 0 and json.encode(value) or value > 0 and "inf" or "-inf"
end

local lines_of = setmetatable({}, { __mode = "k" }) -- By history, so that each row is formatted once.

---@param path string
---@param columns string[]
---@param history table[]
function report.save_log(path, columns, history)
  local lines, cells = lines_of[history] or {}, {}
  for i, name in ipairs(columns) do cells[i] = quoted(name) end
  if lines[1] ~= table.concat(cells, ",") then lines = { table.concat(cells, ",") } end
  lines_of[history] = lines
  for epoch = #lines, #history do
    for i, name in ipairs(columns) do cells[i] = cell(history[epoch][name]) end
    lines[epoch + 1] = table.concat(cells, ",")
  end
  core.save_text(path, table.concat(lines, "\n") .. "\n")
end

-- The validation loss at a step, on the line between the epochs around it.
local function between_epochs(before, after, step)
  if after and after.step == step then return after.val_loss end
  if not (before and after and before.val_loss and after.val_loss) then return nil end
  return before.val_loss + (after.val_loss - before.val_loss) * (step - before.step) / (after.step - before.step)
end

---@param path string
---@param curve { steps: integer[], losses: number[] }
---@param history table[]
function report.save_plot(path, curve, history)
  local lines, position = { training = curve.losses }, 1
  for i, step in ipairs(history[#history].val_loss and curve.steps or {}) do
    while history[position] and history[position].step < step do position = position + 1 end
    lines.validation = lines.validation or {}
    lines.validation[i] = between_epochs(history[position - 1], history[position], step) or (0 / 0)
  end
  require "mx.viz".plot(curve.steps, lines, { title = "Loss by step" }):save(path)
end

---"loss 0.3120  accuracy 0.8841"
---@param names string[]
---@param row table
---@param skipped integer Steps.
---@return string
function report.line(names, row, skipped)
  local parts = {}
  for _, name in ipairs(names) do parts[#parts + 1] = row[name] and ("%s %.4f"):format(name, row[name]) end
  parts[#parts + 1] = skipped > 0 and ("skipped steps %d"):format(skipped) or nil
  return table.concat(parts, "  ")
end

return report
