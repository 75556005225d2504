-- Translates the regular expressions of a tokenizer.json, which are Oniguruma's, into PCRE2's.
--
-- The two share most of their syntax. Classes such as \s and \p{L} are spelled out, so that they hold the same
-- characters; what PCRE2 would read in another way is rewritten, or refused.
local fields = require "mx.text.fields"
local versions = require "mx.text.unicode_versions"

local oniguruma = {}

---@param ranges string Such as "41-5A 5F".
---@return string members Of a class, in either syntax.
function oniguruma.members(ranges) return (ranges:gsub("%x+", "\\x{%0}"):gsub("%s", "")) end

local function is_category(name) return name:find "^[CLMNPSZ][a-z]?$" end

local function property(name)
  local newer = {}
  for other, ranges in pairs(versions.newer) do
    if other == name or is_category(other) and other:sub(1, 1) == name then newer[#newer + 1] = ranges end
  end
  -- A bare script's name would also match what other scripts share with it.
  return ("\\p{%s%s}%s"):format(is_category(name) and "" or "sc:", name, oniguruma.members(table.concat(newer, " ")))
end

local function word_members()
  local circled_letters = oniguruma.members "24B6-24E9 1F130-1F149 1F150-1F169 1F170-1F189"
  return property "L" .. property "M" .. property "Nd" .. property "Nl" .. property "Pc" .. circled_letters
end

local LATIN_1_NUMBERS = oniguruma.members "B2-B3 B9 BC-BE" -- Which \w takes in only outside brackets.

---@type table<string, fun(is_in_class: boolean): string>
local SHORTHANDS = {
  s = function() return "\\t-\\r\\x{85}\\p{Z}" end,
  d = function() return property "Nd" end,
  h = function() return "0-9A-Fa-f" end,
  w = function(is_in_class) return word_members() .. (is_in_class and "" or LATIN_1_NUMBERS) end,
}

local function refuse(source, at, length)
  fields.refuse("'%s' is not supported in the pattern '%s'", source:sub(at, at + length - 1), source:sub(1, 200))
end

---Reads an escape that stands for a set of characters, if one starts at `at`.
---@return string? members
---@return boolean? is_negated
---@return integer? after
local function read_set(source, at, is_in_class)
  local letter, caret, name, after = source:match("^\\([pP]){(%^?)([%w_]+)}()", at)
  if letter then return property(name), (letter == "P") ~= (caret == "^"), after end
  letter = source:match("^\\([sdhwSDHW])", at)
  if letter then return SHORTHANDS[letter:lower()](is_in_class), letter ~= letter:lower(), at + 2 end
end

---Reads one character, which may be escaped.
---@return string translation
---@return integer after
local function read_character(source, at)
  if source:sub(at, at) ~= "\\" then return source:match("^(.[\128-\191]*)()", at) end
  for _, form in ipairs { "^\\u(%x%x%x%x)()", "^\\x{(%x+)}()", "^\\x([0-7]%x)()" } do
    local digits, after = source:match(form, at)
    if digits then return ("\\x{%s}"):format(digits), after end
  end
  local escaped, after = source:match("^\\(.[\128-\191]*)()", at)
  if escaped == "v" then return "\\x{B}", after end
  if not escaped or escaped:find "^[0-9A-Za-z]" and not escaped:find "[aefnrt]" then refuse(source, at, 2) end
  return "\\" .. escaped, after
end

---PCRE2 has neither classes within classes, nor a negated set as one member, so those become alternatives.
local function read_class(source, at)
  local is_negated = source:sub(at + 1, at + 1) == "^"
  local members, others, depth = {}, {}, 1
  at = at + (is_negated and 2 or 1)
  while depth > 0 do
    local two = source:sub(at, at + 1)
    local set, is_complement, after = read_set(source, at, true)
    if two == "" then fields.refuse("the pattern '%s' lacks a ']'", source:sub(1, 200)) end
    if two == "&&" or two == "[:" or two == "[^" or two:find "^%]" and #members + #others == 0 then
      refuse(source, at, 2)
    elseif set then
      table.insert(is_complement and others or members, is_complement and ("[^%s]"):format(set) or set)
    elseif two:find "^[][]" then
      depth, after = depth + (two:find "^%[" and 1 or -1), at + 1
    else
      local first, last
      first, after = read_character(source, at)
      if source:find("^%-[^][]", after) and not read_set(source, after + 1, true) then
        last, after = read_character(source, after + 1)
      end
      members[#members + 1] = first:gsub("^%p$", "\\%0") .. (last and "-" .. last:gsub("^%p$", "\\%0") or "")
    end
    at = after
  end
  if #others == 0 then return ("[%s%s]"):format(is_negated and "^" or "", table.concat(members)), at end
  if #members > 0 then others[#others + 1] = ("[%s]"):format(table.concat(members)) end
  return (is_negated and "(?:(?!%s)(?s:.))" or "(?:%s)"):format(table.concat(others, "|")), at
end

local function read_group(source, at)
  for _, form in ipairs { "^%(%?[:=!>]", "^%(%?<[=!]", "^%(%?%-?i:", at == 1 and "^%(%?i%)" or nil } do
    local opening = source:match(form, at)
    if opening then return opening, at + #opening end
  end
  if source:find("^%([?*]", at) then refuse(source, at, 3) end
  return "(", at + 1
end

local function read_count(source, at)
  local least, comma, most, after = source:match("^{(%d*)(,?)(%d*)}()", at)
  if not least or least .. most == "" then return "\\{", at + 1 end
  -- After a count, these repeat it for Oniguruma, but would make it possessive or lazy for PCRE2.
  if source:find(comma == "" and "^[+?]" or "^%+", after) then refuse(source, at, after - at + 1) end
  return ("{%s%s%s}"):format(least == "" and "0" or least, comma, most), after
end

local function read_escape(source, at)
  local set, is_negated, after = read_set(source, at, false)
  if set then return ("[%s%s]"):format(is_negated and "^" or "", set), after end
  if source:find("^\\[AzZ]", at) then return source:sub(at, at + 1), at + 2 end
  if not source:find("^\\[bB]", at) then return read_character(source, at) end
  local boundary = source:find("^\\b", at) and "(?:(?<=W)(?!W)|(?<!W)(?=W))" or "(?:(?<=W)(?=W)|(?<!W)(?!W))"
  return boundary:gsub("W", ("[%s]"):format(SHORTHANDS.w(false))), at + 2
end

local READERS = { ["["] = read_class, ["("] = read_group, ["{"] = read_count, ["\\"] = read_escape }

---@param source string
---@return string translation
function oniguruma.translate(source)
  local parts, at = {}, 1
  while at <= #source do parts[#parts + 1], at = (READERS[source:sub(at, at)] or read_character)(source, at) end
  return table.concat(parts)
end

return oniguruma
