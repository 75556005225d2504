-- As much of Lua's grammar as it takes to find where statements end. Judging them is left to `load`.
local set = require("mx.internal.tables").set

local syntax = {}

---@class repl.Token
---@field kind "name"|"keyword"|"number"|"string"|"label"|"symbol"|"comment"
---@field text string
---@field first integer
---@field last integer
---@field is_open? boolean A string or comment that the text ends in.

syntax.KEYWORDS = set [[and break do else elseif end false for function goto if in local nil not or repeat return then
  true until while]]

local OPENERS = set "( [ { function if repeat do for while"
local CLOSERS = set ") ] } end until"
local ENDERS = set ") ] } end nil true false ... break"
local STARTERS = set "local function if for while repeat do return goto break nil true false not #"
local PATTERNS = {
  { "name", "^[%a_][%w_]*" },
  { "number", "^%.?%d[%w.]*" },
  { "label", "^::%s*[%w_]+%s*::" },
  { "symbol", "^%.%.%.?" },
  { "symbol", "^[=~<>]=" },
  { "symbol", "^." },
}

---@return string kind
---@return integer? last Nil if the text ends first.
local function scan(text, at)
  local dashes = text:match("^%-%-", at) or ""
  local level = text:match("^%[(=*)%[", at + #dashes)
  if level then return dashes == "" and "string" or "comment", select(2, text:find("]" .. level .. "]", at, true)) end
  if dashes ~= "" then return "comment", (text:find("\n", at, true)) end
  local quote = text:match("^[\"']", at)
  while quote do
    at = text:find("[\\" .. quote .. "]", at + 1)
    if not at or text:sub(at, at) == quote then return "string", at end
    at = at + 1
  end
  for _, pattern in ipairs(PATTERNS) do
    local _, last = text:find(pattern[2], at)
    if last then return pattern[1], last end
  end
  error "the last pattern matches anything"
end

---@param text string
---@return repl.Token[] tokens A comment is among them only if the text ends in it.
function syntax.tokens(text)
  local tokens, first = {}, text:find "%S"
  while first do
    local kind, last = scan(text, first)
    local token = { kind = kind, text = text:sub(first, last), first = first, last = last or #text, is_open = not last }
    if syntax.KEYWORDS[token.text] then token.kind = "keyword" end
    if kind ~= "comment" or token.is_open then tokens[#tokens + 1] = token end
    first = text:find("%S", token.last + 1)
  end
  return tokens
end

---Keeps a stack of the positions of the brackets and blocks that are open.
---@param open integer[]
---@param tokens repl.Token[]
---@param position integer Of the next token.
function syntax.nest(open, tokens, position)
  local text, innermost = tokens[position].text, tokens[open[#open]]
  if CLOSERS[text] or text == "do" and innermost and (innermost.text == "for" or innermost.text == "while") then
    table.remove(open)
  end
  if OPENERS[text] then open[#open + 1] = position end
end

local function is_word(token) return token.kind == "name" or token.kind == "number" or token.kind == "label" end

---Outside all brackets and blocks, two operands in a row can only belong to two statements.
---@param text string
---@return repl.Token[][] statements Those at the top level, without their semicolons.
function syntax.statements(text)
  local tokens, statements, open, previous = syntax.tokens(text), {}, {}, nil
  for position, token in ipairs(tokens) do
    if #open == 0 and token.text == ";" then
      previous = nil
    elseif token.kind ~= "comment" then
      local has_ended = previous and (is_word(previous) or previous.kind == "string" or ENDERS[previous.text])
      if not previous or #open == 0 and has_ended and (is_word(token) or STARTERS[token.text]) then
        statements[#statements + 1] = {}
      end
      table.insert(statements[#statements], token)
      syntax.nest(open, tokens, position)
      previous = token
    end
  end
  return statements
end

---@param statement repl.Token[] A valid `local` statement.
---@return string[]
function syntax.declared_names(statement)
  if statement[2].text == "function" then return { statement[3].text } end
  local names = {}
  for i = 2, #statement do
    if statement[i].text == "=" then break end
    if statement[i - 1].text == "," or i == 2 then names[#names + 1] = statement[i].text end
  end
  return names
end

return syntax
