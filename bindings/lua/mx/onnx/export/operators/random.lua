-- Converters for operators that draw. The distributions are ours, and the numbers are the runtime's own.
local converters = {} ---@type table<string, mx.onnx.Converter>

local function drawn_dtype(g) return g.dtype == "float32" and "float32" or "float64" end

local function draw(g, kind, shape) return g:add(kind, g:full(0, shape, drawn_dtype(g))) end

local function uniform(g, shape) return draw(g, "RandomUniformLike", shape) end

function converters._random_uniform(g, a) return uniform(g, g.shape) * (a.high - a.low) + a.low end

function converters._random_normal(g, a) return draw(g, "RandomNormalLike", g.shape) * a.scale + a.loc end

converters._random_uniform_like, converters._random_normal_like = converters._random_uniform, converters._random_normal

---The parameters of a sampler of NumPy mode, each of which is an attribute or else the next input.
local function parameters(g, first, second, x, y)
  return first or g:cast(x, drawn_dtype(g)), second or g:cast(first and x or y, drawn_dtype(g))
end

function converters._npi_uniform(g, a, ...)
  local low, high = parameters(g, a.low, a.high, ...)
  return uniform(g, g.shape) * (high - low) + low
end

function converters._npi_normal(g, a, ...)
  local loc, scale = parameters(g, a.loc, a.scale, ...)
  if not a.scale then scale = g:assert(scale, g:Not(g:Less(scale, 0))) end
  return draw(g, "RandomNormalLike", g.shape) * scale + loc
end

converters._npi_uniform_n, converters._npi_normal_n = converters._npi_uniform, converters._npi_normal

function converters._random_randint(g, a) return g:Floor(converters._random_uniform(g, a)) end

function converters._shuffle(g, _, x)
  local _, order = g:TopK(uniform(g, { x.shape[1] }), { x.shape[1] }, { outputs = 2 })
  return g:Gather(x, order)
end

function converters._sample_multinomial(g, a, chances)
  local rows = g:Flatten(g:cast(chances, "float32"), { axis = -1 })
  local totals = g:ReduceSum(rows, { 1 })
  local is_valid = g:And(g:GreaterOrEqual(rows, 0), g:And(g:Greater(totals, 0), g:Less(totals, math.huge)))
  local logs, count = g:Log(g:assert(rows, is_valid)), 1
  for _, length in ipairs(a.shape) do count = count * length end
  local drawn = g:Multinomial(logs, { sample_size = count })
  drawn.dtype = "int32"
  return g:reshape(drawn, g.shape), g:reshape(g:GatherElements(logs, drawn, { axis = 1 }), g.shape)
end

function converters.Dropout(g, a, x)
  if a.mode ~= "always" or a.p == 0 then return x end
  local shape = g:part(x.shape, 1)
  for _, axis in ipairs(a.axes) do shape[g:axis(x, axis) + 1] = 1 end
  return g:Where(g:Less(uniform(g, shape), 1 - a.p), x / (1 - a.p), 0)
end

return converters
