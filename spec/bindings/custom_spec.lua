local derivatives = require "spec.support.derivatives"
local mx = require "mx"

local autograd, nd, nn, sym = mx.autograd, mx.nd, mx.nn, mx.sym
local noise = derivatives.noise

local function marked(values)
  local x = nd.array(values)
  x:attach_grad()
  return x
end

local function hybridized(fn)
  local block = nn.Lambda(fn)
  block:hybridize()
  return block
end

describe("an operator defined in Lua", function()
  local registered = {}
  local function register(descriptor)
    registered[descriptor.name] = true
    return mx.ops.register(descriptor)
  end
  after_each(function()
    for name in pairs(registered) do pcall(mx.ops.unregister, name) end
  end)

  -- scale * x ^ power. Its backward reads what forward kept in the instance.
  local function register_power()
    return register {
      name = "scaled_power",
      doc = "A power, scaled.",
      attributes = { { name = "power", type = "integer", doc = "The exponent." }, { name = "scale", default = 1 } },
      backward_dependencies = { "out_grad" },
      forward = function(self, _, req, in_data, out_data)
        self.x = in_data[1]
        self:assign(out_data[1], req[1], in_data[1] ^ self.power * self.scale)
      end,
      backward = function(self, req, out_grad, _, _, in_grad)
        self:assign(in_grad[1], req[1], out_grad[1] * self.x ^ (self.power - 1) * self.power * self.scale)
      end,
    }
  end

  it("is called as any other, and described as any other", function()
    local operator, x = register_power(), nd.array { 1, 2 }
    for _, y in ipairs {
      operator(x, 3, 0.5), nd.scaled_power(x, 3, { scale = 0.5 }), x:scaled_power { power = 3, scale = "0.5" },
      nd.scaled_power { data = x, power = 3, scale = 0.5 },
      nd.Custom(x, { op_type = "scaled_power", power = 3, scale = 0.5 }),
      x:Custom("scaled_power", 3, 0.5), nd.scaled_power({ x }, { power = 3, scale = 0.5, out = nd.zeros { 2 } }),
    } do
      assert.close({ 0.5, 4 }, y)
    end
    assert.close({ 2, 6 }, nd.scaled_power(x, 2, { out = x, req = "add" }))
    local info = mx.ops.info "scaled_power"
    assert.same({ "A power, scaled.", { "data" }, { "output" }, true },
      { info.doc, info.inputs, info.outputs, info.differentiable })
    assert.same({ name = "power", type = "integer", required = true, doc = "The exponent." }, info.attributes[1])
    assert.matches(" scaled_power ", table.concat(mx.ops.list(), " "))
    assert.fails_with(function() x:scaled_power() end, "scaled_power", "'power' is required")
    assert.fails_with(function() x:scaled_power(1.5) end, "'power' expects an integer")
    assert.fails_with(function() x:scaled_power { power = 1, scal = 2 } end, "did you mean 'scale'")
    assert.fails_with(function() nd.scaled_power(x, x, 2) end, "scaled_power", "expected 1 input (data), got 2")
    assert.fails_with(function() x:Custom { op_type = "scaled_powr" } end, "did you mean 'scaled_power'")
  end)

  it("has a state for each call, wherever it runs", function()
    register_power()
    local function square(x) return x:scaled_power(2) end
    local symbol = sym.var "x":scaled_power(2)
    local looped = sym.contrib.foreach(square, sym.var "x"):reshape { -1 }
    local blocks = { nn.SymbolBlock(symbol, { "x" }), nn.SymbolBlock(looped, { "x" }) }
    for _, fn in ipairs { square, hybridized(square), table.unpack(blocks) } do
      local x = marked { 1, 2 }
      autograd.record(function() return fn(fn(x)) + fn(x + 1) end):backward()
      assert.close({ 4 + 4, 32 + 6 }, x.grad)
    end
    local first, second = symbol:simple_bind(mx.cpu(), { x = { 1 } }), symbol:simple_bind(mx.cpu(), { x = { 1 } })
    first:forward { is_train = true, x = { 3 } }
    second:forward { is_train = true, x = { 5 } }
    first:backward { nd.ones { 1 } }
    assert.close({ 6 }, first.grad_dict.x)
  end)

  it("is part of a compiled step, and runs on every call", function()
    register_power()
    local w = marked { 3 }
    local step = mx.compile(function(x)
      autograd.record(function() return (w * x):scaled_power(2) end):backward()
      nd.sgd_update(w, w.grad, 0.25, { out = w })
    end)
    for _ = 1, 3 do step(nd.ones { 1 }) end
    assert.close({ 3 / 8 }, w)
  end)

  it("keeps its instance from run to run, and updates its auxiliary states once", function()
    local instances = 0
    register {
      name = "centered",
      arguments = { "data", "gain" },
      auxiliary_states = { "total" },
      hidden_outputs = { "deviation" },
      in_place = { "data" },
      workspace = function(_, shapes) return { shapes[1][2] } end,
      infer_shape = function(_, shapes)
        local row = { shapes[1][2] }
        return { shapes[1], row }, { shapes[1], shapes[1] }, { row }
      end,
      init = function(_, ctx, shapes, dtypes)
        instances = instances + 1
        assert.same({ mx.cpu(), { 2, 2 }, "float32" }, { ctx, shapes[1], dtypes[2] })
      end,
      forward = function(self, is_train, _, in_data, _, aux)
        local mean = in_data[1]:mean { axis = 0, out = self.workspace }
        if is_train then aux[1][{}] = aux[1] + mean end
        return (in_data[1] - mean) * in_data[2], in_data[1] - mean
      end,
      backward_dependencies = { "output_grad", "deviation" },
      backward = function(_, req, out_grad, in_data, out_data)
        assert.same({ { "null", "write" }, { false, false }, false }, { req, in_data, out_data[1] })
        return nil, (out_grad[1] * out_data[2]):sum { axis = 0 }
      end,
    }
    local symbol = sym.centered(sym.var "x", { name = "c" })
    assert.same({ { "x", "c_gain" }, { "c_total" }, { "c_output" } },
      { symbol:list_arguments(), symbol:list_auxiliary_states(), symbol:list_outputs() })
    local executor <close> = symbol:simple_bind(mx.cpu(), { x = { 2, 2 } }, { grad_req = { c_gain = "write" } })
    for _, is_train in ipairs { false, true, true } do
      local y = executor:forward { is_train = is_train, x = { { 1, 2 }, { 3, 6 } }, c_gain = { 1, 2 } }[1]
      assert.close({ { -1, -4 }, { 1, 4 } }, y)
    end
    for _ = 1, 2 do executor:backward { nd.array { { 0, 0 }, { 1, 1 } } } end
    assert.same({ { 1, 2 }, { 4, 8 }, 1 },
      { executor.grad_dict.c_gain:totable(), executor.aux_dict.c_total:totable(), instances })

    local gain, total, x = marked { 1, 1 }, nd.zeros { 2 }, nd.array { { 1, 2 }, { 3, 6 } }
    local function center(data) return nd.centered(data, gain, total) end
    for _, fn in ipairs { center, hybridized(center) } do
      autograd.record(function() return fn(x)[2] + fn(x)[2] end):backward()
      assert.close({ 2, 4 }, gain.grad)
    end
    assert.close({ 8, 16 }, total)
  end)

  it("repeats its draws when it is mirrored", function()
    register {
      name = "jitter",
      forward = function(_, _, _, in_data) return in_data[1] * nd.random.uniform { shape = in_data[1].shape } end,
      backward = function(_, _, out_grad, in_data, out_data) return out_grad[1] * out_data[1] / in_data[1] end,
    }
    local symbol = sym.var "x":jitter { force_mirroring = true } * 1
    local executor <close> = symbol:simple_bind(mx.cpu(), { x = { 4 } })
    local y = executor:forward { is_train = true, x = nd.ones { 4 } }[1]
    executor:backward { nd.ones { 4 } }
    assert.matches("mirror", executor:debug_str())
    assert.close(y, executor.grad_dict.x)
  end)

  it("takes MXNet's classes, and is the op_type of a node in a file", function()
    local Softmax = mx.operator.CustomOp:extend "Softmax"
    function Softmax:forward(_, req, in_data, out_data) self:assign(out_data[1], req[1], in_data[1]:softmax()) end

    function Softmax:backward(req, _, in_data, out_data, in_grad)
      self:assign(in_grad[1], req[1], (out_data[1] - in_data[2]:one_hot(2)) * self.scale)
    end

    local Prop = mx.operator.CustomOpProp:extend "SoftmaxProp"
    function Prop:init(kwargs) self.need_top_grad, self.scale = false, kwargs.scale end

    function Prop.list_arguments() return { "data", "label" } end

    function Prop.infer_shape(_, shapes) return { shapes[1], { shapes[1][1] } }, { shapes[1] }, {} end

    function Prop:create_operator() return setmetatable({ scale = self.scale }, Softmax) end

    local from_mxnet = [=[{"nodes": [
      {"op": "null", "name": "x", "inputs": []}, {"op": "null", "name": "y", "inputs": []},
      {"op": "Custom", "name": "head", "attrs": {"op_type": "softmax", "scale": "2.0"},
       "inputs": [[0, 0, 0], [1, 0, 0]]}],
      "heads": [[2, 0, 0]], "attrs": {"mxnet_version": ["int", 10901]}}]=]
    assert.fails_with(function() sym.load_json(from_mxnet) end, 'Custom ("softmax", which is not registered)')
    registered.softmax = mx.operator.register "softmax" (Prop)
    local x, y = sym.var "x", sym.var "y"
    local composed = sym.Custom { data = x, label = y, op_type = "softmax", scale = 2, name = "head" }
    assert.same({ op_type = "softmax", scale = "2" }, composed:list_attr())
    assert.matches('"op": "Custom"', composed:tojson())
    for _, symbol in ipairs { sym.load_json(from_mxnet), composed, sym.load_json(composed:tojson()) } do
      local executor <close> = symbol:simple_bind(mx.cpu(), { x = { 1, 2 } })
      executor:forward { is_train = true, y = { 1 } }
      executor:backward()
      assert.close({ { 1, -1 } }, executor.grad_dict.x)
    end
  end)

  it("may have no inputs, several outputs and dtypes of its own", function()
    register {
      name = "ramps",
      attributes = {
        shape = "integers",
        dtype = { type = "dtype", default = "int32" },
        way = { choices = { "up", "down" }, default = "up" },
      },
      arguments = {},
      outputs = { "up", "down" },
      infer_shape = function(self) return { self.shape, self.shape } end,
      infer_type = function(self) return { self.dtype } end,
      forward = function(self) return nd.arange(0, self.shape[1]), -nd.arange(0, self.shape[1]) end,
    }
    for _, ys in ipairs { nd.ramps { shape = { 2 } }, sym.ramps { shape = 2 }:eval {} } do
      assert.same({ "int32", { 0, 1 }, "float32", { 0, -1 } },
        { ys[1].dtype, ys[1]:totable(), ys[2].dtype, ys[2]:totable() })
    end
    assert.fails_with(function() nd.ramps { shape = 2, way = "left" } end, "one of up, down", "'left'")
  end)

  it("has every order if its gradient is composed, and otherwise says that it has not", function()
    register {
      name = "sine_times",
      arguments = { "x", "y" },
      forward = function(_, _, _, in_data) return in_data[1]:sin() * in_data[2] end,
      gradient = function(_, out_grad, in_data)
        return out_grad[1] * in_data[1]:cos() * in_data[2], out_grad[1] * in_data[1]:sin()
      end,
    }
    derivatives.check(3, nd.sine_times, { noise({ 3 }, 1), noise({ 3 }, 2) })
    derivatives.check(2, hybridized(nd.sine_times), { noise({ 3 }, 1), noise({ 3 }, 2) })

    register_power()
    register { name = "opaque", forward = function(_, _, _, in_data) return in_data[1] end }
    local x = marked { 2 }
    local _ <close> = autograd.record()
    for _, fn in ipairs { nd.scaled_power, hybridized(nd.scaled_power) } do
      local slope = autograd.grad(fn(x, 3), x, { create_graph = true })[1]
      assert.close({ 12 }, slope)
      assert.fails_with(function() slope:backward() end, "scaled_power", "no gradient")
    end
    assert.fails_with(function() x:opaque():backward() end, "opaque", "no gradient")
  end)

  it("passes an error on with its traceback, and works afterwards", function()
    local fails = true
    local function deep_inside() error "it broke" end
    register {
      name = "fragile",
      forward = function(_, _, _, in_data)
        if fails then deep_inside() end
        return in_data[1]
      end,
    }
    local x = nd.ones { 1 }
    local executor <close> = sym.var "x":fragile { name = "f" }:bind(mx.cpu(), { x })
    local calls = { nd.fragile, mx.compile(nd.fragile), function() return executor:forward()[1] end }
    for _, call in ipairs(calls) do
      assert.fails_with(function() call(x) end, "fragile", "it broke", "stack traceback", "deep_inside",
        "custom_spec.lua")
    end
    fails = false
    for _, call in ipairs(calls) do assert.close({ 1 }, coroutine.wrap(call)(x)) end
  end)

  it("is held to what it declares", function()
    local function try(descriptor, ...)
      descriptor.name, descriptor.forward = "wrong", descriptor.forward or function() end
      assert.fails_with(function() register(descriptor)(nd.ones { 2 }) end, ...)
    end
    try({ forward = function() return nd.ones { 3 } end }, "wrong", "output 'output' to have shape (2), got (3)")
    try({ forward = coroutine.yield }, "yield")
    try({ infer_shape = function() return { { 3 } }, { { 3 } } end }, "expected 'data' of shape (3), got (2)")
    try({ infer_shape = function() end }, "infer_shape", "a list")
    try({ infer_type = function() return { "float" } end }, "float")
    try({ backwards = print }, "did you mean 'backward'")
    try({ outputs = {} }, "at least one output")
    try({ arguments = { "a", "a" } }, "two arrays are named 'a'")
    try({ backward_dependencies = { "dta" } }, "did you mean 'data'")
    try({ attributes = { k = { type = "integer", default = 0.5 } } }, "'k' expects an integer")
    assert.fails_with(function() mx.ops.register("relu", { forward = print }) end, "'relu' already")
  end)

  it("cannot pull the ground from under its caller", function()
    local meddle
    register {
      name = "meddler",
      forward = function(_, _, _, in_data)
        meddle()
        collectgarbage()
        return in_data[1] * 2
      end,
    }
    local x, out = marked { 1 }, nd.zeros { 1 }
    meddle = function()
      out:free()
      x:free()
    end
    assert.close({ 2 }, autograd.record(function() return x:meddler() end))
    meddle = function() nd.meddler(nd.ones { 1 }) end
    assert.fails_with(meddle, "meddler")
    local compiled = mx.compile(nd.meddler)
    meddle = function() compiled(nd.ones { 1 }) end
    assert.fails_with(meddle, "meddler")
    local executor = sym.var "x":meddler():simple_bind(mx.cpu(), { x = { 1 } }, { grad_req = "null" })
    meddle = function() executor:free() end
    assert.fails_with(function() executor:forward() end, "in the middle of a run")
  end)

  it("lets go of its instances, and outlives its name in what holds it", function()
    local alive = setmetatable({}, { __mode = "k" })
    register {
      name = "brief",
      forward = function(self, _, _, in_data)
        alive[self] = true
        return in_data[1] + 1
      end,
      backward = function(_, _, out_grad) return out_grad end,
    }
    local symbol, x = sym.var "x":brief(), marked { 1 }
    autograd.record(function() return x:brief() end):backward()
    autograd.record(function() x:brief() end)
    mx.ops.unregister "brief"
    assert.fails_with(function() return nd.brief end, "there is no nd.brief")
    assert.close({ 2 }, symbol:eval { x = x }[1])
    for _ = 1, 2 do collectgarbage() end
    assert.is_nil(next(alive))
  end)
end)

describe("autograd.Function", function()
  local Sigmoid = autograd.Function:extend "Sigmoid"
  function Sigmoid:forward(x)
    assert.is_false(autograd.is_recording())
    local y = 1 / (1 + (-x):exp())
    self:save_for_backward(y)
    return y
  end

  function Sigmoid:backward(dy)
    local y = table.unpack(self.saved_tensors)
    return dy * y * (1 - y)
  end

  it("keeps what it saved through a call that is not recorded", function()
    local sigmoid, x = Sigmoid(), nd.zeros { 1 }
    x:attach_grad()
    local y = autograd.record(function() return sigmoid(x) end)
    sigmoid(nd.array { 5 })
    y:backward()
    assert.close({ 0.25 }, x.grad)
  end)

  it("replaces the gradient, eagerly and in a plan, however often an instance is called", function()
    local sigmoid = Sigmoid()
    local function twice(x) return sigmoid(sigmoid(x) * 3) end
    for _, fn in ipairs { twice, hybridized(twice) } do derivatives.check(1, fn, { noise({ 4 }, 1) }) end
    local Round = autograd.Function:extend("Round", {
      forward = function(_, x) return x:round() end, backward = function(_, dy) return dy end,
    })
    local x = marked { 0.3, 1.8 }
    local step = mx.compile(function() autograd.record(function() return Round()(x) ^ 2 end):backward() end)
    step()
    assert.close({ 0, 4 }, x.grad)
  end)

  it("takes several arrays and other values, and gives zeros for a gradient that did not come", function()
    local Pair = autograd.Function:extend "Pair"
    function Pair:forward(a, factor, b)
      self.factor = factor
      return a * factor, a + b
    end

    function Pair:backward(first, second) return first * self.factor + second, second end

    local a, b = marked { 1 }, marked { 2 }
    autograd.record(function() return (Pair()(a, 5, b)) end):backward()
    assert.same({ { 5 }, { 0 } }, { a.grad:totable(), b.grad:totable() })
  end)

  it("can run a backward pass of its own", function()
    local w = marked { 3 }
    local Checkpoint = autograd.Function:extend "Checkpoint"
    function Checkpoint:forward(x)
      self.x = x
      return x * w
    end

    function Checkpoint:backward(dy)
      local x = self.x:detach()
      x:attach_grad()
      autograd.record(function() return x * w end):backward(dy)
      return x.grad
    end

    local x = marked { 2 }
    autograd.record(function() return Checkpoint()(x * x) end):backward()
    assert.same({ { 12 }, { 4 } }, { x.grad:totable(), w.grad:totable() })
  end)

  it("has higher orders only if it says so", function()
    local x = marked { 0 }
    local slope = autograd.record(function() return autograd.grad(Sigmoid()(x), x, { create_graph = true })[1] end)
    assert.close({ 0.25 }, slope)
    assert.fails_with(function() slope:backward() end, "Sigmoid", "no gradient")
    local Smooth = Sigmoid:extend("Smooth", { higher_order = true })
    function Smooth:forward(input)
      self:save_for_backward(input:sigmoid())
      return self.saved_tensors[1]
    end

    derivatives.check(3, Smooth(), { noise({ 3 }, 1) })
    local y = autograd.record(function() return hybridized(function(input) return Smooth()(input) end)(x) end)
    autograd.grad(y, x, { create_graph = true })[1]:backward()
    assert.close({ 0 }, x.grad) -- The sigmoid's curvature at 0.
  end)

  it("reports a wrong gradient, a changed value and an error", function()
    local function try(backward, ...)
      local x = marked { 1, 2 }
      local y = autograd.record(function() return Sigmoid:extend("Bad", { backward = backward })()(x) end)
      if not backward then y[{}] = 0 end
      assert.fails_with(function() y:backward() end, "Bad", ...)
    end
    try(function() return nd.ones { 3 } end, "(2)", "(3)")
    try(function(_, dy) return dy, dy end, "each of 1 inputs, got 2")
    try(function() error "it broke" end, "it broke", "stack traceback")
    try(nil, "saved array 1 was changed")
  end)
end)
