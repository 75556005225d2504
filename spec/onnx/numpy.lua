-- The graphs that MXNet exported in NumPy mode, whose results are MXNet's own.
local judge = require "spec.onnx.judge"
local mx = require "mx"
local numpy_graphs = require "spec.support.numpy_graphs"

local nd = mx.nd

local function check(name, symbol, params, inputs, outputs)
  local shapes, types = {}, {}
  for key, array in pairs(inputs) do shapes[key], types[key] = array.shape, array.dtype end
  local exported, problem = pcall(mx.onnx.export_model, symbol, params, shapes, judge.path, { input_types = types })
  if not exported and problem:find "no converter" then
    return judge.report(name, "unconverted", problem:match "(%S+): it has no converter")
  end
  assert(exported, problem)
  judge.offer(name, { { inputs, outputs } })
end

for _, release in ipairs(numpy_graphs.RELEASES) do
  for _, case in ipairs(numpy_graphs.expressions(release)) do
    judge.case(("numpy %s %s"):format(release, case.text), function(name)
      local inputs = {}
      for i, key in ipairs(case.names) do inputs[key] = case.inputs[i] end
      check(name, mx.sym.load_json(case.json), nil, inputs, case.outputs)
    end)
  end
  for _, model in ipairs(numpy_graphs.MODELS) do
    judge.case(("numpy %s %s"):format(release, model), function(name)
      local prefix = ("%s%s/%s"):format(numpy_graphs.FOLDER, release, model)
      local recorded = nd.load(prefix .. ".npz")
      check(name, prefix .. "-symbol.json", prefix .. "-0000.params", { data = recorded.data },
        { recorded.output0, recorded.output1 })
    end)
  end
end
