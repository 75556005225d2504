-- Calls every function with wrong arguments, at random but repeatably. It asserts nothing itself: hostile_test.c sees
-- to it that the process lives and that nothing leaks.
--
-- A function that some job calls is visited in the midst of that job, where its arguments are valid and only one or two
-- need spoiling. The job then goes on with the damage. For the other functions, arguments are guessed.
local catalog = require "spec.support.faults.catalog"
local confine = require "spec.support.faults.confine"
local core = require "mx.core"
local mx = require "mx"
local spoil = require "spec.support.faults.spoil"

local pick, random = spoil.pick, math.random

local CALLS_IN_VISIT, MOST_INSTRUCTIONS, MEMORY_ALLOWANCE = 12, 200000, 4 << 20

local announce

local function describe(value, depth)
  if core.is_array(value) and not core.is_freed(value) then
    local kind = core.is_stand_in(value) and "stand-in" or value.stype
    return ("%s %s (%s)"):format(kind, value.dtype, table.concat(value.shape, ", "))
  end
  if type(value) == "string" then return ("%q"):format(value:sub(1, 20)) end
  local metatable = debug.getmetatable(value)
  if metatable then return tostring(rawget(metatable, "__name") or "object") end
  if type(value) ~= "table" or depth == 0 then return tostring(value):match "^[^:]*" end
  local parts = {}
  for i, key in ipairs(catalog.keys(value)) do
    parts[i] = i <= 8 and key ~= "n" and key .. "=" .. describe(value[key], depth - 1) or nil
  end
  return "{" .. table.concat(parts, ", ") .. "}"
end

local function give_up() error("the call takes too long", 0) end

--- Calls `fn` in a coroutine, in the present mode of autograd. If it yields, it is resumed, closed or left.
local function run(fn, ...)
  local recording, training = core.swap_mode()
  local thread = coroutine.create(function(...)
    core.swap_mode(recording, training)
    return pcall(fn, ...)
  end)
  debug.sethook(thread, give_up, "", MOST_INSTRUCTIONS)
  local _, ok, result = coroutine.resume(thread, ...)
  if coroutine.status(thread) == "suspended" then pick { coroutine.resume, coroutine.close, type } (thread) end
  return ok, result
end

--- The same, with a finalizer that does harm at one of the call's allocations.
local function run_beside_finalizer(arguments, fn)
  local left, class = nil, {}
  function class.__gc()
    left = left and left - 1
    if left == 0 then spoil.harm(arguments) end
    if not left or left > 0 then debug.setmetatable({}, class) end
  end

  local wait = random(1 << random(0, 7))
  collectgarbage("generational", 256) -- Stored in a byte, so it is 0: a collection at every allocation.
  debug.setmetatable({}, class)
  collectgarbage "step"
  local ok, result = run(function()
    left = wait
    return fn(table.unpack(arguments, 1, arguments.n))
  end)
  left = -1
  collectgarbage("generational", 20)
  return ok, result
end

local function call(name, fn, arguments, has_finalizer)
  announce(name .. describe(arguments, 3) .. (has_finalizer and " beside a finalizer" or ""))
  local depth = 0
  spoil.arguments = arguments
  function spoil.call_again()
    depth = depth + 1
    if depth < 3 then pcall(fn, table.unpack(arguments, 1, arguments.n)) end
  end

  local ok, result
  if has_finalizer then
    ok, result = run_beside_finalizer(arguments, fn)
  else
    ok, result = run(fn, table.unpack(arguments, 1, arguments.n))
  end
  if ok then announce() end
  return ok, result
end

local function guess_arguments(fn)
  local declared = type(fn) == "function" and debug.getinfo(fn, "u") or { nparams = 0, isvararg = true }
  local arguments = { n = declared.nparams + (declared.isvararg and random(0, 4) or 0) }
  for i = 1, arguments.n do
    local usual = i == 1 and catalog.by_method[fn]
        or catalog.by_parameter[i <= declared.nparams and debug.getlocal(fn, i) or i]
    if usual and random(3) > 1 then arguments[i] = spoil.copy(pick(usual)) else arguments[i] = spoil.any() end
  end
  return arguments
end

--- What wrong arguments made may only go wrong when it is used.
local function use(name, result)
  local methods = catalog.methods(result)
  if type(result) == "function" then call(name .. "()", result, guess_arguments(result)) end
  for _ = 1, #methods > 0 and 2 or 0 do
    local method = pick(methods)
    local arguments = guess_arguments(method.fn)
    arguments[1], arguments.n = result, math.max(arguments.n, 1)
    call(name .. "():" .. method.name, method.fn, arguments)
  end
end

--- Finalizers come last, as they ruin the arguments.
local function assail(entry, make_arguments)
  for round = 1, CALLS_IN_VISIT do
    local has_finalizer = round > CALLS_IN_VISIT - 2
    local ok, result = call(entry.name, entry.fn, make_arguments(has_finalizer), has_finalizer)
    if ok and not has_finalizer then use(entry.name, result) end
  end
end

local function spoiled(valid, stays_valid)
  local arguments = spoil.copy(valid)
  for _ = 1, stays_valid and 0 or pick { 1, 1, 2 } do
    local position = random(arguments.n + (random(6) == 1 and 1 or 0) + (arguments.n == 0 and 1 or 0))
    arguments[position], arguments.n = spoil.value(arguments[position]), math.max(arguments.n, position)
  end
  return arguments
end

--- Runs a job, and at one of its calls that `is_wanted` accepts, `interfere`, inside the hook.
local function interrupt(job, count, is_wanted, interfere)
  local left = random(count)
  catalog.run(job, function(event)
    if event == "count" then give_up() end
    if left == 0 or not is_wanted(debug.getinfo(2, "fS")) then return end
    left = left - 1
    if left == 0 then interfere(catalog.arguments(2)) end
  end, 10 * MOST_INSTRUCTIONS)
end

local HOOKED = 3 -- The level of the interrupted call, as `interfere` sees it.

local function visit_function(entry)
  if #entry.jobs == 0 then return assail(entry, function() return guess_arguments(entry.fn) end) end
  local place = pick(entry.jobs)
  interrupt(place.job, place.calls, function(called) return called.func == entry.fn end, function(valid)
    if random(4) > 1 then return assail(entry, function(stays_valid) return spoiled(valid, stays_valid) end) end
    local arguments = spoiled(valid)
    announce(("%s%s within the job %s"):format(entry.name, describe(arguments, 3), place.job))
    for i = 1, valid.n do debug.setlocal(HOOKED, i, arguments[i]) end
  end)
end

--- When the library calls back into a job: harms all that the stack holds, or throws.
local function visit_callback()
  local place = pick(catalog.callbacks)
  interrupt(place.job, place.calls, function(called) return catalog.line_in_jobs(called) == place.line end, function()
    announce(("the callback at line %d of the job %s"):format(place.line, place.job))
    if random(4) == 1 then error(pick { "thrown", {} }) end
    local held, level = {}, HOOKED
    while debug.getinfo(level, "") do
      held[#held + 1] = select(2, debug.getlocal(level, random(4)))
      level = level + 1
    end
    spoil.harm(held)
  end)
end

local function reset()
  core.set_mixed_precision(nil)
  core.set_profiling(false)
  core.report_fallbacks(false)
  mx.memory.set_limit(mx.memory.stats().live + MEMORY_ALLOWANCE)
  collectgarbage("generational", 20)
end

--- Most visits go where a crash is likeliest. The operators share their C function, and have a spec of their own too.
local function weight(entry)
  local is_native = type(entry.fn) == "function" and debug.getinfo(entry.fn, "S").what == "C"
  local is_operator = is_native and debug.getinfo(entry.fn, "u").nups == 3
  return (is_native and not is_operator and 6 or 1) * (#entry.jobs > 0 and 3 or 1)
end

--- Gives `visit(number)`, the number of functions, and the number of visits that it takes to meet them all.
return function(announcer)
  announce = announcer
  confine()
  catalog.build()
  local visits = {}
  for _, entry in ipairs(catalog.functions) do
    for _ = 1, weight(entry) do visits[#visits + 1] = function() visit_function(entry) end end
  end
  for _ = 1, 20 * #catalog.callbacks do visits[#visits + 1] = visit_callback end
  math.randomseed(0)
  for i = #visits, 2, -1 do
    local other = random(i)
    visits[i], visits[other] = visits[other], visits[i]
  end
  collectgarbage()
  return function(number)
    math.randomseed(number)
    reset()
    visits[number % #visits + 1]()
  end, #catalog.functions, #visits
end
