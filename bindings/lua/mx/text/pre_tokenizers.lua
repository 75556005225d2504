-- The pre-tokenizers of a tokenizer.json, which cut a text into the words that no token reaches across.
local arguments = require "mx.internal.arguments"
local fields = require "mx.text.fields"
local oniguruma = require "mx.text.oniguruma"
local pattern = require "mx.text.pattern"
local spelling = require "mx.text.spelling"
local versions = require "mx.text.unicode_versions"

---Where a piece starts: at the very start of the text, later, or just after a byte that is not UTF-8.
---@alias mx.text.Place "first"|"later"|"continued"

---Appends the words of a piece, none of them empty. It gives true if it left out the piece's start.
---@alias mx.text.Splitter fun(piece: string, place: mx.text.Place, words: string[]): boolean?

local BEHAVIOR = arguments.one_of("Isolated", "Removed", "Contiguous", "MergedWithPrevious", "MergedWithNext")
local GPT2_WORD = [['s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+]]

local pre_tokenizers = {}

---@return mx.text.Splitter
local function splitting(delimiter, behavior, is_inverted)
  return function(piece, place, words)
    delimiter:split(piece, behavior, is_inverted or false, words)
    return place == "first" and not (words[1] and piece:sub(1, #words[1]) == words[1])
  end
end

---@type table<string, fun(step: table): mx.text.Splitter>
local SPLITTERS = {}

function SPLITTERS.WhitespaceSplit() return splitting(pattern.regex [[\s+]], "Removed") end

function SPLITTERS.Whitespace()
  return splitting(pattern.regex [[[\w\u200C\u200D]+|[^\w\u200C\u200D\s]+]], "Removed", true)
end

function SPLITTERS.BertPreTokenizer()
  local class, members = versions.classes.punctuation, oniguruma.members
  local word = ("(?:[^\\s%s%s]+|[%s])++"):format(class.categories, members(class.with), members(class.without))
  return splitting(pattern.regex(word .. "|\\S"), "Removed", true)
end

function SPLITTERS.Punctuation(step)
  return splitting(pattern.class "punctuation", fields.get(step, "behavior", BEHAVIOR, "Isolated"))
end

function SPLITTERS.Digits(step)
  return splitting(pattern.class "numeric", fields.flag(step, "individual_digits") and "Isolated" or "Contiguous")
end

function SPLITTERS.CharDelimiterSplit(step)
  return splitting(pattern.literal(fields.get(step, "delimiter", fields.CHARACTER)), "Removed")
end

function SPLITTERS.FixedLength(step)
  local length = fields.get(step, "length", arguments.between(1, 65535), 5)
  return splitting(pattern.regex(("[\\x{0}-\\x{10FFFF}]{1,%d}"):format(length)), "Isolated")
end

function SPLITTERS.Split(step)
  return splitting(pattern.of(step), fields.get(step, "behavior", BEHAVIOR), fields.flag(step, "invert"))
end

function SPLITTERS.ByteLevel(step)
  local adds_space = fields.flag(step, "add_prefix_space")
  local word = fields.flag(step, "use_regex", true) and pattern.regex(GPT2_WORD)
  return function(piece, place, words)
    if adds_space and place ~= "continued" and not piece:find "^ " then piece = " " .. piece end
    local first = #words + 1
    if word then word:split(piece, "Isolated", false, words) else words[first] = piece end
    for i = first, #words do words[i] = spelling.of(words[i]) end
  end
end

---Reads a Metaspace pre-tokenizer or decoder.
---@param step table
---@return string mark What stands for a space.
---@return "always"|"first"|"never" scheme Which pieces get one in front.
function pre_tokenizers.read_metaspace(step)
  local scheme = fields.get(step, "prepend_scheme", arguments.one_of("always", "first", "never"), "always")
  if not fields.flag(step, "add_prefix_space", true) then scheme = "never" end
  return fields.get(step, "replacement", fields.CHARACTER), scheme
end

function SPLITTERS.Metaspace(step)
  local mark, scheme = pre_tokenizers.read_metaspace(step)
  local marks, delimiter = { [" "] = mark }, fields.flag(step, "split", true) and pattern.literal(mark)
  return function(piece, place, words)
    piece = piece:gsub(" ", marks)
    local is_due = scheme == "always" and place ~= "continued" or scheme == "first" and place == "first"
    if is_due and piece:sub(1, #mark) ~= mark then piece = mark .. piece end
    if delimiter then delimiter:split(piece, "MergedWithNext", false, words) else words[#words + 1] = piece end
  end
end

---@param file table
---@return fun(text: string, place: mx.text.Place): string[] split
function pre_tokenizers.read(file)
  local splitters = fields.build(file, "pre_tokenizer", SPLITTERS)
  return function(text, place)
    local pieces = { text }
    for _, split in ipairs(splitters) do
      local words, size = {}, 0
      for i, piece in ipairs(pieces) do
        if split(piece, i == 1 and place or "later", words) then place = "later" end
      end
      for i = 1, #words do size = size + #words[i] end
      fields.check_growth("pre_tokenizer", #text, size)
      pieces = words
    end
    return pieces
  end
end

return pre_tokenizers
