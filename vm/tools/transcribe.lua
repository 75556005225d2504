-- Writes down what is said in WAV or FLAC files.
local mx = require "mx"
local published = require "vm.tools.support.published"
local trim = require("mx.io.text").trim

local flags = published.parse([[
Prints a line with what is said in each FILE, as it is heard. MODEL is a Whisper: a folder, or a name on huggingface.co
such as openai/whisper-tiny. A FILE is WAV or FLAC, of any sample rate and length.]], {
  operands = "MODEL FILE...",
  { "language", "", "what is spoken, as a code such as de; by default it is detected" },
  { "translate", false, "write English, whatever is spoken" },
  { "timestamps", false, "print each segment on a line of its own, after its times" },
  { "json", false, "print an object for each file, with its text, language and segments" },
})

local function clock(seconds)
  local hundredths = math.floor(seconds * 100 + 0.5)
  return ("%02d:%02d:%05.2f"):format(hundredths // 360000, hundredths // 6000 % 60, hundredths % 6000 / 100)
end

local function write(...) assert(assert(io.write(...)):flush()) end

for i = 2, #flags do -- A misspelt name is reported before the hours that the files ahead of it may take.
  for _ in mx.audio.pieces(flags[i], 1) do break end -- luacheck: ignore 512
end
local model = published.load(flags)
if not model.tokenizer then error(("'%s' has no tokenizer"):format(flags[1]), 0) end

for i = 2, #flags do
  local has_begun = false
  local function show(segment)
    local text = segment.text:gsub("[\r\n]", " ")
    if flags.timestamps then
      return write(("[%s - %s] %s\n"):format(clock(segment.start), clock(segment.stop), trim(text)))
    end
    write(has_begun and text or (text:gsub("^ +", "")))
    has_begun = has_begun or text:find "%S" ~= nil
  end
  if flags.timestamps and #flags > 2 and not flags.json then write(flags[i], "\n") end
  local text, details = model:transcribe(flags[i], {
    language = published.given(flags.language),
    task = flags.translate and "translate" or nil,
    timestamps = flags.timestamps or nil,
    on_segment = not flags.json and show or nil,
  })
  if flags.json then
    local segments = mx.json.list(details.segments)
    write(mx.json.encode { file = flags[i], text = trim(text), language = details.language, segments = segments }, "\n")
  elseif not flags.timestamps then
    write "\n"
  end
end
