-- Data sets with a file for each image: found in folders, or named in a list.
local ImageDataset = require("mx.data.images").ImageDataset
local Strings = require "mx.data.strings"
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local edits = require "mx.image.edits"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local numbers = require "mx.data.numbers"
local paths = require "mx.data.paths"
local tables = require "mx.internal.tables"
local text = require "mx.io.text"

---@class mx.ImageFiles: mx.ImageDataset
---@field root string
---@field flag integer
---@field items table For each image of the whole set, `{path, label}`, with its `id` and its `name` within the root.
---@field _names mx.Strings Relative to the root.
local ImageFiles = ImageDataset:extend "ImageFiles"

local FLAG = { "flag", edits.flag, 1 }

function ImageFiles:_path(row) return paths.join(self.root, self._names:get(row)) end

function ImageFiles:_describe(row) return ("'%s'"):format(self:_path(row)) end

function ImageFiles:_keep(names)
  self._names, self._count = Strings(names), #names
  self.items = setmetatable({}, {
    __len = function() return self._count end,
    __index = function(_, row)
      if not (arguments.count.accepts(row) and row <= self._count) then return nil end
      local id = self._ids and self._ids:item(row) or row - 1
      return { self:_path(row), self:_label(row), name = self._names:get(row), id = id }
    end,
  })
end

function ImageFiles:_open(workers)
  local queue = core.image_queue(nil, self.flag, true, self._chain.edits, workers)
  return {
    push = function(row, seed) queue:push(self:_path(row), seed) end,
    pop = function(row)
      local image, message = queue:pop()
      return image, image and self:_label(row) or message
    end,
    close = function() queue:close() end,
  }
end

---A folder for each class, with its images at any depth. Classes are numbered from 0 in the order of their names.
---@class mx.ImageFolderDataset: mx.ImageFiles
---@field synsets string[] The names of the classes: label 0 is `synsets[1]`.
---@overload fun(root: string, options?: {flag?: integer, transform?: any, synsets?: string[]}): mx.ImageFolderDataset
local ImageFolderDataset = ImageFiles:extend "ImageFolderDataset"

local IS_READABLE = { jpg = true, jpeg = true, jpe = true, jfif = true, png = true }
for extension in ("avif bmp gif heic pgm ppm tif tiff webp"):gmatch "%S+" do IS_READABLE[extension] = false end
local IS_CLUTTER = { __MACOSX = true, ["@eaDir"] = true } -- Thumbnails and metadata under the names of images.

-- As core.list_folder, without what is hidden.
local function list_visible(path)
  local entries, is_folder, identity = core.list_folder(path)
  local visible = {}
  for _, entry in ipairs(entries) do
    if not (entry:find "^%." or IS_CLUTTER[entry]) then visible[#visible + 1] = entry end
  end
  return visible, is_folder, identity
end

-- Adds the images under a class's folder to `names`, and those in other formats to `others`.
local function gather(root, class, seen, names, others)
  local folders = { class }
  for _, folder in ipairs(folders) do
    local entries, is_folder, identity = list_visible(paths.join(root, folder))
    for _, entry in ipairs(seen[identity] and {} or entries) do
      local is_readable = IS_READABLE[entry:lower():match "%.(%w+)$" or ""]
      if is_folder[entry] then
        folders[#folders + 1] = folder .. "/" .. entry
      elseif is_readable ~= nil then
        table.insert(is_readable and names or others, folder .. "/" .. entry)
      end
    end
    seen[identity] = true -- Links may form a loop.
  end
end

function ImageFolderDataset:init(...)
  local SYNSETS = { "synsets", arguments.list_of(arguments.string), false }
  local given = self:_configure({ { "root", arguments.string }, FLAG, SYNSETS }, ...)
  self.root, self.flag = paths.expand(given.root), given.flag
  local entries, is_folder, identity = list_visible(self.root)
  local classes, label_of, names, labels, others = {}, {}, {}, {}, {}
  for _, entry in ipairs(entries) do
    if is_folder[entry] then classes[#classes + 1] = entry end
  end
  self.synsets = given.synsets or classes
  self._coding = { levels = { { what = "the classes", texts = self.synsets, advice = "synsets = first.synsets" } } }
  for i, class in ipairs(self.synsets) do label_of[class] = i - 1 end
  for _, class in ipairs(classes) do
    gather(self.root, class, { [identity] = true }, names, others)
    for row = #labels + 1, #names do
      labels[row] = label_of[class] or errors.raise("%s: '%s' is of no class in `synsets`", self.__name, names[row])
    end
  end
  if #others > 0 then
    local note = "%s: leaving out %d images that are neither JPEG nor PNG, such as '%s'\n"
    io.stderr:write(note:format(self.__name, #others, paths.join(self.root, others[1])))
  end
  if #names == 0 then
    errors.raise("%s: expected '%s' to hold a folder of JPEG or PNG images for each class, but found %s", self.__name,
      self.root, #classes == 0 and "no folders" or "no such images")
  end
  self._labels = nd.array(labels, { dtype = "int32" })
  self:_keep(names)
end

function ImageFolderDataset:_label(row) return self._labels:item(row) end

---Images named by MXNet's .lst file, or by a list of `{label, path}`. Both kinds of path are relative to the root.
---A label is a number, or a list of them.
---@class mx.ImageListDataset: mx.ImageFiles
---@overload fun(root: string, imglist: string|table[], options?: table): mx.ImageListDataset
local ImageListDataset = ImageFiles:extend "ImageListDataset"

-- Fields are separated by tabs. Without any, blanks do, and the path is what follows the numbers.
local function split(line)
  local fields = {}
  if line:find "\t" then
    for field in line:gmatch "[^\t]*" do fields[#fields + 1] = text.trim(field):match '^"(.*)"$' or text.trim(field) end
    return fields
  end
  local position = 1
  for word, after in line:gmatch "(%S+) +()" do
    if not tonumber(word) then break end
    fields[#fields + 1], position = word, after
  end
  fields[#fields + 1] = line:sub(position)
  return fields
end

local function read_list(path, encoding, add)
  for number, line in text.lines(path, encoding) do
    if line:find "%S" then
      local fields = split(text.trim(line))
      if #fields < 3 then text.refuse(path, number, "an index, labels and a path, with tabs between", line) end
      local name, labels = table.remove(fields), {}
      local id = math.tointeger(tonumber(fields[1]) or 0.5) or text.refuse(path, number, "an integer index", fields[1])
      for i = 2, #fields do
        labels[i - 1] = tonumber(fields[i]) or text.refuse(path, number, "a label such as 1 or 0.5", fields[i])
      end
      add(id, labels, (name:gsub("\\", "/")))
    end
  end
end

local label_kind = arguments.either(arguments.number, arguments.list_of(arguments.number))
local ENTRY = arguments.kind("{label, path}", function(x)
  return type(x) == "table" and label_kind.accepts(x[1]) and type(x[2]) == "string"
end)
local ROOT, DTYPE = { "root", arguments.string, "." }, { "dtype", arguments.string, false }
local IMGLIST = { "imglist", arguments.either(arguments.string, arguments.list_of(ENTRY)) }

function ImageListDataset:init(...)
  local given = self:_configure({ ROOT, IMGLIST, FLAG, after = { DTYPE, text.ENCODING } }, ...)
  self.root, self.flag = paths.expand(given.root), given.flag
  local ids, values, starts, names = {}, {}, { 0 }, {}
  local function add(id, labels, name)
    table.move(labels, 1, #labels, #values + 1, values)
    ids[#ids + 1], starts[#starts + 1], names[#names + 1] = id, #values, name
  end
  if type(given.imglist) == "string" then
    read_list(paths.join(self.root, paths.expand(given.imglist)), given.encoding, add)
  else
    for i, entry in ipairs(given.imglist) do
      add(i - 1, tables.as_list(entry[1]), entry[2])
    end
  end
  if #names == 0 then errors.raise("%s: the list %s names no image", self.__name, errors.show(given.imglist)) end
  self._ids, self._starts = nd.array(ids, { dtype = "int64" }), nd.array(starts, { dtype = "int64" })
  self._labels = numbers.array(self.__name, values, given.dtype)
  self._label_dtype = self._labels.dtype
  self:_keep(names)
end

function ImageListDataset:_label(row)
  local start, stop = self._starts:item(row), self._starts:item(row + 1)
  return stop - start == 1 and self._labels:item(stop) or core.view(self._labels, start, { stop - start }):totable()
end

return { ImageFolderDataset = ImageFolderDataset, ImageListDataset = ImageListDataset, list_visible = list_visible }
