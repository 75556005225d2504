require("spec.support.assertions")
local mx = require("mx")
local nd = mx.nd

describe("calling an operator", function()
  local a
  before_each(function() a = nd.array({ { 1, 2, 3 }, { 4, 5, 6 } }) end)

  it("takes attributes by position, by name, or as MXNet's text, as a function or a method", function()
    local expected = { { 6 }, { 15 } }
    assert.close(expected, nd.sum(a, 1, true))
    assert.close(expected, a:sum({ 1 }, { keepdims = true }))
    assert.close(expected, a:sum({ axis = -1, keepdims = true }))
    assert.close(expected, nd.sum(a, { axis = "(1L,)", keepdims = "True" }))
    assert.close({ { 21 } }, a:sum(nil, true))
    assert.close({ 21 }, a:sum())
  end)

  it("takes inputs one by one, in a list, or by name", function()
    assert.same({ 4, 3 }, nd.concat(a, a, { dim = 0 }).shape)
    assert.same({ 4, 3 }, nd.concat({ a, a }, { dim = 0 }).shape)
    assert.same({ 2, 2, 3 }, nd.stack({ a, a }).shape)
    assert.close(a * 0 - 1, nd.elemwise_sub({ rhs = a + 1, lhs = a }))
  end)

  it("takes thousands of inputs", function()
    local terms = {}
    for i = 1, 5000 do terms[i] = a end
    assert.close(a * 5000, nd.add_n(terms))
  end)

  it("gives several outputs as one list", function()
    local parts = nd.split(a, { num_outputs = 3, squeeze_axis = true })
    assert.equal(3, #parts)
    assert.close({ 3, 6 }, parts[3])
  end)

  it("finds prefixed operators in their own tables", function()
    assert.equal(nd._contrib_arange_like, nd.contrib.arange_like)
    assert.same({ 2, 3 }, nd.random.normal({ shape = { 2, 3 } }).shape)
    assert.is_true(nd.random.uniform(5, 6, { shape = { 9 } }):min() >= 5)
  end)

  it("writes, adds or leaves `out`", function()
    assert.is_true(rawequal(a, nd.elemwise_add(a, a, { out = a, req = "add" })))
    assert.close({ 3, 6, 9 }, a[1])
    nd.negative(a[2], { out = a[1] })
    nd.exp(a, { out = a, req = "null" })
    assert.close({ { -12, -15, -18 }, { 12, 15, 18 } }, a)
  end)

  it("gives the same result when `out` overlaps an input", function()
    local square = nd.array({ { 0, 1 }, { 2, 3 } })
    assert.close({ { 0, 2 }, { 1, 3 } }, nd.transpose(square, { out = square }))
    nd.broadcast_add(square, square[1], { out = square })
    assert.close({ { 0, 4 }, { 1, 5 } }, square)
    for _, shift in ipairs({ { { 1, 999 }, { 2, 1000 } }, { { 2, 1000 }, { 1, 999 } } }) do
      local line = nd.arange(1000)
      local from, to = line[{ shift[1] }], line[{ shift[2] }]
      local expected = nd.square(from)
      assert.close(expected, nd.square(from, { out = to }), 0)
    end
  end)

  it("leaves `out` as it was when it fails", function()
    assert.fails_with(function() nd.relu(nd.ones({ 3, 2 }), { out = a }) end, "relu", "(3, 2)", "(2, 3)")
    assert.fails_with(function() nd.relu(a:astype("float64"), { out = a }) end, "relu", "float64", "float32")
    assert.fails_with(function() nd.relu(a, { out = a, req = "plus" }) end, "relu", "plus")
    assert.fails_with(function() nd.relu(a, { out = { a, a } }) end, "relu", "out")
    assert.fails_with(function() nd.relu(a, { req = "add" }) end, "relu", "out")
    assert.close({ 1, 2, 3 }, a[1])
  end)

  it("names the operator, the attribute and the value that is wrong", function()
    assert.fails_with(function() a:sum({ axis = 2 }) end, "sum", "2", "(2, 3)")
    assert.fails_with(function() a:sum({ axis = 0.5 }) end, "sum", "'axis'", "0.5")
    assert.fails_with(function() a:sum({ axis = "rows" }) end, "sum", "'axis'", "rows")
    assert.fails_with(function() a:sum({ keepdims = print }) end, "sum", "'keepdims'", "function")
    assert.fails_with(function() a:sum(0, { axis = 1 }) end, "sum", "'axis'", "twice")
    assert.fails_with(function() nd.Cast(a) end, "Cast", "dtype")
    assert.fails_with(function() nd.relu(a, 1) end, "relu", "argument 2")
  end)

  it("names the operator when the inputs are wrong", function()
    assert.fails_with(function() nd.relu() end, "relu", "input")
    assert.fails_with(function() nd.relu(a, a) end, "relu", "2")
    assert.fails_with(function() nd.relu({ 1, 2 }) end, "relu", "table")
    assert.fails_with(function() nd.relu(io.stdout) end, "relu", "FILE")
    assert.fails_with(function() nd.add_n({ a, 2 }) end, "add_n", "number")
    assert.fails_with(function() nd.elemwise_add(nil, a) end, "elemwise_add", "nil")
    assert.fails_with(function() nd._plus(a, a.T) end, "_plus", "(2, 3)", "(3, 2)")
    assert.fails_with(function() nd.elemwise_add(a, a:astype("int8")) end, "elemwise_add", "float32", "int8")
  end)

  it("suggests the nearest name", function()
    assert.fails_with(function() a:sum({ keepdim = true }) end, "sum", "keepdim", "'keepdims'")
    assert.fails_with(function() a:relu({ uot = a }) end, "relu", "uot")
    assert.fails_with(function() nd.sigmod(a) end, "sigmod", "'sigmoid'")
    assert.fails_with(function() a:trasnpose() end, "trasnpose", "'transpose'")
    assert.fails_with(function() return a.shap end, "'shape'")
    assert.fails_with(function() nd.random.normall() end, "'normal'")
    assert.fails_with(function() mx.ops.info("Relu") end, "'relu'")
  end)
end)

describe("an error", function()
  it("is raised at the caller's line, however deep in the library it arises", function()
    for _, statement in ipairs({
      "nd.dot(a, a)",
      "local _ = a + a.T",
      "local _ = a // a.T",
      "local _ = a < 1",
      "local _ = a[3]",
      "local _ = a.nothing",
      "a[1] = { 1, 2 }",
      "a:item(9, 9)",
      "a:reshape(7, 7)",
      "a:astype('real')",
      "a:copyto()",
      "a:as_in_context('gpu')",
      "a:attach_grad('sometimes')",
      "a:backward()",
      "a.copy()",
      "a.detach()",
      "a.copyto(mx.cpu())",
      "a.attach_grad()",
      "nd.array({ 1, {} })",
      "nd.zeros({ -2 })",
      "nd.full({ 2 })",
      "nd.full({ 2 }, 'x')",
      "mx.cpu('first')",
      "mx.scope(1)",
      "mx.set_num_threads(0)",
      "mx.memory.set_limit(-1)",
      "mx.autograd.record(a)",
      "mx.autograd.grad(a)",
      "mx.autograd.mark_variables({ a }, { 1 })",
    }) do
      local chunk = assert(load("local mx, nd, a = ...\n" .. statement .. "\nreturn 0", "=script"))
      local _, message = pcall(chunk, mx, nd, nd.ones({ 2, 3 }))
      assert.matches("^script:2: ", tostring(message), statement)
    end
  end)
end)

describe("mx.ops", function()
  it("lists names and aliases in order, and no pieces of gradients", function()
    local names = mx.ops.list()
    for i, name in ipairs(names) do
      assert.is_true(i == 1 or names[i - 1] < name)
      assert.is_function(nd[name])
      assert.is_nil(name:find("^_backward"))
    end
  end)

  it("describes an operator", function()
    local info = mx.ops.info("sum_axis")
    assert.same({ "sum", { "data" }, true, false }, { info.name, info.inputs, info.differentiable, info.variadic })
    local keepdims = info.attributes[2]
    assert.same({ "keepdims", "boolean", false }, { keepdims.name, keepdims.type, keepdims.required })
  end)
end)

describe("a host with a decimal comma", function()
  local shell = require("spec.support.shell")

  it("gets the same attributes, results and text", function()
    local scratch <close> = shell.scratch()
    local source = shell.write(scratch("source"), 'LC_NUMERIC\ndecimal_point ","\nthousands_sep ""\nEND LC_NUMERIC\n')
    local characters = shell.write(scratch("map"), "<escape_char> /\nCHARMAP\n<U0000>..<U007F> /x00\nEND CHARMAP\n")
    shell.run({ "localedef", "-c", "-i", source, "-f", characters, scratch("comma") })
    local script = [[
      if not os.setlocale(os.getenv "WANTED", "numeric") then os.exit(77) end
      local x = mx.nd.array { 255, 0.25 }
      print(x - 127.5, x:_minus_scalar "127.5", x * 1e20, mx.nd.hard_sigmoid(x))
      print(pcall(x.sum, x, 0.5))
      local text = (mx.sym.var "x" - 127.5):tojson()
      print(text, mx.sym.load_json(text):bind(mx.cpu(), { x = x }):forward()[1])
      print(mx.compile(function(a) return (a - 127.5) * 0.5 end)(x), mx.json.encode(mx.json.decode "[0.25]"))
    ]]
    local function run_in(locale)
      return shell.run({ "env", "LOCPATH=" .. scratch.path, "WANTED=" .. locale, shell.mxlua, "-e", script })
    end
    local plain, comma = run_in("C"), run_in("comma")
    assert(comma.status ~= 77, "localedef could not make a locale")
    assert.matches("127.50", plain.out, 1, true)
    assert.same(plain, comma)
  end)
end)
