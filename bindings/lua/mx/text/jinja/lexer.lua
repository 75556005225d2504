-- Cuts a Jinja template into tokens, with white space treated as transformers sets it: a block or comment takes the
-- indentation before it and the newline after it.
local characters = require "mx.text.characters"
local errors = require "mx.internal.errors"

---@class mx.jinja.Token
---@field kind "text"|"symbol"|"name"|"literal"|"end"
---@field value any

---The tokens of a template, and how far they have been read.
---@class mx.jinja.Lexer
---@field tokens mx.jinja.Token[]
---@field at integer
---@field depth integer Of what is being read.
local Lexer = {}
Lexer.__index = Lexer

local MOST_BYTES, MOST_NESTING = 1 << 20, 100
local CLOSERS = { ["{"] = "}}", ["%"] = "%}", ["#"] = "#}" }
local ESCAPES = { n = "\n", t = "\t", r = "\r", ["\\"] = "\\", ["'"] = "'", ['"'] = '"', ["\n"] = "" }
local NESTING = { ["("] = 1, ["["] = 1, ["{"] = 1, [")"] = -1, ["]"] = -1, ["}"] = -1 }

---@param problem string
---@param ... any
---@return any never
function Lexer.refuse(problem, ...) return errors.raise("chat: the template " .. problem, ...) end

local function read_escape(source, at)
  local letter = source:sub(at + 1, at + 1)
  local digits = source:match("^\\u(%x%x%x%x)", at) or source:match("^\\x(%x%x)", at)
  if digits then return utf8.char(tonumber(digits, 16)), at + 2 + #digits end
  if letter:find "[0-7abfvNUux]" then Lexer.refuse("has the escape '\\%s', which is not supported", letter) end
  return ESCAPES[letter] or ("\\" .. letter), at + 2
end

local function read_string(source, at)
  local quote, parts = source:sub(at, at), {}
  at = at + 1
  while true do
    local stop = source:find("[\\" .. quote .. "]", at) or Lexer.refuse "has a string with no end"
    parts[#parts + 1] = source:sub(at, stop - 1)
    if source:sub(stop, stop) == quote then return table.concat(parts), stop + 1 end
    parts[#parts + 1], at = read_escape(source, stop)
  end
end

---@return string kind
---@return any value
---@return integer after
local function read_token(source, at)
  if source:find("^['\"]", at) then return "literal", read_string(source, at) end
  local number = source:match("^%d+%.%d+", at) or source:match("^%d+", at)
  if number then return "literal", tonumber(number), at + #number end
  local name = source:match("^[A-Za-z_][A-Za-z0-9_]*", at)
  if name then return "name", name, at + #name end
  local symbol = source:match("^[=!<>]=", at) or source:match("^//", at) or source:match("^%p", at)
      or Lexer.refuse("has %s inside a tag", at > #source and "its end" or errors.show(characters.starting(source, at)))
  return "symbol", symbol, at + #symbol
end

---@return string sign The "-" or "+" before the closer, or "".
---@return integer after
local function read_tag(source, at, closer, tokens)
  local depth = 0
  while true do
    at = source:match("^%s*()", at)
    local sign = source:match("^[-+]?", at)
    if depth == 0 and source:sub(at + #sign, at + #sign + 1) == closer then
      tokens[#tokens + 1] = { kind = "symbol", value = closer }
      return sign, at + #sign + 2
    end
    local kind, value, after = read_token(source, at)
    tokens[#tokens + 1], at = { kind = kind, value = value }, after
    depth = depth + (kind == "symbol" and NESTING[value] or 0)
  end
end

local function read_comment(source, at)
  local stop = source:find("#}", at, true) or Lexer.refuse "has a comment with no end"
  return stop > at and source:match("^[-+]?", stop - 1) or "", stop + 2
end

local function without_indentation(text, starts_line)
  local line = text:match "^.*\n()" or starts_line and 1
  return line and characters.skip_blanks(text, line) > #text and text:sub(1, line - 1) or text
end

---@param source string
---@return mx.jinja.Lexer
function Lexer.new(source)
  if #source > MOST_BYTES or not utf8.len(source) then Lexer.refuse("is not UTF-8 of at most %d bytes", MOST_BYTES) end
  source = source:gsub("\r\n?", "\n"):gsub("\n$", "")
  local tokens, at = {}, 1
  while at <= #source do
    local start, _, opener, sign = source:find("{([{%%#])([-+]?)", at)
    local text = source:sub(at, start and start - 1)
    if sign == "-" then text = characters.trim_end(text) end
    if sign == "" and opener ~= "{" then text = without_indentation(text, at == 1 or source:byte(at - 1) == 10) end
    if text ~= "" then tokens[#tokens + 1] = { kind = "text", value = text } end
    if not start then break end
    if opener ~= "#" then tokens[#tokens + 1] = { kind = "symbol", value = "{" .. opener } end
    sign, at = (opener == "#" and read_comment or read_tag)(source, start + 2 + #sign, CLOSERS[opener], tokens)
    if sign == "-" then at = characters.skip_blanks(source, at) end
    if sign == "" and opener ~= "{" then at = source:match("^\n?()", at) end
  end
  return setmetatable({ tokens = tokens, at = 1, depth = 0 }, Lexer)
end

---@param ahead? integer
---@return mx.jinja.Token
function Lexer:peek(ahead) return self.tokens[self.at + (ahead or 0)] or { kind = "end" } end

---@param word string A symbol or a name.
---@param ahead? integer
---@return boolean
function Lexer:sees(word, ahead)
  local token = self:peek(ahead)
  return token.value == word and (token.kind == "symbol" or token.kind == "name")
end

---Reads the first of some symbols or names that comes next.
---@param ... string
---@return string?
function Lexer:take(...)
  for _, word in ipairs { ... } do
    if self:sees(word) then
      self.at = self.at + 1
      return word
    end
  end
end

---@param kind string
---@return any value Nil if the next token is of another kind.
function Lexer:take_any(kind)
  local token = self:peek()
  if token.kind ~= kind then return nil end
  self.at = self.at + 1
  return token.value
end

---@param what string
---@return any never
function Lexer:expected(what)
  local token = self:peek()
  return Lexer.refuse("has %s where %s should be", token.kind == "end" and "its end" or errors.show(token.value), what)
end

---@param word string
function Lexer:expect(word) return self:take(word) or self:expected(("'%s'"):format(word)) end

---@return string
function Lexer:name() return self:take_any "name" or self:expected "a name" end

---Calls `read` one level deeper.
---@generic T
---@param read fun(lexer: mx.jinja.Lexer): T
---@return T
function Lexer:nested(read)
  self.depth = self.depth + 1
  if self.depth > MOST_NESTING then Lexer.refuse("is nested more than %d deep", MOST_NESTING) end
  local result = read(self)
  self.depth = self.depth - 1
  return result
end

return Lexer
