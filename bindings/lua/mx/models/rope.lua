-- Rotary positions, as a configuration asks for them. transformers 4 writes `rope_theta` and `rope_scaling`, and
-- transformers 5 puts both in `rope_parameters`.
local Object = require "mx.internal.class"
local arguments = require "mx.internal.arguments"
local configuration = require "mx.models.configuration"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local tables = require "mx.internal.tables"
local trace = require "mx.internal.trace"

---@class mx.models.Rope: mx.Object
---@field kind "default"|"linear"|"llama3"|"longrope"
---@field base number
---@field settings table Of its kind.
---@field _width integer Of a head.
---@field _divisors table<string, mx.NDArray> For "longrope", by context.
---@overload fun(settings: table, default_base: number): mx.models.Rope
local Rope = Object:extend "Rope"

local FACTOR = { "factor", arguments.positive }
local ORIGINAL_CONTEXT = { "original_max_position_embeddings", arguments.count, false }

local KINDS = {
  default = {},
  linear = { FACTOR, ORIGINAL_CONTEXT },
  llama3 = {
    FACTOR, { "low_freq_factor", arguments.positive }, { "high_freq_factor", arguments.positive }, ORIGINAL_CONTEXT,
  },
  -- Only with one divisor for each frequency, whatever the length: that is how transformers can hold a GGUF file's.
  longrope = {
    { "short_factor", arguments.list_of(arguments.positive) },
    { "long_factor", arguments.list_of(arguments.positive) },
    { "attention_factor", arguments.between(1, 1) },
    { "factor", arguments.positive, false },
    ORIGINAL_CONTEXT,
  },
}

function Rope:init(s, default_base)
  local key = s.rope_scaling and next(s.rope_scaling) and "rope_scaling" or "rope_parameters"
  local given, subject = {}, ("%s, in %s,"):format(s.subject, key)
  for name, value in pairs(s[key] or {}) do given[name] = configuration.value_of(value) end
  self.kind = given.rope_type or given.type or "default"
  if not KINDS[self.kind] then
    errors.raise("%s has the rope_type %s, but the known ones are %s", subject, configuration.show(self.kind),
      table.concat(tables.sorted_keys(KINDS), ", "))
  end
  configuration.expect(given, { partial_rotary_factor = 1 }, subject)
  given.rope_type, given.type, given.partial_rotary_factor = nil, nil, nil
  local base = { "rope_theta", arguments.positive, s.rope_theta or default_base }
  local signature = tables.join(KINDS[self.kind], { base })
  local settings = arguments.read(subject:sub(1, -2), signature, given)
  settings.original_max_position_embeddings = settings.original_max_position_embeddings or s.max_position_embeddings
  for _, other in ipairs { s.rope_theta, s.rope_parameters and s.rope_parameters.rope_theta or false } do
    if other and other ~= settings.rope_theta then
      errors.raise("%s has two values for rope_theta: %s and %s", s.subject, settings.rope_theta, other)
    end
  end
  local short, long, pairs_count = settings.short_factor, settings.long_factor, s.head_dim // 2
  if short and (#short ~= pairs_count or table.concat(short, " ") ~= table.concat(long, " ")) then
    errors.raise("%s needs the same %d numbers as short_factor and long_factor", subject, pairs_count)
  end
  self.base, self.settings, self._width, self._divisors = settings.rope_theta + 0.0, settings, s.head_dim, {}
end

---@param x mx.NDArray (batch, time, units)
---@param positions mx.NDArray
---@param heads integer
---@return mx.NDArray
function Rope:turn(x, positions, heads)
  local attributes = { heads = heads, base = self.base }
  if self.kind == "longrope" then
    local place = tostring(x.ctx)
    trace.once(function()
      self._divisors[place] = self._divisors[place] or nd.array(self.settings.short_factor, { ctx = x.ctx })
    end)
    attributes.scaling = "factors"
    return nd.contrib.rotary(x, positions, self._divisors[place], attributes)
  end
  for _, setting in ipairs(KINDS[self.kind]) do
    attributes.scaling, attributes[setting[1]] = self.kind, self.settings[setting[1]]
  end
  return nd.contrib.rotary(x, positions, attributes)
end

---@return number[]? divisors Of each frequency, where they are not all alike.
function Rope:divisors()
  local s, divisors = self.settings, {}
  if self.kind ~= "llama3" then return s.short_factor end
  for i = 1, self._width // 2 do
    local turns = s.original_max_position_embeddings * self.base ^ (-2 * (i - 1) / self._width) / (2 * math.pi)
    local kept = math.min(math.max((turns - s.low_freq_factor) / (s.high_freq_factor - s.low_freq_factor), 0), 1)
    divisors[i] = 1 / (kept + (1 - kept) / s.factor)
  end
  return divisors
end

return Rope
