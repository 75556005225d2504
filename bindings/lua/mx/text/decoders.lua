-- The decoders of a tokenizer.json, which turn the spellings of tokens back into text.
local arguments = require "mx.internal.arguments"
local fields = require "mx.text.fields"
local pattern = require "mx.text.pattern"
local pre_tokenizers = require "mx.text.pre_tokenizers"
local spelling = require "mx.text.spelling"

---@class mx.text.Decoding
---@field added table<string, integer> The added tokens.
---@field keeps_bytes? boolean Whether byte tokens that make no character stay bytes, as a stream needs them.

---It may reuse the list that it is given.
---@alias mx.text.Decoder fun(tokens: string[], decoding: mx.text.Decoding): string[]

---@param change fun(token: string, position: integer, count: integer): string
---@return mx.text.Decoder
local function each(change)
  return function(tokens)
    for i, token in ipairs(tokens) do tokens[i] = change(token, i, #tokens) end
    return tokens
  end
end

local CLEANUPS = {
  { " %.", "." }, { " %?", "?" }, { " !", "!" }, { " ,", "," }, { " ' ", "'" }, { " n't", "n't" }, { " 'm", "'m" },
  { " do not", " don't" }, { " 's", "'s" }, { " 've", "'ve" }, { " 're", "'re" },
}

local function clean_up(token)
  if not token:find "[.?!,']" and not token:find("do not", 1, true) then return token end
  for _, cleanup in ipairs(CLEANUPS) do token = token:gsub(cleanup[1], cleanup[2]) end
  return token
end

---A regular expression cannot search part of a character.
local function replace(wanted, token, replacement)
  return utf8.len(token) and wanted:replace(token, replacement) or token
end

---@type table<string, fun(step: table): mx.text.Decoder>
local DECODERS = {}

function DECODERS.Fuse()
  return function(tokens) return { table.concat(tokens) } end
end

function DECODERS.ByteLevel()
  return function(tokens, decoding)
    local known = {}
    for i, token in ipairs(tokens) do
      local bytes = known[token] or spelling.to_bytes(token) or token
      if decoding.added[token] and not utf8.len(bytes) then bytes = token end -- Its "é" is itself, and no byte.
      tokens[i], known[token] = bytes, bytes
    end
    return { table.concat(tokens) }
  end
end

function DECODERS.ByteFallback()
  return function(tokens, decoding)
    local texts, bytes = {}, {}
    for i = 1, #tokens + 1 do
      local digits = tokens[i] and tokens[i]:match "^<0x(%x%x)>$"
      if digits then
        bytes[#bytes + 1] = string.char(tonumber(digits, 16))
      elseif #bytes > 0 then
        local run = table.concat(bytes)
        texts[#texts + 1], bytes = (decoding.keeps_bytes or utf8.len(run)) and run or ("\u{FFFD}"):rep(#run), {}
      end
      if not digits then texts[#texts + 1] = tokens[i] end
    end
    return texts
  end
end

function DECODERS.Replace(step)
  local wanted, content = pattern.of(step), fields.get(step, "content", fields.TEXT)
  return each(function(token) return replace(wanted, token, content) end)
end

function DECODERS.Metaspace(step)
  local mark, scheme = pre_tokenizers.read_metaspace(step)
  local marks, at_start = pattern.literal(mark), scheme == "never" and " " or ""
  return each(function(token, position) return marks:replace(token, position == 1 and at_start or " ") end)
end

function DECODERS.WordPiece(step)
  local prefix, cleans_up = fields.get(step, "prefix", fields.TEXT, "##"), fields.flag(step, "cleanup", true)
  return each(function(token, position)
    if position > 1 then token = token:sub(1, #prefix) == prefix and token:sub(#prefix + 1) or " " .. token end
    return cleans_up and clean_up(token) or token
  end)
end

function DECODERS.BPEDecoder(step)
  local suffix = pattern.literal(fields.get(step, "suffix", fields.TEXT, "</w>"))
  return each(function(token, position, count) return replace(suffix, token, position == count and "" or " ") end)
end

function DECODERS.Strip(step)
  local content = fields.get(step, "content", fields.CHARACTER)
  local start, stop = fields.get(step, "start", arguments.size), fields.get(step, "stop", arguments.size)
  return each(function(token)
    local size, before, after = #content, 0, 0
    while before < start and token:sub(before * size + 1, (before + 1) * size) == content do before = before + 1 end
    while after < stop and token:sub(-(after + 1) * size, -after * size - 1) == content do after = after + 1 end
    return token:sub(before * size + 1, #token - after * size)
  end)
end

function DECODERS.CTC(step)
  local blank = pattern.literal(fields.get(step, "pad_token", fields.TEXT, "<pad>"))
  local delimiter = pattern.literal(fields.get(step, "word_delimiter_token", fields.TEXT, "|"))
  local cleans_up = fields.flag(step, "cleanup", true)
  return function(tokens)
    local texts = {}
    for i, token in ipairs(tokens) do
      local text = token ~= tokens[i - 1] and replace(blank, token, "") or ""
      if text ~= "" then texts[#texts + 1] = cleans_up and replace(delimiter, clean_up(text), " ") or text end
    end
    return texts
  end
end

local function size_of(tokens)
  local size = 0
  for i = 1, #tokens do size = size + #tokens[i] end
  return size
end

---@param file table
---@param is_byte_level boolean Such tokens decode as bytes, even where the file names no decoder.
---@return fun(tokens: string[], decoding: mx.text.Decoding): string decode
return function(file, is_byte_level)
  local steps, separator = fields.build(file, "decoder", DECODERS), ""
  if not fields.get(file, "decoder", fields.TABLE, false) then
    steps[1], separator = is_byte_level and DECODERS.ByteLevel {} or nil, " "
  end
  return function(tokens, decoding)
    local size = size_of(tokens) + #tokens
    for _, step in ipairs(steps) do
      tokens = step(tokens, decoding)
      fields.check_growth("decoder", size, size_of(tokens))
    end
    return table.concat(tokens, separator)
  end
end
