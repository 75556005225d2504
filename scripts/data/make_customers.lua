-- Makes up the two files of predict_from_table.lua: mxlua scripts/data/make_customers.lua scripts/data
-- No row is about a real person. They are untidy on purpose, in the ways that spreadsheets are.
local folder = assert(..., "expected the folder to write to")
math.randomseed(1)

local CITIES = { "Leeds", "Cork", "Zürich", "São Paulo", "Kraków", "Malmö" }
local PLANS, PRICES = { "Basic", "Plus", "Family" }, { 240, 660, 1180 }
local DAY, FIRST_DAY, DAYS = 86400, 18262, 1800

local function any(list) return list[math.random(#list)] end

local function or_gap(text, share) return math.random() < share and any { "", "N/A", "-" } or text end

local function money(amount) return ('"$%s"'):format(("%.2f"):format(amount):gsub("(%d)(%d%d%d%.)", "%1,%2")) end

-- Those who are new, call often, use little or are on the basic plan are likelier to leave.
local function make_up(number)
  local plan, day, calls, usage = math.random(3), math.random(DAYS), math.floor(7 * math.random() ^ 2), math.random(100)
  local renews = math.random() < 0.5
  local risk = 3 * day / DAYS + 0.8 * calls - 0.05 * usage + (plan == 1 and 1.5 or 0) - (renews and 1.5 or 0) - 1
  return {
    id = ("%05d"):format(number),
    joined = os.date("!%d/%m/%Y", (FIRST_DAY + day) * DAY),
    city = math.random() < 0.04 and "" or any(CITIES),
    plan = math.random() < 0.1 and PLANS[plan]:lower() or PLANS[plan],
    age = or_gap(math.random(18, 80), 0.08),
    yearly_bill = money(PRICES[plan] * (0.8 + 0.5 * math.random())),
    usage = or_gap(usage .. "%", 0.03),
    support_calls = calls,
    auto_renew = renews and "TRUE" or "FALSE",
    left = math.random() < 1 / (1 + math.exp(-1.5 * risk)) and "yes" or "no",
  }
end

local function save(name, header, first, last)
  local lines = { "Made-up customers from make_customers.lua", "", header }
  for number = first, last do
    local customer = make_up(number)
    lines[#lines + 1] = header:gsub("[%w_]+", function(column) return customer[column:lower()] end)
  end
  mx.io.save_text(folder .. "/" .. name, table.concat(lines, "\n") .. "\n")
end

save("customers.csv", "id,joined,city,plan,age,yearly_bill,usage,support_calls,auto_renew,left", 1, 800)
CITIES[#CITIES + 1] = "Porto"
save("new_customers.csv", "ID,Plan,City,Age,Joined,Usage,Yearly_Bill,Auto_Renew,Support_Calls", 801, 840)
