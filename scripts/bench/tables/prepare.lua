-- Writes the table that both sides read: prepare.lua WORKLOAD ROWS FOLDER. It has only what pandas reads unaided.
local workload, rows, folder = ...
local is_json = workload == "table_jsonl"
local NAMES = { "id", "age", "price", "score", "joined", "active", "city", "name" }
local CITIES = { "Leeds", "Cork", "Zurich", "Sao Paulo", "Krakow", "Malmo", "Washington, D.C.", "Porto" }
local GAP, FIRST_DAY, DAY = is_json and "null" or "", 18262, 86400

local function text(value) return (is_json or value:find ",") and '"' .. value .. '"' or value end

math.randomseed(1)
local file <close> = assert(io.open(folder .. (is_json and "/table.jsonl" or "/table.csv"), "w"))
if not is_json then assert(file:write(table.concat(NAMES, ","), "\n")) end
local form = is_json and '{"' .. table.concat(NAMES, '":%s,"') .. '":%s}\n' or ("%s"):rep(#NAMES, ",") .. "\n"
for id = 1, tonumber(rows) do
  assert(file:write(form:format(
    id,
    math.random() < 0.05 and GAP or math.random(18, 90),
    ("%.2f"):format(math.random() * 2000),
    ("%.17g"):format(math.random()),
    text(os.date("!%Y-%m-%d", (FIRST_DAY + math.random(2000)) * DAY)),
    math.random() < 0.5,
    text(CITIES[math.random(#CITIES)]),
    text(("user_%x"):format(math.random(1 << 40))))))
end
