-- Holds the library to what Gluon gives: see spec/fixtures/gluon/make.py.
require "spec.support.assertions"
local fixtures = require "spec.support.ops.fixtures"
local mx = require "mx"
local nd, nn, autograd = mx.nd, mx.nn, mx.autograd

local cases = fixtures.read_json "spec/fixtures/gluon/cases.json"
local arrays = nd.load "spec/fixtures/gluon/arrays.params"

local function each_case(group, check)
  for number, case in ipairs(cases[group]) do
    it(("%s, case %d"):format(case.class or case.name, number), function()
      check(case, function(role) return arrays[("%s.%d/%s"):format(group, number, role)] end)
    end)
  end
end

local function check_block(module, case, recorded)
  local args, inputs, names = { table.unpack(case.args) }, {}, {}
  args[#args + 1] = setmetatable(case.options, nil)
  for i = 1, case.inputs do inputs[i] = recorded("input" .. i):copy() end
  local block = module[case.class](table.unpack(args)):initialize()
  block(table.unpack(inputs))
  local params = block:collect_params()
  for name, parameter in pairs(params) do
    names[#names + 1] = name
    parameter:set_data(recorded("before:" .. name))
  end
  assert.same(case.parameters, names)
  assert.close(recorded "predicted", block(table.unpack(inputs)), 1e-4)
  if case.class ~= "SDMLLoss" then
    local variables = {}
    for i = 1, case.inputs do variables[i] = mx.sym.var("input" .. i) end
    local composed = nn.SymbolBlock(block(table.unpack(variables)), variables, params)
    assert.close(recorded "predicted", composed(table.unpack(inputs)), 1e-4)
  end

  inputs[1]:attach_grad()
  local output = autograd.record(function() return block(table.unpack(inputs)) end)
  output:backward(recorded "head")
  assert.close(recorded "output", output, 1e-4)
  assert.close(recorded "gradient", inputs[1].grad, 1e-4)
  for name, parameter in pairs(params) do
    local gradient = recorded("gradient:" .. name)
    assert.close(recorded("after:" .. name), parameter:data(), 1e-4)
    assert.equal(gradient and "write" or "null", parameter.grad_req)
    if gradient then assert.close(gradient, parameter:grad(), 1e-4) end
  end
end

describe("as in Gluon, the layer", function()
  each_case("layers", function(...) check_block(nn, ...) end)
end)

describe("as in Gluon, the loss", function()
  each_case("losses", function(...) check_block(mx.loss, ...) end)
end)

local function make_cell(recipe)
  local args = {}
  for i = 2, #recipe do
    args[i - 1] = type(recipe[i]) == "table" and type(recipe[i][1]) == "string" and make_cell(recipe[i]) or recipe[i]
  end
  return nn[recipe[1]](table.unpack(args))
end

local function flat(list)
  local pieces = {}
  for i, array in ipairs(list) do pieces[i] = array:reshape { -1 } end
  return nd.concat(pieces, { dim = 0 })
end

describe("as in Gluon, the cell", function()
  each_case("cells", function(case, recorded)
    local cell, x, names, used, gradients = make_cell(case.recipe):initialize(), recorded "input", {}, 0, {}
    local lengths = case.options.valid_length and nd.array(case.options.valid_length)
    local function unroll(inputs, valid_length)
      return cell:unroll(3, inputs, { layout = case.options.layout, valid_length = valid_length, merge_outputs = true })
    end
    unroll(x, lengths)
    for name, p in pairs(cell:collect_params()) do
      p:set_data(recorded "values"[{ { used + 1, used + p:data().size } }]:reshape(p.shape))
      names[#names + 1], gradients[#names + 1], used = name, p:grad(), used + p:data().size
    end
    assert.same(case.parameters, names)
    local function learn()
      local _ <close> = autograd.record()
      local output, states = unroll(x, lengths)
      autograd.backward { output:square():sum() + states[#states]:sum() }
      return output, flat(states)
    end
    for _, step in ipairs { learn, mx.compile(learn) } do
      cell:zero_grad()
      local output, states = step()
      assert.close(recorded "output", output, 1e-4)
      assert.close(recorded "states", states, 1e-4)
      assert.close(recorded "gradients", flat(gradients), 1e-4)
    end
    local variables = { mx.sym.var "x", lengths and mx.sym.var "lengths" }
    local composed = nn.SymbolBlock(unroll(table.unpack(variables)), variables, cell:collect_params())
    assert.close(recorded "output", composed(table.unpack { x, lengths }), 1e-4)
  end)
end)

describe("as in MXNet, the metric", function()
  each_case("metrics", function(case, recorded)
    local metric = mx.metric[case.class](setmetatable(case.options, nil))
    for _, rows in ipairs { { { 1, 5 } }, { { 6, 12 } } } do
      metric:update(recorded "labels"[rows], recorded "preds"[rows])
    end
    assert.equal(case.name, (metric:get()))
    assert.close(case.value, select(2, metric:get()))
  end)
end)

describe("as in Gluon, the optimizer", function()
  each_case("optimizers", function(case, recorded)
    local params = { a = nn.Parameter(), b = nn.Parameter { lr_mult = case.lr_mult, wd_mult = 2 } }
    for name, parameter in pairs(params) do parameter:set_data(recorded("before:" .. name)) end
    local trainer = mx.Trainer(params, case.name, setmetatable(case.options, nil))
    for _ = 1, 5 do
      autograd.record(function() return (params.a:data() ^ 3):sum() + (params.b:data() ^ 3):sum() end):backward()
      trainer:step(8)
    end
    for name, parameter in pairs(params) do assert.close(recorded("after:" .. name), parameter:data()) end
  end)
end)

describe("as in MXNet, the schedule", function()
  each_case("schedules", function(case)
    local schedule = mx.lr_scheduler[case.class](setmetatable(case.options, nil))
    for update, rate in ipairs(case.rates) do assert.near(rate, schedule(update), 1e-12) end
  end)
end)

describe("a file that Gluon saved", function()
  it("loads into a new network, which then gives Gluon's outputs", function()
    local Residual = nn.Block:extend "Residual"
    function Residual:init() self.body = nn.Sequential { nn.Dense(3, "relu"), nn.PReLU() } end

    function Residual:forward(x) return x + self.body(x) end

    local net = nn.Sequential { nn.Conv2D(2, 3), nn.BatchNorm(), nn.MaxPool2D(), nn.Dense(3), Residual() }
    net:load_parameters "spec/fixtures/gluon/network.params"
    assert.close(arrays["network/output"], net(arrays["network/input"]), 1e-4)
  end)
end)
