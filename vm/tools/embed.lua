-- Gives a vector for each text or image.
local mx = require "mx"
local published = require "vm.tools.support.published"
local words = require "vm.tools.support.words"

local given = published.given
local flags = published.parse([[
Prints an embedding for each INPUT, as a JSON list on a line of its own. MODEL is a folder or a name on huggingface.co.
An INPUT is a text, or for a model of images a JPEG or PNG file. An INPUT of - stands for each line of standard
input.]], {
  operands = "MODEL INPUT...",
  { "lines", false, "each INPUT is a file with an input on each line" },
  { "output", "", "save one array with a row for each input, as .npy, .npz, .safetensors or .params", value = "FILE" },
  { "prompt", "", "put this before each text" },
  { "prompt_name", "", "the same, by the name that the model has for a prompt, such as query" },
})

if given(flags.output) then
  words.check_array_format(flags.output)
  words.check_not_input(flags.output, table.move(flags, 2, #flags, 1, {}))
end

local function read_input() return io.read "a":gsub("^\u{feff}", ""):gsub("\r\n?", "\n") end

local inputs = {}
for i = 2, #flags do
  local text = flags[i] == "-" and read_input() or flags.lines and mx.io.read_text(flags[i])
  if not text then inputs[#inputs + 1] = flags[i] end
  for line in (text and text:gsub("[^\n]$", "%0\n") or ""):gmatch "([^\n]*)\n" do inputs[#inputs + 1] = line end
end

local options = { prompt = given(flags.prompt), prompt_name = given(flags.prompt_name) }
local embeddings = published.load(flags):embed(inputs, options)
if given(flags.output) then return mx.nd.save(flags.output, embeddings) end

for i, row in ipairs(embeddings) do
  local numbers = row:totable()
  for k, number in ipairs(numbers) do
    if number - number ~= 0 then error(("the model gave NaN or infinity for input %d"):format(i), 0) end
    numbers[k] = ("%.9g"):format(number)
  end
  assert(io.write("[", table.concat(numbers, ","), "]\n"))
end
assert(io.flush())
