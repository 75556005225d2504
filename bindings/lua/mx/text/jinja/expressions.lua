-- Reads Jinja's expressions, by recursive descent. Each becomes a function from a scope to its value.
local builtins = require "mx.text.jinja.builtins"
local json = require "mx.json"
local refuse = require "mx.text.jinja.lexer".refuse
local tables = require "mx.internal.tables"
local values = require "mx.text.jinja.values"

local UNDEFINED, is_true, kind = values.UNDEFINED, values.is_true, values.kind

---@alias mx.jinja.Expression fun(scope: table): any

local CONSTANTS = { ["true"] = true, True = true, ["false"] = false, False = false, none = json.null, None = json.null }

local expressions = {}

---@return mx.jinja.Expression
local function constant(value)
  return function() return value end
end

---Calls `read` for each item up to a closing bracket.
---@param lexer mx.jinja.Lexer
---@param closer string
---@param read fun()
function expressions.each_until(lexer, closer, read)
  while not lexer:take(closer) do
    read()
    if not lexer:sees(closer) then lexer:expect "," end
  end
end

---@param members table<any, mx.jinja.Expression>
local function table_of(members, is_list)
  return function(scope)
    local evaluated = {}
    for key, member in pairs(members) do evaluated[key] = member(scope) end
    return is_list and json.list(evaluated) or evaluated
  end
end

local function read_list(lexer, closer, items)
  expressions.each_until(lexer, closer, function() items[#items + 1] = expressions.read(lexer) end)
  return table_of(items, true)
end

---What follows the opening bracket of a call.
local function read_arguments(lexer)
  local given = {}
  expressions.each_until(lexer, ")", function()
    local key = lexer:sees("=", 1) and lexer:name() or #given + 1
    if type(key) == "string" then lexer:expect "=" end
    given[key] = expressions.read(lexer)
  end)
  return table_of(given)
end

local function read_mapping(lexer)
  local entries = {}
  expressions.each_until(lexer, "}", function()
    entries[#entries + 1] = { expressions.read(lexer), lexer:expect ":" and expressions.read(lexer) }
  end)
  return function(scope)
    local mapping = {}
    for _, entry in ipairs(entries) do mapping[values.expect(entry[1](scope), "string")] = entry[2](scope) end
    return mapping
  end
end

local function read_primary(lexer)
  local literals = { lexer:take_any "literal" } -- Strings that follow each other are one.
  while type(literals[1]) == "string" and lexer:peek().kind == "literal" do
    literals[#literals + 1] = lexer:take_any "literal"
  end
  if literals[1] then return constant(literals[2] and table.concat(literals) or literals[1]) end
  if lexer:take "[" then return read_list(lexer, "]", {}) end
  if lexer:take "{" then return read_mapping(lexer) end
  if lexer:take "(" then
    local inner = not lexer:sees ")" and expressions.read(lexer) or nil
    if not inner or lexer:take "," then return read_list(lexer, ")", { inner }) end
    return lexer:expect ")" and inner
  end
  local name = lexer:take_any "name" or lexer:expected "a value"
  if CONSTANTS[name] ~= nil then return constant(CONSTANTS[name]) end
  return function(scope)
    if scope[name] == nil then return builtins.global(name) or UNDEFINED end
    return scope[name]
  end, name
end

local function read_subscript(lexer, subject)
  local parts = {}
  repeat
    parts[#parts + 1] = (lexer:sees ":" or lexer:sees "]") and constant(json.null) or expressions.read(lexer)
  until #parts == 3 or not lexer:take ":"
  lexer:expect "]"
  if #parts == 1 then
    return function(scope) return values.get(subject(scope), parts[1](scope)) end
  end
  local first, stop, step = parts[1], parts[2], parts[3] or constant(json.null)
  return function(scope) return values.slice(subject(scope), first(scope), stop(scope), step(scope)) end
end

local function read_attribute(lexer, subject)
  local name = lexer:take_any "literal" or lexer:name()
  local given = lexer:take "(" and read_arguments(lexer)
  return function(scope)
    local value = subject(scope)
    if not given then return values.get(value, name) end
    return builtins.call(kind(value) .. " method", name, value, given(scope))
  end
end

local function read_call(lexer, callee, name)
  local given = read_arguments(lexer)
  return function(scope)
    local call = callee(scope)
    if kind(call) ~= "function" then refuse("uses the function '%s', which is not supported", name or "?") end
    return call(given(scope))
  end
end

local function read_postfixed(lexer)
  local value, name = read_primary(lexer)
  for symbol in function() return lexer:take(".", "[", "(") end do
    value = (symbol == "." and read_attribute or symbol == "[" and read_subscript or read_call)(lexer, value, name)
  end
  return value
end

local function read_signed(lexer)
  if not lexer:take "-" then return read_postfixed(lexer) end
  local operand = lexer:nested(read_signed)
  return function(scope) return -values.expect(operand(scope), "number") end
end

local IS_OPERATOR = tables.set "and or if else in is not"

---A filter or a test, after its "|" or "is".
local function read_builtin(lexer, group, subject)
  local is_negated = group == "test" and lexer:take "not"
  local name, following = lexer:name(), lexer:peek()
  local has_bare_argument = following.kind == "literal" or following.kind == "name" and not IS_OPERATOR[following.value]
  local given = lexer:take "(" and read_arguments(lexer)
      or table_of { group == "test" and (has_bare_argument or lexer:sees "[") and read_postfixed(lexer) or nil }
  return function(scope)
    local result = builtins.call(group, name, subject(scope), given(scope))
    if is_negated then return not result end
    return result
  end
end

local function read_filtered(lexer)
  local value = read_signed(lexer)
  for symbol in function() return lexer:take("|", "is") end do
    value = read_builtin(lexer, symbol == "|" and "filter" or "test", value)
  end
  return value
end

local function arithmetic(operate, divides)
  return function(a, b)
    if divides and b == 0 then refuse "divides by zero" end
    return operate(values.expect(a, "number"), values.expect(b, "number"))
  end
end

local function ordering(compare)
  return function(a, b)
    local wanted = kind(a) == "string" and "string" or "number"
    return compare(values.expect(a, wanted), values.expect(b, wanted))
  end
end

local function add(a, b)
  if kind(a) == "string" then return values.join { a, values.expect(b, "string") } end
  if kind(a) == "list" then return values.items(json.list(tables.join(a, values.expect(b, "list")))) end
  return values.expect(a, "number") + values.expect(b, "number")
end

local OPERATORS = {
  ["+"] = add,
  ["-"] = arithmetic(function(a, b) return a - b end),
  ["*"] = arithmetic(function(a, b) return a * b end),
  ["/"] = arithmetic(function(a, b) return a / b end, true),
  ["//"] = arithmetic(function(a, b) return a // b end, true),
  ["%"] = arithmetic(function(a, b) return a % b end, true),
  ["~"] = function(a, b) return values.join { values.text(a), values.text(b) } end,
  ["=="] = values.equal,
  ["!="] = function(a, b) return not values.equal(a, b) end,
  ["<"] = ordering(function(a, b) return a < b end),
  ["<="] = ordering(function(a, b) return a <= b end),
  [">"] = ordering(function(a, b) return a > b end),
  [">="] = ordering(function(a, b) return a >= b end),
  ["in"] = function(a, b) return values.contains(b, a) end,
  ["not"] = function(a, b) return not values.contains(b, a) end, -- "not in"
}

---Makes a reader of operands with some operators between, which apply from the left.
local function level(read_operand, ...)
  local symbols = { ... }
  return function(lexer)
    local value = read_operand(lexer)
    for symbol in function() return lexer:take(table.unpack(symbols)) end do
      local left, right, operate = value, read_operand(lexer), OPERATORS[symbol]
      function value(scope)
        local first = left(scope)
        if operate then return operate(first, right(scope)) end
        if is_true(first) == (symbol == "or") then return first end
        return right(scope)
      end
    end
    return value
  end
end

local read_sum = level(level(level(read_filtered, "*", "/", "//", "%"), "~"), "+", "-")

---As in Python, a < b < c asks both.
local function read_comparison(lexer)
  local first, links = read_sum(lexer), {}
  for symbol in function() return lexer:take("==", "!=", "<", "<=", ">", ">=", "in", "not") end do
    if symbol == "not" then lexer:expect "in" end
    links[#links + 1] = { compare = OPERATORS[symbol], operand = read_sum(lexer) }
  end
  return #links == 0 and first or function(scope)
    local left = first(scope)
    for _, link in ipairs(links) do
      local right = link.operand(scope)
      if not link.compare(left, right) then return false end
      left = right
    end
    return true
  end
end

local function read_negation(lexer)
  if not lexer:take "not" then return read_comparison(lexer) end
  local operand = lexer:nested(read_negation)
  return function(scope) return not is_true(operand(scope)) end
end

---All but "a if b else c", whose "if" would be a loop's own.
---@type fun(lexer: mx.jinja.Lexer): mx.jinja.Expression
expressions.read_unconditional = level(level(read_negation, "and"), "or")

local function read_conditional(lexer)
  local value = expressions.read_unconditional(lexer)
  if not lexer:take "if" then return value end
  local condition = expressions.read_unconditional(lexer)
  local otherwise = lexer:take "else" and expressions.read(lexer) or constant(UNDEFINED)
  return function(scope) return (is_true(condition(scope)) and value or otherwise)(scope) end
end

---@param lexer mx.jinja.Lexer
---@return mx.jinja.Expression
function expressions.read(lexer) return lexer:nested(read_conditional) end

return expressions
