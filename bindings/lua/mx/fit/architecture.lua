-- Describes a network beyond its parameters' shapes, so that mx.fit can tell when a checkpoint is another's.
--
-- A description has a line for each fact, "PLACE\tVALUE": each block's class and simple fields, and a summary of the
-- user's own code. None of that code is run.
local Block = require "mx.nn.block"
local arguments = require "mx.internal.arguments"
local bytecode = require "mx.fit.bytecode"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local tables = require "mx.internal.tables"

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

---@return string? name If the value is an operator.
local function operator_name(value)
  local names = {}
  for name, operator in pairs(type(value) == "function" and nd or {}) do names[name] = operator == value or nil end
  return tables.sorted_keys(names)[1]
end

---The operators that a function is, names or has as upvalues. Most harmless edits leave them as they are.
---@param fn function
---@return string?
function architecture.operators_in(fn)
  local own, code, names = operator_name(fn), bytecode.read(fn), {}
  if own or not code then return own and listed { [own] = true } end
  for _, word in ipairs(code.strings) do names[word] = core.operators[word] and true end
  for i = 1, debug and debug.getinfo(fn, "u").nups or 0 do
    local name = operator_name(select(2, debug.getupvalue(fn, i)))
    if name then names[name] = true end
  end
  return listed(names)
end

---Changes with any edit of what a function does.
---@param fn function
---@return string?
function architecture.checksum_of(fn)
  local code = bytecode.read(fn)
  return code and ("code %08x"):format(code.checksum)
end

local function operators_of_symbol(symbol)
  local names = {}
  for _, node in ipairs(require "mx.graph".new(symbol):nodes()) do
    names[node.attrs.act_type or node.attrs.pool_type or node.op] = true
  end
  return listed(names)
end

---@return string? text Nil for what is not described.
local function describe_value(value, summarize)
  if type(value) == "function" then return summarize(value) end
  if core.symbols.is_symbol(value) then return operators_of_symbol(value) end
  if type(value) == "number" then return ("%.15g"):format(value) end
  local is_list = type(value) == "table" and not getmetatable(value) and value[1] and NUMBERS.accepts(value)
  return (is_list or type(value) == "string" or type(value) == "boolean") and errors.show(value):gsub("%c", " ") or nil
end

local function add_block(lines, name, block, summarize)
  lines[#lines + 1] = ("%s\t%s"):format(name, block.__name)
  local fields = { forward = block.forward }
  for key, value in next, block do
    if type(key) == "string" and not is_incidental(key) then fields[key] = value end
  end
  for _, key in ipairs(tables.sorted_keys(fields)) do
    local text = describe_value(fields[key], summarize)
    lines[#lines + 1] = text and ("%s:%s\t%s"):format(name, key, text)
  end
end

---@param value any A block, a function, an object or a simple value.
---@param name string
---@param summarize fun(fn: function): string?
---@return string
function architecture.describe(value, name, summarize)
  if not Block:has_instance(value) then
    local text = type(value) == "table" and (value.__name or "a table") or describe_value(value, summarize)
    return value and ("%s\t%s"):format(name, text or "a function") or ""
  end
  local lines = {}
  add_block(lines, name, value, summarize)
  value:_each_member(function(path, member)
    if Block:has_instance(member) then add_block(lines, name .. "." .. path, member, summarize) end
  end)
  return table.concat(lines, "\n")
end

local function facts_in(description)
  local facts = {}
  for place, value in description:gmatch "([^\t\n]+)\t?([^\n]*)" do facts[place] = value end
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
