-- The first layer of a vision transformer: a class token, a token for each patch of the image, and their positions.
local Block = require "mx.nn.block"
local Conv2D = require("mx.nn.convolution").Conv2D
local Dropout = require("mx.nn.basic").Dropout
local Parameter = require "mx.nn.parameter"
local errors = require "mx.internal.errors"
local layers = require "mx.models.layers"
local nd = require "mx.nd"
local window = require "mx.nn.window"

local A = -0.75

---Keys' cubic convolution kernel.
local function cubic(x) return x < 1 and ((A + 2) * x - (A + 3)) * x * x + 1 or (((x - 5) * x + 8) * x - 4) * A end

---The matrix that resamples an axis as PyTorch's bicubic `interpolate` does: with pixel centres at halves, no
---antialiasing, and the edge repeated.
---@param from integer
---@param to integer
---@return number[][] weights (to, from)
local function resampling(from, to)
  local weights = {}
  for i = 1, to do
    local row, centre = {}, (i - 0.5) * from / to + 0.5
    for k = 1, from do row[k] = 0.0 end
    for tap = math.floor(centre) - 1, math.floor(centre) + 2 do
      local k = math.min(math.max(tap, 1), from)
      row[k] = row[k] + cubic(math.abs(tap - centre))
    end
    weights[i] = row
  end
  return weights
end

---@overload fun(settings: table): nn.Block
local Patches = Block:extend "Patches"

function Patches:init(s)
  local size, patch, units = window.expand(s.image_size, 2), window.expand(s.patch_size, 2), s.hidden_size
  self._patch, self._grid = patch, { size[1] // patch[1], size[2] // patch[2] }
  self.cls_token = Parameter { shape = { 1, 1, units } }
  self.position_embeddings = Parameter { shape = { 1, 1 + self._grid[1] * self._grid[2], units } }
  self.patch_embeddings = { projection = Conv2D(units, patch, patch, { in_channels = s.num_channels }) }
  self.dropout = Dropout(s.hidden_dropout_prob)
end

---The positions' vectors, resampled if there is another number of patches than they were learnt for.
function Patches:_positions(rows, columns)
  local learnt, learnt_rows, learnt_columns = self.position_embeddings:data(), table.unpack(self._grid)
  if rows == learnt_rows and columns == learnt_columns then return learnt end
  local like, units = { dtype = "float64", ctx = learnt.ctx }, learnt.shape[3] -- Mixed precision leaves float64 alone.
  local grid = learnt[{ {}, { 2, -1 } }]:astype(like.dtype):reshape { learnt_rows, -1 }
  grid = nd.dot(nd.array(resampling(learnt_rows, rows), like), grid)
  local across = nd.array(resampling(learnt_columns, columns), like):expand_dims(0):tile { rows, 1, 1 }
  grid = nd.batch_dot(across, grid:reshape { rows, learnt_columns, units })
  return nd.concat(learnt[{ {}, { 1 } }], grid:reshape { 1, -1, units }:astype(learnt.dtype), { dim = 1 })
end

function Patches:forward(pixels)
  local batch, _, height, width = table.unpack(pixels.shape)
  local rows, columns = height // self._patch[1], width // self._patch[2]
  if rows == 0 or columns == 0 then
    errors.raise("expected an image of at least one patch, %s, got %s", errors.shape(self._patch),
      errors.shape { height, width })
  end
  local projection = self.patch_embeddings.projection
  local tokens = projection(layers.as_input(pixels, projection)):reshape { 0, 0, -1 }:swapaxes(1, 2)
  tokens = nd.concat(self.cls_token:data():tile { batch, 1, 1 }, tokens, { dim = 1 })
  return self.dropout(tokens + self:_positions(rows, columns))
end

return Patches
