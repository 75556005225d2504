-- Packs a folder of images, or those of a .lst file, into RecordIO.
local mx = require "mx"
local words = require "vm.tools.support.words"

local flags = mx.flags.parse([[
Packs images into PREFIX.rec and PREFIX.idx. SOURCE is a folder with a folder of images for each class, or a .lst file.
For a folder, PREFIX.lst and PREFIX.synsets also say which file and which class each number stands for. Files are
stored as they are, unless a flag asks for a change.]], {
  operands = "SOURCE PREFIX",
  { "root", "", "the folder that a list's paths start from, if not the list's own" },
  { "resize", 0, "bring the shorter side to this length; 0 keeps the size", min = 0 },
  { "center_crop", false, "cut out the square in the middle" },
  { "encoding", "", "encode again, as .jpg or .png; changed images become .jpg by default" },
  { "quality", 95, "of JPEG, up to 100", min = 1 },
  { "grey", false, "store one channel" },
  { "shuffle", false, "store the images in a random order" },
  { "seed", 0, "for that order" },
  { "skip_bad_images", false, "name each image that cannot be read, and go on without it" },
})
local source, prefix = flags[1], flags[2]:gsub("%.rec$", "")

if not ({ [""] = true, jpg = true, jpeg = true, png = true })[flags.encoding:lower():match "[^.]*$"] then
  words.refuse("--encoding expects .jpg or .png, got '%s'", flags.encoding)
end
if flags.quality > 100 then words.refuse("--quality expects at most 100, got %d", flags.quality) end

local function open_source()
  local as_folder <close> = io.open(source .. "/.")
  if as_folder then return mx.data.ImageFolderDataset(source) end
  local folder, name = source:match "^(.*/)(.*)$"
  return mx.data.ImageListDataset(folder or ".", name or source)
end

local images = open_source()
local is_changed = flags.resize > 0 or flags.center_crop or flags.grey or flags.encoding ~= ""

---PNG keeps 16 bits, unless colours are to be made grey.
---@param path string
---@return mx.NDArray
local function read_for_change(path)
  local stored = flags.encoding:lower():find "png$" and mx.image.imread(path, -1)
  if stored and stored.dtype == "int32" and (stored.shape[3] == 1 or not flags.grey) then return stored end
  return mx.image.imread(path, flags.grey and 0 or 1)
end

---Even an image that is stored as it is gets decoded, so that a bad one is found now and not while training.
---@param path string
---@return string
local function contents(path)
  if not is_changed then
    mx.image.imread(path, -1)
    local file <close> = assert(io.open(path, "rb"))
    return assert(file:read "a")
  end
  local image = read_for_change(path)
  if flags.resize > 0 then image = mx.image.resize_short(image, flags.resize, "bilinear") end
  if flags.center_crop then image = mx.image.center_crop(image, math.min(image.shape[1], image.shape[2])) end
  return mx.image.imencode(image, flags.encoding ~= "" and flags.encoding or ".jpg", flags.quality)
end

mx.random.seed(flags.seed)
local order = (flags.shuffle and mx.data.RandomSampler or mx.data.SequentialSampler)(#images):order()
local listed, packed = {}, 0
local records <close> = mx.recordio.MXIndexedRecordIO(prefix .. ".idx", prefix .. ".rec", "w")
for _, extension in ipairs(images.synsets and { ".lst", ".synsets" } or {}) do
  mx.io.check_writable(prefix .. extension)
end
do
  local bar <close> = mx.progress.Bar(#images, "packing", "images")
  for i = 1, #order do
    local item = images.items[order:item(i) + 1]
    local path = flags.root ~= "" and not item.name:find "^/" and flags.root .. "/" .. item.name or item[1]
    local is_read, bytes = pcall(contents, path)
    if is_read then
      records:write_idx(item.id, mx.recordio.pack({ label = item[2], id = item.id }, bytes))
      packed = packed + 1
      if images.synsets then listed[packed] = ("%d\t%d\t%s\n"):format(item.id, item[2], item.name) end
    elseif flags.skip_bad_images and bytes:find "cannot load" then
      io.stderr:write(("skipping an image: %s\n"):format(bytes:match "cannot load.*"))
    else
      error(bytes .. (bytes:find "cannot load" and " (--skip-bad-images leaves such images out)" or ""), 0)
    end
    bar:advance()
  end
end
if packed == 0 then error(("found no image to pack in '%s'"):format(source), 0) end
local files = { records }
if images.synsets then
  files[2] = { prefix .. ".lst", table.concat(listed) }
  files[3] = { prefix .. ".synsets", table.concat(images.synsets, "\n") .. "\n" }
end
mx.io.save_together(files)
print(("packed %d of %d images into %s.rec"):format(packed, #images, prefix))
