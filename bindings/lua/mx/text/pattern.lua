-- What a tokenizer looks for in a text: a regular expression or a plain string.
local core = require "mx.core"
local fields = require "mx.text.fields"
local oniguruma = require "mx.text.oniguruma"
local versions = require "mx.text.unicode_versions"

local LONGEST_SOURCE = 1 << 14

---@class mx.text.Pattern
---@field bounds fun(text: string): integer[] For each match, how many bytes lie before its start, and before its end.
local Pattern = {}
Pattern.__index = Pattern

local pattern = {}

---@param source string In Oniguruma's syntax.
---@return mx.text.Pattern
function pattern.regex(source)
  if #source > LONGEST_SOURCE then fields.refuse("expected a pattern of at most %d bytes", LONGEST_SOURCE) end
  local compiled, problem = core.pattern(oniguruma.translate(source))
  if not compiled then fields.refuse("cannot compile the pattern '%s': %s", source:sub(1, 200), problem) end
  return setmetatable({ bounds = function(text) return core.pattern_bounds(compiled, text) end }, Pattern)
end

---@param wanted string
---@return mx.text.Pattern
function pattern.literal(wanted)
  if wanted == "" then return pattern.regex "" end
  local function bounds(text)
    local found, first, last = {}, text:find(wanted, 1, true)
    while first do
      table.insert(found, first - 1)
      table.insert(found, last)
      first, last = text:find(wanted, last + 1, true)
    end
    return found
  end
  return setmetatable({ bounds = bounds }, Pattern)
end

---One character of a class that the tokenizers library has tables of its own for.
---@param name "accent"|"control"|"mark"|"numeric"|"punctuation"
---@return mx.text.Pattern
function pattern.class(name)
  local class = versions.classes[name]
  local exceptions = class.without == "" and "" or ("(?<![%s])"):format(oniguruma.members(class.without))
  return pattern.regex(("[%s%s]%s"):format(class.categories, oniguruma.members(class.with), exceptions))
end

---The `pattern` of a step in a tokenizer.json.
---@param step table
---@return mx.text.Pattern
function pattern.of(step)
  local given = fields.get(step, "pattern", fields.TABLE)
  if given.Regex then return pattern.regex(fields.get(given, "Regex", fields.TEXT)) end
  return pattern.literal(fields.get(given, "String", fields.TEXT))
end

---@param text string
---@param replacement string|fun(match: string): string
---@return string
function Pattern:replace(text, replacement)
  local bounds, parts, done = self.bounds(text), {}, 0
  if #bounds == 0 then return text end
  for i = 1, #bounds, 2 do
    local start, finish = bounds[i], bounds[i + 1]
    parts[i] = text:sub(done + 1, start)
    parts[i + 1] = type(replacement) == "string" and replacement or replacement(text:sub(start + 1, finish))
    done = finish
  end
  parts[#parts + 1] = text:sub(done + 1)
  return table.concat(parts)
end

---By behavior: whether a stretch stays with the one before it, given whether each is a delimiter.
---@type table<string, fun(previous: boolean, current: boolean): boolean>
local JOINS = {
  Contiguous = function(previous, current) return previous == current end,
  MergedWithPrevious = function(previous, current) return current and not previous end,
  MergedWithNext = function(previous, current) return previous and not current end,
}

---Cuts a text at its delimiters. No piece is empty.
---@param text string
---@param behavior "Isolated"|"Removed"|"Contiguous"|"MergedWithPrevious"|"MergedWithNext" What becomes of a delimiter.
---@param is_inverted boolean Whether the delimiters are what lies between the matches.
---@param pieces string[] Appended to.
function Pattern:split(text, behavior, is_inverted, pieces)
  local bounds, joins, count = self.bounds(text), JOINS[behavior], #pieces
  local start, done, previous = 0, 0, false -- The piece that is being gathered lies between the first two.
  bounds[#bounds + 1] = #text
  for i = 1, #bounds do
    local finish, is_match = bounds[i], i % 2 == 0
    if is_match or finish > done then
      local current = is_match ~= is_inverted
      if not (joins and joins(previous, current)) then
        if done > start then count, pieces[count + 1] = count + 1, text:sub(start + 1, done) end
        start = current and behavior == "Removed" and finish or done
      end
      done, previous = finish, current
    end
  end
  if done > start then pieces[count + 1] = text:sub(start + 1, done) end
end

return pattern
