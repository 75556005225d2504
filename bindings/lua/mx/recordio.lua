-- mx.recordio: MXNet's files of records, their index, and the records that hold a labelled image.
local Object = require "mx.internal.class"
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local image = require "mx.image"
local index = require "mx.io.record_index"
local options = require "mx.internal.options"
local save_together = require "mx.io.together"
local tables = require "mx.internal.tables"

---@class mx.recordio
local recordio = {}

---Reads or writes records in order. What is written replaces the old file at `close`, and at no other time.
---@class mx.MXRecordIO: mx.Object
---@field uri string
---@field flag "r"|"w"
---@field idx_path? string
---@field _file any
---@field _index any The writer of the index.
---@field _old_index? string Its text, if there was one beside a file that is being written without.
---@field _offset integer
---@field _count integer Of the records written.
---@field _latest integer The offset of the last of those.
---@overload fun(uri: string, flag: "r"|"w"): mx.MXRecordIO
local MXRecordIO = Object:extend "MXRecordIO"
recordio.MXRecordIO = MXRecordIO

local EXTENSIONS, INDEX_EXTENSIONS = ".rec .pb", ".idx .txt .tsv" -- SageMaker names its records .pb.
local SIGNATURE = { { "uri", arguments.string }, { "flag", arguments.one_of("r", "w") } }

function MXRecordIO:init(...)
  arguments.assign(self, SIGNATURE, ...)
  self:open()
end

---@param uri string
---@return string? text Of the index beside these records, if both exist.
local function read_index_beside(uri)
  local path = index.beside(uri)
  local records <close> = path ~= uri and io.open(uri, "rb")
  local file <close> = records and io.open(path, "rb")
  local text = file and file:read "a"
  return text and text:find "^[^\0\n]*%d%s*\n" and text or nil
end

---Opens the file again, at its start. What was written since it was last opened is dropped.
function MXRecordIO:open()
  self:discard()
  self._offset, self._count, self._latest = 0, 0, 0
  if self.flag == "r" then
    self._file = core.read_records(self.uri)
  elseif self.idx_path then
    core.check_writable(self.idx_path, INDEX_EXTENSIONS)
    self._file, self._index = core.writer(self.uri, EXTENSIONS), core.writer(self.idx_path)
  else
    self._file, self._old_index = core.writer(self.uri, EXTENSIONS), read_index_beside(self.uri)
  end
end

MXRecordIO.reset = MXRecordIO.open

local function file_for(self, method, flag)
  if not self._file then errors.raise("%s: '%s' is closed", method, self.uri) end
  if self.flag ~= flag then errors.raise("%s: '%s' was opened with '%s'", method, self.uri, self.flag) end
  return self._file
end

---Whether the old records' index would be left to misread the new ones. A program may be rewriting it by hand.
---@param self mx.MXRecordIO
---@return boolean
local function has_stale_index(self)
  local text = self._old_index
  if not text or text ~= read_index_beside(self.uri) then return false end
  return select(2, text:gsub("\n", "")) ~= self._count or not text:find(("%%s%d%%s*\n"):format(self._latest))
end

---Closes the file, and leaves its commit to the caller.
---@param writers any[] Gains those of the records and the index.
function MXRecordIO:_hand_over(writers)
  table.insert(writers, file_for(self, "save_together", "w"))
  writers[#writers + 1] = self._index
  self._file, self._index = nil, nil
  if has_stale_index(self) then
    table.insert(writers, core.writer(index.beside(self.uri)))
    writers[#writers]:remove()
  end
end

---Closes the file. If it was written, it and its index replace the old ones together.
function MXRecordIO:close()
  if self._file and self.flag == "w" then save_together { self } end
  self:discard()
end

---Closes the file, and leaves the old one as it was.
function MXRecordIO:discard()
  if self._file then self._file:close() end
  if self._index then self._index:close() end
  self._file, self._index = nil, nil
end

function MXRecordIO:__close(failure)
  if failure == nil and core.scope_has_ended() then return self:close() end
  if failure == nil and self._file and self.flag == "w" then self._file:abandon() end
  self:discard()
end

---@param record string
function MXRecordIO:write(record)
  if type(record) ~= "string" then errors.raise("write: expected a string, got %s", errors.show(record)) end
  local offset = file_for(self, "write", "w"):write_record(record)
  self._offset, self._count, self._latest = offset, self._count + 1, self._offset
end

---@return string? record Nil at the end.
function MXRecordIO:read()
  local file, record = file_for(self, "read", "r"), nil
  if self._offset ~= file:size() then self._offset, record = file:read(self._offset) end
  return record
end

---@return integer offset Of the next record, in bytes.
function MXRecordIO:tell() return self._offset end

---Reads or writes records by key.
---@class mx.MXIndexedRecordIO: mx.MXRecordIO
---@field idx_path string
---@field key_type "int"|"str"
---@field keys (integer|string)[] In the order of the index.
---@field idx table<integer|string, integer> The offset of each key's record.
---@field _is_ambiguous table<integer|string, true>
---@overload fun(idx_path: string, uri: string, flag: "r"|"w", key_type?: "int"|"str"): mx.MXIndexedRecordIO
local MXIndexedRecordIO = MXRecordIO:extend "MXIndexedRecordIO"
recordio.MXIndexedRecordIO = MXIndexedRecordIO

local KEY_TYPE = { "key_type", arguments.one_of("int", "str"), "int" }

function MXIndexedRecordIO:init(...)
  arguments.assign(self, tables.join({ { "idx_path", arguments.string } }, SIGNATURE, { KEY_TYPE }), ...)
  self:open()
end

function MXIndexedRecordIO:open()
  MXRecordIO.open(self)
  self.keys, self.idx, self._is_ambiguous = {}, {}, {}
  if self.flag == "w" then return end
  for key, offset in index.entries(self.idx_path, self.key_type == "int") do
    if (self.idx[key] or offset) ~= offset then self._is_ambiguous[key] = true end
    self.keys[#self.keys + 1], self.idx[key] = key, offset
  end
end

MXIndexedRecordIO.reset = MXIndexedRecordIO.open

---Makes the record with this key the next to be read.
---@param key integer|string
function MXIndexedRecordIO:seek(key)
  file_for(self, "seek", "r")
  if self._is_ambiguous[key] then errors.raise("'%s' gives the key %s to several records", self.idx_path, key) end
  self._offset = self.idx[key] or errors.raise("there is no key %s in '%s'", errors.show(key), self.idx_path)
end

---@param key integer|string
---@return string
function MXIndexedRecordIO:read_idx(key)
  self:seek(key)
  local offset, record = self._file:read(self._offset)
  self._offset = offset
  return record
end

local KEYS = {
  int = arguments.integer,
  str = arguments.kind("a string without spaces", function(x) return type(x) == "string" and x:find "^[^%s%c]+$" end),
}

---@param key integer|string
---@param record string
function MXIndexedRecordIO:write_idx(key, record)
  arguments.read("write_idx", { { "key", KEYS[self.key_type] } }, key)
  key = self.key_type == "int" and math.tointeger(key) or key
  if self.idx[key] then errors.raise("write_idx: '%s' already has the key %s", self.idx_path, errors.show(key)) end
  local offset = self._offset
  local line = ("%s\t%d\n"):format(key, offset)
  self:write(record)
  self._index:write(line)
  self.keys[#self.keys + 1], self.idx[key] = key, offset
end

---@class mx.IRHeader
---@field flag? integer The number of labels, if they are a list.
---@field label? number|number[]|mx.NDArray
---@field id? integer
---@field id2? integer

local HEADER, HEADER_BYTES = "<I4fi8i8", 24
local labels = arguments.kind("a number, a list or an array", function(x)
  return type(x) == "number" or core.is_array(x) or arguments.list_of(arguments.number).accepts(x)
end)
local FIELDS = {
  { "flag", arguments.size, 0 },
  { "label", labels, 0 },
  { "id", arguments.integer, 0 },
  { "id2", arguments.integer, 0 },
}

---`IRHeader(flag, label, id, id2)`. A plain table with any of those fields serves as well.
---@param ... any
---@return mx.IRHeader
function recordio.IRHeader(...) return (arguments.read("IRHeader", FIELDS, ...)) end

---The format holds labels as float32. A fraction may be rounded, but a whole number may be an id.
---@param label number
---@return number label
local function checked_label(label)
  local stored = ("<f"):unpack(("<f"):pack(label))
  if stored == label or label % 1 ~= 0 then return label end
  return errors.raise("pack: a label is stored as float32, which cannot hold %s; the header's id and id2 can", label)
end

---A record of a header and any bytes.
---@param header mx.IRHeader
---@param bytes string
---@return string
function recordio.pack(header, bytes)
  if type(header) ~= "table" or type(bytes) ~= "string" then
    errors.raise("pack: expected a header and a string, got %s and %s", errors.show(header), errors.show(bytes))
  end
  local fields = header[1] and arguments.read("pack", FIELDS, table.unpack(header)) or recordio.IRHeader(header)
  local label = fields.label
  if type(label) == "number" then return HEADER:pack(0, checked_label(label), fields.id, fields.id2) .. bytes end
  local packed = {}
  for i, value in ipairs(core.is_array(label) and label:reshape { -1 }:totable() or label) do
    packed[i] = ("<f"):pack(checked_label(value))
  end
  return HEADER:pack(#packed, 0, fields.id, fields.id2) .. table.concat(packed) .. bytes
end

---@param record string
---@return mx.IRHeader header
---@return string bytes
function recordio.unpack(record)
  if type(record) ~= "string" then errors.raise("unpack: expected a string, got %s", errors.show(record)) end
  local size = HEADER_BYTES + (#record >= 4 and 4 * ("<I4"):unpack(record) or 0)
  if #record < size then errors.raise("unpack: expected a header of %d bytes, but the record has %d", size, #record) end
  local header = {}
  header.flag, header.label, header.id, header.id2 = HEADER:unpack(record)
  if header.flag > 0 then header.label = {} end
  for i = 1, header.flag do header.label[i] = ("<f"):unpack(record, HEADER_BYTES + 4 * i - 3) end
  return header, record:sub(size + 1)
end

local ENCODING = { { "quality", arguments.any, 95 }, { "img_fmt", arguments.string, ".jpg" } }

---A record of a header and a uint8 RGB image: `pack_img(header, img, quality, img_fmt)`.
---@param header mx.IRHeader
---@param img mx.NDArray
---@param ... integer|string|{quality?: integer, img_fmt?: string}
---@return string
function recordio.pack_img(header, img, ...)
  return recordio.pack(header, image.imencode(img, (arguments.read("pack_img", ENCODING, ...))))
end

---@param record string
---@param iscolor? integer|{iscolor: integer} As the `flag` of `imread`, but -1 by default.
---@return mx.IRHeader header
---@return mx.NDArray image In RGB order.
function recordio.unpack_img(record, iscolor)
  if type(iscolor) == "table" then iscolor = options.check("unpack_img", iscolor, { "iscolor" }).iscolor end
  local header, bytes = recordio.unpack(record)
  return header, image.imdecode(bytes, iscolor or -1)
end

return recordio
