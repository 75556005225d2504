-- Block:clone. It copies all that a block can change: blocks, parameters, arrays, plain tables, and any other object
-- that leads to one of the first three. Each is copied once, so that what was shared stays so. Objects that hold no
-- weights, such as tokenizers, serve both blocks.
local Block = require "mx.nn.block"
local Parameter = require "mx.nn.parameter"
local autograd = require "mx.autograd"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local tables = require "mx.internal.tables"

-- What belongs to the original's calls, plans, hooks or trainer.
local OF_BLOCKS = tables.set "_compiled _plans _hooks _kept"
local OF_PARAMETERS = tables.set "_data _grad _copies _ranks _variable _overriding_req _pretrained"

local function is_member(value) return Block:has_instance(value) or Parameter:has_instance(value) end

---Calls `visit(key, value, is_shared)` for each field that a table's copy has too.
local function each_field(original, visit)
  local is_block = Block:has_instance(original)
  local left_behind = is_block and OF_BLOCKS or Parameter:has_instance(original) and OF_PARAMETERS or {}
  for key, value in next, original do
    local is_shared = is_block and (key == "_last_inputs" or original._shared_with_clones[key])
    if not left_behind[key] then visit(key, value, is_shared) end
  end
end

---@param net nn.Block
---@return table<table, boolean> is_copied For each table under the block. A module is never copied.
local function survey(net)
  local modules, holders, found, weighty = {}, { [net] = {} }, { net }, {}
  for _, module in pairs(package.loaded) do modules[module] = true end
  for _, holder in ipairs(found) do
    local function note(value)
      if core.is_array(value) then weighty[#weighty + 1] = holder end
      if type(value) ~= "table" or modules[value] then return end
      if not holders[value] then holders[value], found[#found + 1] = {}, value end
      table.insert(holders[value], holder)
    end
    if is_member(holder) then weighty[#weighty + 1] = holder end
    each_field(holder, function(key, value, is_shared)
      note(key)
      if not is_shared then note(value) end
    end)
  end
  local is_copied = {}
  for _, each in ipairs(weighty) do -- The list grows meanwhile.
    if not is_copied[each] then table.move(holders[each], 1, #holders[each], #weighty + 1, weighty) end
    is_copied[each] = true
  end
  for _, each in ipairs(found) do is_copied[each] = is_copied[each] or not getmetatable(each) end
  return is_copied
end

---Gives a parameter values of its own, and a gradient of zeros.
local function fill_parameter(copy, original)
  rawset(copy, "_copies", original._copies and { contexts = original._copies.contexts })
  if original._data then copy:_adopt(original._data:detach():copy()) end
  if original:_is_as_pretrained() then
    copy:_mark_pretrained()
  elseif original._pretrained then
    copy._pretrained = { stamp = false }
  end
end

---A function that has one of the original's layers as an upvalue would go on using it from within the copy.
---@param functions table<function, string> With the field that holds each.
---@param copies table<any, any>
local function check_upvalues(functions, copies)
  local members = {}
  for original in pairs(copies) do members[original] = is_member(original) or nil end
  for fn, field in pairs(functions) do
    local name = core.find_upvalue(fn, members)
    if name then
      errors.raise("clone: the function in the field '%s' uses the original's '%s' as an upvalue, so the copy would "
        .. "too; have it reach that through self", field, name)
    end
  end
end

---@param net nn.Block
---@return nn.Block
return function(net)
  local _ <close> = autograd.pause()
  local is_copied, copies, originals, functions = survey(net), {}, {}, {}
  local function copy_of(value)
    if core.is_array(value) and not (copies[value] or core.is_freed(value)) then
      copies[value] = value:detach():copy()
    elseif is_copied[value] and not copies[value] then
      copies[value], originals[#originals + 1] = setmetatable({}, getmetatable(value)), value
    end
    return copies[value] or value
  end
  copy_of(net)
  for _, original in ipairs(originals) do -- The list grows meanwhile.
    each_field(original, function(key, value, is_shared)
      rawset(copies[original], copy_of(key), is_shared and value or copy_of(value))
      if type(value) == "function" and not is_shared then functions[value] = tostring(key) end
    end)
    local forward = Block:has_instance(original) and original.forward
    if type(forward) == "function" then functions[forward] = "forward" end
  end
  check_upvalues(functions, copies)
  for _, original in ipairs(originals) do
    if Parameter:has_instance(original) then fill_parameter(copies[original], original) end
    if Block:has_instance(original) then copies[original]:_finish_clone(original) end
  end
  return copies[net]
end
