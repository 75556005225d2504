-- Losses, with Gluon's names, options and defaults. Each is a block that gives one value a sample:
-- `loss(pred, label, sample_weight?)`. The option `weight` scales them all.
local Block = require "mx.nn.block"
local arguments = require "mx.arguments"
local casts = require "mx.amp.casts"
local errors = require "mx.errors"
local nd = require "mx.nd"

local is_symbol = require("mx.core").symbols.is_symbol

---@class mx.loss
local loss = {}

local WEIGHT = { "weight", arguments.number, 1 }
local BATCH_AXIS = { "batch_axis", arguments.size, 0 }
local AXIS = { "axis", arguments.integer, -1 }
local MARGIN = { "margin", arguments.number, 1 }

local function flag(name, default) return { name, arguments.boolean, default } end

---@class mx.Loss: nn.Block
local Loss = Block:extend "Loss"
Loss._signature, Loss.batch_axis = { WEIGHT, BATCH_AXIS }, 0
loss.Loss = Loss

function Loss:init(...) self:_configure(self._signature, ...) end

-- A vector as long as the batch is a weight for each sample. Anything else broadcasts.
local function align(self, sample_weight, each)
  if is_symbol(each) then return sample_weight end
  if sample_weight.ndim ~= 1 or #sample_weight ~= each.shape[self.batch_axis + 1] then return sample_weight end
  local shape = {}
  for axis = 1, each.ndim do shape[axis] = axis == self.batch_axis + 1 and -1 or 1 end
  return sample_weight:reshape(shape)
end

---Weighs the losses of the elements, and reduces them to one a sample.
---@param each mx.NDArray
---@param sample_weight? mx.NDArray
---@param reduce? function By default the mean.
---@return mx.NDArray
function Loss:_per_sample(each, sample_weight, reduce)
  if sample_weight then each = each * align(self, sample_weight, each) end
  if self.weight ~= 1 then each = each * self.weight end
  if not is_symbol(each) and each.ndim <= 1 then return each end
  return (reduce or nd.mean)(each, { axis = self.batch_axis, exclude = true })
end

---The labels in the shape and dtype of the predictions, so that (n) beside (n, 1) never broadcasts to (n, n).
local function like(self, label, pred)
  if is_symbol(pred) then return nd.reshape_like(label, pred) end
  local label_shape, pred_shape = self:_shape_of(label), self:_shape_of(pred)
  if label.size ~= pred.size then
    local message = "expected a label for each prediction, got shapes %s and %s"
    errors.raise(message, errors.shape(label_shape), errors.shape(pred_shape))
  end
  if pred.dtype:find("float") and label.dtype ~= pred.dtype then label = label:astype(pred.dtype) end
  return nd.reshape_like(label, pred)
end

---@param name string
---@param signature mx.Argument[]
---@param forward fun(self: mx.Loss, ...: mx.NDArray): mx.NDArray
---@return fun(...): mx.Loss
local function define(name, signature, forward)
  local function in_float32(self, ...) return forward(self, casts.widen(...)) end
  return Loss:extend(name, { _signature = signature, forward = in_float32 })
end

---A loss that is the mean of a formula of each prediction and its label.
---@param formula fun(self: mx.Loss, pred: mx.NDArray, label: mx.NDArray, pos_weight?: mx.NDArray): mx.NDArray
local function elementwise(name, signature, formula)
  return define(name, signature, function(self, pred, label, sample_weight, pos_weight)
    return self:_per_sample(formula(self, pred, like(self, label, pred), pos_weight), sample_weight)
  end)
end

local function softplus(x) return nd.Activation(x, "softrelu") end

local function binary_cross_entropy(score, label, pos_weight)
  return (pos_weight and label * pos_weight or label) * softplus(-score) + (1 - label) * softplus(score)
end

loss.L1Loss = elementwise("L1Loss", { WEIGHT, BATCH_AXIS }, function(_, pred, label) return (pred - label):abs() end)

---Half the squared error.
loss.L2Loss = elementwise("L2Loss", { WEIGHT, BATCH_AXIS }, function(_, pred, label)
  return (pred - label):square() * 0.5
end)

loss.HuberLoss = elementwise("HuberLoss", {
  { "rho", arguments.positive, 1 },
  WEIGHT,
  BATCH_AXIS,
}, function(self, pred, label)
  local distance = (pred - label):abs()
  local near = distance:clip(0, self.rho)
  return near:square() * (0.5 / self.rho) + (distance - near)
end)

---For labels of -1 and 1.
loss.HingeLoss = elementwise("HingeLoss", { MARGIN, WEIGHT, BATCH_AXIS }, function(self, pred, label)
  return (self.margin - pred * label):relu()
end)

loss.SquaredHingeLoss = elementwise("SquaredHingeLoss", { MARGIN, WEIGHT, BATCH_AXIS }, function(self, pred, label)
  return (self.margin - pred * label):relu():square()
end)

loss.LogisticLoss = elementwise("LogisticLoss", {
  WEIGHT,
  BATCH_AXIS,
  { "label_format", arguments.one_of("signed", "binary"), "signed" },
}, function(self, pred, label)
  return binary_cross_entropy(pred, self.label_format == "signed" and (label + 1) / 2 or label)
end)

---A fourth input, `pos_weight`, weighs the positive labels.
loss.SigmoidBinaryCrossEntropyLoss = elementwise("SigmoidBinaryCrossEntropyLoss", {
  flag("from_sigmoid", false),
  WEIGHT,
  BATCH_AXIS,
}, function(self, pred, label, pos_weight)
  if not self.from_sigmoid then return binary_cross_entropy(pred, label, pos_weight) end
  local positive = pos_weight and label * pos_weight or label
  return nd.negative(positive * (pred + 1e-12):log() + (1 - label) * (1 - pred + 1e-12):log())
end)
loss.SigmoidBCELoss = loss.SigmoidBinaryCrossEntropyLoss

loss.PoissonNLLLoss = elementwise("PoissonNLLLoss", {
  WEIGHT,
  flag("from_logits", true),
  BATCH_AXIS,
  flag("compute_full", false),
}, function(self, pred, label)
  local each = self.from_logits and pred:exp() - label * pred or pred - label * (pred + 1e-8):log()
  if not self.compute_full then return each end
  local count = label:clip(1, math.huge) -- Stirling's formula for log(label!), which is 0 up to 1.
  return each + label:gt(1) * (count * count:log() - count + 0.5 * (2 * math.pi * count):log())
end)

---Labels are classes, from 0, and one out of range is an error; with `sparse_label = false` they are distributions.
---As in Gluon, `from_logits` means that the predictions are log-probabilities already.
loss.SoftmaxCrossEntropyLoss = define("SoftmaxCrossEntropyLoss", {
  AXIS,
  flag("sparse_label", true),
  flag("from_logits", false),
  WEIGHT,
  BATCH_AXIS,
}, function(self, pred, label, sample_weight)
  local along = { axis = self.axis }
  local each ---@type mx.NDArray
  if not self.sparse_label then
    each = nd.sum((self.from_logits and pred or pred:log_softmax(along)) * like(self, label, pred), along):negative()
  elseif self.from_logits then
    each = nd.pick(pred, label, { axis = self.axis, strict = true }):negative()
  else
    each = nd._contrib_softmax_cross_entropy_with_logits(pred, label, along)
  end
  if sample_weight and (is_symbol(each) or sample_weight.ndim > each.ndim) then each = each:expand_dims(self.axis) end
  return self:_per_sample(each, sample_weight)
end)
loss.SoftmaxCELoss = loss.SoftmaxCrossEntropyLoss

loss.KLDivLoss = define("KLDivLoss", {
  flag("from_logits", true),
  AXIS,
  WEIGHT,
  BATCH_AXIS,
}, function(self, pred, label, sample_weight)
  if not self.from_logits then pred = pred:log_softmax { axis = self.axis } end
  label = like(self, label, pred)
  return self:_per_sample(label * ((label + 1e-12):log() - pred), sample_weight, nd.sum)
end)

---`loss(anchor, positive, negative)`
loss.TripletLoss = define("TripletLoss", { MARGIN, WEIGHT, BATCH_AXIS }, function(self, anchor, positive, negative)
  local gap = (like(self, positive, anchor) - anchor):square() - (like(self, negative, anchor) - anchor):square()
  return self:_per_sample((gap:sum { axis = self.batch_axis, exclude = true } + self.margin):relu())
end)

---`loss(a, b, label, sample_weight?)`, where a label of 1 draws two rows together and -1 pushes them apart.
loss.CosineEmbeddingLoss = define("CosineEmbeddingLoss", {
  WEIGHT,
  BATCH_AXIS,
  { "margin", arguments.number, 0 },
}, function(self, a, b, label, sample_weight)
  local last = { axis = -1 }
  a = like(self, a, b)
  local cosine = (a * b):sum(last) / (a:norm(last) * b:norm(last)):clip(1e-12, math.huge)
  label = like(self, label, cosine)
  local each = label:eq(1) * (1 - cosine) + label:eq(-1) * (cosine - self.margin):relu()
  return self:_per_sample(each, sample_weight and like(self, sample_weight, each))
end)

---`loss(pred, label, pred_lengths?, label_lengths?, sample_weight?)`, for sequences that are not aligned. The last
---class is the blank. Labels that have no lengths are padded with -1.
loss.CTCLoss = define("CTCLoss", {
  { "layout", arguments.one_of("NTC", "TNC"), "NTC" },
  { "label_layout", arguments.one_of("NT", "TN"), "NT" },
  WEIGHT,
}, function(self, pred, label, pred_lengths, label_lengths, sample_weight)
  local inputs = {
    self.layout == "NTC" and nd.swapaxes(pred, 0, 1) or pred,
    self.label_layout == "TN" and nd.swapaxes(label, 0, 1) or label,
  }
  inputs[3] = pred_lengths
  inputs[#inputs + 1] = label_lengths
  local each = nd.CTCLoss(inputs, {
    use_data_lengths = pred_lengths ~= nil,
    use_label_lengths = label_lengths ~= nil,
    blank_label = "last",
  })
  return self:_per_sample(each, sample_weight and like(self, sample_weight, each))
end)

---`loss(a, b)` draws each row of `a` to the same row of `b`, and pushes it from the others.
loss.SDMLLoss = define("SDMLLoss", {
  { "smoothing_parameter", arguments.fraction, 0.3 },
  WEIGHT,
  BATCH_AXIS,
}, function(self, a, b)
  local shape, smoothing = self:_shape_of(a), self.smoothing_parameter
  if #shape ~= 2 or shape[1] < 2 then errors.raise("expected 2 or more rows, got shape %s", errors.shape(shape)) end
  local distances = (a:expand_dims(1) - like(self, b, a):expand_dims(0)):square():sum { axis = 2 }
  local same = nd.eye(shape[1], { dtype = a.dtype, ctx = a.ctx })
  local label = same * (1 - smoothing) + (1 - same) * (smoothing / (shape[1] - 1))
  local each = label * ((label + 1e-12):log() - nd.log_softmax(-distances, { axis = 1 }))
  return self:_per_sample(each, nil, nd.sum)
end)

return loss
