-- A training graph without its losses: see mx.model.predictions.
local core = require "mx.core"
local graphs = require "mx.graph"
local sym = require "mx.sym"
local variables = require "mx.symbol.variables"

local function is_true(text) return text == "True" end

local function softmax_output(data, name, attrs)
  if is_true(attrs.multi_output) then return sym.softmax(data, { axis = 1, name = name }) end
  if is_true(attrs.preserve_shape) then return sym.softmax(data, { name = name }) end
  local rows = sym.softmax(sym.Flatten(data, { name = name .. "_scores" }), { name = name .. "_rows" })
  return sym.reshape_like(rows, data, { name = name })
end

local function apply(op) return function(data, name) return sym[op](data, { name = name }) end end

-- These put out predictions, and read their labels only in backward.
local HEADS = {
  SoftmaxOutput = softmax_output,
  LogisticRegressionOutput = apply "sigmoid",
  LinearRegressionOutput = apply "_copy",
  MAERegressionOutput = apply "_copy",
  SVMOutput = apply "_copy",
}

local IS_LOSS_OF_SCORES = { CTCLoss = true, softmax_cross_entropy = true }
local IS_WRAPPER = { BlockGrad = true, MakeLoss = true, make_loss = true }

---@param symbol mx.Symbol
---@param given table<string, any>
---@return mx.Symbol
return function(symbol, given)
  local flat <close> = core.symbols.flatten(symbol)
  local is_label = {}
  for _, variable in ipairs(flat:variables()) do is_label[variable.name] = variables.is_label(variable) end
  local function lacks_label(part)
    for _, name in ipairs(part:list_arguments()) do
      if not given[name] and is_label[name] then return true end
    end
  end

  local graph, is_computed_with = graphs.new(symbol), {}
  for _, node in ipairs(graph:nodes()) do
    for _, input in ipairs(IS_WRAPPER[node.op] and {} or node.inputs) do is_computed_with[input.name] = true end
  end
  local whole = graph:rewrite(function(node, inputs)
    if HEADS[node.op] then return HEADS[node.op](inputs[1], node.name, node.attrs) end
    if IS_LOSS_OF_SCORES[node.op] and not is_computed_with[node.outputs[1].name] and lacks_label(inputs[2]) then
      return sym.softmax(inputs[1], { name = node.name })
    end
  end):symbol()

  local kept = {}
  for _, head in ipairs(whole) do kept[#kept + 1] = not lacks_label(head) and head or nil end
  return kept[1] and sym.Group(kept) or whole
end
