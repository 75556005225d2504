-- Finds a model's two files from its prefix, from either of them or from their folder. An .mxlua or
-- .onnx file is both.
local errors = require "mx.internal.errors"
local mx = require "mx"
local words = require "vm.tools.support.words"

local checkpoint = {}

local IS_WEIGHTS = { [".params"] = true, [".safetensors"] = true, [".npz"] = true }

---@param path string
---@return boolean
function checkpoint.is_onnx(path) return words.extension(path) == ".onnx" end

---@param path string
---@return "folder"|"model"|"graph"|"file"|nil kind A graph is any JSON object.
function checkpoint.kind_of(path)
  local file <close> = io.open(path, "rb")
  if not file then return nil end
  local head, problem = file:read(64)
  if problem then return "folder" end
  local is_ours = (head or ""):find "^\x89MXLUA" or words.extension(path) == ".mxlua"
  if is_ours or checkpoint.is_onnx(path) then return "model" end
  local is_json = (head or ""):gsub("^\xEF\xBB\xBF", ""):find '^%s*{%s*"' or words.extension(path) == ".json"
  return is_json and "graph" or "file"
end

local function prefix_of_graph(name) return name:match "^(.*)%-symbol%.json$" or name:match "^(.*)%.json$" or name end

---@return string prefix, integer epoch -1 if the name has none.
local function split_weights(name)
  local prefix, epoch = name:match "^(.*)%-(%d%d%d%d+)%.[^.]*$"
  return prefix or name:match "^(.*)%.[^.]*$" or name, math.tointeger(tonumber(epoch)) or -1
end

---@return string[] graphs Those that are named as MXNet names them, if any are.
---@return string[] weights
---@return string[] models The .mxlua files, or else the .onnx files.
local function survey(folder)
  local symbols, others, weights, models, foreign = {}, {}, {}, {}, {}
  for _, name in ipairs(mx.io.list_folder(folder == "" and "." or folder)) do
    local extension = not name:find "^%." and words.extension(name)
    if extension == ".json" then table.insert(name:find "symbol%.json$" and symbols or others, name) end
    if IS_WEIGHTS[extension] then table.insert(weights, name) end
    if extension == ".mxlua" then table.insert(models, name) end
    if extension == ".onnx" then table.insert(foreign, name) end
  end
  return symbols[1] and symbols or others, weights, (models[1] or weights[1]) and models or foreign
end

local function choose_graph(folder, prefix, graphs, may_be_any)
  for _, ending in ipairs(prefix and { "-symbol.json", ".json" } or {}) do
    if checkpoint.kind_of(folder .. prefix .. ending) then return prefix .. ending end
  end
  if may_be_any and graphs[2] then
    errors.raise("'%s' holds several graphs; name one of %s", folder, table.concat(graphs, ", "))
  end
  return may_be_any and graphs[1] or nil
end

---Of files with one epoch, MXNet's own format wins.
local function choose_weights(folder, prefix, weights, wanted)
  local chosen, latest, epochs = nil, -math.huge, {}
  for _, name in ipairs(weights) do
    local its_prefix, epoch = split_weights(name)
    local is_better = epoch > latest or epoch == latest and words.extension(name) == ".params"
    if its_prefix == prefix and epoch >= 0 then epochs[#epochs + 1] = epoch end
    if its_prefix == prefix and is_better and epoch == (wanted or epoch) then chosen, latest = name, epoch end
  end
  if wanted and not chosen then
    local others = epochs[1] and "; it has " .. table.concat(epochs, ", ") or ""
    errors.raise("'%s%s' has no epoch %d%s", folder, prefix, wanted, others)
  end
  return chosen
end

local function single_file(path, epoch)
  if epoch then errors.raise("'%s' has no epochs", path) end
  return path, path
end

---@param name string
---@param epoch? integer The latest by default.
---@return string? graph, string? weights One at least.
function checkpoint.find(name, epoch)
  local kind = checkpoint.kind_of(name)
  if kind == "model" then return single_file(name, epoch) end
  local folder, base = name:match "^(.-)([^/]*)$"
  if kind == "folder" then folder, base = name:gsub("/*$", "/", 1), nil end
  if not kind and checkpoint.kind_of(name .. ".params") and base:find "%-%d+$" then
    kind, base = "file", base .. ".params"
  end
  local graphs, all_weights, models = {}, {}, {}
  if checkpoint.kind_of(folder .. ".") then graphs, all_weights, models = survey(folder) end

  if kind == "folder" and checkpoint.is_onnx(models[1] or "") then graphs = {} end -- Its JSON is a configuration.

  local prefix = kind == "file" and split_weights(base) or base
  local is_spoken_for = graphs[1] and choose_weights(folder, prefix_of_graph(graphs[1]), all_weights)
  local takes_any = kind == "folder" or kind and #graphs == 1 and not is_spoken_for
  local graph = kind == "graph" and base or choose_graph(folder, prefix, graphs, takes_any)
  if not graph and kind == "folder" and models[1] then
    if models[2] then errors.raise("'%s' holds several models; name one of %s", folder, table.concat(models, ", ")) end
    return single_file(folder .. models[1], epoch)
  elseif not (graph or kind) and checkpoint.kind_of(name .. ".mxlua") then
    return single_file(name .. ".mxlua", epoch)
  end
  local weights = kind == "file" and not epoch and base or nil
  if kind ~= "file" then prefix = graph and prefix_of_graph(graph) or prefix end
  if not prefix and all_weights[1] then prefix = split_weights(all_weights[1]) end
  weights = weights or prefix and choose_weights(folder, prefix, all_weights, epoch)
  -- Some projects name the two files differently.
  if not weights and graph and #graphs == 1 and #all_weights == 1 then weights = all_weights[1] end
  if not (graph or weights) then
    errors.raise(kind and "there is no model in '%s'" or "there is no file, folder or model '%s'", name)
  end
  return graph and folder .. graph, weights and folder .. weights
end

return checkpoint
