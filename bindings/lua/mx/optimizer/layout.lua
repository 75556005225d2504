-- The array that carries a step's settings: mx_step_settings, and then mx_own_settings for each parameter.
local nd = require "mx.nd"

local layout = { RATE = 1, DECAY = 2, RESCALE_GRAD = 3, CLIP_GRADIENT = 4, FOR_ALL = 8, FOR_EACH = 3 }

local function rows(settings) return settings[{ { layout.FOR_ALL + 1, -1 } }]:reshape { -1, layout.FOR_EACH } end

---@param settings mx.NDArray
---@return mx.NDArray rates One for each parameter, like the next two.
function layout.rates(settings) return rows(settings)[{ {}, 1 }] * settings[layout.RATE] end

---@param settings mx.NDArray
---@return mx.NDArray
function layout.decays(settings) return rows(settings)[{ {}, 2 }] * settings[layout.DECAY] end

---@param settings mx.NDArray
---@return mx.NDArray
function layout.counts(settings) return rows(settings)[{ {}, 3 }] end

---The settings of one parameter alone.
---@param settings mx.NDArray
---@param position integer
---@return mx.NDArray
function layout.only(settings, position)
  return nd.concat(settings[{ { 1, layout.FOR_ALL } }], rows(settings)[position], { dim = 0 })
end

---Settings under which no bias is corrected.
---@param settings mx.NDArray
---@return mx.NDArray
function layout.without_counts(settings)
  local own = rows(settings):copy()
  own[{ {}, 3 }] = 0
  return nd.concat(settings[{ { 1, layout.FOR_ALL } }], own:reshape { -1 }, { dim = 0 })
end

return layout
