-- The flags with which a tool opens a model of mx.models, whose name is its first operand.
local mx = require "mx"

local published = {}

local FLAGS = {
  { "adapter", "", "a folder with a LoRA adapter", value = "FOLDER" },
  { "dtype", "float32", "or bfloat16, float16, or auto for that of the files" },
  { "quantize", "", "q8_0 or q4_0" },
  { "gpu", false, "run on the first GPU" },
}

---@param text string The value of a flag that is empty by default.
---@return string? text Nil if it was not given.
function published.given(text) return text ~= "" and text or nil end

---`mx.flags.parse`, with these flags after the tool's own.
---@param description string
---@param declared mx.Flags
---@return table flags
function published.parse(description, declared)
  return mx.flags.parse(description, table.move(FLAGS, 1, #FLAGS, #declared + 1, declared))
end

---@param flags table
---@return mx.Model
function published.load(flags)
  local model = mx.models.load(flags[1], {
    dtype = flags.dtype,
    quantize = published.given(flags.quantize),
    ctx = flags.gpu and mx.gpu(0) or nil,
  })
  if published.given(flags.adapter) then model:load_adapter(flags.adapter) end
  return model
end

return published
