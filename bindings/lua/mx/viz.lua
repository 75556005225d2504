-- Plots, images and summaries of networks. Each is a value that prints on a terminal, and has `show` and `save`.
local Bars = require "mx.viz.bars"
local Heatmap = require "mx.viz.heatmap"
local Histogram = require "mx.viz.histogram"
local Image = require "mx.viz.image"
local Network = require "mx.viz.network"
local Plot = require "mx.viz.plot"
local Scatter = require "mx.viz.scatter"
local Summary = require "mx.viz.summary"

---@class mx.viz
local viz = {}

---Lines through `y`, or through `x, y`. `y` is a list or a vector, a matrix with a line in each column, a list of
---lines, or a table of lines by name. Values that are not finite leave gaps.
---@param x any By default 1, 2, 3...
---@param y? any
---@param options? mx.SeriesOptions
---@return mx.Figure
function viz.plot(x, y, options) return Plot(x, y, options) end

---A dot for each pair of values. Pairs that are not finite are left out.
---@param x mx.NDArray|number[]
---@param y any One series or several, as for `plot`.
---@param options? mx.ScatterOptions
---@return mx.Figure
function viz.scatter(x, y, options) return Scatter(x, y, options) end

---A bar for each name, or several side by side. It also takes just the heights, as a list or a table by name.
---@param names any A list of texts or numbers.
---@param heights? any One series or several, as for `plot`.
---@param options? mx.BarOptions
---@return mx.Figure
function viz.bar(names, heights, options) return Bars(names, heights, options) end

---A matrix as colours, with its scale. Values of both signs get a scale that is centred on 0.
---@param matrix mx.NDArray|number[][]
---@param options? mx.HeatmapOptions
---@return mx.Figure
function viz.heatmap(matrix, options) return Heatmap(matrix, options) end

---How many of the values fall in each of some equal bins. The figure has their `counts` and `edges`.
---@param values mx.NDArray|number[] Of any shape. Those that are not finite are left out.
---@param options? mx.HistogramOptions
---@return mx.Figure
function viz.histogram(values, options) return Histogram(values, options) end

---A picture, or a batch of them in a grid.
---@param pixels mx.NDArray (height, width), or with 1, 3 or 4 channels first or last, or a batch of either.
---@param options? mx.ImageOptions
---@return mx.Figure
function viz.image(pixels, options) return Image(pixels, options) end

---A row for each layer, with its output's shape, its parameters and its FLOPs.
---@param net nn.Block|mx.Symbol
---@param ... any For a block, an array or a shape for each input. For a symbol, a table of shapes by name.
---@return mx.Summary
function viz.summary(net, ...) return Summary(net, ...) end

---Prints the summary, as MXNet's function does.
---@param net nn.Block|mx.Symbol
---@param ... any
function viz.print_summary(net, ...) print(Summary(net, ...)) end

---A graph in Graphviz's DOT language, which is the figure's `source`.
---@param symbol mx.Symbol
---@param options? mx.NetworkOptions
---@return mx.Figure
function viz.plot_network(symbol, options) return Network(symbol, options) end

return viz
