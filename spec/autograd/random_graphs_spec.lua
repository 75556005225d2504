-- Seeded random programs, each run on arrays under the tape and as a symbol under several executors.
require "spec.support.assertions"
local mx = require "mx"

local autograd, nd, sym = mx.autograd, mx.nd, mx.sym

local SHAPE, CHANNELS, PROGRAMS = { 2, 4, 3, 3 }, 4, 150
local SHAPES = { a = SHAPE, b = SHAPE, c = SHAPE, kernel = { 4, 4, 3, 3 }, gamma = { 4 }, beta = { 4 } }
local STATES = { mean = { 4 }, var = { 4 } }

local function convolve(x, v)
  return x:Convolution(v.kernel, { kernel = { 3, 3 }, pad = { 1, 1 }, num_filter = CHANNELS, no_bias = true })
end

-- Each takes two earlier values of one shape and the named inputs, and gives one or more of that shape.
local STEPS = {
  function(x) return x:tanh() end,
  function(x) return x:relu() end,
  function(x) return x:sigmoid() * 2 - 1 end,
  function(x) return x:identity() end,
  function(x, y) return x + y end,
  function(x, y) return (x * y):tanh() end,
  function(x, y) return x:add_n(y, x) end,
  function(x, y) return x:BlockGrad() - y end,
  function(x, y) return x + y:ones_like() end,
  function(x) return x:reshape { 8, 9 }:reshape(SHAPE) end,
  function(x, y) return (x:flatten() + y:flatten()):reshape_like(x) end,
  function(x) return x:transpose { 0, 1, 3, 2 } end,
  function(x, y) return x - y:mean { axis = 1, keepdims = true } end,
  function(x) return x:softmax { axis = 1 } end,
  function(x) return x:astype "float64":sin():astype "float32" end,
  function(x) return x:Pooling { kernel = { 3, 3 }, pad = { 1, 1 }, pool_type = "avg" } end,
  function(x, y)
    local parts = x:concat(y, { dim = 3 }):split { num_outputs = 2, axis = 3 }
    return parts[2], parts[1]
  end,
  function(x, _, v) return convolve(x, v) end,
  function(x, _, v) return x:BatchNorm(v.gamma, v.beta, v.mean, v.var, { fix_gamma = false, eps = 0.1 }) end,
  function(x, _, v) return x:BatchNorm(v.gamma, v.beta, v.mean, v.var, { eps = 0.1 }):relu() end,
  function(x, _, v) return x:BatchNorm(v.gamma, v.beta, v.mean, v.var, { eps = 0.1 }):clip(0, 0.75) end,
  function(x, y, v) return (convolve(x, v) + y):relu() end,
  function(x, _, v) return convolve(x, v):BatchNorm(v.gamma, v.beta, v.mean, v.var, { fix_gamma = false, eps = 2 }) end,
  function(x, y) return x:batch_dot(y:swapaxes(2, 3)):tanh() end,
  function(x) return x:relu():Pooling { kernel = { 3, 3 }, pad = { 1, 1 } } end,
  function(x, _, v) return x * (v.mean + 1):reshape { 1, CHANNELS, 1, 1 } end,
}

local function dropout(x) return x:Dropout { p = 0.3 } end

-- Every value is used or is a head, so that both ways perform the same mutations.
local function make_program(seed, extra_step)
  math.randomseed(seed)
  local choices = {}
  for i = 1, math.random(3, 30) do
    local step = i % 4 == 0 and extra_step or STEPS[math.random(#STEPS)]
    choices[i] = { step, math.random(), math.random() }
  end
  local extra_heads = { math.random(), math.random() }
  return function(inputs)
    local values, is_used, heads = { inputs.a, inputs.b, inputs.c }, {}, {}
    local function pick(fraction) return #values - math.floor(fraction ^ 2 * #values) end
    for _, choice in ipairs(choices) do
      local x, y = pick(choice[2]), pick(choice[3])
      is_used[x], is_used[y] = true, is_used[y] or x == y
      for _, value in ipairs { choice[1](values[x], values[y], inputs) } do values[#values + 1] = value end
    end
    for i, value in ipairs(values) do heads[#heads + 1] = not is_used[i] and value or nil end
    for _, fraction in ipairs(extra_heads) do heads[#heads + 1] = values[pick(fraction)] end
    return heads
  end
end

local function make_arrays(seed)
  mx.random.seed(seed)
  local arrays = {}
  for _, name in ipairs { "a", "b", "c", "kernel", "gamma", "beta", "mean", "var" } do
    arrays[name] = nd.random.uniform(-1, 1, { shape = SHAPES[name] or STATES[name] }) * (name == "kernel" and 0.2 or 1)
  end
  arrays.var = arrays.var:abs()
  return arrays
end

local function head_gradients(count)
  local grads = {}
  for i = 1, count do grads[i] = nd.random.uniform(-1, 1, { shape = SHAPE }) end
  return grads
end

local function results(outputs, arrays, grads)
  local all = { mean = arrays.mean, var = arrays.var }
  for i, output in ipairs(outputs) do all["output " .. i] = output end
  for name, grad in pairs(grads) do all["gradient of " .. name] = grad end
  return all
end

local function make_grads()
  local grads = {}
  for name, shape in pairs(SHAPES) do grads[name] = nd.zeros(shape) end
  return grads
end

-- The wrappers may compile the program, or the whole step.
local function run_eagerly(program, seed, wrap_program, wrap_step)
  local arrays, grads = make_arrays(seed), make_grads()
  for name, grad in pairs(grads) do autograd.mark_variables(arrays[name], grad) end
  local function step()
    local outputs = autograd.record(function() return (wrap_program and wrap_program(program) or program)(arrays) end)
    autograd.backward(outputs, head_gradients(#outputs))
    return outputs
  end
  return results((wrap_step and wrap_step(step) or step)(), arrays, grads)
end

local function infer(program, seed)
  local arrays = make_arrays(seed)
  return results(program(arrays), arrays, {})
end

local function run_bound(symbol, seed, settings)
  local arrays, grads, wanted = make_arrays(seed), make_grads(), {}
  for _, name in ipairs(symbol:list_arguments()) do wanted[name] = grads[name] end
  local all = { args_grad = wanted, aux_states = arrays }
  for key, value in pairs(settings) do all[key] = value end
  local executor <close> = symbol:bind(mx.cpu(), arrays, all)
  local outputs = executor:forward { is_train = true }
  executor:backward(head_gradients(#outputs))
  return results(outputs, arrays, grads)
end

local function compose(program)
  local variables = setmetatable({}, {
    __index = function(made, name) return rawset(made, name, sym.var(name))[name] end,
  })
  return sym.Group(program(variables))
end

local WAYS = {
  ["with no reuse"] = { reuse_memory = false },
  ["adding gradients"] = { grad_req = "add" },
  mirrored = { mirror = true },
  ["mirrored at random"] = { mirror = function() return math.random() < 0.7 end },
}

local function compare(expected, actual, seed, way)
  for name, array in pairs(expected) do
    local gap, scale = (array - actual[name]):abs():max():item(), math.max(1, array:abs():max():item())
    assert(gap <= 1e-4 * scale, ("seed %d, %s: %s is off by %g"):format(seed, way, name, gap))
  end
end

describe("a random graph with shared inputs, several outputs and mutation", function()
  it("gives the same values, gradients and states on the tape and in every executor", function()
    for seed = 1, PROGRAMS do
      local program = make_program(seed)
      local expected, symbol = run_eagerly(program, seed), compose(program)
      compare(expected, run_bound(symbol, seed, {}), seed, "plain")
      compare(expected, run_bound(sym.load_json(symbol:tojson()), seed, {}), seed, "saved and loaded")
      for way, settings in pairs(WAYS) do compare(expected, run_bound(symbol, seed, settings), seed, way) end
    end
  end)

  it("gives them compiled too, with each pass alone, with each left out, and with all", function()
    local passes = require("mx.core").optimizing_passes
    for seed = 1, PROGRAMS do
      local program, chosen = make_program(seed), passes[seed % #passes + 1]
      local trained, inferred, alone = run_eagerly(program, seed), infer(program, seed), {}
      for _, pass in ipairs(passes) do alone[pass] = pass == chosen end
      for way, setting in pairs { all = true, [chosen] = alone, ["no " .. chosen] = { [chosen] = false } } do
        local function compile(fn) return mx.compile(fn, { passes = setting }) end
        compare(trained, run_eagerly(program, seed, compile), seed, way .. ", under the tape")
        compare(trained, run_eagerly(program, seed, nil, compile), seed, way .. ", as a step")
        compare(inferred, infer(compile(program), seed), seed, way .. ", in inference")
      end
    end
  end)

  -- An executor draws in the order of its own nodes, which need not be the order of the calls.
  it("draws the same random numbers however it is planned", function()
    for seed = 1, PROGRAMS // 3 do
      local symbol = compose(make_program(seed, dropout))
      local expected = run_bound(symbol, seed, {})
      for way, settings in pairs(WAYS) do compare(expected, run_bound(symbol, seed, settings), seed, way) end
    end
  end)
end)
