-- Finds every function that a script could call, and watches the jobs to learn what arguments are usual.
local core = require "mx.core"
local jobs = require "spec.support.faults.jobs"
local mx = require "mx"

local catalog = {
  functions = {}, -- A list of {name, fn, jobs = {{job, calls}}}, also indexed by fn.
  callbacks = {}, -- A list of {job, line, calls}: the functions of the jobs that the library calls.
  values = {}, -- All that the jobs passed to the library.
  by_parameter = {}, -- The same, by the name of a Lua function's parameter.
  by_method = {}, -- The same, by each function that a value has as a method.
}

local MOST_OF_A_KIND = 6

--- The keys that are strings or numbers, in an order that is the same in every process.
function catalog.keys(values)
  local keys = {}
  for key in next, values do
    if type(key) == "string" or type(key) == "number" then keys[#keys + 1] = key end
  end
  table.sort(keys, function(a, b)
    if type(a) == type(b) then return a < b end
    return type(a) < type(b)
  end)
  return keys
end

--- Inside a hook: the arguments of the call that set it off.
function catalog.arguments(level)
  local call, arguments = debug.getinfo(level + 1, "ru"), { n = 0 }
  local function add(name, value)
    if name then arguments.n, arguments[arguments.n + 1] = arguments.n + 1, value end
    return name
  end
  for i = 1, call.ntransfer do add(debug.getlocal(level + 1, i)) end
  while add(debug.getlocal(level + 1, call.ntransfer - arguments.n - 1)) do end
  return arguments
end

local known_methods = setmetatable({}, { __mode = "k" }) -- By metatable.

--- The functions in a value's metatable and its parents, and in tables that an __index function holds.
function catalog.methods(value)
  local metatable = type(value) ~= "string" and debug.getmetatable(value)
  if not metatable or known_methods[metatable] then return known_methods[metatable] or {} end
  local methods, tables, seen = {}, { metatable }, { [_G] = true, [core] = true }
  local function add(more)
    if type(more) == "table" and not seen[more] then tables[#tables + 1], seen[more] = more, true end
  end
  for _, class in ipairs(tables) do
    for _, key in ipairs(catalog.keys(class)) do
      local member = rawget(class, key)
      if type(member) == "function" then methods[#methods + 1] = { name = key, fn = member } end
    end
    local index = rawget(class, "__index")
    add(type(index) == "function" and select(2, debug.getupvalue(index, 1)) or index)
    add(rawget(debug.getmetatable(class) or {}, "__index"))
  end
  known_methods[metatable] = methods
  return methods
end

local function add_function(name, fn)
  if catalog.functions[fn] then return end
  local entry = { name = name, fn = fn, jobs = {} }
  catalog.functions[fn], catalog.functions[#catalog.functions + 1] = entry, entry
end

local function add_to(lists, key, value)
  lists[key] = lists[key] or {}
  table.insert(lists[key], value)
end

local walked = { [_G] = true }

local function walk(title, root)
  local queue = { { title, root } }
  for _, item in ipairs(queue) do
    local name, value = table.unpack(item)
    if type(value) == "function" then add_function(name, value) end
    if type(value) == "table" and not walked[value] then
      walked[value] = true
      pcall(pairs, value) -- It loads what is lazy.
      for _, key in ipairs(catalog.keys(value)) do queue[#queue + 1] = { name .. "." .. key, rawget(value, key) } end
      if rawget(debug.getmetatable(value) or {}, "__call") then add_function(name, value) end
    end
  end
end

local kept = {}

local function keep(value, parameter)
  local metatable = type(value) ~= "string" and debug.getmetatable(value)
  local kind = ("%p %s %s"):format(metatable or nil, type(value), parameter)
  kept[kind] = kept[kind] or { count = 0, has = {} }
  if value == nil or value ~= value or kept[kind].has[value] or kept[kind].count == MOST_OF_A_KIND then return end
  if walked[value] then return end -- Changing the library's own tables would prove nothing.
  kept[kind].has[value], kept[kind].count = true, kept[kind].count + 1
  catalog.values[#catalog.values + 1] = value
  add_to(catalog.by_parameter, parameter, value)
  for _, method in ipairs(catalog.methods(value)) do
    add_function(("%s:%s"):format(rawget(metatable, "__name"), method.name), method.fn)
    add_to(catalog.by_method, method.fn, value)
  end
end

--- Runs a job, with a hook for calls and for every so many instructions. It may fail.
function catalog.run(job, hook, instructions)
  mx.random.seed(1)
  local thread = coroutine.create(pcall)
  debug.sethook(thread, hook, "c", instructions)
  local _, ok, problem = coroutine.resume(thread, jobs[job])
  debug.sethook(thread)
  coroutine.close(thread)
  return ok, problem
end

local JOBS_SOURCE = debug.getinfo(select(2, next(jobs)), "S").source

--- Where a function starts, given debug.getinfo's facts about it, if it belongs to the jobs.
function catalog.line_in_jobs(facts) return facts.source == JOBS_SOURCE and facts.linedefined or nil end

local function note_callback(job, line, by_line)
  if not by_line[line] then
    by_line[line] = { job = job, line = line, calls = 0 }
    table.insert(catalog.callbacks, by_line[line])
  end
  by_line[line].calls = by_line[line].calls + 1
end

local function watch(job)
  local calls, callbacks = {}, {}
  assert(catalog.run(job, function()
    local call = debug.getinfo(2, "fS")
    calls[call.func] = (calls[call.func] or 0) + 1
    local line = call.func ~= jobs[job] and catalog.line_in_jobs(call)
    if line and not catalog.line_in_jobs(debug.getinfo(3, "S")) then note_callback(job, line, callbacks) end
    if not (catalog.functions[call.func] or call.source:find "^@mx/") then return end
    local arguments = catalog.arguments(2)
    for i = 1, arguments.n do keep(arguments[i], debug.getlocal(call.func, i) or i) end
  end))
  return calls
end

function catalog.build()
  walk("core", core)
  walk("mx", mx)
  for _, name in ipairs(catalog.keys(debug.getregistry())) do
    if tostring(name):find "^mx%.%u" then walk(name, debug.getregistry()[name]) end
  end
  local names, calls = catalog.keys(jobs), {}
  for i, job in ipairs(names) do
    jobs[job]() -- Its modules load unwatched.
    calls[i] = watch(job)
  end
  for _, entry in ipairs(catalog.functions) do
    for i, job in ipairs(names) do
      if calls[i][entry.fn] then table.insert(entry.jobs, { job = job, calls = calls[i][entry.fn] }) end
    end
  end
end

return catalog
