std = "lua54"
max_line_length = 120
exclude_files = { "spec/fixtures/released" }
self = false -- A method need not use its object.

files["spec"] = { std = "+busted" }
files["bindings/luajit"] = { std = "luajit" }
files["scripts"] = { read_globals = { "mx" } }
