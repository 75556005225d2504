/* What the bindings of files and images share. */
#pragma once

#include "bindings/c/arrays/arrays.h"
#include "ndarray/image/augment.h"
#include "ndarray/image/codec.h"
#include "ndarray/io/writer.h"

/* Images, as Lua values. */

/* Pushes an image that is still empty. The Lua value frees whatever is put there. */
mx_image *mxlua_new_image(lua_State *L);

/* Pushes an array with the pixels of such an image, as uint8 or for 16 bits int32, and frees the image. */
void mxlua_push_image(lua_State *L, mx_image *image, const char *who);

/* Reads an mx_colors at `index`, and `orient` after it. */
mx_decoding mxlua_check_decoding(lua_State *L, int index);

/* Pushes a copy of a list of edits, as mx/image/edits.lua makes them. */
const mx_edit *mxlua_check_edits(lua_State *L, int index, int *count);

/* Files that are being written, as Lua values. */

/* Pushes a value that discards the writer in its slot, unless that is committed first. */
mx_writer **mxlua_new_writer(lua_State *L);

/* For mx.core: see glue.h. */
void mxlua_open_audio(lua_State *L);
void mxlua_open_binary(lua_State *L);
void mxlua_open_columns(lua_State *L);
void mxlua_open_csv(lua_State *L);
void mxlua_open_files(lua_State *L);
void mxlua_open_folders(lua_State *L);
void mxlua_open_image_queue(lua_State *L);
void mxlua_open_images(lua_State *L);
void mxlua_open_json(lua_State *L);
void mxlua_open_onnx(lua_State *L);
void mxlua_open_records(lua_State *L);
void mxlua_open_viz(lua_State *L);
void mxlua_open_writers(lua_State *L);
