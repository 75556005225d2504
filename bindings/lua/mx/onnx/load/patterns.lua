-- What exporters spell out in several nodes is recognised here, before the nodes are imported, so that it runs on one
-- kernel, forward and backward. Each pattern rewrites one graph, in this order.
---@type fun(graph: mx.onnx.ImportedGraph)[]
return {
  (require "mx.onnx.load.patterns.quantized"),
  (require "mx.onnx.load.patterns.dense"),
  (require "mx.onnx.load.patterns.norms"),
  (require "mx.onnx.load.patterns.activations"),
  (require "mx.onnx.load.patterns.attention"),
  (require "mx.onnx.load.patterns.softmax"),
}
