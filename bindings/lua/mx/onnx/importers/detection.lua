-- The importer of NonMaxSuppression.
local axes = require "mx.np.axes"
local common = require "mx.onnx.importers.common"
local errors = require "mx.internal.errors"
local known = require "mx.onnx.load.known"
local nd = require "mx.nd"
local np = require "mx.np"

local importers = {} ---@type table<string, mx.onnx.Importer>

local MOST_BOXES = 1 << 24 -- A box's number travels through `box_nms` as float32.

---The two corners of each box, the lesser first.
local function corners_of(boxes, is_centred)
  local first, second = common.slice(boxes, 2, 0, 2), common.slice(boxes, 2, 2, 4)
  if is_centred then return nd.concat(first - second / 2, first + second / 2, { dim = 2 }) end
  return nd.concat(first:minimum(second), first:maximum(second), { dim = 2 })
end

function importers.NonMaxSuppression(node)
  local is_centred = node:choice("center_point_box", 0, { [0] = 0, [1] = 1 }) == 1
  common.settings(node, 4, 5)
  return function(boxes, scores, limit, overlap, least_score)
    common.check_rank("scores", scores, 3)
    local batch, classes, count = table.unpack(scores.shape)
    if boxes.shape ~= { batch, count, 4 } or count > MOST_BOXES then
      errors.raise("expected boxes of shape (%d, %d, 4), and at most 2^24, got %s", batch, count, boxes.shape)
    end
    local most = math.min(known.number(limit) or 0, count)
    if most <= 0 or scores.size == 0 then return nd.zeros({ 0, 3 }, { dtype = "int64", ctx = boxes.ctx }) end
    local function columns(x, width)
      return axes.broadcast(common.cast(x, "float32"), { batch, classes, count, width })
    end
    local numbers = columns(nd.expand_dims(common.steps(count, boxes), 1), 1)
    local rows = nd.concat(numbers, columns(nd.expand_dims(scores, 3), 1),
      columns(nd.expand_dims(corners_of(boxes, is_centred), 1), 4), { dim = 3 })
    local options = { overlap_thresh = known.number(overlap) or 0 }
    options.valid_thresh = known.number(least_score) or -math.huge
    local kept = nd.slice(nd.contrib.box_nms(rows, options), { 0, 0, 0, 0 }, { batch, classes, most, 1 })
    local places = np.nonzero(kept:ge(0))
    return nd.stack({ places[1], places[2], nd.gather_nd(kept, nd.stack(places)):astype "int64" }, { axis = 1 })
  end
end

return importers
