-- np.fft: discrete Fourier transforms.
--
-- An array of complex values has one more axis, the last, which holds the real and the imaginary part. `axis` and
-- `axes` do not count that one, so they mean what they do in NumPy.
local np_axes = require "mx.np.axes"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local operands = require "mx.np.operands"
local shapes = require "mx.np.shapes"

local operators = core.operators

---@alias np.FftNorm "backward"|"ortho"|"forward" Which direction is divided by n; "ortho" divides both by its root.

local fft = {}

---@param x mx.NDArray
---@param real boolean? By default an array is complex if it has the shape for it.
---@return boolean
local function is_complex(x, real)
  local has_pairs = x.ndim >= 2 and x.shape[x.ndim] == 2
  if real == false and not has_pairs then
    errors.raise("expected complex values, which are a last axis of 2, got shape %s", errors.shape(x.shape))
  end
  return has_pairs and not real
end

---@param a np.ArrayLike
---@param real boolean?
---@return mx.NDArray
local function as_complex(a, real)
  local x = operands.floating(a)
  return is_complex(x, real) and x or operators.stack(x, operators.zeros_like(x), { axis = -1 })
end

---Cuts an axis short, or pads it with zeros.
---@param x mx.NDArray
---@param axis integer From the front.
---@param length integer
---@return mx.NDArray
local function resized(x, axis, length)
  local missing = length - x.shape[axis + 1]
  if missing <= 0 then return missing == 0 and x or np_axes.slice(x, axis, 0, length) end
  local zeros = operators._zeros { shape = np_axes.with_length(x.shape, axis, missing), dtype = x.dtype, ctx = x.ctx }
  return operators.Concat(x, zeros, { dim = axis })
end

---One axis of a transform.
---@param x mx.NDArray Real for "to_half", and otherwise complex.
---@param form "complex"|"to_half"|"from_half"
---@param inverse boolean
---@param n integer?
---@param axis integer?
---@param norm np.FftNorm?
---@return mx.NDArray
local function transform(x, form, inverse, n, axis, norm)
  if form ~= "to_half" and axis == x.ndim - 1 then
    errors.raise("axis %d is out of range; a last axis of 2 holds complex values, unless real = true", axis)
  end
  axis = np_axes.resolve(axis or -1, x.ndim - (form == "to_half" and 0 or 1))
  local length, from_half = x.shape[axis + 1], form == "from_half"
  n = operands.integer(n or from_half and 2 * (length - 1) or length, "n", 1)
  norm = operands.choice(norm, "norm", "backward", "ortho", "forward")
  local scale = norm == "ortho" and n ^ -0.5 or (norm == "backward") == inverse and 1 / n or 1
  x = resized(x, axis, from_half and n // 2 + 1 or n)
  return operators._contrib_dft(x, n, axis, form, inverse, scale, from_half)
end

---@param rank integer
---@param s np.Shape?
---@param axes np.Axes?
---@return integer[] list By default all axes, or as many of the last as `s` has lengths.
---@return table<integer, integer> lengths -1 in `s` keeps an axis's length.
local function read_axes(rank, s, axes)
  local lengths, list = s and operands.integers(s, "s") or {}, axes and operands.integers(axes, "axes") or {}
  local count = axes and #list or s and #lengths or rank
  if s and #lengths ~= count then
    errors.raise("expected a length in 's' for each of %d axes, got %d", count, #lengths)
  end
  for i = 1, count do
    list[i] = np_axes.resolve(list[i] or i - 1 - count, rank)
    if lengths[i] == -1 then lengths[i] = nil end
  end
  return list, lengths
end

---@param inverse boolean
---@return mx.NDArray
local function complex_transform(inverse, a, s, axes, norm, real)
  local x = as_complex(a, real)
  local list, lengths = read_axes(x.ndim - 1, s, axes)
  for i = #list, 1, -1 do x = transform(x, "complex", inverse, lengths[i], list[i], norm) end
  return operands.unshared(x, a)
end

---The transform of complex or real values. An array with two or more axes, of which the last has length 2, is complex.
---@param a np.ArrayLike
---@param n? integer The signal is cut or padded with zeros to this length.
---@param axis? integer By default the last.
---@param norm? np.FftNorm
---@param real? boolean Says whether `a` is real, whatever its shape.
---@return mx.NDArray spectrum Complex.
function fft.fft(a, n, axis, norm, real) return transform(as_complex(a, real), "complex", false, n, axis, norm) end

---The inverse of `fft`.
---@param a np.ArrayLike
---@param n? integer
---@param axis? integer
---@param norm? np.FftNorm
---@param real? boolean
---@return mx.NDArray signal Complex.
function fft.ifft(a, n, axis, norm, real) return transform(as_complex(a, real), "complex", true, n, axis, norm) end

---The first `n // 2 + 1` values of the transform of real values. The others are their conjugates.
---@param a np.ArrayLike
---@param n? integer
---@param axis? integer
---@param norm? np.FftNorm
---@return mx.NDArray spectrum Complex.
function fft.rfft(a, n, axis, norm) return transform(operands.floating(a), "to_half", false, n, axis, norm) end

---The inverse of `rfft`.
---@param a np.ArrayLike
---@param n? integer The length of the result; by default the even one.
---@param axis? integer
---@param norm? np.FftNorm
---@param real? boolean
---@return mx.NDArray signal Real.
function fft.irfft(a, n, axis, norm, real) return transform(as_complex(a, real), "from_half", true, n, axis, norm) end

---The transform of a Hermitian signal, given its first half.
---@param a np.ArrayLike
---@param n? integer The length of the result; by default the even one.
---@param axis? integer
---@param norm? np.FftNorm
---@param real? boolean
---@return mx.NDArray spectrum Real.
function fft.hfft(a, n, axis, norm, real) return transform(as_complex(a, real), "from_half", false, n, axis, norm) end

---The inverse of `hfft`.
---@param a np.ArrayLike Real.
---@param n? integer
---@param axis? integer
---@param norm? np.FftNorm
---@return mx.NDArray signal Complex.
function fft.ihfft(a, n, axis, norm) return transform(operands.floating(a), "to_half", true, n, axis, norm) end

---`fft` along several axes.
---@param a np.ArrayLike
---@param s? np.Shape A length for each axis.
---@param axes? np.Axes By default all.
---@param norm? np.FftNorm
---@param real? boolean
---@return mx.NDArray
function fft.fftn(a, s, axes, norm, real) return complex_transform(false, a, s, axes, norm, real) end

---The inverse of `fftn`.
---@param a np.ArrayLike
---@param s? np.Shape
---@param axes? np.Axes
---@param norm? np.FftNorm
---@param real? boolean
---@return mx.NDArray
function fft.ifftn(a, s, axes, norm, real) return complex_transform(true, a, s, axes, norm, real) end

---`rfft` along the last of the axes, and `fft` along the others.
---@param a np.ArrayLike
---@param s? np.Shape
---@param axes? np.Axes By default all.
---@param norm? np.FftNorm
---@return mx.NDArray
function fft.rfftn(a, s, axes, norm)
  local x = operands.floating(a)
  local list, lengths = read_axes(x.ndim, s, axes)
  if #list == 0 then errors.raise "expected at least one axis to transform" end
  for i = #list, 1, -1 do x = transform(x, i == #list and "to_half" or "complex", false, lengths[i], list[i], norm) end
  return x
end

---The inverse of `rfftn`.
---@param a np.ArrayLike
---@param s? np.Shape The lengths of the result.
---@param axes? np.Axes
---@param norm? np.FftNorm
---@param real? boolean
---@return mx.NDArray
function fft.irfftn(a, s, axes, norm, real)
  local x = as_complex(a, real)
  local list, lengths = read_axes(x.ndim - 1, s, axes)
  if #list == 0 then errors.raise "expected at least one axis to transform" end
  if s then lengths[#list] = lengths[#list] or x.shape[list[#list] + 1] end
  for i = 1, #list do x = transform(x, i == #list and "from_half" or "complex", true, lengths[i], list[i], norm) end
  return x
end

local LAST_TWO = { -2, -1 }

---`fftn`, by default along the last two axes.
---@param a np.ArrayLike
---@param s? np.Shape
---@param axes? np.Axes
---@param norm? np.FftNorm
---@param real? boolean
---@return mx.NDArray
function fft.fft2(a, s, axes, norm, real) return fft.fftn(a, s, axes or LAST_TWO, norm, real) end

---The inverse of `fft2`.
---@param a np.ArrayLike
---@param s? np.Shape
---@param axes? np.Axes
---@param norm? np.FftNorm
---@param real? boolean
---@return mx.NDArray
function fft.ifft2(a, s, axes, norm, real) return fft.ifftn(a, s, axes or LAST_TWO, norm, real) end

---`rfftn`, by default along the last two axes.
---@param a np.ArrayLike
---@param s? np.Shape
---@param axes? np.Axes
---@param norm? np.FftNorm
---@return mx.NDArray
function fft.rfft2(a, s, axes, norm) return fft.rfftn(a, s, axes or LAST_TWO, norm) end

---The inverse of `rfft2`.
---@param a np.ArrayLike
---@param s? np.Shape
---@param axes? np.Axes
---@param norm? np.FftNorm
---@param real? boolean
---@return mx.NDArray
function fft.irfft2(a, s, axes, norm, real) return fft.irfftn(a, s, axes or LAST_TWO, norm, real) end

---Whole numbers of cycles, as cycles for each unit of `d`.
---@param cycles mx.NDArray
---@param n integer
---@param d number?
---@param dtype mx.Dtype?
---@return mx.NDArray
local function frequencies(cycles, n, d, dtype)
  if type(d or 1) ~= "number" or d == 0 then
    errors.raise("'d' expects a number other than 0, got %s", errors.show(d))
  end
  return operands.array(cycles / (n * (d or 1.0)), dtype or "float32")
end

---The frequency of each value of `fft`: 0, the positive ones, and then the negative ones.
---@param n integer The length of the signal.
---@param d? number The time between its samples; by default 1.
---@param dtype? mx.Dtype
---@param ctx? mx.Context
---@return mx.NDArray
function fft.fftfreq(n, d, dtype, ctx)
  n = operands.integer(n, "n", 1)
  local rising = operators._arange { start = -(n // 2), stop = n - n // 2, dtype = "float64", ctx = ctx }
  return frequencies(fft.ifftshift(rising), n, d, dtype)
end

---The frequency of each value of `rfft`.
---@param n integer The length of the signal.
---@param d? number The time between its samples; by default 1.
---@param dtype? mx.Dtype
---@param ctx? mx.Context
---@return mx.NDArray
function fft.rfftfreq(n, d, dtype, ctx)
  n = operands.integer(n, "n", 1)
  return frequencies(operators._arange { start = n // 2 + 1, dtype = "float64", ctx = ctx }, n, d, dtype)
end

---@param inverse boolean
---@return mx.NDArray
local function shift(inverse, a, axes, real)
  local x = operands.array(a)
  for _, axis in ipairs((read_axes(x.ndim - (is_complex(x, real) and 1 or 0), nil, axes))) do
    x = shapes.roll(x, x.shape[axis + 1] // 2 * (inverse and -1 or 1), axis)
  end
  return operands.unshared(x, a)
end

---Moves frequency 0 to the middle.
---@param x np.ArrayLike Complex or real, as for `fft`.
---@param axes? np.Axes By default all.
---@param real? boolean
---@return mx.NDArray
function fft.fftshift(x, axes, real) return shift(false, x, axes, real) end

---The inverse of `fftshift`.
---@param x np.ArrayLike
---@param axes? np.Axes
---@param real? boolean
---@return mx.NDArray
function fft.ifftshift(x, axes, real) return shift(true, x, axes, real) end

return fft
