-- mx.text: text to tokens, and back.
local Tokenizer = require "mx.text.tokenizer"

---@class mx.text
return { Tokenizer = Tokenizer, BPETokenizer = Tokenizer }
