-- Changes one whole number or word. Most changes of single bytes would only show that JSON has a syntax.
local OPERATORS = require "mx".ops.list()
local EDGES = { 0, 1, 2, 3, 8, 9, -1, -2, -4, 255, 1 << 16, 1 << 24, (1 << 31) - 1, 1 << 31, -(1 << 31), 1 << 32,
  1 << 55, 1 << 62, math.maxinteger, math.mininteger }
local VALUES = { "null", "true", "[]", "{}", '""', "0.5", "1e308", "1e-320", "nan", "-inf", "None", "()", "(0,)" }
local TOKENS = { "%-?%d+", "%-?%d+", '"[%w_:/.]*"', "[%a_][%w_]*", "%b()", "%b[]", "%b{}" }

local function any(list) return list[math.random(#list)] end

local function change_binary(bytes)
  local format = any { "<i4", "<i8", ">i4" }
  local size, at, edge = format:packsize(), math.random(0, #bytes // 2) * 2, any(EDGES)
  if size == 4 then edge = ("i4"):unpack(("i8"):pack(edge)) end
  return bytes:sub(1, at) .. format:pack(edge) .. bytes:sub(at + size + 1)
end

local function change_operators(graph)
  local function perhaps_another() return math.random(4) == 1 and ('"op": "%s"'):format(any(OPERATORS)) end
  return (graph:gsub('"op": "[^n][%w_]*"', perhaps_another))
end

return function(bytes, seed)
  math.randomseed(seed)
  if bytes:find '"op": ' and math.random(3) == 1 then return change_operators(bytes) end
  local pattern, tokens = any(TOKENS), {}
  for first, text in bytes:gmatch("()(" .. pattern .. ")") do tokens[#tokens + 1] = { first = first, text = text } end
  if #tokens == 0 or bytes:find("\0", 1, true) and math.random(2) == 1 then return change_binary(bytes) end
  local token = any(tokens)
  local others = { any(tokens).text, any(tokens).text, any(VALUES), any(EDGES) }
  local new = tonumber(token.text) and math.random(2) == 1 and any(EDGES) or any(others)
  return bytes:sub(1, token.first - 1) .. new .. bytes:sub(token.first + #token.text)
end
