-- What happens around a block's `forward`: noting the inputs for export, and saying where an error came from.
local core = require "mx.core"

local is_array, is_freed, signature = core.is_array, core.is_freed, core.signature

local call = {}

local function is_live(x) return is_array(x) and not is_freed(x) end

local function holds_array(x)
  if type(x) ~= "table" or getmetatable(x) then return false end
  for _, item in next, x do
    if is_live(item) then return true end
  end
  return false
end

local function note_of(x)
  if is_live(x) then return { shape = x.shape, dtype = x.dtype, ctx = x.ctx, signature = signature(x) } end
  if not holds_array(x) then return { value = x } end
  local items = {}
  for key, item in next, x do items[key] = is_live(item) and note_of(item) or { value = item } end
  return { items = items }
end

local function is_noted(note, x)
  if not note then return false end
  if note.signature then return is_live(x) and signature(x) == note.signature end
  if not note.items then return rawequal(note.value, x) end
  if type(x) ~= "table" then return false end
  for key, item in next, note.items do
    if not is_noted(item, rawget(x, key)) then return false end
  end
  for key in next, x do
    if not note.items[key] then return false end
  end
  return true
end

---`export` traces a block on inputs like its latest ones. The arrays themselves must not be kept alive, and a call
---like the last one allocates nothing.
---@param block nn.Block
---@param ... any
function call.note_inputs(block, ...)
  local notes, count = rawget(block, "_last_inputs"), select("#", ...)
  local is_same = notes and notes.n == count
  for i = 1, count do is_same = is_same and is_noted(notes[i], (select(i, ...))) end
  if is_same then return end
  notes = table.pack(...)
  for i = 1, count do notes[i] = note_of(notes[i]) end
  rawset(block, "_last_inputs", notes)
end

local MOST_LEVELS, MOST_LINES = 60, 12

-- The error on its way up through the blocks. Each names the failed one by a longer path, and adds the lines of the
-- user's code that led there, which the traceback loses when the error is raised again.
local failure = { block = setmetatable({}, { __mode = "v" }) }

---The message handler for `forward`.
---@param message any
---@return any message
function call.note_failure(message)
  if type(message) ~= "string" then return message end
  if message ~= failure.message then failure.cause, failure.lines, failure.block[1] = message, {}, nil end
  for level = 2, debug and MOST_LEVELS or 0 do
    local frame = debug.getinfo(level, "Slf")
    if not frame or frame.func == xpcall then break end
    local place = ("%s:%d"):format(frame.short_src, frame.currentline)
    local is_new = #failure.lines > 0 or failure.cause:sub(1, #place + 1) ~= place .. ":"
    if frame.currentline > 0 and not frame.source:find "^@mx/" and is_new and #failure.lines < MOST_LINES then
      table.insert(failure.lines, "\n\tcalled from " .. place)
    end
  end
  failure.message = message
  return message
end

---Passes on the results of `xpcall`, or its error.
---@param block nn.Block
---@param ok boolean
---@param ... any
---@return any ...
function call.finish(block, ok, ...)
  if ok then return ... end
  local message = ...
  if type(message) ~= "string" or message ~= failure.message then error(message, 0) end
  local failed, layer = failure.block[1] or block, nil
  block:_each_member(function(name, member)
    if member == failed and not layer then layer = ("layer '%s' (%s)"):format(name, member.__name) end
  end)
  failure.layer = layer or block == failed and block.__name or failure.layer
  failure.block[1] = failed
  failure.message = ("%s\n\tin %s%s"):format(failure.cause, failure.layer, table.concat(failure.lines))
  error(failure.message, 0)
end

return call
