-- A script: runs control flow and its derivatives on gpu(0), real or emulated, and holds them to the CPU.
local mx = require("mx")
local autograd, nd, nn, sym = mx.autograd, mx.nd, mx.nn, mx.sym

local x, w = sym.var "x", sym.var "w"

local GRAPHS = {
  foreach = sym.contrib.foreach(function(row, state)
    state = (row:Dropout { p = 0.25 } * w + state):tanh()
    return state, state
  end, x, w:zeros_like()),
  while_loop = sym.contrib.while_loop(function(s) return s:sum():lt(100) end,
    function(s) return s * w, { s * 3 } end, { x:square() }, 9),
  cond = sym.contrib.cond(w:sum():gt(0), function() return x:tanh() * w end, function() return x end),
}

local function recurrent(data, weights)
  local state = nd.zeros({ 2, 1, 2 }, { ctx = data.ctx })
  local options = { state_size = 2, num_layers = 2, mode = "rnn_tanh", p = 0.25 }
  return nd.RNN(data:reshape { 3, 1, 2 }, weights:tile { 12 }, state, options)
end

--- The sums of the result and of its first two derivatives, for three calls.
local function derivatives(fn, ctx, compiles)
  mx.random.seed(1)
  local data, weights = nd.array({ { 1, -2 }, { 0.5, 0.25 }, { -1, 2 } }, { ctx = ctx }),
      nd.array({ 0.5, 0.75 }, { ctx = ctx })
  weights:attach_grad()
  local function step()
    local _ <close> = autograd.record()
    local y = fn(data, weights):square():sum()
    local slope = autograd.grad(y, weights, { create_graph = true })[1]:square():sum()
    return nd.concat(y, slope, autograd.grad(slope, weights)[1]:sum(), { dim = 0 })
  end
  step = compiles and mx.compile(step) or step
  return nd.concat(step(), step(), step(), { dim = 0 }):totable()
end

for _, name in ipairs { "foreach", "while_loop", "cond", "RNN" } do
  local fn = GRAPHS[name] and nn.SymbolBlock(GRAPHS[name], { "x", "w" }) or recurrent
  local expected = derivatives(fn, mx.cpu(), false)
  for _, compiles in ipairs { false, true } do
    for i, got in ipairs(derivatives(fn, mx.gpu(0), compiles)) do
      local message = ("%s: value %d is %g, but %g on the CPU"):format(name, i, got, expected[i])
      assert(math.abs(got - expected[i]) <= 1e-4 * math.abs(expected[i]), message)
    end
  end
  assert(mx.cuda.stats().cpu_calls == 0, name .. " went through the CPU")
  print(name .. " agrees")
end
