-- Entries that are not Lua: ?name, !command and the % commands.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local host = require "vm.repl.host"
local pretty = require "vm.repl.pretty"
local sources = require "vm.repl.sources"
local tables = require "mx.internal.tables"
local terminal = require "mx.internal.terminal"

local ROUNDS, ROUND_SECONDS = 5, 0.1

---@type table<string, fun(session: repl.Session, argument: string)>
local commands = {}

local function say(text) io.stdout:write(text, "\n") end

local function refuse(format, ...) error(format:format(...), 0) end

local function duration(seconds)
  for _, unit in ipairs { { 1e-9, "ns" }, { 1e-6, "µs" }, { 1e-3, "ms" } } do
    if seconds < 999.5 * unit[1] then return ("%.3g %s"):format(seconds / unit[1], unit[2]) end
  end
  return ("%.2f s"):format(seconds)
end

---@return number seconds Until the GPU has finished too.
local function time(fn, times)
  core.waitall()
  local started = core.time()
  for _ = 1, times do fn() end
  core.waitall()
  return core.time() - started
end

function commands.time(session, code)
  if code == "" then refuse "%%time: expected code to run" end
  local shown = {}
  local run = session:compile(code, function(...) shown[#shown + 1] = table.pack(...) end)
  local clock = os.clock()
  local seconds = time(run, 1)
  clock = os.clock() - clock
  for _, values in ipairs(shown) do session:show(table.unpack(values, 1, values.n)) end
  say(terminal.paint("dim", ("time: %s elapsed, %s of CPU"):format(duration(seconds), duration(clock))))
end

function commands.timeit(session, code)
  if code == "" then refuse "%%timeit: expected code to run" end
  local run, times, best = session:compile(code, function() end), 1, math.huge
  run()
  while time(run, times) < ROUND_SECONDS / 2 do times = 2 * times end
  for _ = 1, ROUNDS do best = math.min(best, time(run, times)) end
  say(("%s a run (the best of %d rounds of %s)"):format(duration(best / times), ROUNDS, terminal.grouped(times)))
end

---The bytes of the arrays in a value, through any tables. `seen` holds those that have been counted.
local function array_bytes(root, seen)
  local bytes, pending = 0, { root }
  while #pending > 0 do
    local value = table.remove(pending)
    if core.is_array(value) and not seen[value] then
      bytes, seen[value] = bytes + pretty.bytes_of(value), true
    elseif type(value) == "table" and not seen[value] then
      seen[value] = true
      for _, item in next, value do pending[#pending + 1] = item end
    end
  end
  return bytes
end

function commands.who(session)
  local variables, rows = session.scope:variables(), { { "name", "bytes", "value" } }
  for _, name in ipairs(tables.sorted_keys(variables)) do
    local value = variables[name]
    local is_stock = not session.scope.cells[name] and (rawequal(package.loaded[name], value) or name == "arg"
      or name:find "^_%u" or type(value) == "function" and debug.getinfo(value, "S").what == "C")
    local is_ours = name == "_ENV" or name == "_" and not core.is_array(value) or rawequal(value, session.help)
    if not (is_stock or is_ours) then
      local bytes = array_bytes(value, { [_G] = true })
      rows[#rows + 1] = { name, bytes > 0 and terminal.grouped(bytes) or "", pretty.brief(value) }
    end
  end
  local lines, stats = terminal.columns(rows, "lr"), core.memory_stats()
  lines[1] = rows[2] and terminal.paint("bold", lines[1]) or "There are no variables yet."
  say(table.concat(lines, "\n"))
  say(terminal.paint("dim", ("%s live, %s at the peak"):format(pretty.size(stats.live), pretty.size(stats.peak))))
end

local function path_in(argument)
  local path = select(2, argument:match "^([\"'])(.*)%1$") or argument
  return (path:gsub("^~%f[/\0]", { ["~"] = os.getenv "HOME" }))
end

function commands.load(session, argument)
  if argument == "" then refuse "%%load: expected a file" end
  local path = path_in(argument)
  local text, problem = sources.read_file(path)
  if not text then return refuse("%%load: cannot read %s", problem) end
  local entry = session.scope:load(text:gsub("^\u{FEFF}", ""):gsub("^#[^\n]*", ""), "@" .. path)
  session:show(false, entry())
end

function commands.cd(_, argument)
  local changed, problem = host.change_folder(path_in(argument == "" and "~" or argument))
  if not changed then refuse("%%cd: %s", problem) end
end

function commands.history(session)
  for i = 1, #session.entries - 1 do say(session.entries[i]) end
end

function commands.help(session) session.help() end

function commands.quit(session) session.is_over = true end

local function shell(command)
  io.stdout:flush()
  local succeeded, how, code = os.execute(command)
  if not succeeded then say(terminal.paint("dim", ("[%s %s]"):format(how == "exit" and "status" or how, code))) end
end

---@param session repl.Session
---@param text string
local function run(session, text)
  text = text:match "^%s*(.*%S)"
  if text:find "^!" then return shell(text:sub(2)) end
  local name, argument = text:match "^%%(%S*)%s*(.*)"
  if not name then
    local marks = text:match "^%?+" or text:match "%?+$"
    return require "vm.repl.help".ask(session.scope, text:match "^[?%s]*(.-)[?%s]*$", #marks > 1)
  elseif not commands[name] then
    refuse("there is no command %%%s%s", name, errors.hint(name, tables.sorted_keys(commands)))
  end
  return commands[name](session, argument)
end

return { run = run, names = tables.sorted_keys(commands) }
