local derivatives = require "spec.support.derivatives"
local json = require "dkjson"
local mx = require "mx"
local recorded = require("spec.support.ops.fixtures").read_json "spec/fixtures/control_flow.json"

local autograd, nd, nn, sym = mx.autograd, mx.nd, mx.nn, mx.sym

local function branch(F, a)
  return F.contrib.cond(a.n:sum():gt(0), function() return { a.x * a.w, a.x:sin() } end,
    function() return { a.x + 1, a.w * a.w } end)
end

-- The graphs of spec/fixtures/make_control_flow_fixtures.py, on arrays or on symbols.
local MODELS = {
  recurrence = function(F, a)
    local scale = a.w:exp()
    local outputs, states = F.contrib.foreach(function(row, states)
      local state = (F.FullyConnected(row, a.fc_weight, a.fc_bias, { num_hidden = 2 }) + states[1] * scale):tanh()
      return state * 2, { state }
    end, a.x, { a.h })
    return { outputs, states[1] }
  end,
  two_sequences = function(F, a)
    local function body(r, s) return { r[1] * s, r[2] }, s + r[1] * r[2] end
    local outputs, total = F.contrib.foreach(body, { a.x, a.w }, a.h)
    return { outputs[1], outputs[2], total }
  end,
  counted = function(F, a)
    local outputs, last = F.contrib.while_loop(function(i) return i:lt(9) end,
      function(i, s) return s * a.w, { i + 1, s:sin() * a.w } end, { a.n, a.h }, { max_iterations = 3 })
    return { outputs, last[2] }
  end,
  stops_early = function(F, a)
    return (select(2, F.contrib.while_loop(function(s) return (s * s):sum():lt(20) end,
      function(s) return {}, { s * (a.w + 3) } end, { a.h }, 9)))
  end,
  then_branch = branch,
  else_branch = branch,
  nested = function(F, a)
    local function inner(item, total)
      total = total:cos() + item * a.w
      return total, total
    end
    local function loops()
      return { F.contrib.foreach(function(row, total) return F.contrib.foreach(inner, row, total) end, a.x, a.h) }
    end
    return F.contrib.cond(a.n:gt(0), loops, function() return { a.x:expand_dims(2) * 2, a.h * a.w } end)
  end,
}

local function map(source, fn)
  local mapped = {}
  for key, value in pairs(source) do mapped[key] = fn(value, key) end
  return mapped
end

local function to_array(values) return nd.array(values) end

local function expect(case, outputs, gradients)
  assert.equal(#case.outputs, #outputs)
  for i, expected in ipairs(case.outputs) do assert.close(expected, outputs[i]) end
  for name, expected in pairs(case.gradients) do assert.close(expected, gradients[name]) end
end

local function check_executor(case, symbol)
  local arguments = map(case.arguments, to_array)
  local executor <close> = symbol:bind(mx.cpu(), arguments,
    { args_grad = map(arguments, function(x) return x * 0 + 5 end) })
  local outputs = executor:forward { is_train = true }
  executor:backward(map(case.head_gradients, to_array))
  expect(case, outputs, executor.grad_dict)
end

local function check_tape(case, fn)
  local arguments = map(case.arguments, to_array)
  for _, x in pairs(arguments) do x:attach_grad() end
  local outputs = autograd.record(function() return fn(arguments) end)
  autograd.backward(outputs, map(case.head_gradients, to_array))
  expect(case, outputs, map(arguments, function(x) return x.grad end))
end

--- A function of arrays, which gives a list. By default it takes them in the order of the symbol's arguments.
local function as_function(symbol, hybridizes)
  local names = symbol:list_arguments()
  local block = nn.SymbolBlock(symbol, names)
  block:initialize()
  block:hybridize(hybridizes or false)
  return function(...)
    local by_name = type(...) == "table" and ...
    local results = { block(table.unpack(by_name and map(names, function(name) return by_name[name] end) or { ... })) }
    return type(results[1]) == "table" and results[1] or results
  end
end

local function save_for_mxnet(name, symbol)
  local folder = os.getenv "MXLUA_SAVE_GRAPHS"
  if folder then symbol:save(("%s/%s.json"):format(folder, name)) end
end

describe("control flow", function()
  for name, model in pairs(MODELS) do
    local case = recorded[name]
    local function compose()
      return sym.Group(model(sym, map(case.arguments, function(_, key) return sym.var(key) end)))
    end

    describe("gives MXNet's outputs and gradients for " .. name, function()
      it("on arrays", function() check_tape(case, function(a) return model(nd, a) end) end)

      it("from MXNet's file, and from that saved again", function()
        local symbol = sym.load_json(case.graph)
        check_executor(case, symbol)
        check_executor(case, sym.load_json(symbol:tojson()))
        save_for_mxnet(name .. "-again", symbol)
      end)

      it("as a symbol, and from its file", function()
        local symbol = compose()
        check_executor(case, symbol)
        check_executor(case, sym.load_json(symbol:tojson()))
        save_for_mxnet(name, symbol)
      end)

      it("as a block, hybridized or not", function()
        check_tape(case, as_function(compose()))
        check_tape(case, as_function(compose(), true))
      end)
    end)

    it("has a third derivative for " .. name, function()
      local symbol, marked = compose(), {}
      local inputs = map(symbol:list_arguments(), function(argument)
        return nd.array(case.arguments[argument], { dtype = "float64" })
      end)
      for position, argument in ipairs(symbol:list_arguments()) do
        marked[#marked + 1] = argument ~= "n" and position or
            nil
      end
      derivatives.check(3, as_function(symbol, name == "nested"), inputs, marked)
    end)
  end

  local x, h = sym.var "x", sym.var "h"

  it("infers weights from the data, and the data's length from nothing else", function()
    local outputs = sym.contrib.foreach(function(row, state)
      state = sym.FullyConnected(row, { num_hidden = 7, name = "fc" }) + state
      return state, state
    end, x, h, "loop")
    assert.same({ "x", "h", "fc_weight", "fc_bias" }, outputs:list_arguments())
    assert.same({ "loop_output0" }, outputs:list_outputs())
    local arguments, results = outputs:infer_shape { x = { 5, 3, 4 } }
    assert.same({ { 5, 3, 4 }, { 3, 7 }, { 7, 4 }, { 7 }, { 5, 3, 7 } },
      { arguments[1], arguments[2], arguments[3], arguments[4], results[1] })
    assert.same({ -1, 3, 7 }, select(2, outputs:infer_shape_partial { x = { -1, 3, 4 } })[1])
    assert.same({ "float64", "float64", "float64", "float64" }, (outputs:infer_type { h = "float64" }))
  end)

  it("pads a while_loop's outputs with zeros, which take no gradient", function()
    local function double(F, start)
      return (F.contrib.while_loop(function(s) return s:lt(5) end, function(s) return s, s * 2 end, start, 5))
    end
    for first, expected in pairs {
      [1] = { { { 1 }, { 2 }, { 4 }, { 0 }, { 0 } }, { 7 } },
      [3] = { { { 3 }, { 0 }, { 0 }, { 0 }, { 0 } }, { 1 } },
    } do
      for _, fn in ipairs { function(start) return { double(nd, start) } end, as_function(double(sym, x)) } do
        local start = nd.array { first }
        start:attach_grad()
        local rows = autograd.record(function() return fn(start)[1] end)
        rows:backward()
        assert.same(expected, { rows:totable(), start.grad:totable() })
      end
    end
    assert.same({}, double(nd, nd.array { 9 }))
    assert.close(nd.zeros { 5, 1 }, double(sym, x):eval { x = nd.array { 9 } }[1])
  end)

  it("takes tables by name, no states, no rows, and what the body leaves unused", function()
    local function body(row) return { twice = row.a * 2 } end
    assert.close({ { 2 }, { 4 } }, nd.contrib.foreach(body, { a = nd.array { 1, 2 }, b = nd.array { 3, 4 } }).twice)
    local symbol = sym.load_json(sym.contrib.foreach(body, { a = x, b = h }).twice:tojson())
    assert.close({ { 2 }, { 4 } }, symbol:eval { x = nd.array { 1, 2 }, h = nd.array { 3, 4 } }[1])
    local last = select(2, sym.contrib.foreach(function(row, s) return {}, s + row end, x, h))
    local executor <close> = last:simple_bind(mx.cpu(), { x = { 0, 2 } })
    assert.close({ 3, 4 }, executor:forward { is_train = true, h = { 3, 4 } }[1])
    executor:backward { nd.ones { 2 } }
    assert.close({ 1, 1 }, executor.grad_dict.h)
  end)

  it("differentiates twice more rows than one split makes", function()
    local length = 65536 + 3
    local squares, rows = as_function(sym.contrib.foreach(sym.square, x)), nd.arange(0, length)
    rows:attach_grad()
    local slope = autograd.record(function() return autograd.grad(squares(rows), rows, { create_graph = true })[1] end)
    slope:backward(rows)
    assert.equal(0, (slope:ne(rows * 2) + rows.grad:ne(rows * 2)):sum():item())
  end)

  it("draws anew at each step, and the same again for the gradient", function()
    local rows = sym.contrib.foreach(
      function(row) return row:Dropout { p = 0.5 } * sym.random.uniform { shape = { 50 } } end, x)
    local executor <close> = rows:simple_bind(mx.cpu(), { x = { 2, 50 } })
    local y = executor:forward { is_train = true, x = nd.ones { 2, 50 } }[1]
    executor:backward { nd.ones { 2, 50 } }
    assert.is_true(y[1]:ne(y[2]):sum():item() > 10)
    assert.close(y, executor.grad_dict.x)
  end)

  it("draws the same for every order, in a predicate and in nested subgraphs too", function()
    local function drop(s) return s:Dropout { p = 0.5 } end
    local function step(s)
      return {}, { sym.contrib.cond(drop(s):sum():gt(-1), function() return drop(s) end, function() return s end) }
    end
    local last = select(2, sym.contrib.while_loop(function(s) return drop(s):sum():gt(-1) end, step, { x * x }, 2))[1]
    local start = nd.ones { 200 }
    start:attach_grad()
    local _ <close> = autograd.record()
    local y = as_function(last)(start)[1]
    local slope = autograd.grad(y, start, { create_graph = true })[1]
    assert.same({ 0, 4 }, { y:min():item(), y:max():item() })
    assert.close(y * 2, slope)
    assert.close(y * 2, autograd.grad(slope, start)[1])
  end)

  it("optimises a body and its gradient", function()
    local rows = sym.contrib.foreach(function(row) return (row:exp() + row:exp()):tanh() end, x)
    local executor <close> = rows:simple_bind(mx.cpu(), { x = { 5, 3 } })
    finally(mx.profiler.reset)
    mx.profiler.reset()
    mx.profiler.start()
    executor:backward { executor:forward { is_train = true }[1] }
    mx.profiler.stop()
    local calls = 0
    for _, row in ipairs(mx.profiler.stats()) do calls = calls + (row.name == "exp" and row.calls or 0) end
    assert.is_true(calls <= 5, "as written, exp would run 20 times")
    assert.close(nd.ones { 5, 3 } * 2 * 0.9640276 * (1 - 0.9640276 ^ 2), executor.grad_dict.x)
  end)

  it("serves more shapes than it keeps programs for, in any order", function()
    local total = as_function((select(2, sym.contrib.foreach(function(row, s) return {}, s * row end, x, h))))
    for round = 1, 50 do
      local width = round * 7 % 20 + 1
      local start = nd.ones { width }
      start:attach_grad()
      autograd.record(function() return total { x = nd.ones { 3, width } * 2, h = start }[1] end):backward()
      assert.close(start * 8, start.grad)
    end
  end)

  it("adds up the sparse gradients of a table that every step reads", function()
    local rows = sym.contrib.foreach(function(i) return i:Embedding(h, 3, 2, { sparse_grad = true }) end, x)
    local executor <close> = rows:simple_bind(mx.cpu(), { x = { 3 } })
    executor:forward { is_train = true, x = { 2, 0, 2 } }
    executor:backward { nd.ones { 3, 1, 2 } }
    assert.same({ { 1, 1 }, { 0, 0 }, { 2, 2 } }, executor.grad_dict.h:totable())
  end)

  it("updates a body's statistics once a step", function()
    local rows = sym.contrib.foreach(function(row) return row:BatchNorm { momentum = 0.5, name = "bn" } end, x)
    assert.same({ "bn_moving_mean", "bn_moving_var" }, rows:list_auxiliary_states())
    local executor <close> = rows:simple_bind(mx.cpu(), { x = { 2, 2, 1 } })
    executor:forward { is_train = true, x = { { { 3 }, { 5 } }, { { 7 }, { 9 } } } }
    for _ = 1, 2 do executor:backward { nd.ones { 2, 2, 1 } } end
    assert.close({ (0.5 * 4 + 8) / 2 }, executor.aux_dict.bn_moving_mean)
  end)

  it("refuses backward once the statistics that an inference read have changed", function()
    local rows = sym.contrib.foreach(function(row) return row:BatchNorm() end, x)
    local block, data = nn.SymbolBlock(rows, { "x" }):initialize(), nd.array { { { 3 }, { 5 } } }
    data:attach_grad()
    autograd.record(function() return block(block(data)) end):backward()
    local y = autograd.record(function() return block(data) end, { train_mode = false })
    autograd.train_mode(function() block(data) end)
    assert.fails_with(function() y:backward() end, "_foreach", "was changed after it was recorded")
  end)

  it("runs and differentiates subgraphs in which a shape depends on data", function()
    local function positive(v) return sym.contrib.boolean_mask(v, v:gt(0)) end
    local sums, total = sym.contrib.foreach(function(row, s)
      local sum = sym.contrib.cond(positive(row):sum():gt(1), function() return positive(row):square():sum() end,
        function() return row:sum() end)
      return sum, s + positive(row):sum()
    end, x, sym.zeros { 1 })
    local data = nd.array { { 1, -1, 2 }, { -3, 0.5, -1 }, { 1, 2, 3 } }
    data:attach_grad()
    local _ <close> = autograd.record()
    local y = as_function(sym.Group { sums, total })(data)
    assert.close({ { 5 }, { -3.5 }, { 14 } }, y[1])
    assert.close({ 9.5 }, y[2])
    local slope = autograd.grad(y, data, { create_graph = true })[1]
    assert.close({ { 3, 0, 5 }, { 1, 2, 1 }, { 3, 5, 7 } }, slope)
    assert.close({ { 2, 0, 2 }, { 0, 0, 0 }, { 2, 2, 2 } }, autograd.grad(slope, data)[1])
  end)

  it("runs in float32 under mixed precision", function()
    local rows = sym.contrib.foreach(function(row) return row:dot(h) end, x:dot(h))
    local weight = nd.array { { 3 } }
    weight:attach_grad()
    finally(function() mx.amp.init "float32" end)
    mx.amp.init "bfloat16"
    local y = autograd.record(function() return as_function(rows) { x = nd.ones { 2, 1, 1 }, h = weight }[1] end)
    y:backward()
    assert.equal("float32", y.dtype)
    assert.close({ { { 9 } }, { { 9 } } }, y)
    assert.close({ { 12 } }, weight.grad)
  end)

  it("is saved with the casts that MXNet needs to sum integers, within a loop and after it", function()
    local bytes = sym.var("x", { dtype = "uint8" })
    local function total(rows) return sym.contrib.foreach(function(row) return row:sum() end, rows) end
    for _, symbol in ipairs {
      (total(bytes)),
      (sym.contrib.foreach(total, bytes)),
      sym.contrib.foreach(function(row) return row * 1 end, bytes):sum(),
    } do
      local as_mxnet_reads = sym.load_json((symbol:tojson():gsub("__promote__", "__ignored__")))
      assert.equal(300, as_mxnet_reads:eval { x = nd.ones({ 1, 1, 300 }, { dtype = "uint8" }) }[1]:item())
    end
  end)

  it("runs only the branch that is chosen", function()
    local either = sym.contrib.cond(h, function() return x:sqrt() end, function() return x * 3 end)
    local executor <close> = either:simple_bind(mx.cpu(), { x = { 1 }, h = { 1 } })
    assert.close({ -6 }, executor:forward { is_train = true, x = { -2 }, h = { 0 } }[1])
    executor:backward { nd.ones { 1 } }
    assert.close({ 3 }, executor.grad_dict.x)
  end)

  describe("under tracing", function()
    it("unrolls foreach", function()
      local block = nn.Lambda(function(a) return MODELS.recurrence(nd, a) end)
      block:hybridize()
      check_tape(recorded.recurrence, block)
    end)

    it("lets an array decide", function()
      for _, name in ipairs { "counted", "then_branch" } do
        local compiled = mx.compile(function(a) return MODELS[name](nd, a) end)
        local arguments = map(recorded[name].arguments, to_array)
        local tree = require "mx.internal.tree"
        local function values(...) return tree.map({ ... }, function(array) return array:totable() end) end
        assert.same(values(MODELS[name](nd, arguments)), values(compiled(arguments)))
      end
    end)
  end)

  describe("refuses", function()
    local function infer(symbol, shapes) return function() symbol:infer_shape(shapes) end end
    local function keep(s) return s, s end

    it("shapes that cannot hold", function()
      local grown = sym.contrib.foreach(function(row, s) return row, sym.concat(s, row, { dim = 0 }) end, x, h)
      assert.fails_with(infer(grown, { x = { 2, 3 }, h = { 3 } }), "_foreach", "state 1 must stay", "(6)", "(3)")
      assert.fails_with(function() sym.contrib.foreach(keep, x) end, "an output and 0 states, got 1")
    end)

    it("predicates, branches and data that do not fit", function()
      local either = sym.contrib.cond(h, function() return x end, function() return x.T end)
      assert.fails_with(infer(either, { x = { 2, 2 }, h = { 2 } }), "_cond", "predicate of one element")
      assert.fails_with(infer(either, { x = { 2, 3 }, h = { 1 } }), "the branches must agree on output 1")
      assert.fails_with(function() nd.contrib.cond(nd.ones { 2 }, keep, keep) end, "cond", "shape (2)")
      assert.fails_with(function() nd.contrib.foreach(keep, { nd.ones { 2 }, nd.ones { 3 } }) end, "2 rows", "(3)")
      assert.fails_with(function() sym.contrib.while_loop(keep, keep, { x }) end, "max_iterations")
      assert.fails_with(function() nd._foreach(nd.ones { 1 }) end, "contrib.foreach")
    end)

    it("subgraphs more than 8 deep, composed or in a file", function()
      local function nest(depth)
        return depth == 0 and x + 1 or
            sym.contrib.cond(h, function() return nest(depth - 1) end, function() return x end)
      end
      local deepest = nest(8)
      assert.close({ 3 }, deepest:eval { x = nd.array { 2 }, h = nd.array { 1 } }[1])
      assert.fails_with(function() nest(9) end, "at most 8 deep")
      local file = json.decode(nest(1):tojson())
      file.nodes[3].subgraphs[2] = json.decode(deepest:tojson())
      assert.fails_with(function() sym.load_json(json.encode(file)) end, "at most 8 deep")
    end)

    it("every damaged attribute or subgraph of a file, or else runs it", function()
      local texts = { "[]", "[0]", "[0, 0]", "[2, 1, 0]", "[99]", "[-1]", "0", "1", "7", "x", "2147483647" }
      local refused = 0
      for _, name in ipairs { "recurrence", "counted", "then_branch" } do
        local file, case = json.decode(recorded[name].graph), recorded[name]
        local node = file.nodes[#file.nodes]
        local function try()
          refused = refused + (pcall(function() check_executor(case, sym.load_json(json.encode(file))) end) and 0 or 1)
        end
        for key, original in pairs(map(node.attrs, tostring)) do
          for _, text in ipairs(texts) do
            node.attrs[key] = (key ~= "max_iterations" or #text < 9) and text or nil
            try()
          end
          node.attrs[key] = original
        end
        table.remove(node.subgraphs)
        assert.fails_with(function() sym.load_json(json.encode(file)) end, "subgraphs")
      end
      assert.is_true(refused > 100)
    end)
  end)
end)
