-- Reads the values of flags that hold more than one number.
local errors = require "mx.internal.errors"
local mx = require "mx"

local words = {}

---Ends the tool for a mistake on its command line.
---@param format string
---@param ... any
---@return any never
function words.refuse(format, ...) error { mistake = format:format(...) } end

---@param flag string
---@param text string Such as "0.485,0.456,0.406" or "1/255".
---@return number[]
function words.numbers(flag, text)
  local numbers = {}
  for item in (text .. ","):gmatch "(.-)," do
    local above, below = tonumber(item:match "[^/]*"), tonumber(item:match "/(.*)" or 1)
    if not (above and below and below ~= 0) then
      words.refuse("%s expects numbers such as 0.5,0.5,0.5 or 1/255, got %s", flag, errors.show(text))
    end
    numbers[#numbers + 1] = above / below
  end
  return numbers
end

---@param flag string
---@param text string Such as "1,3,224,224" or "640x480".
---@param may_be_free? boolean Lets -1 pass.
---@return integer[]
function words.lengths(flag, text, may_be_free)
  local lengths = {}
  for item in (text:gsub("^[({%[](.*)[)}%]]$", "%1") .. ","):gmatch "(.-)[,x]" do
    local length = math.tointeger(tonumber(item))
    if not length or length < 1 and not (may_be_free and length == -1) then
      words.refuse("%s expects positive integers%s, got %s", flag, may_be_free and " or -1" or "", errors.show(text))
    end
    lengths[#lengths + 1] = length
  end
  return lengths
end

---@param path string
---@return string extension In lower case, with its dot; or "".
function words.extension(path) return (path:match "%.[^./]*$" or ""):lower() end

local IS_CSV = { [".csv"] = true, [".tsv"] = true, [".txt"] = true }
local IS_ARRAY_FORMAT = {
  [".params"] = true, [".nd"] = true, [".safetensors"] = true, [".npy"] = true, [".npz"] = true, [".gguf"] = true,
}

---@param path string
---@return boolean?
function words.is_csv(path) return IS_CSV[words.extension((path:gsub("%.gz$", "")))] end

---Refuses, before any work is done, a name that would get a format other than the one that it suggests, or that
---cannot be written.
---@param path string
---@param others? string What else the tool could have written.
function words.check_array_format(path, others)
  if not IS_ARRAY_FORMAT[words.extension(path)] then
    words.refuse("expected an output that ends in %s.params, .safetensors, .gguf, .npy or .npz, got %s", others or "",
      errors.show(path))
  end
  mx.io.check_writable(path)
end

---@param output string
---@param inputs string[]
function words.check_not_input(output, inputs)
  for _, input in ipairs(inputs) do
    if mx.io.same_file(output, input) then words.refuse("the output would replace the input '%s'", input) end
  end
end

return words
