-- Our side of the sparse workloads. Both sides make their inputs by the same arithmetic.
local serve = require "bench.protocol"
local autograd, nd, nn = mx.autograd, mx.nd, mx.nn

local name, variant = ...
local ROWS, COLUMNS, PER_ROW, WIDTH = 10000, 20000, 50, 64

local function count(length) return nd.arange(length, { dtype = "int64" }) end

---Each row has one element in every stretch of COLUMNS / PER_ROW columns.
local function matrix()
  local at, stretch = count(ROWS * PER_ROW), COLUMNS // PER_ROW
  local columns = at % PER_ROW * stretch + at * at % 1000003 % stretch
  return nd.sparse.csr_matrix({ (at % 7 + 1) / 8, columns, count(ROWS + 1) * PER_ROW }, { ROWS, COLUMNS })
end

local function dense(rows, columns) return (count(rows * columns) % 11 / 11):reshape { rows, columns } end

local function product(other, settings)
  local a = matrix()
  return function() return nd.dot(a, other, settings) end
end

local workloads = {
  -- Successive steps touch different rows, so the large table is not in the cache.
  sparse_embedding = function()
    local rows, batches, step = math.tointeger(variant), {}, 0
    local layer = nn.Embedding(rows, WIDTH, { sparse_grad = true }):initialize "ones"
    local trainer = mx.Trainer(layer:collect_params(), "adam")
    for i = 1, 1000 do batches[i] = (count(1000) + (i - 1) * 1000) * 7919 % rows end
    return function()
      step = step % #batches + 1
      local loss = autograd.record(function() return layer(batches[step]):square():mean() end)
      loss:backward()
      trainer:step(1)
      return loss
    end
  end,
  csr_product = function() return product(dense(COLUMNS, WIDTH), {}) end,
  csr_vector = function() return product(dense(COLUMNS, 1):reshape { COLUMNS }, {}) end,
  csr_transposed = function() return product(dense(ROWS, WIDTH), { transpose_a = true }) end,
}

serve(workloads[name]())
