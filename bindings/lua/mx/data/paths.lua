-- The paths that users give to data sets.
local paths = {}

---Puts the home folder in place of a leading "~".
---@param path string
---@return string
function paths.expand(path)
  return (path:gsub("^~/", function() return (os.getenv "HOME" or "~") .. "/" end))
end

---@param folder string
---@param name string If it is absolute, the folder is ignored.
---@return string
function paths.join(folder, name)
  if name:sub(1, 1) == "/" or folder == "" then return name end
  return folder .. (folder:sub(-1) == "/" and "" or "/") .. name
end

---@param folder string
---@param ... string
---@return string? path That of the first of the names that can be opened.
function paths.find(folder, ...)
  for _, name in ipairs { ... } do
    local path = paths.join(paths.expand(folder), name)
    local file <close> = io.open(path, "rb")
    if file then return path end
  end
end

return paths
