-- Converters for anchors, boxes and their suppression, and the pooling of regions.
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

---For rows that are in order, best first. A box suppresses only those of its class, unless `classes` is nil.
---@param boxes mx.onnx.Value (batch, rows, 4)
---@param is_ranked mx.onnx.Value (batch, rows): those that take part.
---@param classes mx.onnx.Value? Likewise, in int64.
---@return mx.onnx.Value survives Likewise.
local function suppress(g, boxes, is_ranked, classes, threshold)
  local count = g:Shape(is_ranked, { start = 1 })
  local merit = g:Unsqueeze(g:Where(is_ranked, g:cast(count - g:range(g:Squeeze(count)), "float32"), 0), { 1 })
  if classes then
    local present = g:Unsqueeze(g:Unique(g:Where(is_ranked, classes, 0)), { 1 })
    merit = g:Where(g:Equal(g:Unsqueeze(classes, { 1 }), present), merit, 0)
  end
  -- A box that is inside out overlaps nothing, whereas ONNX would turn it round.
  local near, far = g:Split(g:cast(boxes, "float32"), { axis = 2, outputs = 2 })
  local overlap, least = g:literal({ math.min(threshold, 1) }, "float32"), g:literal({ 0.5 }, "float32")
  local chosen = g:NonMaxSuppression(g:concat({ near, g:Max(near, far) }, 2), merit, count, overlap, least)
  local places = g:Gather(chosen, { 0, 2 }, { axis = 1 }) -- Each row is an image, a class and a box.
  local ones = g:full(1, g:Shape(chosen, { ["end"] = 1 }), "int64")
  return g:cast(g:ScatterND(g:full(0, g:Shape(is_ranked), "int64"), places, ones), "bool")
end

local function gather_rows(g, rows, order) return g:GatherND(rows, g:Unsqueeze(order, { 2 }), { batch_dims = 1 }) end

function converters._contrib_MultiBoxDetection(g, a, chances, offsets, anchors)
  local count = g:fixed(g.shape[2])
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
  local boxes = gather_rows(g, decode(g, a, offsets, anchors), order)
  if suppresses then is_kept = suppress(g, boxes, is_kept, not a.force_suppress and classes or nil, a.nms_threshold) end

  local labels = g:cast(g:Where(is_kept, classes, -1), g.dtype)
  local rows = g:concat({ g:Unsqueeze(labels, { 2 }), g:Unsqueeze(scores, { 2 }), boxes }, 2)
  return g:Where(g:Unsqueeze(is_filled, { 2 }), rows, -1)
end

---Rewrites boxes along a last axis of 4, from one of the formats "corner" and "center" to another.
local function reformat(g, boxes, from, to)
  if from == to then return boxes end
  local first, second = g:Split(boxes, { axis = -1, outputs = 2 })
  if to == "corner" then return g:concat({ first - second / 2, first + second / 2 }, -1) end
  return g:concat({ (first + second) / 2, second - first }, -1)
end

function converters._contrib_box_decode(g, a, offsets, anchors)
  local centre, size = g:Split(reformat(g, g:cast(anchors, "float32"), a.format, "center"), { axis = 2, outputs = 2 })
  local scaled = g:cast(offsets, "float32") * g:literal({ a.std0, a.std1, a.std2, a.std3 }, "float32")
  local shift, growth = g:Split(scaled, { axis = 2, outputs = 2 })
  growth = a.clip > 0 and g:Where(g:Greater(growth, a.clip), a.clip, growth) or growth
  return reformat(g, g:concat({ shift * size + centre, g:Exp(growth) * size }, 2), "center", "corner")
end

function converters._contrib_box_iou(g, a, left, right)
  local function corners(boxes, shape)
    boxes = reformat(g, g:Reshape(g:cast(boxes, "float32"), shape), a.format, "corner")
    return g:Split(boxes, { axis = 2, outputs = 2 })
  end
  local function area(sides) return g:ReduceProd(sides, { axes = { 2 }, keepdims = false }) end
  local near, far = corners(left, { -1, 1, 4 })
  local other_near, other_far = corners(right, { 1, -1, 4 })
  local shared = area(g:Relu(g:Min(far, other_far) - g:Max(near, other_near)))
  local covered = area(far - near) + area(other_far - other_near) - shared
  return g:reshape(g:Where(g:Greater(covered, 0), shared / covered, 0), g.shape)
end

local function columns(g, rows, first, after) return g:Slice(rows, { first }, { after }, { -1 }) end
local function column(g, rows, position) return g:Gather(rows, g:literal(position, "int64"), { axis = -1 }) end

---@return mx.onnx.Value rows The best that are valid, and then others. `topk` limits their number.
---@return mx.onnx.Value is_valid
local function rank_rows(g, a, rows)
  local scores, count = column(g, rows, a.score_index), g:Shape(rows, { start = 1, ["end"] = 2 })
  local is_valid = g:Greater(scores, g:cast(g:literal(a.valid_thresh, "float32"), scores.dtype))
  if a.id_index >= 0 then is_valid = g:And(is_valid, g:Not(g:Equal(column(g, rows, a.id_index), a.background_id))) end
  local _, order = g:TopK(g:Where(is_valid, scores, -math.huge), a.topk > 0 and g:Min(count, a.topk) or count,
    { outputs = 2 })
  return gather_rows(g, rows, order), g:GatherElements(is_valid, order, { axis = 1 })
end

function converters._contrib_box_nms(g, a, x)
  if a.overlap_thresh < 0 then g:refuse "it needs an 'overlap_thresh' of 0 or more" end
  local first, after = a.coord_start, a.coord_start + 4
  local function written(rows)
    if a.in_format == a.out_format then return rows end
    local boxes = reformat(g, columns(g, rows, first, after), a.in_format, a.out_format)
    return g:concat({ columns(g, rows, 0, first), boxes, columns(g, rows, after, math.maxinteger) }, -1)
  end
  if a.topk == 0 then return written(x) end
  local all = g:Reshape(g:real(x), { -1, x.shape[#x.shape - 1], x.shape[#x.shape] })
  local rows, is_valid = rank_rows(g, a, all)
  local classes = a.id_index >= 0 and not a.force_suppress and g:cast(column(g, rows, a.id_index), "int64") or nil
  local boxes = reformat(g, g:cast(columns(g, rows, first, after), "float32"), a.in_format, "corner")
  local survives = suppress(g, boxes, is_valid, classes, a.overlap_thresh)

  -- TopK keeps ties in order, so this moves the survivors to the front.
  local marks, order = g:TopK(g:cast(survives, "int64"), g:Shape(survives, { start = 1 }), { outputs = 2 })
  local kept = g:Where(g:Unsqueeze(g:cast(marks, "bool"), { 2 }), written(gather_rows(g, rows, order)), -1)
  return g:reshape(g:Pad(kept, g:concat({ g:ints { 0, 0, 0 }, g:Shape(all) - g:Shape(kept) }, 0), -1), g.shape)
end

function converters._contrib_ROIAlign(g, a, x, rois)
  local regions, height, width = g:real(rois), table.unpack(a.pooled_size)
  local images, corners = column(g, regions, 0), columns(g, regions, 1, 5)
  local is_valid = g:And(g:Greater(images, -1), g:Less(images, g:cast(g:length(x.shape[1]), images.dtype)))
  local near, far = g:Split(corners, { axis = 1, outputs = 2 })
  local is_sound = g:Less(g:Abs(far - near), math.huge)
  if a.aligned and a.sample_ratio <= 0 then is_sound = g:And(is_sound, g:Greater(far, near)) end -- It has no samples.
  is_valid = g:And(is_valid, g:And(column(g, is_sound, 0), column(g, is_sound, 1)))
  local bins = g:RoiAlign(g:real(x), g:Where(g:column(is_valid, 1), corners, 0),
    g:cast(g:Where(is_valid, images, 0), "int64"), {
      coordinate_transformation_mode = a.aligned and "half_pixel" or "output_half_pixel",
      output_height = height,
      output_width = width,
      sampling_ratio = math.max(a.sample_ratio, 0),
      spatial_scale = a.spatial_scale,
    })
  if a.position_sensitive then -- Each bin keeps the one channel of its group that has its number.
    local count = height * width
    local diagonal = g:Gather(g:Reshape(bins, { 0, g.shape[2], count * count }), g:range(count) * (count + 1),
      { axis = 2 })
    bins = g:reshape(diagonal, g.shape)
  end
  return g:Where(g:column(is_valid, 3), bins, 0)
end

return converters
