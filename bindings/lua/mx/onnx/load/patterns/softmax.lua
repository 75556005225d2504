-- Softmax and LogSoftmax along one axis: `exp(d) / sum(exp(d))` and `d - log(sum(exp(d)))`, in which `d` is
-- `x - max(x)`.
local match = require "mx.onnx.load.patterns.match"
local nd = require "mx.nd"

---@param graph mx.onnx.ImportedGraph
return function(graph)
  for _, node in ipairs(graph.nodes) do
    local logarithm = node.op == "Sub" and graph:producer(node.inputs[2], "Log")
    local total = logarithm and logarithm.inputs[1] or node.op == "Div" and node.inputs[2] or nil
    local terms, summed = match.reduced(graph, total, "ReduceSum")
    local power = graph:producer(terms, "Exp")
    local shifted = power and power.inputs[1]
    local x, axis = match.centred(graph, shifted, "ReduceMax")
    if x and axis == summed and node.inputs[1] == (logarithm and shifted or terms) then
      local kernel = logarithm and nd.log_softmax or nd.softmax
      match.fuse(node, logarithm and "LogSoftmax" or "Softmax", { x }, function(scores)
        return scores.size > 0 and kernel(scores, { axis = axis }) or nil
      end)
    end
  end
end
