-- Spoils the calls of valid cases, at random but repeatably. Each must end in a result or a clear error.
-- MXLUA_HOSTILE_ROUNDS sets how many calls an operator gets; MXLUA_HOSTILE_TRACE prints each first, to find a crash.
local calls = require("spec.support.ops.calls")
local checks = require("spec.support.ops.checks")
local core = require("mx.core")
local fixtures = require("spec.support.ops.fixtures")
local mx = require("mx")
local tensor = require("spec.support.ops.tensor")

local with = tensor.with

local ROUNDS = tonumber(os.getenv("MXLUA_HOSTILE_ROUNDS")) or 60
local MEMORY_ALLOWANCE, MOST_RANK = 4 << 20, 8
local DTYPES = { "float32", "float64", "float16", "bfloat16", "int8", "uint8", "int32", "int64", "bool" }
local INTEGERS = { 0, 1, -1, 2, -2, 3, -5, 64, 1 << 31, -(1 << 31), 1 << 32, 1 << 62, math.maxinteger, math.mininteger }
local ELEMENTS = { 0, -1, 100, -100, 0.5, 3e9, -3e9, 1e30, math.huge, -math.huge, 0 / 0 }
local TEXTS = { "", "()", "None", "True", "False", "nan", "inf", "1e300", "-0.5", "(1,1,1,1,1,1,1,1,1,1)", "word" }

local random = math.random
local function pick(list) return list[random(#list)] end

local function spoil_shape(input)
  local shape, axis = with(input.shape, {}), random(math.max(#input.shape, 1))
  pick({
    function() table.insert(shape, axis, random(2)) end,
    function() table.remove(shape) end,
    function() shape[axis] = 0 end,
    function() shape[axis] = 1 end,
    function() shape[axis] = (shape[axis] or 0) + 1 end,
    function() shape = {} end,
    function() while #shape < MOST_RANK do table.insert(shape, 1, 1) end end,
    function() -- Empty, but too long to loop over.
      shape[axis] = pick({ 1 << 31, 1 << 40 })
      shape[#shape > 1 and (axis + random(#shape - 1) - 1) % #shape + 1 or 2] = 0
    end,
  })()
  if #shape > MOST_RANK or #input.values == 0 then return {} end
  local values = {}
  for i = 1, tensor.size(shape) do values[i] = input.values[i] or input.values[1] or 1 end
  return { shape = shape, values = values, stype = false }
end

local function spoil_dtype(input)
  return { dtype = pick(DTYPES), values = tensor.map(input.values, function(x) return x > 0 and 1 or 0 end) }
end

local function spoil_element(input)
  if #input.values == 0 then return {} end
  local element = pick(tensor.is_float(input) and ELEMENTS or input.dtype:find("^int") and { -1, 100, -100 } or { 0 })
  return { values = with(input.values, { [random(#input.values)] = element }) }
end

local function spoil_storage(input)
  if #input.shape == 0 or #input.values == 0 then return {} end
  return { stype = #input.shape == 2 and pick({ "csr", "row_sparse" }) or "row_sparse" }
end

local function spoil_input(call)
  if #call.inputs == 0 then return call end
  local position = random(#call.inputs)
  local spoil = pick({ spoil_shape, spoil_shape, spoil_dtype, spoil_element, spoil_storage })
  return calls.with_input(call, position, spoil(call.inputs[position]))
end

-- The same change to every input gets past the checks that they agree.
local function spoil_every_input(call)
  local spoil, seed = pick({ spoil_shape, spoil_shape, spoil_dtype, spoil_storage }), random(1 << 30)
  for position, input in ipairs(call.inputs) do
    math.randomseed(seed)
    call = calls.with_input(call, position, spoil(input))
  end
  return call
end

local function spoil_input_count(call)
  local inputs = with(call.inputs, {})
  if random(2) == 1 then
    table.remove(inputs)
  else
    inputs[#inputs + 1] = inputs[1]
  end
  return with(call, { inputs = inputs, variables = false })
end

local function spoil_attribute(call)
  local attributes = mx.ops.info(call.op).attributes
  if #attributes == 0 then return spoil_input(call) end
  local attribute = pick(attributes)
  local text = call.attributes[attribute.name] or tostring(attribute.default)
  if attribute.choices and #attribute.choices > 0 and random(4) > 1 then
    text = pick(attribute.choices)
  elseif text:find("%d") and random(5) > 1 then
    text = text:gsub("%-?[%d.]+", function(number) return random(3) > 1 and pick(INTEGERS) or number end)
  else
    text = random(2) == 1 and pick(TEXTS) or tostring(pick(INTEGERS))
  end
  return with(call, { attributes = with(call.attributes, { [attribute.name] = text }) })
end

local SPOILERS = { spoil_input, spoil_input, spoil_every_input, spoil_input_count, spoil_attribute, spoil_attribute }

local function restore(saved)
  core.report_fallbacks(saved.reports)
  mx.memory.set_limit(0)
  collectgarbage("restart")
end

--- Runs spoiled forms of one operator's calls, under a memory limit.
return function(runner, valid_calls)
  local _ <close> = setmetatable({ reports = core.report_fallbacks(false) }, { __close = restore })
  collectgarbage("stop") -- Near a limit, full collections would take most of the time.
  for round = 1, ROUNDS do
    if round % 20 == 0 then collectgarbage("step") end
    mx.memory.set_limit(mx.memory.stats().live + MEMORY_ALLOWANCE)
    math.randomseed(round, #valid_calls[1].op)
    local call = pick(valid_calls)
    for _ = 1, random(2) do call = pick(SPOILERS)(call) end
    if os.getenv("MXLUA_HOSTILE_TRACE") then io.stderr:write(round, " ", fixtures.describe(call), "\n") end
    local ok, message = pcall(checks.survives, runner, with(call, { discard = true }))
    if not ok then error(fixtures.describe(call) .. ": " .. tostring(message), 0) end
  end
end
