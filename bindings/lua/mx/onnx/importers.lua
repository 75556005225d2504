-- Every importer, by the name of its operator. Outside ONNX's own domain, the domain and a dot come first.

---Reads a node's attributes when the model is loaded, and returns the function that runs it on arrays.
---@alias mx.onnx.Importer fun(node: mx.onnx.Node): function

local FAMILIES = {
  [""] = [[
    activations attention convolution detection elementwise indexing losses normalization pooling products random
    quantized recurrent reductions resize sampling sequences shapes signal
  ]],
  ["com.microsoft."] = "fused fused_attention fused_quantized packed",
  ["ai.onnx.ml."] = "ml",
}

local importers = {} ---@type table<string, mx.onnx.Importer>
for domain, families in pairs(FAMILIES) do
  for family in families:gmatch "%S+" do
    for name, importer in pairs(require("mx.onnx.importers." .. family)) do importers[domain .. name] = importer end
  end
end

return importers
