-- One end of the socket between the session and the relay. Each line is a message: its type, and its content.
local host = require "vm.repl.host"
local json = require "mx.json"

---@class jupyter.Channel
---@field descriptor integer
---@field pieces string[] Of a line that has not ended.
---@field lines string[] Whole, and not yet taken.
local Channel = {}
Channel.__index = Channel

---@param descriptor integer
---@return jupyter.Channel
function Channel.new(descriptor) return setmetatable({ descriptor = descriptor, pieces = {}, lines = {} }, Channel) end

---The content goes as text, so that the relay can pass it on unread.
---@param kind string A message type of Jupyter's.
---@param content string JSON, on one line.
function Channel:send(kind, content) host.send_all(self.descriptor, ("%s %s\n"):format(kind, content)) end

---A receipt is an empty line, so that one which nobody awaits any more, after an interrupt, does no harm.
function Channel:send_receipt() host.send_all(self.descriptor, "\n") end

function Channel:await_receipt()
  repeat until host.read_some(self.descriptor) ~= ""
end

---Waits for more bytes.
---@return boolean is_open
function Channel:fill()
  local bytes = host.read_some(self.descriptor)
  if not bytes then return false end
  local from = 1
  for ending in bytes:gmatch "()\n" do
    table.insert(self.pieces, bytes:sub(from, ending - 1))
    self.lines[#self.lines + 1] = table.concat(self.pieces):match ".+"
    self.pieces, from = {}, ending + 1
  end
  table.insert(self.pieces, bytes:sub(from))
  return true
end

---@return string? kind Nil if no message is whole yet.
---@return string content
function Channel:take() return (table.remove(self.lines, 1) or ""):match "^(%S+) (.*)" end

---@return string? kind Nil once the other end has closed.
---@return table content
function Channel:receive()
  while not self.lines[1] do
    if not self:fill() then return nil, {} end
  end
  local kind, content = self:take()
  return kind, json.decode(content)
end

return Channel
