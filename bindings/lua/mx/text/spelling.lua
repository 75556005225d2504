-- A byte-level vocabulary spells each byte as a visible character: itself if it is one, and otherwise the next from
-- U+0100 on.
local SPELLINGS, BYTES, hidden = {}, {}, 0
for code = 0, 255 do
  local byte, is_visible = string.char(code), code > 32 and code < 127 or code > 160 and code ~= 173
  SPELLINGS[byte] = utf8.char(is_visible and code or 256 + hidden)
  BYTES[SPELLINGS[byte]], hidden = byte, is_visible and hidden or hidden + 1
end

local spelling = {}

---@param bytes string
---@return string token
function spelling.of(bytes) return (bytes:gsub("[^!-~]", SPELLINGS)) end

---@param token string
---@return string? bytes Nothing if a character of it spells no byte.
function spelling.to_bytes(token)
  local bytes = token:gsub("[^!-~][\128-\191]*", BYTES)
  return spelling.of(bytes) == token and bytes or nil
end

return spelling
