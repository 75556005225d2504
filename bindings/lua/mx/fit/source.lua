-- The batches of mx.fit, whatever they come from, with a position that a checkpoint can hold.
local Object = require "mx.internal.class"
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local workers = require "mx.fit.workers"

---@class mx.fit.Source: mx.Object
---@field length integer Batches in this epoch.
---@field done integer How many of them have been given out.
---@field batch_size? integer|false Of a loader that tells it.
---@field [string] any
---@overload fun(name: string, data: any, settings: table): mx.fit.Source
local Source = Object:extend "Source"

local KINDS = "a loader, a data set, a list of batches or a function"

---@param name "data"|"validation"
---@param data any
---@param settings table mx.fit's.
function Source:init(name, data, settings)
  if type(data) == "table" and not data.batches and data.get then
    data = require "mx.data".DataLoader(data, {
      batch_size = settings.batch_size,
      shuffle = name == "data",
      num_parts = settings.kvstore.num_workers,
      part_index = settings.kvstore.rank,
    })
  elseif type(data) == "function" then
    local option = name == "data" and "steps_per_epoch" or "validation_steps"
    self._fixed_length = settings[option] or errors.raise("fit: as '%s' is a function, '%s' is required", name, option)
  elseif type(data) ~= "table" or not data.batches and type(data[1]) ~= "table" then
    errors.raise("fit: '%s' expects %s, got %s", name, KINDS, errors.show(data))
  end
  self._name, self._data, self._is_loader = name, data, type(data) == "table" and data.batches ~= nil
  self._keeps_state = self._is_loader and data.load_state ~= nil
  self.batch_size = self._is_loader and data.batch_size
  self._kv, self.length, self.done = settings.kvstore, 0, 0
end

local function start_loader(self)
  local iterate, _, _, closer = self._data:batches()
  self._next, self._closer = iterate, closer
end

-- Ranks that divide each batch must shuffle alike, whatever their seeds, so they begin on the first one's stream.
local function start_shared_loader(self)
  local seed, number = core.random_position()
  local first = workers.gather(self._kv, { seed, number })[1]
  core.random_position(first[1], first[2])
  start_loader(self)
  core.random_position(seed, number + select(2, core.random_position()) - first[2])
end

-- A loader that keeps no state is started as it was the first time, and read up to where it stopped.
local function replay(self)
  local seed, number = core.random_position(table.unpack(self._began_at))
  start_loader(self)
  for _ = 1, self.done do
    if self._next() == nil then break end
  end
  core.random_position(seed, number)
end

---Stops a loader's threads, as the end of a `for` loop would.
function Source:__close()
  local _ <close> = self._closer
  self._next, self._closer = nil, nil
end

---Begins an epoch, or goes on with the one that `load_state` left unfinished.
---@return mx.fit.Source self To be closed.
function Source:open()
  local data = self._data
  if self.done == 0 then
    self.length, self._began_at = self._fixed_length or #data, { core.random_position() }
    if self.length == 0 then errors.raise("fit: '%s' has no batches", self._name) end
  end
  if self._is_loader and self.done == 0 and (data.num_parts or 1) > 1 then
    start_shared_loader(self)
  elseif self._is_loader and (self._keeps_state or self.done == 0) then
    start_loader(self)
  elseif self._is_loader then
    replay(self)
  end
  return self
end

---@return any[]? parts Packed; nil at the end of the epoch.
function Source:next()
  local data, parts = self._data, { n = 0 }
  if self._is_loader then
    parts = table.pack(self._next())
  elseif self.done < self.length then
    local batch = type(data) == "table" and data[self.done + 1]
    parts = batch and table.pack(table.unpack(batch)) or table.pack(data(self.done + 1))
  end
  self.done = parts[1] ~= nil and self.done + 1 or 0
  return parts[1] ~= nil and parts or nil
end

---@return table
function Source:state()
  local loader = self._keeps_state and self._data:state() or nil
  return { length = self.length, done = self.done, began_at = self._began_at, loader = loader }
end

local POSITION = arguments.list_of(arguments.integer, 2)
local STATE = arguments.table_of { length = arguments.size, done = arguments.size }

---@param state table
function Source:load_state(state)
  if not STATE.accepts(state) or state.done > 0 and not POSITION.accepts(state.began_at) then
    errors.raise("fit: the checkpoint's position in the data is damaged")
  end
  if self._keeps_state and state.loader then self._data:load_state(state.loader) end
  if state.done > 0 and (self._keeps_state ~= (state.loader ~= nil) or not self._is_loader
        and state.length ~= (self._fixed_length or #self._data)) then
    errors.raise("fit: the checkpoint stopped within an epoch of other data")
  end
  self.length, self.done, self._began_at = state.length, state.done, state.began_at
end

return Source
