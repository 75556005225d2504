-- Our side: FILE TEXT [PROMPT_TOKENS NEW_TOKENS]. It prints the token that follows the start of the text, and then, if
-- it is given the counts, follows protocol.py. One result is enough to compare, as the work is the same every time.
local path, text, prompt_tokens, new_tokens = ...
local CHECKED_TOKENS = 16

local model = mx.models.load(path, { dtype = "auto" })
local prompt = model.tokenizer:encode(text)

local function generate(length, count)
  local opening = table.move(prompt, 1, length, 1, {})
  local _, ids = model:generate(opening, { max_tokens = count, temperature = 0, stop = {} })
  return ids[count]
end

io.stdout:setvbuf "line"
print(generate(CHECKED_TOKENS, 1))
if not prompt_tokens then return end
assert(#prompt >= tonumber(prompt_tokens))
for runs in io.lines() do
  local start = mx.time()
  for _ = 1, tonumber(runs) do generate(tonumber(prompt_tokens), tonumber(new_tokens)) end
  print(mx.time() - start)
end
