-- What the families of image models share: their methods that take images, and their classifiers.
local Model = require "mx.models.model"
local arguments = require "mx.internal.arguments"
local autograd = require "mx.autograd"
local core = require "mx.core"
local edits = require "mx.image.edits"
local errors = require "mx.internal.errors"
local image = require "mx.image"
local labels = require "mx.models.labels"
local nd = require "mx.nd"
local preprocessor = require "mx.models.preprocessor"

---The path of a JPEG or PNG file, uint8 pixels (height, width, channels), a list of those, or a uint8 batch.
---@alias mx.Images string|mx.NDArray|(string|mx.NDArray)[]

local vision = {}

local PREPROCESSOR, BATCH_IMAGES = "preprocessor_config.json", 8
local PLANS = { max_plans = 2 } -- For a full batch and for the rest. Each has a copy of the convolutions' weights.

---A family's encoder has these members.
---@class mx.ImageEncoder: mx.Model
---@field _channels integer
---@field _usual_processor string The kind of transformers' image processor that goes with it.
---@field _encode fun(self: mx.ImageEncoder, pixels: mx.NDArray): mx.NDArray
---@field _pool fun(states: mx.NDArray): mx.NDArray Gives a vector for each image.
local Encoder = Model:extend "Encoder"
vision.Encoder = Encoder

---@return mx.ImageEncoder body The model without its head.
function Encoder:_body() return self[self._base_name] or self end

---@param pixels mx.NDArray (batch, channels, height, width), as `transform` makes them.
---@return mx.NDArray states Of the last layer.
function Encoder:hidden_states(pixels)
  local body = self:_body()
  local is_batch = core.is_array(pixels) and pixels.ndim == 4 and pixels.shape[2] == body._channels
  if not (is_batch and pixels.dtype:find "float") then
    errors.raise("expected floats shaped (batch, %d, height, width), got %s", body._channels, errors.show_array(pixels))
  end
  return body:_encode(pixels)
end

Encoder.forward = Encoder.hidden_states

---@return mx.models.Recipe
function Encoder:_recipe()
  if not self._processor then
    errors.raise("this model has no %s, so call it with pixels that you have prepared", PREPROCESSOR)
  end
  local subject = ("%s of '%s'"):format(PREPROCESSOR, self.name)
  return preprocessor.from_transformers(self._processor, subject, self:_body()._usual_processor)
end

function Encoder:_read_files(repo)
  self._processor = self:_read_json(repo, PREPROCESSOR)
  if self._processor then self:_recipe() end
end

---Adds BatchNorm's count of batches. Nothing reads it, but transformers reports a folder without it as incomplete.
function Encoder:_published_arrays()
  local arrays = Model._published_arrays(self)
  for name in pairs(self:collect_params()) do
    local norm = name:match "^(.*)%.running_mean$"
    if norm then arrays[norm .. ".num_batches_tracked"] = nd.zeros({}, { dtype = "int64" }) end
  end
  return arrays
end

function Encoder:_set_side(side)
  preprocessor.set_side(self._processor, self:_recipe(), side)
  self._files[PREPROCESSOR] = Model.encode_object(self._processor)
end

---Has the model see images as squares of this side, from now on and once it is saved.
---@param side integer
---@return mx.ImageEncoder self
function Encoder:set_image_size(side)
  Model:_expect_self(self, "set_image_size")
  self:_set_side(arguments.read("set_image_size", { { "side", edits.side } }, side).side)
  return self
end

---What turns an image into the model's input: for a data set's `transform_first`, or to be called.
---@param options? {training?: boolean} For training it takes a random part, and mirrors that half the time.
---@return mx.Transform
function Encoder:transform(options)
  Model:_expect_self(self, "transform")
  local given = arguments.read("transform", { { "training", arguments.boolean, false } }, options)
  return preprocessor.transform(self:_recipe(), given.training)
end

---@param who string
---@param item any
---@param channels integer
---@return mx.NDArray pixels Grey is repeated for colour, and alpha is left out.
local function read_image(who, item, channels)
  if type(item) == "string" then return image.imread(item, channels == 1 and 0 or 1) end
  if core.is_array(item) and item.dtype == "uint8" and (item.ndim == 2 or item.ndim == 3) then
    local pixels = (item.ndim == 2 and item:expand_dims(2) or item):as_in_context(core.cpu())
    if pixels.shape[3] == channels then return pixels end
    if pixels.shape[3] == channels + 1 then return pixels[{ {}, {}, { 1, channels } }] end
    if pixels.shape[3] == 1 or pixels.shape[3] == 2 then return pixels[{ {}, {}, { 1 } }]:tile { 1, 1, channels } end
  end
  return errors.raise("%s: expected a path, or uint8 pixels shaped (height, width, %d), got %s", who, channels,
    errors.show_array(item))
end

---Reads and runs a few images at a time.
---@param who string
---@param model mx.ImageEncoder
---@param images mx.Images
---@param fn any A function or a block, which gives a row for each image in a batch of pixels.
---@return mx.NDArray rows In float32.
local function map(who, model, images, fn)
  Model:_expect_self(model, who)
  local is_list = type(images) == "table" and (images[1] or not next(images))
  if not (is_list or core.is_array(images) and images.ndim == 4) then images = { images or false } end
  local _ <close> = autograd.pause()
  local transform, channels, ctx = model:transform(), model:_body()._channels, model:_placement().ctx
  local batch, outputs, compiled = {}, {}, model:_compiled_once(who, fn, PLANS)
  local function prepare(item) return transform(read_image(who, item, channels)) end
  local function run()
    outputs[#outputs + 1] = compiled(nd.stack(batch):as_in_context(ctx)):astype "float32"
    batch = {}
  end
  for i = 1, #images do
    local pixels = prepare(images[i])
    if #batch == BATCH_IMAGES or batch[1] and batch[1].shape ~= pixels.shape then run() end
    batch[#batch + 1] = pixels
  end
  if #images == 0 then batch[1] = prepare(nd.zeros({ 64, 64 }, { dtype = "uint8" })) end -- For the width.
  run()
  return nd.concat(outputs, { dim = 0 }):slice_axis(0, 0, #images)
end

---A vector for each image: a transformer's class token, or the mean of a ResNet's last features. It is not normalised.
---@param images mx.Images
---@param options? table There are none.
---@return mx.NDArray embeddings (images, units)
function Encoder:embed(images, options)
  arguments.read("embed", {}, options)
  return map("embed", self, images, function(pixels) return self:_body()._pool(self:hidden_states(pixels)) end)
end

---The members of a classifier, which also has `last_layer`, and `_features` if that is not given the pooled states.
vision.classifier = { labels = labels.methods.labels, set_labels = labels.methods.set_labels }

function vision.classifier:forward(pixels)
  return self:last_layer()((self._features or self:_body()._pool)(self:hidden_states(pixels)))
end

---The best label for each image.
---@param images mx.Images
---@return mx.Prediction[] predictions
---@return mx.NDArray scores (images, labels)
function vision.classifier:classify(images) return labels.predict(self, map("classify", self, images, self)) end

local Classifier = Encoder:extend("Classifier", vision.classifier)

---@return nn.Dense layer The one that makes the logits.
function Classifier:last_layer() return self.classifier[2] or self.classifier end

---Puts on an encoder the head that a task needs.
---@param body mx.ImageEncoder
---@param task mx.models.Task
---@param names {base: string, class: string} transformers' field for the body, and how its classes' names start.
---@param head fun(labels: integer): nn.Block
---@return mx.ImageEncoder
function vision.with_head(body, task, names, head)
  local model = task.num_labels and Classifier() or body
  model._architecture = names.class .. (task.num_labels and "ForImageClassification" or "Model")
  if task.num_labels then model[names.base], model.classifier = body, head(task.num_labels) end
  return model
end

return vision
