-- The graphs that MXNet exported in NumPy mode: see spec/fixtures/numpy_graphs/make.py.
local mx = require "mx"

local nd = mx.nd
local numpy_graphs = {
  FOLDER = "spec/fixtures/numpy_graphs/",
  MODELS = { "cnn", "lstm", "gru", "transformer" },
  RELEASES = { "1.9", "2.0" },
}

local function to_array(listed)
  if not listed then return false end
  local dtype, shape, values = table.unpack(listed)
  return nd._np_reshape(values[1] and nd.array(values, { dtype = dtype }) or nd.zeros({ 0 }), { newshape = shape })
end

---@return { text: string, json: string, names: string[], inputs: table, outputs: table, gradients: table }[] cases
function numpy_graphs.expressions(release)
  local lines, cases = io.lines(numpy_graphs.FOLDER .. release .. "/expressions.jsonl"), {}
  local inputs = mx.json.decode(lines())
  for line in lines do
    local record = mx.json.decode(line)
    local case = { text = record.text, json = line:match '"graph":(.*),"outputs"', names = {}, inputs = {} }
    for i, name in ipairs(record.inputs) do
      case.names[i], case.inputs[i] = #record.inputs == 1 and "data" or "data" .. i - 1, to_array(inputs[name])
    end
    for _, key in ipairs { "outputs", "gradients" } do
      case[key] = {}
      for i, listed in ipairs(record[key]) do case[key][i] = to_array(listed) end
    end
    if case.text == "np.prod(e, axis=0)" then case.outputs[1] = nd.ones { 3 } end -- MXNet 1.9 gives zeros.
    cases[#cases + 1] = case
  end
  return cases
end

---The gradient that the recorder gave to an output.
function numpy_graphs.head_gradient(output)
  return (nd.arange(output.size) % 5 - 1.5):astype(output.dtype):reshape_like(output)
end

return numpy_graphs
