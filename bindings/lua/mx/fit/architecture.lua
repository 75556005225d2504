-- Describes a network beyond its parameters' shapes, so that mx.fit can tell when a checkpoint is another's.
--
-- A description has a line for each fact, "PLACE\tVALUE": each block's class and simple fields, and which operators
-- the user's own code names. None of that code is run.
local Block = require "mx.nn.block"
local arguments = require "mx.arguments"
local core = require "mx.core"
local errors = require "mx.errors"
local nd = require "mx.nd"
local tables = require "mx.tables"

local architecture = {}

-- These say how values are first made or how they are trained, and not what the network computes.
local INCIDENTAL = { "^_", "^in_units$", "^in_channels$", "^input_size$", "initializer$", "^sparse_grad$" }
local NUMBERS = arguments.list_of(arguments.number)

local function is_incidental(key)
  for _, pattern in ipairs(INCIDENTAL) do
    if key:find(pattern) then return true end
  end
  return false
end

local function listed(set) return "{" .. table.concat(tables.sorted_keys(set), " ") .. "}" end

-- The names of the methods and fields that a function uses are among the constants of its bytecode.
local function operators_in(fn)
  local names = {}
  for name, operator in pairs(nd) do names[name] = operator == fn or nil end
  if next(names) then return "{" .. tables.sorted_keys(names)[1] .. "}" end
  local is_lua, source = errors.try(string.dump, fn)
  if not is_lua or source:find("@mx/", 1, true) then return nil end -- The library's code changes with its releases.
  for word in string.dump(fn, true):gmatch "[%a_][%w_][%w_]+" do names[word] = core.operators[word] and true end
  return listed(names)
end

local function operators_of_symbol(symbol)
  local names = {}
  for _, node in ipairs(require "mx.graph".new(symbol):nodes()) do
    names[node.attrs.act_type or node.attrs.pool_type or node.op] = true
  end
  return listed(names)
end

---@return string? text Nil for what is not described.
local function describe_value(value)
  if type(value) == "function" then return operators_in(value) end
  if core.symbols.is_symbol(value) then return operators_of_symbol(value) end
  if type(value) == "number" then return ("%.15g"):format(value) end
  local is_list = type(value) == "table" and not getmetatable(value) and value[1] and NUMBERS.accepts(value)
  return (is_list or type(value) == "string" or type(value) == "boolean") and errors.show(value):gsub("%c", " ") or nil
end

local function add_block(lines, name, block)
  lines[#lines + 1] = ("%s\t%s"):format(name, block.__name)
  local fields = { forward = block.forward }
  for key, value in next, block do
    if type(key) == "string" and not is_incidental(key) then fields[key] = value end
  end
  for _, key in ipairs(tables.sorted_keys(fields)) do
    local text = describe_value(fields[key])
    lines[#lines + 1] = text and ("%s:%s\t%s"):format(name, key, text)
  end
end

---@param block nn.Block
---@param name string
---@return string
function architecture.describe(block, name)
  local lines = {}
  add_block(lines, name, block)
  block:_each_member(function(path, member)
    if Block:has_instance(member) then add_block(lines, name .. "." .. path, member) end
  end)
  return table.concat(lines, "\n")
end

local function facts_in(description)
  local facts = {}
  for place, value in description:gmatch "([^\t\n]*)\t?([^\n]*)" do facts[place] = value end
  return facts
end

---A field that only one side has is no difference, so that layers can gain options.
---@param saved string
---@param own string
---@return string? difference In words.
function architecture.find_difference(saved, own)
  local there, here = facts_in(saved), facts_in(own)
  for _, side in ipairs { here, there } do
    for _, place in ipairs(tables.sorted_keys(side)) do
      local is_field = place:find ":"
      if there[place] ~= here[place] and (there[place] and here[place] or not is_field) then
        local subject = place:gsub("^(.*):(.*)$", "the %2 of %1")
        return ("%s is %s there, and %s here"):format(subject, there[place] or "absent", here[place] or "absent")
      end
    end
  end
end

return architecture
