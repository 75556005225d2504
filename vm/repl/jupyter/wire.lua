-- Jupyter's messages as ZeroMQ's frames: routing identities, a delimiter, a signature, and four JSON objects.
local core = require "mx.core"
local json = require "mx.json"

---@class jupyter.Message
---@field identities string[]
---@field header string As it came. Whatever answers the message quotes it.
---@field kind string
---@field content table
---@field text string The content as it came.

---@class jupyter.Wire
---@field key string
---@field digest string
---@field session string
---@field num_sent integer
---@field seen table<string, true> The signatures so far, so that a message that is replayed does not run twice.
local Wire = { VERSION = "5.3" }
Wire.__index = Wire

local DELIMITER = "<IDS|MSG>"

local function hex(bytes) return ("%02x"):rep(#bytes):format(bytes:byte(1, -1)) end

---@param key string If it is empty nothing is signed, as the protocol says.
---@param digest string Such as "sha256".
---@return jupyter.Wire
function Wire.new(key, digest)
  local session = hex(string.pack("jj", math.random(0), math.random(0)))
  return setmetatable({ key = key, digest = digest, session = session, num_sent = 0, seen = {} }, Wire)
end

---@param parts string[]
---@return string
function Wire:sign(parts) return self.key == "" and "" or hex(core.hmac(self.digest, self.key, table.concat(parts))) end

---Takes the same time wherever they differ.
local function are_equal(a, b)
  local difference = #a ~ #b
  for i = 1, #a do difference = difference | a:byte(i) ~ (b:byte(i) or 0) end
  return difference == 0
end

local function decode_object(text)
  local is_json, value = pcall(json.decode, text)
  return is_json and text:find "^%s*{" and value or nil
end

---Nothing is parsed until its signature holds.
---@param frames string[]
---@return jupyter.Message? message
---@return string? problem
function Wire:decode(frames)
  local at = 1
  while frames[at] and frames[at] ~= DELIMITER do at = at + 1 end
  if #frames < at + 5 then return nil, "it lacks some of its parts" end
  local signature = self:sign(table.move(frames, at + 2, at + 5, 1, {}))
  if self.key ~= "" then
    if not are_equal(signature, frames[at + 1]) then return nil, "its signature is wrong" end
    if self.seen[signature] then return nil, "it came before" end
    self.seen[signature] = true
  end
  local header, content = decode_object(frames[at + 2]), decode_object(frames[at + 5])
  local kind = header and header.msg_type
  if not (content and type(kind) == "string" and kind:find "^[%w_]+$") then
    return nil, "expected JSON objects and a msg_type"
  end
  local identities, text = table.move(frames, 1, at - 1, 1, {}), frames[at + 5]:gsub("\n", " ")
  return { identities = identities, header = frames[at + 2], kind = kind, content = content, text = text }
end

---@param identities string[]
---@param kind string
---@param content string JSON.
---@param parent? jupyter.Message
---@return string[] frames
function Wire:encode(identities, kind, content, parent)
  self.num_sent = self.num_sent + 1
  local header = json.encode {
    msg_id = ("%s_%d"):format(self.session, self.num_sent),
    msg_type = kind,
    session = self.session,
    username = "kernel",
    date = os.date "!%Y-%m-%dT%H:%M:%SZ",
    version = Wire.VERSION,
  }
  local parts, frames = { header, parent and parent.header or "{}", "{}", content }, { table.unpack(identities) }
  return table.move({ DELIMITER, self:sign(parts), table.unpack(parts) }, 1, 6, #frames + 1, frames)
end

return Wire
