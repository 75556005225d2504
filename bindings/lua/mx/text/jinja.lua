-- As much of Jinja as chat templates use. What else a template has is refused by name.
local Lexer = require "mx.text.jinja.lexer"
local builtins = require "mx.text.jinja.builtins"
local expressions = require "mx.text.jinja.expressions"
local values = require "mx.text.jinja.values"

local MOST_CALLS = 50

---Appends to the output. It gives "break" or "continue" to leave a loop's body.
---@alias mx.jinja.Statement fun(scope: table, output: string[]): string?

---Each reads what follows its tag's name.
---@type table<string, fun(lexer: mx.jinja.Lexer): mx.jinja.Statement>
local TAGS = {}

local function printing(value)
  return function(scope, output)
    output[#output + 1] = values.text(value(scope))
    values.spend(#output[#output])
  end
end

---Reads statements, and the name of the tag that ends them. With no such names, it reads to the end.
---@param lexer mx.jinja.Lexer
---@param ... string
---@return mx.jinja.Statement body
---@return string? ending
local function read_body(lexer, ...)
  local statements, start, ending = {}, lexer.at, nil
  while not ending and (... or lexer:peek().kind ~= "end") do
    local text = lexer:take_any "text"
    if text then
      statements[#statements + 1] = printing(function() return text end)
    elseif lexer:take "{{" then
      statements[#statements + 1] = printing(expressions.read(lexer))
      lexer:expect "}}"
    else
      if not lexer:take "{%" then lexer:expected(("'%s'"):format(select(-1, "", ...))) end
      ending = lexer:take(...)
      local name = not ending and lexer:name()
      if name and not TAGS[name] then Lexer.refuse("has the tag '%s', which is not supported there", name) end
      statements[#statements + 1] = name and lexer:nested(TAGS[name]) or nil
    end
  end
  local cost = 128 + lexer.at - start
  return function(scope, output)
    values.spend(cost)
    for _, statement in ipairs(statements) do
      local jump = statement(scope, output)
      if jump then return jump end
    end
  end, ending
end

---From the end of one tag to the end of the tag that closes it.
local function read_block(lexer, closer)
  lexer:expect "%}"
  local body = read_body(lexer, closer)
  return lexer:expect "%}" and body
end

local function render(body, scope)
  local output = {}
  body(scope, output)
  return table.concat(output)
end

local function inside(scope) return setmetatable({}, { __index = scope }) end

local function nothing() end

TAGS["if"] = function(lexer)
  local condition = expressions.read(lexer)
  lexer:expect "%}"
  local body, ending = read_body(lexer, "elif", "else", "endif")
  local otherwise = ending == "elif" and lexer:nested(TAGS["if"]) or ending == "else" and read_block(lexer, "endif")
      or lexer:expect "%}" and nothing
  return function(scope, output) return (values.is_true(condition(scope)) and body or otherwise)(scope, output) end
end

---Reads one name, or several that share out a list.
---@return fun(scope: table, value: any) assign
local function read_targets(lexer)
  local names = {}
  repeat names[#names + 1] = lexer:name() until not lexer:take ","
  return function(scope, value)
    local parts = #names == 1 and { value } or values.items(value)
    if #parts ~= #names then Lexer.refuse("gives %d values to %d names", #parts, #names) end
    for i, name in ipairs(names) do scope[name] = parts[i] end
  end
end

local function describe_loop(items, i)
  local loop = { index = i, index0 = i - 1, revindex = #items - i + 1, revindex0 = #items - i, length = #items }
  loop.first, loop.last, loop.previtem, loop.nextitem = i == 1, i == #items, items[i - 1], items[i + 1]
  return loop
end

TAGS["for"] = function(lexer)
  local assign = read_targets(lexer)
  local sequence = lexer:expect "in" and expressions.read_unconditional(lexer)
  local start = lexer.at
  local condition = lexer:take "if" and expressions.read(lexer)
  local cost = lexer.at - start
  lexer:expect "%}"
  local body, ending = read_body(lexer, "else", "endfor")
  local otherwise = ending == "else" and read_block(lexer, "endfor") or lexer:expect "%}" and nothing
  return function(scope, output)
    local items, trial = {}, inside(scope)
    for _, item in ipairs(values.items(sequence(scope))) do
      values.spend(cost)
      assign(trial, item)
      if not condition or values.is_true(condition(trial)) then items[#items + 1] = item end
    end
    for i, item in ipairs(items) do
      local turn = inside(scope) -- What one turn sets is gone in the next.
      assign(turn, item)
      turn.loop = describe_loop(items, i)
      if body(turn, output) == "break" then break end
    end
    if #items == 0 then return otherwise(inside(scope), output) end
  end
end

for _, jump in ipairs { "break", "continue" } do
  TAGS[jump] = function(lexer)
    return lexer:expect "%}" and function() return jump end
  end
end

local function read_attribute_target(lexer)
  local name, attribute = lexer:name(), lexer:expect "." and lexer:name()
  return function(scope, value)
    if getmetatable(scope[name]) ~= builtins.NAMESPACE then
      Lexer.refuse("sets part of '%s', which is no namespace", name)
    end
    scope[name][attribute] = value
  end
end

function TAGS.set(lexer)
  local assign = lexer:sees(".", 1) and read_attribute_target(lexer) or read_targets(lexer)
  if not lexer:take "=" then
    local body = read_block(lexer, "endset")
    return function(scope) assign(scope, render(body, inside(scope))) end
  end
  local value = expressions.read(lexer)
  return lexer:expect "%}" and function(scope) assign(scope, value(scope)) end
end

local calls = 0 -- Of macros, within each other.

function TAGS.macro(lexer)
  local start, name, parameters, defaults = lexer.at, lexer:name(), {}, {}
  lexer:expect "("
  expressions.each_until(lexer, ")", function()
    parameters[#parameters + 1] = lexer:name()
    defaults[#parameters] = lexer:take "=" and expressions.read(lexer) or function() return values.UNDEFINED end
  end)
  local cost = lexer.at - start
  local body = read_block(lexer, "endmacro")
  return function(scope)
    scope[name] = function(given)
      values.spend(cost)
      local ordered, own = builtins.bind(name, parameters, given), inside(scope)
      for i, parameter in ipairs(parameters) do
        if ordered[i] == nil then own[parameter] = defaults[i](own) else own[parameter] = ordered[i] end
      end
      calls = calls + 1
      if calls > MOST_CALLS then Lexer.refuse("calls macros more than %d deep", MOST_CALLS) end
      local text = render(body, own)
      calls = calls - 1
      return text
    end
  end
end

---transformers' mark on what the assistant says.
function TAGS.generation(lexer)
  local body = read_block(lexer, "endgeneration")
  return function(scope, output) body(inside(scope), output) end
end

---@param source string
---@return fun(variables: table<string, any>): string render
return function(source)
  local body = read_body(Lexer.new(source))
  return function(variables)
    values.spend()
    calls = 0
    return render(body, inside(variables))
  end
end
