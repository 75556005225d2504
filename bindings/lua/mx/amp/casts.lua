-- Which dtype each operator's inputs are given under mixed precision.
local core = require "mx.core"
local tables = require "mx.tables"
local trace = require "mx.trace"

local casts = {}

local narrow = false ---@type string|false The 16-bit dtype, while mixed precision is on.

-- How many of their first inputs are narrowed. Attention's lengths come after those, and would be rounded.
local NARROW = { _contrib_attention = 3, _contrib_self_attention = 1 }
for name in pairs(tables.set [[
  Convolution Convolution_v1 Deconvolution FullyConnected dot batch_dot _linalg_gemm2
  _contrib_interleaved_matmul_selfatt_qk _contrib_interleaved_matmul_selfatt_valatt
  _contrib_interleaved_matmul_encdec_qk _contrib_interleaved_matmul_encdec_valatt
]]) do NARROW[name] = 3 end

-- Their range, their sums or their indices need float32.
local WIDE = tables.set [[
  exp expm1 log log2 log10 log1p square reciprocal rsqrt rcbrt sinh cosh tan erfinv gamma gammaln
  _power broadcast_power _power_scalar _rpower_scalar _rdiv_scalar _square_sum cumsum
  softmax softmin log_softmax SoftmaxActivation LayerNorm InstanceNorm GroupNorm L2Normalization RNN
  _contrib_arange_like _contrib_index_copy _scatter_set_nd
]]

-- They take one dtype, so a mixture is widened.
local JOINS = tables.set [[
  Concat stack add_n where LeakyReLU _slice_assign UpSampling khatri_rao _rnn_param_concat _scatter_elemwise_div
]]

-- They write to this input, which a copy would hide, so their first takes its dtype.
local WRITTEN = { _contrib_cache_append = 3, IdentityAttachKLSparseReg = 2 }

local FAMILY_RULES = {
  broadcast = "joins",
  elementwise = "joins",
  linalg = "wide",
  loss = "wide",
  random = "wide",
  reduce = "wide",
  vision = "wide",
}

local rules = setmetatable({ _shuffle = "none" }, {
  __index = function(self, name)
    self[name] = NARROW[name] and "narrow" or WIDE[name] and "wide" or JOINS[name] and "joins"
        or WRITTEN[name] and "writes" or FAMILY_RULES[core.op_info(name).family] or "none"
    return self[name]
  end,
})

local function dtype_of(value) return core.is_array(value) and value.dtype end

local function holds(inputs, dtype)
  for i = 1, inputs.n do
    if dtype_of(inputs[i]) == dtype then return true end
  end
  return false
end

---Converts between float32 and the 16-bit dtype. Any other value, or dtype, leaves `value` as it is.
---@param value any
---@param dtype string|false
---@return any
function casts.to(value, dtype)
  local from = narrow and dtype_of(value)
  local is_due = from and (from == narrow and dtype == "float32" or from == "float32" and dtype == narrow)
  return is_due and core.operators.Cast(value, dtype) or value
end

local function convert(inputs, dtype, count)
  for i = 1, math.min(count or inputs.n, inputs.n) do inputs[i] = casts.to(inputs[i], dtype) end
  return table.unpack(inputs, 1, inputs.n)
end

---@param ... any
---@return any ... With float32 in place of the 16-bit dtype.
function casts.widen(...)
  if not narrow then return ... end
  return convert(table.pack(...), "float32")
end

local function filter(name, out, ...)
  local rule = rules[name]
  if rule == "none" then return ... end
  local inputs, wanted = table.pack(...), dtype_of(type(out) == "table" and out[1] or out)
  if rule == "writes" then return convert(inputs, dtype_of(inputs[WRITTEN[name]]), 1) end
  if rule == "wide" then return convert(inputs, wanted ~= narrow and "float32") end
  -- A saved graph is for any machine, and a sparse product reads too little of its weights to pay for a copy.
  if rule == "narrow" and not trace.is_exporting() and core.is_array(inputs[1]) and inputs[1].stype == "default" then
    return convert(inputs, wanted or narrow, NARROW[name])
  end
  if not (holds(inputs, narrow) and (wanted == "float32" or holds(inputs, "float32"))) then return ... end
  return convert(inputs, wanted or "float32", NARROW[name])
end

---@param dtype string "float32" switches mixed precision off.
function casts.choose(dtype)
  narrow = dtype ~= "float32" and dtype
  trace.variant(narrow or "")
  core.set_input_filter(narrow and filter or nil)
end

return casts
