-- mx.io.save_together: writes each file under a temporary name, and then commits them all.
local arrays = require "mx.io.arrays"
local core = require "mx.core"
local defer = require "mx.internal.defer"
local errors = require "mx.internal.errors"
local options = require "mx.internal.options"

---A path and a string, or the arguments of `nd.save`.
---@alias mx.io.File [string, any, table?]

local WHO = "save_together"

---@param file any
---@param writers any[] Gains the file's.
local function stage(file, writers)
  if type(file) == "table" and file._hand_over then return file:_hand_over(writers) end
  if type(file) ~= "table" or type(file[1]) ~= "string" or file[2] == nil then
    errors.raise("%s: expected {path, contents} or a RecordIO file, got %s", WHO, errors.show(file))
  end
  local path, contents, settings = file[1], file[2], file[3]
  if file._is_for_numpy_mode then -- A checkpoint's parameters, in the version that MXNet then reads.
    return table.insert(writers, core.stage_arrays(path, contents, nil, nil, nil, true))
  end
  local is_text = type(contents) == "string" and not options.check(WHO, settings, { "metadata" }).metadata
  table.insert(writers, is_text and core.stage_text(path, contents) or arrays.stage(WHO, path, contents, settings))
end

---@param files (mx.io.File|mx.MXRecordIO)[]
return function(files)
  local count, writers = 0, {}
  for _ in pairs(type(files) == "table" and files or {}) do count = count + 1 end
  if count == 0 then errors.raise("%s: expected a list of files, got %s", WHO, errors.show(files)) end
  local _ <close> = defer(function()
    for i = 1, #writers do writers[i]:close() end
  end)
  for i = 1, count do stage(files[i], writers) end
  core.commit(table.unpack(writers))
end
