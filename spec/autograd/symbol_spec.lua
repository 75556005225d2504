require "spec.support.assertions"
local mx = require "mx"

local autograd, nd, sym = mx.autograd, mx.nd, mx.sym

local function mlp()
  return sym.var "data":FullyConnected { num_hidden = 8, name = "fc1" }:BatchNorm { name = "bn" }
      :FullyConnected { num_hidden = 3, no_bias = true, name = "fc2" }:SoftmaxOutput { name = "softmax" }
end

describe("a number among a symbol's attributes", function()
  it("reads back exactly", function()
    assert.equal(1 / 3, tonumber(sym.var("x", { lr_mult = 1 / 3 }):attr "lr_mult"))
    assert.equal("0.1", sym.var("x", { lr_mult = 0.1 }):attr "lr_mult")
  end)
end)

describe("a symbol", function()
  it("lists its arguments depth first, its states and its outputs", function()
    local net = mlp()
    assert.same({ "data", "fc1_weight", "fc1_bias", "bn_gamma", "bn_beta", "fc2_weight", "softmax_label" },
      net:list_arguments())
    assert.same({ "bn_moving_mean", "bn_moving_var" }, net:list_auxiliary_states())
    assert.same({ "softmax_output" }, net:list_outputs())
    assert.same({ "fc2_output", "softmax_label" }, net:get_children():list_outputs())
    assert.is_nil(sym.var "x":get_children())
    assert.equal("<Symbol softmax>", tostring(net))
  end)

  it("gets MXNet's automatic names", function()
    local _ <close> = mx.name.NameManager()
    local a, b = sym.var "a", sym.var "b"
    local made = { a + b, a + b, a - b, a * b, a / b, a ^ b, a + 1, 1 - a, a * 2, 2 / a, a:gt(b), a:gt(1),
      a:FullyConnected { num_hidden = 1 }, sym.concat(a, b), sym.Concat(a, b), sym.elemwise_add(a, b),
      sym.linalg.gemm2(a, b), sym.zeros { 2 }, a:reshape { -1 } }
    for i, symbol in ipairs(made) do made[i] = symbol.name end
    assert.equal("_plus0 _plus1 _minus0 _mul0 _div0 _power0 _plusscalar0 _rminusscalar0 _mulscalar0 _rdivscalar0 "
      .. "_greater0 _greater_scalar0 fullyconnected0 concat0 concat1 elemwise_add0 gemm20 _zeros0 reshape0",
      table.concat(made, " "))
  end)

  it("takes inputs by position, by name, in a list, or not at all", function()
    local x, w = sym.var "x", sym.var "w"
    assert.same({ "x", "w", "f_bias" },
      sym.FullyConnected { data = x, weight = w, num_hidden = 2, name = "f" }:list_arguments())
    assert.same({ "f_data", "w", "f_bias" }, sym.FullyConnected(nil, w, nil, 2, { name = "f" }):list_arguments())
    assert.same({ "r_data" }, sym.relu { name = "r" }:list_arguments())
    assert.same({ "x", "w" }, sym.add_n { x, w, x }:list_arguments())
    assert.equal(3, #sym.concat(x:split { num_outputs = 3 }):get_children())
  end)

  it("shows only visible outputs, and picks among them", function()
    local x = sym.var "x"
    assert.same({ "b_output" }, x:BatchNorm { name = "b" }:list_outputs())
    assert.same({ "b_output", "b_mean", "b_var" }, x:BatchNorm { name = "b", output_mean_var = true }:list_outputs())
    local parts = x:split { num_outputs = 2, name = "s" }
    assert.same({ "s_output0", "s_output1" }, parts:list_outputs())
    assert.equal(parts[2], parts.s_output1)
    assert.equal(parts[2], parts[-1])
    assert.same({ "s_output0", "s_output1", "x" }, sym.Group { parts, x }:list_outputs())
    assert.is_nil(sym.Group(parts, x).name)
    assert.fails_with(function() return parts[0] end, "count from 1")
    assert.fails_with(function() return parts:relu() end, "relu", "one output", "2")
    assert.fails_with(function() return mlp():get_internals().fc1 end, "did you mean 'fc1_output'")
  end)

  it("takes attributes from scopes and options, and passes them to the variables it makes", function()
    local fc = mx.AttrScope({ ctx_group = "a", __mood__ = "calm" }, function()
      local _ <close> = mx.AttrScope { ctx_group = "b" }
      return sym.var("x", { lr_mult = 0.5, attr = { note = "mine" } })
          :FullyConnected { num_hidden = 2, name = "fc", __mood__ = "glad" }
    end)
    assert.same({ num_hidden = "2", __mood__ = "glad", ctx_group = "b", __ctx_group__ = "b" }, fc:list_attr())
    local all = fc:attr_dict()
    assert.same({ "0.5", "mine", "calm", "glad" },
      { all.x.__lr_mult__, all.x.note, all.x.__mood__, all.fc_bias.__mood__ })
    assert.is_nil(sym.var "y":attr "ctx_group")
    assert.equal("2", fc:set_attr { wd_mult = 2 }:attr "__wd_mult__")
    assert.equal('["one", {}]', mlp():attr_dict().bn_moving_var.__init__)
  end)

  it("keeps scopes to their coroutine, and ends them on an error", function()
    local builder = coroutine.wrap(function()
      local _ <close> = mx.name.Prefix "inner_"
      coroutine.yield()
      return sym.var "x":FullyConnected { num_hidden = 1 }
    end)
    builder()
    pcall(mx.name.Prefix, "lost_", error)
    assert.equal("r", sym.var "x":relu { name = "r" }.name)
    assert.equal("inner_fullyconnected0_weight", builder():list_arguments()[2])
  end)

  it("is composed with other inputs, sharing the variables that stay", function()
    local layer = sym.var "x":FullyConnected { num_hidden = 2, no_bias = true, name = "f" }
    local twice = layer { x = layer(sym.var "y" + 1) }
    assert.same({ "y", "f_weight" }, twice:list_arguments())
    assert.same({ "x", "f_weight" }, layer:list_arguments())
    assert.close({ { 8, 18 } }, twice:eval { y = nd.ones { 1, 2 }, f_weight = nd.array { { 2, 0 }, { 0, 3 } } }[1])
    assert.fails_with(function() return layer { xx = layer } end, "no input 'xx'")
  end)

  it("has copies that share nothing, and notices names that repeat", function()
    local net = mlp()
    local copy = net:copy()
    assert.equal(net:tojson(), copy:tojson())
    assert.is_nil(copy:set_attr { __new__ = 1 } and net:attr "__new__")
    assert.fails_with(function() (net + copy):check_names() end, "two variables are named 'data'")
    local sum = sym.var "x" - sym.var "x"
    assert.fails_with(function() sum:infer_shape { x = { 1 } } end, "more than one variable")
    local executor = sum:bind(mx.cpu(), { nd.array { 5 }, nd.array { 3 } })
    assert.close({ 2 }, executor:forward()[1])
    assert.fails_with(function() return executor.arg_dict end, "more than one variable")
  end)

  it("refuses what makes no sense", function()
    local x = sym.var "x"
    assert.fails_with(function() return x + nd.ones { 1 } end, "expected an array, got mx.Symbol")
    assert.fails_with(function() return nd.ones { 1 } + x end, "expected a symbol, got mx.NDArray")
    assert.fails_with(function() x:FullyConnected { num_hiden = 1 } end, "did you mean 'num_hidden'")
    assert.fails_with(function() x:relu { out = x } end, "for arrays")
    assert.fails_with(function() x:BatchNorm { moving_mean = x + 1 } end, "'moving_mean'", "must be a variable")
    assert.fails_with(function() sym.relu(x, x) end, "expected 1 input")
    assert.fails_with(function() nd.ones { 1 }:relu { lr_mult = 1 } end, "unknown attribute 'lr_mult'")
    assert.fails_with(function() sym.var("x", { shap = { 1 } }) end, "did you mean 'shape'")
    assert.fails_with(function() sym.var(1) end, "expected a name")
    assert.fails_with(function() sym.Group {} end, "Group", "got 0")
  end)

  it("comes from a tape", function()
    local x, w = nd.array { 1, 2 }, nd.array { 3, 4 }
    x:attach_grad()
    local y = autograd.record(function() return (x * w + x):sum() end)
    local symbol = autograd.get_symbol(y)
    assert.same({ "var0", "var1" }, symbol:list_arguments())
    assert.close({ 14 }, symbol:eval { x, w }[1])
    y:backward()
    assert.fails_with(function() autograd.get_symbol(y) end, "get_symbol", "freed")
  end)
end)

describe("inference", function()
  it("finds weights from data", function()
    local arguments, outputs, states = mlp():infer_shape { data = { 4, 5, 2 } }
    assert.same({ { 4, 5, 2 }, { 8, 10 }, { 8 }, { 8 }, { 8 }, { 3, 8 }, { 4 } }, arguments)
    assert.same({ { { 4, 3 } }, { { 8 }, { 8 } } }, { outputs, states })
  end)

  it("runs backwards, through arithmetic too, and reads hints", function()
    local a, b = sym.var "a", sym.var "b"
    assert.same({ { 2, 3 }, { 2, 3 } }, ((a + b):infer_shape { a = { 2, 3 } }))
    assert.same({ { 2, 3 }, { 3 } }, ((a + b):infer_shape { a = { 2, 3 }, b = { 3 } }))
    assert.same({ { 2, 3 }, { 2, 3 } }, (sym.load_json((a:relu() * b):tojson()):infer_shape { b = { 2, 3 } }))
    assert.fails_with(function() sym.broadcast_add(a, b):infer_shape { a = { 2, 3 } } end, "shape of 'b'")
    assert.same({ { 3 } }, (sym.var("x", { shape = { 2 } }):infer_shape { x = { 3 } }))
    local state = sym.var("state", { shape = { -1, 7 } }):FullyConnected { num_hidden = 3 }
    assert.same({ 1, 7 }, (a + state):infer_shape { a = { 1, 3 } }[2])
    assert.same({ { 0, 3 } }, (select(2, (sym.zeros { -1, 3 } + a):infer_shape { a = { 0, 3 } })))
  end)

  it("gives what it knows when asked to be partial", function()
    local arguments, outputs = mlp():infer_shape_partial { data = { -1, 5 } }
    assert.same({ { -1, 5 }, { 8, 5 }, { -1, 3 } }, { arguments[1], arguments[2], outputs[1] })
    assert.same({ {} }, (sym.var "x":relu():infer_shape_partial()))
    assert.same({ false }, (sym.var "x":relu():infer_type_partial()))
  end)

  it("names the node and the shapes that clash", function()
    assert.fails_with(function() mlp():infer_shape { data = { 4, 5 }, fc1_weight = { 8, 6 } } end,
      "node 'fc1' (FullyConnected)", "(8, 6)", "(4, 5)")
    assert.fails_with(function() mlp():infer_shape { date = { 1 } } end, "did you mean 'data'")
  end)

  it("names the first ten arguments that stay undecided", function()
    local many = {}
    for i = 1, 12 do many[i] = sym.var("v" .. i) end
    assert.fails_with(function() sym.Group(many):infer_shape() end, "'v1', 'v2'", "'v10' and 2 more")
  end)

  it("finds dtypes in both directions, with float32 for an index that nothing decides", function()
    local arguments, outputs = mlp():infer_type { fc2_weight = "float64" }
    assert.same({ "float64", "float64" }, { arguments[1], outputs[1] })
    local lookup = sym.take(sym.var("table", { dtype = "float16" }), sym.var "ids")
    assert.same({ "float16", "float32" }, (lookup:infer_type()))
    assert.fails_with(function() sym.elemwise_add { name = "s" }:infer_type { "float32", "int32" } end, "'s'", "int32")
  end)

  it("never truncates a quotient of integers", function()
    local bytes = { x = nd.array({ 51 }, { dtype = "uint8" }) }
    assert.equal("float32", (sym.var("x", { dtype = "uint8" }) / 255):eval(bytes)[1].dtype)
    assert.close({ 0.2 }, (sym.var "x" / 255):eval(bytes)[1])
  end)
end)
