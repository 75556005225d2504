-- Where a model's files are: in a folder, or on huggingface.co, from which curl brings them into a cache.
local hub = {}

---@param word string
---@return string
local function quote(word) return "'" .. word:gsub("'", [['\'']]) .. "'" end

---@param path string
---@return boolean
local function exists(path)
  local file <close> = io.open(path)
  return file ~= nil
end

---@param name string
---@return boolean
function hub.is_folder(name) return exists(name .. "/.") end

---@param path string
function hub.make_folder(path) assert(os.execute("mkdir -p -- " .. quote(path)), "cannot make the folder " .. path) end

---The path of one of a model's files. A download takes its place only when it is complete.
---@param model string A folder, or a name such as "openai-community/gpt2".
---@param file string
---@return string path
function hub.path(model, file)
  if hub.is_folder(model) then return model .. "/" .. file end
  if not model:find "^%w[%w._-]*/%w[%w._-]*$" then
    error(("'%s' is neither a folder nor a name such as openai-community/gpt2"):format(model), 0)
  end
  local cache = os.getenv "XDG_CACHE_HOME" or ""
  if cache == "" then cache = assert(os.getenv "HOME", "set HOME or XDG_CACHE_HOME") .. "/.cache" end
  local path = ("%s/mxlua/models/%s/%s"):format(cache, model, file)
  if exists(path) then return path end

  local endpoint = (os.getenv "HF_ENDPOINT" or "https://huggingface.co"):gsub("/$", "")
  local url = ("%s/%s/resolve/main/%s"):format(endpoint, model, file)
  io.stderr:write("downloading ", url, "\n")
  local command = [[path=%s; part=$path.$$.part; trap 'rm -f "$part"' EXIT; trap exit INT TERM
    [ -t 2 ] && display=--progress-bar || display=--silent
    curl "$display" --show-error --fail --location --create-dirs --output "$part" --url %s &&
      sync "$part" && mv "$part" "$path"]]
  if not os.execute(command:format(quote(path), quote(url))) then
    error(("there is no folder '%s', and curl could not get %s"):format(model, url), 0)
  end
  return path
end

return hub
