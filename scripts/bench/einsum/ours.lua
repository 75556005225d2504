-- Our side of the einsum workloads. Both sides make their inputs by the same arithmetic.
local serve = require "bench.protocol"
local autograd, np = mx.autograd, mx.np

local function dense(...)
  local size = 1
  for _, length in ipairs { ... } do size = size * length end
  return (mx.nd.arange(size, { dtype = "int64" }) % 11 / 11):reshape { ... }
end

local function product(subscripts, ...)
  local operands = { ... }
  return function() return np.einsum(subscripts, table.unpack(operands)) end
end

local function attention()
  local q, k, v = dense(8, 128, 8, 64), dense(8, 128, 8, 64), dense(8, 128, 8, 64)
  return function() return np.einsum("bhqk,bkhd->bqhd", np.einsum("bqhd,bkhd->bhqk", q, k), v) end, { q, k, v }
end

local workloads = {
  einsum_batched = function() return product("bij,bjk->bik", dense(64, 128, 128), dense(64, 128, 128)) end,
  einsum_small = function() return product("bij,bjk->bik", dense(4096, 8, 8), dense(4096, 8, 8)) end,
  einsum_attention = attention,
  einsum_gradient = function()
    local forward, inputs = attention()
    local head = dense(8, 128, 8, 64)
    for _, input in ipairs(inputs) do input:attach_grad() end
    return function()
      autograd.record(forward):backward(head)
      return inputs[1].grad
    end
  end,
  einsum_chain = function()
    return product("bij,bjk,bkl->bil", dense(32, 256, 128), dense(32, 128, 256), dense(32, 256, 32))
  end,
}

serve((workloads[...]()))
