require "spec.support.assertions"
local mx = require "mx"
local sparse = require "spec.support.sparse"

local nd, sym = mx.nd, mx.sym
local SHAPES = { x = { 4, 6 }, w = { 6, 2 } }

local function model(x_options)
  local scaled = sym._mul_scalar(sym.var("x", x_options), 2, { name = "scaled" })
  return sym.Group { sym.dot(scaled, sym.var "w", { name = "y" }), sym.abs(scaled, { name = "size" }) }
end

before_each(function() mx.random.seed(1) end)

describe("InferStorageType", function()
  it("gives each value a storage type and each node a dispatch mode, even with no shapes", function()
    local net = sym.relu(sym.exp(model()[2], { name = "e" }), { name = "r" })
    local graph = mx.graph.new(net):apply("InferStorageType", { stypes = { x = "csr" } })
    assert.same({ "csr", "default" }, { graph.attrs.stypes.size_output, graph.attrs.stypes.e_output })
    assert.equal([[
dispatch storage    node
sparse   csr        scaled (_mul_scalar) of csr
sparse   csr        size (abs) of csr
fallback default    e (exp) of csr
dense    default    r (relu)]], tostring(graph.attrs.storage_plan))
  end)

  it("reads a variable's own type, also from a file", function()
    local graph = mx.graph.new(sym.load_json(model { stype = "row_sparse" }:tojson())):apply "InferStorageType"
    assert.equal("row_sparse", graph.attrs.stypes.size_output)
  end)

  it("names an undecided argument, and one that cannot have its type", function()
    local strict = { stypes = { x = "csr" }, strict = true }
    assert.fails_with(function() mx.graph.new(model()):apply("InferStorageType", strict) end, "storage type of 'w'")
    assert.fails_with(function() model { stype = "undefined" }:simple_bind(mx.cpu(), SHAPES) end, "storage type of 'x'")
    local unknown = { stype_dict = { x = "coo" } }
    assert.fails_with(function() model():simple_bind(mx.cpu(), SHAPES, unknown) end, "'x'", "coo")
    assert.fails_with(function() sym.var("v", { stype = "csr" }):simple_bind(mx.cpu(), { v = { 3 } }) end, "'v'", "(3)")
  end)
end)

describe("an executor", function()
  local function run(executor, x, w)
    executor:forward { is_train = true, x = x, w = w }
    executor:backward { nd.ones { 4, 2 }, nd.eye(4, 6):tostype "csr" }
    return { executor.outputs[1]:totable(), executor.outputs[2]:totable(), executor.grad_dict.w:totable() }
  end

  it("allocates arguments, outputs and gradients as inferred, and agrees with a dense one", function()
    local grad_req = { w = "write" }
    local dense = model():simple_bind(mx.cpu(), SHAPES, { grad_req = grad_req })
    local executor = model():simple_bind(mx.cpu(), SHAPES, { grad_req = grad_req, stype_dict = { x = "csr" } })
    assert.same({ "csr", "default", "csr", "row_sparse" },
      { executor.arg_dict.x.stype, executor.outputs[1].stype, executor.outputs[2].stype, executor.grad_dict.w.stype })
    for _ = 1, 3 do
      local x, w = sparse.holed(SHAPES.x), sparse.holed(SHAPES.w)
      assert.same(run(dense, x, w), sparse.natively(function() return run(executor, x:tostype "csr", w) end))
    end
    assert.matches("\nsparse +row_sparse +y_backward", tostring(executor:storage_plan()))
    assert.equal("csr", executor:reshape { x = { 2, 6 } }.arg_dict.x.stype)
  end)

  it("adds to gradient arrays of any storage type", function()
    local x, w = sparse.holed(SHAPES.x), sparse.holed(SHAPES.w)
    for _, stype in ipairs { "default", "row_sparse", "csr" } do
      local grads = { w = nd.sparse.zeros(stype, SHAPES.w) }
      local executor = model():bind(mx.cpu(), { x = x:tostype "csr", w = w }, { args_grad = grads, grad_req = "add" })
      run(executor)
      run(executor)
      assert.close(4 * nd.dot(x, nd.ones { 4, 2 }, { transpose_a = true }), grads.w)
    end
  end)

  it("gives an embedding with sparse_grad a row_sparse gradient", function()
    local net = sym.Embedding(sym.var "ids", { input_dim = 9, output_dim = 2, sparse_grad = true, name = "e" })
    local executor = net:simple_bind(mx.cpu(), { ids = { 3 } })
    executor:forward { is_train = true, ids = nd.array { 7, 2, 7 } }
    executor:backward { nd.ones { 3, 2 } }
    local grad = executor.grad_dict.e_weight
    assert.same({ { 2, 7 }, { { 1, 1 }, { 2, 2 } } }, { grad.indices:totable(), grad.data:totable() })
  end)

  it("shows sparse values to a monitor", function()
    local seen, executor = {}, model():bind(mx.cpu(), { x = nd.eye(4, 6):tostype "csr", w = nd.ones(SHAPES.w) })
    executor:set_monitor_callback(function(name, value) seen[name] = value end)
    executor:forward()
    assert.same({ 2, 2, 2, 2 }, seen.scaled_output.data:totable())
  end)

  it("shares row_sparse arguments through shared_buffer, and csr ones never", function()
    local buffer = {}
    local settings = { shared_buffer = buffer, stype_dict = { x = "csr", w = "row_sparse" } }
    local first, second = model():simple_bind(mx.cpu(), SHAPES, settings),
        model():simple_bind(mx.cpu(), SHAPES, settings)
    first.arg_dict.x[{}], first.arg_dict.w[{}] = nd.ones(SHAPES.x), nd.ones(SHAPES.w)
    assert.same({ 0, 12 }, { second.arg_dict.x:sum():item(), second.arg_dict.w:sum():item() })
    assert.same({}, { buffer.x, buffer["grad of w"] })
    assert.fails_with(function() model():simple_bind(mx.cpu(), SHAPES, { shared_buffer = buffer }) end,
      "shared_buffer['w']", "default", "row_sparse")
  end)
end)
