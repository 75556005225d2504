-- A tokenizer as the files that transformers loads.
local files = require "mx.text.files"
local json = require "mx.json"
local tables = require "mx.internal.tables"

local function copy(source, into)
  for key, value in pairs(source) do into[key] = value end
  return into
end

---@param tokenizer mx.Tokenizer
local function tokenizer_json(tokenizer)
  local file, added = copy(tokenizer._file, { version = "1.0" }), tokenizer._added.by_id
  file.model, file.added_tokens = nil, json.list()
  for i, id in ipairs(tables.sorted_keys(added)) do file.added_tokens[i] = added[id] end
  local unclosed = json.encode(file, { indent = 2 }):sub(1, -3)
  return ('%s,\n"model": %s\n}\n'):format(unclosed, tokenizer._model:to_json(tokenizer._file.model))
end

---@param tokenizer mx.Tokenizer
local function config_json(tokenizer, special_tokens)
  local config = copy(tokenizer.config, special_tokens)
  if not config.tokenizer_class then
    config.tokenizer_class = "PreTrainedTokenizerFast"
    local has_types = tokenizer._model.type == "WordPiece"
    config.model_input_names = has_types and { "input_ids", "token_type_ids", "attention_mask" } or nil
  end
  config.added_tokens_decoder = {} -- With this, a special_tokens_map.json that lies in the folder is not read.
  for id, token in pairs(tokenizer._added.by_id) do
    local entry = copy(token, {})
    config.added_tokens_decoder[tostring(id)], entry.id = entry, nil
  end
  local for_tools = tokenizer._tool_template -- One template alone is only in chat_template.jinja.
  config.chat_template = for_tools and files.name_templates(tokenizer.chat_template, for_tools)
  return json.encode(config, { indent = 2, allow_nan = true }) .. "\n"
end

---@param tokenizer mx.Tokenizer
---@param special_tokens table<string, any> By keys such as "eos_token". It is used up.
---@return table<string, string> texts By the name of the file.
return function(tokenizer, special_tokens)
  return {
    ["tokenizer.json"] = tokenizer_json(tokenizer),
    ["tokenizer_config.json"] = config_json(tokenizer, special_tokens),
    ["chat_template.jinja"] = tokenizer.chat_template,
  }
end
