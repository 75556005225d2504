-- The normalizers of a tokenizer.json, which rewrite a text before it is cut into words.
local arguments = require "mx.internal.arguments"
local characters = require "mx.text.characters"
local core = require "mx.core"
local fields = require "mx.text.fields"
local oniguruma = require "mx.text.oniguruma"
local pattern = require "mx.text.pattern"
local spelling = require "mx.text.spelling"
local versions = require "mx.text.unicode_versions"

---`is_continued` says that the text goes on from a byte that is not UTF-8, and so gets no prefix.
---@alias mx.text.Normalizer fun(text: string, is_continued?: boolean): string

---@param steps mx.text.Normalizer[]
---@return mx.text.Normalizer
local function chain(steps)
  return function(text, is_continued)
    local size = #text
    for _, step in ipairs(steps) do
      text = step(text, is_continued)
      fields.check_growth("normalizer", size, #text)
    end
    return text
  end
end

local function replacing(wanted, replacement)
  return function(text) return wanted:replace(text, replacement) end
end

local function any_of(ranges) return pattern.regex(("[%s]"):format(oniguruma.members(ranges))) end

---Makes a step that leaves ASCII as it is, when it is first needed: its tables take a while to compile.
local function beyond_ascii(make)
  local step
  return function(text)
    if characters.is_ascii(text) then return text end
    step = step or make()
    return step(text)
  end
end

local function normal_form(is_compatible, is_composed)
  return beyond_ascii(function()
    local runs = pattern.regex(("[^%s]+"):format(oniguruma.members(versions.unnormalized)))
    return replacing(runs, function(run) return core.normalize_unicode(run, is_compatible, is_composed) end)
  end)
end

local lowercase_newer = beyond_ascii(function()
  local smalls = {}
  for capital, small in versions.capitals:gmatch "(%x+):(%x+)" do
    smalls[utf8.char(tonumber(capital, 16))] = utf8.char(tonumber(small, 16))
  end
  return replacing(any_of((versions.capitals:gsub(":%x+", ""))), function(capital) return smalls[capital] end)
end)

local function lowercase(text) return lowercase_newer(core.lowercase(text)) end

local function removing(class)
  return beyond_ascii(function() return replacing(pattern.class(class), "") end)
end

---@type table<string, fun(step: table): mx.text.Normalizer>
local NORMALIZERS = {}

function NORMALIZERS.NFC() return normal_form(false, true) end

function NORMALIZERS.NFD() return normal_form(false, false) end

function NORMALIZERS.NFKC() return normal_form(true, true) end

function NORMALIZERS.NFKD() return normal_form(true, false) end

function NORMALIZERS.Lowercase() return lowercase end

function NORMALIZERS.StripAccents() return removing "mark" end

function NORMALIZERS.ByteLevel() return spelling.of end

function NORMALIZERS.Replace(step) return replacing(pattern.of(step), fields.get(step, "content", fields.TEXT)) end

function NORMALIZERS.Prepend(step)
  local prefix = fields.get(step, "prepend", fields.TEXT)
  return function(text, is_continued) return (text == "" or is_continued) and text or prefix .. text end
end

function NORMALIZERS.Strip(step)
  local left, right = fields.flag(step, "strip_left"), fields.flag(step, "strip_right")
  return function(text)
    if left then text = text:sub(characters.skip_blanks(text, 1)) end
    return right and characters.trim_end(text) or text
  end
end

function NORMALIZERS.Nmt()
  local controls, blanks = "1-8 B E-1F 7F 8F 9F", "9 A C D 1680 200B-200F 2028 2029 2581 FEFF FFFD"
  return chain { replacing(any_of(controls), ""), replacing(any_of(blanks), " ") }
end

function NORMALIZERS.Precompiled(step)
  local charsmap = core.decode_base64(fields.get(step, "precompiled_charsmap", fields.TEXT))
  if not charsmap then fields.refuse "expected Base64 as 'precompiled_charsmap'" end
  core.apply_charsmap("", charsmap) -- Which refuses one that is cut short.
  return function(text) return core.apply_charsmap(text, charsmap) end
end

local IDEOGRAPHS = "3400-4DBF 4E00-9FFF F900-FAFF 20000-2A6DF 2A700-2B81F 2B920-2CEAF 2F800-2FA1F"

function NORMALIZERS.BertNormalizer(step)
  local steps, is_lowercase = {}, fields.flag(step, "lowercase", true)
  if fields.flag(step, "clean_text", true) then
    steps = { replacing(pattern.class "control", ""), replacing(pattern.regex [[\s(?<! )]], " ") }
  end
  if fields.flag(step, "handle_chinese_chars", true) then
    steps[#steps + 1] = replacing(any_of(IDEOGRAPHS), function(ideograph) return " " .. ideograph .. " " end)
  end
  if fields.get(step, "strip_accents", arguments.boolean, is_lowercase) then
    steps[#steps + 1] = chain { normal_form(false, false), removing "accent" }
  end
  steps[#steps + 1] = is_lowercase and lowercase or nil
  return chain(steps)
end

local normalizers = { lowercase = lowercase }

---@param file table
---@return mx.text.Normalizer
function normalizers.read(file) return chain(fields.build(file, "normalizer", NORMALIZERS)) end

return normalizers
