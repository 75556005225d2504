-- What Tab offers.
local inspect = require "vm.repl.inspect"
local syntax = require "vm.repl.syntax"

local CALL_OPTIONS = { "out", "req", "name", "ctx" }

---The function whose table of options is open at a token.
local function callee_at(scope, tokens, position)
  local open = {}
  for i = 1, position do syntax.nest(open, tokens, i) end
  local brace, outer = open[#open], open[#open - 1]
  if not brace or tokens[brace].text ~= "{" then return nil end
  local before = (tokens[brace - 1] or {}).text
  local is_argument = (before == "," or before == "(") and outer and tokens[outer].text == "("
  return inspect.resolve(scope, tokens, (is_argument and outer or brace) - 1)
end

local function option_names(callee)
  local names = {}
  for _, option in ipairs(inspect.options(callee)) do names[option.name] = option.name .. " = " end
  for _, name in ipairs(inspect.operator(callee) and CALL_OPTIONS or {}) do names[name] = name .. " = " end
  return names
end

---For a string that follows `name =` among options.
local function choices(scope, tokens)
  if #tokens < 4 or tokens[#tokens - 1].text ~= "=" then return nil end
  for _, option in ipairs(inspect.options(callee_at(scope, tokens, #tokens))) do
    if option.name == tokens[#tokens - 2].text and option.choices and option.choices[1] then return option.choices end
  end
end

local function member_names(scope, tokens, position)
  local value, is_method = inspect.resolve(scope, tokens, position - 1), tokens[position].text == ":"
  -- Calls are never made, but what is followed by a colon is usually an array.
  local is_result = value == nil and is_method and position > 1 and tokens[position - 1].text:find "^[)}]"
  local names = {}
  for name, member in pairs(inspect.members(is_result and require "mx.nd.methods" or value)) do
    local is_function = type(member) == "function"
    if is_method and is_function or not is_method and not (is_function and type(value) == "userdata") then
      names[name] = name
    end
  end
  return names
end

local function variable_names(scope, tokens)
  local names = {}
  for name in pairs(scope:variables()) do names[name] = name end
  for keyword in pairs(syntax.KEYWORDS) do names[keyword] = keyword end
  for i = 2, #tokens - 1 do -- Those of an entry that is still being typed.
    if tokens[i - 1].text == "local" and tokens[i].kind == "name" then names[tokens[i].text] = tokens[i].text end
  end
  return names
end

---Private names wait for their underscore.
local function starting_with(word, candidates, must_be_names)
  local matches = {}
  for key, candidate in pairs(candidates) do
    local fits = candidate:sub(1, #word) == word and (word ~= "" or not candidate:find "^_")
    if fits and (not must_be_names or key:find "^[%a_][%w_]*$") then matches[#matches + 1] = candidate end
  end
  return matches
end

---@param scope repl.Scope
---@param text string The entry, up to the cursor.
---@param word string The end of it that is to be replaced.
---@return string[]? completions Nil for a path.
return function(scope, text, word)
  if text:find "^%%%a*$" then return starting_with(word, require "vm.repl.commands".names) end
  if text:find "^!" or text:find "^%%load " or text:find "^%%cd " then return nil end
  local tokens = syntax.tokens((text:gsub("^%%%a+", "")))
  local last = tokens[#tokens]
  if last and last.is_open then
    local allowed = last.kind == "comment" and {} or choices(scope, tokens)
    return allowed and starting_with(word, allowed)
  end

  local position = word == "" and #tokens or #tokens - 1
  local before = (tokens[position] or {}).text
  if before == "." or before == ":" then return starting_with(word, member_names(scope, tokens, position), true) end
  if before == "{" or before == "," then
    local matches = starting_with(word, option_names(callee_at(scope, tokens, position)), true)
    if matches[1] then return matches end
  end
  return word == "" and {} or starting_with(word, variable_names(scope, tokens), true)
end
