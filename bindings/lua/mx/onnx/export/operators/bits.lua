-- Converters for the bits and divisors of integers. Opset 17 has no bitwise operators, so these compute in int64.
local converters = {} ---@type table<string, mx.onnx.Converter>

local POWERS = {} -- Of 2, from the 0th to the 62nd.
for bit = 0, 62 do POWERS[bit + 1] = 1 << bit end

local function wide(g, x) return g:cast(x, "int64") end

---@return mx.onnx.Value sign, mx.onnx.Value others As bools, the others along a new last axis.
local function bits_of(g, x)
  local sign = g:Less(x, 0)
  local rest = g:column(g:Where(sign, x - math.mininteger, x), 1)
  return sign, g:cast(g:Mod(rest / g:ints(POWERS), 2), "bool")
end

for name, kind in pairs { ["and"] = "And", ["or"] = "Or", xor = "Xor" } do
  converters["_npi_bitwise_" .. name] = function(g, _, x, y)
    if g.dtype == "bool" then return g:add(kind, x, y) end
    local sign, bits = bits_of(g, wide(g, x))
    local other_sign, other_bits = bits_of(g, wide(g, y))
    local last = g:literal(-1, "int64")
    local sums = g:CumSum(wide(g, g:add(kind, bits, other_bits)) * g:ints(POWERS), last) -- ReduceSum would round.
    return g:Gather(sums, last, { axis = -1 }) + wide(g, g:add(kind, sign, other_sign)) * math.mininteger
  end
end

---@return mx.onnx.Value power 2 to the count, where that fits. Elsewhere it is 1.
---@return mx.onnx.Value fits
local function power_of_two(g, count)
  local fits = g:And(g:GreaterOrEqual(count, 0), g:Less(count, #POWERS))
  return g:Gather(g:ints(POWERS), g:Where(fits, count, 0)), fits
end

function converters._npi_bitwise_left_shift(g, _, x, count)
  local power, fits = power_of_two(g, wide(g, count))
  return wide(g, x) * g:Where(fits, power, wide(g, g:Equal(wide(g, count), #POWERS)) * math.mininteger)
end

function converters._npi_bitwise_right_shift(g, _, x, count)
  local power, fits = power_of_two(g, wide(g, count))
  x = wide(g, x)
  return g:Where(fits, (x - g:Mod(x, power)) / power, 0 - wide(g, g:Less(x, 0)))
end

-- The most steps that Euclid's algorithm takes, which it does on Fibonacci's numbers.
local MOST_STEPS = { int64 = 92, int32 = 46 }

local function common_divisor(g, x, y)
  x, y = g:Abs(wide(g, x)), g:Abs(wide(g, y))
  for _ = 1, MOST_STEPS[g.dtype] or 13 do
    local is_done = g:Equal(y, 0)
    x, y = g:Where(is_done, x, y), g:Mod(x, g:Where(is_done, 1, y))
  end
  return x
end

function converters._npi_gcd(g, _, x, y) return common_divisor(g, x, y) end

function converters._npi_lcm(g, _, x, y)
  local divisor = common_divisor(g, x, y)
  return g:Abs(wide(g, x)) / g:Where(g:Equal(divisor, 0), 1, divisor) * g:Abs(wide(g, y))
end

return converters
