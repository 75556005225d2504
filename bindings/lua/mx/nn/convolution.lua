-- Convolutions over 1, 2 or 3 axes, and their transposes. Inputs are (batch, channels, ...).
local Affine = require "mx.nn.affine"
local activations = require "mx.nn.activations"
local arguments = require "mx.internal.arguments"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local tables = require "mx.internal.tables"
local window = require "mx.nn.window"

---@class nn.Convolution: nn.Affine
local Convolution = Affine:extend "Convolution"

local function signature(rank, is_transposed)
  local counts, sizes = window.per_axis(arguments.count, rank), window.per_axis(arguments.size, rank)
  return tables.join(
    { { "channels", arguments.count }, { "kernel_size", counts }, { "strides", counts, 1 }, { "padding", sizes, 0 } },
    is_transposed and { { "output_padding", sizes, 0 } } or {},
    {
      { "dilation", counts, 1 },
      { "groups", arguments.count, 1 },
      window.layout(rank),
      activations.OPTION,
      { "use_bias", arguments.boolean, true },
      { "weight_initializer", arguments.initializer, false },
      { "bias_initializer", arguments.initializer, "zeros" },
      { "in_channels", arguments.size, 0 },
    }
  )
end

function Convolution:init(...)
  local rank = self._rank
  self:_configure(signature(rank, self._is_transposed), ...)
  self:_build(self._is_transposed and nd.Deconvolution or nd.Convolution, {
    kernel = window.expand(self.kernel_size, rank),
    stride = window.expand(self.strides, rank),
    dilate = window.expand(self.dilation, rank),
    pad = window.expand(self.padding, rank),
    adj = self.output_padding and window.expand(self.output_padding, rank),
    num_filter = self.channels,
    num_group = self.groups,
  }, self.channels)
end

function Convolution:_weight_shape(input_shape)
  if input_shape and #input_shape ~= self._rank + 2 then
    local message = "expected an input of %d axes (%s), got shape %s"
    errors.raise(message, self._rank + 2, self.layout, errors.shape(input_shape))
  end
  local inputs, outputs, groups = input_shape and input_shape[2] or self.in_channels, self.channels, self.groups
  local uneven = outputs % groups ~= 0 and outputs or inputs % groups ~= 0 and inputs
  if uneven then errors.raise("%s: %d channels do not divide into %d groups", self.__name, uneven, groups) end
  if inputs == 0 then inputs = -1 end
  local kernel = window.expand(self.kernel_size, self._rank)
  if self._is_transposed then return { inputs, outputs // groups, table.unpack(kernel) } end
  return { outputs, inputs // groups, table.unpack(kernel) } -- Division rounds down, so -1 stays -1.
end

---@param rank integer
---@param suffix ""|"Transpose"
---@return fun(channels: integer, kernel_size: integer|integer[], ...: any): nn.Convolution
local function define(rank, suffix)
  return Convolution:extend(("Conv%dD%s"):format(rank, suffix), { _rank = rank, _is_transposed = suffix ~= "" })
end

return {
  Conv1D = define(1, ""),
  Conv2D = define(2, ""),
  Conv3D = define(3, ""),
  Conv1DTranspose = define(1, "Transpose"),
  Conv2DTranspose = define(2, "Transpose"),
  Conv3DTranspose = define(3, "Transpose"),
}
