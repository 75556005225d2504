-- A client of the Jupyter kernel. It speaks ZeroMQ's wire protocol, ZMTP 3.0, over plain TCP.
local core = require "mx.core"
local json = require "mx".json
local shell = require "spec.support.shell"
local socket = require "socket"

local Client = {}
Client.__index = Client

local KEY, LOOPBACK = "a secret", "127.0.0.1"
local KINDS = { shell = "DEALER", control = "DEALER", stdin = "DEALER", iopub = "SUB", hb = "REQ" }
local MORE, LONG, COMMAND = 1, 2, 4

local function send_frames(peer, frames)
  for i, frame in ipairs(frames) do peer:send(string.pack(">Bs8", LONG | (i < #frames and MORE or 0), frame)) end
end

local function receive_frames(peer)
  local frames = {}
  repeat
    local flags = assert(peer:receive(1)):byte()
    local size_bytes = flags & LONG ~= 0 and 8 or 1
    local size = string.unpack(">I" .. size_bytes, assert(peer:receive(size_bytes)))
    frames[#frames + 1] = size > 0 and assert(peer:receive(size)) or ""
  until flags & MORE == 0
  return frames
end

local function connect(port, kind)
  local deadline, peer = socket.gettime() + 120, nil
  while not peer do
    peer = socket.connect(LOOPBACK, port) or socket.sleep(0.02)
    assert(socket.gettime() < deadline, "the kernel does not listen")
  end
  peer:settimeout(120)
  peer:setoption("tcp-nodelay", true)
  peer:send(string.pack("c10BBc52", "\255\0\0\0\0\0\0\0\0\127", 3, 0, "NULL"))
  assert(peer:receive(64))
  peer:send(string.pack(">Bs1", COMMAND, string.pack(">s1s1s4s1s4", "READY", "Socket-Type", kind, "Identity", "spec")))
  receive_frames(peer)
  if kind == "SUB" then send_frames(peer, { "\1" }) end
  return peer
end

local function sign(key, parts)
  return ("%02x"):rep(32):format(core.hmac("sha256", key, table.concat(parts)):byte(1, -1))
end

-- The contents of a connection file, with ports that were free.
function Client.connection()
  local connection, servers = { transport = "tcp", ip = LOOPBACK, key = KEY, signature_scheme = "hmac-sha256" }, {}
  for name in pairs(KINDS) do
    servers[name] = assert(socket.bind(LOOPBACK, 0))
    connection[name .. "_port"] = math.tointeger(select(2, servers[name]:getsockname()))
  end
  for _, server in pairs(servers) do server:close() end
  return connection
end

function Client.start()
  local connection, scratch = Client.connection(), shell.scratch()
  shell.write(scratch "kernel.json", json.encode(connection))
  local command = shell.quote { "timeout", tostring(shell.PATIENCE_SECONDS), shell.mxlua, "-m", "kernel",
    "--connection-file", "kernel.json" }
  local process = assert(io.popen(("cd %s && exec %s 2>&1 </dev/null"):format(shell.quote(scratch.path), command)))
  local self = setmetatable({ scratch = scratch, process = process, connection = connection, num_sent = 0 }, Client)
  for name, kind in pairs(KINDS) do self[name] = connect(connection[name .. "_port"], kind) end
  repeat -- A subscription takes a moment to arrive.
    self:send("shell", "kernel_info_request", {})
    self:receive "shell"
  until socket.select({ self.iopub }, nil, 0.05)[1]
  return self
end

function Client:frames(kind, content, key)
  self.num_sent = self.num_sent + 1
  local parts = { json.encode { msg_id = tostring(self.num_sent), msg_type = kind }, "{}", "{}", json.encode(content) }
  return { "<IDS|MSG>", sign(key or KEY, parts), table.unpack(parts) }, tostring(self.num_sent)
end

function Client:send_frames(channel, frames) send_frames(self[channel], frames) end

function Client:receive_frames(channel) return receive_frames(self[channel]) end

-- Gives the message's id.
function Client:send(channel, kind, content)
  local frames, id = self:frames(kind, content)
  self:send_frames(channel, frames)
  return id
end

-- Gives the content, with the type as `kind` and the request's id as `parent`.
function Client:receive(channel)
  local frames = self:receive_frames(channel)
  assert(frames[#frames - 4] == sign(KEY, { table.unpack(frames, #frames - 3) }), "a wrong signature")
  local content = json.decode(frames[#frames])
  content.kind, content.parent = json.decode(frames[#frames - 3]).msg_type, json.decode(frames[#frames - 2]).msg_id
  return content
end

-- What is published for a request, up to the first message of that kind, or else until the kernel is idle.
function Client:outputs(id, last_kind)
  local outputs = {}
  repeat
    local message = self:receive "iopub"
    local is_ours = message.parent == id
    if is_ours and message.kind ~= "status" and message.kind ~= "execute_input" then table.insert(outputs, message) end
  until is_ours and (message.kind == last_kind or message.execution_state == "idle")
  return outputs
end

function Client:ask(kind, content)
  local id = self:send("shell", kind .. "_request", content)
  return self:receive "shell", self:outputs(id)
end

function Client:run(code) return self:ask("execute", { code = code }) end

-- Gives the kernel's own messages, and whether it ended well.
function Client:stop()
  local _ <close> = self.scratch
  self:send("control", "shutdown_request", { restart = false })
  return self.process:read "a", self.process:close()
end

return Client
