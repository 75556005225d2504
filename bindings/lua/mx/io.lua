-- mx.io: readers of data files, and what plain Lua lacks for others.
local core = require "mx.core"

---@class mx.io
local readers = {}

---Reads a file in the format of MNIST, plain or gzipped, with its values as they are stored.
---@param path string
---@return mx.NDArray
function readers.read_idx(path)
  return core.read_idx(path)
end

---Reads a table of numbers as spreadsheets save it, plain or gzipped.
---@param path string
---@param options mx.io.CsvOptions?
---@return mx.NDArray values Shape (rows, columns).
---@return string[]? names Of those columns, if the file has a header.
---@return table<string|integer, string[]>? levels For each of `categories`, the texts that 0, 1, ... stand for.
function readers.read_csv(path, options)
  local file = require "mx.io.csv" (path, options)
  local values, names = file:read(file.columns)
  return values, names, file.levels
end

---Reads named columns of numbers, dates and text from CSV, TSV or JSON Lines, plain or gzipped.
---@param path string
---@param options mx.io.TableOptions?
---@return mx.Table
function readers.read_table(path, options)
  return require "mx.io.table"._of(require "mx.io.table.read".file(path, options))
end

---Makes a table: `Table {{"name", {"Ada", "Bo"}}, {"age", {36, 5}}}`, or with its columns by name, which are sorted.
---@param columns table Each column is a list or a vector. A third item beside its name may give its type.
---@return mx.Table
function readers.Table(columns)
  return require "mx.io.table" (columns)
end

---Reads LibSVM's text format, plain or gzipped. Indices are taken to count from 0, and are never shifted.
---@param path string
---@param options mx.io.LibsvmOptions?
---@return mx.NDArray data A csr matrix with a row for each sample.
---@return mx.NDArray labels
---@return mx.NDArray? weights If any line starts with `label:weight`; 1 for the others.
---@return mx.NDArray? queries If any line has a `qid`; 0 for the others.
function readers.read_libsvm(path, options)
  return require "mx.io.libsvm" (path, options)
end

---A text file, plain or gzipped, as UTF-8 without a byte-order mark and with "\n" ending each line.
---@param path string
---@param options {encoding?: string}? That of a file without a byte-order mark; "UTF-8" by default.
---@return string
function readers.read_text(path, options)
  local text = require "mx.io.text"
  return text.read(path, require("mx.internal.arguments").read("read_text", { text.ENCODING }, options).encoding)
end

---Writes any bytes; to a .gz file, gzipped unless they are already. If that fails, the old file is left whole.
---@param path string
---@param text string
function readers.save_text(path, text)
  core.save_text(path, text)
end

---Replaces files that belong together: all of them, or if that fails none. The first should be the one without which
---the others cannot be loaded, as it is what a killed process leaves missing.
---@param files (mx.io.File|mx.MXRecordIO)[] `{path, text}`, `{path, arrays, settings}`, or RecordIO open for writing.
function readers.save_together(files)
  require "mx.io.together" (files)
end

---Raises the error that would keep a save to this path from starting, so that a long job can fail first.
---@param path string
function readers.check_writable(path)
  core.check_writable(path)
end

---@param a string
---@param b string
---@return boolean is_same Whether both paths lead to one file that exists.
function readers.same_file(a, b)
  return core.same_file(a, b)
end

---@param path string
---@return string[] names Of the files and folders in it, in order.
function readers.list_folder(path)
  return (core.list_folder(path))
end

---Makes a folder, and those above it, unless they exist.
---@param path string
function readers.make_folder(path)
  core.make_folder(path)
end

return readers
