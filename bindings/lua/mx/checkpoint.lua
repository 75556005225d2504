-- All that a run needs to go on, as one file of arrays. One of them, "manifest", is JSON text that gives the version,
-- the random state, and a tree for each entry. Nothing in the file is code.
local Block = require "mx.nn.block"
local Trainer = require "mx.trainer"
local arguments = require "mx.arguments"
local core = require "mx.core"
local errors = require "mx.errors"
local json = require "mx.json"
local nd = require "mx.nd"
local parameters = require "mx.nn.parameters"
local states = require "mx.optimizer.states"
local tables = require "mx.tables"

---@class mx.checkpoint
local checkpoint = {}

local FORMAT, VERSION, MANIFEST = "mxlua checkpoint", 1, "manifest"
local MAX_DEPTH = 32
local NOT_FINITE = { nan = 0 / 0, inf = math.huge, ["-inf"] = -math.huge }

---A sparse array could claim any size.
local function text_of(array)
  assert(array.stype == "default" and array.dtype == "uint8")
  return core.to_bytes(array)
end

---A value as JSON can hold it. Arrays go into `arrays`, under their place in the tree.
local function encode(value, place, arrays, depth)
  local kind = type(value)
  if core.is_array(value) then
    while arrays[place] or place == MANIFEST do place = place .. "_" end
    arrays[place] = value
    return { array = place }
  elseif kind == "number" and value - value ~= 0 then
    return { number = value ~= value and "nan" or value > 0 and "inf" or "-inf" }
  elseif kind == "string" and not utf8.len(value) then
    return { text = encode(core.from_bytes(value), place, arrays, depth).array }
  elseif kind == "number" or kind == "string" or kind == "boolean" then
    return value
  elseif kind ~= "table" or getmetatable(value) and getmetatable(value).__name ~= "mx.Shape" then
    errors.raise("checkpoint.save: '%s' is %s, which is not data and has no state method", place, errors.show(value))
  elseif depth == MAX_DEPTH then
    errors.raise("checkpoint.save: tables may nest %d deep, and not in a cycle", MAX_DEPTH)
  end
  local node = {}
  for key, item in pairs(value) do
    local group = type(key) == "string" and "fields" or math.type(key) == "integer" and "items"
        or errors.raise("checkpoint.save: '%s' has a key that is %s", place, errors.show(key))
    node[group] = node[group] or {}
    node[group][tostring(key)] = encode(item, place .. "/" .. key, arrays, depth + 1)
  end
  return node
end

---The JSON reader limits the depth. Each array is used up, so that a short file cannot make many copies of one.
local function decode(node, arrays)
  if type(node) ~= "table" then return node end
  if node.number then return assert(NOT_FINITE[node.number]) end
  local name = node.array or node.text
  if name then
    local array = assert(arrays[name])
    arrays[name] = nil
    return node.array and array or text_of(array)
  end
  local value = {}
  for key, item in pairs(node.fields or {}) do value[key] = decode(item, arrays) end
  for key, item in pairs(node.items or {}) do value[math.tointeger(tonumber(key))] = decode(item, arrays) end
  return value
end

---How each kind of object is saved. `prepare` checks all that it can, and gives the function that restores.
local KINDS = {}

KINDS.network = {
  pack = function(net) return parameters.arrays(net:collect_params()) end,
  prepare = function(net, arrays, expect)
    expect(arguments.arrays.accepts(arrays), "is damaged")
    local by_name = net:collect_params()
    local problem = parameters.find_problem(by_name, arrays)
    expect(not problem, "%s", problem)
    return function() parameters.take(by_name, arrays) end
  end,
}

KINDS.trainer = {
  pack = function(trainer)
    return { learning_rate = trainer.optimizer.learning_rate, states = states.pack(trainer) }
  end,
  prepare = function(trainer, saved, expect)
    expect(type(saved.learning_rate) == "number" and arguments.arrays.accepts(saved.states), "is damaged")
    local restore = states.unpack(trainer, saved.states, expect)
    return function()
      restore()
      trainer.optimizer.learning_rate = saved.learning_rate
    end
  end,
}

KINDS.object = {
  pack = function(object) return object:state() end,
  prepare = function(object, state)
    return function() object:load_state(state) end
  end,
}

local function kind_of(value)
  if Block:has_instance(value) then return "network" end
  if Trainer:has_instance(value) then return "trainer" end
  return type(value) == "table" and type(value.load_state) == "function" and "object" or "value"
end

local function names_of(who, entries)
  local is_by_name = not getmetatable(entries) and arguments.by_name(arguments.any).accepts(entries)
  if is_by_name then return tables.sorted_keys(entries) end
  return errors.raise("%s: expected a table by name, such as {net = net}, got %s", who, errors.show(entries))
end

---Writes the entries and the state of `mx.random`. Whenever the process dies, the old file or the new one is whole.
---@param path string
---@param entries table<string, any> Networks, trainers, objects with `state` and `load_state`, and plain data.
function checkpoint.save(path, entries)
  local arrays, manifest = {}, { format = FORMAT, version = VERSION, random = { core.random_position() }, entries = {} }
  for _, name in ipairs(names_of("checkpoint.save", entries)) do
    local value = entries[name]
    local kind = kind_of(value)
    if KINDS[kind] then value = KINDS[kind].pack(value) end
    manifest.entries[name] = { kind = kind, value = encode(value, name, arrays, 0) }
  end
  arrays[MANIFEST] = core.from_bytes(json.encode(manifest))
  nd.save(path, arrays)
end

---@return table<string, {kind: string, value: any}> entries
---@return integer[] random
local function read(path, expect)
  local arrays = nd.load(path)
  local is_read, manifest = errors.try(function() return json.decode(text_of(arrays[MANIFEST])) end)
  expect(is_read and type(manifest) == "table" and manifest.format == FORMAT, "is not a checkpoint")
  expect(manifest.version == VERSION, "has version %s, but only %d can be read", manifest.version, VERSION)
  local is_whole = errors.try(function()
    assert(math.type(manifest.random[1]) == "integer" and math.type(manifest.random[2]) == "integer")
    assert(arguments.by_name(arguments.table_of { kind = arguments.string }).accepts(manifest.entries))
    for _, entry in pairs(manifest.entries) do entry.value = decode(entry.value, arrays) end
  end)
  expect(is_whole, "is damaged")
  return manifest.entries, manifest.random
end

---Restores the given objects, and `mx.random`. No network or trainer changes unless the file fits them all.
---@param path string
---@param objects? table<string, any> Under the names that they were saved with. The file may have more.
---@return table<string, any> data The entries that were plain data.
function checkpoint.load(path, objects)
  local function expect(condition, problem, ...)
    if not condition then errors.raise("checkpoint.load: '%s' " .. problem, path, ...) end
  end
  local names, restores, data = names_of("checkpoint.load", objects or {}), {}, {}
  local entries, random = read(path, expect)
  for _, name in ipairs(names) do
    local object, entry = objects and objects[name], entries[name]
    local kind = kind_of(object)
    if kind == "value" then errors.raise("checkpoint.load: '%s' is plain data, which is returned instead", name) end
    expect(entry, "has no '%s'%s", name, errors.hint(name, tables.sorted_keys(entries)))
    expect(entry.kind == kind and (kind == "object" or type(entry.value) == "table"), "has no %s as '%s'", kind, name)
    -- Other objects check their state as they take it, so they go first.
    table.insert(restores, kind == "object" and 1 or #restores + 1, KINDS[kind].prepare(object, entry.value, expect))
  end
  for _, restore in ipairs(restores) do restore() end
  core.random_position(random[1], random[2])
  for name, entry in pairs(entries) do
    if entry.kind == "value" then data[name] = entry.value end
  end
  return data
end

---Whether there is a file to resume from.
---@param path string
---@return boolean
function checkpoint.exists(path)
  local NO_SUCH_FILE = 2
  local file <close>, message, code = io.open(path, "rb")
  if not file and code ~= NO_SUCH_FILE then errors.raise("checkpoint: cannot open %s", message) end
  return file ~= nil
end

return checkpoint
