-- The Jupyter kernel. It is two processes: this one runs the cells, and a child, the relay, has the sockets.
local Channel = require "vm.repl.jupyter.channel"
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local host = require "vm.repl.host"
local json = require "mx.json"
local mx = require "mx"

local kernel = {}

---@class jupyter.Connection
---@field transport "tcp"|"ipc"
---@field ip string
---@field key string
---@field signature_scheme string
---@field curve_secretkey? string
---@field [string] integer The ports.

local PORT = arguments.between(1, 65535)
local FIELDS = {
  { "transport", arguments.one_of("tcp", "ipc") },
  { "ip", arguments.kind("an address", function(ip) return type(ip) == "string" and ip:find "^[^\0]+$" end) },
  { "shell_port", PORT },
  { "control_port", PORT },
  { "stdin_port", PORT },
  { "iopub_port", PORT },
  { "hb_port", PORT },
  { "key", arguments.string },
  { "signature_scheme", arguments.kind("'hmac-' and a hash", function(name) return tostring(name):find "^hmac%-" end) },
  { "curve_secretkey", arguments.optional(arguments.string) },
}

---@return jupyter.Connection
local function read_connection(path)
  local is_json, connection = pcall(json.decode, mx.io.read_text(path))
  if not is_json or type(connection) ~= "table" then error(("%s: expected a JSON object"):format(path), 0) end
  for _, field in ipairs(FIELDS) do
    arguments.check(("%s: '%s'"):format(path, field[1]), field[2], connection[field[1]])
  end
  return connection
end

local function run_relay(...)
  local succeeded, problem = pcall(require "vm.repl.jupyter.relay", ...)
  local message = tostring(problem):gsub("^[%w/_]+%.lua:%d+: ", "")
  if not succeeded then io.stderr:write("mxlua -m kernel: ", message, "\n") end
  host.zeromq.finish()
  os.exit(succeeded) -- Without finalizers: what they would close is the session's.
end

---@param connection_file string
function kernel.serve(connection_file)
  local connection, session_id = read_connection(connection_file), host.process_id()
  local is_session, first, second, third = host.fork_relay()
  if not is_session then return run_relay(connection, session_id, first, second, third) end
  local relay, channel = first, second
  require "vm.repl.jupyter.notebook" (Channel.new(channel))
  -- A kernel that is restarted needs the ports as soon as this process ends.
  if not host.join_relay(relay, channel) then os.exit(false) end
end

local function setting(name) return os.getenv(name) ~= "" and os.getenv(name) or nil end

---@param prefix? string
---@return string folder
function kernel.install(prefix)
  local shared = setting "XDG_DATA_HOME" or setting "HOME" and setting "HOME" .. "/.local/share"
  local data = prefix and prefix .. "/share/jupyter" or setting "JUPYTER_DATA_DIR" or shared and shared .. "/jupyter"
  if not data then error("expected HOME or JUPYTER_DATA_DIR to be set, or --prefix", 0) end
  local folder = data .. "/kernels/mxlua"
  core.make_folder(folder)
  core.save_text(folder .. "/kernel.json", json.encode({
    argv = { host.program_path(), "-m", "kernel", "--connection-file", "{connection_file}" },
    display_name = "mxlua",
    language = "lua",
    metadata = { supported_encryption = { "curve" } },
  }, { indent = 2 }) .. "\n")
  return folder
end

return kernel
