-- Gets one file. What an earlier try left is kept and continued, and the whole is then checked against its hash.
local Bar = require "mx.progress".Bar
local Client = require "mx.hub.client"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local settings = require "mx.hub.settings"
local terminal = require "mx.internal.terminal"

local MEGABYTE = 1000000

local function checked(path, result, problem)
  return result or errors.raise("cannot save '%s': %s", path, (tostring(problem):gsub("^.*: ", "")))
end

local function size_of(path) return select(2, core.file_kind(path)) or 0 end

local function hash_of(path, algorithm, prefix)
  local digest = core.digest(algorithm)
  local file <close> = checked(path, io.open(path, "rb"))
  digest:update(prefix)
  for bytes in file:lines(MEGABYTE) do digest:update(bytes) end
  return (digest:finish():gsub(".", function(byte) return ("%02x"):format(byte:byte()) end))
end

local function is_hash(etag) return (#etag == 40 or #etag == 64) and not etag:find "[^0-9a-f]" end

---The hub's ETag is a large file's SHA-256 and a small one's id in Git. Some mirrors give a plain SHA-1.
local function matches(path, etag)
  if not is_hash(etag) then return true end
  if #etag == 64 then return hash_of(path, "SHA256", "") == etag end
  return hash_of(path, "SHA1", ("blob %d\0"):format(size_of(path))) == etag or hash_of(path, "SHA1", "") == etag
end

---Appends what the file lacks. From a server that ignores the range, the bytes that are here already are skipped.
---@return mx.hub.Failure?
local function continue(client, url, facts, path, bar)
  local file <close> = checked(path, io.open(path, "ab"))
  local size, stored = facts.size, size_of(path)
  local before, position = stored, nil -- The second is that of the response's next byte.
  local not_the_file = { reason = ("what it sent is not the file of %d bytes"):format(size), may_pass = true }
  local function on_body(response, bytes)
    if response.status ~= 200 and response.status ~= 206 then return client:failure_of(response) end
    local range, length = response.headers["content-range"] or "", tonumber(response.headers["content-length"] or "")
    position = position or response.status == 200 and 0 or tonumber(range:match "^bytes (%d+)%-" or "")
    if not position or position > stored then return { reason = "it sent another part of the file" } end
    if position + #bytes > size or response.status == 200 and (length or size) ~= size then return not_the_file end
    local new = bytes:sub(stored - position + 1)
    checked(path, file:write(new))
    position, stored = position + #bytes, stored + #new
    if bar then bar:advance(#new / MEGABYTE) end
  end
  if stored == size then return nil end
  local headers = { stored > 0 and ("Range: bytes=%d-"):format(stored) or nil }
  local response, failure =
      client:request(url, { timeout = client.network.download_timeout, headers = headers, on_body = on_body })
  checked(path, file:flush())
  if response and response.status // 100 ~= 2 then return client:failure_of(response) end
  if stored == size then return nil end
  -- With no length, a short answer may be a page in the file's place. Only a hash would show that later.
  if response and response.status == 200 and stored > before and not is_hash(facts.etag) then
    checked(path, os.remove(path))
    return not_the_file
  end
  failure = failure or { reason = ("it sent %d of %d bytes"):format(stored, size), may_pass = true }
  failure.made_progress = stored > before
  return failure
end

local function new_bar(label, size, stored)
  if size < MEGABYTE or not core.terminal(terminal.STDERR) or settings.hides_progress() then return nil end
  return Bar(size // MEGABYTE, terminal.printable(label), "MB", { done = stored // MEGABYTE, stderr = true })
end

---@param client mx.hub.Client
---@param url string
---@param facts mx.hub.Facts
---@param path string
---@param label string For the progress bar.
---@return mx.hub.Failure?
return function(client, url, facts, path, label)
  if size_of(path) > facts.size then checked(path, os.remove(path)) end
  for _ = 1, 2 do -- What was left from before may be the part that is damaged.
    local bar <close> = new_bar(label, facts.size, size_of(path))
    local _, failure = Client.retrying(function() return nil, continue(client, url, facts, path, bar) end)
    if failure then return failure end
    if matches(path, facts.etag) then return bar and bar:finish() end
    checked(path, os.remove(path))
  end
  return { reason = "what it sent does not have the file's hash" }
end
