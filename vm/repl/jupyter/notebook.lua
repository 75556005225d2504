-- The session of a notebook: it answers Jupyter's requests with the prompt's own evaluation, completion and help.
local Scope = require "vm.repl.scope"
local Session = require "vm.repl.session"
local arguments = require "mx.internal.arguments"
local characters = require "mx.text.characters"
local core = require "mx.core"
local display = require "mx.internal.display"
local failure = require "vm.repl.failure"
local host = require "vm.repl.host"
local json = require "mx.json"
local pretty = require "vm.repl.pretty"
local syntax = require "vm.repl.syntax"

---@class jupyter.Notebook: repl.Session
---@field channel jupyter.Channel
---@field count integer Of the cells that have run.
---@field cell table The content of the request that is running.
---@field shown any The figure that this cell last drew with `show`.
local Notebook = setmetatable({}, { __index = Session })
Notebook.__index = Notebook

---JSON holds only UTF-8.
local function valid(bytes)
  local text, rest = characters.mend(bytes)
  return rest == "" and text or text .. "\u{FFFD}"
end

local function valid_texts(list)
  for i, text in ipairs(list) do list[i] = valid(text) end
  return json.list(list)
end

---It waits for the relay, or what the cell prints next could overtake the message.
function Notebook:publish(kind, content)
  if self.cell.silent then return end
  self.channel:send(kind, json.encode(content))
  self.channel:await_receipt()
end

---@return table<string, any> forms By media type.
local function forms_of(...)
  local forms = select("#", ...) == 1 and display.forms((...)) or {}
  forms["text/plain"] = forms["text/plain"] or pretty.values(...)
  for media_type, form in pairs(forms) do forms[media_type] = type(form) == "string" and valid(form) or form end
  return forms
end

function Notebook:display(value) self:publish("display_data", { data = forms_of(value), metadata = {} }) end

---`figure:show()` gives its figure, which is not drawn again.
function Notebook:present(...)
  if self.shown and select("#", ...) == 1 and rawequal(..., self.shown) then return end
  self:publish("execute_result", { execution_count = self.count, data = forms_of(...), metadata = {} })
end

---A command that takes no Lua ends with its line, and the rest of the cell follows it.
function Notebook:run(text)
  local before, command, rest = text:match "^(%s*)([%%!][^\n]*[^\\\n])(\n%s*%S.*)"
  if not command or Session.code_in(command .. "\n") then return Session.run(self, text) end
  Session.run(self, command)
  self:run(before .. rest)
end

---@param prompt string
---@return string? line Nil if the client has no user to ask.
function Notebook:ask(prompt)
  if not self.cell.allow_stdin then return nil end
  self.channel:send("input_request", json.encode { prompt = valid(prompt), password = false })
  local _, reply = self.channel:receive()
  return type(reply.value) == "string" and reply.value or nil
end

local function error_reply(captured)
  local message, places = failure.describe(captured)
  local name = message:find "interrupted!$" and "interrupted" or "error"
  local lines = valid_texts { message, table.unpack(places) }
  return { status = "error", ename = name, evalue = lines[1], traceback = lines }
end

---The reply to each kind of request, from its content.
---@type table<string, fun(notebook: jupyter.Notebook, request: table): table>
local ANSWERS = {}

function ANSWERS.execute_request(notebook, request)
  arguments.check("'code'", arguments.string, request.code)
  notebook.cell, notebook.shown = request, nil
  if not request.silent and request.store_history ~= false then
    notebook.count = notebook.count + 1
    notebook.entries[notebook.count] = request.code
  end
  notebook:publish("execute_input", { code = request.code, execution_count = notebook.count })
  local code = request.code:gsub("^(%s*)%%%%", "%1%%") -- %%time, as IPython spells it for a whole cell.
  local succeeded, captured = notebook:attempt(code, notebook.count)
  local reply = succeeded and { status = "ok", payload = json.list(), user_expressions = {} } or error_reply(captured)
  if not succeeded then notebook:publish("error", reply) end
  for name, expression in pairs(succeeded and request.user_expressions or {}) do
    local has_value, forms = host.protect(failure.capture, function()
      return forms_of(notebook.scope:load("return " .. expression, "=expression")())
    end)
    reply.user_expressions[name] = has_value and { status = "ok", data = forms, metadata = {} } or error_reply(forms)
  end
  if notebook.is_over then reply.payload = { { source = "ask_exit", keepkernel = false } } end
  reply.execution_count = notebook.count
  return reply
end

---Jupyter counts characters.
---@return string before
---@return string after
local function split_at_cursor(request)
  local at = utf8.offset(request.code, request.cursor_pos + 1) or #request.code + 1
  return request.code:sub(1, at - 1), request.code:sub(at)
end

---@return string word The part of the text's end that a completion replaces.
local function last_word(text, class) return text:reverse():match("^" .. class .. "*"):reverse() end

local function complete_path(text)
  local path, matches = last_word(text, "[^%s\"'`=(]"), {}
  local word = last_word(path, "[^/]")
  local folder = path:sub(1, #path - #word):gsub("^~/", { ["~/"] = (os.getenv "HOME" or "") .. "/" })
  local is_listed, names, is_folder = pcall(core.list_folder, folder == "" and "." or folder)
  for _, name in ipairs(is_listed and names or {}) do
    local fits = name:sub(1, #word) == word and (word ~= "" or not name:find "^%.")
    matches[#matches + 1] = fits and name .. (is_folder[name] and "/" or "") or nil
  end
  return matches, word
end

function ANSWERS.complete_request(notebook, request)
  local text = split_at_cursor(request)
  local word = last_word(text, "[%w_]")
  local matches = require "vm.repl.complete" (notebook.scope, text, word)
  if not matches then matches, word = complete_path(text) end
  table.sort(matches)
  local cursor = utf8.len(text)
  local start = cursor - utf8.len(word)
  return { status = "ok", matches = valid_texts(matches), cursor_start = start, cursor_end = cursor, metadata = {} }
end

---The name that ends at a token, such as `nd.dot`, or "".
local function name_ending_at(tokens, last)
  local name = ""
  while tokens[last] and tokens[last].kind == "name" do
    local joint = (tokens[last - 1] or {}).text
    if joint ~= "." and joint ~= ":" then return tokens[last].text .. name end
    name, last = joint .. tokens[last].text .. name, last - 2
  end
  return ""
end

---Describes the name at the cursor, or else the innermost call that the cursor is in.
function ANSWERS.inspect_request(notebook, request)
  local before, after = split_at_cursor(request)
  local tokens, open = syntax.tokens(before .. after:match "^[%w_]*"), {}
  for position = 1, #tokens do syntax.nest(open, tokens, position) end
  local help = require "vm.repl.help"
  for depth = #open + 1, 1, -1 do
    local name = name_ending_at(tokens, open[depth] and open[depth] - 1 or #tokens)
    local page = name ~= "" and help.page(notebook.scope, name, request.detail_level == 1)
    if page then return { status = "ok", found = true, data = forms_of(page), metadata = {} } end
  end
  return { status = "ok", found = false, data = {}, metadata = {} }
end

function ANSWERS.is_complete_request(_, request)
  local code = Session.code_in(request.code) or ""
  if Scope.is_unfinished(code) then return { status = "incomplete", indent = "  " } end
  return { status = pcall(Scope.load, Scope.new(), code, "=input", print) and "complete" or "invalid" }
end

---Only this session's cells are known, and not their outputs.
function ANSWERS.history_request(notebook, request)
  local function given(name) return request[name] ~= json.null and request[name] or nil end
  local is_range, found, seen = request.hist_access_type == "range", {}, {}
  local pattern = (given "pattern" or "*"):gsub("%p", function(mark)
    return mark == "*" and ".*" or mark == "?" and "." or "%" .. mark
  end)
  local first, stop = is_range and given "start" or 1, is_range and given "stop" or math.huge
  for number = math.min(stop - 1, notebook.count), math.max(first, 1), -1 do
    local code = notebook.entries[number]
    if #found < (given "n" or math.huge) and code:find("^" .. pattern .. "$") and not seen[code] then
      table.insert(found, 1, { 1, number, request.output and { code, json.null } or code })
      seen[code] = given "unique"
    end
  end
  return { status = "ok", history = json.list(found) }
end

function Notebook:answer(kind, request)
  if not ANSWERS[kind] then error("this kernel does not take " .. kind, 0) end
  return json.encode(ANSWERS[kind](self, request))
end

---Serves until Jupyter shuts the kernel down.
---@param channel jupyter.Channel
return function(channel)
  local notebook = setmetatable(Session.new(), Notebook) --[[@as jupyter.Notebook]]
  notebook.channel, notebook.count, notebook.cell = channel, 0, {}
  require "vm.repl.jupyter.redirect" (notebook)
  while not notebook.is_over do
    local kind, request = channel:receive()
    if not kind or kind == "shutdown_request" then return end
    if kind ~= "input_reply" then -- One may come after its cell was interrupted.
      local succeeded, reply = host.protect(failure.capture, notebook.answer, notebook, kind, request)
      channel:send("reply", succeeded and reply or json.encode(error_reply(reply)))
      Session.collect()
    end
  end
end
