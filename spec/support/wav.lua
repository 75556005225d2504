-- The bytes of a WAV file. `samples` is a list, with the channels of each frame together, or an array of one.
-- Options: rate (16000), channels (1), is_float (16-bit integers otherwise), and claimed, a length for the header.
return function(samples, options)
  options = options or {}
  local rate, channels, width = options.rate or 16000, options.channels or 1, options.is_float and 4 or 2
  local parts = {}
  for i, sample in ipairs(type(samples) == "table" and samples or samples:totable()) do
    parts[i] = options.is_float and ("<f"):pack(sample) or ("<i2"):pack(math.floor(sample * 32768 + 0.5))
  end
  local length = options.claimed or #parts * width
  local format = ("<I2I2I4I4I2I2"):pack(options.is_float and 3 or 1, channels, rate, rate * channels * width,
    channels * width, 8 * width)
  return ("<c4I4c4 c4s4 c4I4"):pack("RIFF", length + 36, "WAVE", "fmt ", format, "data", length) .. table.concat(parts)
end
