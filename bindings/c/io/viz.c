/* What mx.viz needs of C: PNG files, fonts, and the arithmetic in a graph. */
#include "autograd/trace/trace.h"
#include "bindings/c/graphs/graphs.h"
#include "bindings/c/io/io.h"
#include "ndarray/image/codec.h"
#include "ndarray/image/font.h"

#define FONT "mx.Font"

enum { MOST_PNG_BYTES = 1 << 30 }; /* libpng sizes its buffers in 32 bits. */

/* encode_png(pixels): the bytes of a file, from an array of (height, width, channels). */
static int l_encode_png(lua_State *L) {
    const mx_shape shape = mxlua_check_array(L, 1, "save")->shape;
    const int64_t size = mx_shape_size(&shape), *dims = shape.dims;
    if (shape.rank != 3 || size == 0 || size > MOST_PNG_BYTES || dims[2] > 4)
        mxlua_raise(L, "save: expected (height, width, channels) of at most 1 GiB, got %s", MX_SHAPE_TEXT(&shape));
    mx_buffer *file = mxlua_new_buffer(L);
    const mx_image image =
        mx_image_over(lua_newuserdatauv(L, (size_t)size, 0), (int)dims[1], (int)dims[0], (int)dims[2]);
    mxlua_check(L, mx_ndarray_read(mxlua_check_array(L, 1, "save"), image.pixels, MX_UINT8, size));
    if (mx_png_encode(&image, file) != MX_OK) mxlua_raise_last_error(L, "save");
    mxlua_push_buffer(L, file);
    return 1;
}

static int free_font(lua_State *L) {
    mx_font_free(mxlua_take_to_free(L, FONT));
    return 0;
}

/* open_font(size in pixels) */
static int l_open_font(lua_State *L) {
    const int size = (int)luaL_checkinteger(L, 1);
    if (mx_font_open(size, mxlua_new_slot(L, FONT)) != MX_OK) mxlua_raise_last_error(L, "save");
    return 1;
}

/* font:draw(characters as native uint32, greatest width): the ink on each pixel, as (height, width, 1). */
static int l_draw(lua_State *L) {
    size_t size;
    const char *packed = luaL_checklstring(L, 2, &size);
    const int most_width = (int)luaL_checkinteger(L, 3);
    const uint32_t *characters = memcpy(mxlua_new_room(L, size, 1), packed, size);
    mx_image *image = mxlua_new_image(L);
    if (mx_font_draw(mxlua_check_handle(L, 1, FONT), characters, size / sizeof *characters, most_width, image) != MX_OK)
        mxlua_raise_last_error(L, "save");
    mxlua_push_image(L, image, "save");
    return 1;
}

static const mx_graph *check_graph_or_trace(lua_State *L) {
    if (!lua_isnil(L, 1)) return *mxlua_check_graph(L, 1);
    luaL_argcheck(L, mx_trace_current(), 1, "no function is being traced");
    return mx_trace_current()->graph;
}

static double node_flops(lua_State *L, int n) {
    const mx_node node = check_graph_or_trace(L)->nodes[n];
    if (!node.op || !node.op->flops) return 0;
    mx_tensor *tensors = mxlua_new_room(L, (size_t)node.num_in + (size_t)node.num_out, sizeof *tensors);
    const mx_graph *graph = check_graph_or_trace(L);
    bool is_known = true;
    for (int i = 0; i < node.num_in + node.num_out; i++) {
        const mx_value_type *type = &graph->values[mx_graph_operand_value(graph, n, i)];
        tensors[i] = (mx_tensor){.shape = type->shape, .dtype = MX_FLOAT32};
        is_known &= mx_shape_is_known(&type->shape);
    }
    const mx_call call = {.op = node.op,
                          .attrs = node.attrs,
                          .ctx = MX_HOST,
                          .num_in = node.num_in,
                          .num_out = node.num_out,
                          .in = tensors,
                          .out = tensors + node.num_in};
    const double flops = is_known ? node.op->flops(&call) : 0;
    lua_pop(L, 1);
    return flops;
}

/* count_flops(flat graph or nil for the current trace, first node, last node?): their FLOPs, and the last node. */
static int l_count_flops(lua_State *L) {
    const int count = check_graph_or_trace(L)->num_nodes;
    const lua_Integer first = mx_max(luaL_checkinteger(L, 2), 1), last = mx_min(luaL_optinteger(L, 3, count), count);
    double flops = 0;
    for (lua_Integer n = first; n <= last; n++) flops += node_flops(L, (int)n - 1);
    lua_pushnumber(L, flops);
    lua_pushinteger(L, last);
    return 2;
}

void mxlua_open_viz(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"encode_png", l_encode_png}, {"open_font", l_open_font}, {"count_flops", l_count_flops}, {NULL, NULL}};
    static const luaL_Reg methods[] = {{"__gc", free_font}, {"__close", free_font}, {"draw", l_draw}, {NULL, NULL}};
    mxlua_new_handle_type(L, FONT, methods);
    mxlua_set_holding_functions(L, functions);
}
