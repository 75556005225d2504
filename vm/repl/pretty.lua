-- Values as the prompt shows them.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local syntax = require "vm.repl.syntax"
local terminal = require "mx.internal.terminal"

local paint = terminal.paint

local pretty = {}

local MOST_DEPTH, MOST_ITEMS, MOST_ITEMS_IN_ALL, MOST_CHARACTERS, MOST_ROWS = 5, 100, 1000, 200, 24
local COLOURS = { number = "cyan", boolean = "yellow", ["nil"] = "dim", string = "green" }

local function metafield(value, name)
  local metatable = debug.getmetatable(value)
  return metatable and rawget(metatable, name)
end

---@param array mx.NDArray
---@return integer
function pretty.bytes_of(array)
  if core.is_freed(array) then return 0 end
  local size = (tonumber(array.dtype:match "%d+") or 8) // 8
  if array.stype == "default" or not core.has_values(array) then return array.size * size end
  local stored, rows = core.num_stored(array), #array
  if array.stype == "csr" then return stored * (size + 8) + (rows + 1) * 8 end
  return stored * (array.size // math.max(rows, 1) * size + 8)
end

---@param bytes number
---@return string text Such as "1.5 MiB".
function pretty.size(bytes)
  for power, unit in ipairs { "KiB", "MiB", "GiB" } do
    if bytes >= 1024 ^ power and (bytes < 1024 ^ (power + 1) or unit == "GiB") then
      return ("%.1f %s"):format(bytes / 1024 ^ power, unit)
    end
  end
  return ("%d bytes"):format(bytes)
end

---Fills lines with words, and indents all but the first.
---@param words string[]
---@param indent integer The column at which the first word starts.
---@return string
function pretty.fill(words, indent)
  local parts, column, width = {}, indent, math.min(terminal.width(), 120)
  for i, word in ipairs(words) do
    local length = terminal.length(word)
    local breaks = i > 1 and column + 1 + length >= width
    parts[i] = (breaks and "\n" .. (" "):rep(indent) or i > 1 and " " or "") .. word
    column = (breaks and indent or i > 1 and column + 1 or column) + length
  end
  return table.concat(parts)
end

---@param fn function
---@return string[] names Of its parameters; just "..." for a function in C.
function pretty.parameters(fn)
  local info, names = debug.getinfo(fn, "u"), {}
  for i = 1, info.nparams do names[i] = debug.getlocal(fn, i) end
  names[#names + 1] = info.isvararg and "..." or nil
  return names
end

local function quote(text)
  local quoted = ("%q"):format(text:sub(1, MOST_CHARACTERS)):gsub("\\\n", "\\n")
  return terminal.printable(quoted) .. (#text > MOST_CHARACTERS and ("... (%d bytes)"):format(#text) or "")
end

---One line, with none of a table's contents.
---@param value any
---@return string
function pretty.brief(value)
  local kind = type(value)
  if COLOURS[kind] then return paint(COLOURS[kind], kind == "string" and quote(value) or tostring(value)) end
  if kind == "function" then
    local info, parameters = debug.getinfo(value, "S"), table.concat(pretty.parameters(value), ", ")
    local place = info.what == "C" and "" or (" at %s:%d"):format(info.short_src, info.linedefined)
    return paint("magenta", ("<function(%s)%s>"):format(parameters, place))
  elseif core.is_array(value) and not core.is_freed(value) then
    local storage = value.stype == "default" and "" or ", " .. value.stype
    return paint("blue", ("<NDArray %s %s %s%s>"):format(value.shape, value.dtype, value.ctx, storage))
  elseif kind == "table" and not metafield(value, "__tostring") then
    local name, count = metafield(value, "__name"), 0
    for _ in next, value do count = count + 1 end
    return type(name) == "string" and ("<%s>"):format(name) or ("<table of %d>"):format(count)
  end
  local succeeded, text = pcall(tostring, value)
  return succeeded and terminal.printable((text:gsub("\n.*", " ..."))) or ("<%s that cannot be printed>"):format(kind)
end

local KEY_ORDER = { number = 1, string = 2 }

local function key_precedes(a, b)
  local rank_a, rank_b = KEY_ORDER[type(a)] or 3, KEY_ORDER[type(b)] or 3
  if rank_a ~= rank_b or rank_a == 3 then return rank_a < rank_b end
  return a < b
end

---@return any[] keys The list's first. An object's private fields are left out.
---@return integer length Of the list.
local function keys_of(value)
  local keys, others, is_object = {}, {}, metafield(value, "__name") ~= nil
  while rawget(value, #keys + 1) ~= nil do keys[#keys + 1] = #keys + 1 end
  local length = #keys
  for key in next, value do
    local is_private = is_object and type(key) == "string" and key:find "^_"
    if not (is_private or math.type(key) == "integer" and keys[key]) then others[#others + 1] = key end
  end
  table.sort(others, key_precedes)
  return table.move(others, 1, #others, length + 1, keys), length
end

local function label_of(key)
  local is_name = type(key) == "string" and key:find "^[%a_][%w_]*$" and not syntax.KEYWORDS[key]
  return (is_name and key or ("[%s]"):format(pretty.brief(key))) .. " = "
end

---@param walk { open: table<table, true?>, budget: integer }
local function nested(value, depth, column, walk)
  if type(value) ~= "table" or metafield(value, "__tostring") then return pretty.brief(value) end
  if walk.open[value] then return paint("dim", "<cycle>") end
  if depth == MOST_DEPTH or walk.budget <= 0 then return pretty.brief(value) end

  local keys, length = keys_of(value)
  local items, is_flat = {}, #keys == length
  walk.open[value] = true
  for i, key in ipairs(keys) do
    if i > MOST_ITEMS or walk.budget <= 0 then
      items[i] = paint("dim", ("... %d more"):format(#keys - i + 1))
      break
    end
    walk.budget = walk.budget - 1
    local item, label = rawget(value, key), i > length and label_of(key) or ""
    items[i] = label .. nested(item, depth + 1, 2 * depth + 2 + terminal.length(label), walk)
    is_flat = is_flat and COLOURS[type(item)] ~= nil
  end
  walk.open[value] = nil

  local name = metafield(value, "__name")
  local opening, indent = type(name) == "string" and name .. " {" or "{", ("  "):rep(depth)
  local line = items[1] and ("%s %s }"):format(opening, table.concat(items, ", ")) or opening .. "}"
  if not line:find "\n" and column + terminal.length(line) < terminal.width() then return line end
  for i = 1, #items - 1 do items[i] = items[i] .. "," end
  local body = is_flat and pretty.fill(items, #indent + 2) or table.concat(items, "\n  " .. indent)
  return ("%s\n  %s%s\n%s}"):format(opening, indent, body, indent)
end

---Adds a titled group of rows, leaving out the middle of a long one.
local function add_rows(rows, title, count, row_at)
  for i = 1, count do
    local is_shown = count <= MOST_ROWS or i <= MOST_ROWS // 2 or i > count - 3
    if is_shown or i == count - 3 then
      local row = is_shown and row_at(i) or { ("... %d more"):format(count - 3 - MOST_ROWS // 2) }
      rows[#rows + 1] = { "  " .. paint("dim", i == 1 and title or ""), table.unpack(row) }
    end
  end
end

local function with_rows(value, rows)
  return paint("bold", pretty.brief(value)) .. "\n" .. table.concat(terminal.columns(rows), "\n")
end

---Richer than `tostring`, by the name of the metatable.
local DETAILED = {}

DETAILED["mx.NDArray"] = function(array)
  return (tostring(array):gsub("<NDArray[^\n]*$", function(footer) return paint("blue", footer) end))
end

DETAILED["mx.Symbol"] = function(symbol)
  local rows, _, argument_shapes, output_shapes, state_shapes = {}, pcall(symbol.infer_shape_partial, symbol)
  local function add(title, names, shapes)
    add_rows(rows, title, #names, function(i)
      local shape = type(shapes) == "table" and shapes[i] or {}
      return { terminal.printable(names[i]), shape[1] and errors.shape(shape) or "" }
    end)
  end
  add("arguments", symbol:list_arguments(), argument_shapes)
  add("states", symbol:list_auxiliary_states(), state_shapes)
  add("outputs", symbol:list_outputs(), output_shapes)
  return with_rows(symbol, rows)
end

DETAILED["mx.Executor"] = function(executor)
  local rows, bound = {}, executor.bound
  local function add(title, values, arrays, gradients)
    add_rows(rows, title, #values, function(i)
      return { terminal.printable(values[i].name), pretty.brief(arrays[i]), gradients[i] and "with gradient" or "" }
    end)
  end
  add("arguments", bound.arguments, executor.arg_arrays, executor.grad_arrays)
  add("states", bound.states, executor.aux_arrays, {})
  add("outputs", bound.heads, executor.outputs, {})
  local is_live, plan = pcall(executor.memory_plan, executor)
  add_rows(rows, "plan", 1, function() return { is_live and pretty.size(plan.planned_bytes) or "freed" } end)
  return with_rows(executor, rows)
end

---@param value any
---@return string text A string is shown as it is.
function pretty.value(value)
  if type(value) == "string" then return value end
  local detailed = DETAILED[metafield(value, "__name")]
  if detailed then return detailed(value) end
  if metafield(value, "__tostring") then return tostring(value) end
  if rawequal(value, package.loaded.mx) then pairs(value) end -- Brings in the modules that load on first use.
  return nested(value, 0, 0, { open = {}, budget = MOST_ITEMS_IN_ALL })
end

---@param ... any
---@return string text On one line if each value takes one.
function pretty.values(...)
  local texts, separator = table.pack(...), "\t"
  for i = 1, texts.n do
    texts[i] = pretty.value(texts[i])
    if texts[i]:find "\n" then separator = "\n" end
  end
  return table.concat(texts, separator)
end

return pretty
