-- Command-line flags for scripts.
local errors = require "mx.internal.errors"

---@class mx.flags
local flags = {}

---A name, a default and a line of help, with maybe a lowest value. The default's type is the flag's: a boolean, an
---integer, a float or a string. `value` is what the help calls its argument.
---@alias mx.Flag {[1]: string, [2]: boolean|number|string, [3]: string, min?: number, value?: string}

---Flags, and maybe the names of the words that are not flags, as in "MODEL INPUT...": one word for each name, or one or
---more for a last name that ends in dots.
---@alias mx.Flags {[integer]: mx.Flag, operands?: string}

local function spelling(flag) return "--" .. flag[1]:gsub("_", "-") end

local function usage(program, description, declared)
  local rows, width = {}, 0
  for i, flag in ipairs(declared) do
    local default = flag[2]
    local form = default == true and "--no-" .. spelling(flag):sub(3) or spelling(flag)
    if type(default) == "boolean" then
      rows[i] = { form, flag[3] }
    else
      local help = default == "" and flag[3] or ("%s (default: %s)"):format(flag[3], default)
      rows[i] = { form .. " " .. (flag.value or math.type(default) and "N" or "TEXT"), help }
    end
  end
  rows[#rows + 1] = { "--help", "show this and exit" }
  for _, row in ipairs(rows) do width = math.max(width, #row[1]) end
  for i, row in ipairs(rows) do rows[i] = ("  %s%s  %s\n"):format(row[1], (" "):rep(width - #row[1]), row[2]) end
  local operands = declared.operands and " " .. declared.operands or ""
  return ("usage: mxlua %s [flags]%s\n\n%s\n\n%s"):format(program, operands, description, table.concat(rows))
end

---@return any value
---@return string? expected What the text should have been, if it will not do.
local function convert(flag, text)
  local kind = math.type(flag[2])
  if not kind then return text, not text and "a value" or nil end
  local number = text and tonumber(text)
  if number and kind == "integer" then number = math.tointeger(number) end
  if number and number >= (flag.min or number) then return number end
  local bound = flag.min and (" of %s or more"):format(flag.min) or ""
  return nil, (kind == "integer" and "an integer" or "a number") .. bound
end

---Reads `--name value`, `--name=value`, and for booleans `--name` and `--no-name`. `--help` prints the flags and exits;
---a mistake is reported, and exits with status 2. Operands may come among the flags, and all after `--` are operands.
---@param description string
---@param declared mx.Flags
---@param words? string[] By default the script's arguments.
---@return table values The operands in order, and the flags by name, where an underscore stands for a hyphen.
function flags.parse(description, declared, words)
  words = words or arg
  local program, values, by_spelling, spellings = words[0] or "script", {}, {}, { "--help" }
  local function refuse(format, ...)
    io.stderr:write(("%s: %s\nTry --help.\n"):format(program:gsub("^%-m ", "mxlua %0"), format:format(...)))
    os.exit(2, true)
  end
  for _, flag in ipairs(declared) do
    values[flag[1]], by_spelling[spelling(flag)], spellings[#spellings + 1] = flag[2], flag, spelling(flag)
  end
  local position = 1
  while words[position] do
    local word = words[position]
    if word == "--help" or word == "-h" then
      io.write(usage(program, description, declared))
      os.exit(0, true)
    end
    local name, text = (word:match("^[^=]*"):gsub("_", "-")), word:match("=(.*)")
    local flag = by_spelling[name]
    local switch = flag or by_spelling[name:gsub("^%-%-no%-", "--")]
    if declared.operands and word == "--" then
      table.move(words, position + 1, #words, #values + 1, values)
      break
    elseif declared.operands and not word:find "^%-." then
      values[#values + 1] = word
    elseif switch and type(switch[2]) == "boolean" then
      if text then refuse("%s takes no value", name) end
      values[switch[1]] = flag ~= nil
    elseif flag then
      if not text then position, text = position + 1, words[position + 1] end
      local value, expected = convert(flag, text)
      if expected then refuse("%s expects %s, got %s", name, expected, text and errors.show(text) or "nothing") end
      values[flag[1]] = value
    else
      refuse("unknown flag %s%s", errors.show(word), errors.hint(name, spellings))
    end
    position = position + 1
  end
  local names = {}
  for name in (declared.operands or ""):gmatch "%S+" do names[#names + 1] = name end
  if #values < #names then refuse("%s is missing", names[#values + 1]:match "[^.]*") end
  if #values > #names and not names[#names]:find "%.$" then
    refuse("expected only %s, but %s follows", declared.operands, errors.show(values[#names + 1]))
  end
  return values
end

return flags
