-- Writes a model, whose table has the fields of ONNX's ModelProto. One protobuf message holds less than 2 GiB, so a
-- larger model's tensors go into a second file beside it, as external data.
local core = require "mx.core"
local types = require "mx.onnx.load.types"

local save = {}

save.MOST_BYTES = 0x7000 << 16 -- Of tensors in the model's own file, which leaves 256 MiB for its nodes.

local SMALL = 1024 -- Bytes. Such tensors stay, as runtimes read shapes before they open external data.
local ALIGNMENT = 4096 -- So that every reader can map them.
local EXTERNAL = 1

local function bytes_of(array) return array.size * types.bits_of[types.number_of[array.dtype]] // 8 end

local function find_tensors(message, found)
  if core.is_array(message.raw_data) then table.insert(found, message) end
  for _, field in pairs(message) do
    if type(field) == "table" then find_tensors(field, found) end
  end
  return found
end

---Both files are replaced together, or neither is.
---@param path string
---@param model table Its tensors may be changed. Each one's `raw_data` is an array on the CPU.
function save.model(path, model)
  local tensors, total = find_tensors(model, {}), 0
  for _, tensor in ipairs(tensors) do total = total + bytes_of(tensor.raw_data) end
  if total <= save.MOST_BYTES then
    local file <close> = core.stage_onnx(path, model)
    return core.commit(file)
  end
  core.check_writable(path, ".onnx .pb")
  local data <close> = core.writer(path .. ".data")
  for _, tensor in ipairs(tensors) do
    local bytes = bytes_of(tensor.raw_data)
    if bytes > SMALL then
      tensor.external_data = {
        { key = "location", value = path:match "[^/]*$" .. ".data" },
        { key = "offset", value = tostring(data:write_array(tensor.raw_data, ALIGNMENT)) },
        { key = "length", value = tostring(bytes) },
      }
      tensor.data_location, tensor.raw_data = EXTERNAL, nil
    end
  end
  local file <close> = core.stage_onnx(path, model)
  core.commit(file, data)
end

return save
