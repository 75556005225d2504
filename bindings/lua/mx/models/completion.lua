-- What is generated after one prompt: its tokens, their text, and where it ends. A token is held back while it may be
-- the start of a stop text or ends within a character, so that `on_token` sees exactly what is returned.
local Object = require "mx.internal.class"

---@class mx.models.Ending
---@field ids table<integer, true>
---@field texts string[]

---@class mx.models.Completion: mx.Object
---@field ids integer[]
---@field reason? "stop"|"length"|"context" Set when it has ended.
---@field _pieces string[] The text of each token.
---@field _sent integer How many tokens have been passed on.
---@field _stream? table The tokenizer's.
---@field _stop mx.models.Ending
---@field _send fun(text: string, id: integer): any Gives false to end the completion.
---@overload fun(stream: table?, stop: mx.models.Ending, send: function): mx.models.Completion
local Completion = Object:extend "Completion"

function Completion:init(stream, stop, send)
  self.ids, self._pieces, self._sent, self._stream, self._stop, self._send = {}, {}, 0, stream, stop, send
end

---@param text string
---@param stops string[]
---@return integer length Of the text before the first stop text, whole or begun at the end.
---@return boolean is_whole
local function before_stop(text, stops)
  local first = math.huge
  for _, stop in ipairs(stops) do first = math.min(first, text:find(stop, 1, true) or first) end
  if first <= #text then return first - 1, true end
  for start = 1, #text do
    local rest = text:sub(start)
    for _, stop in ipairs(stops) do
      if stop:sub(1, #rest) == rest then return start - 1, false end
    end
  end
  return #text, false
end

---Drops the tokens after the first `count`.
function Completion:_keep(count)
  for i = #self.ids, count + 1, -1 do self.ids[i], self._pieces[i] = nil, nil end
end

---Keeps only so many bytes of the text that is held back, and the tokens that begin within them.
function Completion:_cut(length)
  local count = self._sent
  while length > 0 do
    count = count + 1
    self._pieces[count] = self._pieces[count]:sub(1, length)
    length = length - #self._pieces[count]
  end
  self:_keep(count)
end

---Passes on the tokens that can no longer be part of a stop text.
function Completion:_release()
  local pieces = self._pieces
  local length, is_stopped = before_stop(table.concat(pieces, "", self._sent + 1), self._stop.texts)
  if is_stopped then
    self:_cut(length)
    self.reason = "stop"
  end
  local last = self._sent
  for i = self._sent + 1, #pieces do
    length = length - #pieces[i]
    if self.reason or not self._stop.texts[1] or length >= 0 and pieces[i] ~= "" then last = i end
  end
  if not self.reason and self._stream and self._stream:_is_cut() then last = math.min(last, #pieces - 1) end
  for i = self._sent + 1, last do
    self._sent = i
    if self._send(pieces[i], self.ids[i]) == false then
      self.reason = "stop"
      return self:_keep(i)
    end
  end
end

---@param id integer
---@param limit? "length"|"context" If there is no room for a token after this one.
function Completion:add(id, limit)
  local pieces, stream = self._pieces, self._stream
  self.reason = self._stop.ids[id] and "stop" or limit
  if not self._stop.ids[id] then self.ids[#pieces + 1], pieces[#pieces + 1] = id, stream and stream:push(id) or "" end
  local rest = self.reason and stream and stream:finish() or "" -- The start of a character.
  if rest ~= "" and #pieces > self._sent then pieces[#pieces] = pieces[#pieces] .. rest end
  self:_release()
end

---@return string? text Nil without a tokenizer.
function Completion:text() return self._stream and table.concat(self._pieces) end

return Completion
