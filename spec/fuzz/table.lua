-- A table with a column of each kind that an encoder treats differently.
local mx = require "mx"

return mx.io.Table {
  { "size", { 1.5, 0 / 0, 4 } },
  { "colour", { "red", "blue", "red" } },
  { "when", { "2023-01-31 10:00", "", "2024-06-01" }, "date" },
}
