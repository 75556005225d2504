-- The text behind a chunk's name: the library's, an entry's or a file's.
local host = require "vm.repl.host"

local sources = {}

local entries, count = {}, 0

---@param text string
---@param number? integer By default the next.
---@return string chunk_name Messages show it as "input[3]".
function sources.add_entry(text, number)
  count = number or count + 1
  local chunk_name = ("=input[%d]"):format(count)
  entries[chunk_name] = text
  return chunk_name
end

---@param chunk_name string
---@return boolean
function sources.is_built_in(chunk_name) return host.sources[chunk_name] ~= nil end

---@param path string
---@return string? text
---@return string? problem
function sources.read_file(path)
  local file <close>, problem = io.open(path)
  if not file then return nil, problem end
  local text, failure = file:read "a"
  return text, failure and ("%s: %s"):format(path, failure)
end

---@param chunk_name string
---@return string[] lines None if the text cannot be had.
function sources.lines(chunk_name)
  local text = host.sources[chunk_name] or entries[chunk_name]
  text = text or chunk_name:find "^@" and sources.read_file(chunk_name:sub(2))
  local lines = {}
  for line in (text and text .. "\n" or ""):gmatch "(.-)\r?\n" do lines[#lines + 1] = line end
  return lines
end

return sources
