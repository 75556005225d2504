-- How far a run of mx.fit has come: the plain data that its checkpoint holds beside the network and the trainer.
local arguments = require "mx.arguments"
local parameters = require "mx.nn.parameters"

local progress = {}

---@return table<string, any>
function progress.new()
  return {
    step = 0,
    seconds = 0, -- Of this epoch, up to the last save.
    history = {},
    curve = { steps = {}, losses = {}, sum = 0, count = 0 },
    row = nil, -- This epoch's training figures, while it waits for validation.
    best = nil, -- The epoch, its value, and perhaps its weights.
  }
end

local list_of, optional, size, table_of = arguments.list_of, arguments.optional, arguments.size, arguments.table_of
local figure = arguments.figure

---Whether a run can go on from what a file holds.
---@param saved any
---@param figures string[] The names of the run's figures.
---@param net nn.Block
---@return boolean
function progress.fits(saved, figures, net)
  local past = { epoch = size, step = size, seconds = figure, learning_rate = optional(figure) }
  local waiting = { epoch = size, step = size, learning_rate = optional(figure) }
  for _, name in ipairs(figures) do
    past[name], waiting[name] = optional(figure), name:find "^val_" and optional(figure) or figure
  end
  local weights = arguments.kind("the network's weights", function(arrays)
    return arguments.arrays.accepts(arrays) and not parameters.find_problem(net:collect_params(), arrays)
  end)
  return table_of {
    step = size,
    seconds = figure,
    history = list_of(table_of(past)),
    curve = table_of { steps = list_of(size), losses = list_of(figure), sum = figure, count = size },
    row = optional(table_of(waiting)),
    best = optional(table_of { epoch = size, value = figure, weights = optional(weights) }),
  }.accepts(saved) and (not saved.row or saved.row.epoch == #saved.history + 1)
end

return progress
