---Binds a graph for inference, and draws its input and weights.
---@param symbol mx.Symbol
---@param shape integer[] Of "data".
---@return mx.Executor executor, table<string, mx.NDArray> arrays By their names in a checkpoint.
return function(symbol, shape)
  local executor, drawn = symbol:simple_bind(mx.cpu(), { data = shape }, { grad_req = "null" }), {}
  for prefix, arrays in pairs { arg = executor.arg_dict, aux = executor.aux_dict } do
    for name, array in pairs(arrays) do
      local reach = array.ndim > 1 and name ~= "data" and math.sqrt(3 * array.shape[1] / array.size) or 0.1
      local middle = (name:find "gamma$" or name:find "var$") and 1 or 0
      drawn[prefix .. ":" .. name] = mx.nd.random.uniform(middle - reach, middle + reach, { out = array })
    end
  end
  return executor, drawn
end
