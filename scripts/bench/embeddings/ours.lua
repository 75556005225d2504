-- Our side of the embeddings.
local serve = require "bench.protocol"
local _, _, folder = ...

local model = mx.models.load "sentence-transformers/all-MiniLM-L6-v2"
local texts = mx.json.decode(mx.io.read_text(folder .. "/texts.json"))
serve(function() return model:embed(texts) end)
