-- The hub's settings, from the environment variables that huggingface_hub reads.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local tables = require "mx.internal.tables"

local IS_TRUE = tables.set "1 ON YES TRUE"

local settings = {}

---The first of some variables that is set and not empty.
local function variable(...)
  for _, name in ipairs { ... } do
    local value = os.getenv(name)
    if value and value ~= "" then return value end
  end
end

local function is_on(...) return IS_TRUE[(variable(...) or ""):upper()] or false end

local function path_in(...)
  local path, home = variable(...), variable "HOME"
  return path and home and path:find "^~%f[/\0]" and home .. path:sub(2) or path
end

local function below(folder, name) return folder and folder .. "/" .. name end

local function home()
  return path_in "HF_HOME" or below(path_in "XDG_CACHE_HOME" or below(variable "HOME", ".cache"), "huggingface")
end

local function seconds(name)
  local value = tonumber(variable(name) or 10)
  return value and value > 0 and value or errors.raise("expected seconds as %s, got '%s'", name, variable(name))
end

---@return string? folder Nothing where there is no environment, as in a sandbox.
function settings.cache() return path_in("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE") or below(home(), "hub") end

---@return boolean
function settings.is_offline() return is_on("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE") end

---@return boolean
function settings.hides_progress() return is_on "HF_HUB_DISABLE_PROGRESS_BARS" end

---@return string?
local function read_token()
  if is_on "HF_HUB_DISABLE_IMPLICIT_TOKEN" then return nil end
  local token, source = variable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"), "HF_TOKEN"
  if not token then
    source = path_in "HF_TOKEN_PATH" or below(home(), "token")
    token = source and core.file_kind(source) == "file" and core.read_utf8(source) or ""
  end
  if not token:find "%S" then return nil end
  return token:match "^%s*([!-~]+)%s*$" or errors.raise("expected one word as the token in %s", source)
end

---@class mx.hub.Network
---@field endpoint string With no slash at its end.
---@field token? string
---@field certificates? string A file of those to trust, in place of the system's.
---@field lookup_timeout number Seconds of silence, when asking about a file.
---@field download_timeout number Likewise, when getting one.

---@return mx.hub.Network
function settings.network()
  local endpoint = (variable "HF_ENDPOINT" or "https://huggingface.co"):gsub("/+$", "")
  if not endpoint:find "^https?://[^/]" then errors.raise "expected an http or https URL as HF_ENDPOINT" end
  return {
    endpoint = endpoint,
    token = read_token(),
    certificates = variable("SSL_CERT_FILE", "CURL_CA_BUNDLE"),
    lookup_timeout = seconds "HF_HUB_ETAG_TIMEOUT",
    download_timeout = seconds "HF_HUB_DOWNLOAD_TIMEOUT",
  }
end

return settings
