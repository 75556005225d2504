-- Replays the calls that spec/fixtures/make_numpy_fixtures.py recorded.
local compare = require "spec.support.compare"
local core = require "mx.core"
local mx = require "mx"
local shell = require "spec.support.shell"
local tables = require "mx.internal.tables"

local autograd, nd = mx.autograd, mx.nd
local numpy = {}

local SWEEP = os.getenv "MXLUA_NUMPY_RECORDS"
local FOLDER = SWEEP or "spec/fixtures/numpy"
local TOLERANCES = { float16 = 2e-3, float32 = 2e-6, float64 = 1e-10 }

--- The records of each function, by its name.
function numpy.records()
  local by_name = {}
  for _, path in ipairs(require "pl.dir".getfiles(FOLDER, "*.jsonl")) do
    for line in io.lines(path) do
      local name = line:match '^{"f":"(.-)"'
      by_name[name] = by_name[name] or {}
      table.insert(by_name[name], line)
    end
  end
  return by_name
end

--- The function with a name such as "sum" or "linalg.inv".
function numpy.find(name)
  local found = mx.np
  for part in name:gmatch "[^.]+" do found = found[part] end
  return found
end

--- The dtype and the shape, if a value stands for an array.
local function type_of(value)
  for key, shape in pairs(type(value) == "table" and value.v and value or {}) do
    if key ~= "v" and key ~= "coarse" then return key, shape end
  end
end

local function make_array(values, dtype, shape)
  return #values == 0 and nd.zeros(shape, { dtype = dtype })
      or core.view(nd.array(values, { dtype = dtype }), 0, shape)
end

--- A copy of nested tables, with what `change` gives for each leaf that `is_leaf` accepts.
local function map(value, is_leaf, change)
  if is_leaf(value) then return change(value) end
  if value == mx.json.null then return nil end
  if type(value) ~= "table" then return value end
  local copy = {}
  for key, item in ipairs(value) do copy[key] = map(item, is_leaf, change) end
  for _, key in ipairs(tables.sorted_keys(value, "string")) do
    copy[key] = map(value[key], is_leaf, change)
  end
  return copy
end

local function arrays_in(value)
  local found = {}
  map(value, core.is_array, function(array) found[#found + 1] = array end)
  return found
end

--- The arrays that a call takes, and the call as a function of those.
local function prepare(record)
  local given, arrays, fn = { record["in"], record.named }, {}, numpy.find(record.f)
  map(given, type_of, function(value) arrays[#arrays + 1] = make_array(value.v, type_of(value)) end)
  return arrays, function(...)
    local rest, count = { ... }, #record["in"]
    local arguments, named = table.unpack(map(given, type_of, function() return table.remove(rest, 1) end))
    if named then count, arguments[count + 1] = count + 1, named end
    return fn(table.unpack(arguments, 1, count))
  end
end

local function values_of(array) return select(2, compare.flatten(array)) end

local function check_result(expected, actual, slack)
  local dtype, shape = type_of(expected)
  if dtype then
    local wanted = ("%s %s"):format(dtype, compare.shape_text(shape))
    local got = core.is_array(actual) and ("%s %s"):format(actual.dtype, compare.shape_text(actual.shape))
    assert(wanted == got, ("expected %s, got %s"):format(wanted, got or tostring(actual)))
    local tolerance = (TOLERANCES[expected.coarse and "float16" or dtype] or 0) * slack
    local problem = compare.mismatch(expected.v, values_of(actual), tolerance)
    assert(not problem, problem)
  elseif type(expected) == "table" then
    assert(type(actual) == "table" and #actual == #expected, ("expected a list of %d"):format(#expected))
    for key, item in pairs(expected) do check_result(item, actual[key], slack) end
  else
    assert(expected == actual, ("expected %s, got %s"):format(expected, actual))
  end
end

local function slack_of(record) return record.slack or 1 end

local function storage_of(array) return array.size > 0 and core.place_of(array):match "^(.-)%+" or nil end


--- The result is NumPy's. The arguments stay as they were, and share nothing with it.
local function check_values(record)
  local arrays, run = prepare(record)
  local result = run(table.unpack(arrays))
  check_result(record.out, result, slack_of(record))
  if record.writes then return check_result(record.out, arrays[1], slack_of(record)) end
  local is_argument = {}
  for i, original in ipairs((prepare(record))) do
    assert(not compare.mismatch(values_of(original), values_of(arrays[i]), 0), "an argument has changed")
    is_argument[storage_of(arrays[i]) or false] = true
  end
  for _, array in ipairs(record.view and {} or arrays_in(result)) do
    assert(not is_argument[storage_of(array)], "the result shares its elements with an argument")
  end
end

--- So it is when compiled: at the call that makes the plan, and at one that replays it on other arrays.
local function check_compiled(record)
  local compiled = mx.compile(select(2, prepare(record)))
  for _ = 1, 2 do check_result(record.out, compiled(table.unpack((prepare(record)))), slack_of(record)) end
end

--- And under vmap, for each of two items, unless it has to read their values.
local function check_mapped(record)
  local arrays, run = prepare(record)
  if not arrays[1] then return end
  for i, array in ipairs(arrays) do arrays[i] = mx.np.stack { array, array } end
  local ok, result = pcall(mx.vmap(run), table.unpack(arrays))
  if not ok then return assert(result:find "cannot be read" or result:find "depends on the data", result) end
  local second = map(result, core.is_array, function(both) return mx.np.take(both, 1, 0) end)
  check_result(record.out, second, slack_of(record))
end

local function is_float(array) return array.dtype:find "float" ~= nil end

local function noise_like(array, seed)
  local values = {}
  for i = 1, array.size do values[i] = math.sin(i * 2.4 + seed) end
  return make_array(values, array.dtype, array.shape)
end

--- One number that depends on every float in the results, with no axes left.
local function project(results)
  local total = nd.zeros({ 1 }, { dtype = "float64" })
  for i, array in ipairs(arrays_in(results)) do
    if is_float(array) and array.size > 0 then
      if array.dtype ~= "float64" then return nil end -- Finite differences would be lost in its rounding.
      total = total + (array * noise_like(array, i)):sum()
    end
  end
  return total
end

--- The derivative of `fn` along a fixed direction, as a function of the same arrays, which are marked.
local function slope_of(fn, floats)
  return function(arrays)
    local y, variables, slopes = fn(arrays), {}, nd.zeros({ 1 }, { dtype = "float64" })
    for i, position in ipairs(floats) do variables[i] = arrays[position] end
    for _, variable in ipairs(variables) do y = y + variable:sum() * 0 end -- It may depend on none of them.
    for i, gradient in ipairs(autograd.grad({ y }, variables, { create_graph = true })) do
      slopes = slopes + (gradient * noise_like(gradient, -floats[i])):sum()
    end
    return slopes
  end
end

local STEP = 1e-6

--- First and second derivatives, in float64, are the finite differences.
--- @return boolean is_checked Not if nothing is a float, or the function is not finite and smooth there.
local function check_gradients(record)
  local arrays, run = prepare(record)
  local floats = {}
  for i, array in ipairs(arrays) do
    if is_float(array) then arrays[i] = array:astype "float64" end
    if mx.np.any(mx.np.isinf(array)):item() == 1 then return false end
    if is_float(array) and array.size > 0 then floats[#floats + 1] = i end
  end
  local function evaluate(fn, offset)
    local moved = { table.unpack(arrays) }
    for _, i in ipairs(floats) do
      moved[i] = arrays[i] + noise_like(arrays[i], -i) * offset
      moved[i]:attach_grad()
    end
    local y = autograd.record(function() return fn(moved) end)
    return y and y:item() or 0 / 0
  end
  local function fn(moved) return project(run(table.unpack(moved))) end
  for order = 1, record.gradient ~= false and floats[1] and 2 or 0 do
    local is_valid, below = pcall(evaluate, fn, -STEP)
    local is_valid_too, above = pcall(evaluate, fn, STEP)
    local here = evaluate(fn, 0)
    local difference = is_valid and is_valid_too and (above - below) / (2 * STEP) or 0 / 0
    local bend = difference == difference and math.abs(above - 2 * here + below) / STEP
    local is_smooth = bend and bend < 1e-4 * (1 + math.abs(difference))
    if not (is_smooth and math.abs(here) + math.abs(difference) < 1e3) then return order > 1 end
    fn = slope_of(fn, floats)
    local problem = compare.mismatch({ difference }, { evaluate(fn, 0) }, 1e-4 * math.max(slack_of(record), 1))
    assert(not problem, ("order %d: %s"):format(order, problem))
  end
  return record.gradient ~= false and floats[1] ~= nil
end

--- Where NumPy raises an error, the message here names the function, and is no accident of its Lua.
local function check_refusal(record)
  local arrays, run = prepare(record)
  local ok, message = pcall(run, table.unpack(arrays))
  assert(not ok, "expected an error")
  assert(message:find("np." .. record.f .. ": ", 1, true) and not message:find "^mx/", message)
end

-- Of each function, how many calls are compiled, and how many are differentiated. A sweep does so with all.
local MOST_SLOW_CHECKS = SWEEP and math.huge or 2

--- Replays the lines of one function, last first, so that the slow checks meet several axes.
--- @return string[] problems
function numpy.replay(lines)
  local problems, compiled, differentiated = {}, 0, 0
  local function check(record)
    if record.spec then
      return assert(shell.read(record.spec):find(record.f:match "[%w_]+$"), "its spec leaves it out")
    end
    if record.fails then return check_refusal(record) end
    check_values(record)
    compiled = compiled + 1
    if compiled <= MOST_SLOW_CHECKS then check_compiled(record) end
    if compiled == 1 then check_mapped(record) end
    if differentiated < MOST_SLOW_CHECKS and check_gradients(record) then differentiated = differentiated + 1 end
  end
  for i = #lines, 1, -1 do
    local ok, problem = pcall(check, mx.json.decode(lines[i]))
    problems[#problems + 1] = not ok and ("%s\n  in %s"):format(problem, lines[i]) or nil
  end
  return problems
end

return numpy
