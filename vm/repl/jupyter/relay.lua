-- The process that talks to Jupyter. It hands the shell's requests to the session one at a time, and publishes what
-- the session writes. It runs none of the user's code, so heartbeats, output and interrupts never wait for a cell.
local Channel = require "vm.repl.jupyter.channel"
local Wire = require "vm.repl.jupyter.wire"
local characters = require "mx.text.characters"
local core = require "mx.core"
local host = require "vm.repl.host"
local json = require "mx.json"
local mx = require "mx"

local zeromq = host.zeromq

local SOCKETS = { shell = "router", control = "router", stdin = "router", iopub = "pub", hb = "rep" }
local GATHER_SECONDS = 0.05 -- Output waits this long for more, and so does a failed cell for those queued behind it.
local MOST_GATHERED_BYTES, WATCH_SECONDS = 1 << 20, 1
local STALE_SECONDS = 1 -- The longest that Jupyter keeps trying to deliver to a kernel that has gone.
local KERNEL_INFO = {
  status = "ok",
  protocol_version = Wire.VERSION,
  implementation = "mxlua",
  implementation_version = mx.version,
  banner = ("mxlua %s. Type ? for help."):format(mx.version),
  language_info = { name = "lua", version = _VERSION:match "%S+$", mimetype = "text/x-lua", file_extension = ".lua" },
}

---@class jupyter.Stream
---@field name "stdout"|"stderr"
---@field descriptor integer
---@field pieces string[] Read, and not yet published.

---@class jupyter.Relay
---@field sockets table<string, lightuserdata>
---@field wire jupyter.Wire
---@field channel jupyter.Channel
---@field session_id integer The process that runs the cells.
---@field streams jupyter.Stream[]
---@field started number
---@field gathered_bytes integer
---@field due? number When the gathered output is to be published.
---@field request? jupyter.Message What the session is working on.
---@field cell? jupyter.Message The latest request to run code, which all output belongs to.
---@field awaits_input? boolean
---@field is_ending? boolean The session is to stop as soon as it is idle.
---@field queue { message: jupyter.Message, is_aborted: boolean }[] Taken from the shell, and not yet begun.
local Relay = {}
Relay.__index = Relay

---@param socket string
---@param parent jupyter.Message
---@param kind string
---@param content table|string
function Relay:send(socket, parent, kind, content)
  local identities = socket == "iopub" and { kind } or parent.identities
  local text = type(content) == "table" and json.encode(content) or content --[[@as string]]
  zeromq.send(self.sockets[socket], self.wire:encode(identities, kind, text, parent))
end

---@param socket string
---@return jupyter.Message? message Nil if it was refused.
function Relay:receive(socket)
  local message, problem = self.wire:decode(zeromq.receive(self.sockets[socket]))
  if problem then io.stderr:write(("mxlua -m kernel: ignored a message on %s: %s\n"):format(socket, problem)) end
  return message
end

function Relay:begin(request) self:send("iopub", request, "status", { execution_state = "busy" }) end

function Relay:finish(socket, request, content)
  self:send(socket, request, (request.kind:gsub("_request$", "_reply")), content)
  self:send("iopub", request, "status", { execution_state = "idle" })
end

---Takes in what the session has written. Its pipes never end, as this process holds them open too.
function Relay:gather()
  for _, stream in ipairs(self.streams) do
    if zeromq.poll({ stream.descriptor }, 0)[stream.descriptor] then
      local bytes = host.read_some(stream.descriptor)
      table.insert(stream.pieces, bytes)
      self.gathered_bytes, self.due = self.gathered_bytes + #bytes, self.due or core.time() + GATHER_SECONDS
    end
  end
end

---@param is_last? boolean No more will come before the next message.
function Relay:publish_output(is_last)
  if is_last then self:gather() end -- One read empties a pipe.
  for _, stream in ipairs(self.streams) do
    local text, rest = characters.mend(table.concat(stream.pieces))
    if is_last and rest ~= "" then text, rest = text .. "\u{FFFD}", "" end
    stream.pieces = { rest }
    if text ~= "" then self:send("iopub", self.cell, "stream", { name = stream.name, text = text }) end
  end
  self.gathered_bytes, self.due = 0, nil
end

---After a cell fails, the cells that were sent with it do not run.
function Relay:abort_queued_cells()
  local shell, deadline = self.sockets.shell, core.time() + WATCH_SECONDS
  while core.time() < deadline and zeromq.poll({ shell }, GATHER_SECONDS)[shell] do
    local message = self:receive "shell"
    if message then table.insert(self.queue, { message = message, is_aborted = message.kind == "execute_request" }) end
  end
end

function Relay:serve_session(kind, content)
  local request = self.request --[[@as jupyter.Message]]
  self:publish_output(true)
  self.awaits_input = kind == "input_request"
  if self.awaits_input then return self:send("stdin", request, kind, content) end
  if kind ~= "reply" then
    self.channel:send_receipt()
    return self:send("iopub", request, kind, content)
  end
  local can_stop = request.kind == "execute_request" and request.content.stop_on_error ~= false
  if can_stop and not request.content.silent and json.decode(content).status == "error" then
    self:abort_queued_cells()
  end
  self:finish("shell", request, content)
  self.request = nil
end

---The requests that the relay answers itself, on either socket.
---@type table<string, fun(relay: jupyter.Relay, content: table): table>
local ANSWERS = {}

function ANSWERS.kernel_info_request() return KERNEL_INFO end

function ANSWERS.comm_info_request() return { status = "ok", comms = {} } end

function ANSWERS.interrupt_request(relay)
  host.signal_session(relay.session_id)
  return { status = "ok" }
end

---When Jupyter restarts a kernel that has died, its request to the old one may still be queued, and reach this one.
function ANSWERS.shutdown_request(relay, content)
  if content.restart == true and not relay.cell and core.time() < relay.started + STALE_SECONDS then
    io.stderr:write "mxlua -m kernel: ignored a request to restart, having only just started\n"
    return { status = "ok", restart = true }
  end
  host.signal_session(relay.session_id)
  relay.queue, relay.is_ending = {}, true
  return { status = "ok", restart = content.restart == true }
end

---@param socket "shell"|"control"
---@param request? jupyter.Message
---@param is_aborted? boolean
function Relay:serve_request(socket, request, is_aborted)
  if not (request and request.kind:find "_request$") then return end
  self:begin(request)
  if is_aborted then
    self:finish(socket, request, { status = "aborted" })
  elseif ANSWERS[request.kind] then
    self:finish(socket, request, ANSWERS[request.kind](self, request.content))
  elseif socket == "control" then
    local problem = "this kernel does not take " .. request.kind
    self:finish(socket, request, { status = "error", ename = "error", evalue = problem, traceback = json.list() })
  else
    self.request, self.cell = request, request.kind == "execute_request" and request or self.cell
    self.channel:send(request.kind, request.text)
  end
end

---@return boolean goes_on
function Relay:serve_once()
  while self.queue[1] and not self.request do
    local queued = table.remove(self.queue, 1)
    self:serve_request("shell", queued.message, queued.is_aborted)
  end
  local sockets, channel = self.sockets, self.channel
  if self.is_ending and not self.request then channel:send("shutdown_request", "{}") end
  local watched = { sockets.hb, sockets.control, sockets.stdin, channel.descriptor }
  for _, stream in ipairs(self.streams) do table.insert(watched, stream.descriptor) end
  if not (self.request or self.is_ending) then table.insert(watched, sockets.shell) end
  local ready = zeromq.poll(watched, self.due and math.max(self.due - core.time(), 0) or WATCH_SECONDS)

  if ready[sockets.hb] then zeromq.send(sockets.hb, zeromq.receive(sockets.hb)) end
  if ready[sockets.control] then self:serve_request("control", self:receive "control") end
  if ready[sockets.shell] then self:serve_request("shell", self:receive "shell") end
  local typed = ready[sockets.stdin] and self:receive "stdin"
  if typed and typed.kind == "input_reply" and self.awaits_input then
    self.awaits_input = false
    channel:send(typed.kind, typed.text)
  end

  self:gather()
  if self.due and (core.time() >= self.due or self.gathered_bytes > MOST_GATHERED_BYTES) then self:publish_output() end
  local is_open = not ready[channel.descriptor] or channel:fill()
  for kind, content in channel.take, channel do self:serve_session(kind, content) end
  return is_open
end

---@param connection jupyter.Connection
---@return table<string, lightuserdata>
local function bind(connection)
  local sockets, ip = {}, connection.ip
  local is_ipv6 = connection.transport == "tcp" and ip:find ":" ~= nil
  for name, kind in pairs(SOCKETS) do
    local form = connection.transport == "ipc" and "ipc://%s-%d" or is_ipv6 and "tcp://[%s]:%d" or "tcp://%s:%d"
    local address = form:format(ip:match "^%[(.*)%]$" or ip, connection[name .. "_port"])
    sockets[name] = zeromq.bind(kind, address, is_ipv6, connection.curve_secretkey)
  end
  return sockets
end

---Serves until the session has ended. It ends that too if the Jupyter that started it has gone.
---@param connection jupyter.Connection
---@param session_id integer
---@param channel integer
---@param stdout integer
---@param stderr integer
return function(connection, session_id, channel, stdout, stderr)
  local wire = Wire.new(connection.key, connection.signature_scheme:match "^hmac%-(.*)")
  wire:sign {} -- An unknown scheme fails here.
  local relay = setmetatable({
    sockets = bind(connection),
    wire = wire,
    channel = Channel.new(channel),
    session_id = session_id,
    streams = {
      { name = "stdout", descriptor = stdout, pieces = {} },
      { name = "stderr", descriptor = stderr, pieces = {} },
    },
    started = core.time(),
    gathered_bytes = 0,
    queue = {},
  }, Relay)
  local launcher = math.tointeger(tonumber(os.getenv "JPY_PARENT_PID" or ""))
  while relay:serve_once() do
    if launcher and not host.is_running(launcher) then host.signal_session(session_id, true) end
  end
  relay:publish_output(true)
end
