-- Makes .mxlua files by the layout in docs/files.md.
local mxlua_file = {}

local CRC_OF_BYTE = {}
for byte = 0, 255 do
  local crc = byte
  for _ = 1, 8 do crc = crc >> 1 ~ (crc & 1) * 0xEDB88320 end
  CRC_OF_BYTE[byte] = crc
end

local function crc32(bytes)
  local crc = 0xFFFFFFFF
  for i = 1, #bytes do crc = crc >> 8 ~ CRC_OF_BYTE[(crc ~ bytes:byte(i)) & 0xFF] end
  return crc ~ 0xFFFFFFFF
end

mxlua_file.HEADER_BYTES = 24

-- Puts a header that is true before the sections.
function mxlua_file.seal(sections)
  return ("<c8 I4 I4 I8"):pack("\x89MXLUA\r\n", 1, crc32(sections), mxlua_file.HEADER_BYTES + #sections) .. sections
end

-- The text of a file's graph.
function mxlua_file.graph(bytes) return (("<s8"):unpack(bytes, mxlua_file.HEADER_BYTES + 1)) end

return mxlua_file
