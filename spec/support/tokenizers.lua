-- The tiny tokenizers of spec/models/make_tokenizers.py, and what is compared with the tokenizers library.
local characters = require "mx.text.characters"
local mx = require "mx"

local tokenizers = {}

-- The texts, the base files, and by name each variant's base, edit and results.
function tokenizers.recorded() return mx.json.decode(mx.io.read_text "spec/fixtures/text/tokenizers.json.gz") end

-- A variant's tokenizer.json, as a table of its own.
function tokenizers.file(recorded, name)
  local variant = recorded.variants[name]
  local file, edit = table.unpack(mx.json.decode(mx.json.encode { recorded.bases[variant.base], variant.edit }))
  for key, value in pairs(edit) do file[key] = key == "model" and file.model or value end
  for key, value in pairs(edit.model or {}) do file.model[key] = value end
  return file
end

function tokenizers.stream(tokenizer, ids, options)
  local stream, pieces = tokenizer:stream(options), {}
  for i, id in ipairs(ids) do pieces[i] = stream:push(id) end
  return table.concat(pieces) .. stream:finish()
end

-- The library puts U+FFFD where `decode` leaves part of a character.
local function decode(tokenizer, ids, options)
  local text, rest = characters.mend(tokenizer:decode(ids, options))
  return rest == "" and text or text .. "\u{FFFD}"
end

-- As `results` in spec/models/tokenizer_cases.py.
function tokenizers.results(tokenizer, text, other)
  local function encode(options) -- The library always truncates and pads as the file says.
    options.truncation, options.padding = true, true
    return tokenizer:encode(text, options)
  end
  local list, ids, bare, pair, types = mx.json.list, encode {}, encode { special = false }, encode { pair = other }
  local decoded, plain = decode(tokenizer, ids), decode(tokenizer, ids, { special = false })
  return { list(ids), list(bare), list(pair), list(types), decoded, plain }
end

return tokenizers
