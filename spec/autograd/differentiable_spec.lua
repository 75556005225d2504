-- The tape and the Gradient pass agree on what is differentiable: on where a gradient goes, where it is absent rather
-- than zero, and where it is an error.
require "spec.support.assertions"
local mx = require "mx"

local autograd, nd, sym = mx.autograd, mx.nd, mx.sym

local PROGRAMS, NAMES = 200, { "a", "b", "count" }

local function through(dtype) return function(x) return (x * 3):astype(dtype):astype "float32" end end

-- Each takes two earlier values, and gives one of their shape.
local STEPS = {
  function(x, y) return x + y end,
  function(x, y) return (x * y):tanh() end,
  function(x, y) return x:sin() - y end,
  function(x) return x:identity() end,
  through "int32",
  through "int64",
  through "float16",
  through "float64",
  function(x, y) return (x:astype "int32" * y:astype "int32" + 1):astype "float32" end,
  function(x) return x:relu():sqrt() end, -- Its slope at 0 is infinite.
  function(x, y) return x:sgd_update(y, { lr = 0.5 }) end, -- It has no gradient.
  function(x, y) return x:BlockGrad() * y end,
  function(x) return x:BlockGrad() end,
  function(x) return x:floor() end,
  function(x, y) return x:gt(y):astype "float32" end,
  function(x) return x:zeros_like() end,
  function(x, y) return x:reshape_like(y) end,
  function(x, y) return x:take(y:abs()) end,
  function(x, y) return x:gt(0):where(x, y) end,
  function(x) return x:argsort() end,
  function(x, y) return x:concat(y, { dim = 0 }):split { num_outputs = 2, axis = 0 }[2] end,
  function(x) return x:MakeLoss() end,
}

--- A function from three values to three others.
local function make_program(seed)
  math.randomseed(seed)
  local choices = {}
  for i = 1, math.random(2, 7) do
    choices[i] = { STEPS[math.random(#STEPS)], math.random(i + 2), math.random(i + 2) }
  end
  local second, third = math.random(#choices + 3), math.random(#choices + 3)
  return function(...)
    local values = { ... }
    for i, choice in ipairs(choices) do values[i + 3] = choice[1](values[choice[2]], values[choice[3]]) end
    return values[#values] * 1, values[second] * 1, values[third] * 1
  end
end

local function make_inputs()
  return {
    a = nd.array { 0.7, -1.3, 0, 2.2 },
    b = nd.array { -0.4, 1.9, 0.6, 0 },
    count = nd.array({ 2, 0, -1, 3 }, { dtype = "int32" }),
  }
end

local function head_gradient() return nd.array { 1.5, -2, 3, 4.25 } end

local function on_tape(model)
  local inputs, grads = make_inputs(), {}
  for _, x in pairs(inputs) do x:attach_grad() end
  autograd.record(function() return model(nd, inputs) end):backward(head_gradient())
  for name, x in pairs(inputs) do grads[name] = x.grad end
  return grads
end

local function bound(model)
  local inputs, variables, grads = make_inputs(), {}, {}
  for name, x in pairs(inputs) do variables[name], grads[name] = sym.var(name), x:zeros_like() end
  local symbol, wanted = model(sym, variables), {}
  for _, name in ipairs(symbol:list_arguments()) do wanted[name] = grads[name] end
  local executor <close> = symbol:bind(mx.cpu(), inputs, { args_grad = wanted })
  executor:forward { is_train = true }
  executor:backward { head_gradient() }
  return grads
end

local function check_all(make_model)
  local differentiable = 0
  for seed = 1, PROGRAMS do
    local model = make_model(make_program(seed))
    local has_gradient, expected = pcall(on_tape, model)
    local agrees, difference = pcall(function()
      if not has_gradient then
        assert.matches("no gradient", expected)
        return assert.fails_with(function() bound(model) end, "no gradient")
      end
      local actual = bound(model)
      for _, name in ipairs(NAMES) do assert.close(expected[name], actual[name], 1e-3) end
    end)
    assert(agrees, ("seed %d: %s"):format(seed, difference))
    differentiable = differentiable + (has_gradient and 1 or 0)
  end
  assert(differentiable > PROGRAMS / 2 and differentiable < PROGRAMS, "the programs should have both outcomes")
end

describe("a gradient", function()
  for way, differentiate in pairs { ["on the tape"] = on_tape, ["in an executor"] = bound } do
    it("passes through a cast to integers, as in MXNet, " .. way, function()
      local grads = differentiate(function(_, v) return v.a:astype "int32":astype "float32" end)
      assert.same({ 1, -2, 3, 4 }, grads.a:totable())
    end)

    it("needs no rule behind stop_gradient, " .. way, function()
      local grads = differentiate(function(_, v) return v.a:BlockGrad():sgd_update(v.b:floor(), { lr = 1 }) + v.a end)
      assert.close(head_gradient(), grads.a)
    end)
  end

  it("is the same on the tape and in an executor, for a random program", function()
    check_all(function(program)
      return function(_, v)
        local x, y = program(v.a, v.b, v.count:astype "float32")
        return x + y
      end
    end)
  end)

  it("is the same for a branch on arrays and as a subgraph", function()
    check_all(function(program)
      return function(F, v)
        local function chosen() return { program(v.a, v.b, v.count:astype "float32") } end
        return F.contrib.cond(v.a:sum():gt(0), chosen, function() return { v.b, v.b, v.b } end)[1]
      end
    end)
  end)

  it("is the same for a loop on arrays and as a subgraph, whose second state is dropped at the end", function()
    check_all(function(program)
      return function(F, v)
        local rows, states = F.contrib.foreach(function(row, states)
          local first, second, output = program(states[1] + row, states[2], v.b)
          return output, { first, second }
        end, F.stack(v.a, v.a * 2, -v.a), { v.count:astype "float32", v.a:BlockGrad() })
        return rows:sum { axis = 0 } + states[1]
      end
    end)
  end)
end)
