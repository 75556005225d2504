-- mxlua spec/support/mock_hub.lua FOLDER: a hub and its file host, on two ports of the loopback interface.
--
-- It prints the first port, and ends when FOLDER is gone. FOLDER/plan.json, read for each request, has the `commit`
-- that main names; `files` by commit and name, each with its `text`, its `etag` and whether it `is_large`; and
-- `faults`, by a request's number or method. Every request is appended to FOLDER/log, as a line of JSON.
local mx = require "mx"
local socket = require "socket"

local folder = ...
local hub, storage = assert(socket.bind("127.0.0.1", 0)), assert(socket.bind("127.0.0.1", 0))
local function port_of(server) return (select(2, server:getsockname())) end

local function read_request(connection)
  local method, path = (connection:receive() or ""):match "^(%u+) (%S+)"
  local request = { method = method, path = path }
  for line in function() return connection:receive() end do
    if line == "" then return request end
    local name, value = line:match "^(.-): (.*)"
    request[name:lower()] = value
  end
end

local function answer(plan, request)
  local revision, name = request.path:match "^/owner/model/resolve/([^/]+)/(.+)"
  if not revision then return { status = 401, headers = { ["X-Error-Code"] = "RepoNotFound" } } end
  local commit = revision == "main" and plan.commit or revision
  if not plan.files[commit] then return { status = 404, headers = { ["X-Error-Code"] = "RevisionNotFound" } } end
  local file, headers = plan.files[commit][require "socket.url".unescape(name)], { ["X-Repo-Commit"] = commit }
  if not file then
    headers["X-Error-Code"] = "EntryNotFound"
    return { status = 404, headers = headers }
  end
  if file.is_large and not request.is_storage then
    headers["X-Linked-Etag"], headers["X-Linked-Size"] = ('"%s"'):format(file.etag), #file.text
    headers.Location = ("http://127.0.0.1:%d%s"):format(port_of(storage), request.path)
    return { status = 302, headers = headers, body = "Found." }
  end
  local from = tonumber((request.range or ""):match "^bytes=(%d+)%-$" or "")
  headers.ETag = ('"%s"'):format(file.is_large and "the-storage's-own" or file.etag)
  headers["Content-Range"] = from and ("bytes %d-%d/%d"):format(from, #file.text - 1, #file.text)
  return { status = from and 206 or 200, headers = headers, body = file.text:sub((from or 0) + 1) }
end

-- A fault may have a `status`, a `body` and `headers` of its own; `ignore_range`; `cut` the body; and then `stall`.
local function send(connection, plan, request, fault)
  if fault.ignore_range then request.range = nil end
  local response = answer(plan, request)
  local body = fault.body or response.body or ""
  local lines = { ("HTTP/1.1 %d Status"):format(fault.status or response.status), "Connection: close" }
  response.headers["Content-Length"] = #body
  for name, value in pairs(fault.headers or {}) do response.headers[name] = value end
  for name, value in pairs(response.headers) do lines[#lines + 1] = value and ("%s: %s"):format(name, value) or nil end
  connection:send(table.concat(lines, "\r\n") .. "\r\n\r\n")
  if request.method == "GET" then connection:send(body:sub(1, fault.cut)) end
end

print(port_of(hub))
io.stdout:close()
local stalled = {}
while os.rename(folder, folder) do
  for _, server in ipairs(socket.select({ hub, storage }, nil, 0.02)) do
    local connection = assert(server:accept())
    local request, fault = read_request(connection), {}
    if request then
      request.is_storage = server == storage
      local log <close> = assert(io.open(folder .. "/log", "a+"))
      local plan = mx.json.decode(mx.io.read_text(folder .. "/plan.json"))
      local count = select(2, log:read "a":gsub("\n", ""))
      assert(log:write(mx.json.encode(request), "\n"):flush())
      fault = plan.faults[tostring(count + 1)] or plan.faults[request.method] or {}
      send(connection, plan, request, fault)
    end
    if fault.stall then stalled[#stalled + 1] = connection else connection:close() end
  end
end
for _, connection in ipairs(stalled) do connection:close() end
