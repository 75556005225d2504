-- Operators at the edges of their domains, where each element must be right to its own size.
local check = require "spec.onnx.call"
local judge = require "spec.onnx.judge"
local mx = require "mx"

local nd = mx.nd
local NAN, INF = 0 / 0, math.huge

local function signed(magnitudes, ...)
  local values = { ... }
  for _, x in ipairs(magnitudes) do table.move({ x, -x }, 1, 2, #values + 1, values) end
  return values
end

local REALS = signed({ 1e-30, 1e-9, 1e-4, 0.3, 0.49999997, 0.5, 1, 1.5, 2.5, 7, 20, 80, 1000, 8388609, 1e30, INF },
  0, NAN)
local WHOLES = signed({ 1, 2, 3, 7, 8, 127, 1000, (1 << 24) + 1, (1 << 31) + 5, (1 << 53) + 1, 1234567890123456789 },
  0, -128, -1 << 31, math.mininteger, math.maxinteger)
local TOLERANCES = { float64 = 1e-12, float32 = 1e-5, float16 = 2e-3 }
local DTYPES = { "float32", "float64", "float16", "int64", "int32", "uint8" }

local UNARY = [[abs negative relu sign square logical_not arccos arccosh arcsin arcsinh arctan arctanh ceil cos cosh erf
  exp floor log reciprocal sin sinh softsign sqrt tan tanh cbrt fix trunc degrees expm1 log10 log1p log2 radians rcbrt
  rint round rsqrt]]
local BINARY = "add sub mul div mod power maximum minimum hypot equal not_equal greater lesser_equal logical_xor"

local function array(values, dtype)
  return nd.array(values, { dtype = dtype:find "float" and "float64" or "int64" }):astype(dtype)
end

local function add(op, attributes, arrays, rule)
  local words, call = { "edge", op, arrays[1].dtype }, { op = op, attributes = attributes, arrays = arrays }
  for key, value in require("pl.tablex").sort(attributes) do
    words[#words + 1] = ("%s=%s"):format(key, type(value) == "table" and value[1] or value)
  end
  rule = rule or {}
  rule.is_elementwise, rule.tolerance = true, TOLERANCES[arrays[1].dtype] or 1e-6
  judge.case(table.concat(words, " "), function(name) check(name, call, rule) end)
end

-- ONNX has some functions that a runtime approximates to a part of 1, not of the result.
local APPROXIMATED = 2e-7

for _, dtype in ipairs(DTYPES) do
  local x = array(dtype:find "float" and REALS or WHOLES, dtype)
  local column, row = x:reshape { -1, 1 }, x:reshape { 1, -1 }
  local pairs_of = nd.stack(nd.broadcast_to(column, { #x, #x }), nd.broadcast_to(row, { #x, #x }), { axis = 2 })

  for op in UNARY:gmatch "%S+" do add(op, {}, { x }) end
  for _, op in ipairs { "sigmoid", "hard_sigmoid" } do add(op, {}, { x }, { floor = APPROXIMATED }) end
  add("Activation", { act_type = "relu" }, { x })
  add("Activation", { act_type = "softrelu" }, { x })
  for kind in ("leaky elu selu"):gmatch "%S+" do
    add("LeakyReLU", { act_type = kind }, { x }, { floor = APPROXIMATED })
  end
  for _, approximate in ipairs { false, true } do
    add("LeakyReLU", { act_type = "gelu", approximate = approximate }, { x }, { floor = 2e-6 })
  end
  add("smooth_l1", { scalar = 2 }, { x })
  for _, bounds in ipairs { { -2, 2.5 }, { 0.5, 7 }, { -0.5, 1e30 }, { -INF, 300 } } do
    add("clip", { a_min = bounds[1], a_max = bounds[2] }, { x })
  end
  for _, target in ipairs { "float32", "float16", "bfloat16", "int64", "int32", "uint8", "bool" } do
    add("Cast", { dtype = target }, { x })
  end

  for op in BINARY:gmatch "%S+" do add("broadcast_" .. op, {}, { column, row }) end
  for op in ("plus rminus mul div rdiv mod rmod power rpower maximum hypot equal greater logical_and"):gmatch "%S+" do
    for _, scalar in ipairs { 0, -1, 0.5, 3, 1000, (1 << 53) + 1 } do
      add(("_%s_scalar"):format(op), { scalar = scalar }, { x })
    end
  end

  for op in ("sum mean prod nansum nanprod max min argmax argmin norm cumsum sort argsort"):gmatch "%S+" do
    add(op, { axis = 2 }, { pairs_of })
  end
  for _, is_ascend in ipairs { false, true } do
    add("topk", { k = 9, ret_typ = "both", is_ascend = is_ascend }, { x })
  end
  for _, op in ipairs { "softmax", "log_softmax" } do add(op, {}, { pairs_of }, { floor = APPROXIMATED }) end
  add("L2Normalization", {}, { pairs_of:reshape { -1, 2 } })
  for _, kind in ipairs { "avg", "sum", "max" } do
    add("Pooling", { kernel = { 2 }, pool_type = kind }, { array({ { { 100, 127, 3 } } }, dtype) })
    add("Pooling", { global_pool = true, pool_type = kind }, { array({ { { 100, 127, 3 } } }, dtype) })
  end
  add("dot", {}, { column, row })
  add("where", {}, { x, x, x:reverse(0) })

  local table_of_three = nd.array { { 10, 11 }, { 20, 21 }, { 30, 31 } }
  for _, mode in ipairs { "clip", "wrap" } do add("take", { mode = mode }, { table_of_three, x }) end
  add("Embedding", { input_dim = 3, output_dim = 2 }, { x, table_of_three })
  add("one_hot", { depth = 3 }, { x })
end

-- Indices and lengths that we refuse must not give an answer there either.
local steps = nd.arange(6):reshape { 3, 1, 2 }
local rows, sequence, by_length = steps:reshape { 3, 2 }, steps:reshape { 1, 3, 2 }, { use_sequence_length = true }
for _, value in ipairs { -4, -1, 0, 1.5, 3, 4, NAN } do
  local index = nd.array { value }
  for _, call in ipairs {
    { "Embedding", { input_dim = 3, output_dim = 2, strict = true }, { index, rows } },
    { "take", { mode = "raise" }, { rows, index } },
    { "pick", { strict = true }, { rows.T[{ { 1 } }], index } },
    { "batch_take", {}, { rows.T[{ { 1 } }], index } },
    { "gather_nd", {}, { rows, index:reshape { 1, 1 } } },
    { "softmax_cross_entropy", {}, { rows.T[{ { 1 } }], index } },
    { "_contrib_softmax_cross_entropy_with_logits", {}, { rows.T[{ { 1 } }], index } },
    { "softmax", { use_length = true }, { rows.T[{ { 1 } }], index:astype "int32" } },
    { "SequenceMask", by_length, { steps, index } },
    { "SequenceLast", by_length, { steps, index } },
    { "SequenceReverse", by_length, { steps, index } },
    { "_contrib_attention", { heads = 1, causal = true, masking = "length" }, { sequence, sequence, sequence, index } },
    { "_contrib_attention", { heads = 1, masking = "mask" }, { sequence, sequence, sequence, index:tile { 1, 3 } } },
  } do
    judge.case(("edge %s given %s"):format(call[1], value), function(name)
      check(name, { op = call[1], attributes = call[2], arrays = call[3] }, {})
    end)
  end
end

-- Two new steps over a cache of three, in which a later and a hidden step hold NaN.
local cache = nd.sin(nd.arange(56)):reshape { 2, 7, 4 }
cache[{ 1, 5 }], cache[{ {}, 7 }] = NAN, NAN
add("_contrib_attention", { heads = 2, causal = true, masking = "length" },
  { nd.cos(nd.arange(16)):reshape { 2, 2, 4 }, cache, cache, nd.array { 5, 5 } }, { floor = 1e-6 })
