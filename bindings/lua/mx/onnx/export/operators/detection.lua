-- Converters for SSD's anchors and its detection head.
local nd = require "mx.nd"

local converters = {} ---@type table<string, mx.onnx.Converter>

function converters._contrib_MultiBoxPrior(g, a, x)
  local map = nd.zeros({ 1, 1, g:fixed(x.shape[3]), g:fixed(x.shape[4]) }, { dtype = x.dtype })
  return g:constant(nd._contrib_MultiBoxPrior(map, a))
end

---@return mx.onnx.Value boxes (batch, anchors, 4): left, top, right and bottom.
local function decode(g, a, offsets, anchors)
  local near, far = g:Split(anchors, { axis = 2, outputs = 2 })
  local scaled = g:Reshape(offsets, { 0, -1, 4 }) * g:literal(a.variances, g.dtype)
  local shift, growth = g:Split(scaled, { axis = 2, outputs = 2 })
  local size = far - near
  local centre, reach = shift * size + (near + far) / 2, g:Exp(growth) * size / 2
  local boxes = g:concat({ centre - reach, centre + reach }, 2)
  return a.clip and g:Clip(boxes, 0, 1) or boxes
end

---@return mx.onnx.Value survives (batch, anchors), for rows that are in order, best first.
local function suppress(g, a, boxes, classes, is_ranked, num_classes)
  local batch, count = g.shape[1], g.shape[2]
  local merit = g:Where(is_ranked, g:cast(count - g:range(count), "float32"), 0)
  merit = g:Unsqueeze(merit, { 1 })
  if not a.force_suppress then
    merit = g:Where(g:Equal(g:Unsqueeze(classes, { 1 }), g:range(num_classes, 1)), merit, 0)
  end
  local overlap, least = g:literal({ a.nms_threshold }, "float32"), g:literal({ 0.5 }, "float32")
  local chosen = g:NonMaxSuppression(g:cast(boxes, "float32"), merit, { count }, overlap, least)
  local places = g:Gather(chosen, { 0, 2 }, { axis = 1 }) -- Each row is an image, a class and a box.
  local ones = g:full(1, g:Shape(chosen, { ["end"] = 1 }), "int64")
  return g:cast(g:ScatterND(g:full(0, { batch, count }, "int64"), places, ones), "bool")
end

function converters._contrib_MultiBoxDetection(g, a, chances, offsets, anchors)
  local count, num_classes = g:fixed(g.shape[2]), g:fixed(chances.shape[2]) - 1
  local function order_by(keys) return (select(2, g:TopK(keys, { count }, { outputs = 2 }))) end
  local foreground = g:Slice(chances, { 1 }, { math.maxinteger }, { 1 })
  local scores = g:ReduceMax(foreground, { axes = { 1 }, keepdims = false })
  local classes = g:ArgMax(foreground, { axis = 1, keepdims = false })

  -- Candidates come first, as the anchors have them; then the best `nms_topk` take the first rows.
  local is_candidate = g:cast(g:GreaterOrEqual(scores, a.threshold), "int64")
  local order, row = order_by(is_candidate), g:range(count)
  local is_filled = g:Less(row, g:ReduceSum(is_candidate, { 1 }))
  local is_kept, suppresses = is_filled, a.nms_threshold > 0 and a.nms_threshold <= 1
  if suppresses then
    is_kept = a.nms_topk > 0 and g:And(is_filled, g:Less(row, a.nms_topk)) or is_filled
    order = g:Where(is_kept, order_by(scores), order)
  end
  scores, classes = g:GatherElements(scores, order, { axis = 1 }), g:GatherElements(classes, order, { axis = 1 })
  local boxes = g:GatherND(decode(g, a, offsets, anchors), g:Unsqueeze(order, { 2 }), { batch_dims = 1 })
  if suppresses then is_kept = suppress(g, a, boxes, classes, is_kept, num_classes) end

  local labels = g:cast(g:Where(is_kept, classes, -1), g.dtype)
  local rows = g:concat({ g:Unsqueeze(labels, { 2 }), g:Unsqueeze(scores, { 2 }), boxes }, 2)
  return g:Where(g:Unsqueeze(is_filled, { 2 }), rows, -1)
end

return converters
