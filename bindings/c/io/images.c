/* Decoding, editing and encoding one image at a time. mx/image.lua explains wrong arguments; the checks here are only
 * those that safety needs. */
#include "bindings/c/io/io.h"

#include "ndarray/base/cpu.h"

#define IMAGE "mx.Image"

enum { MOST_CHANNELS = 512, MOST_EDITS = 1000 };

static int collect_image(lua_State *L) {
    mx_image_free(luaL_checkudata(L, 1, IMAGE));
    return 0;
}

mx_image *mxlua_new_image(lua_State *L) {
    mx_image *image = mxlua_new_room(L, 1, sizeof *image);
    luaL_setmetatable(L, IMAGE);
    return image;
}

static const mx_ndarray *check_pixels(lua_State *L, int index, const char *who) {
    const mx_ndarray *array = mxlua_check_array(L, index, who);
    const int64_t *dims = array->shape.dims;
    if ((array->dtype != MX_UINT8 && array->dtype != MX_INT32) || array->ctx.type != MX_CPU || array->shape.rank != 3 ||
        dims[2] < 1 || dims[2] > MOST_CHANNELS)
        mxlua_raise(
            L, "%s: expected a uint8 image of (height, width, channels) on the CPU, or int32 for 16 bits, got %s %s",
            who, mx_dtype_name(array->dtype), MX_SHAPE_TEXT(&array->shape));
    if (mx_image_check_size(dims[1], dims[0]) != MX_OK) mxlua_raise_last_error(L, who);
    return array;
}

/* Fills an image from mxlua_new_image. It borrows a uint8 array, as mxlua_check_array does, and copies an int32 one. */
static void take_pixels(lua_State *L, const mx_ndarray *array, const char *who, mx_image *image) {
    const int64_t *dims = array->shape.dims;
    if (array->dtype == MX_UINT8) {
        *image = mx_image_over(mx_array_data(array), (int)dims[1], (int)dims[0], (int)dims[2]);
        return;
    }
    mxlua_check(L, mx_image_create(dims[1], dims[0], (int)dims[2], sizeof(uint16_t), image));
    const int32_t *values = mx_array_data(array);
    uint16_t *samples = image->memory;
    for (int64_t i = 0, count = mx_ndarray_size(array); i < count; i++) {
        samples[i] = (uint16_t)values[i];
        if (samples[i] != values[i])
            mxlua_raise(L, "%s: an int32 image holds 16 bits, from 0 to 65535, got %d", who, values[i]);
    }
}

void mxlua_push_image(lua_State *L, mx_image *image, const char *who) {
    const mx_shape shape = MX_SHAPE(image->height, image->width, image->channels);
    const mx_dtype dtype = mx_image_is_16_bit(image) ? MX_INT32 : MX_UINT8;
    void *elements = mx_array_data(mxlua_push_empty(L, &shape, dtype, MX_HOST, who));
    if (dtype == MX_INT32) {
        mx_image_to_int32(elements, image);
    } else {
        const mx_image target = mx_image_over(elements, image->width, image->height, image->channels);
        mx_image_copy(&target, image);
    }
    mx_image_free(image);
}

mx_decoding mxlua_check_decoding(lua_State *L, int index) {
    const lua_Integer colors = luaL_checkinteger(L, index);
    luaL_argcheck(L, colors >= MX_COLORS_AS_INDICES && colors <= MX_COLORS_RGB, index, "a flag expected");
    return (mx_decoding){(mx_colors)colors, lua_toboolean(L, index + 1)};
}

/* A field of the table on top of the stack, or 0. */
static double number_field(lua_State *L, const char *key) {
    lua_getfield(L, -1, key);
    const double number = lua_tonumber(L, -1);
    lua_pop(L, 1);
    return number;
}

static int integer_field(lua_State *L, const char *key, int most) {
    const double number = number_field(L, key);
    if (!(number >= 0 && number <= most)) mxlua_raise(L, "an image's %s must be from 0 to %d", key, most);
    return (int)number;
}

static mx_edit edit_on_top(lua_State *L) {
    luaL_checktype(L, -1, LUA_TTABLE);
    return (mx_edit){
        .kind = (mx_edit_kind)integer_field(L, "kind", MX_EDIT_RANDOM_SIZE_CROP),
        .width = integer_field(L, "width", MX_LONGEST_SIDE),
        .height = integer_field(L, "height", MX_LONGEST_SIDE),
        .interp = integer_field(L, "interp", MX_INTERP_AT_RANDOM),
        .box = {integer_field(L, "left", MX_LONGEST_SIDE), integer_field(L, "top", MX_LONGEST_SIDE),
                (int)mx_max(integer_field(L, "columns", MX_LONGEST_SIDE), 1),
                (int)mx_max(integer_field(L, "rows", MX_LONGEST_SIDE), 1)},
        .area = {number_field(L, "least_area"), number_field(L, "most_area")},
        .ratio = {number_field(L, "least_ratio"), number_field(L, "most_ratio")},
        .probability = number_field(L, "probability"),
    };
}

const mx_edit *mxlua_check_edits(lua_State *L, int index, int *count) {
    luaL_checktype(L, index, LUA_TTABLE);
    if (lua_rawlen(L, index) > MOST_EDITS) mxlua_raise(L, "expected at most %d transforms", MOST_EDITS);
    *count = (int)lua_rawlen(L, index);
    mx_edit *edits = mxlua_new_room(L, *count, sizeof *edits);
    for (int i = 0; i < *count; i++, lua_pop(L, 1)) {
        lua_rawgeti(L, index, i + 1);
        edits[i] = edit_on_top(L);
    }
    return edits;
}

/* load_image(path, flag, orient) */
static int l_load_image(lua_State *L) {
    const char *path = mxlua_check_path(L, 1, "imread", MXLUA_READ);
    const mx_decoding how = mxlua_check_decoding(L, 2);
    mx_image *image = mxlua_new_image(L);
    mx_status status = mx_image_load(path, how, image);
    if (mxlua_collect_for_retry(L, status)) status = mx_image_load(path, how, image);
    mxlua_check(L, status);
    mxlua_push_image(L, image, "imread");
    return 1;
}

/* decode_image(who, string, flag, orient) */
static int l_decode_image(lua_State *L) {
    size_t size;
    const char *who = luaL_checkstring(L, 1);
    const uint8_t *bytes = (const uint8_t *)luaL_checklstring(L, 2, &size);
    const mx_decoding how = mxlua_check_decoding(L, 3);
    mx_image *image = mxlua_new_image(L);
    mx_status status = mx_image_decode(bytes, size, how, image);
    if (mxlua_collect_for_retry(L, status)) status = mx_image_decode(bytes, size, how, image);
    if (status != MX_OK) mxlua_raise_last_error(L, who);
    mxlua_push_image(L, image, who);
    return 1;
}

/* encode_image(who, image, quality): a JPEG file, or without a quality a PNG file. */
static int l_encode_image(lua_State *L) {
    const char *who = luaL_checkstring(L, 1);
    const int quality = (int)luaL_optinteger(L, 3, 0);
    mx_buffer *file = mxlua_new_buffer(L);
    mx_image *image = mxlua_new_image(L);
    take_pixels(L, check_pixels(L, 2, who), who, image);
    const mx_status status = quality ? mx_jpeg_encode(image, quality, file) : mx_png_encode(image, file);
    mx_image_free(image);
    if (status != MX_OK) mxlua_raise_last_error(L, who);
    mxlua_push_buffer(L, file);
    return 1;
}

/* edit_image(who, image, edits, seed) */
static int l_edit_image(lua_State *L) {
    const char *who = luaL_checkstring(L, 1);
    const uint64_t seed = (uint64_t)luaL_checkinteger(L, 4);
    int count;
    const mx_edit *edits = mxlua_check_edits(L, 3, &count);
    mx_image *image = mxlua_new_image(L);
    mxlua_collect_ahead(L);
    take_pixels(L, check_pixels(L, 2, who), who, image);
    mx_status status = mx_image_edit(image, edits, count, seed);
    if (status == MX_OK && !image->memory) status = mx_image_compact(image); /* A finalizer could free the source. */
    if (status != MX_OK) mxlua_raise_last_error(L, who);
    mxlua_push_image(L, image, who);
    return 1;
}

/* choose_edit(who, edit, width, height, seed): the box's left, top, width and height, the new size, and the filter. */
static int l_choose_edit(lua_State *L) {
    const char *who = luaL_checkstring(L, 1);
    const lua_Integer width = luaL_checkinteger(L, 3), height = luaL_checkinteger(L, 4), seed = luaL_checkinteger(L, 5);
    lua_settop(L, 2);
    const mx_edit edit = edit_on_top(L);
    mx_choice choice;
    if (mx_image_check_size(width, height) != MX_OK ||
        mx_edit_choose(&edit, (int)width, (int)height, (uint64_t)seed, 0, &choice) != MX_OK)
        mxlua_raise_last_error(L, who);
    const int results[] = {choice.box.left,     choice.box.top,       choice.box.width,         choice.box.height,
                           choice.resize.width, choice.resize.height, (int)choice.resize.filter};
    for (int i = 0; i < MX_COUNT(results); i++) lua_pushinteger(L, results[i]);
    return MX_COUNT(results);
}

/* A list with one number, or with one a channel. */
static void read_by_channel(lua_State *L, int index, int channels, float *numbers) {
    luaL_checktype(L, index, LUA_TTABLE);
    const int count = (int)lua_rawlen(L, index);
    if (count != 1 && count != channels)
        mxlua_raise(L, "Normalize: expected 1 number or one for each of %d channels, got %d", channels, count);
    for (int c = 0; c < channels; c++, lua_pop(L, 1)) {
        lua_rawgeti(L, index, c % count + 1);
        numbers[c] = (float)lua_tonumber(L, -1);
    }
}

static const mx_ndarray *listed_pixels(lua_State *L, int list, lua_Integer position, const char *who) {
    lua_rawgeti(L, list, position);
    const mx_ndarray *array = check_pixels(L, -1, who);
    lua_pop(L, 1);
    return array;
}

/* images_to_tensor(who, images of one size, means, deviations): (batch, channels, height, width). */
static int l_images_to_tensor(lua_State *L) {
    const char *who = luaL_checkstring(L, 1);
    luaL_checktype(L, 2, LUA_TTABLE);
    const int64_t count = (int64_t)lua_rawlen(L, 2);
    mx_image *image = mxlua_new_image(L);
    const mx_shape first = listed_pixels(L, 2, 1, who)->shape;
    float mean[MOST_CHANNELS], deviation[MOST_CHANNELS];
    read_by_channel(L, 3, (int)first.dims[2], mean);
    read_by_channel(L, 4, (int)first.dims[2], deviation);
    const mx_shape shape = MX_SHAPE(count, first.dims[2], first.dims[0], first.dims[1]);
    float *batch = mx_array_data(mxlua_push_empty(L, &shape, MX_FLOAT32, MX_HOST, who));
    for (int64_t i = 0; i < count; i++) {
        const mx_ndarray *pixels = listed_pixels(L, 2, i + 1, who);
        luaL_argcheck(L, mx_shape_equal(&pixels->shape, &first), 2, "images of one size expected");
        take_pixels(L, pixels, who, image);
        mx_image_to_tensor(batch + i * mx_shape_span(&shape, 1, 4), image, mean, deviation);
        mx_image_free(image);
    }
    return 1;
}

void mxlua_open_images(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"load_image", l_load_image},
        {"decode_image", l_decode_image},
        {"encode_image", l_encode_image},
        {"edit_image", l_edit_image},
        {"choose_edit", l_choose_edit},
        {"images_to_tensor", l_images_to_tensor},
        {NULL, NULL},
    };
    luaL_setfuncs(L, functions, 0);
    mxlua_new_handle_type(L, IMAGE, (const luaL_Reg[]){{"__gc", collect_image}, {NULL, NULL}});
}
