-- ?name and help(x): operators from the registry, and all else from its annotations.
local Object = require "mx.internal.class"
local annotations = require "vm.repl.annotations"
local core = require "mx.core"
local display = require "mx.internal.display"
local errors = require "mx.internal.errors"
local inspect = require "vm.repl.inspect"
local pretty = require "vm.repl.pretty"
local publish = require "mx.np.publish"
local sources = require "vm.repl.sources"
local syntax = require "vm.repl.syntax"
local tables = require "mx.internal.tables"
local terminal = require "mx.internal.terminal"

local paint = terminal.paint

local help = {}

local MOST_MATCHES, MOST_MEMBERS_DESCRIBED, WIDEST_LABEL = 40, 60, 32

local OVERVIEW = [[
Type Lua. Values are printed unless a semicolon follows, and _ is the last one.

  ?name, help(x)   describe an operator, function, class or value; try ?mx
  ??name           show a function's source
  ?word            search the library, if nothing has that name
  %time code       run code, and time it; %timeit repeats it
  %who             list the variables, and the bytes of their arrays
  %load file       run a file, and keep its locals
  %history         list what has been typed
  %cd folder       change the working folder
  !command         run a shell command]]

local KEYS = [[
  Tab              complete a name, an option or a path
  Up, Ctrl-R       recall an entry by its start, or by any part
  Ctrl-C           drop the line, or stop the running code
  Ctrl-D, %quit    leave]]

local function wrap(text, indent)
  local words = {}
  for word in text:gmatch "%S+" do words[#words + 1] = word end
  return pretty.fill(words, indent)
end

---A titled list of labels, each with a description that wraps beside it.
---@param rows string[][]
local function section(title, rows)
  local width, lines = 0, { paint("bold", title) }
  for _, row in ipairs(rows) do width = math.max(width, math.min(#row[1], WIDEST_LABEL)) end
  for i, row in ipairs(rows) do
    local gap = #row[1] > width and "\n" .. (" "):rep(width + 4) or (" "):rep(width - #row[1] + 2)
    lines[i + 1] = "  " .. paint("cyan", row[1]) .. (row[2]:find "%S" and gap .. wrap(row[2], width + 4) or "")
  end
  return rows[1] and table.concat(lines, "\n") or ""
end

---@param items (repl.Item|repl.Option)[]
local function item_section(title, items)
  local rows = {}
  for _, item in ipairs(items) do
    local label = item.default and ("%s = %s"):format(item.name, item.default) or item.name
    if label == "" then label, item = item.type, { name = "", type = "", doc = item.doc } end
    local kind = item.type .. (item.is_required and ", required" or "")
    rows[#rows + 1] = not item.name:find "^[_[]" and item.doc ~= "Private."
        and { label, item.doc ~= "" and kind ~= "" and ("(%s) %s"):format(kind, item.doc) or kind .. item.doc } or nil
  end
  return section(title, rows)
end

local function page(...)
  local paragraphs = {}
  for _, paragraph in ipairs { ... } do paragraphs[#paragraphs + 1] = paragraph ~= "" and paragraph or nil end
  return table.concat(paragraphs, "\n\n")
end

local function heading(name, parameters) return paint("bold", name) .. wrap("(" .. parameters .. ")", #name + 1) end

---The required arguments that come first, and the rest as a table.
local function call_form(leading, list)
  local optional = {}
  for _, option in ipairs(list) do
    table.insert(option.is_required and not optional[1] and leading or optional, option.name)
  end
  leading[#leading + 1] = optional[1] and ("{%s}"):format(table.concat(optional, ", "))
  return table.concat(leading, ", ")
end

local function operator_page(info, fn)
  local attributes, notes = inspect.options(fn), {}
  local inputs = info.variadic and { "..." } or table.move(info.inputs, 1, #info.inputs, 1, {})
  for _, position in ipairs(info.mutates) do notes[#notes + 1] = ("Changes %s."):format(info.inputs[position]) end
  notes[#notes + 1] = info.outputs[2] and ("Outputs, hidden ones too: %s."):format(table.concat(info.outputs, ", "))
  notes[#notes + 1] = info.aliases[1] and ("Also named %s."):format(table.concat(info.aliases, ", "))
  notes[#notes + 1] = info.differentiable and "Differentiable." or "It has no gradient."
  return page(heading(info.name, call_form(inputs, attributes)), wrap(info.doc or "", 0),
    item_section("Attributes", attributes), wrap(table.concat(notes, " "), 0))
end

local function place_of(fn)
  local info = debug.getinfo(fn, "S")
  return info.what == "C" and "" or paint("dim", ("%s:%d"):format(info.short_src, info.linedefined))
end

local function stock_name(fn)
  for _, library in ipairs { "_G", "string", "table", "math", "io", "os", "coroutine", "utf8", "debug" } do
    for name, member in next, package.loaded[library] do
      if member == fn then return library == "_G" and name or library .. "." .. name end
    end
  end
end

local function function_page(fn, name)
  local plain = publish.plain[fn]
  local doc, parameters = inspect.doc(fn), pretty.parameters(plain or fn)
  if not doc then
    local stock = stock_name(fn)
    local manual = stock and "Part of Lua: https://www.lua.org/manual/5.4/manual.html#pdf-" .. stock
    return page(heading(stock or name, "..."), manual or "A function written in C.")
  end
  local declared = doc.code and doc.code:match "^function .-%((.-)%)"
  if parameters[1] == "self" then name = name:gsub("%.([%w_]+)$", ":%1") end
  local form = (doc.signature or ""):match "^fun(%b().*)"
  local listed = (declared or table.concat(parameters, ", ")):gsub("^self,? ?", "")
  local title = form and paint("bold", name) .. form:gsub("^%(self: [%w.]+,? ?", "(") or heading(name, listed)
  local options = plain and {} or inspect.options(fn) -- Those of mx.np are its parameters.
  return page(title, wrap(doc.prose, 0), item_section("Parameters", doc.params),
    item_section("Options", options), item_section("Returns", doc.returns), place_of(plain or fn))
end

local function first_sentence(value)
  local is_described = type(value) == "function" or inspect.is_class(value)
  local operator = inspect.operator(value)
  local prose = operator and operator.doc or is_described and (inspect.doc(value) or {}).prose or ""
  for module, loaded in pairs(type(value) == "table" and prose == "" and package.loaded or {}) do
    if rawequal(loaded, value) then prose = annotations.header(("@%s.lua"):format(module:gsub("%.", "/"))) end
  end
  prose = prose:gsub("^mx%.[%w_.]+: (.)", string.upper)
  return prose:match "^(.-%.)%s+%u" or prose, prose
end

---A few members get a line each, and many only their names.
local function member_section(title, value, is_wanted, most_described)
  local members, names, rows = inspect.members(value), {}, {}
  for _, name in ipairs(tables.sorted_keys(members)) do
    if not name:find "^_" and is_wanted(members[name], name) then names[#names + 1] = name end
  end
  if #names > (most_described or MOST_MEMBERS_DESCRIBED) then
    return paint("bold", title) .. "\n  " .. pretty.fill(names, 2)
  end
  for i, name in ipairs(names) do rows[i] = { name, (first_sentence(members[name])) } end
  return section(title, rows)
end

local function is_own_method(member, name)
  return type(member) == "function" and not inspect.operator(member) and not rawget(Object, name)
end

local function class_page(class, name)
  local doc, list, init = inspect.doc(class), inspect.options(class), class.init
  local info, parameters = debug.getinfo(init, "S"), { table.unpack(pretty.parameters(init), 2) }
  local constructor = annotations.above(sources.lines(info.source), info.linedefined)
  local prose = doc and doc.prose ~= "" and doc.prose or sources.is_built_in(info.source)
      and annotations.header(info.source) or constructor.prose
  local takes_list = parameters[#parameters] == "..." and list[1]
  local form = takes_list and call_form({ table.unpack(parameters, 1, #parameters - 1) }, list)
      or doc and (doc.signature or ""):match "^fun(%b())" and doc.signature:match "^fun(%b())":sub(2, -2)
  return page(heading(name, form or table.concat(parameters, ", ")), wrap(prose, 0),
    item_section("Parameters", constructor.params), item_section("Arguments", list),
    member_section("Methods", class, is_own_method, 0))
end

local function describe(value, name)
  name = inspect.library()[value] or name
  local operator, class_name = inspect.operator(value), inspect.class_name(value)
  if operator then return operator_page(operator, value) end
  if type(value) == "function" then return function_page(value, name or "function") end
  if inspect.is_class(value) then return class_page(value, name or value.__name) end
  if class_name then
    local doc = annotations.class(class_name)
    return page(paint("bold", pretty.brief(value)), wrap(doc and doc.prose or "", 0),
      item_section("Fields", doc and doc.fields or {}), member_section("Methods", value, is_own_method))
  elseif type(value) ~= "table" then
    return ("%s: %s"):format(math.type(value) or type(value), pretty.brief(value))
  end
  return page(paint("bold", name or pretty.brief(value)), wrap(select(2, first_sentence(value)), 0),
    member_section("Members", value, function() return true end))
end

local function source_of(value)
  local fn = inspect.is_class(value) and value.init or publish.plain[value] or value
  local info = type(fn) == "function" and debug.getinfo(fn, "S")
  local lines = info and sources.lines(info.source) or {}
  if not (info and lines[info.linedefined]) then return nil end
  return page(place_of(fn), table.concat(lines, "\n", info.linedefined, math.min(info.lastlinedefined, #lines)))
end

---@return table<string, any> matches What the library has with `word` in its name, by path.
local function search(word)
  local matches = {}
  for value, path in pairs(inspect.library()) do
    if path:lower():find(word:lower(), 1, true) and not (path:find "^mx%.sym" and inspect.operator(value)) then
      matches[path] = value
    end
  end
  return matches
end

local function page_of(value, name, wants_source) return wants_source and source_of(value) or describe(value, name) end

---@param scope repl.Scope
---@param name string Such as "nd.dot" or "x:sum".
---@param wants_source? boolean
---@return string? page Nil if the name has no value.
function help.page(scope, name, wants_source)
  local tokens = syntax.tokens(name)
  local value = inspect.resolve(scope, tokens, #tokens)
  if value == nil then value = core.operators[name] end
  return value ~= nil and page_of(value, name, wants_source) or nil
end

local function look_up(query, wants_source)
  local matches, rows = search(query), {}
  for _, path in ipairs(tables.sorted_keys(matches)) do
    if path:match "[%w_]+$" == query then return page_of(matches[path], query, wants_source) end
    rows[#rows + 1] = #rows < MOST_MATCHES and { path, (first_sentence(matches[path])) } or nil
  end
  if rows[1] then return section(("Names with '%s'"):format(query), rows) end
  local names = {}
  for _, path in pairs(inspect.library()) do names[#names + 1] = path:match "[%w_]+$" end
  table.sort(names, function(a, b) return a > b end) -- Lower case wins a tie.
  return ("Nothing is named '%s'%s"):format(query, errors.suggestion(query:match "[^.:]*$", names))
end

---@param scope repl.Scope
---@param query string A name such as "nd.dot" or "x:sum", or part of one.
---@param wants_source? boolean
function help.ask(scope, query, wants_source)
  local overview = query == "" and page(OVERVIEW, display.notebook and "" or KEYS)
  io.stdout:write(overview or help.page(scope, query, wants_source) or look_up(query, wants_source), "\n")
end

---@param scope repl.Scope
---@param ... any A value or a name; nothing for the overview.
function help.print(scope, ...)
  if select("#", ...) == 0 or type(...) == "string" then return help.ask(scope, ... or "") end
  io.stdout:write(describe((...)), "\n")
end

return help
