-- Asks a hub about files, and follows its redirects. The token goes to the hub's own scheme, host and port alone.
local Cache = require "mx.hub.cache"
local Object = require "mx.internal.class"
local core = require "mx.core"
local defer = require "mx.internal.defer"
local tables = require "mx.internal.tables"

local MOST_REDIRECTS, MOST_TRIES, FIRST_WAIT, LONGEST_WAIT = 10, 4, 0.5, 60
local IS_PASSING = tables.set { 408, 429, 500, 502, 503, 504 }

---@class mx.hub.Response
---@field status integer
---@field headers table<string, string> By their names in lower case.
---@field location? string Where a redirect leads.

---@class mx.hub.Failure
---@field reason string It quotes neither the server nor a URL, as either might hold a secret.
---@field may_pass? boolean Whether another try could succeed.
---@field status? integer That of the answer, if one came.
---@field wait? number The seconds to wait first, if the server says.
---@field made_progress? boolean Then the try does not count.

---@class mx.hub.Facts
---@field commit? string Nil only for a file that is absent, where the hub does not say for which commit.
---@field etag? string Names the contents. Nil for a file that is absent.
---@field size? integer

---@class mx.hub.Client: mx.Object
---@field host string For messages.
---@field network mx.hub.Network
---@field _origin string
---@field _http any
---@overload fun(network: mx.hub.Network): mx.hub.Client
local Client = Object:extend "Client"

function Client:init(network)
  self.network, self._origin = network, network.endpoint:match "^%a+://[^/]*" .. "/"
  self.host, self._http = self._origin:match "([^/@]*)/$", core.http_client()
end

local function escape(text, pattern)
  return (text:gsub(pattern, function(byte) return ("%%%02X"):format(byte:byte()) end))
end

---@param name string
---@param revision string
---@param file string
---@return string
function Client:url(name, revision, file)
  local place = escape(revision, "[^A-Za-z0-9._~-]") .. "/" .. escape(file, "[^A-Za-z0-9._~/-]")
  return ("%s/%s/resolve/%s"):format(self.network.endpoint, name, place)
end

---The last response, as interim ones may come before it.
local function parse(head)
  local response = { status = 0, headers = {} }
  for line in head:gmatch "[^\r\n]+" do
    local status, name, value = line:match "^HTTP/%S+ (%d%d%d)", line:match "^([^:]+):%s*(.*)"
    if status then
      response = { status = tonumber(status), headers = {} }
    elseif name then
      response.headers[name:lower()] = value:match "^.*%S" or ""
    end
  end
  return response
end

---@class mx.hub.Request
---@field timeout number
---@field headers? string[]
---@field on_body? fun(response: mx.hub.Response, bytes: string): mx.hub.Failure? Nil asks for the head alone.
---@field is_answer? fun(response: mx.hub.Response): any Sees each response, and may end the redirects there.

local function is_redirect(response) return response.status // 100 == 3 and response.headers.location ~= nil end

---@param request mx.hub.Request
local function exchange(self, url, request)
  local headers = tables.join({ "User-Agent: mxlua/" .. core.version, "Accept-Encoding: identity" }, request.headers)
  if self.network.token and url:sub(1, #self._origin) == self._origin then
    headers[#headers + 1] = "Authorization: Bearer " .. self.network.token
  end
  local _ <close> = defer(function() self._http:stop() end)
  self._http:start(url, headers, not request.on_body, self.network.certificates)
  local head, response, heard, ignored = "", nil, core.time(), 0
  while true do
    local lines, bytes, succeeded, detail = self._http:poll()
    head = head .. lines
    if bytes ~= "" or succeeded then response = response or parse(head) end
    if bytes ~= "" and response then
      ignored = ignored + (is_redirect(response) and #bytes or 0)
      local failure = not is_redirect(response) and request.on_body(response, bytes)
      if failure then return nil, failure end
      heard = core.time()
    end
    if succeeded then
      response.location = detail
      return response
    end
    if succeeded == false then return nil, { reason = detail, may_pass = true } end
    if #head > 1 << 18 or ignored > 1 << 18 then return nil, { reason = "its answer has no end" } end
    if core.time() - heard > request.timeout then
      return nil, { reason = ("nothing came for %g seconds"):format(request.timeout), may_pass = true }
    end
  end
end

---@param url string
---@param request mx.hub.Request
---@return mx.hub.Response?
---@return mx.hub.Failure?
function Client:request(url, request)
  for _ = 0, MOST_REDIRECTS do
    local response, failure = exchange(self, url, request)
    if not response or request.is_answer and request.is_answer(response) or not response.location then
      return response, failure
    end
    if not response.location:find(url:find "^https" and "^https://" or "^https?://") then
      return nil, { reason = "it redirects to a protocol that is less safe" }
    end
    url = response.location
  end
  return nil, { reason = ("it redirects more than %d times"):format(MOST_REDIRECTS) }
end

---@param response mx.hub.Response One that is no success.
---@return mx.hub.Failure
function Client:failure_of(response)
  local status, code = response.status, response.headers["x-error-code"]
  local advice = self.network.token and "the token is refused or does not open it" or "it needs a token in HF_TOKEN"
  local meaning = code == "RevisionNotFound" and "there is no such revision"
      or code == "GatedRepo" and "the model is gated: its terms must be accepted, and " .. advice
      or (status == 401 or status == 403 or code == "RepoNotFound") and "there is no such model, or " .. advice
  return {
    reason = meaning and ("%s (HTTP %d)"):format(meaning, status) or "HTTP " .. status,
    may_pass = IS_PASSING[status],
    status = status,
    wait = tonumber(response.headers["retry-after"] or ""),
  }
end

---@param url string
---@return mx.hub.Facts?
---@return mx.hub.Failure?
function Client:look_up(url)
  local commit, etag, size
  local function is_answer(response) -- For a large file, the hub itself has the facts and another host the bytes.
    commit, etag = commit or response.headers["x-repo-commit"], etag or response.headers["x-linked-etag"]
    size = size or response.headers["x-linked-size"]
    return commit and etag and size
  end
  local response, failure = self:request(url, { timeout = self.network.lookup_timeout, is_answer = is_answer })
  if not response then return nil, failure end
  local code = response.headers["x-error-code"]
  if response.status == 404 and (code or "EntryNotFound") == "EntryNotFound" then
    return { commit = code and Cache.is_commit(commit) and commit or nil }
  end
  if response.status ~= 200 and not response.location then return nil, self:failure_of(response) end
  etag = (etag or response.headers.etag or ""):gsub("^W/", ""):match '^"?(%w[%w_-]*)"?$'
  size = math.tointeger(tonumber((size or response.headers["content-length"] or ""):match "^%d+$" or ""))
  if not (Cache.is_commit(commit) and etag and #etag <= 128 and size) then
    return nil, { reason = "its answer lacks a hub's commit, ETag or size" }
  end
  return { commit = commit, etag = etag, size = size }
end

---Calls `attempt` until it succeeds, fails for good, or has failed too often.
---@generic T
---@param attempt fun(): T?, mx.hub.Failure?
---@return T?
---@return mx.hub.Failure?
function Client.retrying(attempt)
  local tries = 0
  while true do
    local result, failure = attempt()
    if not failure then return result end
    tries = failure.made_progress and 0 or tries + 1
    if not failure.may_pass or tries == MOST_TRIES then return nil, failure end
    local wait = failure.wait or tries == 0 and 0 or FIRST_WAIT * 2 ^ (tries - 1)
    local deadline = core.time() + math.min(wait, LONGEST_WAIT)
    while core.time() < deadline do core.pause() end
  end
end

return Client
