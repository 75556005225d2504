-- Runs notebooks for Jupyter.
local mx = require "mx"
local words = require "vm.tools.support.words"

local flags = mx.flags.parse("The Jupyter kernel. Register it once with --install, and Jupyter starts it.", {
  { "install", false, "register the kernel 'mxlua' in your Jupyter data folder" },
  { "prefix", "", "with --install, register it under this prefix, such as a virtual environment", value = "DIR" },
  { "connection_file", "", "serve on the sockets that this file from Jupyter names", value = "FILE" },
})

if flags.install == (flags.connection_file ~= "") then words.refuse "expected either --install or --connection-file" end
local call_kernel = require "vm.tools.support.kernel"
if not flags.install then return call_kernel("serve", flags.connection_file) end
print("registered the kernel in " .. call_kernel("install", flags.prefix ~= "" and flags.prefix or nil))
