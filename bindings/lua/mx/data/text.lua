-- Data sets over text files.
local Strings = require "mx.data.strings"
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local datasets = require "mx.data.dataset"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local numbers = require "mx.data.numbers"
local paths = require "mx.data.paths"
local text = require "mx.io.text"

local FILENAME, INT32, CHUNK_BYTES = { "filename", arguments.string }, { dtype = "int32" }, 1 << 16

---Each sample is a line, as a string without its ending.
---@class mx.TextLineDataset: mx.Dataset
---@overload fun(filename: string, options?: {skip_empty?: boolean, encoding?: string}): mx.TextLineDataset
local TextLineDataset = datasets.BuiltIn:extend "TextLineDataset"

function TextLineDataset:init(...)
  arguments.assign(self, { FILENAME, { "skip_empty", arguments.boolean, true }, text.ENCODING }, ...)
  local lines = {}
  for line in text.read(paths.expand(self.filename), self.encoding):gsub("[^\n]$", "%0\n"):gmatch "([^\n]*)\n" do
    if not self.skip_empty or line:find "%S" then lines[#lines + 1] = line end
  end
  self._lines = Strings(lines)
end

function TextLineDataset:__len() return #self._lines end

function TextLineDataset:get(i)
  self:_check_index(i)
  return self._lines:get(i)
end

---For language models: a sample is `seq_len` int32 tokens, and the same moved on by one. Tokens are characters, unless
---`tokenizer` turns the whole text into a list or an array of ids.
---@class mx.TextDataset: mx.ArrayDataset
---@field vocabulary string[]|false The characters: id 0 is `vocabulary[1]`. By default those of the text, in order.
---@field tokens mx.NDArray The whole text.
---@overload fun(filename: string, seq_len: integer, options?: table): mx.TextDataset
local TextDataset = datasets.ArrayDataset:extend "TextDataset"

local SIGNATURE = {
  FILENAME,
  { "seq_len", arguments.count },
  { "tokenizer", arguments.callable, false },
  { "vocabulary", arguments.list_of(arguments.kind("a character", function(x)
    return type(x) == "string" and utf8.len(x) == 1
  end)), false },
  text.ENCODING,
}

local function characters_of(contents)
  local seen, characters = {}, {}
  for _, code in utf8.codes(contents) do seen[code] = true end
  for code in pairs(seen) do characters[#characters + 1] = code end
  table.sort(characters)
  for i, code in ipairs(characters) do characters[i] = utf8.char(code) end
  return characters
end

function TextDataset:init(...)
  arguments.assign(self, SIGNATURE, ...)
  local contents = text.read(paths.expand(self.filename), self.encoding)
  if not self.tokenizer then
    if not utf8.len(contents) then errors.raise("%s: expected text in UTF-8 in '%s'", self.__name, self.filename) end
    self.vocabulary, self._ids = self.vocabulary or characters_of(contents), {}
    for i, character in ipairs(self.vocabulary) do self._ids[utf8.codepoint(character)] = i - 1 end
    local advice = "vocabulary = first.vocabulary"
    self._coding = { levels = { { what = "the vocabulary", texts = self.vocabulary, advice = advice } } }
  end
  self.tokens = self:encode(contents)
  local shape = { (#self.tokens - 1) // self.seq_len, self.seq_len }
  if shape[1] < 1 then
    local message = "%s: expected more than %d tokens in '%s', got %d"
    errors.raise(message, self.__name, self.seq_len, self.filename, #self.tokens)
  end
  datasets.ArrayDataset.init(self, core.view(self.tokens, 0, shape), core.view(self.tokens, 1, shape))
end

---@param contents string
---@return mx.NDArray ids
function TextDataset:encode(contents)
  if self.tokenizer then
    local tokens = self.tokenizer(contents)
    local convert = core.is_array(tokens) and numbers.convert or numbers.array
    return convert(self.__name, tokens, "int32"):reshape { -1 }
  end
  local length = utf8.len(contents) or errors.raise("encode: expected text in UTF-8")
  local ids, done, first = nd.zeros({ length }, INT32), 0, 1
  while first <= #contents do -- In chunks, as a Lua list takes 16 bytes an item.
    local after = utf8.offset(contents, 0, math.min(first + CHUNK_BYTES, #contents + 1))
    local chunk = { utf8.codepoint(contents, first, after - 1) }
    for i, code in ipairs(chunk) do
      chunk[i] = self._ids[code] or errors.raise("%s: '%s' is not in the vocabulary", self.__name, utf8.char(code))
    end
    nd.array(chunk, INT32):copyto(core.view(ids, done, { #chunk }))
    done, first = done + #chunk, after
  end
  return ids
end

---The characters with these ids.
---@param ids mx.NDArray|integer[]
---@return string
function TextDataset:decode(ids)
  local characters, vocabulary = {}, self.vocabulary or errors.raise("decode: only the tokenizer knows its tokens")
  for i, id in ipairs(core.is_array(ids) and ids:reshape { -1 }:totable() or ids) do
    characters[i] = vocabulary[id + 1] or errors.raise("decode: expected an id below %d, got %s", #vocabulary, id)
  end
  return table.concat(characters)
end

return { TextDataset = TextDataset, TextLineDataset = TextLineDataset }
