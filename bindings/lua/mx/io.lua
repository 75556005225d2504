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
  return require "mx.io.csv" (path, options)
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

---A text file, plain or gzipped, without a byte-order mark and with "\n" ending each line.
---@param path string
---@return string
function readers.read_text(path)
  return require("mx.io.text").read(path)
end

---Writes any bytes. If that fails, the old file is left whole.
---@param path string
---@param text string
function readers.save_text(path, text)
  core.save_text(path, text)
end

---@param path string
---@return string[] names Of the files and folders in it, in order.
function readers.list_folder(path)
  return (core.list_folder(path))
end

return readers
